"""Tells in seconds whether a config starts with all its tokens collapsed into one vector."""

import dataclasses
import functools
import math
import statistics

import numpy as np

from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.initial_weights import generator_for, original_start
from albert_tpu.runtime import tf

_STAND_IN_WIDTH = 256
_STAND_IN_HEADS = 4
_ROWS, _LENGTH, _PIECES = 1, 128, 1000
# One draw of ALBERT-large gives anything from 0.98 to 0.998.
_SEEDS = 4


@functools.cache
def starting_token_cosine(config: AlbertConfig) -> float:
    """The mean cosine between a sequence's final token vectors, before any training.

    It depends on the blocks' gain, the initializer range times the root of the width, and hardly
    on the width itself. So a narrow model with the same gain stands in for a wide one.
    """
    return statistics.median(_cosine_of_one_draw(config, seed) for seed in range(_SEEDS))


def _cosine_of_one_draw(config: AlbertConfig, seed: int) -> float:
    stand_in = _narrowed(config)
    weights = original_start(names.encoder_shapes(stand_in), config.initializer_range, seed)
    for name in weights:
        if "/transformer/" in name and name.endswith("/kernel"):
            weights[name] *= math.sqrt(config.hidden_size / stand_in.hidden_size)
    shape = (_ROWS, _LENGTH)
    tokens = Tokens(
        input_ids=tf.constant(generator_for(seed, "ids").randint(_PIECES, size=shape), tf.int32),
        segment_ids=tf.zeros(shape, tf.int32),
        position_ids=tf.broadcast_to(tf.range(_LENGTH), shape),
        example_ids=tf.ones(shape, tf.int32),
    )
    encoder = Encoder(stand_in, {name: tf.constant(array) for name, array in weights.items()})
    vectors = encoder(tokens).numpy().astype(np.float64)  # [B, S, H]
    # Weights that overflow give NaN, which the caller reports.
    with np.errstate(invalid="ignore"):
        vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    cosines = vectors @ vectors.transpose(0, 2, 1)
    return float(cosines[:, ~np.eye(_LENGTH, dtype=bool)].mean())


def _narrowed(config: AlbertConfig) -> AlbertConfig:
    config = dataclasses.replace(config, vocab_size=_PIECES, max_position_embeddings=_LENGTH)
    if config.hidden_size <= _STAND_IN_WIDTH:
        return config
    is_factorised = config.embedding_size != config.hidden_size
    # Equal widths would lose the projection between them, and with it the small first input.
    embedding_size = config.embedding_size + 2 * (config.embedding_size == _STAND_IN_WIDTH)
    return dataclasses.replace(
        config,
        hidden_size=_STAND_IN_WIDTH,
        embedding_size=embedding_size if is_factorised else _STAND_IN_WIDTH,
        num_attention_heads=_STAND_IN_HEADS,
        intermediate_size=2
        * math.ceil(config.intermediate_size * _STAND_IN_WIDTH / config.hidden_size / 2),
    )

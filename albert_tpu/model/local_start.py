"""Starting weights with which each attention head already looks at a neighbouring token.

From plain noise, attention is even over the whole sequence, and ALBERT needs thousands of steps
to discover that nearby tokens matter. Here a few dimensions of the embeddings hold the position,
as sines and cosines. Turning those by an angle gives the code of a neighbour, so a head whose keys
read the code, and whose queries read it turned, attends to that neighbour.

These are ordinary weights of the standard model. The constants were tuned on `tiny`, and
`depth_scale` and `width_scale` carry them to larger models.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.initial_weights import generator_for, original_start
from albert_tpu.model.weights import Arrays

Array = npt.NDArray[Any]

# The two matrices through which a block adds to the stream.
WRITERS = (names.ATTENTION_OUTPUT, names.FEED_FORWARD_OUT)
# Three heads in four take these neighbours in turn, and no fewer than one each. The others start
# as noise, free to look far.
_OFFSETS = (-1, 1, -2, 2)
_MOST_WAVES = 8
# In radians a position: the first tells neighbours apart, the last doesn't repeat for 200.
_FREQUENCY_RANGE = (1.6, 0.048)
# The position code's share of a normalised embedding's squared length.
_CODE_SHARE = 0.25
# The attention score of the neighbour; an unrelated position scores about 0.
_NEIGHBOUR_SCORE = 12.0
_WORD_DEVIATION = 0.04
_WORDS_OVER_SINUSOIDS = 1.2
# What other tables keep of their noise, so that it doesn't blur words or the code.
_QUIET = 0.1
# Deviation times the root of the inputs. LAMB's steps are a share of a matrix's size, so small
# matrices would spend a short run just growing.
_GAINS = {
    names.VALUE: 0.6,
    names.ATTENTION_OUTPUT: 0.6,
    names.FEED_FORWARD_IN: 0.6,
    names.FEED_FORWARD_OUT: 0.4,
}
_HEAD_GAIN = 0.6
_TUNED_DEPTH, _TUNED_WIDTH, _TUNED_NOISE = 2, 128, 0.02


class _Code(NamedTuple):
    frequencies: Array
    # Of the embeddings: those with the cosines, then those with the sines.
    dimensions: Array
    share: float


def depth_scale(config: AlbertConfig) -> float:
    """Repeats of one block push the same way, so their effects add up in full."""
    return min(1.0, _TUNED_DEPTH / config.depth)


def width_scale(config: AlbertConfig) -> float:
    """Keeps a random matrix's gain as it is in `tiny`."""
    return min(1.0, math.sqrt(_TUNED_WIDTH / config.hidden_size))


def local_start(config: AlbertConfig, log_frequencies: Array, seed: int) -> Arrays:
    noise = _TUNED_NOISE * width_scale(config)
    weights = original_start(names.pretraining_shapes(config), noise, seed)
    weights[names.MASKED_LM_BIAS] = log_frequencies
    head_size = config.hidden_size // config.num_attention_heads
    narrowest = min(config.embedding_size, config.hidden_size)
    frequencies = np.geomspace(*_FREQUENCY_RANGE, min(_MOST_WAVES, head_size // 2, narrowest // 8))
    if not frequencies.size:
        return weights

    if config.sinusoidal_positions:
        code = _choose_sinusoids(weights, config, frequencies.size)
    else:
        code = _write_position_code(weights, frequencies)
    directions = _keep_code_in_projection(weights, config, seed)
    code_reader = directions[code.dimensions].T
    for scope in names.block_scopes(config):
        for part in (names.QUERY, names.KEY):
            # The aimed columns have the same length together at any width. So then has the noise.
            weights[f"{scope}/{part}/kernel"] *= width_scale(config)
        _aim_heads(weights, scope, code_reader, code, head_size)
        for part, gain in _GAINS.items():
            _set_gain(weights[f"{scope}/{part}/kernel"], gain)
        for part in WRITERS:
            kernel = weights[f"{scope}/{part}/kernel"]
            # Later layers need the code as it is.
            kernel -= kernel @ code_reader @ code_reader.T
            kernel *= depth_scale(config)
    _start_heads(weights, config, directions)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def _start_heads(weights: Arrays, config: AlbertConfig, directions: Array) -> None:
    """What the layers learn lines up with the heads, so a wide head of noise would magnify it.

    The norm after the masked-LM head would undo a smaller scale. That head instead reads only the
    embeddings' directions, which hold most of the stream at the start.
    """
    weights[names.SENTENCE_ORDER_WEIGHTS] *= width_scale(config)
    name, narrow = f"{names.MASKED_LM_TRANSFORM}/kernel", config.embedding_size
    kernel = weights[name][:narrow]
    _set_gain(kernel, _HEAD_GAIN)
    if narrow < config.hidden_size:
        weights[name] = directions.T @ kernel * math.sqrt(narrow / config.hidden_size)


def _set_gain(kernel: Array, gain: float) -> None:
    kernel *= gain / (np.sqrt(np.mean(kernel**2)) * math.sqrt(len(kernel)))


def _write_position_code(weights: Arrays, frequencies: Array) -> _Code:
    words, positions = weights[names.WORD_EMBEDDINGS], weights[names.POSITION_EMBEDDINGS]
    width = 2 * frequencies.size
    noise_scale = _WORD_DEVIATION / words.std()
    words *= noise_scale
    words[:, :width] *= _QUIET
    positions *= noise_scale * _QUIET
    weights[names.SEGMENT_EMBEDDINGS] *= noise_scale * _QUIET

    word_energy = _WORD_DEVIATION**2 * (words.shape[1] - width)
    amplitude = math.sqrt(word_energy * _CODE_SHARE / (1 - _CODE_SHARE) / frequencies.size)
    angles = np.arange(len(positions))[:, None] * frequencies
    positions[:, :width] += amplitude * np.hstack([np.cos(angles), np.sin(angles)])
    return _Code(frequencies, np.arange(width), _CODE_SHARE)


def _choose_sinusoids(weights: Arrays, config: AlbertConfig, waves: int) -> _Code:
    """The model has its own code. The words make way for a few of its quicker waves."""
    frequencies, table = names.position_code(config)
    quick = np.count_nonzero(frequencies >= _FREQUENCY_RANGE[1])
    chosen = np.unique(np.linspace(0, quick - 1, waves).round().astype(int))
    dimensions = np.concatenate([chosen, chosen + frequencies.size])
    words = weights[names.WORD_EMBEDDINGS]
    # The slow waves are alike at all positions, so the words must be loud enough to outweigh them.
    words *= table.std() * _WORDS_OVER_SINUSOIDS / words.std()
    words[:, dimensions] *= _QUIET
    energy = np.mean(np.sum(words**2, axis=1)) + np.sum(table[0] ** 2)
    return _Code(frequencies[chosen], dimensions, np.sum(table[0, dimensions] ** 2) / energy)


def _keep_code_in_projection(weights: Arrays, config: AlbertConfig, seed: int) -> Array:
    """Gives the direction of each embedding dimension in the hidden space: [E, H]."""
    embedding, hidden = config.embedding_size, config.hidden_size
    directions = np.eye(embedding, hidden)
    if embedding < hidden:
        noise = generator_for(seed, names.EMBEDDING_PROJECTION).standard_normal((hidden, embedding))
        directions = np.linalg.qr(noise)[0].T
    if embedding != hidden:
        to_unit_variance = math.sqrt(hidden / min(hidden, embedding))
        weights[f"{names.EMBEDDING_PROJECTION}/kernel"] = directions * to_unit_variance
    return directions


def _aim_heads(
    weights: Arrays, scope: str, code_reader: Array, code: _Code, head_size: int
) -> None:
    """`code_reader` [H, 2 * waves] takes the position code out of a token's vector."""
    query, key = (weights[f"{scope}/{part}/kernel"] for part in (names.QUERY, names.KEY))
    hidden, width = code_reader.shape
    reader = code_reader * math.sqrt(
        _NEIGHBOUR_SCORE * math.sqrt(head_size) / (code.share * hidden)
    )
    firsts = range(0, hidden, head_size)
    aimed = firsts[: max(len(_OFFSETS), len(firsts) * 3 // 4)]
    for first, offset in zip(aimed, itertools.cycle(_OFFSETS)):
        turn = offset * code.frequencies
        cos, sin = np.diag(np.cos(turn)), np.diag(np.sin(turn))
        query[:, first : first + width] = reader @ np.block([[cos, sin], [-sin, cos]])
        key[:, first : first + width] = reader

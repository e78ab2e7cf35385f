"""PL-BERT's weights: ALBERT's encoder under two untied affine heads."""

import dataclasses

from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.weights import Shapes

PHONEME_HEAD = "cls/mask_predictor"
WORD_HEAD = "cls/word_predictor"


def phoneme_model_shapes(config: AlbertConfig, word_classes: int) -> Shapes:
    return {
        **names.encoder_shapes(config),
        **names.dense_shapes(PHONEME_HEAD, config.hidden_size, config.vocab_size),
        **names.dense_shapes(WORD_HEAD, config.hidden_size, word_classes),
    }


def of_equal_cost(config: AlbertConfig, word_classes: int) -> AlbertConfig:
    """A plain ALBERT that needs about the same memory and arithmetic, if it predicts everywhere."""
    outputs = config.vocab_size + word_classes
    return dataclasses.replace(config, embedding_size=config.hidden_size, vocab_size=outputs)

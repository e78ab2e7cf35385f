"""LAMB's rates for a model that has been carried over to a new vocabulary."""

import math

from albert_tpu.model.weights import WORD_EMBEDDINGS
from albert_tpu.optim import local_rates

# At a batch of 16, base learnt more at about a third of the usual rate of continued pretraining.
_UNSLOWED_BATCH = 128


def encoder_share(batch_size: int) -> float:
    """Of the rate of continued pretraining. Early gradients tell the encoder mostly of bad rows."""
    return math.sqrt(min(1.0, batch_size / _UNSLOWED_BATCH))


def rate_shares(optimizer: str, rate: float, batch_size: int, steps: int) -> dict[str, float]:
    """The word embeddings have nearly all to learn, so they get the rate of a new model's."""
    own_rate = local_rates.peak_rate(batch_size, steps)
    return {WORD_EMBEDDINGS: own_rate / rate} if optimizer == "lamb" and 0 < rate < own_rate else {}

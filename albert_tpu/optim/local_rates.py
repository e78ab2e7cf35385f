"""The rates that go with the local start, for a model of any width and depth.

One step should move each layer's output equally far at every size, so that the rate which was
tuned on `tiny` stays the right one. `benchmarks/coordinate_check.py` measures whether it does.
"""

import math

from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.local_start import WRITERS, depth_scale, width_scale
from albert_tpu.optim import scaling

# For `tiny` at this batch, 0.01 gains a little more and 0.02 destroys the local start.
_TUNED_RATE, _TUNED_BATCH = 0.007, 32
_MUON_SHARE = 0.5
# From here on, it is the size of a step that limits the rate, and no longer its noise.
_QUIET_BATCH = 64
# The largest of each that has been checked.
_MOST = {"hidden_size": 2048, "embedding_size": 128, "layers": 24, "train_batch_size": 1024}


def peak_rate(batch_size: int, steps: int) -> float:
    """LAMB's, before `rate_shares`."""
    for_batch = math.sqrt(min(batch_size, _QUIET_BATCH) / _TUNED_BATCH)
    return scaling.rate_for_length(_TUNED_RATE * for_batch, batch_size, steps)


def muon_rate(batch_size: int, steps: int) -> float:
    """It follows the batch and the length of the run as LAMB's does."""
    return _MUON_SHARE * peak_rate(batch_size, steps)


def beyond_checked(config: AlbertConfig, batch_size: int, steps: int) -> str | None:
    """What takes a run outside the range in which the local start and its rates were checked."""
    sizes = (config.hidden_size, config.embedding_size, config.depth, batch_size)
    for (name, most), size in zip(_MOST.items(), sizes, strict=True):
        if size > most:
            return f"{name} above {most:,}"
    return "a run this long" if scaling.is_long_run(batch_size, steps) else None


def rate_shares(config: AlbertConfig, optimizer: str) -> dict[str, float]:
    """The share of the run's rate that each weight gets. Those left out get all of it.

    LAMB's step on a matrix is a share of the matrix's length. So it needs no help where the start
    is already small: in the writers of a deep stack, and in the queries, keys and heads of a wide
    one. AdamW's rate is chosen for the width as a whole, and Muon's steps suit it by themselves.
    """
    is_lamb, by_depth = optimizer == "lamb", depth_scale(config)
    by_width = width_scale(config) if is_lamb else 1.0
    shares = {f"{names.POOLER}/kernel": by_width}
    if optimizer == "muon":
        shares[names.SENTENCE_ORDER_WEIGHTS] = width_scale(config) ** 2
    for scope in names.block_scopes(config):
        for part in (names.VALUE, names.FEED_FORWARD_IN):
            shares[f"{scope}/{part}/kernel"] = by_width
        for part in WRITERS:
            shares[f"{scope}/{part}/kernel"] = by_width if is_lamb else by_depth
            shares[f"{scope}/{part}/bias"] = by_depth
        # After the sum, a norm acts on the whole stream once in every layer.
        for norm in () if config.norm_first else (names.ATTENTION_NORM, names.FEED_FORWARD_NORM):
            shares[f"{scope}/{norm}/gamma"] = shares[f"{scope}/{norm}/beta"] = by_depth
    return shares

"""Changes how often the shared block repeats, and keeps the model's outputs about the same.

Repeats of one block push the same way. Twice as many therefore do the same work, in finer steps,
if each moves the stream half as far.
"""

import dataclasses

import numpy as np

from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.local_start import WRITERS, depth_scale
from albert_tpu.model.weights import Arrays

# In a checkpoint: the layers that its weights are for, or 0 once they are all of the config's.
GROWING_LAYERS = "albert_tpu/growing_layers"


def with_layers(config: AlbertConfig, growing_layers: int) -> AlbertConfig:
    return dataclasses.replace(config, num_hidden_layers=growing_layers or config.num_hidden_layers)


def regrown(weights: Arrays, before: AlbertConfig, after: AlbertConfig) -> Arrays:
    """Only the weights that change."""
    factor, changed = np.float32(depth_scale(after) / depth_scale(before)), Arrays()
    for scope in names.block_scopes(after) if factor != 1 else ():
        for name in (f"{scope}/{part}/{kind}" for part in WRITERS for kind in ("kernel", "bias")):
            if name in weights:
                changed[name] = weights[name] * factor
        # After the sum, a norm shifts and stretches the whole stream once in every layer.
        for norm in () if after.norm_first else (names.ATTENTION_NORM, names.FEED_FORWARD_NORM):
            gamma, beta = f"{scope}/{norm}/gamma", f"{scope}/{norm}/beta"
            changed[gamma] = np.sign(weights[gamma]) * np.abs(weights[gamma]) ** factor
            changed[beta] = weights[beta] * factor
    return changed

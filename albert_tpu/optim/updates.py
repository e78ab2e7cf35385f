"""The original's AdamW and LAMB, as pure functions of one tensor and its two moments."""

from typing import Literal, NamedTuple

from albert_tpu.optim.scaling import BETA_1, BETA_2
from albert_tpu.runtime import tf

Optimizer = Literal["lamb", "adamw"]

_EPSILON = 1e-6
_WEIGHT_DECAY = 0.01
_EXEMPT_NAME_PARTS = ("LayerNorm", "layer_norm", "bias")


class Trained(NamedTuple):
    """A weight with its optimiser slots."""

    weight: tf.Tensor
    first_moment: tf.Tensor
    second_moment: tf.Tensor


def slot_names(name: str) -> tuple[str, str]:
    """Both optimisers store their moments under these."""
    return f"{name}/adam_m", f"{name}/adam_v"


def update(
    optimizer: Optimizer,
    name: str,
    before: Trained,
    gradient: tf.Tensor,
    rate: tf.Tensor,
    beta_2: float = BETA_2,
) -> Trained:
    """As in the original, the moments have no bias correction and epsilon is outside the root."""
    first = BETA_1 * before.first_moment + (1 - BETA_1) * gradient
    second = beta_2 * before.second_moment + (1 - beta_2) * tf.square(gradient)
    direction = first / (tf.sqrt(second) + _EPSILON)
    if not any(part in name for part in _EXEMPT_NAME_PARTS):
        direction += _WEIGHT_DECAY * before.weight
        if optimizer == "lamb":
            rate = rate * _trust_ratio(before.weight, direction)
    return Trained(before.weight - rate * direction, first, second)


def _trust_ratio(weight: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
    """Makes the step a fixed share of the weight's length (You et al., arXiv 1904.00962)."""
    weight_squares, direction_squares = tf.nn.l2_loss(weight), tf.nn.l2_loss(direction)
    ratio = tf.sqrt(weight_squares / direction_squares)
    return tf.where(tf.minimum(weight_squares, direction_squares) > 0, ratio, 1.0)

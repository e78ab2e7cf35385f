"""The original's AdamW and LAMB, and Muon, as pure functions of the weights and their moments."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from albert_tpu.optim.scaling import BETA_1, BETA_2
from albert_tpu.runtime import tf

Optimizer = Literal["lamb", "adamw", "muon"]

_EPSILON = 1e-6
_WEIGHT_DECAY = 0.01
_EXEMPT_NAME_PARTS = ("LayerNorm", "layer_norm", "bias")
# Muon's steps on the kernels, as a multiple of the rate that AdamW has for the other weights.
_MUON_RATE, _MUON_DECAY = 5.0, 0.05
# Rounds of this odd polynomial take singular values from 0.002 up to about 1 (Jordan et al., 2024).
_ROUNDS, _POLYNOMIAL = 5, (3.4445, -4.7750, 2.0315)


class Trained(NamedTuple):
    """A weight with its optimiser slots."""

    weight: tf.Tensor
    first_moment: tf.Tensor
    second_moment: tf.Tensor


def slot_names(name: str) -> tuple[str, str]:
    """All optimisers store their moments under these."""
    return f"{name}/adam_m", f"{name}/adam_v"


def update(
    optimizer: Optimizer,
    name: str,
    before: Trained,
    gradient: tf.Tensor,
    rate: tf.Tensor,
    beta_2: float = BETA_2,
    dtype: tf.DType = tf.float32,
) -> Trained:
    """As in the original, the moments have no bias correction and epsilon is outside the root.

    `dtype` is that of Muon's matrix products.
    """
    first = BETA_1 * before.first_moment + (1 - BETA_1) * gradient
    second = beta_2 * before.second_moment + (1 - beta_2) * tf.square(gradient)
    if is_orthogonalized(optimizer, name):
        inputs, outputs = gradient.shape
        looking_ahead = BETA_1 * first + (1 - BETA_1) * gradient
        # With this factor, a step moves each output equally far at any width.
        direction = math.sqrt(outputs / inputs) * orthogonalized(looking_ahead, dtype)
        direction += _MUON_DECAY * before.weight
        return Trained(before.weight - _MUON_RATE * rate * direction, first, second)
    direction = first / (tf.sqrt(second) + _EPSILON)
    if not _is_exempt(name):
        direction += _WEIGHT_DECAY * before.weight
        if optimizer == "lamb":
            rate = rate * _trust_ratio(before.weight, direction)
    return Trained(before.weight - rate * direction, first, second)


def update_all(
    optimizer: Optimizer,
    before: Mapping[str, Trained],
    gradients: Mapping[str, tf.Tensor],
    rate: tf.Tensor,
    rate_shares: Mapping[str, float],
    beta_2: float = BETA_2,
    dtype: tf.DType = tf.float32,
) -> dict[str, Trained]:
    """Biases and gains are most of the tensors, and few of the values, so they go as one vector."""
    vectors = [name for name in before if _is_exempt(name) and gradients[name].shape.rank == 1]
    after = {
        name: update(
            optimizer, name, own, gradients[name], rate * rate_shares.get(name, 1), beta_2, dtype
        )
        for name, own in before.items()
        if name not in vectors
    }
    if vectors:
        sizes = [before[name].weight.shape[0] for name in vectors]
        shares = np.array([rate_shares.get(name, 1) for name in vectors], np.float32)
        rates = rate * shares.repeat(sizes)
        columns = zip(*((*before[name], gradients[name]) for name in vectors), strict=True)
        *joined, gradient = (tf.concat(parts, 0) for parts in columns)
        updated = update(optimizer, vectors[0], Trained(*joined), gradient, rates, beta_2)
        parted = map(Trained, *(tf.split(whole, sizes) for whole in updated))
        after |= zip(vectors, parted, strict=True)
    return after


def is_orthogonalized(optimizer: Optimizer, name: str) -> bool:
    return optimizer == "muon" and name.endswith("/kernel")


def orthogonalized(matrix: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """The same singular vectors, with values near 1: a step that treats all directions alike."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(orthogonalized(tf.transpose(matrix), dtype))
    linear, cubic, quintic = _POLYNOMIAL
    wide = tf.cast(tf.math.l2_normalize(matrix, epsilon=1e-24), dtype)
    for _ in range(_ROUNDS):
        gram = tf.matmul(wide, wide, transpose_b=True)
        wide = linear * wide + (cubic * gram + quintic * (gram @ gram)) @ wide
    return tf.cast(wide, tf.float32)


def _is_exempt(name: str) -> bool:
    return any(part in name for part in _EXEMPT_NAME_PARTS)


def _trust_ratio(weight: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
    """Makes the step a fixed share of the weight's length (You et al., arXiv 1904.00962)."""
    weight_squares, direction_squares = tf.nn.l2_loss(weight), tf.nn.l2_loss(direction)
    ratio = tf.sqrt(weight_squares / direction_squares)
    return tf.where(tf.minimum(weight_squares, direction_squares) > 0, ratio, 1.0)

"""Starting weights, drawn in NumPy so that a seed gives the same model on any TensorFlow."""

import zlib

import numpy as np
import numpy.typing as npt

from albert_tpu.model.weights import Arrays, Shapes


def generator_for(seed: int, name: str) -> np.random.RandomState:
    """RandomState, because NumPy keeps its streams the same from version to version."""
    return np.random.RandomState([seed % 2**32, seed // 2**32 % 2**32, zlib.crc32(name.encode())])


def truncated_normal(
    rng: np.random.RandomState, shape: tuple[int, ...], deviation: float
) -> npt.NDArray[np.float32]:
    """As in TensorFlow: draws beyond two deviations are drawn again."""
    values = rng.standard_normal(shape).astype(np.float32).reshape(-1)
    outside = np.flatnonzero(np.abs(values) > 2)
    while outside.size:
        values[outside] = rng.standard_normal(outside.size)
        outside = outside[np.abs(values[outside]) > 2]
    values *= deviation
    return values.reshape(shape)


def original_start(shapes: Shapes, initializer_range: float, seed: int) -> Arrays:
    """Random matrices, biases of 0 and norm gains of 1."""
    weights: Arrays = {}
    for name, shape in shapes.items():
        if len(shape) == 2:
            weights[name] = truncated_normal(generator_for(seed, name), shape, initializer_range)
        else:
            weights[name] = np.full(shape, name.endswith("/gamma"), np.float32)
    return weights

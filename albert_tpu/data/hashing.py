"""Stateless randomness from uint32 arithmetic, the same on every device and TensorFlow version.

Stored runs depend on these values, so they can never change.
"""

from typing import Any, TypeAlias

import numpy as np

from albert_tpu.runtime import tf

_LOW_BITS = 0xFFFFFFFF
_START = 0x243F6A88
# 2**32 over the golden ratio: it spreads a counter over all the bits.
_SPREAD = 0x9E3779B9
# A float32 holds 24 bits exactly; with more, rounding could give 1.0.
_FLOAT_BITS = 24

Word: TypeAlias = np.uint32 | tf.Tensor


def mix(*values: Any) -> tf.Tensor:
    """Hashes Python ints and int32, int64 or uint32 tensors to uint32, with broadcasting.

    A number from 0 to 2**32 - 1 hashes alike in any of those types. Put the largest tensor last,
    as each value costs one round at the shape reached so far. Leading ints cost no ops.
    """
    state = np.uint32(_START)
    with np.errstate(over="ignore"):
        for value in values:
            state = _scramble(_as_word(value) * np.uint32(_SPREAD) ^ state)
    return tf.convert_to_tensor(state)


def uniform(bits: tf.Tensor) -> tf.Tensor:
    """Turns the result of `mix` into float32 in [0, 1)."""
    top = tf.bitwise.right_shift(bits, np.uint32(32 - _FLOAT_BITS))
    return tf.cast(tf.bitcast(top, tf.int32), tf.float32) * 2.0**-_FLOAT_BITS


def below(bits: tf.Tensor, limit: Any) -> tf.Tensor:
    """Turns the result of `mix` into int32 in [0, limit)."""
    scaled = tf.cast(bits, tf.int64) * tf.cast(limit, tf.int64)
    return tf.cast(tf.bitwise.right_shift(scaled, np.int64(32)), tf.int32)


def _as_word(value: Any) -> Word:
    if isinstance(value, int):
        return np.uint32(value & _LOW_BITS) ^ _scramble(np.uint32((value >> 32) & _LOW_BITS))
    value = tf.convert_to_tensor(value)
    if value.dtype == tf.int64:
        high_bits = tf.bitwise.right_shift(value, np.int64(32))
        return tf.cast(value, tf.uint32) ^ _scramble(tf.cast(high_bits, tf.uint32))
    return value if value.dtype == tf.uint32 else tf.bitcast(value, tf.uint32)


def _scramble(word: Word) -> Word:
    """MurmurHash3's finaliser: one to one, and 0 stays 0."""
    shifted = np.right_shift if isinstance(word, np.uint32) else tf.bitwise.right_shift
    word ^= shifted(word, np.uint32(16))
    word *= np.uint32(0x85EBCA6B)
    word ^= shifted(word, np.uint32(13))
    word *= np.uint32(0xC2B2AE35)
    return word ^ shifted(word, np.uint32(16))

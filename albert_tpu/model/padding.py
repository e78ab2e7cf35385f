"""Leaves a batch's padding out of the work, at the price of shapes that change from step to step.

Only attention needs rows of equal length. All else takes T vectors: the real tokens, end to end.
"""

import dataclasses

from albert_tpu.model.kernels import Function
from albert_tpu.runtime import tf

# A kernel is made and kept for each shape, so shapes come in steps: of at least these sizes, and
# of so many from one power of two to the next.
_LENGTH_STEP, _TOKEN_STEP = 8, 32
_STEPS_TO_DOUBLE = 16


def used_length(example_ids: tf.Tensor) -> tf.Tensor:
    """A length to which all the rows can be cut without losing a token."""
    length = tf.shape(example_ids)[1]
    longest = tf.reduce_max(tf.where(example_ids > 0, tf.range(1, length + 1), 1))
    return tf.minimum(_round_up(longest, _LENGTH_STEP), length)


def _round_up(number: tf.Tensor, least_step: int) -> tf.Tensor:
    steps = tf.constant([least_step * 2**power for power in range(16)])
    step = tf.reduce_max(tf.where(steps * _STEPS_TO_DOUBLE <= number, steps, least_step))
    return (number + step - 1) // step * step


@dataclasses.dataclass(frozen=True)
class Computed:
    """Which of a batch's B * S positions are computed. By default, all.

    Those that are left out borrow the vector of a computed position of padding. No real token and
    no loss reads padding, so its gradient is zero, as theirs must be.
    """

    # The position of each computed token [T], and the token at each position [B, S].
    places: tf.Tensor | None = None
    tokens: tf.Tensor | None = None
    # The same for each head's part of a vector: [T, A] and [B, A, S].
    head_places: tf.Tensor | None = None
    head_parts: tf.Tensor | None = None

    @classmethod
    def real_tokens(cls, example_ids: tf.Tensor, heads: int = 1) -> "Computed":
        is_real = tf.cast(tf.reshape(example_ids, [-1]) > 0, tf.int32)
        count = tf.minimum(_round_up(tf.reduce_sum(is_real) + 1, _TOKEN_STEP), tf.size(is_real))
        # Equal values keep their order, so a little padding follows the real tokens.
        order = tf.math.top_k(is_real, tf.size(is_real)).indices
        places, length, head = order[:count], tf.shape(example_ids)[1], tf.range(heads)
        tokens = tf.minimum(tf.math.invert_permutation(order), count - 1)
        tokens = tf.reshape(tokens, tf.shape(example_ids))
        rows, columns = places[:, None] // length, places[:, None] % length
        head_places = (rows * heads + head) * length + columns
        return cls(places, tokens, head_places, tokens[:, None] * heads + head[:, None])

    def pick(self, values: tf.Tensor) -> tf.Tensor:
        """[B * S, ...] to [T, ...]."""
        return values if self.places is None else tf.gather(values, self.places)

    def spread(self, vectors: tf.Tensor) -> tf.Tensor:
        """[T, width] to [B * S, width]."""
        if self.tokens is None:
            return vectors
        return _moved(vectors, tf.reshape(self.tokens, [-1]), self.places)

    def split_heads(self, parts: tf.Tensor, rows: int | tf.Tensor) -> tf.Tensor:
        """[T, A, D] to [B, A, S, D]."""
        if self.places is None:
            return tf.transpose(tf.reshape(parts, [rows, -1, *parts.shape[1:]]), [0, 2, 1, 3])
        return _moved(parts, self.head_parts, self.head_places)

    def join_heads(self, parts: tf.Tensor) -> tf.Tensor:
        """[B, A, S, D] to the same values in the order of [T, A, D]."""
        if self.places is None:
            return tf.transpose(parts, [0, 2, 1, 3])
        return _moved(parts, self.head_places, self.head_parts)


def _moved(vectors: tf.Tensor, there: tf.Tensor, back: tf.Tensor) -> tf.Tensor:
    """Gathers both ways. A scatter and a transpose would take five times as long."""

    def take(values: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(values, [-1, vectors.shape[-1]]), order)

    @tf.custom_gradient
    def move(values: tf.Tensor) -> tuple[tf.Tensor, Function]:
        kept = tf.identity(back)
        return take(values, there), lambda upstream: take(upstream, kept)

    return move(vectors)

"""A split as batches, in TensorFlow ops only, so that a pod's hosts can make them.

Shapes: B examples, C sequences in each, S positions.
"""

import hashlib

import numpy as np

from albert_tpu.data.hashing import mix
from albert_tpu.data.input import own_rows, ready_to_distribute
from albert_tpu.data.pipeline.order import Draw, permutation, plain
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.problem import Split
from albert_tpu.finetune.sequences import NO_LABEL, SPAN_TARGETS
from albert_tpu.runtime import tf
from albert_tpu.training.engines.engine import Batches

Shard = tuple[int, int]
_LENGTH_STEP = 8
_FOR_EVER = 2**62
_EXAMPLES_NAMED = 3


class Examples:
    """What the supervisor's data for training and for evaluation have in common."""

    def __init__(self, split: Split, head: Head, batch_size: int, seed: int = 0) -> None:
        self.split, self.head, self.batch_size, self.seed = split, head, batch_size, seed
        encoded = split.encoded
        self.num_examples, self.choices = encoded.lengths.shape
        # S is what the longest example needs, whatever --max_seq_length allows.
        longest = max(int(encoded.lengths.max()), *head.beam)
        rounded = -(-longest // _LENGTH_STEP) * _LENGTH_STEP
        self.length = max(longest, min(head.max_seq_length, rounded))
        digest = hashlib.sha256()
        for array in (encoded.ids, encoded.lengths, *encoded.targets.values()):
            digest.update(np.ascontiguousarray(array).data)
        self.fingerprint = digest.hexdigest()[:16]

    def explain(self, error: Exception) -> str | None:
        """The files were checked when they were read."""
        return None

    def _batches(self, numbers: tf.data.Dataset, shard: Shard, cursor: int = 0) -> tf.data.Dataset:
        """`numbers` gives the examples to take, the first of which is the run's at `cursor`."""
        encoded, batch_size = self.split.encoded, self.batch_size
        offsets = np.cumsum(encoded.lengths, dtype=np.int32).reshape(encoded.lengths.shape)
        sizes = tf.constant(
            np.stack([offsets - encoded.lengths, encoded.lengths, encoded.first_lengths])
        )
        ids, positions, targets = tf.constant(encoded.ids), tf.range(self.length), self._targets()

        @plain
        def assemble(first_index: tf.Tensor, chosen: tf.Tensor) -> dict[str, tf.Tensor]:
            indices = first_index + tf.range(batch_size, dtype=tf.int64)
            indices, chosen = (own_rows(x, batch_size, shard)[0] for x in (indices, chosen))  # [B]
            start, length, first_length = tf.unstack(tf.gather(sizes, chosen, axis=1)[..., None])
            is_real = positions < length  # [B, C, S]
            # Padding points at the first [CLS], which has no tag.
            places = tf.where(is_real, start + positions, 0)
            labelled = places[:, 0] if self.head.kind == "tagging" else chosen
            labels = {name: tf.gather(values, labelled) for name, values in targets.items()}
            return labels | {
                "label_weights": tf.cast(labels["label_weights"], tf.float32),
                "input_ids": tf.where(is_real, tf.gather(ids, places), 0),
                "segment_ids": tf.cast(is_real & (positions >= first_length), tf.int32),
                "example_ids": tf.cast(is_real, tf.int32),
                "example_numbers": chosen,
                "example_keys": tf.bitcast(mix(self.seed, Draw.EXAMPLE_KEY, indices), tf.int32),
            }

        firsts = tf.data.Dataset.counter(cursor, batch_size)
        chosen = numbers.batch(batch_size, drop_remainder=True)
        return ready_to_distribute(tf.data.Dataset.zip(firsts, chosen).map(assemble))

    def _targets(self) -> dict[str, tf.Tensor]:
        """With label_weights. Where there is no label, 0 stands in and gets no weight."""
        encoded, kind = self.split.encoded, self.head.kind
        names = SPAN_TARGETS if self.head.finds_spans else ("label_ids",)
        count = len(encoded.ids if kind == "tagging" else encoded)
        given = {name: encoded.targets.get(name, np.full(count, NO_LABEL)) for name in names}
        if kind == "regression":
            dtype, is_labelled = "float32", np.full(count, bool(encoded.targets))
        else:
            dtype, is_labelled = "int32", given[names[0]] != NO_LABEL
        targets = {name: tf.constant((given[name] * is_labelled).astype(dtype)) for name in names}
        return targets | {"label_weights": tf.constant(is_labelled)}


class TrainingExamples(Examples):
    def batches_from(self, cursor: int) -> Batches:
        """Endless. Each epoch has every example once, in an order that depends only on the seed."""
        first_epoch, offset = divmod(cursor, self.num_examples)

        def batches(shard: Shard) -> tf.data.Dataset:
            epochs = tf.data.Dataset.range(first_epoch, _FOR_EVER)
            numbers = epochs.map(plain(lambda epoch: self._order_in(epoch))).unbatch()
            return self._batches(numbers.skip(offset), shard, cursor)

        return batches

    def describe(self, start: int, count: int) -> str:
        named = []
        for index in range(start, start + min(count, _EXAMPLES_NAMED)):
            epoch, place = divmod(index, self.num_examples)
            example = self._order_in(tf.constant(epoch, tf.int64))[place]
            named.append(self.split.describe(int(example)))
        return f"{count:,} examples, starting with {', '.join(named)}"

    def _order_in(self, epoch: tf.Tensor) -> tf.Tensor:
        return permutation((self.seed, 0), Draw.RECORD_ORDER, epoch, tf.range(self.num_examples))

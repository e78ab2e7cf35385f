"""Batches of phonemes with whole words masked, in TensorFlow ops only.

Shapes: B examples, S sequence length.
"""

import dataclasses

from albert_tpu.data.hashing import below, mix, uniform
from albert_tpu.data.input import Batcher
from albert_tpu.data.phonemes.examples import POSITION_BYTES
from albert_tpu.data.phonemes.settings import SEPARATOR_CLASS, SYMBOL_BITS, PhonemeSettings
from albert_tpu.data.pipeline.dynamic_masks import Features
from albert_tpu.data.pipeline.order import Draw
from albert_tpu.data.record_set import RecordSet
from albert_tpu.runtime import tf


def batch_specs(rows: int, length: int) -> dict[str, tf.TensorSpec]:
    ids = ("input_ids", "segment_ids", "position_ids", "example_ids", "phoneme_ids", "word_ids")
    return {
        **dict.fromkeys(ids, tf.TensorSpec([rows, length], tf.int32)),
        **dict.fromkeys(("target_weights", "hidden_weights"), tf.TensorSpec([rows, length])),
        "example_weights": tf.TensorSpec([rows, 1]),
        "example_keys": tf.TensorSpec([rows, 1], tf.int32),
    }


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhonemeInput:
    records: RecordSet
    settings: PhonemeSettings
    mask_id: int
    batch_size: int

    def training(self, seed: int, cursor: int, shard: tuple[int, int] = (0, 1)) -> tf.data.Dataset:
        return Batcher(self.records, self._examples, self.batch_size, shard).training(seed, cursor)

    def evaluation(self, max_batches: int, shard: tuple[int, int] = (0, 1)) -> tf.data.Dataset:
        batcher = Batcher(self.records, self._examples, self.batch_size, shard)
        return batcher.evaluation(max_batches, shuffled=True)

    def _examples(self, payloads: tf.Tensor, keys: tf.Tensor) -> Features:
        length, settings = self.records.max_seq_length, self.settings
        stored = tf.io.decode_raw(payloads, tf.int32, fixed_length=length * POSITION_BYTES)
        stored = tf.reshape(stored, [-1, length])  # [B, S], with 0 for padding
        word_ids, phoneme_ids = stored // 2**SYMBOL_BITS, stored % 2**SYMBOL_BITS
        in_word = tf.not_equal(word_ids, SEPARATOR_CLASS)
        word_numbers = tf.cumsum(tf.cast(~in_word, tf.int32), axis=1)

        keys = keys[:, None]
        choice = uniform(mix(Draw.WORD_ORDER, keys, word_numbers))
        disguise = uniform(mix(Draw.DISGUISE, keys, word_numbers))
        is_target = in_word & (choice < settings.word_mask_prob)
        is_hidden = is_target & (disguise >= settings.replace_prob)
        is_scrambled = is_target & (disguise < settings.phoneme_mask_prob)

        # The nth phoneme of a row is where the running count of them first exceeds n.
        counts = tf.cumsum(tf.cast(in_word, tf.int32), axis=1)
        nth = below(mix(Draw.REPLACEMENT, keys, tf.range(length)), counts[:, -1:])
        others = tf.gather(phoneme_ids, tf.searchsorted(counts, nth, "right"), batch_dims=1)
        shown = tf.where(is_hidden, self.mask_id, tf.where(is_scrambled, others, phoneme_ids))

        return {
            "input_ids": shown,
            "segment_ids": tf.zeros_like(stored),
            "example_ids": tf.cast(stored > 0, tf.int32),
            "phoneme_ids": phoneme_ids,
            "word_ids": word_ids,
            "target_weights": tf.cast(is_target, tf.float32),
            "hidden_weights": tf.cast(is_hidden, tf.float32),
        }

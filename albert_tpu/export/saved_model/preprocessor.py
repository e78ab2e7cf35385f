"""The SavedModel that turns text into an encoder's inputs, by TF Hub's common text API."""

import itertools
from collections.abc import Sequence

from albert_tpu.errors import Refused
from albert_tpu.export.preprocess_probes import as_pair, probe_pairs
from albert_tpu.export.saved_model.tokenizer_ops import as_ops
from albert_tpu.runtime import tf
from albert_tpu.text.vocabulary import SpecialIds, Tokenizer

Inputs = dict[str, tf.Tensor]

_TEXTS = tf.TensorSpec([None], tf.string, "text")
_LENGTH = tf.TensorSpec([], tf.int32)
_BY_PIECE = tf.RaggedTensorSpec([None, None], tf.int32)
_BY_WORD = tf.RaggedTensorSpec([None, None, None], tf.int32)


def save_preprocessor(tokenizer: Tokenizer, seq_length: int, folder: str) -> None:
    """Writes into a local folder. `seq_length` is the length unless a caller gives another."""
    ops = as_ops(tokenizer)
    # Each variant of a public function only calls these two, which are traced once.
    to_ids = tf.function(ops, input_signature=[_TEXTS], autograph=False)
    pack = tf.function(
        lambda first, second, count, length: _pack(tokenizer.special, first, second, count, length),
        input_signature=[_BY_PIECE, _BY_PIECE, _LENGTH, _LENGTH],
        autograph=False,
    )
    default_length = seq_length

    def tokenize(inputs: tf.Tensor, training: bool = False) -> tf.RaggedTensor:
        return to_ids(inputs)

    def bert_pack_inputs(
        inputs: Sequence[tf.RaggedTensor], seq_length: int | None = None, training: bool = False
    ) -> Inputs:
        flat = list(map(_by_piece, inputs))
        if seq_length is not None:
            return pack(flat[0], flat[-1], len(flat), seq_length)
        packed = pack(flat[0], flat[-1], len(flat), default_length)
        return {name: tf.ensure_shape(ids, [None, default_length]) for name, ids in packed.items()}

    def preprocess(inputs: tf.Tensor, training: bool = False) -> Inputs:
        return bert_pack_inputs([to_ids(inputs)])

    def get_special_tokens_dict() -> dict[str, tf.Tensor]:
        special = tokenizer.special
        return {
            "start_of_sequence_id": tf.constant(special.cls),
            "end_of_segment_id": tf.constant(special.sep),
            "padding_id": tf.constant(special.pad),
            "mask_id": tf.constant(special.mask),
            "vocab_size": tf.constant(tokenizer.vocab_size),
        }

    segments = [[spec] * count for spec in (_BY_PIECE, _BY_WORD) for count in (1, 2)]
    model = _reusable(preprocess, [_TEXTS])
    model.ops = ops
    model.tokenize = _reusable(tokenize, [_TEXTS])
    model.tokenize.get_special_tokens_dict = tf.function(
        get_special_tokens_dict, input_signature=[], autograph=False
    )
    model.bert_pack_inputs = _reusable(bert_pack_inputs, segments, [None, _LENGTH])
    serve = tf.function(lambda text: preprocess(text), input_signature=[_TEXTS], autograph=False)
    tf.saved_model.save(model, folder, signatures=serve)


def _reusable(function: object, *arguments: Sequence[object]) -> tf.train.Checkpoint:
    """An object whose call is traced for each choice of `arguments`, and of `training`."""
    traced = tf.function(function, autograph=False)
    for choice in itertools.product(*arguments, (False, True)):
        traced.get_concrete_function(*choice)
    reusable = tf.train.Checkpoint(variables=[], trainable_variables=[], regularization_losses=[])
    reusable.__call__ = traced
    return reusable


def _by_piece(ids: tf.RaggedTensor) -> tf.RaggedTensor:
    """As merge_dims, which takes most of the time of an export to trace."""
    if ids.ragged_rank == 1:
        return ids
    splits = tf.gather(ids.values.row_splits, ids.row_splits)
    return tf.RaggedTensor.from_row_splits(ids.flat_values, splits, validate=False)


def _pack(
    special: SpecialIds,
    first: tf.RaggedTensor,
    second: tf.RaggedTensor,
    count: tf.Tensor,
    length: tf.Tensor,
) -> Inputs:
    """`second` is used only if `count` is 2."""
    room = length - 1 - count
    tf.debugging.assert_non_negative(room, "seq_length is too short for [CLS] and [SEP]")
    first_size = tf.cast(first.row_lengths(), tf.int32)[:, None]  # [B, 1]
    second_size = tf.cast(second.row_lengths(), tf.int32)[:, None] * (count - 1)
    first_size = tf.minimum(first_size, tf.maximum((room + 1) // 2, room - second_size))
    second_size = tf.minimum(second_size, room - first_size)
    first_end = first_size + 1
    end = first_size + second_size + count

    at = tf.range(length)[None]  # [1, S]
    pieces = tf.concat([first.values, second.values, [special.pad]], 0)
    from_first = tf.cast(first.row_starts(), tf.int32)[:, None] + at - 1
    from_second = tf.cast(second.row_starts(), tf.int32)[:, None] + at - first_end - 1
    sources = tf.where(at < first_end, from_first, from_second + tf.size(first.values))
    ids = tf.gather(pieces, tf.clip_by_value(sources, 0, tf.size(pieces) - 1))  # [B, S]
    ids = tf.where(tf.equal(at, first_end) | tf.equal(at, end), special.sep, ids)
    ids = tf.where(tf.equal(at, 0), special.cls, ids)
    return {
        "input_word_ids": tf.where(at <= end, ids, special.pad),
        "input_mask": tf.cast(at <= end, tf.int32),
        "input_type_ids": tf.cast((at > first_end) & (at <= end), tf.int32),
    }


def check_preprocessor(tokenizer: Tokenizer, folder: str) -> list[str]:
    """Reloads it, and refuses ids other than the tokeniser's. Gives sentences for a model card."""
    model = tf.saved_model.load(folder)
    texts, seconds = probe_pairs(tokenizer)
    segments = [model.tokenize(tf.constant(each)) for each in (texts, seconds)]
    tokenized = segments[0].merge_dims(1, -1).to_list()
    packed = model(tf.constant(texts))["input_word_ids"].numpy().tolist()
    special, length, room = tokenizer.special, len(packed[0]), 2 * max(map(len, tokenized)) + 3
    pairs = model.bert_pack_inputs(segments, seq_length=tf.constant(room))
    pair_ids, pair_types, is_real = (
        pairs[name].numpy() for name in ("input_word_ids", "input_type_ids", "input_mask")
    )
    for row, (text, second) in enumerate(zip(texts, seconds, strict=True)):
        expected, real = tokenizer.encode(text), is_real[row] == 1
        framed = [special.cls, *expected[: length - 2], special.sep] + [special.pad] * length
        pair = pair_ids[row, real].tolist(), pair_types[row, real].tolist()
        if (tokenized[row], packed[row], pair) != (
            expected,
            framed[:length],
            as_pair(special, expected, tokenizer.encode(second)),
        ):
            raise Refused(
                f"The exported preprocessor gives other ids than the tokeniser for {text[:60]!r}, "
                "so it isn't published. Install the tensorflow-text that matches TensorFlow "
                f"{tf.__version__}, or export in another format."
            )
    return [
        f"The preprocessor was reloaded, and gave exactly the tokeniser's ids for {len(texts)} "
        "texts, alone and in pairs, made of every script and Unicode form and of the vocabulary's "
        "own pieces.",
        f"It pads or cuts to {length} pieces; `bert_pack_inputs` takes another `seq_length`.",
        "Import `tensorflow_text` before loading it.",
    ]

"""The two tokenisers as TensorFlow ops: strings [B] to ragged int32 ids."""

import sys
from collections.abc import Callable
from typing import Any

import sentencepiece

from albert_tpu.export.character_classes import all_that, any_of, around_final_sigma, characters
from albert_tpu.export.preprocess_probes import probe_texts
from albert_tpu.runtime import tf
from albert_tpu.text import word_piece
from albert_tpu.text.model_proto import ModelProto, PieceType
from albert_tpu.text.normalization import strip_accents
from albert_tpu.text.sentence_piece import SentencePieceTokenizer
from albert_tpu.text.vocabulary import Tokenizer
from albert_tpu.text.word_piece import WordPieceTokenizer

# isort: split
# It imports TensorFlow, which `runtime` must do first.
import tensorflow_text

_MAX_CHARACTER_BYTES = 4
# In tensorflow-text 2.15 the fast op corrupts memory when one call gives 2**15 pieces.
_MAX_FAST_PIECES = 2**14
# TensorFlow would write U+FFFD for these.
_NONCHARACTERS = (
    *range(0xFDD0, 0xFDF0),
    *(plane + code for plane in range(0, sys.maxunicode, 0x10000) for code in (0xFFFE, 0xFFFF)),
)
# No UTF-8 has this byte.
_NOT_TEXT = b"\xff"


def as_ops(tokenizer: Tokenizer) -> tf.Module:
    if isinstance(tokenizer, WordPieceTokenizer):
        return _WordPieceOps(tokenizer)
    assert isinstance(tokenizer, SentencePieceTokenizer)
    return _SentencePieceOps(tokenizer)


def _fast_op(tokenizer: SentencePieceTokenizer) -> Any:
    """The only op that breaks a tie, as of 1|11 with 11|1, as SentencePiece itself does.

    None unless the model is a plain unigram one with rules for normalising: it takes no other.
    """
    model = ModelProto(tokenizer.file_bytes)
    has_other_types = any(each.type in (PieceType.BYTE, PieceType.UNUSED) for each in model.pieces)
    if has_other_types or not model.is_unigram or not model.character_map:
        return None
    op = tensorflow_text.FastSentencepieceTokenizer(tokenizer.file_bytes)
    texts = list(map(tokenizer.prepared, probe_texts(tokenizer)))
    expected = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.file_bytes).encode(texts)
    found = [op.tokenize(text).numpy().tolist() for text in texts]
    return op if found == expected else None


class _SentencePieceOps(tf.Module):
    def __init__(self, tokenizer: SentencePieceTokenizer) -> None:
        super().__init__()
        self._is_foreign = not tokenizer.has_built_in_choices
        self._model = tensorflow_text.SentencepieceTokenizer(tokenizer.file_bytes)
        self._fast = _fast_op(tokenizer)
        self._strip_accents = self._lower = self._respellings = None
        if self._is_foreign and not tokenizer.keep_accents:
            self._strip_accents = Rewrite(strip_accents)
        if self._is_foreign and tokenizer.do_lower_case:
            self._lower = Rewrite(str.lower)
        if respellings := tokenizer.respellings:
            rows = [respellings.get(index, [index]) for index in range(tokenizer.vocab_size)]
            self._respellings = tf.RaggedTensor.from_row_lengths(
                tf.constant([index for row in rows for index in row], tf.int32),
                tf.constant([len(row) for row in rows], tf.int64),
            )

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """[B, (pieces)]."""
        texts = self._prepare(texts) if self._is_foreign else texts
        ids = self._model.tokenize(texts)
        if self._fast:
            ids = self._with_exact_ties(texts, ids)
        if self._respellings is None:
            return ids
        return ids.with_values(tf.gather(self._respellings, ids.values)).merge_dims(1, 2)

    def _with_exact_ties(self, texts: tf.Tensor, ids: tf.RaggedTensor) -> tf.RaggedTensor:
        """Gives the fast op one text at a time, and none that is too long for it."""
        is_short = ids.row_lengths() <= _MAX_FAST_PIECES
        # One text more, as a loop over none has no result.
        short = tf.concat([tf.where(is_short, texts, ""), [""]], 0)
        row = tf.RaggedTensorSpec([None], tf.int32, ragged_rank=0)
        exact = tf.map_fn(self._fast.tokenize, short, fn_output_signature=row)
        rows = tf.range(tf.size(texts))
        return tf.gather(
            tf.concat([exact, ids], 0), tf.where(is_short, rows, rows + tf.size(short))
        )

    def _prepare(self, texts: tf.Tensor) -> tf.Tensor:
        texts = _collapse_spaces(texts)
        if self._strip_accents:
            texts = self._strip_accents(texts)
        else:
            texts = tensorflow_text.normalize_utf8(texts, "NFC")
        return self._lower(lower_final_sigmas(texts)) if self._lower else texts


class _WordPieceOps(tf.Module):
    def __init__(self, tokenizer: WordPieceTokenizer) -> None:
        super().__init__()
        self._do_lower_case = tokenizer.do_lower_case
        self._clean, self._spell = Rewrite(word_piece.clean), Rewrite(tokenizer.spell)
        self._unknown = tokenizer.pieces[tokenizer.special.unk]
        ids = {piece: index for index, piece in enumerate(tokenizer.pieces)}
        entries = tf.lookup.KeyValueTensorInitializer(
            tf.constant(list(ids)), tf.constant(list(ids.values()), tf.int64)
        )
        self._model = tensorflow_text.WordpieceTokenizer(
            tf.lookup.StaticHashTable(entries, -1),
            max_bytes_per_word=_MAX_CHARACTER_BYTES * word_piece.MAX_WORD_CHARACTERS,
            token_out_type=tf.int32,
            unknown_token=self._unknown,
        )

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """[B, (words), (pieces)]."""
        texts = self._clean(texts)
        if self._do_lower_case:
            texts = lower_final_sigmas(texts)
        words = tf.strings.split(self._spell(texts))
        is_long = tf.strings.length(words.values, "UTF8_CHAR") > word_piece.MAX_WORD_CHARACTERS
        return words.with_values(
            self._model.tokenize(tf.where(is_long, self._unknown, words.values))
        )


class Rewrite(tf.Module):
    """Replaces each character of strings [B] with what `rule` makes of it.

    TensorFlow's own case folding differs from str.lower, and its Unicode tables from Python's. So
    a rule is worked out here, one character at a time, and stored as a table.
    """

    def __init__(self, rule: Callable[[str], str]) -> None:
        super().__init__()
        changes = {code: chr(code) for code in _NONCHARACTERS}
        spaced = []
        for old in characters():
            if (new := rule(old)) == f" {old} ":
                spaced.append(old)
            elif new != old:
                changes[ord(old)] = new
        # As ranges, the 80,000 ideographs take no room.
        self._spaced = any_of(spaced)
        entries = tf.lookup.KeyValueTensorInitializer(
            tf.constant(list(changes), tf.int64), tf.constant(list(changes.values()))
        )
        self._changes = tf.lookup.StaticHashTable(entries, _NOT_TEXT)

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        if self._spaced:
            texts = tf.strings.regex_replace(texts, f"[{self._spaced}]", r" \0 ")
        codes = tf.strings.unicode_decode(texts, "UTF-8")  # [B, (characters)]
        changed = self._changes.lookup(tf.cast(codes.values, tf.int64))
        same = tf.strings.unicode_encode(codes.values[:, None], "UTF-8")
        characters = tf.where(changed == _NOT_TEXT, same, changed)
        # Joining by row takes time that grows with the square of a text's length.
        ends = tf.fill([tf.size(texts), 1], _NOT_TEXT)
        joined = tf.strings.reduce_join(tf.concat([codes.with_values(characters), ends], 1).values)
        return tf.strings.split([joined], _NOT_TEXT).values[:-1]


def _collapse_spaces(texts: tf.Tensor) -> tf.Tensor:
    spaces = all_that(str.isspace)
    return tf.strings.strip(tf.strings.regex_replace(texts, f"[{spaces}]+", " "))


def lower_final_sigmas(texts: tf.Tensor) -> tf.Tensor:
    """The only part of str.lower that depends on a letter's neighbours."""
    cased, passed = around_final_sigma()
    final = f"([{cased}][{passed}]*)Σ([{passed}]*(?:[^{cased}{passed}]|$))"
    return tf.strings.regex_replace(texts, final, r"\1ς\2")

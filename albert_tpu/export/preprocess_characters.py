"""Python's rules for characters, as TensorFlow ops.

TensorFlow's own case folding differs from str.lower, and its Unicode tables from Python's. So the
rules are worked out here, one character at a time, and stored as tables.
"""

import sys
from collections.abc import Callable

from albert_tpu.export.character_classes import all_that, any_of, around_final_sigma, characters
from albert_tpu.runtime import tf

# TensorFlow would write U+FFFD for these.
_NONCHARACTERS = (
    *range(0xFDD0, 0xFDF0),
    *(plane + code for plane in range(0, sys.maxunicode, 0x10000) for code in (0xFFFE, 0xFFFF)),
)
# No UTF-8 has this byte.
_NOT_TEXT = b"\xff"


class Rewrite(tf.Module):
    """Replaces each character of strings [B] with what `rule` makes of it."""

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


def collapse_spaces(texts: tf.Tensor) -> tf.Tensor:
    spaces = all_that(str.isspace)
    return tf.strings.strip(tf.strings.regex_replace(texts, f"[{spaces}]+", " "))


def lower_final_sigmas(texts: tf.Tensor) -> tf.Tensor:
    """The only part of str.lower that depends on a letter's neighbours."""
    cased, passed = around_final_sigma()
    final = f"([{cased}][{passed}]*)Σ([{passed}]*(?:[^{cased}{passed}]|$))"
    return tf.strings.regex_replace(texts, final, r"\1ς\2")

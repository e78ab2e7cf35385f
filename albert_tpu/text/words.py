"""Finds the tokens that start a word, from their ids alone."""

import itertools
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from albert_tpu.text.languages import DICTIONARY_LANGUAGES, UNSPACED

_JOINERS = "\u200c\u200d"


def is_punctuation(character: str) -> bool:
    """Symbols count. Apostrophes don't, as they belong to the word round them."""
    return unicodedata.category(character)[0] in "PS" and character not in "'’"


class WordFinder:
    """Tables by id, made from each piece's text and whether it starts a word wherever it is."""

    def __init__(self, surfaces: Sequence[str], starts_word: Sequence[bool]) -> None:
        self._surfaces = np.array(surfaces, object)
        self._lengths = np.fromiter(map(len, surfaces), np.int64)
        self._is_mark = _table(_clings(text[0]) for text in surfaces)
        self._ends_joined = _table(text[-1] in _JOINERS for text in surfaces)
        self._is_joinable = _table(
            unicodedata.category(text[0])[0] not in "ZP" for text in surfaces
        )
        self._is_space = _table(map(str.isspace, surfaces))
        self._begins_unspaced = _table(UNSPACED.match(text) for text in surfaces)
        self._ends_unspaced = _table(UNSPACED.match(text[-1]) for text in surfaces)
        self._starts_word = _table(starts_word) | (self._begins_unspaced & ~self._is_mark)

    def word_starts(
        self, ids: np.ndarray, sentence_offsets: np.ndarray, language: str | None
    ) -> np.ndarray:
        """A flag for each of `ids`. No sentence may be empty."""
        starts = self._starts_word[ids]
        previous, current = ids[:-1], ids[1:]
        after_unspaced = self._ends_unspaced[previous]
        if after_unspaced.any():
            starts[1:] |= after_unspaced & ~self._is_mark[current]
            if language in DICTIONARY_LANGUAGES:
                inside_run = after_unspaced & self._begins_unspaced[current]
                breaks = self._dictionary_breaks(ids, sentence_offsets, language)
                starts[1:] &= breaks[1:] | ~inside_run
        # A joiner holds together even what else would part: emoji, or letters of Khmer.
        starts[1:] &= ~(self._ends_joined[previous] & self._is_joinable[current])
        # A bare word marker is no word by itself.
        starts[1:] &= ~self._is_space[previous]
        starts[sentence_offsets[:-1]] = True
        return starts

    def _dictionary_breaks(
        self, ids: np.ndarray, sentence_offsets: np.ndarray, language: str
    ) -> np.ndarray:
        from icu4py.breakers import WordBreaker

        surfaces = self._surfaces[ids].tolist()
        word_lengths: list[int] = []
        for start, end in itertools.pairwise(sentence_offsets.tolist()):
            word_lengths += map(len, WordBreaker("".join(surfaces[start:end]), language))
        lengths = self._lengths[ids]
        is_break = np.zeros(lengths.sum() + 1, bool)  # by character
        is_break[np.cumsum(word_lengths)] = True
        return is_break[np.cumsum(lengths) - lengths]


def _clings(character: str) -> bool:
    return unicodedata.category(character)[0] == "M" or character in _JOINERS


def _table(values: Iterable[object]) -> np.ndarray:
    return np.fromiter(map(bool, values), bool)

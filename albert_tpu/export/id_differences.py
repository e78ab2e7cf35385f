"""Why an exported tokeniser gave a text other ids than ours."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Literal

import sentencepiece

from albert_tpu.text.model_proto import ModelProto
from albert_tpu.text.sentence_piece import WORD_MARKER, SentencePieceTokenizer
from albert_tpu.text.vocabulary import Tokenizer

# digit_comma: the original splits a piece such as "7," again, and may start a word inside one.
# tie: two splits score alike, as 1|11 and 11|1 do, and rounding in float32 chose between them.
Cause = Literal["digit_comma", "tie", "fault"]

_COMMA_AFTER_DIGIT = re.compile(r"(?<=\d),")


class IdDifferences:
    def __init__(self, ours: Tokenizer, encode: Callable[[str], Sequence[int]]) -> None:
        self._ours, self._encode = ours, encode

    def cause(self, text: str) -> Cause | None:
        """None if the ids are the same."""
        ours, theirs = self._ours, list(self._encode(text))
        if theirs == (expected := ours.encode(text)):
            return None
        if not isinstance(ours, SentencePieceTokenizer):
            return "fault"
        if self._is_tie(expected, theirs):
            return "tie"
        prepared = ours.prepared(text)
        if not ours.respellings.keys() & set(self._plain.encode(prepared)):
            return "fault"
        # The rest of the text must still agree.
        plain = self._plain.normalize(prepared).replace(WORD_MARKER, " ")
        apart, commas = _COMMA_AFTER_DIGIT.subn(" ,", plain)
        return "digit_comma" if commas and self.cause(apart) != "fault" else "fault"

    @functools.cached_property
    def _plain(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(model_proto=self._ours.file_bytes)

    @functools.cached_property
    def _scores(self) -> list[float]:
        return [piece.score for piece in ModelProto(self._ours.file_bytes).pieces]

    def _is_tie(self, *splits: list[int]) -> bool:
        spellings = {"".join(self._ours.pieces[index] for index in ids) for ids in splits}
        first, second = (math.fsum(self._scores[index] for index in ids) for ids in splits)
        return len(spellings) == 1 and math.isclose(first, second, rel_tol=1e-6)

"""Finds answers in their passages, however an annotation tool counted their offsets."""

import bisect
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from albert_tpu.text.languages import UNSPACED

Span = tuple[int, int]
_Width = Callable[[str], int]


class Answer(NamedTuple):
    passage: str
    text: str
    # As the file gives it, if it does.
    start: int | None

    @property
    def stated_span(self) -> Span | None:
        """Without any spaces round it, if it is where the file says."""
        if self.start is None or self.start < 0:
            return None
        if not self.passage.startswith(self.text, self.start):
            return None
        first = self.start + len(self.text) - len(self.text.lstrip())
        return first, first + len(self.text.strip())


def _in_utf16(character: str) -> int:
    return 1 + (character > "\uffff")


def _without_returns(width: _Width) -> _Width:
    return lambda character: 0 if character == "\r" else width(character)


# What tools count for a character: JavaScript and Java count UTF-16 units, a browser's text box
# makes CRLF one character, and some count bytes.
_COUNTINGS: tuple[_Width, ...] = (
    len,
    _in_utf16,
    _without_returns(len),
    _without_returns(_in_utf16),
    lambda character: len(character.encode()),
)


def locate(answers: Sequence[Answer]) -> list[Span | None]:
    """One tool made the file, so the counting that fits most answers is tried first for each.

    The nearest occurrence is the last resort, as a long drift can bring another one nearer.
    """
    stated = [answer.stated_span for answer in answers]
    if all(stated):
        return stated
    counted = [_counted_by(width, answers) for width in _COUNTINGS]
    counted.sort(key=lambda spans: spans.count(None))
    return [
        next(filter(None, spans), None) or _nearest(answer)
        for answer, *spans in zip(answers, *counted, strict=True)
    ]


def _counted_by(width: _Width, answers: Sequence[Answer]) -> list[Span | None]:
    # A passage's questions come together.
    @functools.lru_cache(maxsize=1)
    def offsets(passage: str) -> list[int]:
        return [0, *itertools.accumulate(map(width, passage))]

    def span(answer: Answer) -> Span | None:
        passage, _, start = answer
        if start is not None and not (passage.isascii() and "\r" not in passage):
            answer = answer._replace(start=bisect.bisect_right(offsets(passage), start) - 1)
        return answer.stated_span

    return list(map(span, answers))


def _nearest(answer: Answer) -> Span | None:
    """Whole words before parts of others, and the very text before other spellings of it."""
    passage, text = answer.passage, answer.text.strip()
    forms = dict.fromkeys([text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))])
    loose = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    found = [match.span(1) for match in re.finditer(f"(?i)(?=({loose}))", passage)]

    def demerits(span: Span) -> tuple[bool, bool, int]:
        cuts_a_word = any(_is_inside_a_word(passage, edge) for edge in span)
        return cuts_a_word, passage[slice(*span)] != text, abs(span[0] - (answer.start or 0))

    return min(found, key=demerits, default=None)


def _is_inside_a_word(passage: str, edge: int) -> bool:
    around = passage[edge - 1 : edge + 1] if edge else ""
    return len(around) == 2 and around.isalnum() and not UNSPACED.search(around)

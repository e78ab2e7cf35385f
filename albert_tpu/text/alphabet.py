"""Chooses the characters that a vocabulary covers, and reports the rest."""

import re
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.progress import log
from albert_tpu.text.languages import DICTIONARY_LANGUAGES, UNSPACED
from albert_tpu.text.sentence_piece import WORD_MARKER

_SPECIAL_TOKENS = 5
_LINES_AT_ONCE = 2000


def count_characters(lines: Sequence[str]) -> dict[str, int]:
    counts = np.zeros(sys.maxunicode + 1, np.int64)
    for start in range(0, len(lines), _LINES_AT_ONCE):
        text = "".join(lines[start : start + _LINES_AT_ONCE])
        found = np.bincount(np.frombuffer(text.encode("utf-32-le"), np.uint32))
        counts[: len(found)] += found
    if not counts.any():
        raise Refused("--input_file holds only spaces and invisible marks. Name other files.")
    return {chr(code): int(counts[code]) for code in np.flatnonzero(counts)}


def choose_alphabet(counts: dict[str, int], coverage: float) -> list[str]:
    """The commonest characters, as many as give the coverage, and then any ASCII that is left."""
    ranked = sorted(counts, key=lambda char: (char != WORD_MARKER, -counts[char]))
    covered = np.cumsum([counts[character] for character in ranked])
    common = int(np.searchsorted(covered, coverage * covered[-1])) + 1
    return [*ranked[:common], *filter(str.isascii, ranked[common:])]


def size_with_room(alphabet: Sequence[str], vocab_size: int, may_grow: bool) -> int:
    needed = len(alphabet) + _SPECIAL_TOKENS
    if may_grow:
        # A fifth is left for pieces of several characters.
        return max(vocab_size, needed * 5 // 4)
    if needed > vocab_size:
        raise Refused(
            f"--vocab_size is {vocab_size}, but the text's {len(alphabet)} characters and the "
            f"special tokens need {needed}. Give --vocab_size={needed} or, better, several times "
            "that."
        )
    return vocab_size


def restrict(lines: Sequence[str], alphabet: Sequence[str]) -> Iterator[str]:
    """The lines with a space for each character outside the alphabet."""
    outside = re.compile(f"[^{re.escape(''.join(alphabet))}]")
    return (outside.sub(" ", line) for line in lines)


def report_characters(counts: dict[str, int], pieces: set[str], language: str | None) -> None:
    total = sum(counts.values())
    if lost := sorted(counts.keys() - pieces, key=lambda char: (-counts[char], char)):
        occurrences = sum(counts[character] for character in lost)
        shown = " ".join(repr(character)[1:-1] for character in lost[:10])
        log.info(
            f"Rare characters that become <unk>: {len(lost):,} ({shown}), in {occurrences:,} of "
            f"the {total:,} places. To keep all, give --character_coverage=1 and a --vocab_size "
            "with room for them."
        )
    unspaced = sum(count for character, count in counts.items() if UNSPACED.match(character))
    if unspaced > total / 4 and language not in DICTIONARY_LANGUAGES:
        log.warning(
            "Much of this text is written without spaces, and will be masked piece by piece. For "
            "whole words, give --language=zh, ja or th when making the records."
        )

"""Python's classes of characters, for the regular expressions of exported tokenisers.

TensorFlow and the `tokenizers` library each have Unicode tables of another age than Python's.
"""

import functools
import itertools
import unicodedata
from collections.abc import Callable, Iterable

_IDEOGRAPHS_END = 0x40000
_TAGS = range(0xE0000, 0xE1000)


@functools.cache
def characters() -> str:
    """All that a rule may change. Unassigned ideographs count, as BERT spaces whole blocks."""
    return "".join(
        character
        for character in map(chr, itertools.chain(range(_IDEOGRAPHS_END), _TAGS))
        if unicodedata.category(character) not in ("Cs", "Co")
    )


def literal(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def any_of(members: Iterable[str]) -> str:
    """The inside of a regular expression's brackets."""
    ranges = []
    for _, run in itertools.groupby(enumerate(sorted(members)), lambda at: ord(at[1]) - at[0]):
        first, *others = (literal(character) for _, character in run)
        ranges.append(f"{first}-{others[-1]}" if others else first)
    return "".join(ranges)


@functools.cache
def all_that(holds: Callable[[str], object]) -> str:
    return any_of(filter(holds, characters()))


@functools.cache
def around_final_sigma() -> tuple[str, str]:
    """The letters that str.lower looks for on each side of a sigma, and what it passes over."""
    # Python doesn't say which they are, but shows it.
    either = [each for each in characters() if f"A{each}Σ".lower()[-1] == "ς"]
    cased = {each for each in either if f"{each}Σ".lower()[-1] == "ς"}
    return any_of(cased), any_of(set(either) - cased)

"""Tells from a vocabulary's pieces whether its text was lower-cased or stripped of marks."""

import re
from collections.abc import Callable, Iterable

# Folding strands no piece of the published uncased vocabularies. It strands 30% of cased BERT's by
# case, and by marks from 4% of a Russian vocabulary's to 45% of a Thai one's.
_NEGLIGIBLE_SHARE = 0.001
# Such as [CLS], [unused1] and the byte <0xE9>.
_RESERVED = re.compile(r"\[.+\]|<.+>")


def stranded_share(words: Iterable[str], is_changed: Callable[[str], bool]) -> float:
    """The share of pieces that folded text would never give, or 0 if that is negligible.

    `words` are the pieces without their word markers. Single characters don't count, as many
    vocabularies list an alphabet that their text never used.
    """
    counted = [word for word in words if len(word) > 1 and not _RESERVED.fullmatch(word)]
    share = sum(map(is_changed, counted)) / max(len(counted), 1)
    return share if share > _NEGLIGIBLE_SHARE else 0.0

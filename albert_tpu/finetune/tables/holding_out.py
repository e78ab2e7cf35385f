"""Sets aside a share of the examples for evaluation."""

import collections
import hashlib
from collections.abc import Sequence
from typing import Protocol, TypeVar


class Example(Protocol):
    @property
    def wording(self) -> str:
        """All the text that the model sees."""


ExampleT = TypeVar("ExampleT", bound=Example)


def hold_out(
    rows: Sequence[ExampleT], share: float, *, by_label: bool
) -> tuple[list[ExampleT], list[ExampleT]]:
    """The rows to train on and those held out, each in the order given.

    The choice depends only on the rows' content. Rows that differ only in case or spacing stay on
    one side. With `by_label` each label gives its share, and keeps a text to train on, so
    that none may be held out.
    """
    digests = [_digest(row.wording) for row in rows]
    copies = collections.Counter(digests)
    strata: dict[bytes, str] = {}
    for digest, row in zip(digests, rows, strict=True):
        label = str(getattr(row, "label", "")) if by_label else ""
        strata[digest] = min(label, strata.get(digest, label))
    members = collections.defaultdict(list)
    for digest in sorted(strata):
        members[strata[digest]].append(digest)

    held = set()
    # What rounding leaves over passes to the next label, so that many rare ones still give some.
    owed = 0.0
    for label in sorted(members):
        quota = share * sum(copies[digest] for digest in members[label])
        owed = quota + max(-0.5, min(owed, 0.5))
        for digest in members[label][:-1]:
            if copies[digest] <= 2 * owed:
                held.add(digest)
                owed -= copies[digest]
    if not held:
        spare = [digest for group in members.values() for digest in group[:-1]]
        held.update(sorted(spare)[:1])
    sides: tuple[list[ExampleT], list[ExampleT]] = [], []
    for digest, row in zip(digests, rows, strict=True):
        sides[digest in held].append(row)
    return sides


def _digest(wording: str) -> bytes:
    return hashlib.blake2b("".join(wording.casefold().split()).encode(), digest_size=12).digest()

"""How often a model prefers the good sentence of a minimal pair."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np


def credit_for(scores: np.ndarray) -> np.ndarray:
    """[pairs] from [pairs, 2]: 1 or 0, and for a tie the half that tossing a coin would earn."""
    return (np.sign(scores[:, 0] - scores[:, 1]) + 1).astype(float) / 2


@dataclasses.dataclass(frozen=True)
class Accuracy:
    accuracy: float
    standard_error: float
    pairs: int
    ties: int

    @classmethod
    def of(cls, credit: np.ndarray) -> "Accuracy":
        error = float(credit.std()) / math.sqrt(len(credit))
        return cls(float(credit.mean()), error, len(credit), int((credit == 0.5).sum()))

    def line(self, name: str) -> str:
        shares = f"{self.accuracy:8.1%}{self.standard_error:8.1%}"
        return f"{shares}{self.pairs:8,}{self.ties:6,}  {name}"


def by_group(
    credit: np.ndarray, groups: Sequence[Mapping[str, str]]
) -> dict[str, dict[str, Accuracy]]:
    """By column, then by group. `groups` has each pair's group under each column."""
    members: dict[str, dict[str, list[int]]] = {}
    for pair, belongs in enumerate(groups):
        for column, group in belongs.items():
            members.setdefault(column, collections.defaultdict(list))[group].append(pair)
    return {
        column: {group: Accuracy.of(credit[found[group]]) for group in sorted(found)}
        for column, found in members.items()
        # Outside BLiMP, a UID may well name a single pair.
        if any(len(pairs) > 1 for pairs in found.values())
    }


def accuracy_lines(overall: Accuracy, groups: Mapping[str, Mapping[str, Accuracy]]) -> list[str]:
    """The whole comes last, where it stays on the screen."""
    heading = "accuracy   error   pairs  ties  "
    lines = []
    for column, found in groups.items():
        lines += [heading + column, *(each.line(group) for group, each in found.items()), ""]
    return [*lines, heading.rstrip(), overall.line("all")]

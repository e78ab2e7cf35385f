"""Scores for the screen, as JSON and as a table."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from albert_tpu import files
from albert_tpu.finetune.texts.table_writing import write_table
from albert_tpu.scoring.accuracy import Accuracy, accuracy_lines, by_group, credit_for
from albert_tpu.scoring.reading import Item

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Results:
    items: Sequence[Item]
    # Each is [items, 1], or [items, 2] for pairs.
    scores: np.ndarray
    pieces: np.ndarray
    unknown_pieces: np.ndarray

    @property
    def are_pairs(self) -> bool:
        return self.scores.shape[1] == 2

    def lines(self) -> list[str]:
        if self.are_pairs:
            return accuracy_lines(*self._accuracies())
        scored = zip(self.scores[:, 0], self.items, strict=True)
        return [f"{score:9.3f}  {' '.join(item.texts[0].split())}" for score, item in scored]

    def as_json(self) -> dict[str, Any]:
        if not self.are_pairs:
            texts = [item.texts[0] for item in self.items]
            return {"format_version": FORMAT_VERSION, "text": texts, **self._new_columns()}
        overall, groups = self._accuracies()
        parts = {
            column: {group: dataclasses.asdict(each) for group, each in found.items()}
            for column, found in groups.items()
        }
        return {"format_version": FORMAT_VERSION, **dataclasses.asdict(overall), "groups": parts}

    def write(self, path: str) -> None:
        """The input's columns, then ours."""
        # Files may differ in their columns, and a name may stand twice in one.
        layouts = {
            columns: [(name, columns[:at].count(name)) for at, name in enumerate(columns)]
            for columns in dict.fromkeys(item.columns for item in self.items)
        }
        keys = list(dict.fromkeys(key for layout in layouts.values() for key in layout))
        new = self._new_columns()
        own = (dict(zip(layouts[item.columns], item.values, strict=True)) for item in self.items)
        rows = ([*map(row.get, keys), *ours] for row, *ours in zip(own, *new.values(), strict=True))
        files.make_dirs(os.path.dirname(path) or ".")
        write_table(path, [*(name for name, _ in keys), *new], rows)

    def _accuracies(self) -> tuple[Accuracy, dict[str, dict[str, Accuracy]]]:
        credit = credit_for(self.scores)
        return Accuracy.of(credit), by_group(credit, [item.groups for item in self.items])

    def _new_columns(self) -> dict[str, list[float]]:
        # The fewest digits that tell one float32 from the next, so that only ties look equal.
        scores = self.scores.astype(str).astype(float)
        measures = {"score": scores, "pieces": self.pieces, "unknown_pieces": self.unknown_pieces}
        endings = ("_good", "_bad") if self.are_pairs else ("",)
        columns = {
            name + ending: values[:, at].tolist()
            for name, values in measures.items()
            for at, ending in enumerate(endings)
        }
        return columns | ({"correct": credit_for(self.scores).tolist()} if self.are_pairs else {})

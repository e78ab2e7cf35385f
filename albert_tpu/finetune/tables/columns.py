"""Chooses the columns with the text, the second text and the label.

A flag comes first, then the name in the training table, then a usual name, then the content.
"""

import dataclasses
import random
import re
import statistics
from collections.abc import Iterable, Sequence

from albert_tpu.errors import Refused
from albert_tpu.finetune.tables import names
from albert_tpu.finetune.tables.grid import Grid
from albert_tpu.finetune.tables.labels import label_key
from albert_tpu.finetune.tables.numbers import is_number
from albert_tpu.finetune.tables.schema import ColumnChoice, Schema

_SAMPLE_ROWS = 2000
_DATE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|(\d\d?\.?[ -]\w{3,9}\.?|\w{3,9}\.? \d\d?,)[ -]\d{2,4})"
    r"([ T]\d.{,25})?"
)
_UNSPACED_LETTER = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]")
_FIRST_OR_SECOND = re.compile(r"[12ab]$")


@dataclasses.dataclass(frozen=True)
class Columns:
    text: int
    pair: int | None
    label: int | None
    id: int | None


class _Content:
    """What a sample of a column's cells looks like."""

    def __init__(self, cells: Sequence[str], name: str) -> None:
        self.cells = filled = list(filter(None, cells))
        self.keys = set(map(label_key, filled))
        self.is_numeric = sum(map(is_number, filled)) >= 0.8 * len(filled)
        is_date = sum(bool(_DATE.fullmatch(cell)) for cell in filled) >= 0.8 * len(filled)
        is_unique = len(self.keys) == len(cells) > 2
        self.words = words = statistics.fmean(map(_count_words, filled or [""]))
        is_code = words == 1 and all(re.search(r"\d", cell) for cell in filled)
        counts_up = all(cell.isdecimal() and len(cell) < 20 for cell in filled) and (
            filled == sorted(filled, key=int) or set(filled) >= set(map(str, range(1, len(filled))))
        )
        self.is_id = names.is_id_name(name) or (
            is_unique and (counts_up or (is_code and not self.is_numeric))
        )
        # An empty column counts as dates.
        self.is_usable = not (self.is_id or is_date)
        self.is_varied = len(self.keys) > len(filled) / 2
        self.is_wordy = self.is_usable and not self.is_numeric and len(filled) > len(cells) / 2
        self.is_prose = self.is_wordy and words >= (3 if self.is_varied else 5)
        self.may_be_label = self.is_usable and len(self.keys) > 1 and len(filled) > len(cells) / 2


def _count_words(cell: str) -> float:
    start = cell[:200]
    return len(start.split()) + len(_UNSPACED_LETTER.findall(start)) / 2


class ColumnFinder:
    def __init__(self, grid: Grid, choice: ColumnChoice, schema: Schema | None) -> None:
        self._grid, self._choice, self._schema = grid, choice, schema
        records = grid.records
        # From all over, as a table may be sorted by its label or take its labels in turn.
        places = random.Random(0).sample(range(len(records)), min(len(records), _SAMPLE_ROWS))
        sample = [records[place] for place in sorted(places)]
        titles = grid.names or [""] * grid.width
        self._names = list(map(names.folded, titles))
        self._contents = [
            _Content([row.cells[column] for row in sample], title)
            for column, title in enumerate(titles)
        ]
        self._free = list(range(grid.width))
        self._labels = set(map(label_key, schema.labels if schema else ()))

    def find(self, *, needs_labels: bool) -> Columns:
        text, pair = self._given("text_column"), self._given("pair_column")
        label = self._given("label_column", is_needed=needs_labels)
        if text is None:
            text = self._remembered("text_column")
        if text is not None and pair is None:
            pair = self._remembered("pair_column")
        if label is None:
            label = self._remembered("label_column")
        has_pairs = self._schema.has_pairs if self._schema else None
        if text is None:
            text, second = self._infer_texts(False if pair is not None else has_pairs)
            pair = second if pair is None else pair
        elif has_pairs and pair is None:
            pair = self._only(self._prose(), "second text", "pair_column")
        if has_pairs is False and pair is not None:
            raise Refused("The model was trained on single texts. Leave out --pair_column.")
        if label is None:
            label = self._infer_label(needs_labels)
        ids = [column for column in self._free if self._contents[column].is_id]
        return Columns(text, pair, label, ids[0] if ids else None)

    def _take(self, column: int) -> int:
        self._free.remove(column)
        return column

    def _matches(self, wanted: str) -> list[int]:
        titles = self._grid.names or []
        exact = [column for column, title in enumerate(titles) if title == wanted.strip()]
        loose = [at for at, name in enumerate(self._names) if name and name == names.folded(wanted)]
        is_number = wanted.isdecimal() and len(wanted) < 9 and 0 < int(wanted) <= self._grid.width
        return exact or loose or ([int(wanted) - 1] if is_number else [])

    def _given(self, flag: str, *, is_needed: bool = True) -> int | None:
        if not (wanted := getattr(self._choice, flag)):
            return None
        grid, found = self._grid, self._matches(wanted)
        if not found and not is_needed:
            return None
        if not found:
            raise Refused(
                f"--{flag} is {wanted!r}, but the columns of {grid.path} are "
                f"{grid.listed(range(grid.width))}. Give one of these, or its number from 1."
            )
        if len(found) > 1:
            raise Refused(f"{grid.path} has several columns {wanted!r}. Give --{flag} a number.")
        if found[0] not in self._free:
            raise Refused(f"--{flag} is {wanted!r}, which another flag names. Give each its own.")
        return self._take(found[0])

    def _remembered(self, field: str) -> int | None:
        width = None if self._grid.names else self._grid.width
        if not self._schema or self._schema.width != width or not getattr(self._schema, field):
            return None
        found = self._matches(getattr(self._schema, field))
        return self._take(found[0]) if len(found) == 1 and found[0] in self._free else None

    def _named(self, groups: Iterable[set[str]], among: Sequence[int]) -> list[int]:
        matches = ([at for at in among if self._names[at] in group] for group in groups)
        return next(filter(None, matches), [])

    def _prose(self) -> list[int]:
        """The free columns that are most like text."""
        free = [at for at in self._free if self._names[at] not in names.ALL_LABEL_NAMES]
        wordy = [at for at in free if self._contents[at].is_wordy]
        # Among texts of one word, only the model's labels tell their column apart.
        wordy = [at for at in wordy if not self._holds_labels(at)] or wordy
        prose = [at for at in wordy if self._contents[at].is_prose]
        varied = [at for at in wordy if self._contents[at].is_varied]
        return prose or varied or [at for at in wordy if self._contents[at].words >= 2] or wordy

    def _holds_labels(self, column: int) -> bool:
        """Most of its cells, so that a wrong label is later cited by its line."""
        cells = self._contents[column].cells
        return 2 * sum(label_key(cell) in self._labels for cell in cells) > len(cells)

    def _infer_texts(self, has_pairs: bool | None) -> tuple[int, int | None]:
        if self._grid.width == 1 and self._free and not has_pairs:
            return self._take(0), None
        prose = self._prose()
        if has_pairs is not False:
            for pair in names.PAIR_NAMES:
                found = [at for name in pair for at in self._named([{name}], self._free)]
                if tuple(self._names[at] for at in found) == pair:
                    return self._take(found[0]), self._take(found[1])
            # Satz 1 and Satz 2 have one stem, and so have two columns without names.
            stems = {_FIRST_OR_SECOND.sub("", self._names[at]) for at in prose}
            is_pair = len(stems) == 1 and all(self._contents[at].is_prose for at in prose)
            if len(prose) == 2 and (has_pairs or is_pair):
                return self._take(prose[0]), self._take(prose[1])
        filled = [at for at in self._free if self._contents[at].cells]
        named = self._named(names.TEXT_NAMES, filled)
        text = self._only(named or prose, "text", "text_column")
        return text, self._only(self._prose(), "second text", "pair_column") if has_pairs else None

    def _infer_label(self, is_needed: bool) -> int | None:
        free, contents, known = self._free, self._contents, self._labels
        fitting = [at for at in free if contents[at].is_usable and contents[at].keys <= known]
        named = self._named(names.LABEL_NAMES, fitting) or self._named(names.LABEL_NAMES, free)
        if not is_needed:
            # Another column of numbers, or of zeros and ones, may mean anything.
            sure = self._named(names.LABEL_NAMES[:1], free) or [
                at for at in fitting if at in named or not contents[at].is_numeric
            ]
            return self._take(sure[0]) if len(sure) == 1 else None
        possible = [at for at in free if contents[at].may_be_label]
        likely = [at for at in possible if contents[at].is_numeric or not contents[at].is_varied]
        if len(self._grid.records) < 20:
            likely = likely or [at for at in possible if not contents[at].is_prose]
        return self._only(named or fitting or likely, "label", "label_column")

    def _only(self, candidates: Sequence[int], role: str, flag: str) -> int:
        grid = self._grid
        if len(candidates) == 1:
            return self._take(candidates[0])
        if not candidates:
            raise Refused(
                f"Found no column with the {role} in {grid.path}, which has "
                f"{grid.listed(range(grid.width))}. Add one, or name it with --{flag}."
            )
        also = ", and a second text with --pair_column" if flag == "text_column" else ""
        raise Refused(
            f"The {role} in {grid.path} could be in any of the columns {grid.listed(candidates)}. "
            f"Name it with --{flag}{also}."
        )

"""The page's tables: the latest scores, the events, the settings and the confusion matrix."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from albert_tpu.training.report.curves import Curve
from albert_tpu.training.report.panels import tabled_panels
from albert_tpu.training.report.run_logs import Confusion, Event, RunLogs

_MOST_EVENTS = 100
_MOST_ROWS = 18
_MOST_MISTAKES = 10
# Beyond this many characters, the columns' labels stand upright.
_HEADING_CHARACTERS = 36
_MINOR_KINDS = ("skip", "start", "notice", "interrupted")
_ABSENT = "–"
_TASK_SETTINGS = ("task", "init_checkpoint", "training_records", "held_out_records", "random_seed")
_MAIN_SETTINGS = (
    *("input_file", "parameters", "hidden_size", "num_hidden_layers", "vocab_size"),
    *("train_batch_size", "max_seq_length", "optimizer", "learning_rate", "num_train_steps"),
    *("num_warmup_steps", "initializer_range", "initial_weights", "device", "precision"),
)


@dataclasses.dataclass(frozen=True)
class TableRow:
    name: str
    # One for each run.
    cells: Sequence[str]


def score_rows(runs: Sequence[RunLogs], prefix: str) -> list[TableRow]:
    """The last evaluation whose keys start with `prefix`; for fine-tuning, the best."""
    rows, steps = [], [_ABSENT] * len(runs)
    for panel in tabled_panels(runs):
        curves = [_until_best(run, prefix + panel.key) for run in runs]
        if not any(curves):
            continue
        cells = [format(c.values[-1], panel.value_format) if c else _ABSENT for c in curves]
        rows.append(TableRow(panel.title, cells))
        steps = [f"{c.steps[-1]:,.0f}" if c else old for c, old in zip(curves, steps, strict=True)]
    return [TableRow("At step", steps), *rows] if rows else []


def _until_best(run: RunLogs, key: str) -> Curve:
    best_step = run.outcome.best_step if run.outcome else math.nan
    earlier = run.curve(key).between(-1, best_step)
    return earlier if best_step in earlier.steps[-1:] else run.curve(key)


def listed_events(run: RunLogs) -> list[Event]:
    """Newest first. Where there are too many, old minor ones are the first to be left out."""
    events = run.events
    ranked = sorted(range(len(events)), key=lambda i: (events[i].kind not in _MINOR_KINDS, i))
    return [events[i] for i in sorted(ranked[-_MOST_EVENTS:], reverse=True)]


def setting_rows(runs: Sequence[RunLogs]) -> tuple[list[TableRow], list[TableRow]]:
    """Those to show first and the rest. Between several runs, the first are the differences."""
    names = {name for run in runs for name in run.settings}
    main = (*(_TASK_SETTINGS if any(run.outcome for run in runs) else ()), *_MAIN_SETTINGS)
    ordered = [name for name in main if name in names]
    ordered += sorted(names.difference(ordered))
    first, rest = [], []
    for name in ordered:
        cells = [_as_text(run.settings.get(name)) for run in runs]
        if len(set(cells)) > 1 or (len(runs) == 1 and name in main):
            first.append(TableRow(name, cells))
        else:
            rest.append(TableRow(name, cells[:1]))
    return first, rest


def _as_text(value: Any) -> str:
    if value is None:
        return _ABSENT
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclasses.dataclass(frozen=True)
class MatrixRow:
    label: str
    counts: Sequence[int]
    right: int
    is_pool: bool = False

    @property
    def total(self) -> int:
        return sum(self.counts)


@dataclasses.dataclass(frozen=True)
class Matrix:
    step: int
    rows: Sequence[MatrixRow]
    # How many labels share the last row and column.
    pooled: int
    # The true label, the predicted one and how often, over all labels.
    mistakes: Sequence[tuple[str, str, int]]

    @property
    def is_crowded(self) -> bool:
        return sum(len(row.label) for row in self.rows) > _HEADING_CHARACTERS


def confusion_matrix(confusion: Confusion) -> Matrix:
    """Of many labels, those with the fewest mistakes are pooled, so that it stays readable."""
    labels, counts = confusion.labels, confusion.counts
    right = counts.diagonal()
    wrong = counts - np.diag(right)
    by_trouble = np.lexsort((-right, -wrong.sum(axis=0) - wrong.sum(axis=1)))
    room = len(labels) if len(labels) <= _MOST_ROWS else _MOST_ROWS - 1
    shown, rest = np.sort(by_trouble[:room]), by_trouble[room:]
    columns = counts[:, shown]
    if len(rest):
        columns = np.column_stack([columns, counts[:, rest].sum(axis=1)])
    rows = [MatrixRow(labels[at], columns[at].tolist(), int(right[at])) for at in shown]
    if len(rest):
        pool = columns[rest].sum(axis=0).tolist()
        rows.append(MatrixRow(f"{len(rest):,} others", pool, int(right[rest].sum()), is_pool=True))
    pairs = np.argwhere(wrong)
    worst = pairs[np.argsort(-wrong[wrong > 0], kind="stable")[:_MOST_MISTAKES]]
    mistakes = [(labels[true], labels[given], int(wrong[true, given])) for true, given in worst]
    return Matrix(confusion.step, rows, len(rest), mistakes if len(labels) > 2 else [])

"""The GLUE tasks: their files, labels, metrics and published settings."""

import dataclasses
import math
import os

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.finetune.settings import warmup_share
from albert_tpu.finetune.texts.rows import Row
from albert_tpu.finetune.texts.task_lines import task_lines
from albert_tpu.progress import log

_LAST = -1
# What the distributed files call their label's column, or a test file its first.
_HEADINGS = ("label", "gold_label", "score", "quality", "is_duplicate", "index", "id")
_REMEDY = "Correct it, or give a table in another layout as --train_file or --eval_file."


@dataclasses.dataclass(frozen=True)
class GlueTask:
    name: str
    folder: str
    learning_rate: float
    batch_size: int
    steps: int
    warmup_steps: int
    # Empty for regression.
    labels: tuple[str, ...] = ("0", "1")
    best_by: str = "eval_accuracy"
    glue_metrics: tuple[str, ...] = ("eval_accuracy",)
    text_columns: tuple[int, ...] = (1, 2)
    # Where a test file differs.
    test_columns: tuple[int, ...] = ()
    label_column: int = _LAST
    # Of the names of the dev and test files.
    suffix: str = ""
    skips_short_rows: bool = False

    @property
    def has_pairs(self) -> bool:
        return len(self.text_columns) == 2

    @property
    def published_flags(self) -> dict[str, float]:
        return {
            "learning_rate": self.learning_rate,
            "train_batch_size": self.batch_size,
            "train_step": self.steps,
            "warmup_proportion": warmup_share(self.warmup_steps, self.steps),
        }

    def path(self, data_dir: str, split: str) -> str:
        """`data_dir` is the folder above the tasks' folders, or else this task's own."""
        folder = os.path.join(data_dir, self.folder)
        is_own = os.path.basename(data_dir.rstrip("/")).lower() == self.folder.lower()
        if is_own and not files.is_dir(folder):
            folder = data_dir
        return os.path.join(folder, f"{split}{'' if split == 'train' else self.suffix}.tsv")

    def read(self, data_dir: str, split: str) -> list[Row]:
        path = self.path(data_dir, split)
        if not files.exists(path):
            raise Refused(
                f"There is no file {path}. --data_dir must be the folder that holds {self.folder}."
            )
        is_test = split == "test"
        columns = (is_test and self.test_columns) or self.text_columns
        last_needed = columns[-1] + (self.label_column == _LAST and not is_test)
        width = 1 + (last_needed if is_test else max(last_needed, self.label_column))
        rows: list[Row] = []
        short = []
        lines = ((number, line) for number, line in task_lines(path, None) if not line.isspace())
        for count, (number, line) in enumerate(lines):
            cells = line.rstrip("\n").split("\t")
            while len(cells) > width and not cells[-1]:
                cells.pop()
            if len(cells) < width:
                if is_test or not self.skips_short_rows:
                    raise Refused(
                        f"{path}, line {number}, has {len(cells)} tab-separated columns, but "
                        f"{self.folder} has {width} or more. {_REMEDY}"
                    )
                short.append(number)
                continue
            label = None if is_test else self._label(cells[self.label_column])
            if count == 0 and label is None and self._is_header(cells, is_test, path):
                continue
            if label is None and not is_test:
                raise Refused(
                    f"{path}, line {number}, has the label {cells[self.label_column][:30]!r}, but "
                    f"{self.folder} has {', '.join(self.labels) or 'numbers'}. {_REMEDY}"
                )
            pair = cells[columns[1]] if self.has_pairs else None
            index = cells[0].strip() if is_test else str(len(rows))
            rows.append(Row(index, cells[columns[0]], pair, label, f"{path} line {number}"))
        if not rows:
            raise Refused(f"{path} has no rows of {self.folder}. Copy it again.")
        if short:
            log.warning(
                f"Rows of {path} skipped for having too few columns, as in the original: "
                f"{len(short):,}, first on line {short[0]}."
            )
        return rows

    def _is_header(self, cells: list[str], is_test: bool, path: str) -> bool:
        heading = cells[0 if is_test else self.label_column].strip()
        if heading.lower() in _HEADINGS:
            return True
        is_named = heading[:1].isalpha() and not any(cell.strip().isdecimal() for cell in cells)
        if not is_named or (self.name == "cola" and not is_test):
            return False
        log.warning(f"The first line of {path}, with {heading[:30]!r}, is taken for its header.")
        return True

    def _label(self, cell: str) -> str | float | None:
        if self.labels:
            return label if (label := cell.strip().lower()) in self.labels else None
        try:
            return score if math.isfinite(score := float(cell)) else None
        except ValueError:
            return None


_ENTAILMENT = ("entailment", "not_entailment")
_WITH_F1 = ("f1", "eval_accuracy")
_MNLI = GlueTask(
    "mnli", "MNLI", 3e-5, 128, 10000, 1000,
    labels=("contradiction", "entailment", "neutral"), text_columns=(8, 9), suffix="_matched",
)  # fmt: skip
_TASKS = (
    GlueTask(
        "cola", "CoLA", 1e-5, 16, 5336, 320,
        best_by="matthew_corr", glue_metrics=("matthew_corr",),
        text_columns=(3,), test_columns=(1,), label_column=1,
    ),
    GlueTask(
        "sst-2", "SST-2", 1e-5, 32, 20935, 1256,
        text_columns=(0,), test_columns=(1,), label_column=1,
    ),
    GlueTask(
        "mrpc", "MRPC", 2e-5, 32, 800, 200,
        glue_metrics=_WITH_F1, text_columns=(3, 4), label_column=0,
    ),
    GlueTask(
        "sts-b", "STS-B", 2e-5, 16, 3598, 214,
        labels=(), best_by="pearson", glue_metrics=("pearson", "spearman"), text_columns=(7, 8),
    ),
    GlueTask(
        "qqp", "QQP", 5e-5, 128, 14000, 1000,
        glue_metrics=_WITH_F1,
        text_columns=(3, 4), test_columns=(1, 2), label_column=5, skips_short_rows=True,
    ),
    _MNLI,
    dataclasses.replace(_MNLI, name="mismnli", suffix="_mismatched"),
    GlueTask("qnli", "QNLI", 1e-5, 32, 33112, 1986, labels=_ENTAILMENT),
    GlueTask("rte", "RTE", 3e-5, 32, 800, 200, labels=_ENTAILMENT),
    # None are published. This is three passes over its 635 rows.
    GlueTask("wnli", "WNLI", 2e-5, 16, 120, 12),
)  # fmt: skip
GLUE_TASKS = {task.name: task for task in _TASKS}


def find_task(name: str) -> GlueTask:
    """Case, hyphens and underscores don't matter."""
    for task in _TASKS:
        if task.name.replace("-", "") == name.strip().lower().replace("-", "").replace("_", ""):
            return task
    raise Refused(
        f"{name!r} is no GLUE task. Give one of {', '.join(GLUE_TASKS)}, or a table of your own "
        "as --train_file."
    )

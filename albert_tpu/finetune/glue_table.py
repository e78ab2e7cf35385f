"""The table of GLUE trials in a folder: what they must share, and their medians and average."""

import dataclasses
import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.finetune.texts.glue import GLUE_TASKS
from albert_tpu.training import run_files

TRIALS_NAME, TABLE_NAME = "glue_trials.json", "glue_results.md"
_METRIC_NAMES = {
    "eval_accuracy": "accuracy",
    "f1": "F1",
    "matthew_corr": "Matthews",
    "pearson": "Pearson",
    "spearman": "Spearman",
}
_TASK_NAMES = {"mnli": "MNLI-m", "mismnli": "MNLI-mm"}
# Its dev set is built so that learning the training set lowers the score, and papers leave it out.
_NOT_AVERAGED = "wnli"


@dataclasses.dataclass(frozen=True)
class Trial:
    task: str
    seed: int
    # Empty if it ended before any evaluation.
    scores: Mapping[str, float]
    problem: str | None = None


@dataclasses.dataclass
class Table:
    # The flags that decide a trial's result, apart from its seed.
    recipe: dict[str, Any]
    # Digests, since a name can come to mean something else. The rows' are by the task's name.
    weights: str | None
    rows: dict[str, str]
    trials: list[Trial] = dataclasses.field(default_factory=list)

    def take_over(self, folder: str) -> None:
        """Takes in the trials that the folder has begun, or refuses if they aren't comparable."""
        if not (earlier := run_files.read(folder, TRIALS_NAME)):
            return
        self.trials = [Trial(**trial) for trial in earlier["trials"]]
        begun = {trial.task for trial in self.trials} | set(files.list_dir(folder))
        used = {name: digest for name, digest in earlier["rows"].items() if name in begun}
        if not used:
            return
        for name in sorted(earlier["recipe"].keys() | self.recipe.keys()):
            if (value := earlier["recipe"].get(name)) != self.recipe.get(name):
                was = f"no --{name}" if value is None else f"--{name}={value}"
                raise Refused(
                    f"The trials in {folder} had {was}. Do likewise, or use a new --output_dir."
                )
        if earlier["weights"] != self.weights:
            raise Refused(
                f"The model has changed since the trials in {folder}. Use a new --output_dir."
            )
        for name, digest in used.items():
            if self.rows.setdefault(name, digest) != digest:
                raise Refused(
                    f"The trials in {folder} had other rows of {GLUE_TASKS[name].folder}. Name the "
                    "same --data_dir, or use a new --output_dir."
                )

    def save(self, folder: str, seeds: range) -> str:
        """Keeps all the trials, and gives the table of those with these seeds."""
        run_files.write(folder, TRIALS_NAME, dataclasses.asdict(self))
        text = as_markdown([trial for trial in self.trials if trial.seed in seeds])
        files.write_bytes(os.path.join(folder, TABLE_NAME), text.encode())
        return text


def as_markdown(trials: Sequence[Trial]) -> str:
    rows = [("Task", "Metric", "Median", "Range", "Trials")]
    task_scores, notes = [], []
    for task in GLUE_TASKS.values():
        name = _TASK_NAMES.get(task.name, task.folder)
        own = [trial for trial in trials if trial.task == task.name]
        notes += [
            f"- {name}, seed {trial.seed}, {trial.problem}." for trial in own if trial.problem
        ]
        scored = [trial.scores for trial in own if trial.scores]
        if not scored:
            continue
        medians = []
        for metric in task.glue_metrics:
            values = [100 * scores[metric] for scores in scored]
            medians.append(statistics.median(values))
            spread = f"{min(values):.1f} to {max(values):.1f}"
            rows.append(
                (name, _METRIC_NAMES[metric], f"{medians[-1]:.1f}", spread, f"{len(scored)}")
            )
        if task.name != _NOT_AVERAGED:
            task_scores.append(statistics.mean(medians))
    if task_scores:
        average = f"{statistics.mean(task_scores):.1f}"
        rows.append(("Average", f"of {len(task_scores)}, never WNLI", average, "", ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    lines.insert(1, f"|{'|'.join('-' * (width + 2) for width in widths)}|")
    return "\n".join([*lines, *([""] if notes else []), *notes]) + "\n"

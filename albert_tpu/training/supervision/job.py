"""Everything that the supervisor needs to run, whatever the task."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy.typing as npt

from albert_tpu.model.weights import Arrays, Shapes
from albert_tpu.optim.schedule import Schedule
from albert_tpu.runtime import tf
from albert_tpu.training.engines.engine import Batches
from albert_tpu.training.settings import GuardSettings
from albert_tpu.training.step import Step
from albert_tpu.training.supervision.timetable import Timetable

Scores = dict[str, float]


class TrainingData(Protocol):
    @property
    def batch_size(self) -> int: ...

    @property
    def num_examples(self) -> int: ...

    @property
    def fingerprint(self) -> str: ...

    def batches_from(self, cursor: int) -> Batches:
        """Endless batches, starting at example number `cursor`."""

    def describe(self, start: int, count: int) -> str:
        """Names the records behind these example numbers."""

    def explain(self, error: Exception) -> str | None:
        """A message for the user, if the error came from reading this data."""


class Best(NamedTuple):
    """The best checkpoint that has been scored on the same data."""

    step: int
    score: float


class EvaluationData(Protocol):
    @property
    def num_batches(self) -> int: ...

    @property
    def fingerprint(self) -> str:
        """Of the examples and of how they are scored: scores compare only where it is the same."""

    @property
    def best_by(self) -> str:
        """The score whose highest value marks the best checkpoint."""

    @property
    def is_held_out(self) -> bool: ...

    def batches(self, shard: tuple[int, int]) -> tf.data.Dataset: ...

    def explain(self, error: Exception) -> str | None: ...

    def score(self, table: npt.NDArray[Any]) -> Scores:
        """From the rows that the task reported. One of the scores is `loss`."""

    def record(self, folder: str, step: int, scores: Scores, best: Best | None) -> None:
        """Writes the evaluation that was just scored into the run's folder."""


@dataclasses.dataclass(frozen=True)
class Job:
    """One stage of a run. The stages share their timetable and the shapes of their weights."""

    step: Step
    timetable: Timetable
    guards: GuardSettings
    # Every weight that a checkpoint holds, trained or not.
    weight_shapes: Shapes
    initial_weights: Callable[[], Arrays]
    training_data: TrainingData
    # None if the timetable never evaluates.
    evaluation_data: EvaluationData | None
    # Differs between two jobs whose recipes differ.
    recipe_digest: int
    # The model's FLOPs in one step, and the most that the devices can do in a second, if known.
    flops_per_step: float
    peak_flops: float | None
    # The initializer range to advise if the tokens collapse; None if it is not to blame.
    safer_initializer_range: float | None = None
    # As the ledger counts them. `regrown` takes weights and their count, and fits them to this one.
    growing_layers: int = 0
    regrown: Callable[[Arrays, int], Arrays] = lambda weights, layers: {}
    # Said when the stage begins, if the run has several.
    summary: str = ""
    # What a message names as the way to a longer run.
    length_flags: str = "--num_train_steps, or the budget given in its place,"

    @property
    def schedule_in_steps(self) -> Schedule:
        """Under a time budget, as far as it can be foreseen."""
        schedule, step_at = self.step.schedule, self.timetable.pacing.step_at
        start, end = step_at(schedule.warmup_start), step_at(schedule.warmup_end)
        return Schedule(schedule.peak_rate, step_at(schedule.total_steps), end - start, start)

"""The settings that all fine-tuning tasks share. Each command has its own defaults for them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal

from albert_tpu.model.config import AlbertConfig
from albert_tpu.optim.scaling import BETA_2
from albert_tpu.options import Settings, option
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.training.recipes import overridden, refuse_two_of
from albert_tpu.training.settings import MAX_STEPS, Execution, GuardSettings, Saving

_USUAL_LENGTH, _USUAL_EPOCHS = 512, 3
# A small file needs many passes before the new head has learned anything.
_LEAST_STEPS = 100
_BASE_RATE, _BASE_WIDTH, _BASE_DEPTH, _RATE_RANGE = 3e-5, 768, 12, (1e-5, 1e-3)
# For --help, where a command has no default of its own.
USUAL_DEFAULTS = {
    "max_seq_length": f"{_USUAL_LENGTH}",
    "learning_rate": "auto",
    "train_step": f"{_USUAL_EPOCHS} epochs, and at least {_LEAST_STEPS}",
    "warmup_step": "a tenth of the run",
    "save_checkpoints_steps": "a quarter of the run",
    "guard_spike": "off",
}
# Two ways to say one thing: a flag for either sets aside a command's default for both.
_ALTERNATIVES = ({"train_step", "num_train_epochs"}, {"warmup_step", "warmup_proportion"})


def warmup_share(warmup_steps: int, steps: int) -> float:
    """A default warm-up as a share, so that it shrinks with a shorter run."""
    # The half step undoes rounding down.
    return (warmup_steps + 0.5) / steps


@dataclasses.dataclass(frozen=True, kw_only=True)
class Places(Settings):
    output_dir: str = option(help="The run's folder. A run found there is continued.")
    init_checkpoint: str | None = option(
        None, help="The model to start from: a run, checkpoint, transformers folder or Hub name."
    )
    albert_config_file: str | None = option(
        None, help="A JSON config or a preset, if none lies beside the weights."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Phases(Settings):
    do_train: bool = option(False, help="Train.")
    do_eval: bool = option(False, help="Score each checkpoint, and keep the best.")
    do_predict: bool = option(False, help="Predict with the best checkpoint, or else the latest.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuningRecipe(Settings):
    max_seq_length: int | None = option(
        None,
        at_least=4,
        help="Pieces in a sequence. Unless it is given, a run keeps the length that it had, and "
        "none passes the model's limit.",
    )
    train_batch_size: int = option(
        32, at_least=1, at_most=2**20, help="Examples in one update, over all devices."
    )
    optimizer: Literal["lamb", "adamw"] = option("adamw", help="The optimiser.")
    learning_rate: float | Literal["auto"] = option(
        "auto", at_least=0, help="The peak rate. auto is less for larger models and shorter runs."
    )
    train_step: int | None = option(
        None, at_least=1, at_most=MAX_STEPS, help="The step at which training ends."
    )
    num_train_epochs: float | None = option(
        None, above=0, at_most=10**6, help="In place of --train_step: passes over the examples."
    )
    warmup_step: int | None = option(
        None, at_least=0, at_most=MAX_STEPS, help="Steps over which the rate rises from 0."
    )
    warmup_proportion: float = option(
        0.1, at_least=0, at_most=1, help="In place of --warmup_step: their share of all steps."
    )
    dropout_prob: float = option(0.1, at_least=0, at_most=0.99, help="Dropout in the task's head.")
    random_seed: int = option(
        12345,
        at_least=0,
        at_most=2**63 - 1,
        help="Fixes the head's starting weights, the order of examples and dropout.",
    )

    def steps(self, epoch_size: int) -> int:
        if self.train_step:
            return self.train_step
        per_epoch = epoch_size / self.train_batch_size
        if self.num_train_epochs:
            return min(MAX_STEPS, max(1, int(per_epoch * self.num_train_epochs)))
        return max(_LEAST_STEPS, math.ceil(per_epoch * _USUAL_EPOCHS))

    def warmup_steps(self, steps: int) -> int:
        return int(steps * self.warmup_proportion) if self.warmup_step is None else self.warmup_step

    def peak_rate(self, config: AlbertConfig, steps: int) -> float:
        if self.learning_rate != "auto":
            return self.learning_rate
        by_width, by_depth = _BASE_WIDTH / config.hidden_size, _BASE_DEPTH / config.depth
        # A step on shared weights acts once in every layer, and a narrow model's rate collapses a
        # deep one.
        rate = _BASE_RATE * by_width * min(by_width, by_depth)
        rate = min(max(rate, _RATE_RANGE[0]), _RATE_RANGE[1])
        # The original's AdamW doesn't correct its second moment for starting at 0, which makes
        # early steps several times too long. This undoes it at a third of the run.
        return float(f"{rate * math.sqrt(1 - BETA_2 ** (steps / 3)):.2g}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuningMonitoring(Saving):
    save_checkpoints_steps: int | None = option(
        None, at_least=0, help="Save and score at multiples of this step, and at the end."
    )
    log_every_steps: int | None = option(
        None, at_least=1, help="Steps averaged in one line of metrics.jsonl."
    )
    eval_batch_size: int = option(
        32, at_least=1, at_most=2**20, help="Examples scored at once, over all devices."
    )
    predict_batch_size: int = option(
        32, at_least=1, at_most=2**20, help="Examples predicted at once, over all devices."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuningRun:
    places: Places
    phases: Phases
    vocabulary: VocabularyChoice
    recipe: TuningRecipe
    execution: Execution
    monitoring: TuningMonitoring
    guards: GuardSettings
    # For a new run without --max_seq_length, if the model takes that many positions.
    usual_length: int

    @classmethod
    def pick(cls, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> "TuningRun":
        refuse_two_of(_ALTERNATIVES, given)
        # Once most batches are easy, a hard one looks like a spike, yet teaches the most.
        values = overridden({"guard_spike": "off", **defaults}, given, _ALTERNATIVES)
        values["max_seq_length"] = given.get("max_seq_length")
        return cls(
            places=Places.pick(values),
            phases=Phases.pick(values),
            vocabulary=VocabularyChoice.pick(values),
            recipe=TuningRecipe.pick(values),
            execution=Execution.pick(values),
            monitoring=TuningMonitoring.pick(values),
            guards=GuardSettings.pick(values),
            usual_length=defaults.get("max_seq_length", _USUAL_LENGTH),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prediction(Settings):
    init_checkpoint: str = option(help="A fine-tuning run, a transformers folder or a Hub name.")
    input_file: str = option(help="New examples, in a form that the model's task takes.")
    output_file: str = option(help="A new .csv, .tsv, .jsonl or .xlsx file; for SQuAD, .json.")
    albert_config_file: str | None = option(
        None, help="A JSON config or a preset, if none lies beside the weights."
    )
    max_seq_length: int | None = option(
        None, at_least=4, help="Pieces in a sequence; by default as in training."
    )
    predict_batch_size: int = option(
        32, at_least=1, at_most=2**20, help="Examples predicted at once, over all devices."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class GlueTrials(Settings):
    data_dir: str = option(help="The folder above the tasks' folders.")
    tasks: str | None = option(None, help="Comma-separated names. By default, all that are found.")
    num_trials: int = option(
        5, at_least=1, at_most=100, help="Runs of each task, with seeds from --random_seed up."
    )

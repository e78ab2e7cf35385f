"""What the fine-tuning commands share."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from albert_tpu import files
from albert_tpu.commands import flags
from albert_tpu.errors import Refused
from albert_tpu.finetune.problem import ProblemReader
from albert_tpu.finetune.settings import (
    USUAL_DEFAULTS,
    Phases,
    Places,
    TuningMonitoring,
    TuningRecipe,
    TuningRun,
)
from albert_tpu.options import Settings, option
from albert_tpu.progress import log
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.training.settings import Execution, GuardSettings

NO_CACHE = "Accepted, and not used: examples are made afresh each time, so none can be stale."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inherited(Settings):
    """What all of the original's scripts take, and run_tagger and run_glue don't."""

    albert_hub_module_handle: str | None = option(
        None,
        help="In place of --init_checkpoint: one of our SavedModels, or a TF1 module's folder.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Serving(Settings):
    export_dir: str | None = option(None, help="Where to write the original's serving model.")
    threshold_to_export: str | None = option(
        None, help="A number that a classifier's serving model gives as the output `threshold`."
    )

    @property
    def threshold(self) -> float | None:
        """Read here, as the original's default is NaN, which no other flag may be."""
        try:
            return float(self.threshold_to_export) if self.threshold_to_export else None
        except ValueError:
            raise Refused(
                f"--threshold_to_export is {self.threshold_to_export!r}, but must be a number."
            ) from None


def groups(defaults: Mapping[str, Any], omit: Sequence[str] = ()) -> tuple[flags.Group, ...]:
    shown = USUAL_DEFAULTS | {name: str(value).lower() for name, value in defaults.items()}
    if "num_train_epochs" in defaults:
        shown["train_step"] = "by --num_train_epochs"
    if "warmup_step" in defaults:
        shown["warmup_proportion"] = "see --warmup_step"
    titled: dict[str, type[Settings]] = {
        "Model and output": Places,
        "The vocabulary, if none lies beside the model": VocabularyChoice,
        "Phases": Phases,
        "Recipe, which decides the result": TuningRecipe,
        "Execution, which decides only the speed": Execution,
        "Checkpoints, logs and evaluation": TuningMonitoring,
        "Guards": GuardSettings,
    }
    omit = (*omit, "pack", "guard_stall", "stall_patience_steps")
    return tuple(
        flags.Group(title, settings, omit, shown)
        for title, settings in titled.items()
        if settings.__dataclass_fields__.keys() - set(omit)
    )


def renamed(given: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    """For a flag that the original or BERT has under another name."""
    if old in given and new in given:
        raise Refused(f"--{old} and --{new} say the same thing. Give one.")
    return {new if name == old else name: value for name, value in given.items()}


def note_unused(given: Mapping[str, Any], caches: Sequence[str]) -> None:
    if named := [f"--{name}" for name in caches if given.get(name)]:
        log.info(
            "Examples are made afresh, so nothing is read or written for %s.", ", ".join(named)
        )


def execute(given: Mapping[str, Any], defaults: Mapping[str, Any], reader: ProblemReader) -> None:
    """Takes --albert_hub_module_handle as --init_checkpoint, under its own name in a refusal."""
    if not (handle := given.get("albert_hub_module_handle")):
        _execute(given, defaults, reader)
        return
    if given.get("init_checkpoint"):
        raise Refused(
            "--albert_hub_module_handle and --init_checkpoint both name a model. Give one."
        )
    values = {**given, "init_checkpoint": handle}
    # Beside a handle, the original wants any value here, and uses the module's vocabulary.
    if not files.exists(values.get("spm_model_file", "")):
        values.pop("spm_model_file", None)
    try:
        _execute(values, defaults, reader)
    except Refused as refusal:
        cited = f"--init_checkpoint={handle} "
        message = str(refusal).replace(cited, f"--albert_hub_module_handle={handle} ")
        raise Refused(message) from None


def _execute(given: Mapping[str, Any], defaults: Mapping[str, Any], reader: ProblemReader) -> None:
    run, serving = TuningRun.pick(given, defaults), Serving.pick(given)
    threshold, has_phase = serving.threshold, any(dataclasses.astuple(run.phases))
    if not has_phase and not serving.export_dir:
        raise Refused("There is nothing to do. Pass --do_train, --do_predict or another phase.")
    folder = run.places.output_dir
    if serving.export_dir and os.path.abspath(serving.export_dir) == os.path.abspath(folder):
        raise Refused(
            f"--export_dir needs its own folder, such as {os.path.join(folder, 'served')}."
        )
    from albert_tpu.finetune.run import fine_tune

    if not serving.export_dir:
        fine_tune(run, reader)
        return
    from albert_tpu.export.serving import check_export_dir, export_for_serving
    from albert_tpu.finetune.start import open_start
    from albert_tpu.training.engines.hosts import find_placement

    check_export_dir(serving.export_dir)
    if has_phase:
        fine_tune(run, reader)
    if find_placement().rank == 0 and (model := open_start(run).model):
        export_for_serving(model, serving.export_dir, threshold=threshold)

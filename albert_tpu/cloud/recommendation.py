"""The recipe to recommend, and the command that runs it."""

import dataclasses
import math
import shlex
from collections.abc import Mapping
from typing import Any

from albert_tpu.cloud.settings import ONLY_FOR_PLANNING
from albert_tpu.model.config import AlbertConfig
from albert_tpu.optim import scaling
from albert_tpu.training import risks
from albert_tpu.training.pretraining import sizing
from albert_tpu.training.settings import Recipe

_PLACEHOLDERS = {"input_file": "RECORDS", "output_dir": "RUN"}


def recommend(config: AlbertConfig, given: Mapping[str, Any], *, collapses: bool) -> dict[str, Any]:
    """Flags by name. The batch and any --num_train_steps are the user's budget, and are kept."""
    recipe = Recipe.pick(given)
    batch, steps = recipe.train_batch_size, recipe.train_steps
    budget = {**given, "train_batch_size": batch, "num_train_steps": steps}
    choices = sizing.recipe_choices(config, examples=1, corpus_bytes=0, given=budget)
    if recipe.warmup_proportion is not None:
        choices["num_warmup_steps"] = math.ceil(steps * recipe.warmup_proportion)
    if "initial_weights" in given or choices["initial_weights"] == "original":
        del choices["initial_weights"]
    # A run long enough for training to warn of a short run's rate gets the published one.
    if risks.recipe_warnings(dataclasses.replace(recipe, **choices)):
        choices["learning_rate"] = float(f"{scaling.learning_rate_for(batch):.3g}")
    return choices | {"initializer_range": _initializer_range(config, collapses)}


def _initializer_range(config: AlbertConfig, collapses: bool) -> float:
    safer = risks.safer_initializer_range(config)
    if safer is None and not collapses:
        return config.initializer_range
    return float(f"{safer or config.initializer_range / 2:.2g}")


def training_command(flags: Mapping[str, Any], *, on_tpu: bool) -> str:
    """For a POSIX shell. RECORDS and RUN stand for paths that weren't given, TPU for its name."""
    tpu = {"use_tpu": True, "tpu_name": "TPU"} if on_tpu else {}
    short = {"short_input_file": "SHORT_RECORDS"} if flags.get("short_share") else {}
    command = "pretrain" if flags.get("phonemes") else "run_pretraining"
    if flags.get("phonemes"):
        flags = {**flags, "input_file": "TEXT"}
    words = [
        f"--{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in (_PLACEHOLDERS | short | dict(flags) | tpu).items()
        if name not in ONLY_FOR_PLANNING
    ]
    return shlex.join(["albert-tpu", command, *words])

"""Named recipes. Each is a short file of flags, and the user's own flags override them."""

import os
from collections.abc import Mapping, Sequence, Set
from typing import Any

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.model.config import preset_path
from albert_tpu.training import run_files

# Groups of flags that say the same thing in different units.
Alike = Sequence[Set[str]]
BUDGETS = frozenset(
    (
        "num_train_steps",
        "num_train_tokens",
        "num_train_epochs",
        "num_train_hours",
        "repeat_budget_of",
    )
)
TIME_BUDGETS = frozenset(("num_train_hours", "repeat_budget_of"))
WARMUPS = frozenset(("num_warmup_steps", "warmup_proportion"))
# Whoever gives one of these wants training to hide that much.
_MASK_COUNTS = frozenset(("masked_lm_prob", "max_predictions_per_seq", "masked_lm_budget"))
_FOLDER = os.path.join(os.path.dirname(preset_path("tiny")), "recipes")
RECIPES = tuple(name.removesuffix(".json") for name in files.list_dir(_FOLDER))


def recipe_flags(name: str) -> dict[str, Any]:
    """From one of ours by name, or from a file of the same form."""
    path = os.path.join(_FOLDER, f"{name}.json") if name in RECIPES else name
    if not files.exists(path) or files.is_dir(path):
        raise Refused(f"--recipe={name} is not a file. Name one, or one of {', '.join(RECIPES)}.")
    stored = files.read_json(path)
    # People write these by hand, and may leave the version out.
    if "format_version" in stored:
        stored = files.read_versioned_json(path, run_files.FORMAT_VERSION)
    flags = stored.get("flags")
    if not isinstance(flags, dict) or any(
        isinstance(v, dict | list | None) for v in flags.values()
    ):
        raise Refused(f'{path} is no recipe. It needs "flags": {{"name": value, ...}}.')
    return flags


def overridden(
    defaults: Mapping[str, Any], given: Mapping[str, Any], alike: Alike = (BUDGETS, WARMUPS)
) -> dict[str, Any]:
    """A flag also sets aside a default that says the same thing in another unit."""
    replaced = {name for names in alike if names & given.keys() for name in names}
    if _MASK_COUNTS & given.keys():
        replaced.add("train_masked_lm_prob")
    return {name: value for name, value in defaults.items() if name not in replaced} | dict(given)


def refuse_two_of(alike: Alike, given: Mapping[str, Any]) -> None:
    for names in alike:
        if len(both := sorted(names & given.keys())) > 1:
            raise Refused(f"--{' and --'.join(both)} say the same thing. Give one.")


def check_one_unit(given: Mapping[str, Any]) -> None:
    refuse_two_of((BUDGETS, WARMUPS), given)
    timed = TIME_BUDGETS & given.keys()
    in_steps = {"num_warmup_steps", "start_warmup_step"} & given.keys()
    if timed and in_steps:
        raise Refused(
            f"--{min(timed)} doesn't know its steps ahead, so --{min(in_steps)} can't be used. "
            "Give --warmup_proportion."
        )

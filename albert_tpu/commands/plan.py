"""Recommends a recipe, and tells before a run whether it may collapse and whether it fits.

For an accelerator it also predicts the time and the cost. It exits with 0 whatever the answer.
"""

import dataclasses
import json
from collections.abc import Sequence

from albert_tpu.cloud.settings import AcceleratorQuestions, PlanInputs
from albert_tpu.commands import flags, recipe_flags
from albert_tpu.data.phonemes.settings import PhonemeSettings
from albert_tpu.options import Settings, option
from albert_tpu.progress import log, show
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.training.settings import Execution, Monitoring, Recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Output(Settings):
    json: bool = option(False, help="Print one JSON object in place of the text.")


def _all_but(settings: type[Settings], *kept: str) -> list[str]:
    return [field.name for field in dataclasses.fields(settings) if field.name not in kept]


_RECOMMENDED = ("learning_rate", "num_train_steps", "num_warmup_steps")
_GIVEN = (
    "train_batch_size",
    "optimizer",
    "schedule",
    "initializer_range",
    "initial_weights",
    "masked_lm_budget",
    "train_masked_lm_prob",
    "warmup_proportion",
)
GROUPS = (
    flags.Group("Model and records", PlanInputs),
    flags.Group("The vocabulary, if no manifest names it", VocabularyChoice),
    flags.Group(
        "The recipe to check",
        Recipe,
        omit=_all_but(Recipe, *_RECOMMENDED, *_GIVEN),
        chosen=dict.fromkeys(_RECOMMENDED, "as recommended"),
    ),
    *recipe_flags.METHOD_GROUPS,
    flags.Group(
        "Phonemes, for --recipe=plbert",
        PhonemeSettings,
        omit=_all_but(PhonemeSettings, "phonemes", "phoneme_inventory", "word_classes"),
        chosen={"word_classes": "sized to the model"},
    ),
    flags.Group("TPUs and GPUs", AcceleratorQuestions),
    flags.Group(
        "Memory and speed",
        Execution,
        omit=_all_but(Execution, "precision", "micro_batch_size", "recompute", "pack"),
    ),
    flags.Group(
        "Disk",
        Monitoring,
        omit=_all_but(Monitoring, "save_checkpoints_steps", "keep_checkpoint_max"),
    ),
    flags.Group("Output", _Output),
)


def run(argv: Sequence[str]) -> None:
    line = recipe_flags.parse(argv, __doc__, GROUPS)
    from albert_tpu.cloud.plan_text import describe_plan
    from albert_tpu.cloud.planner import make_plan

    plan = make_plan(line.given)
    text = json.dumps(plan.as_json()) if line.build(_Output).json else describe_plan(plan)
    show(text)
    for warning in plan.warnings:
        log.warning("%s", warning)

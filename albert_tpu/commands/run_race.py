"""Fine-tunes a model to choose one of four answers to a question on an article, as in RACE."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Literal

from albert_tpu.commands import fine_tuning, flags
from albert_tpu.finetune.race.split import RaceFiles, race_problem
from albert_tpu.finetune.settings import warmup_share
from albert_tpu.options import option

_DEFAULTS = {
    "do_train": True,
    "do_eval": True,
    "learning_rate": 1e-5,
    "train_step": 12000,
    "warmup_proportion": warmup_share(1000, 12000),
    "save_checkpoints_steps": 100,
}
_SHOWN_DEFAULTS = _DEFAULTS | {"warmup_step": "a twelfth of the run"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Inherited(fine_tuning.Inherited):
    task_name: Literal["race"] = option("race", help="The only task.")
    num_keep_checkpoint: int | None = option(
        None, at_least=0, help="Another name for --keep_checkpoint_max."
    )
    train_file: str | None = option(None, help=fine_tuning.NO_CACHE)
    eval_file: str | None = option(None, help="Likewise.")
    predict_file: str | None = option(None, help="Likewise.")


GROUPS = (
    flags.Group("Files", RaceFiles),
    *fine_tuning.groups(_SHOWN_DEFAULTS),
    flags.Group("Other flags of the original", _Inherited),
)


def run(argv: Sequence[str]) -> None:
    given = flags.parse(argv, __doc__, GROUPS).given
    given = fine_tuning.renamed(given, "num_keep_checkpoint", "keep_checkpoint_max")
    fine_tuning.note_unused(given, ("train_file", "eval_file", "predict_file"))
    named = RaceFiles.pick(given)
    reader = functools.partial(race_problem, named.read, named.max_qa_length)
    fine_tuning.execute(given, _DEFAULTS, reader)

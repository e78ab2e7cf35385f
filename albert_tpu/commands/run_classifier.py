"""Fine-tunes a model to give a class or a score to a text, or to a pair of texts.

Name a GLUE task with --task_name and --data_dir, or your own table with --train_file. Your table's
columns and labels are inferred, and every phase runs whose file is named.
"""

import dataclasses
import functools
from collections.abc import Sequence

from albert_tpu.commands import fine_tuning, flags
from albert_tpu.errors import Refused
from albert_tpu.finetune.settings import USUAL_DEFAULTS, TuningRecipe
from albert_tpu.finetune.tables import ColumnChoice
from albert_tpu.finetune.texts.glue import GLUE_TASKS, find_task
from albert_tpu.finetune.texts.split import glue_problem, table_problem
from albert_tpu.finetune.user_files import UserFiles
from albert_tpu.options import Settings, option

_GLUE_DEFAULTS = {"save_checkpoints_steps": 1000}
_OWN_DEFAULTS = USUAL_DEFAULTS | {"train_batch_size": str(TuningRecipe.train_batch_size)}
_SHOWN_DEFAULTS = {
    name: f"{_GLUE_DEFAULTS.get(name, 'as published')} with --task_name, otherwise "
    f"{_OWN_DEFAULTS[name]}"
    for name in ("learning_rate", "train_batch_size", "train_step", "warmup_step", *_GLUE_DEFAULTS)
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Glue(Settings):
    task_name: str | None = option(None, help=f"One of {', '.join(GLUE_TASKS)}.")
    data_dir: str | None = option(None, help="The folder above the tasks' folders.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Inherited(fine_tuning.Inherited):
    cached_dir: str | None = option(None, help=fine_tuning.NO_CACHE)


GROUPS = (
    flags.Group("A GLUE task", _Glue),
    flags.Group("Or your own CSV, TSV, JSON Lines or xlsx files", UserFiles),
    flags.Group("Their columns, if they can't be inferred", ColumnChoice),
    *fine_tuning.groups(_SHOWN_DEFAULTS),
    flags.Group("Serving", fine_tuning.Serving),
    flags.Group("Other flags of the original", _Inherited),
)


def run(argv: Sequence[str]) -> None:
    line = flags.parse(argv, __doc__, GROUPS)
    given, glue, named = dict(line.given), line.build(_Glue), line.build(UserFiles)
    fine_tuning.note_unused(given, ["cached_dir"])
    has_own_files = named.train_file or named.eval_file or named.predict_file
    if has_own_files and (glue.task_name or glue.data_dir):
        raise Refused("Give either --task_name and --data_dir, or files such as --train_file.")
    if glue.task_name and glue.data_dir:
        task = find_task(glue.task_name)
        reader = functools.partial(glue_problem, task, glue.data_dir)
        fine_tuning.execute(given, task.published_flags | _GLUE_DEFAULTS, reader)
    elif has_own_files or (given.get("export_dir") and not given.get("do_train")):
        reader = functools.partial(table_problem, named, line.build(ColumnChoice))
        fine_tuning.execute(given, named.default_phases(given), reader)
    else:
        raise Refused("Missing --train_file, or for a GLUE task both --task_name and --data_dir.")

"""What run_squad_v1 and run_squad_v2 share."""

import dataclasses
import functools
from collections.abc import Sequence

from albert_tpu.commands import fine_tuning, flags
from albert_tpu.finetune.head import Kind
from albert_tpu.finetune.squad.settings import Beam, SpanSettings, SquadFiles
from albert_tpu.finetune.squad.split import squad_problem
from albert_tpu.options import option

_DEFAULTS = {
    "max_seq_length": 384,
    "learning_rate": 5e-5,
    "num_train_epochs": 3.0,
    "save_checkpoints_steps": 1000,
}
_CACHES = ("train_feature_file", "predict_feature_file", "predict_feature_left_file")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Inherited(fine_tuning.Inherited):
    bert_config_file: str | None = option(None, help="BERT's name for --albert_config_file.")
    train_feature_file: str | None = option(None, help=fine_tuning.NO_CACHE)
    predict_feature_file: str | None = option(None, help="Likewise.")
    predict_feature_left_file: str | None = option(None, help="Likewise.")
    use_einsum: bool = option(True, help="Accepted; either way gives the same model.")
    verbose_logging: bool = option(False, help="Accepted; problems are always reported.")


def run(argv: Sequence[str], description: str, kind: Kind) -> None:
    groups = (
        flags.Group("Files", SquadFiles),
        flags.Group("Windows and answers", SpanSettings),
        *([flags.Group("The search for an answer", Beam)] if kind == "span_beam" else []),
        *fine_tuning.groups(_DEFAULTS, ["do_eval", "eval_batch_size"]),
        flags.Group("Serving", fine_tuning.Serving, omit=["threshold_to_export"]),
        flags.Group("Other flags of the original and of BERT", _Inherited),
    )
    given = flags.parse(argv, description, groups).given
    given = fine_tuning.renamed(given, "bert_config_file", "albert_config_file")
    fine_tuning.note_unused(given, _CACHES)
    if "predict_batch_size" in given:
        given["eval_batch_size"] = given["predict_batch_size"]
    fine_tuning.execute(given, _DEFAULTS, functools.partial(squad_problem, given, kind))

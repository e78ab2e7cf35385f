"""Writes a fine-tuned model's answers for new examples, in their order and with labels by name."""

from collections.abc import Sequence

from albert_tpu.commands import flags
from albert_tpu.finetune.settings import Prediction
from albert_tpu.finetune.squad.settings import SpanSettings
from albert_tpu.finetune.tables import ColumnChoice
from albert_tpu.finetune.tagging.conll import TagChoice
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.training.settings import Execution

GROUPS = (
    flags.Group("Model and files", Prediction),
    flags.Group("The vocabulary, if none lies beside the model", VocabularyChoice),
    flags.Group("A table's columns, if they can't be inferred", ColumnChoice, omit=["regression"]),
    flags.Group("Tagged words", TagChoice),
    flags.Group(
        "Questions on passages",
        SpanSettings,
        chosen=dict.fromkeys(SpanSettings.__dataclass_fields__, "as in training"),
    ),
    flags.Group(
        "Execution, which decides only the speed",
        Execution,
        omit=["recompute", "pack", "xla", "check_numerics"],
    ),
)


def run(argv: Sequence[str]) -> None:
    given = flags.parse(argv, __doc__, GROUPS).given
    from albert_tpu.finetune.prediction import predict

    predict(given)

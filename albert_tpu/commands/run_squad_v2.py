"""Fine-tunes a model on questions that may have no answer, with the original's SQuAD 2.0 head."""

from collections.abc import Sequence

from albert_tpu.commands import squad


def run(argv: Sequence[str]) -> None:
    squad.run(argv, __doc__, "span_beam")

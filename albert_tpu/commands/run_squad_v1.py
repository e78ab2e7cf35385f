"""Fine-tunes a model to find the answer to a question in a passage, as in SQuAD 1.1.

It also takes the flags of BERT's run_squad, and with --version_2_with_negative its rule for 2.0.
"""

from collections.abc import Sequence

from albert_tpu.commands import squad


def run(argv: Sequence[str]) -> None:
    squad.run(argv, __doc__, "span")

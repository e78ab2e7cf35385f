"""Scores sentences by pseudo-log-likelihood. Higher is likelier, and longer sentences score lower.

A table with the columns sentence_good and sentence_bad, as in BLiMP, holds minimal pairs. Under
other names, give the good sentences' as --text_column and the bad ones' as --pair_column. For pairs
it prints how often the good sentence scores higher, with the standard error. A tie counts a half.
"""

import json
from collections.abc import Sequence

from albert_tpu.commands import flags
from albert_tpu.finetune.tables import ColumnChoice
from albert_tpu.progress import show, without_controls
from albert_tpu.scoring.settings import Scoring
from albert_tpu.text.tokenizer import VocabularyChoice

GROUPS = (
    flags.Group("Model and files", Scoring),
    flags.Group("The vocabulary, if none lies beside the weights", VocabularyChoice),
    flags.Group(
        "A table's columns, if they can't be inferred",
        ColumnChoice,
        omit=["label_column", "regression"],
    ),
)


def run(argv: Sequence[str]) -> None:
    line = flags.parse(argv, __doc__, GROUPS)
    settings = line.build(Scoring)
    from albert_tpu.scoring.run import score

    results = score(settings, line.build(ColumnChoice), line.build(VocabularyChoice))
    if settings.json:
        show(json.dumps(results.as_json()))
    elif results.are_pairs or not settings.output_file:
        show(without_controls("\n".join(results.lines())))

"""Fine-tunes a model to tag each word, from CoNLL or CoNLL-U files.

Every phase runs whose file is named.
"""

import functools
from collections.abc import Sequence

from albert_tpu.commands import fine_tuning, flags
from albert_tpu.errors import Refused
from albert_tpu.finetune.tagging.conll import TagChoice
from albert_tpu.finetune.tagging.split import tagging_problem
from albert_tpu.finetune.user_files import UserFiles

GROUPS = (
    flags.Group("Files", UserFiles),
    flags.Group("Reading them", TagChoice),
    *fine_tuning.groups({}),
)


def run(argv: Sequence[str]) -> None:
    line = flags.parse(argv, __doc__, GROUPS)
    named = line.build(UserFiles)
    if not (named.train_file or named.eval_file or named.predict_file):
        raise Refused("Missing --train_file, --eval_file or --predict_file.")
    reader = functools.partial(tagging_problem, named, line.build(TagChoice))
    fine_tuning.execute(line.given, named.default_phases(line.given), reader)

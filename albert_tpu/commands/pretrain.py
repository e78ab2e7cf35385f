"""Takes raw text to a trained, evaluated and exported model, and prints the choices that it makes.

Run again, it reuses the vocabulary and records, and continues from the last checkpoint.
"""

import dataclasses
import os
from collections.abc import Sequence

from albert_tpu import files
from albert_tpu.commands import flags, recipe_flags
from albert_tpu.data.phonemes.settings import PhonemeSettings
from albert_tpu.data.settings import ExampleSettings, OutputSettings
from albert_tpu.export.destination import Destination
from albert_tpu.options import Settings, option
from albert_tpu.progress import log, log_to_file
from albert_tpu.text.corpus import CorpusSettings
from albert_tpu.text.terms import Terms
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.text.vocab_training import NewVocabulary, VocabSettings
from albert_tpu.training import recipes, run_files
from albert_tpu.training.settings import Execution, GuardSettings, Monitoring, Recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Model(Settings):
    output_dir: str = option(help="The folder for the vocabulary, the records and the run.")
    albert_config_file: str = option(
        "tiny",
        help="A JSON config, or tiny, base, large, xlarge or xxlarge. For phonemes, also "
        "PL-BERT's config.yml.",
    )
    init_checkpoint: str | None = option(
        None,
        help="A model to continue: a run, a checkpoint, a SavedModel, a transformers folder or a "
        "Hugging Face name. It keeps its vocabulary, unless another is named or learnt.",
    )
    input_weights: str | None = option(
        None, help="Mixes the entries of --input_file in these proportions, as in 3,1."
    )


def _sized(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "sized to the model and the text")


_AS_IN_FAST = dict.fromkeys(recipes.recipe_flags("fast"), "as in --recipe=fast, up to xlarge")
GROUPS = (
    flags.Group("Text", CorpusSettings),
    flags.Group("Model and output", _Model),
    flags.Group("A new vocabulary", VocabSettings, chosen=_sized("vocab_size")),
    flags.Group("Or an existing one", VocabularyChoice),
    flags.Group("Another language for a continued model", NewVocabulary),
    flags.Group("Or more words for it", Terms),
    flags.Group(
        "Recipe, which decides the result",
        Recipe,
        omit=("start_warmup_step", "masked_lm_budget"),
        chosen=_sized("train_batch_size", "learning_rate", "num_train_steps", "num_warmup_steps")
        | _AS_IN_FAST,
    ),
    *(dataclasses.replace(group, chosen=_AS_IN_FAST) for group in recipe_flags.METHOD_GROUPS),
    flags.Group(
        "Examples",
        ExampleSettings,
        chosen={
            "masking": "dynamic",
            **_sized("max_seq_length", "eval_fraction"),
        },
    ),
    flags.Group("Phonemes, for --recipe=plbert", PhonemeSettings, chosen=_sized("word_classes")),
    flags.Group("Execution, which decides only the speed", Execution),
    flags.Group("Making the records", OutputSettings, omit=("output_file", "runner")),
    flags.Group(
        "Checkpoints, logs and evaluation",
        Monitoring,
        omit=("eval_wait_secs",),
        chosen=_sized("save_checkpoints_steps", "eval_every_steps", "log_every_steps"),
    ),
    flags.Group("Guards", GuardSettings),
)


def run(argv: Sequence[str]) -> None:
    given = recipe_flags.parse(argv, __doc__, GROUPS).given
    from albert_tpu.export.exporter import export_model
    from albert_tpu.model.pretrained import open_pretrained
    from albert_tpu.training.pretrain import pretrain

    folder = given["output_dir"]
    destination = Destination(os.path.join(folder, "export"), "--output_dir")
    if files.exists(destination.folder):
        destination.check()
    pretrain(dict(given))
    with run_files.locked(folder), log_to_file(os.path.join(folder, run_files.LOG)):
        log.info("")
        export_model(open_pretrained(folder), destination, "savedmodel", reuse=True)

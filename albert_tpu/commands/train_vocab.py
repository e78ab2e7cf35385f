"""Learns a SentencePiece vocabulary from text, and writes it as spiece.model.

The file holds its own casing, accent and language rules, so later commands need no flags for them.
With --init_checkpoint it writes that model's vocabulary instead, with any --add_terms.
"""

import dataclasses
import shlex
from collections.abc import Sequence

from albert_tpu import files
from albert_tpu.commands import flags
from albert_tpu.errors import Refused
from albert_tpu.options import Settings, option
from albert_tpu.progress import log
from albert_tpu.text.corpus import CorpusSettings
from albert_tpu.text.terms import Terms
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.text.vocab_training import VocabSettings, train_vocab


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Mixture(Settings):
    input_weights: str | None = option(
        None,
        help="The share of the sample for each comma-separated entry of --input_file, such as "
        "3,1. Without it, each counts by its size.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Output(Settings):
    output_dir: str = option(help="The folder for spiece.model.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Start(Terms):
    init_checkpoint: str | None = option(
        None, help="A model whose vocabulary to take, for the records of continued pretraining."
    )


GROUPS = (
    flags.Group(
        "Text", CorpusSettings, chosen={"input_file": "none; needed to learn a vocabulary"}
    ),
    flags.Group("Mixture", _Mixture),
    flags.Group("Vocabulary", VocabSettings),
    flags.Group("Or that of an existing model", _Start),
    flags.Group("Output", _Output),
)


def run(argv: Sequence[str]) -> None:
    given = flags.parse(argv, __doc__, GROUPS)
    if (start := given.build(_Start)).init_checkpoint is not None:
        _take_vocabulary(start.init_checkpoint, given)
        return
    if start.add_terms is not None:
        raise Refused("--add_terms needs --init_checkpoint. Leave it out for a new vocabulary.")
    if "input_file" not in given.given:
        raise Refused("Missing --input_file. See `albert-tpu train_vocab --help`.")
    train_vocab(
        given.build(CorpusSettings),
        given.build(VocabSettings),
        given.build(_Output).output_dir,
        input_weights=given.build(_Mixture).input_weights,
    )


def _take_vocabulary(model: str, line: flags.CommandLine) -> None:
    used = {"init_checkpoint", "add_terms", "output_dir", "do_lower_case", "keep_accents"}
    if idle := sorted(line.given.keys() - used):
        raise Refused(
            f"With --init_checkpoint nothing is learnt. Leave out --{', --'.join(idle)}. For a new "
            "vocabulary, leave out --init_checkpoint here, and give it to run_pretraining."
        )
    from albert_tpu.model.formats.stored_vocabulary import place_vocabulary
    from albert_tpu.model.pretrained import open_pretrained
    from albert_tpu.training.pretraining.continued_vocabulary import continued_vocabulary

    folder = line.build(_Output).output_dir
    files.check_writable(folder, "--output_dir")
    choice = line.build(VocabularyChoice)
    start = open_pretrained(model, vocabulary=choice)
    tokenizer = continued_vocabulary(start, line.build(Terms))
    placed = place_vocabulary(folder, tokenizer)
    flag = f"--{'vocab_file' if placed.vocab_file else 'spm_model_file'}={placed.path}"
    log.info("Wrote %d pieces. Make the records with %s", tokenizer.vocab_size, shlex.quote(flag))

"""The `albert-tpu` entry point. Each command is a module here with a `run(argv)` function."""

import difflib
import importlib
import importlib.metadata
import sys
from collections.abc import Sequence

from albert_tpu.commands.flags import HelpRequested
from albert_tpu.errors import AlbertError, Refused, outcome_of
from albert_tpu.progress import log, log_to_console

COMMANDS = {
    "pretrain": "Raw text to a trained, evaluated and exported model",
    "train_vocab": "Learn a SentencePiece vocabulary",
    "create_pretraining_data": "Turn text into training records",
    "inspect_data": "Verify records, and show their statistics and examples",
    "plan": "Recipe, risks, memory and disk before a run",
    "run_pretraining": "Train and evaluate on records",
    "launch": "Run a training command on a Cloud TPU until it is done",
    "report": "One HTML page for a run, or several side by side",
    "export": "A model as a SavedModel, a transformers folder or a TFLite file",
    "export_to_tfhub": "The original's command; writes a TF2 SavedModel",
    "export_checkpoints": "A checkpoint with only the weights",
    "fill_mask": "Try a model on a sentence with a [MASK] in it",
    "score": "Score sentences, or minimal pairs such as BLiMP's, by pseudo-log-likelihood",
    "run_classifier": "Fine-tune on a GLUE task, or on your own table of texts and labels",
    "run_glue": "Every GLUE task with several seeds, as one table",
    "run_tagger": "Fine-tune on tagged words, in CoNLL or CoNLL-U",
    "run_squad_v1": "Fine-tune on SQuAD 1.1",
    "run_squad_v2": "Fine-tune on SQuAD 2.0",
    "run_race": "Fine-tune on RACE",
    "predict": "A fine-tuned model's answers for new rows",
}
_INTERRUPTED_UNSAVED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, given without the program's name, and returns the exit status."""
    with log_to_console():
        try:
            _dispatch(list(sys.argv[1:] if argv is None else argv))
        except HelpRequested as text:
            print(text)
        except (AlbertError, OSError) as error:
            outcome = outcome_of(error) if isinstance(error, OSError) else error
            log.log(outcome.log_level, "%s", outcome)
            return outcome.exit_status
        except KeyboardInterrupt:
            log.error("Interrupted.")
            return _INTERRUPTED_UNSAVED
    return 0


def _dispatch(argv: list[str]) -> None:
    if not argv or argv[0] in ("-h", "--help", "help"):
        listed = "".join(f"\n  {name:25}{summary}" for name, summary in COMMANDS.items())
        raise HelpRequested(
            f"usage: albert-tpu COMMAND [flags]\n{listed}\n\n"
            "`albert-tpu COMMAND --help` lists a command's flags."
        )
    if argv[0] == "--version":
        raise HelpRequested(f"albert-tpu {importlib.metadata.version('albert-tpu')}")
    if argv[0] not in COMMANDS:
        choices = difflib.get_close_matches(argv[0], COMMANDS, n=1) or COMMANDS
        raise Refused(f"There is no command {argv[0]!r}. Try {', '.join(choices)}.")
    importlib.import_module(f"{__name__}.{argv[0]}").run(argv)

"""`pretrain` as a function: text or phonemes to records, training and evaluation."""

import os
from collections.abc import Callable
from typing import Protocol

from albert_tpu import files
from albert_tpu.errors import Faults, Refused
from albert_tpu.model.checkpoint import find_checkpoint, saved_steps
from albert_tpu.model.config import AlbertConfig
from albert_tpu.progress import log
from albert_tpu.text.beside_weights import vocabulary_in
from albert_tpu.training import risks, run_files, starting
from albert_tpu.training.engines.devices import open_devices
from albert_tpu.training.engines.hosts import find_placement
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.phonemes.choices import is_for_phonemes
from albert_tpu.training.phonemes.source import PhonemeSource
from albert_tpu.training.pretraining import choosing, sizing
from albert_tpu.training.pretraining.run import check_batch, check_before_connecting
from albert_tpu.training.pretraining.sizing import Choices
from albert_tpu.training.pretraining.source import TextSource
from albert_tpu.training.stages import check_staging, repeated_pacing
from albert_tpu.training.supervision.job import Scores


class Source(Protocol):
    """A corpus, and the model that is to learn from it."""

    config: AlbertConfig
    corpus_bytes: int
    # The folders of its records, with commas between.
    input_file: str

    @property
    def flags(self) -> Choices:
        """The user's, over those that the output folder remembers."""

    @property
    def has_held_out(self) -> bool: ...

    def check(self, faults: Faults) -> None: ...

    def make_records(self, start_log: Callable[[], None]) -> int:
        """Skips work that it finds finished. Gives the examples in one pass over the corpus."""

    def train(self, flags: Choices) -> Scores: ...


def pretrain(given: Choices) -> Scores:
    """Takes flags by name, and chooses those that depend on the model and the corpus."""
    folder = given["output_dir"]
    # Here the choice between the published rule and a tuned rate is itself the automatic one.
    given = {k: v for k, v in given.items() if (k, v) != ("learning_rate", "auto")}
    with starting.run_log(folder) as start_log:
        files.check_writable(folder, "--output_dir")
        source: Source = PhonemeSource(given) if is_for_phonemes(given) else TextSource(given)
        faults = Faults()
        source.check(faults)
        with faults.collect():
            _check_training(source, faults)
        faults.refuse_if_any()

        with run_files.locked(folder):
            scores = _prepare_and_train(source, folder, start_log)
            _tell_outcome(folder, scores, source.has_held_out)
            return scores


def _prepare_and_train(source: Source, folder: str, start_log: Callable[[], None]) -> Scores:
    examples = source.make_records(start_log)
    config, known = source.config, source.flags
    earlier = earlier_recipe(folder) if any(saved_steps(folder)) else {}
    chosen = sizing.training_choices(config, examples, source.corpus_bytes, known)
    flags = choosing.training_flags(chosen, earlier, known)
    if not earlier and (reason := sizing.why_not_fast(config, chosen, known)):
        log.info("This is the published recipe, since %s.", reason)
    return source.train(flags | {"input_file": source.input_file, "do_eval": True})


def _check_training(source: Source, faults: Faults) -> None:
    """All that can be checked before there are records."""
    flags = source.flags | {"input_file": source.input_file}
    run = choosing.likely_run(source.config, flags, source.corpus_bytes)
    check_staging(run.staging, source.config)
    if run.recipe.repeat_budget_of is not None:
        repeated_pacing(run.recipe.repeat_budget_of)
    if find_placement().size > 1:
        raise Refused(
            "pretrain runs in one process. Start just one, or for text, make the vocabulary and "
            "records first, and start run_pretraining on them."
        )
    if run.execution.use_tpu:
        check_before_connecting(run, faults)
    else:
        check_batch(run, open_devices(run.execution).replicas, faults)
        # It uses TensorFlow, so on a TPU it has to wait for the connection.
        choosing.check_start(run, source.config)


def _tell_outcome(folder: str, scores: Scores, is_held_out: bool) -> None:
    if (gain := scores.get("context_gain")) is not None:
        verdict = (
            "the model uses the words around a gap"
            if gain >= risks.CLEAR_CONTEXT_GAIN
            else "the model hardly uses context yet; give it more text or --num_train_steps"
        )
        text = "held-out" if is_held_out else "training"
        log.info("context_gain on %s text is %.2f nats: %s.", text, gain, verdict)
    paths = {
        "Model": find_checkpoint(folder),
        "Vocabulary": vocabulary_in(folder),
        "Scores": os.path.join(folder, run_files.EVAL_RESULTS),
        "Report": os.path.join(folder, run_files.REPORT),
    }
    log.info("%s", "\n".join(f"{f'{name}:':12}{path}" for name, path in paths.items()))

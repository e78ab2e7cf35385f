"""Keeps a run from spoiling what its folder holds, and old results from passing for new ones."""

import operator
import os

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.finetune.head import Head, head_in
from albert_tpu.finetune.settings import Places
from albert_tpu.finetune.start import Start
from albert_tpu.model import checkpoint
from albert_tpu.model.config import CONFIG_NAME, load_config
from albert_tpu.model.formats.location import name_meant_by
from albert_tpu.model.formats.safetensors_files import SHARD_INDEX_NAME, WEIGHTS_NAME
from albert_tpu.model.formats.stored_vocabulary import tokenizer_in
from albert_tpu.progress import log
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.training import run_files
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.supervision.evaluation import best_prefix, has_best
from albert_tpu.training.supervision.job import Job

_text_rules = operator.attrgetter("fingerprint", "do_lower_case", "keep_accents")


def check_nothing_is_replaced(folder: str, start: Start) -> None:
    """Training writes its config and vocabulary into the folder."""
    tokenizer = start.tokenizer
    if head_in(folder):
        own = tokenizer_in(folder, VocabularyChoice()) if start.is_own else None
        if own and _text_rules(own) != _text_rules(tokenizer):
            raise Refused(
                f"The run in {folder} was trained with another vocabulary or casing. Leave out "
                "the vocabulary's flags, or use a new --output_dir."
            )
        return
    foreign = set(files.list_dir(folder)) & {WEIGHTS_NAME, SHARD_INDEX_NAME, "saved_model.pb"}
    vocabulary, config = (os.path.join(folder, n) for n in (tokenizer.file_name, CONFIG_NAME))
    if files.exists(vocabulary) and files.read_bytes(vocabulary) != tokenizer.file_bytes:
        foreign.add(tokenizer.file_name)
    if files.exists(config) and load_config(config) != start.config:
        foreign.add(CONFIG_NAME)
    if foreign:
        raise Refused(
            f"{folder} holds {', '.join(sorted(foreign))}, which the run would replace or hide. "
            "Use a new --output_dir."
        )


def check_is_same_task(folder: str, head: Head) -> None:
    own = head_in(folder)
    if own and (own.kind, own.labels) != (head.kind, head.labels):
        raise Refused(
            f"{folder} holds a model for {own}, and this is {head}. Use a new --output_dir, with "
            f"--init_checkpoint={folder} to build on that model."
        )


def check_is_continuation(folder: str, job: Job, *, steps_are_named: bool) -> None:
    """New examples would get no steps of a finished run, or only the tail of its schedule."""
    earlier, saved = earlier_recipe(folder), max(checkpoint.saved_steps(folder), default=0)
    if not saved or earlier.get("records") in (None, job.training_data.fingerprint):
        return
    is_finished = saved >= earlier["num_train_steps"]
    if saved >= job.timetable.last_step or (is_finished and not steps_are_named):
        raise Refused(
            f"The run in {folder} has taken its {saved:,} steps on other examples, or at another "
            f"--max_seq_length. Use a new --output_dir, or continue it on these with --train_step "
            f"above {saved}."
        )


def check_origin(places: Places) -> None:
    """A run's own checkpoints win, so its results must not pass for those of another model."""
    folder = places.output_dir
    origin = places.init_checkpoint and name_meant_by(places.init_checkpoint)
    earlier = earlier_recipe(folder).get("init_checkpoint")
    if not origin or origin == earlier:
        return
    # A pretraining run may have gone on, and the original's commands name the run's own weights.
    if earlier and _home(origin) not in (_home(earlier), os.path.abspath(folder)):
        raise Refused(
            f"The run in {folder} started from {earlier}, not {origin}. Use a new --output_dir "
            "for that model, or name no model to go on with this run."
        )
    log.warning(
        f"{folder} has its own checkpoints, so {origin} is not used. To use it, name a new "
        "--output_dir."
    )


def _home(model: str) -> str:
    """The folder of a checkpoint. A model of another kind stands for itself."""
    is_checkpoint = ".ckpt" in os.path.basename(model)
    return os.path.abspath(os.path.dirname(model) if is_checkpoint else model)


def retire_best(folder: str) -> None:
    """For training that goes on unscored: predictions and exports must then use its result."""
    if not has_best(folder):
        return
    aside = checkpoint.set_aside(best_prefix(folder), "earlier")
    # The next evaluation then lets every checkpoint compete.
    for name in (run_files.BEST, run_files.BEST_SCORES, run_files.BEST_TRIAL, run_files.CONFUSION):
        files.remove(os.path.join(folder, name))
    log.info("These steps aren't scored, so the latest is used. The best so far is %s.", aside)

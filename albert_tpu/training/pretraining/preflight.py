"""Opens all that a pretraining run names and checks it together, before anything is written."""

import dataclasses
from typing import Any

from albert_tpu import files
from albert_tpu.data import record_set
from albert_tpu.data.manifest import VocabularyInfo
from albert_tpu.data.record_set import RecordSet
from albert_tpu.errors import Faults, Refused
from albert_tpu.model import checkpoint
from albert_tpu.model.collapse import starting_token_cosine
from albert_tpu.model.config import (
    PRESETS,
    AlbertConfig,
    config_in,
    is_preset,
    load_config,
)
from albert_tpu.model.growth import load_grown
from albert_tpu.model.pretrained import Pretrained, open_pretrained
from albert_tpu.model.weights import Arrays, masked_lm_shapes
from albert_tpu.optim.scaling import initializer_range_for
from albert_tpu.progress import log
from albert_tpu.training import risks
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.pretraining import agreement
from albert_tpu.training.pretraining.data import mean_length
from albert_tpu.training.pretraining.run_vocabulary import RunVocabulary, find_vocabulary
from albert_tpu.training.settings import PretrainingRun, Recipe
from albert_tpu.training.stages import Course, plan_course


@dataclasses.dataclass(frozen=True)
class Checked:
    config: AlbertConfig
    records: RecordSet
    short_records: RecordSet | None
    held_out: RecordSet | None
    vocabulary: RunVocabulary | None
    # What --init_checkpoint gave, if the run may start from it.
    loaded_weights: Arrays
    # The latest checkpoint in the output folder.
    saved_step: int | None
    course: Course

    @property
    def vocabulary_info(self) -> VocabularyInfo | None:
        return self.vocabulary.info if self.vocabulary else None


def check(run: PretrainingRun, faults: Faults) -> Checked:
    """Refuses with every fault that can be found, those already in `faults` included."""
    inputs = run.inputs
    kinds = ("records", "short_records", "held_out")
    found: dict[str, Any] = dict.fromkeys((*kinds, "config", "vocabulary", "start"))
    saved_step = max(checkpoint.saved_steps(inputs.output_dir), default=None)
    _check_phases(run, saved_step, faults)
    with faults.collect():
        files.check_writable(inputs.output_dir, "--output_dir")
    with faults.collect():
        found["records"] = record_set.open_records(
            inputs.input_file, input_weights=inputs.input_weights, index_cache_dir=inputs.output_dir
        )
    with faults.collect():
        found["short_records"] = _open_short(run, found["records"])
    with faults.collect():
        found["held_out"] = _open_held_out(run, has_records=bool(found["records"]))
    for kind in filter(found.get, kinds):
        cap = inputs.max_predictions_per_seq
        found[kind] = found[kind].for_masking(run.recipe.masked_lm_budget, cap)
    # As in the original, a run's own checkpoints win over --init_checkpoint.
    if inputs.init_checkpoint is not None and not saved_step:
        with faults.collect():
            found["start"] = open_pretrained(inputs.init_checkpoint, vocabulary=run.vocabulary)
    start = found.pop("start")
    record_sets = [found[kind] for kind in kinds if found[kind]]
    with faults.collect():
        found["vocabulary"] = find_vocabulary(run.vocabulary, record_sets, start, inputs.output_dir)
    with faults.collect():
        name = _config_name(inputs.albert_config_file, start, inputs.output_dir)
        config = _resolve_config(run, name, found["vocabulary"])
        if start and inputs.do_train and inputs.albert_config_file is None:
            pieces = found["vocabulary"] and found["vocabulary"].info.size
            length = max((records.max_seq_length for records in record_sets), default=None)
            config = with_room(config, pieces, length)
        found["config"] = config
        own = config_in(inputs.output_dir) if saved_step else start and start.own_config_file
        agreement.check_same_architecture(config, own, faults)
        agreement.check_vocab_size(name, config, record_sets, found["vocabulary"], faults)
        for records in record_sets:
            agreement.check_fit(name, config, records, faults)
        check_start(run, config)
    if found["records"]:
        agreement.check_records(run, record_sets, found["vocabulary"], faults)
        if run.monitoring.eval_every_steps and not found["held_out"]:
            log.warning("There are no held-out records. Name some with --eval_file.")

    loaded: Arrays = {}
    if found["config"] and start:
        tokenizer = found["vocabulary"] and found["vocabulary"].tokenizer
        with faults.collect():
            loaded = load_grown(
                start, found["config"], tokenizer, from_group0=inputs.init_from_group0
            )
            if not inputs.do_train and masked_lm_shapes(found["config"]).keys() - loaded.keys():
                faults.add(
                    f"{inputs.init_checkpoint} has no masked-LM head to score. Name a pretrained "
                    "model that has one, or train one with --do_train."
                )
    faults.refuse_if_any()
    course = _course(run, found["config"], found["records"], found["short_records"])
    return Checked(**found, loaded_weights=loaded, saved_step=saved_step, course=course)


def collapse_risk(run: PretrainingRun, config: AlbertConfig) -> str | None:
    inputs = run.inputs
    is_new = inputs.init_checkpoint is None and not any(checkpoint.saved_steps(inputs.output_dir))
    if not (inputs.do_train and is_new and run.recipe.initial_weights == "original"):
        return None
    return risks.collapse_warning(config, starting_token_cosine(config))


def check_start(run: PretrainingRun, config: AlbertConfig) -> None:
    if run.guards.guards == "on" and (risk := collapse_risk(run, config)):
        raise Refused(f"{risk} To train it as it is, pass --guards=warn.")


def with_true_start(run: PretrainingRun) -> Recipe:
    """The rates go with the start that the weights really had, which no flag can change later."""
    inputs, start = run.inputs, run.recipe.initial_weights
    if any(checkpoint.saved_steps(inputs.output_dir)):
        start = earlier_recipe(inputs.output_dir).get("initial_weights", "original")
    elif inputs.init_checkpoint is not None:
        start = "original"
    return dataclasses.replace(run.recipe, initial_weights=start)


def _course(
    run: PretrainingRun, config: AlbertConfig, records: RecordSet, short: RecordSet | None
) -> Course:
    lengths = {}
    if run.recipe.num_train_tokens or run.recipe.num_train_epochs:
        lengths = {False: mean_length(records), True: mean_length(short) if short else 0.0}
    return plan_course(with_true_start(run), run.staging, config, records.num_records, lengths)


def _open_short(run: PretrainingRun, records: RecordSet | None) -> RecordSet | None:
    path, share = run.inputs.short_input_file, run.staging.short_share
    if path is None and share and run.inputs.do_train:
        raise Refused(
            f"--short_share={share} needs --short_input_file. Make records of the same text with "
            "a smaller --max_seq_length, and name them."
        )
    if path is None:
        return None
    if not share:
        raise Refused("--short_input_file needs --short_share, or --recipe=two_lengths.")
    weights = run.inputs.input_weights
    short = record_set.open_records(path, input_weights=weights, flag="--short_input_file")
    if records and short.has_sentence_task != records.has_sentence_task:
        raise Refused(
            "Only one of --short_input_file and --input_file has sentence labels. Make both with "
            "the same --sentence_order."
        )
    return short


def _check_phases(run: PretrainingRun, saved_step: int | None, faults: Faults) -> None:
    inputs = run.inputs
    has_weights = saved_step is not None or inputs.init_checkpoint is not None
    if not inputs.do_train and not inputs.do_eval:
        faults.add("There is nothing to do. Pass --do_train, --do_eval or both.")
    elif not inputs.do_train and not has_weights and not run.monitoring.eval_wait_secs:
        faults.add(
            f"There is no checkpoint to evaluate in {inputs.output_dir}. Train first, name one "
            "with --init_checkpoint, or wait for one with --eval_wait_secs."
        )


def _open_held_out(run: PretrainingRun, has_records: bool) -> RecordSet | None:
    inputs = run.inputs
    if inputs.eval_file is not None:
        return record_set.open_records(inputs.eval_file, split="eval", flag="--eval_file")
    return record_set.held_out(inputs.input_file) if has_records else None


def _config_name(given: str | None, start: Pretrained | None, folder: str) -> str:
    if given is not None:
        return given
    if path := (start and start.own_config_file) or config_in(folder):
        return path
    raise Refused(
        f"Missing --albert_config_file. Name a JSON config or a preset: {', '.join(PRESETS)}."
    )


def with_room(config: AlbertConfig, pieces: int | None, length: int | None) -> AlbertConfig:
    """A continued model grows to take added terms and longer examples."""
    return dataclasses.replace(
        config,
        vocab_size=max(config.vocab_size, pieces or 0),
        max_position_embeddings=max(config.max_position_embeddings, length or 0),
    )


def with_initializer_range(config: AlbertConfig, flag: float | str | None) -> AlbertConfig:
    if flag is None:
        return config
    advised = initializer_range_for(config.hidden_size, config.depth)
    return dataclasses.replace(config, initializer_range=advised if flag == "auto" else float(flag))


def _resolve_config(
    run: PretrainingRun, name: str, vocabulary: RunVocabulary | None
) -> AlbertConfig:
    config = run.architecture.applied_to(load_config(name))
    if is_preset(name) and vocabulary:
        config = dataclasses.replace(config, vocab_size=vocabulary.info.size)
    return with_initializer_range(config, run.recipe.initializer_range)

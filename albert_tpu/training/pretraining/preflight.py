"""Opens all that a pretraining run names and checks it together, before anything is written."""

import dataclasses

from albert_tpu import files
from albert_tpu.data import record_set
from albert_tpu.data.input import mask_rule
from albert_tpu.data.manifest import VocabularyInfo
from albert_tpu.data.record_set import RecordSet
from albert_tpu.errors import Faults, Refused
from albert_tpu.model.adapted_start import load_adapted
from albert_tpu.model.checkpoint import saved_steps
from albert_tpu.model.collapse import starting_token_cosine
from albert_tpu.model.config import (
    DEPARTURES,
    PRESETS,
    AlbertConfig,
    config_in,
    is_preset,
    load_config,
)
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.model.weights import Arrays, masked_lm_shapes
from albert_tpu.optim import head_start_rates
from albert_tpu.optim.scaling import initializer_range_for
from albert_tpu.progress import log
from albert_tpu.training import risks
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.pretraining.data import mean_length
from albert_tpu.training.pretraining.resumed_course import course_from_here
from albert_tpu.training.pretraining.run_vocabulary import RunVocabulary, find_vocabulary
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.stages import Course, guessed_steps

_SAMPLE_RECORDS = 16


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
    # Whether the run began by carrying a model over to a new vocabulary.
    is_head_start: bool = False

    @property
    def vocabulary_info(self) -> VocabularyInfo | None:
        return self.vocabulary.info if self.vocabulary else None

    @property
    def rate_shares(self) -> dict[str, float]:
        """The multiples of the rate that a head start gives some weights."""
        if not self.is_head_start:
            return {}
        recipe, rate = self.course.recipe, self.course.stages[-1].schedule.peak_rate
        steps = guessed_steps(recipe) if recipe.goes_by_time else recipe.train_steps
        return head_start_rates.rate_shares(recipe.optimizer, rate, recipe.train_batch_size, steps)


def check(run: PretrainingRun, faults: Faults) -> Checked:
    """Refuses with every fault that can be found, those already in `faults` included."""
    inputs, folder = run.inputs, run.inputs.output_dir
    saved_step = max(saved_steps(folder), default=None)
    _check_phases(run, saved_step, faults)
    with faults.collect():
        files.check_writable(folder, "--output_dir")
    records, short, held_out = _open_records(run, faults)
    record_sets = [each for each in (records, short, held_out) if each]

    start = vocabulary = config = None
    # As in the original, a run's own checkpoints win over --init_checkpoint.
    if inputs.init_checkpoint is not None and not saved_step:
        with faults.collect():
            start = open_pretrained(inputs.init_checkpoint, vocabulary=run.vocabulary)
    with faults.collect():
        vocabulary = find_vocabulary(run.vocabulary, record_sets, start, folder)
    is_new = bool(vocabulary and vocabulary.is_new)
    if vocabulary and is_new and not inputs.do_train:
        raise Refused(
            f"{inputs.init_checkpoint} was not trained with {vocabulary.origin}, so it can't be "
            "scored on these records. Make them with its own vocabulary, or add --do_train to "
            "carry it over to theirs."
        )
    with faults.collect():
        start_config = start.own_config_file if start else None
        name = _config_name(inputs.albert_config_file, start_config or config_in(folder))
        config = _open_config(run, name, vocabulary)
        if start and inputs.do_train and inputs.albert_config_file is None:
            length = max((each.max_seq_length for each in record_sets), default=None)
            config = with_room(config, vocabulary.info.size if vocabulary else None, length)
            if vocabulary and is_new:
                config = dataclasses.replace(config, vocab_size=vocabulary.info.size)
        if start and not inputs.do_train:
            config = start.at_own_depth(config)
        check_same_architecture(config, config_in(folder) if saved_step else start_config, faults)
        _check_vocab_size(name, config, record_sets, vocabulary, faults)
        _check_fit(name, config, record_sets, faults)
        check_start(run, config)
    if records:
        _check_flags_for_records(run, record_sets, vocabulary, faults)
        if run.monitoring.eval_every_steps and not held_out:
            log.warning("There are no held-out records. Name some with --eval_file.")

    loaded: Arrays = {}
    if config and start:
        tokenizer = vocabulary.tokenizer if vocabulary else None
        with faults.collect():
            loaded = load_adapted(start, config, tokenizer, from_group0=inputs.init_from_group0)
            if not inputs.do_train and masked_lm_shapes(config).keys() - loaded.keys():
                faults.add(
                    f"{inputs.init_checkpoint} has no masked-LM head to score. Name a pretrained "
                    "model that has one, or train one with --do_train."
                )
    faults.refuse_if_any()
    assert config and records

    lengths = {}
    if run.recipe.num_train_tokens or run.recipe.num_train_epochs:
        lengths = {False: mean_length(records), True: mean_length(short) if short else 0.0}
    course = course_from_here(run, config, records.num_records, lengths)
    is_head_start = bool(earlier_recipe(folder).get("new_vocab")) if saved_step else is_new
    return Checked(
        config, records, short, held_out, vocabulary, loaded, saved_step, course, is_head_start
    )


def collapse_risk(run: PretrainingRun, config: AlbertConfig) -> str | None:
    inputs = run.inputs
    is_new = inputs.init_checkpoint is None and not any(saved_steps(inputs.output_dir))
    if not (inputs.do_train and is_new and run.recipe.initial_weights == "original"):
        return None
    return risks.collapse_warning(config, starting_token_cosine(config))


def check_start(run: PretrainingRun, config: AlbertConfig) -> None:
    if run.guards.guards == "on" and (risk := collapse_risk(run, config)):
        raise Refused(f"{risk} To train it as it is, pass --guards=warn.")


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


def check_same_architecture(config: AlbertConfig, own_file: str | None, faults: Faults) -> None:
    """Weights of another architecture may well have the right shapes."""
    own = files.read_json(own_file) if own_file else config.as_json()
    for key in DEPARTURES:
        if (trained := own.get(key, getattr(AlbertConfig, key))) != getattr(config, key):
            faults.add(
                f"The weights beside {own_file} were trained with --{key}={str(trained).lower()}. "
                "Pass that, or the --recipe that they had."
            )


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


def _open_records(run: PretrainingRun, faults: Faults) -> list[RecordSet | None]:
    """Those to train on, the short ones and the held-out ones."""
    inputs = run.inputs
    records = short = held_out = None
    with faults.collect():
        records = record_set.open_records(
            inputs.input_file, input_weights=inputs.input_weights, index_cache_dir=inputs.output_dir
        )
    with faults.collect():
        short = _open_short(run, records)
    with faults.collect():
        if inputs.eval_file is not None:
            held_out = record_set.open_records(inputs.eval_file, split="eval", flag="--eval_file")
        elif records:
            held_out = record_set.held_out(inputs.input_file)
    budget, cap = run.recipe.masked_lm_budget, inputs.max_predictions_per_seq
    shares = [run.recipe.train_masked_lm_prob] * 2 + [None]
    return [
        each.for_masking(budget, cap, share) if each else None
        for each, share in zip((records, short, held_out), shares, strict=True)
    ]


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


def _config_name(given: str | None, found: str | None) -> str:
    if (name := found if given is None else given) is None:
        raise Refused(
            f"Missing --albert_config_file. Name a JSON config or a preset: {', '.join(PRESETS)}."
        )
    return name


def _open_config(run: PretrainingRun, name: str, vocabulary: RunVocabulary | None) -> AlbertConfig:
    config = run.architecture.applied_to(load_config(name))
    if is_preset(name) and vocabulary:
        config = dataclasses.replace(config, vocab_size=vocabulary.info.size)
    return with_initializer_range(config, run.recipe.initializer_range)


def _check_vocab_size(
    name: str,
    config: AlbertConfig,
    record_sets: list[RecordSet],
    vocabulary: RunVocabulary | None,
    faults: Faults,
) -> None:
    size = config.vocab_size
    if vocabulary and vocabulary.info.size > size:
        faults.add(
            f"{name} has vocab_size {size}, but {vocabulary.origin} has {vocabulary.info.size} "
            f"pieces. Set vocab_size to {vocabulary.info.size}."
        )
        return
    if vocabulary and vocabulary.info.size < size:
        log.info(
            "%s has vocab_size %d and the vocabulary has %d pieces, so ids %d to %d stay unused.",
            *(name, size, vocabulary.info.size, vocabulary.info.size, size - 1),
        )
    for records in record_sets:
        largest = records.largest_id()
        if vocabulary and largest >= vocabulary.info.size:
            faults.add(
                f"{records.paths[0]} holds the id {largest}, but {vocabulary.origin} has "
                f"{vocabulary.info.size} pieces. Name the vocabulary that made the records."
            )
        elif largest >= size:
            faults.add(
                f"{name} has vocab_size {size}, but {records.paths[0]} holds the id {largest}. "
                f"Set vocab_size to the size of the records' vocabulary, at least {largest + 1}."
            )
        elif vocabulary and not records.sources:
            _check_first_id(records, vocabulary, faults)


def _check_first_id(records: RecordSet, vocabulary: RunVocabulary, faults: Faults) -> None:
    """Without a manifest, the id of [CLS] is all that records tell of their vocabulary."""
    firsts = records.sample(_SAMPLE_RECORDS)["input_ids"][:, 0]
    if len(set(firsts)) == 1 and firsts[0] != (cls := vocabulary.info.special_ids["cls"]):
        faults.add(
            f"The examples in {records.paths[0]} start with the id {firsts[0]}, but [CLS] is "
            f"{cls} in {vocabulary.origin}. Name the vocabulary that made the records."
        )


def _check_fit(
    name: str, config: AlbertConfig, record_sets: list[RecordSet], faults: Faults
) -> None:
    length = max((records.max_seq_length for records in record_sets), default=0)
    if length > config.max_position_embeddings:
        faults.add(
            f"The records have length {length}, but {name} has max_position_embeddings "
            f"{config.max_position_embeddings}. Raise that, or make shorter records."
        )
    if config.type_vocab_size < 2 and any(records.has_sentence_task for records in record_sets):
        faults.add(f"The records have two segments, but {name} has type_vocab_size 1. Set it to 2.")


def _check_flags_for_records(
    run: PretrainingRun,
    record_sets: list[RecordSet],
    vocabulary: RunVocabulary | None,
    faults: Faults,
) -> None:
    records = record_sets[0]
    for flag in ("max_seq_length", "max_predictions_per_seq"):
        stored, asked = getattr(records, flag), getattr(run.inputs, flag)
        if asked not in (None, stored):
            faults.add(
                f"--{flag} is {asked}, but the records ({records.paths[0]}) have {stored}. "
                f"Leave the flag out, or pass --{flag}={stored}."
            )
    for each in record_sets:
        with faults.collect():
            mask_rule(each, run.recipe.masked_lm_budget, vocabulary.info if vocabulary else None)

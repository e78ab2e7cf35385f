"""The model and the examples that a plan is about, from the records or else from the flags."""

import dataclasses
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from albert_tpu import files
from albert_tpu.cloud.settings import ONLY_FOR_PLANNING, PlanInputs
from albert_tpu.data.input import mask_rule, sampled_sizes
from albert_tpu.data.phonemes.examples import POSITION_BYTES
from albert_tpu.data.phonemes.records import manifest_in
from albert_tpu.data.phonemes.settings import PhonemeSettings
from albert_tpu.data.reading.record_files import FRAME_BYTES
from albert_tpu.data.record_set import RecordSet
from albert_tpu.data.settings import ExampleSettings, masked_share, targets_needed
from albert_tpu.data.statistics import RecordStatistics, target_budgets
from albert_tpu.data.writing.disk import disk_use
from albert_tpu.errors import Faults, Refused
from albert_tpu.model.config import AlbertConfig, config_in, is_preset, load_config
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.model.weights import count_parameters, pretraining_shapes
from albert_tpu.text.phonemes.inventory import PUBLISHED_SYMBOLS
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.training.phonemes import choices
from albert_tpu.training.phonemes.model import phoneme_model_shapes
from albert_tpu.training.pretraining import preflight
from albert_tpu.training.recipe_settings import Architecture, Staging
from albert_tpu.training.settings import Execution, PretrainingRun, Recipe
from albert_tpu.training.stages import check_staging

Flags = Mapping[str, Any]

# The flags of the training commands that shape the step, and name no file.
_STEP_FLAGS = {"max_seq_length", "max_predictions_per_seq", "sentence_order"} | {
    field.name
    for settings in (Recipe, Architecture, Staging, Execution, PhonemeSettings)
    for field in dataclasses.fields(settings)
}


@dataclasses.dataclass(frozen=True)
class Workload:
    config: AlbertConfig
    records: RecordSet | None
    # Of a sample of the records, or else of one full example.
    examples: RecordStatistics
    # The share of targets that was asked for.
    masked_lm_prob: float
    # 0 unless the model is of phonemes.
    word_classes: int = 0
    has_sentence_task: bool = True

    @property
    def parameters(self) -> int:
        if self.word_classes:
            return count_parameters(phoneme_model_shapes(self.config, self.word_classes))
        return count_parameters(pretraining_shapes(self.config))

    def records_bytes(self, tokens: int) -> dict[str, int]:
        """What a text of so many tokens would take on disk, by kind of masking."""
        length = self.examples.max_seq_length
        if self.word_classes:
            return {"dynamic": POSITION_BYTES * tokens + FRAME_BYTES * tokens // length}
        sizes: dict[str, int] = {}
        for masking in ("dynamic", "static"):
            settings = ExampleSettings(
                masking=masking,
                max_seq_length=max(5, length),
                max_predictions_per_seq=max(1, self.examples.max_predictions_per_seq),
            )
            stored = tokens * settings.passes
            count = stored / settings.max_text_tokens
            sizes[masking] = round(
                disk_use(count, stored, settings, self.config.vocab_size).records
            )
        return sizes


def read_phoneme_config(given: Flags) -> tuple[AlbertConfig | None, Flags]:
    """None for a run on text. PL-BERT's config also holds flags, which join those given."""
    inputs = PlanInputs.pick(given)
    if not choices.is_for_phonemes(given):
        return None, given
    choices.refuse_other_flags({k: v for k, v in given.items() if k not in ONLY_FOR_PLANNING})
    name = inputs.albert_config_file
    name = name or open_pretrained(inputs.init_checkpoint or "").own_config_file or "tiny"
    config, flags = choices.model_and_flags(name, dict(given))
    # Until there are records, a preset is taken to have the published number of symbols.
    symbols = inputs.vocab_size or (len(PUBLISHED_SYMBOLS) if is_preset(name) else 1)
    if inputs.input_file is not None:
        if not (manifest := manifest_in(inputs.input_file)):
            raise Refused(
                f"{inputs.input_file} holds no phoneme records. Name the folder `records` of a "
                "run, or leave --input_file out."
            )
        symbols = len(manifest.symbol_counts)
        for flag in ("word_classes", "max_seq_length"):
            flags[flag] = made_with = manifest.settings[flag]
            if given.get(flag, made_with) != made_with:
                raise Refused(
                    f"--{flag} is {given[flag]}, but {inputs.input_file} was made with "
                    f"{made_with}. Leave that flag or --input_file out."
                )
    config = choices.fitted_to(config, name, symbols)
    return preflight.with_initializer_range(config, flags.get("initializer_range")), flags


def open_workload(given: Flags, phoneme_config: AlbertConfig | None, faults: Faults) -> Workload:
    """Refuses with every fault that can be found, those already in `faults` included."""
    inputs = PlanInputs.pick(given)
    if inputs.input_file is not None and not phoneme_config:
        workload = _of_records(given, faults)
    else:
        if inputs.output_dir is not None:
            with faults.collect():
                files.check_writable(inputs.output_dir, "--output_dir")
        with faults.collect():
            workload = _of_phonemes(phoneme_config, given) if phoneme_config else _of_flags(given)
            choices.check_length(workload.examples.max_seq_length, workload.config)
            check_staging(Staging.pick(given), workload.config)
        faults.refuse_if_any()
    if inputs.vocab_size not in (None, size := workload.config.vocab_size):
        raise Refused(
            f"--vocab_size is {inputs.vocab_size}, but the config or vocabulary named has {size} "
            "pieces. Leave the flag out."
        )
    return workload


def workload_without_data(
    given: Flags, can_open: Callable[[str], bool]
) -> tuple[Workload | None, Flags]:
    """From a training command's flags, of which it also gives those that shape the step.

    What only the data would tell is taken at its default. None if the config can't be opened.
    """
    flags = {name: value for name, value in given.items() if name in _STEP_FLAGS}
    flags["max_predictions_per_seq"] = flags.get("max_predictions_per_seq") or None
    source = next(filter(given.get, ("albert_config_file", "init_checkpoint", "output_dir")))
    if not is_preset(path := given[source]) and not can_open(path):
        return None, flags
    if source == "output_dir":
        source, path = "albert_config_file", config_in(path) or "tiny"
    flags = {name: value for name, value in flags.items() if value is not None} | {source: path}
    phoneme_config, all_flags = read_phoneme_config(flags)
    workload = _of_phonemes(phoneme_config, all_flags) if phoneme_config else _of_flags(all_flags)
    return workload, all_flags


def _of_records(given: Flags, faults: Faults) -> Workload:
    """These get all of training's own checks."""
    with tempfile.TemporaryDirectory() as unused_folder:
        # A plan tells of a collapse risk, and doesn't refuse it.
        flags = {"output_dir": unused_folder, **given, "short_share": 0, "guards": "warn"}
        run = PretrainingRun.pick(flags)
        checked = preflight.check(run, faults)
    records, vocabulary = checked.records, checked.vocabulary_info
    budget = run.recipe.masked_lm_budget
    examples = sampled_sizes(records, budget, vocabulary)
    asked = records.mask_settings.get("masked_lm_prob", ExampleSettings().masked_lm_prob)
    rule = mask_rule(records, budget, vocabulary)
    share = rule.masked_lm_prob if rule else asked
    return Workload(
        checked.config, records, examples, share, has_sentence_task=records.has_sentence_task
    )


def _of_flags(given: Flags) -> Workload:
    inputs, recipe, usual = PlanInputs.pick(given), Recipe.pick(given), ExampleSettings()
    config = _config(inputs, VocabularyChoice.pick(given), recipe)
    config = Architecture.pick(given).applied_to(config)
    length = inputs.max_seq_length or min(usual.max_seq_length, config.max_position_embeddings)
    budget = recipe.masked_lm_budget
    asked = masked_share(budget) if budget else recipe.train_masked_lm_prob or usual.masked_lm_prob
    cap = inputs.max_predictions_per_seq or targets_needed(length, asked)
    examples, has_order = _one_full_example(length, asked, cap), given.get("sentence_order", True)
    return Workload(config, None, examples, asked, has_sentence_task=has_order)


def _config(inputs: PlanInputs, vocabulary: VocabularyChoice, recipe: Recipe) -> AlbertConfig:
    name = inputs.albert_config_file
    if inputs.init_checkpoint is not None:
        config = open_pretrained(inputs.init_checkpoint, albert_config_file=name).grown_config
        return preflight.with_room(config, inputs.vocab_size, inputs.max_seq_length)
    assert name is not None
    config, size = load_config(name), inputs.vocab_size
    if vocabulary.spm_model_file or vocabulary.vocab_file:
        size = vocabulary.load().vocab_size
    if size and is_preset(name):
        config = dataclasses.replace(config, vocab_size=size)
    return preflight.with_initializer_range(config, recipe.initializer_range)


def _of_phonemes(config: AlbertConfig, given: Flags) -> Workload:
    flags = choices.record_choices(config, corpus_bytes=1) | dict(given)
    length, settings = flags["max_seq_length"], PhonemeSettings.pick(flags)
    records, classes, share = None, settings.word_classes, settings.word_mask_prob
    if (folder := flags.get("input_file")) and (manifest := manifest_in(folder)):
        # A small text has fewer words than the classes that were allowed.
        records, classes = manifest.records(folder, manifest.train), manifest.word_classes
    return Workload(config, records, _one_full_example(length, share, length), share, classes)


def _one_full_example(length: int, masked_lm_prob: float, cap: int) -> RecordStatistics:
    examples, lengths = RecordStatistics(length, cap), np.array([length])
    examples.add_sizes(lengths, target_budgets(lengths, masked_lm_prob, cap))
    return examples

"""The model and the examples that a plan is about, from the records or else from the flags."""

import dataclasses
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from albert_tpu import files
from albert_tpu.cloud.settings import PlanInputs
from albert_tpu.data.input import mask_rule, sampled_sizes
from albert_tpu.data.record_set import RecordSet
from albert_tpu.data.settings import ExampleSettings, masked_share, targets_needed
from albert_tpu.data.statistics import RecordStatistics, target_budgets
from albert_tpu.errors import Faults
from albert_tpu.model.config import AlbertConfig, is_preset, load_config
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.model.weights import Shapes, pretraining_shapes
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.training.phonemes.model import phoneme_model_shapes
from albert_tpu.training.pretraining import preflight
from albert_tpu.training.recipe_settings import Architecture, Staging
from albert_tpu.training.settings import PretrainingRun, Recipe
from albert_tpu.training.stages import check_staging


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

    @property
    def shapes(self) -> Shapes:
        if self.word_classes:
            return phoneme_model_shapes(self.config, self.word_classes)
        return pretraining_shapes(self.config)


def open_workload(given: Mapping[str, Any], faults: Faults) -> Workload:
    """Refuses with every fault that can be found, those already in `faults` included."""
    inputs = PlanInputs.pick(given)
    workload = (_from_flags if inputs.input_file is None else _from_records)(given, faults)
    if inputs.vocab_size not in (None, size := workload.config.vocab_size):
        faults.add(
            f"--vocab_size is {inputs.vocab_size}, but the config or vocabulary named has {size} "
            "pieces. Leave the flag out."
        )
    faults.refuse_if_any()
    return workload


def _from_records(given: Mapping[str, Any], faults: Faults) -> Workload:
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
    return Workload(checked.config, records, examples, rule.masked_lm_prob if rule else asked)


def _from_flags(given: Mapping[str, Any], faults: Faults) -> Workload:
    inputs, usual = PlanInputs.pick(given), ExampleSettings()
    if inputs.output_dir is not None:
        with faults.collect():
            files.check_writable(inputs.output_dir, "--output_dir")
    with faults.collect():
        config = _config(inputs, VocabularyChoice.pick(given), Recipe.pick(given))
        config = Architecture.pick(given).applied_to(config)
        check_staging(Staging.pick(given), config)
    faults.refuse_if_any()
    length = inputs.max_seq_length or min(usual.max_seq_length, config.max_position_embeddings)
    if length > config.max_position_embeddings:
        faults.add(
            f"--max_seq_length is {length}, but {inputs.albert_config_file} has "
            f"max_position_embeddings {config.max_position_embeddings}. Use at most that."
        )
    budget = Recipe.pick(given).masked_lm_budget
    asked = masked_share(budget) if budget else usual.masked_lm_prob
    cap = inputs.max_predictions_per_seq or targets_needed(length, asked)
    examples, lengths = RecordStatistics(length, cap), np.array([length])
    examples.add_sizes(lengths, target_budgets(lengths, asked, cap))
    return Workload(config, None, examples, asked)


def _config(inputs: PlanInputs, vocabulary: VocabularyChoice, recipe: Recipe) -> AlbertConfig:
    name = inputs.albert_config_file
    if inputs.init_checkpoint is not None:
        config = open_pretrained(inputs.init_checkpoint, albert_config_file=name).config
        return preflight.with_room(config, inputs.vocab_size, inputs.max_seq_length)
    assert name is not None
    config, size = load_config(name), inputs.vocab_size
    if vocabulary.spm_model_file or vocabulary.vocab_file:
        size = vocabulary.load().vocab_size
    if size and is_preset(name):
        config = dataclasses.replace(config, vocab_size=size)
    return preflight.with_initializer_range(config, recipe.initializer_range)

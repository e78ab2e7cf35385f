"""What a kind of pretraining predicts: its weights, its task and its batches."""

import os
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from albert_tpu import files
from albert_tpu.data import input as record_input
from albert_tpu.data.record_set import RecordSet
from albert_tpu.errors import Faults
from albert_tpu.model import weights
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.head_start import head_for_new_text
from albert_tpu.model.initial_weights import original_start
from albert_tpu.model.local_start import local_start
from albert_tpu.model.weights import Arrays, Shapes
from albert_tpu.runtime import tf
from albert_tpu.training.pretraining import preflight
from albert_tpu.training.pretraining.data import Reader
from albert_tpu.training.pretraining.task import PretrainingTask, log_frequencies
from albert_tpu.training.settings import PretrainingRun

_MASK_SAMPLE_RECORDS = 256


class Objective(Reader, Protocol):
    checked: preflight.Checked
    # Every weight that a checkpoint holds.
    weight_shapes: Shapes
    # A plain ALBERT that needs about the same memory and arithmetic.
    costed_config: AlbertConfig
    # What it adds to those two parts of run.json.
    recipe: Mapping[str, Any]
    facts: Mapping[str, Any]

    def initial_weights(self) -> Arrays: ...

    def task(self, config: AlbertConfig, **options: Any) -> PretrainingTask:
        """`options` are `PretrainingTask`'s, on how to compute it."""

    def save_beside(self, folder: str) -> None:
        """Writes what gives the checkpoints' ids their meaning."""


class AlbertObjective:
    """Masked tokens, and the order of two segments where the records have it."""

    def __init__(self, run: PretrainingRun, faults: Faults) -> None:
        checked = self.checked = preflight.check(run, faults)
        self.weight_shapes = weights.pretraining_shapes(checked.config)
        self.costed_config = checked.config
        self.recipe: Mapping[str, Any] = {"new_vocab": True} if checked.is_head_start else {}
        self.facts: Mapping[str, Any] = {}
        self._budget, self._vocabulary = run.recipe.masked_lm_budget, checked.vocabulary_info
        self.masks = f"{self._budget:g}"
        self._token_counts = checked.records.token_counts(checked.config.vocab_size)
        self._mask_id = self._find_mask_id()
        # Many published models have no order head, and a random one's scores would mean nothing.
        only_scored = {} if run.inputs.do_train else checked.loaded_weights
        lacks_order_head = bool(only_scored) and weights.SENTENCE_ORDER_WEIGHTS not in only_scored
        self._has_sentence_task = checked.records.has_sentence_task and not lacks_order_head

    def _find_mask_id(self) -> int:
        """Without a vocabulary, [MASK] is known as what most targets show."""
        if self._vocabulary:
            return self._vocabulary.special_ids["mask"]
        sample = self.checked.records.sample(_MASK_SAMPLE_RECORDS)
        shown = np.take_along_axis(sample["input_ids"], sample["masked_lm_positions"], axis=1)
        return int(np.bincount(shown[sample["masked_lm_weights"] > 0], minlength=1).argmax())

    def initial_weights(self) -> Arrays:
        config, recipe = self.checked.config, self.checked.course.recipe
        if recipe.initial_weights == "local":
            return local_start(config, log_frequencies(self._token_counts), recipe.random_seed)
        loaded = self.checked.loaded_weights
        if self.checked.is_head_start:
            loaded = loaded | head_for_new_text(loaded, log_frequencies(self._token_counts))
        new = {name: shape for name, shape in self.weight_shapes.items() if name not in loaded}
        return original_start(new, config.initializer_range, recipe.random_seed) | loaded

    def task(self, config: AlbertConfig, **options: Any) -> PretrainingTask:
        return PretrainingTask(
            config,
            token_counts=self._token_counts,
            mask_id=self._mask_id,
            has_sentence_task=self._has_sentence_task,
            **options,
        )

    def training_batches(
        self, records: RecordSet, batch_size: int, seed: int, cursor: int, shard: tuple[int, int]
    ) -> tf.data.Dataset:
        return record_input.training_batches(
            records,
            seed=seed,
            cursor=cursor,
            batch_size=batch_size,
            shard=shard,
            masked_lm_budget=self._budget,
            vocabulary=self._vocabulary,
        )

    def evaluation_batches(
        self, records: RecordSet, batch_size: int, max_batches: int, shard: tuple[int, int]
    ) -> tf.data.Dataset:
        return record_input.evaluation_batches(
            records,
            batch_size=batch_size,
            max_batches=max_batches,
            shard=shard,
            masked_lm_budget=self._budget,
            vocabulary=self._vocabulary,
        )

    def save_beside(self, folder: str) -> None:
        if self.checked.vocabulary and (tokenizer := self.checked.vocabulary.tokenizer):
            files.write_bytes(os.path.join(folder, tokenizer.file_name), tokenizer.file_bytes)
        self.checked.records.cache_index(folder)

"""PL-BERT's objective: the phonemes of masked words, and the word at every position."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from albert_tpu.data.phonemes.input import PhonemeInput
from albert_tpu.data.phonemes.records import PhonemeManifest
from albert_tpu.data.phonemes.settings import PhonemeSettings
from albert_tpu.data.record_set import RecordSet
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.formats.stored_vocabulary import save_vocabulary
from albert_tpu.model.initial_weights import original_start
from albert_tpu.model.local_start import local_start
from albert_tpu.model.weights import Arrays, encoder_shapes
from albert_tpu.runtime import tf
from albert_tpu.training.phonemes import choices, model
from albert_tpu.training.phonemes.task import PhonemeTask
from albert_tpu.training.pretraining.preflight import Checked
from albert_tpu.training.pretraining.task import log_frequencies

MASK_FLAGS = ("word_mask_prob", "replace_prob", "phoneme_mask_prob")


class PhonemeObjective:
    def __init__(
        self, checked: Checked, manifest: PhonemeManifest, settings: PhonemeSettings
    ) -> None:
        self.checked, self._manifest, self._settings = checked, manifest, settings
        config, classes, statistics = checked.config, manifest.word_classes, manifest.statistics
        self.weight_shapes = model.phoneme_model_shapes(config, classes)
        self.costed_config = model.of_equal_cost(config, classes)
        masks = {name: getattr(settings, name) for name in MASK_FLAGS}
        self.masks = " ".join(map(str, masks.values()))
        self.recipe: Mapping[str, Any] = masks | {"word_classes": classes}
        unknown = sum(statistics["unknown_symbols"].values())
        self.facts: Mapping[str, Any] = {**statistics, "unknown_symbols": unknown}
        self._mask_id = manifest.tokenizer.special.mask
        # A config may have more ids than the inventory.
        unused_ids = config.vocab_size - len(manifest.symbol_counts)
        self._symbol_counts = np.pad(manifest.symbol_counts, (0, unused_ids))

    def initial_weights(self) -> Arrays:
        config, recipe = self.checked.config, self.checked.course.recipe
        weights = original_start(self.weight_shapes, config.initializer_range, recipe.random_seed)
        if recipe.initial_weights == "local":
            symbols, classes = log_frequencies(self._symbol_counts), self._manifest.class_counts
            local = local_start(config, symbols, recipe.random_seed)
            weights |= {name: local[name] for name in encoder_shapes(config)}
            weights[f"{model.PHONEME_HEAD}/bias"] = symbols
            weights[f"{model.WORD_HEAD}/bias"] = log_frequencies(np.array(classes))
        return weights | self.checked.loaded_weights

    def task(self, config: AlbertConfig, **options: Any) -> PhonemeTask:
        classes, counts = self._manifest.word_classes, self._symbol_counts
        return PhonemeTask(config, classes, token_counts=counts, mask_id=self._mask_id, **options)

    def training_batches(
        self, records: RecordSet, batch_size: int, seed: int, cursor: int, shard: tuple[int, int]
    ) -> tf.data.Dataset:
        return self._input(records, batch_size).training(seed, cursor, shard)

    def evaluation_batches(
        self, records: RecordSet, batch_size: int, max_batches: int, shard: tuple[int, int]
    ) -> tf.data.Dataset:
        return self._input(records, batch_size).evaluation(max_batches, shard)

    def _input(self, records: RecordSet, batch_size: int) -> PhonemeInput:
        return PhonemeInput(
            records=records, batch_size=batch_size, settings=self._settings, mask_id=self._mask_id
        )

    def save_beside(self, folder: str) -> None:
        save_vocabulary(folder, self._manifest.tokenizer)
        choices.save_words(folder, self._manifest.words)

"""The model and the flags of a phoneme run, from the user's flags and from what they name."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from albert_tpu.data.phonemes.records import manifest_in
from albert_tpu.data.phonemes.settings import PhonemeSettings
from albert_tpu.errors import Refused
from albert_tpu.model.config import AlbertConfig, is_preset, load_config
from albert_tpu.text.corpus import CorpusSettings
from albert_tpu.training import run_files
from albert_tpu.training.phonemes.yaml_config import is_yaml, read_yaml_config
from albert_tpu.training.pretraining import sizing
from albert_tpu.training.pretraining.sizing import Choices
from albert_tpu.training.recipe_settings import Architecture, Staging
from albert_tpu.training.recipes import overridden
from albert_tpu.training.settings import Execution, GuardSettings, Monitoring, Recipe

_WORDS_FILE = "word_classes.json"
_TAKEN = (CorpusSettings, PhonemeSettings, Recipe, Architecture, Staging, Execution, Monitoring)
_FLAGS = {
    *(name for settings in (*_TAKEN, GuardSettings) for name in settings.__dataclass_fields__),
    *("recipe", "output_dir", "albert_config_file", "init_checkpoint"),
    *("max_seq_length", "eval_fraction"),
} - {"short_share", "train_masked_lm_prob"}
# The word head runs at every position, so a larger one would be most of a small model's work.
_LAPTOP_CLASSES = 1000
_LAPTOP_LENGTH, _PUBLISHED_LENGTH = 128, 512


def is_for_phonemes(given: Mapping[str, Any]) -> bool:
    """Refuses flags and folders that are for phonemes, if the run isn't."""
    if given.get("phonemes"):
        return True
    names = sorted(given.keys() & PhonemeSettings.__dataclass_fields__.keys() - {"phonemes"})
    signs = [f"--{name}" for name in names]
    if is_yaml(config := given.get("albert_config_file") or ""):
        signs.append(config)
    if (folder := given.get("output_dir")) and manifest_in(os.path.join(folder, "records")):
        signs.append(f"The run in {folder}")
    if signs:
        raise Refused(f"{signs[0]} is for phonemes. Add --recipe=plbert.")
    return False


def refuse_other_flags(given: Choices) -> None:
    if others := sorted(given.keys() - _FLAGS):
        raise Refused(
            f"--recipe=plbert has no use for --{', --'.join(others)}. Leave that out; its own "
            "flags are under Phonemes in `albert-tpu pretrain --help`."
        )


def model_and_flags(name: str, given: Choices) -> tuple[AlbertConfig, Choices]:
    """A YAML config also holds flags, which the user's override."""
    config, defaults = read_yaml_config(name) if is_yaml(name) else (load_config(name), {})
    # As for text, `pretrain` makes the choice that auto stands for.
    given = {k: v for k, v in given.items() if (k, v) != ("learning_rate", "auto")}
    return Architecture.pick(given).applied_to(config), overridden(defaults, given)


def record_choices(config: AlbertConfig, corpus_bytes: int) -> Choices:
    is_small = sizing.is_laptop_size(config)
    length = _LAPTOP_LENGTH if is_small else _PUBLISHED_LENGTH
    return {
        "phoneme_inventory": PhonemeSettings.phoneme_inventory,
        "word_classes": _LAPTOP_CLASSES if is_small else PhonemeSettings.word_classes,
        "max_seq_length": min(length, config.max_position_embeddings),
        "eval_fraction": sizing.example_choices(config, corpus_bytes, {})["eval_fraction"],
    }


def check_length(length: int, config: AlbertConfig) -> None:
    if length > (most := config.max_position_embeddings):
        raise Refused(
            f"--max_seq_length is {length}, but the config has max_position_embeddings {most}. Use "
            "at most that."
        )


def fitted_to(config: AlbertConfig, name: str, symbols: int) -> AlbertConfig:
    if is_preset(name):
        return dataclasses.replace(config, vocab_size=symbols)
    if symbols > config.vocab_size:
        raise Refused(
            f"{name} has vocab_size {config.vocab_size}, but the inventory has {symbols} symbols. "
            f"Set vocab_size to {symbols}."
        )
    return config


def save_words(folder: str, words: list[str]) -> None:
    run_files.write(folder, _WORDS_FILE, {"words": words})


def words_in(folder: str) -> list[str] | None:
    """What the word head of the checkpoints in this folder predicts, from its third class on."""
    return run_files.read(folder, _WORDS_FILE).get("words")

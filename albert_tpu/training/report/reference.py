"""The curves of a healthy run of the `tiny` preset, to compare another with."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from albert_tpu import files
from albert_tpu.model.config import preset_path
from albert_tpu.training.report.curves import Curve
from albert_tpu.training.report.run_logs import RunLogs

FORMAT_VERSION = 1
PATH = Path(__file__).with_name("tiny_reference.json")
_SHAPE = (
    *("embedding_size", "hidden_size", "intermediate_size", "num_attention_heads"),
    *("num_hidden_layers", "num_hidden_groups", "inner_group_num"),
)
_KEYS = ("masked_lm_loss", "context_gain", "sentence_order_loss", "masked_lm_accuracy")
_SETTINGS = ("vocab_size", "train_batch_size", "max_seq_length", "learning_rate", "num_train_steps")
_POINTS = 60


@dataclasses.dataclass(frozen=True)
class Reference:
    corpus: str
    settings: Mapping[str, Any]
    curves: Mapping[str, Curve]


@functools.cache
def _tiny_config() -> dict[str, Any]:
    return files.read_json(preset_path("tiny"))


def is_tiny(run: RunLogs) -> bool:
    """The vocabulary may have any size, as a preset takes that of the records."""
    return not run.outcome and all(run.settings.get(key) == _tiny_config()[key] for key in _SHAPE)


def read_reference() -> Reference:
    content = files.read_versioned_json(str(PATH), FORMAT_VERSION)
    curves = {key: Curve(*np.array(pair, np.float64)) for key, pair in content["curves"].items()}
    return Reference(content["corpus"], content["settings"], curves)


def summarise(run: RunLogs, corpus: str) -> dict[str, Any]:
    """The content of the file. Each curve is a list of steps and a list of values."""
    curves = {key: run.curve(key).averaged(_POINTS) for key in _KEYS if run.curve(key)}
    return {
        "format_version": FORMAT_VERSION,
        "corpus": corpus,
        "settings": {name: run.settings[name] for name in _SETTINGS},
        "curves": {
            key: [curve.steps.round().astype(int).tolist(), curve.values.round(3).tolist()]
            for key, curve in curves.items()
        },
    }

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

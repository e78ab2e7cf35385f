import dataclasses

import pytest

from albert_tpu.finetune.settings import TuningRecipe
from albert_tpu.model.config import load_config


@pytest.mark.parametrize(
    ("preset", "layers", "rate"),
    [
        ("base", 12, 3e-5),
        ("base", 6, 3e-5),
        ("xxlarge", 12, 1e-5),
        ("tiny", 2, 1e-3),
        # At the rate of 2 layers, this one collapses on SST-2.
        ("tiny", 12, 1.8e-4),
        ("tiny", 24, 9e-5),
    ],
)
def test_the_default_rate_falls_with_width_and_depth(preset, layers, rate):
    config = dataclasses.replace(load_config(preset), num_hidden_layers=layers)
    assert TuningRecipe().peak_rate(config, steps=100_000) == rate

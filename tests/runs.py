"""Helpers for tests that train."""

import json

import numpy as np
import pytest

from albert_tpu.commands import pretrain as pretrain_command
from albert_tpu.commands import recipe_flags
from albert_tpu.commands import run_pretraining as run_pretraining_command
from albert_tpu.errors import Faults
from albert_tpu.model.checkpoint import Checkpoint, saved_steps
from albert_tpu.training.engines.devices import has_estimator
from albert_tpu.training.pretrain import pretrain
from albert_tpu.training.pretraining import preflight
from albert_tpu.training.settings import PretrainingRun
from tests.support import command_line, run

needs_estimator = pytest.mark.skipif(
    not has_estimator(), reason="TPUEstimator needs TensorFlow 2.15"
)
ENGINES = [pytest.param("estimator", marks=[pytest.mark.tensorflow, needs_estimator]), "distribute"]

BASE_CONFIG = {
    "vocab_size": 300,
    "embedding_size": 16,
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "max_position_embeddings": 64,
}
SHORT_RUN = {
    "train_batch_size": 8,
    "learning_rate": 0.01,
    "num_train_steps": 5,
    "num_warmup_steps": 0,
    "log_every_steps": 1,
    "precision": "float32",
}


def write_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(BASE_CONFIG | changes))
    return path


def train(records, folder, *arguments, config=None, **flags):
    """A short run of the base config, changed by `config`, in `folder`."""
    if "albert_config_file" not in flags:
        flags["albert_config_file"] = write_config(folder.parent, **(config or {}))
    flags = {name: value for name, value in (SHORT_RUN | flags).items() if value is not None}
    return run("run_pretraining", *arguments, input_file=records, output_dir=folder, **flags)


def checked(records, folder, **flags):
    """All that `run_pretraining` opens and settles before it trains."""
    argv = command_line("run_pretraining", input_file=records, output_dir=folder, **flags)
    given = recipe_flags.parse(argv, "", run_pretraining_command.GROUPS).given
    return preflight.check(PretrainingRun.pick(given), Faults())


def pretrain_only(**flags):
    """`pretrain` without its export, which takes longer than a short run. Gives the run's log."""
    argv = command_line("pretrain", **flags)
    pretrain(dict(recipe_flags.parse(argv, "", pretrain_command.GROUPS).given))
    return (flags["output_dir"] / "run.log").read_text()


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def metrics(folder):
    return read_lines(folder / "metrics.jsonl")


def events(folder, kind):
    return [event for event in read_lines(folder / "events.jsonl") if event["kind"] == kind]


def eval_results(folder):
    """The figures of the last evaluation."""
    lines = (folder / "eval_results.txt").read_text().splitlines()
    return {key: float(value) for key, value in (line.split(" = ") for line in lines)}


def forget_steps_after(step, folder):
    for later in saved_steps(str(folder)):
        if later > step:
            for path in folder.glob(f"model.ckpt-{later}.*"):
                path.unlink()


def tensors(prefix):
    checkpoint = Checkpoint(str(prefix))
    return checkpoint.read(checkpoint.shapes)


def weights_and_slots(prefix):
    return {k: v for k, v in tensors(prefix).items() if k.startswith(("bert/", "cls/"))}


def assert_same_tensors(actual, expected, tolerance=0.0):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=0, atol=tolerance, err_msg=name)

"""Layers that are added during a run."""

import dataclasses
import shutil

import numpy as np
import pytest

from albert_tpu.model import weights as names
from albert_tpu.model.depth_growth import regrown
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.pretrained import open_pretrained
from tests.runs import (
    assert_same_tensors,
    eval_results,
    forget_steps_after,
    metrics,
    tensors,
    train,
)
from tests.small_model import as_tensors, random_batch, random_weights, small_config

WRITER = f"{names.block_scope(0, 0)}/{names.FEED_FORWARD_OUT}/kernel"
GROWING = {
    "config": {"num_hidden_layers": 4},
    "initial_weights": "local",
    "optimizer": "muon",
    "growth_share": 0.5,
    "first_layers": 2,
    "num_train_steps": 4,
    "save_checkpoints_steps": 1,
    "eval_every_steps": 1,
    "max_eval_steps": 1,
    "eval_batch_size": 8,
}


@pytest.mark.parametrize("norm_first", [False, True])
def test_more_and_smaller_steps_converge_on_the_same_vectors(norm_first):
    config = small_config(norm_first=norm_first)
    weights = random_weights(config)
    tokens = Tokens(*(as_tensors(random_batch())[name] for name in Tokens._fields))

    def vectors(layers):
        deeper = dataclasses.replace(config, num_hidden_layers=layers)
        return Encoder(deeper, weights | regrown(weights, config, deeper))(tokens)

    first, second = (np.linalg.norm(each) for each in np.diff([*map(vectors, (8, 16, 32))], axis=0))
    # As in Euler's method, half the step gives half the error.
    assert second / first == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
@pytest.mark.usefixtures("untraced")
def test_a_run_rescales_as_it_grows_and_each_checkpoint_keeps_its_depth(base_records, tmp_path):
    whole = tmp_path / "whole"
    train(base_records, whole, **GROWING, learning_rate=1e-5).succeeded()
    lengths = [np.linalg.norm(tensors(whole / f"model.ckpt-{n}")[WRITER]) for n in range(5)]
    # A gain of 0.4 at two layers, into 32 outputs.
    np.testing.assert_allclose(lengths, 0.4 * 32**0.5 / np.array([1, 1, 1, 2, 2]), rtol=0.15)
    opened = [open_pretrained(str(whole / f"model.ckpt-{n}")) for n in range(5)]
    assert [model.config.num_hidden_layers for model in opened] == [2, 2, 2, 4, 4]

    again = shutil.copytree(whole, tmp_path / "again")
    forget_steps_after(1, again)
    train(base_records, again, "--nodo_train", do_eval=True, **GROWING).succeeded()
    [during] = [row for row in metrics(whole) if row["step"] == 1 and "eval_loss" in row]
    assert eval_results(again)["loss"] == pytest.approx(during["eval_loss"], abs=1e-6)
    train(base_records, again, **GROWING, learning_rate=1e-5).succeeded()
    assert_same_tensors(tensors(again / "model.ckpt-4"), tensors(whole / "model.ckpt-4"))

    continued = tmp_path / "continued"
    flags = {"init_checkpoint": whole / "model.ckpt-1", "num_train_steps": 1}
    train(base_records, continued, config=GROWING["config"], **flags).succeeded()
    halved = tensors(whole / "model.ckpt-1")[WRITER] / 2
    np.testing.assert_array_equal(tensors(continued / "model.ckpt-0")[WRITER], halved)

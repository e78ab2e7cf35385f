"""Layers that are added during a run."""

import dataclasses
import shutil

import numpy as np
import pytest

from albert_tpu.model import weights as names
from albert_tpu.model.checkpoint import write_checkpoint
from albert_tpu.model.config import load_config
from albert_tpu.model.depth_growth import regrown
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.pretrained import open_pretrained
from tests.runs import (
    assert_same_tensors,
    checked,
    eval_results,
    forget_steps_after,
    metrics,
    tensors,
    train,
    write_config,
)
from tests.small_model import as_tensors, random_batch, random_weights, small_config
from tests.support import run

WRITER = f"{names.block_scope(0, 0)}/{names.FEED_FORWARD_OUT}/kernel"
DIGEST = "albert_tpu/recipe_digest"
GROWING = {
    "config": {"num_hidden_layers": 4},
    "initial_weights": "local",
    "optimizer": "muon",
    "growth_share": 0.8,
    "num_train_steps": 5,
    "save_checkpoints_steps": 1,
    "keep_checkpoint_max": 0,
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


@pytest.fixture
def stairs_of_fast(base_records, tmp_path):
    def stairs(layers, **flags):
        config = write_config(tmp_path, num_hidden_layers=layers)
        flags = {"recipe": "fast", "num_train_steps": 1000} | flags
        course = checked(base_records, tmp_path / "run", albert_config_file=config, **flags).course
        return {stage.start: stage.layers for stage in course.stages}

    return stairs


def test_fast_grows_in_small_stairs_and_has_every_layer_for_the_last_quarter(stairs_of_fast):
    assert stairs_of_fast(12) == {0: 2, 150: 3, 300: 4, 450: 6, 600: 8, 750: 12}
    assert list(stairs_of_fast(24).values()) == [2, 3, 4, 6, 8, 12, 17, 24]


def test_fast_does_not_grow_where_it_cannot_gain(stairs_of_fast, tmp_path):
    assert stairs_of_fast(2) == {0: 2}
    for flags in ({"num_train_steps": 999}, {"share_layers": False}, {"growth_share": 0}):
        assert stairs_of_fast(12, **flags) == {0: 12}
    trained = str(tmp_path / "model.ckpt")
    write_checkpoint(trained, random_weights(load_config(str(tmp_path / "config.json"))))
    assert stairs_of_fast(12, init_checkpoint=trained) == {0: 12}


@pytest.mark.slow
@pytest.mark.usefixtures("untraced")
def test_a_run_rescales_as_it_grows_and_each_checkpoint_keeps_its_depth(base_records, tmp_path):
    whole = tmp_path / "whole"
    train(base_records, whole, **GROWING, learning_rate=1e-5).succeeded()
    lengths = [np.linalg.norm(tensors(whole / f"model.ckpt-{n}")[WRITER]) for n in range(6)]
    # A gain of 0.4 at two layers, into 32 outputs.
    np.testing.assert_allclose(lengths, 0.4 * 32**0.5 / np.array([1, 1, 1, 1.5, 1.5, 2]), rtol=0.15)
    opened = [open_pretrained(str(whole / f"model.ckpt-{n}")) for n in range(6)]
    assert [model.config.num_hidden_layers for model in opened] == [2, 2, 2, 3, 3, 4]
    # The guards have watched the same loss all along.
    assert len({int(tensors(whole / f"model.ckpt-{n}")[DIGEST]) for n in range(6)}) == 1

    copy = {"albert_directory": whole, "checkpoint_name": "model.ckpt-3"}
    told = run("export_checkpoints", export_path=tmp_path / "bare/model", **copy).succeeded()
    assert "set num_hidden_layers to 3" in told.stderr
    config = str(whole / "albert_config.json")
    assert (
        open_pretrained(str(tmp_path / "bare/model"), albert_config_file=config).config.depth == 3
    )

    again = shutil.copytree(whole, tmp_path / "again")
    forget_steps_after(2, again)
    train(base_records, again, "--nodo_train", do_eval=True, **GROWING).succeeded()
    [during] = [row for row in metrics(whole) if row["step"] == 2 and "eval_loss" in row]
    assert eval_results(again)["loss"] == pytest.approx(during["eval_loss"], abs=1e-6)
    halfway = shutil.copytree(again, tmp_path / "halfway")
    train(base_records, again, **GROWING, learning_rate=1e-5).succeeded()
    assert_same_tensors(tensors(again / "model.ckpt-5"), tensors(whole / "model.ckpt-5"))

    # A longer run grows on from the layers that it has, also after a restart.
    longer = {name: GROWING[name] for name in ("growth_share", "initial_weights")}
    assert [s.layers for s in checked(base_records, halfway, **longer).course.stages] == [2, 3, 4]
    for _ in range(2):
        assert [s.layers for s in checked(base_records, again, **longer).course.stages] == [4]
        train(base_records, again, **GROWING | {"num_train_steps": 6}).succeeded()

    continued = tmp_path / "continued"
    flags = {"init_checkpoint": whole / "model.ckpt-1", "num_train_steps": 1}
    train(base_records, continued, config=GROWING["config"], **flags).succeeded()
    halved = tensors(whole / "model.ckpt-1")[WRITER] / 2
    np.testing.assert_array_equal(tensors(continued / "model.ckpt-0")[WRITER], halved)

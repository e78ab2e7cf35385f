"""However a run is broken off, it ends bit for bit where an unbroken one does."""

import functools
import os
import random
import resource
import shutil
import signal
import time

import pytest

from albert_tpu.model.checkpoint import saved_steps
from albert_tpu.runtime import tf
from albert_tpu.training.supervision.segment import Segment
from tests.processes import Process
from tests.runs import (
    SHORT_RUN,
    assert_same_tensors,
    forget_steps_after,
    metrics,
    needs_estimator,
    tensors,
    train,
    write_config,
)
from tests.support import command_line, run

pytestmark = pytest.mark.slow
STEPS = 120
FLAGS = {
    "num_train_steps": STEPS,
    "num_warmup_steps": 10,
    "log_every_steps": 3,
    "save_checkpoints_steps": 5,
    "keep_checkpoint_max": 0,
    "eval_every_steps": 70,
    "precision": "auto",
}


class Setup:
    """A run with dropout and dynamic masks, on the engine that this TensorFlow offers first."""

    def __init__(self, folder, corpus, vocab):
        self.records, self.unbroken = folder / "records", folder / "unbroken"
        run(
            "create_pretraining_data",
            input_file=corpus,
            spm_model_file=vocab,
            output_dir=self.records,
            max_seq_length=64,
            masking="dynamic",
        ).succeeded()
        dropout = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
        config = write_config(folder, **dropout)
        self.flags = FLAGS | {"albert_config_file": config}
        self.train(self.unbroken).succeeded()

    def train(self, folder, **flags):
        return train(self.records, folder, **(self.flags | flags))

    def start(self, folder, flags=None, **options):
        flags = SHORT_RUN | self.flags | (flags or {})
        line = command_line("run_pretraining", input_file=self.records, output_dir=folder, **flags)
        return Process(line, **options)

    def copy_until(self, step, folder):
        shutil.copytree(self.unbroken, folder)
        forget_steps_after(step, folder)

    def assert_same_end(self, folder):
        last = f"model.ckpt-{STEPS}"
        assert_same_tensors(tensors(folder / last), tensors(self.unbroken / last))
        ours, theirs = (
            [line | {"tokens_per_second": 0} for line in metrics(each)]
            for each in (folder, self.unbroken)
        )
        assert ours == theirs
        assert not list(folder.glob(".unfinished*"))


@pytest.fixture(scope="module")
def setup(base_corpus, base_vocab, tmp_path_factory):
    return Setup(tmp_path_factory.mktemp("resume"), base_corpus, base_vocab)


@pytest.mark.tensorflow
def test_killed_while_saving_and_at_a_random_moment_and_then_terminated(setup, tmp_path):
    folder = tmp_path / "run"
    process = setup.start(folder, held_at=25)
    process.wait_for_step(15, folder)
    process.wait_until(lambda: any("-model.ckpt" in name for name in os.listdir(folder)))
    process.kill()
    process.finish()

    process = setup.start(folder, held_at=80)
    # Most likely between this step's checkpoint and its evaluation.
    process.wait_for_step(70, folder)
    time.sleep(random.uniform(0, 0.05))
    process.kill()
    process.finish()

    process = setup.start(folder, held_at=95, fresh=True)
    process.wait_for_step(85, folder)
    process.terminate()
    outcome = process.finish()
    assert outcome.status == 75, outcome.stderr
    assert f"step {max(saved_steps(str(folder)))} saved" in outcome.stderr
    setup.train(folder).succeeded()
    setup.assert_same_end(folder)


@pytest.mark.tensorflow
@needs_estimator
def test_the_estimator_does_not_start_again_unseen_after_losing_a_worker(
    base_records, tmp_path, monkeypatch
):
    next_trip, losses = Segment.next_trip, [tf.errors.UnavailableError(None, None, "Socket closed")]

    def losing_a_worker_once(segment, longest):
        if segment.step == 2 and losses:
            raise losses.pop()
        return next_trip(segment, longest)

    monkeypatch.setattr(Segment, "next_trip", losing_a_worker_once)
    outcome = train(base_records, tmp_path / "run")
    assert outcome.status == 75
    assert "Lost the devices" in outcome.stderr


def test_torn_checkpoints_fall_back_to_the_one_before(setup, tmp_path):
    folder = shutil.copytree(setup.unbroken, tmp_path / "run")
    torn = [folder / "model.ckpt-120.data-00000-of-00001", folder / "model.ckpt-115.index"]
    for path in torn:
        os.truncate(path, path.stat().st_size // 2)
    outcome = setup.train(folder).succeeded()
    for path in torn:
        assert f"{path.stem} is damaged" in outcome.stderr
        assert (folder / f"damaged-1.{path.name}").exists()
    assert "Falling back to step 110" in outcome.stderr
    setup.assert_same_end(folder)


def test_a_run_with_no_whole_checkpoint_is_not_started_afresh(setup, tmp_path):
    setup.copy_until(5, tmp_path / "run")
    for path in (tmp_path / "run").glob("model.ckpt-?.data*"):
        path.write_bytes(b"")
    setup.train(tmp_path / "run").refused("No checkpoint", "new --output_dir")
    assert saved_steps(str(tmp_path / "run")) == [0, 5]


def test_a_full_disk_loses_nothing_and_ctrl_c_saves(setup, tmp_path, monkeypatch):
    folder = tmp_path / "run"
    setup.copy_until(100, folder)
    room = (folder / "model.ckpt-100.data-00000-of-00001").stat().st_size - 1000
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    outcome = setup.start(folder, {"keep_checkpoint_max": 1}, prepare=limit).finish()
    assert "Traceback" not in outcome.refused().stderr
    assert saved_steps(str(folder)) == list(range(0, 101, 5))

    def with_ctrl_c(segment, longest, next_trip=Segment.next_trip):
        if segment.step == 106:
            signal.raise_signal(signal.SIGINT)
        return next_trip(segment, longest)

    monkeypatch.setattr(Segment, "next_trip", with_ctrl_c)
    outcome = setup.train(folder)
    assert (outcome.status, max(saved_steps(str(folder)))) == (75, 107)
    assert "step 107 saved" in outcome.stderr and "Error" not in outcome.stderr
    setup.train(folder).succeeded()
    setup.assert_same_end(folder)


def test_another_seed_gives_another_run(setup, tmp_path):
    setup.train(tmp_path / "run", random_seed=1, num_train_steps=1, eval_every_steps=0).succeeded()
    assert metrics(tmp_path / "run")[0]["loss"] != metrics(setup.unbroken)[0]["loss"]

"""The guards, in real runs that go wrong."""

import re
import shutil
import subprocess
import sys

import pytest

from albert_tpu.model.checkpoint import saved_steps
from albert_tpu.runtime import tf
from albert_tpu.training.logs.events import EventLog
from albert_tpu.training.risks import CLEAR_CONTEXT_GAIN
from tests.runs import (
    SHORT_RUN,
    assert_same_tensors,
    eval_results,
    events,
    metrics,
    tensors,
    train,
    weights_and_slots,
    write_config,
)
from tests.support import command_line, run, shared

pytestmark = pytest.mark.slow


def spoiled_copy(records, path, count, spoiled):
    """The first `count` records, `spoiled` of them with a NaN weight."""
    payloads = tf.data.TFRecordDataset(str(min(records.glob("train-*")))).take(count)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for number, payload in enumerate(payloads.as_numpy_iterator()):
            example = tf.train.Example.FromString(payload)
            if number < spoiled:
                example.features.feature["masked_lm_weights"].float_list.value[0] = float("nan")
            writer.write(example.SerializeToString())
    return path


@pytest.mark.tensorflow
def test_a_bad_batch_is_skipped_and_counted_and_spoils_no_mean(base_records, tmp_path):
    # An epoch is five steps, so each of the three has one bad batch.
    records = spoiled_copy(base_records, tmp_path / "one_bad.tfrecord", count=40, spoiled=1)
    folder, flags = tmp_path / "run", {"save_checkpoints_steps": 1, "keep_checkpoint_max": 0}
    flags |= {"num_train_steps": 15, "log_every_steps": 5}
    train(records, folder, **flags).succeeded()
    assert [line["skipped_steps"] for line in metrics(folder)[1:]] == [1, 2, 3]
    assert all(5 < line["loss"] < 7 for line in metrics(folder)[1:])
    skipped = [event["step"] for event in events(folder, "skip")]
    assert [(step - 1) // 5 for step in skipped] == [0, 1, 2]
    for step in skipped:
        assert_same_tensors(*(weights_and_slots(folder / f"model.ckpt-{step - n}") for n in (0, 1)))


def test_bad_batches_that_persist_stop_the_run_and_are_named(base_records, tmp_path):
    records = spoiled_copy(base_records, tmp_path / "all_bad.tfrecord", count=16, spoiled=16)
    outcome = train(records, tmp_path / "run", num_train_steps=1000)
    assert outcome.status == 3
    assert ["loss" in line for line in metrics(tmp_path / "run")] == [False] * 25
    error = outcome.stderr.splitlines()[-1]
    assert error in (tmp_path / "run/run.log").read_text()
    assert all(part in error for part in ("step 25", "NaN", "all_bad.tfrecord", "inspect_data"))
    assert_same_tensors(*(weights_and_slots(tmp_path / f"run/model.ckpt-{n}") for n in (0, 25)))


def test_a_flipped_byte_is_traced_to_its_shard(base_records, tmp_path):
    records = shutil.copytree(base_records, tmp_path / "records")
    shard = max(records.glob("train-*"))
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    train(records, tmp_path / "run", num_train_steps=1000).refused(shard.name)


# The input stops answering after five batches, as it does on a dead network disk.
HANGING_TRAINER = """
import sys, time
from albert_tpu.commands import main
from albert_tpu.data import input
from albert_tpu.runtime import tf
from albert_tpu.training.supervision.watchdog import Watchdog

def blocks(_):
    return tf.numpy_function(lambda: time.sleep(9999), [], tf.bool, stateful=True)

def hanging(*arguments, batches=input.training_batches, **options):
    real = batches(*arguments, **options)
    return real.take(5).concatenate(real.filter(lambda b: tf.reshape(blocks(b), [])))

# The healthy steps get longer, so that a busy machine can't make one of them seem to hang.
def expect_steps(watchdog, step, count, expect=Watchdog.expect_steps):
    expect(watchdog, step, count if step >= 5 else 30 * count)

input.training_batches, Watchdog.expect_steps = hanging, expect_steps
sys.exit(main())
"""


@pytest.mark.tensorflow
def test_a_step_that_hangs_ends_the_process(base_records, tmp_path):
    flags = SHORT_RUN | {"num_train_steps": 10, "step_timeout_secs": 3}
    flags |= {
        "albert_config_file": write_config(tmp_path),
        "output_dir": tmp_path / "run",
    }
    line = command_line("run_pretraining", input_file=base_records, **flags)
    command = [sys.executable, "-c", HANGING_TRAINER, *line]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 3, done.stderr
    # Nothing of TensorFlow's comes before our first line.
    assert done.stderr.startswith("Using the ")
    assert "has hung after step 5" in done.stderr
    assert "has hung" in events(tmp_path / "run", "stop")[0]["message"]


HANGING_LAST_WORDS = """
import time
from albert_tpu.training.supervision import watchdog

watchdog._LAST_WORDS_SECS = 0.1
with watchdog.ending_the_process(3):
    time.sleep(9999)
"""


def test_the_process_ends_even_if_writing_about_the_hang_hangs():
    assert subprocess.run([sys.executable, "-c", HANGING_LAST_WORDS], timeout=60).returncode == 3


@pytest.fixture(scope="module")
def speeches(tmp_path_factory):
    """Records of 32 tokens, of real English in 1,000 pieces."""
    folder, text = tmp_path_factory.mktemp("speeches"), shared("data/corpus/en/sotu") / "19[7-9]*"
    run("train_vocab", input_file=text, output_dir=folder, vocab_size=1000).succeeded()
    run(
        "create_pretraining_data",
        input_file=text,
        spm_model_file=folder / "spiece.model",
        output_dir=folder / "records",
        masking="dynamic",
        max_seq_length=32,
        max_predictions_per_seq=5,
        eval_fraction=0.05,
    ).succeeded()
    return folder / "records"


WIDTH_64 = {"vocab_size": 1000, "embedding_size": 64, "hidden_size": 64, "num_attention_heads": 4}
WIDTH_64 |= {"intermediate_size": 128, "max_position_embeddings": 32}


def stall(speeches, folder, **sizes):
    """Gives the run's flags, what it printed, and the two remedies that it names."""
    flags = {"learning_rate": 0.004, "num_warmup_steps": 100, "train_batch_size": 16}
    flags |= {"log_every_steps": 100, "config": WIDTH_64 | sizes}
    # Past the probe, to try the guard that watches the run.
    unprobed = {"guards": "warn", "guard_stall": "on"}
    outcome = train(speeches, folder, num_train_steps=2500, **unprobed, **flags)
    assert outcome.status == 3
    assert max(saved_steps(str(folder))) <= 500
    return (
        flags,
        outcome.stderr,
        re.findall(r"--initial\w+=[\w.]+", outcome.stderr.splitlines()[-1]),
    )


def test_a_stalled_model_is_stopped_early_and_learns_from_the_local_start(speeches, tmp_path):
    sizes = {"num_hidden_layers": 12, "intermediate_size": 256, "initializer_range": 0.16}
    flags, told, (_, local) = stall(speeches, tmp_path / "stalled", **sizes)
    assert "Risk of collapse" in told
    train(speeches, tmp_path / "cured", local, num_train_steps=400, **flags).succeeded()
    last = metrics(tmp_path / "cured")[-1]
    assert last["token_cosine"] < 0.9
    # Collapsed, the same model scores under 0.1.
    assert last["context_gain"] > CLEAR_CONTEXT_GAIN
    assert not events(tmp_path / "cured", "rollback")


def test_a_stalled_models_tokens_part_at_the_range_that_is_advised(speeches, tmp_path):
    """From noise it needs thousands of steps to use context. 12 layers part only after 1,000."""
    sizes = {"num_hidden_layers": 2, "initializer_range": 0.5}
    flags, _, (safer_range, _) = stall(speeches, tmp_path / "stalled", **sizes)
    train(speeches, tmp_path / "apart", safer_range, num_train_steps=500, **flags).succeeded()
    assert metrics(tmp_path / "apart")[-1]["token_cosine"] < 0.9


def test_a_diverging_run_recovers_and_ends_near_a_healthy_one(speeches, tmp_path):
    flags = {"config": WIDTH_64, "do_eval": True}
    flags |= {"train_batch_size": 16, "log_every_steps": 50}
    flags |= {"num_train_steps": 600, "num_warmup_steps": 60}
    healthy, wild = tmp_path / "healthy", tmp_path / "wild"
    train(speeches, healthy, learning_rate=0.01, **flags).succeeded()
    train(speeches, wild, learning_rate=1, **flags).succeeded()
    assert not events(healthy, "rollback")
    assert events(wild, "rollback")
    # On four seeds it ends 0.04 to 0.09 lower. Left at the first rollback's rate, 0.3 higher.
    assert eval_results(wild)["loss"] < eval_results(healthy)["loss"] + 0.1


# Healthy at first, until the warm-up takes the rate too high.
DIVERGING = {
    "config": WIDTH_64,
    "initial_weights": "local",
    "train_batch_size": 16,
    "num_train_steps": 500,
    "num_warmup_steps": 400,
    "learning_rate": 0.15,
    "log_every_steps": 10,
    "save_checkpoints_steps": 25,
    "keep_checkpoint_max": 1,
}


@pytest.fixture(scope="module")
def recovered(speeches, tmp_path_factory):
    folder = tmp_path_factory.mktemp("diverging") / "run"
    train(speeches, folder, **DIVERGING).succeeded()
    return folder


@pytest.mark.tensorflow
def test_a_rollback_returns_to_a_healthy_checkpoint_and_skips_the_batches(recovered):
    rollbacks, end = events(recovered, "rollback"), tensors(recovered / "model.ckpt-500")
    # With one checkpoint kept, going back this far shows that the healthy one was spared.
    assert any(0 < each["to_step"] < each["step"] - 50 for each in rollbacks)
    repeated = sum(each["step"] - each["to_step"] for each in rollbacks)
    assert end["albert_tpu/cursor"] == 16 * (500 + repeated)
    assert end["albert_tpu/rate_multiplier"] == pytest.approx(rollbacks[-1]["rate_multiplier"])
    assert [line["step"] for line in metrics(recovered)] == [1, *range(10, 501, 10)]


def test_rollbacks_are_bounded_and_survive_a_kill(speeches, recovered, tmp_path, monkeypatch):
    folder = tmp_path / "run"
    outcome = train(speeches, folder, max_rollbacks=0, **DIVERGING)
    assert outcome.status == 3
    assert "--learning_rate=" in outcome.stderr.splitlines()[-1]
    assert not events(folder, "rollback")

    def dying_after_a_rollback(log, kind, *arguments, add=EventLog.add, **details):
        add(log, kind, *arguments, **details)
        if kind == "rollback":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(EventLog, "add", dying_after_a_rollback)
        assert train(speeches, folder, **DIVERGING).status == 130
    assert max(saved_steps(str(folder))) > events(folder, "rollback")[0]["to_step"]

    train(speeches, folder, **DIVERGING).succeeded()
    assert_same_tensors(tensors(folder / "model.ckpt-500"), tensors(recovered / "model.ckpt-500"))
    ours, theirs = ([e["message"] for e in events(f, "rollback")] for f in (folder, recovered))
    assert ours == theirs

"""`pretrain` from and to a bucket, through kills and outages."""

import collections
import itertools
import os
import signal
import threading

import numpy as np
import pytest

from albert_tpu import files
from albert_tpu.data.input import training_batches
from albert_tpu.data.record_set import open_records
from albert_tpu.errors import Unreachable
from albert_tpu.export import exporter
from albert_tpu.files import bucket, lease
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.runtime import tf
from albert_tpu.training import run_files
from albert_tpu.training.engines.devices import has_estimator
from albert_tpu.training.supervision import failures
from tests.bucket import emulated
from tests.bucket.emulated import KINDS, Folder, downloaded, failing, of_kind, recorded
from tests.data.handmade import numbered, numbers_in, take, write_folder
from tests.processes import Process
from tests.runs import assert_same_tensors, metrics, pretrain_only, tensors, write_config
from tests.support import command_line, held_by_another, run

pytestmark = [pytest.mark.slow, pytest.mark.tensorflow]

WORDS = "bert/embeddings/word_embeddings"
FLAGS = {
    # Each version of TensorFlow tries one.
    "engine": "estimator" if has_estimator() else "distribute",
    "num_train_steps": 8,
    "train_batch_size": 8,
    "save_checkpoints_steps": 2,
    "keep_checkpoint_max": 2,
    "log_every_steps": 1,
    "eval_every_steps": 8,
    "max_eval_steps": 1,
    "precision": "float32",
}


def with_503s(request=bucket.request):
    """Two in each of our calls, for each kind of request in turn, and in the rarer kinds always."""
    kinds = itertools.cycle(KINDS.values())

    def troubled(path):
        if threading.current_thread() is threading.main_thread():
            rare = (KINDS["copy"], KINDS["download"] + ".*tfrecord")
            emulated.fail("|".join([next(kinds), *rare]), count=2)
        return request(path)

    return troubled


def die_in_saving_step_6(publish=files.publish):
    def publish_unless_index(draft, path):
        if path.endswith("model.ckpt-6.index"):
            os.kill(os.getpid(), signal.SIGKILL)
        publish(draft, path)

    files.publish, bucket.request = publish_unless_index, with_503s()


@pytest.fixture(scope="module")
def inputs(base_corpus, tmp_path_factory):
    config, there = write_config(tmp_path_factory.mktemp("config")), Folder()
    (there / "text/part.txt").write_bytes(base_corpus.read_bytes())
    (there / "config.json").write_bytes(config.read_bytes())
    local = {"input_file": base_corpus, "albert_config_file": config}
    return local, {"input_file": there / "text", "albert_config_file": there / "config.json"}


@pytest.fixture(scope="module")
def killed(inputs, tmp_path_factory):
    """A copy of what the job left, and its requests."""
    folder = Folder()
    with recorded() as requests:
        line = command_line("pretrain", output_dir=folder, **inputs[1], **FLAGS)
        outcome = Process(line, prepare=die_in_saving_step_6).finish()
    emulated.heal()
    assert outcome.status == -signal.SIGKILL, outcome.stderr
    assert "model.ckpt-6.data-00000-of-00001" in folder.objects()
    return folder.copy_to(tmp_path_factory.mktemp("killed")), requests


@pytest.fixture
def restart(killed, inputs, folder, monkeypatch):
    folder.copy_from(killed[0])
    monkeypatch.setattr(lease, "LAPSE_SECS", 0.1)
    return lambda: run("pretrain", output_dir=folder, **inputs[1], **FLAGS)


def test_killed_while_saving_and_hit_by_503s_it_ends_as_on_a_disk(
    killed, restart, inputs, folder, tmp_path, monkeypatch
):
    local = tmp_path / "local"
    pretrain_only(output_dir=local, **inputs[0], **FLAGS)
    # Any format is published alike, and a SavedModel takes longer to build than all the rest.
    monkeypatch.setitem(exporter._WRITERS, "savedmodel", exporter._WRITERS["transformers"])
    monkeypatch.setattr(bucket, "request", with_503s())
    with recorded() as requests:
        assert "Training from step 4" in restart().succeeded().stderr
    emulated.heal()

    copy = folder.copy_to(tmp_path / "copy")
    assert_same_tensors(tensors(copy / "model.ckpt-8"), tensors(local / "model.ckpt-8"))
    assert [row["loss"] for row in metrics(copy)] == [row["loss"] for row in metrics(local)]
    assert tf.train.latest_checkpoint(str(folder)) == f"{folder}/model.ckpt-8"
    exported = open_pretrained(f"{folder}/export").weights.read([WORDS])
    np.testing.assert_array_equal(exported[WORDS], tensors(local / "model.ckpt-8")[WORDS])
    for name in ("spiece.model", "records/train-00000-of-00001.tfrecord", "eval_results.txt"):
        assert (copy / name).read_bytes() == (local / name).read_bytes()
    names = [
        {path.name for path in each.iterdir() if "tfevents" not in path.name}
        for each in (copy, local)
    ]
    assert names[0] - {"export"} == names[1] - {".lock"}

    for life in (killed[1], requests):
        assert_written_once_a_second_at_most(life)
    for kind in KINDS:
        assert any(each["status"] == 503 for each in of_kind(kind, requests)), kind


def assert_written_once_a_second_at_most(requests):
    times = collections.defaultdict(list)
    for each in of_kind("begin upload", requests):
        if each["status"] == 200:
            times[each["path"].partition("name=")[2]].append(each["time"])
    gaps = {name: np.diff(each).min() for name, each in times.items() if len(each) > 1}
    assert gaps and min(gaps.values()) >= 1, gaps


@pytest.mark.parametrize(
    ("status", "exit_status", "words"), [(503, 75, "Can't reach"), (403, 2, "Permission denied")]
)
def test_a_restart_that_cannot_read_the_run_changes_nothing(
    restart, folder, status, exit_status, words
):
    before = folder.objects()
    with failing(status=status):
        outcome = restart()
    assert outcome.status == exit_status and words in outcome.stderr
    assert len(outcome.stderr.splitlines()) == 1 and folder.objects() == before


@pytest.mark.usefixtures("unspaced")
@pytest.mark.parametrize(
    "match", [KINDS["download"] + r".*ckpt-4\.data", KINDS["list"] + ".*delim"]
)
def test_an_unreadable_run_is_neither_new_nor_torn(killed, inputs, folder, match):
    # A copy has no lock, and so can be compared whole.
    for path in killed[0].rglob("[!.]*"):
        if path.is_file():
            (folder / path.relative_to(killed[0]).as_posix()).write_bytes(path.read_bytes())
    before, flags = folder.objects(), inputs[1] | {"input_file": folder / "records"}
    with failing(match):
        outcome = run("run_pretraining", output_dir=folder, **flags, **FLAGS)
    assert outcome.status == 75 and "HTTP 503" in outcome.stderr
    assert folder.objects() == before


@pytest.mark.usefixtures("unspaced")
def test_a_second_job_is_refused_and_writes_nothing(inputs, folder, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECS", 0.2)
    with held_by_another(run_files.locked(str(folder))):
        run("pretrain", output_dir=folder, **inputs[1], **FLAGS).refused("is in use by another")
    assert not folder.objects()


def test_an_epoch_in_a_seeded_order_downloads_each_record_once(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("albert_tpu.data.pipeline.order.BLOCKS_PER_WINDOW", 1)
    monkeypatch.setattr("albert_tpu.data.input._TOKENS_AT_ONCE", 1)
    # Depending on the threads' luck, up to 24 blocks of the next epoch have been read as well.
    blocks, read_ahead = 128, 24
    write_folder(tmp_path, [[numbered(number) for number in range(256 * blocks)]])
    records = open_records(str(folder.copy_from(tmp_path)))
    batches = training_batches(records, seed=1, cursor=0, batch_size=256)
    with recorded() as requests:
        assert sorted(numbers_in(take(batches, blocks))) == list(range(256 * blocks))
    assert 1 <= downloaded(requests) / records.files[0].size < 1.05 + read_ahead / blocks

    for status, error in ((503, Unreachable), (403, PermissionError)):
        with (
            failing(status=status),
            pytest.raises(error, match=f"HTTP {status}.*{folder}/train-"),
            failures.explained(lambda _: None),
        ):
            take(batches, 1)

"""Two jobs never both write in one folder of a bucket."""

import contextlib
import threading
import time

import pytest

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.files import lease
from albert_tpu.files.locks import locked
from albert_tpu.training.report.run_logs import read_run
from tests.training.report_page import report
from tests.training.report_runs import lines, write_run

pytestmark = pytest.mark.usefixtures("unspaced")


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECS", 0.1)
    monkeypatch.setattr(lease, "_POLL_SECS", 0.05)


@pytest.mark.usefixtures("quick")
def test_of_jobs_that_start_together_one_gets_the_folder(folder):
    start, refusals, holders = threading.Barrier(3), threading.Semaphore(0), []

    def job():
        start.wait()
        try:
            with locked(str(folder), "Taken."):
                holders.append(all(refusals.acquire(timeout=120) for _ in range(2)))
        except Refused as refusal:
            assert str(refusal).startswith("Taken. It is process")
            refusals.release()

    jobs = [threading.Thread(target=job) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, jobs))
    assert holders == [True] and not folder.objects()


@pytest.mark.usefixtures("quick")
def test_a_holder_that_ends_just_as_it_is_asked_its_name_leaves_the_folder(folder, monkeypatch):
    read_bytes = files.read_bytes
    with contextlib.ExitStack() as holder:
        holder.enter_context(lease.leased(str(folder), "Taken."))

        def read_too_late(path):
            holder.close()
            return read_bytes(path)

        monkeypatch.setattr(files, "read_bytes", read_too_late)
        with locked(str(folder), "Taken."):
            files.write_bytes(f"{folder}/checkpoint", b"second")
    assert list(folder.objects()) == ["checkpoint"]


def test_a_holder_that_was_silent_too_long_loses_the_folder_and_writes_no_more(folder, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECS", 600)
    monkeypatch.setattr(lease, "LAPSE_SECS", 0.5)
    with locked(str(folder), "Taken."):
        files.write_bytes(f"{folder}/checkpoint", b"first")
        # As in another process, which has its own checks.
        with monkeypatch.context() as patch:
            patch.setattr(files.bucket, "write_checks", {})
            with locked(str(folder), "Taken."):
                files.write_bytes(f"{folder}/checkpoint", b"second")
        for change in (files.remove, lambda path: files.write_bytes(path, b"late")):
            with pytest.raises(OSError, match="Another process has taken this folder over"):
                change(f"{folder}/checkpoint")
    assert (folder / "checkpoint").read_bytes() == b"second"


@pytest.mark.usefixtures("quick")
def test_the_report_takes_a_heartbeat_as_a_sign_of_life(folder, tmp_path, monkeypatch):
    folder.copy_from(write_run(tmp_path / "run", lines(4000)))
    copied = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: copied + 86400)
        assert "No sign of life" in report(str(folder)).text["verdicts"]
    with locked(str(folder), "Taken."):
        while not any(name.endswith(".alive") for name in folder.objects()):
            time.sleep(0.05)
        assert read_run(str(folder)).heard_at > copied
        assert "<title>Learning and" in report(str(folder)).source

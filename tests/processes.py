"""Commands in processes that a test can kill, forked from one that has TensorFlow loaded.

The import takes longer than a short run. But a fork ends without shutting Python and
TensorFlow down, so a test of how a process exits asks for a `fresh` one.
"""

import gc
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

from albert_tpu.__main__ import OBJECTS_PER_COLLECTION
from albert_tpu.commands import main
from albert_tpu.model.checkpoint import saved_steps
from tests.support import Outcome

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["pytest", "albert_tpu.training.pretrain"])


class Process:
    """Runs command lines in turn, after calling `prepare`.

    It stands still in saving step `held_at` until `finish` is called. Otherwise, on a busy
    machine, a run could end before the test gets to interrupt it.
    """

    def __init__(self, *lines, held_at=None, prepare=None, environment=(), fresh=False):
        self._scratch = tempfile.TemporaryDirectory()
        self._stderr, self._hold = (Path(self._scratch.name, name) for name in ("stderr", "hold"))
        self._stderr.touch()
        self._hold.touch()
        arguments = (lines, self._stderr, self._hold, held_at, prepare, environment)
        starter = multiprocessing.get_context("spawn") if fresh else _FORKS
        self._process = starter.Process(target=_run, args=arguments)
        self._process.start()
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def wait_until(self, condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert self._process.is_alive(), self._stderr.read_text()
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def wait_for_step(self, step, folder):
        self.wait_until(lambda: max(saved_steps(str(folder)), default=0) >= step)

    def release(self):
        self._hold.unlink(missing_ok=True)

    def finish(self, seconds=300):
        """A process that is still running after `seconds` has no status."""
        self.release()
        self._process.join(seconds)
        with self._scratch:
            status = self._process.exitcode
            self.kill()
            return Outcome(status, "", self._stderr.read_text())


def _run(lines, stderr, hold, held_at, prepare, environment):
    def replace_when_released(source, target, replace=os.replace):
        while str(target).endswith(f"model.ckpt-{held_at}.index") and hold.exists():
            time.sleep(0.01)
        replace(source, target)

    gc.set_threshold(OBJECTS_PER_COLLECTION)
    os.replace = replace_when_released
    os.dup2(os.open(stderr, os.O_WRONLY), 2)
    os.environ.update(environment)
    if prepare:
        prepare()
    sys.exit(max(map(main, lines)))

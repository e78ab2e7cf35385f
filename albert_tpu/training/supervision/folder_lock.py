"""Keeps a second process from training in the same folder. A killed one leaves no lock behind."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.locks import file_lock
from albert_tpu.progress import log
from albert_tpu.training import run_files

# A bucket has no locks, so there the holder shows that it lives by rewriting the file.
HEARTBEAT_SECS = 15.0


def _holder() -> bytes:
    return f"process {os.getpid()} on {socket.gethostname()}\n{time.time()}\n".encode()


def _in_use(folder: str, holder: str = "another process") -> Refused:
    return Refused(f"{folder} is in use by {holder}. Stop that one, or use another --output_dir.")


def locked(folder: str) -> contextlib.AbstractContextManager[object]:
    path = os.path.join(folder, run_files.LOCK)
    return _leased(folder, path) if files.is_url(folder) else file_lock(path, _in_use(folder))


@contextlib.contextmanager
def _leased(folder: str, path: str) -> Iterator[None]:
    if files.exists(path):
        before = files.read_bytes(path)
        log.info(
            "Waiting %.0f s to see if another process is using %s.", 3 * HEARTBEAT_SECS, folder
        )
        time.sleep(3 * HEARTBEAT_SECS)
        if files.exists(path) and files.read_bytes(path) != before:
            raise _in_use(folder, before.decode(errors="replace").partition("\n")[0])
    done = threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECS):
            with contextlib.suppress(OSError):
                files.write_bytes(path, _holder())

    files.write_bytes(path, _holder())
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        files.remove(path)

"""A lock on a folder in a bucket, which outlives a killed holder by a minute at most.

Each process writes a claim and then lists the others', so of any two, at least one sees the other.
A claim that shows no sign of life may be deleted by a rival. It is never written again, and its
owner looks for it before each write, so one that was only cut off or asleep can't go on writing.
"""

import contextlib
import errno
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.files import bucket

HEARTBEAT_SECS = 10.0
LAPSE_SECS = 60.0
_POLL_SECS = 0.5
_CLAIM, _HEARTBEAT = ".lock-", ".alive"

log = logging.getLogger("albert_tpu")


@contextlib.contextmanager
def leased(folder: str, if_taken: str) -> Iterator[None]:
    folder = os.path.join(folder, "")
    claim, done = f"{folder}{_CLAIM}{uuid.uuid4().hex[:12]}", threading.Event()
    is_lost = False
    bucket.write_checks.pop(folder, None)

    def check() -> None:
        nonlocal is_lost
        if is_lost := is_lost or not files.exists(claim):
            raise OSError(errno.EBUSY, "Another process has taken this folder over", folder)

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECS):
            with contextlib.suppress(OSError):
                check()
                files.write_bytes(claim + _HEARTBEAT, b"")

    files.write_bytes(claim, f"process {os.getpid()} on {socket.gethostname()}".encode())
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        _outwait_rivals(folder, claim, if_taken)
        bucket.write_checks[folder] = check
        yield
    finally:
        done.set()
        thread.join()
        # The check of a lost lock stays, to stop the last lines of this process's logs.
        if not is_lost:
            bucket.write_checks.pop(folder, None)
        with contextlib.suppress(OSError):
            _withdraw(claim)


def last_sign_of_life(folder: str) -> float:
    """By the bucket's clock; 0 if nobody claims the folder."""
    return max((_heard_at(claim) or 0.0 for claim in _claims(folder)), default=0.0)


def _claims(folder: str) -> set[str]:
    names = (name for name in files.list_dir(folder) if name.startswith(_CLAIM))
    return {os.path.join(folder, name.removesuffix(_HEARTBEAT)) for name in names}


def _made_at(path: str) -> float | None:
    return found.modified_at if (found := files.stat(path)) else None


def _heard_at(claim: str) -> float | None:
    """None if it has been withdrawn."""
    return _made_at(claim) and (_made_at(claim + _HEARTBEAT) or _made_at(claim))


def _withdraw(claim: str) -> None:
    for path in (claim, claim + _HEARTBEAT):
        bucket.delete_object(path)


def _outwait_rivals(folder: str, own: str, if_taken: str) -> None:
    """Only the bucket's clock dates a claim, since two machines' clocks may differ."""
    own_time, started = _made_at(own) or 0.0, time.monotonic()
    for rival in _claims(folder) - {own}:
        first = heard = _heard_at(rival)
        # Of two that start together, the later gives way.
        is_later = (_made_at(rival) or 0.0, rival) > (own_time, own)
        if heard and (left := heard + LAPSE_SECS - own_time) > 0:
            log.info("Waiting up to %.0f s to see if another process is using %s.", left, folder)
        while heard and own_time + (waited := time.monotonic() - started) < heard + LAPSE_SECS:
            if heard != first and (not is_later or waited > LAPSE_SECS):
                # It may have ended, or given way to a third, since it was heard.
                with contextlib.suppress(FileNotFoundError):
                    holder = files.read_bytes(rival)[:200].decode(errors="replace")
                    raise Refused(f"{if_taken} It is {holder}.")
            time.sleep(_POLL_SECS)
            heard = _heard_at(rival)
        _withdraw(rival)

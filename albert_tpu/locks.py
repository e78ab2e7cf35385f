"""Keeps two processes on one file system from the same work. A killed one leaves no lock behind."""

import contextlib
import errno
import os
from collections.abc import Iterator

import filelock

from albert_tpu.errors import Refused
from albert_tpu.progress import log

# As some network file systems answer.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def file_lock(path: str, if_taken: Refused) -> Iterator[None]:
    # A soft lock would outlive a job that was killed on another node.
    lock = filelock.FileLock(path, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise if_taken from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        log.warning(
            "%s has no file locks, so a second run in it would go unnoticed.", os.path.dirname(path)
        )
    try:
        yield
    finally:
        lock.release()

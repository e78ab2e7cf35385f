"""Gives back to the system the memory that building and compiling a step has freed.

glibc keeps it for later requests, but tensors come from another allocator and never reuse it.
"""

import contextlib
import ctypes
import threading
from collections.abc import Iterator

_INTERVAL_SECS = 0.5


@contextlib.contextmanager
def kept_trim() -> Iterator[None]:
    """From a thread, since one call to TensorFlow both builds a step and first runs it."""
    trim, done = getattr(ctypes.CDLL(None), "malloc_trim", None), threading.Event()

    def repeat() -> None:
        while trim and not done.wait(_INTERVAL_SECS):
            trim(0)

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        done.set()

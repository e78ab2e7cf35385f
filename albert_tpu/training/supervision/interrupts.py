"""Turns Ctrl-C and SIGTERM into a request that training answers after the current step."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_NOTICE = b"\nFinishing this step to save a checkpoint. Press Ctrl-C again to quit without one.\n"


class StopRequest:
    def __init__(self) -> None:
        self.is_made = self._had_ctrl_c = False

    def _handle(self, number: int, _: Any) -> None:
        """Only Ctrl-C can insist: a scheduler may repeat SIGTERM while the save is under way."""
        self.is_made = True
        if number == signal.SIGINT:
            if self._had_ctrl_c:
                raise KeyboardInterrupt
            self._had_ctrl_c = True
            with contextlib.suppress(OSError):
                os.write(2, _NOTICE)

    def listening(self) -> contextlib.AbstractContextManager[None]:
        return handling((signal.SIGINT, signal.SIGTERM), self._handle)


@contextlib.contextmanager
def handling(signals: Iterable[int], handler: Callable[[int, Any], Any]) -> Iterator[None]:
    # Only the main thread may handle signals.
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in signals if is_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)

"""Messages and progress for people, on a terminal and in log files.

Everything goes through the `albert_tpu` logger. On a terminal each progress line replaces the one
before; elsewhere it is an ordinary line, written less often.
"""

import collections
import contextlib
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator

from tqdm import tqdm

from albert_tpu.errors import AlbertError
from albert_tpu.files import logs

log = logging.getLogger("albert_tpu")

# As `extra`, for a message that several stages of a command may each have cause to give.
ONCE = {"once": True}

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TERMINAL_INTERVAL_SECS = 0.5
_LOG_INTERVAL_SECS = 10.0


def show(result: str) -> None:
    """Prints a command's result, with escapes for what the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(result.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def format_duration(seconds: float) -> str:
    seconds = round(seconds)
    if seconds < 60:
        return f"{seconds}s"
    if seconds < 3600:
        return f"{seconds // 60}m{seconds % 60:02}s"
    if seconds < 2 * 86400:
        return f"{seconds // 3600}h{seconds % 3600 // 60:02}m"
    return f"{seconds / 86400:.1f} days"


def format_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def without_controls(text: str) -> str:
    """File names and users' text must not be able to steer the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _with_level(record: logging.LogRecord) -> str:
    prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
    return prefix + without_controls(record.getMessage())


class _Console(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._status: tqdm | None = None

    def emit(self, record: logging.LogRecord) -> None:
        # A closed pipe, as after `| head`, must not end days of training.
        with contextlib.suppress(OSError):
            self.flush()
            if getattr(record, "status", False) and sys.stderr.isatty():
                self._status = tqdm(desc=_with_level(record), bar_format="{desc}", leave=False)
            elif not getattr(record, "fleeting", False):
                print(_with_level(record), file=sys.stderr, flush=True)

    def flush(self) -> None:
        """Clears the status line."""
        if self._status is not None:
            self._status.close()
            self._status = None


class _LogFile(logging.Handler):
    def __init__(self, path: str, held: bool) -> None:
        super().__init__()
        self.path, self._held = path, held
        self._lines: list[str] = []
        self._flush_at = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "fleeting", False):
            return
        self._lines.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {_with_level(record)}\n")
        if record.levelno >= logging.WARNING or time.monotonic() >= self._flush_at:
            self.flush()

    def start(self) -> None:
        self._held = False
        self.flush()

    def close(self) -> None:
        logs.join_parts(os.path.dirname(self.path))
        super().close()

    def flush(self) -> None:
        if self._held:
            return
        # On a full disk the lines wait; the next write that matters reports the cause.
        with contextlib.suppress(OSError):
            if self._lines:
                logs.append(self.path, "".join(self._lines).encode(errors="backslashreplace"))
            self._lines.clear()
        self._flush_at = time.monotonic() + logs.interval_secs(self.path)


@contextlib.contextmanager
def _handled_by(handler: logging.Handler) -> Iterator[None]:
    def is_news(record: logging.LogRecord) -> bool:
        if not getattr(record, "once", False):
            return True
        told[record.getMessage()] += 1
        return told[record.getMessage()] == 1

    told: collections.Counter[str] = collections.Counter()
    handler.addFilter(is_news)
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        handler.flush()
        handler.close()


@contextlib.contextmanager
def log_to_console() -> Iterator[None]:
    # Libraries add handlers to the root logger, which would print every line twice.
    propagate, log.propagate = log.propagate, False
    try:
        with _handled_by(_Console()):
            yield
    finally:
        log.propagate = propagate


@contextlib.contextmanager
def log_to_file(path: str, *, held: bool = False) -> Iterator[Callable[[], None]]:
    """Appends all messages to `path`, with their times, while the block runs.

    If `held`, they wait until the function given is called, so that a refusal leaves no file.
    """
    for outer in log.handlers:
        if isinstance(outer, _LogFile) and outer.path == path:
            yield outer.start
            return
    handler = _LogFile(path, held)
    with _handled_by(handler):
        try:
            yield handler.start
        except AlbertError as error:
            # The console shows it later, when this file is already closed.
            handler.emit(log.makeRecord(log.name, error.log_level, "", 0, "%s", (error,), None))
            raise


class StatusLine:
    """A line that changes often, shown no more often than a reader can use."""

    def __init__(self) -> None:
        self._show_at = self._log_at = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._show_at

    def show(self, line: str, *, keep: bool = False) -> None:
        """With `keep`, the line is always written, and stays on the terminal."""
        now = time.monotonic()
        if not keep and now < self._show_at:
            return
        logged = keep or now >= self._log_at
        log.info("%s", line, extra={"status": not keep, "fleeting": not logged})
        self._show_at = now + _TERMINAL_INTERVAL_SECS
        if logged:
            self._log_at = now + _LOG_INTERVAL_SECS


class Progress:
    """Shows the share done and the time left of work whose size is known. Quick work is silent."""

    def __init__(self, label: str, total: float) -> None:
        self._label, self._total = label, total
        self._done = 0.0
        self._started = time.monotonic()
        self._status = StatusLine()

    def advance(self, amount: float = 1) -> None:
        self._done += amount
        elapsed = time.monotonic() - self._started
        if elapsed < 1 or not self._done or not self._total or not self._status.is_due():
            return
        share = min(self._done / self._total, 1.0)
        left = format_duration(elapsed * (1 - share) / share)
        self._status.show(f"{self._label}: {share:.0%}, {left} left")

"""A file's bytes, whether or not it is compressed."""

import contextlib
import io
from collections.abc import Callable, Iterator
from typing import Any

from xopen import xopen

from albert_tpu import files
from albert_tpu.errors import Refused

# Is told how many bytes of a file on disk each step has consumed.
OnBytes = Callable[[int], object] | None
# Real text compresses to about a quarter.
MAX_EXPANSION = 250
_BLOCK_BYTES = 2**16
_PZSTD_MARK = b"P*M\x18"


def check_expansion(path: str, stored: int, expanded: int) -> None:
    if expanded > MAX_EXPANSION * max(stored, _BLOCK_BYTES):
        raise Refused(
            f"{path} expands over {MAX_EXPANSION} times, which real text doesn't. If it is the "
            "right file, save it uncompressed."
        )


class _CountedFile(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes], on_bytes: OnBytes = None) -> None:
        self._read, self._on_bytes = read, on_bytes
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        if self._on_bytes:
            self._on_bytes(len(data))
        return len(data)


@contextlib.contextmanager
def decompressed(path: str, on_bytes: OnBytes = None) -> Iterator[Any]:
    def read(size: int) -> bytes:
        check_expansion(path, stored.count, expanded.count)
        try:
            return content.read(size)
        # Each decompressor has errors of its own. Only those of the disk have a number.
        except Exception as error:
            if getattr(error, "errno", None):
                raise
            raise Refused(f"{path} is damaged or cut short ({error}). Copy it again.") from None

    with files.open_read(path) as file:
        stored, expanded = _CountedFile(file.read, on_bytes), _CountedFile(read)
        stream = io.BufferedReader(stored)
        kind = "zst" if stream.peek().startswith(_PZSTD_MARK) else None
        with xopen(stream, "rb", threads=0, format=kind) as content:
            yield io.BufferedReader(expanded, _BLOCK_BYTES)


def read_head(path: str) -> bytes:
    with decompressed(path) as stream:
        return stream.read(_BLOCK_BYTES)

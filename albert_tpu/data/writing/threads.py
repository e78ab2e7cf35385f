"""Work on all cores, in order and in bounded memory.

Threads suit it because the heavy parts release the interpreter's lock. Unlike processes, they are
safe beside TensorFlow and in a script without a main guard, and none can vanish unnoticed.
"""

import collections
import concurrent.futures
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numba

from albert_tpu.progress import Progress

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


class Threads:
    def __init__(self, count: int | None) -> None:
        """Without a `count`, one for each core that this process may use."""
        self.count = count or numba.config.NUMBA_DEFAULT_NUM_THREADS  # type: ignore[attr-defined]
        self._pool = concurrent.futures.ThreadPoolExecutor(self.count)

    def __enter__(self) -> "Threads":
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Lets running calls end and drops the rest, so that every `map` still going raises."""
        self._pool.shutdown(cancel_futures=True)

    def map(
        self, function: Callable[[ItemT], ResultT], items: Iterable[ItemT], *, ahead: int = 0
    ) -> Iterator[ResultT]:
        """Takes up to `ahead` items before their results are wanted: two a thread unless given."""
        pending: collections.deque[concurrent.futures.Future[ResultT]] = collections.deque()
        for item in items:
            pending.append(self._pool.submit(function, item))
            if len(pending) > (ahead or 2 * self.count):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def stage(
        self, label: str, function: Callable[[ItemT], ResultT], items: Sequence[ItemT]
    ) -> Iterator[ResultT]:
        """`map`, showing its progress."""
        progress = Progress(label, len(items))
        for result in self.map(function, items):
            yield result
            progress.advance()

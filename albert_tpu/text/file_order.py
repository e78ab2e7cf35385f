"""An order of files that follows from their text alone, however they are named or saved."""

import collections
import hashlib
from collections.abc import Callable, Iterable, Mapping

from albert_tpu import files
from albert_tpu.progress import Progress


def in_content_order(
    starts: Mapping[str, bytes], read: Callable[[str], Iterable[str]]
) -> list[str]:
    """Sorts paths by the digests of their `starts`, and those that start alike by all they hold."""
    alike = collections.defaultdict(list)
    for path, start in starts.items():
        alike[start].append(path)
    ties = [paths for paths in alike.values() if len(paths) > 1]
    progress = Progress("Comparing files that start alike", len(ties))
    for paths in ties:
        # Plain copies need no order, and bytes are far quicker to compare than text.
        if len(set(map(files.sha256, paths))) > 1:
            paths.sort(key=lambda path: _digest(text.encode() for text in read(path)))
        progress.advance()
    return [path for start in sorted(alike) for path in alike[start]]


def _digest(parts: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()

"""Finds runs of tokens that occurred earlier in the corpus.

A window is `width` tokens in a row, in one document or across several. The hashes of all windows
go through buckets on disk, each small enough to sort, and only a bit a token stays in memory.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterator

import numpy as np

from albert_tpu.data.compiled import scramble
from albert_tpu.data.examples.token_blocks import BlockInfo, TokenBlock, TokenStore
from albert_tpu.data.writing.buckets import bucket_path, fill_buckets
from albert_tpu.data.writing.threads import Threads
from albert_tpu.progress import Progress

WINDOW = np.dtype([("hash", "<u8"), ("start", "<i8")])
_WINDOWS_PER_BUCKET = 2**20
_BASE = 0xD6E8FEB86659FD93
_INVERSE_BASE = pow(_BASE, -1, 2**64)


def find_duplicates(
    store: TokenStore,
    blocks: list[BlockInfo],
    tokens: int,
    width: int,
    folder: str,
    threads: Threads,
) -> Callable[[TokenBlock, int], np.ndarray]:
    """The words with a token in any window that repeats an earlier one. `folder` must be local."""
    # A bit for each token: whether the window that starts there is a repeat.
    repeats = np.zeros(tokens // 8 + 1, np.uint8)
    buckets = math.ceil(tokens / _WINDOWS_PER_BUCKET)

    def mark(starts: np.ndarray) -> None:
        np.bitwise_or.at(repeats, starts >> 3, (1 << (starts & 7)).astype(np.uint8))

    def search_block(stretch: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return _firsts_and_repeats(_windows(*stretch, width))

    def search_bucket(path: str) -> np.ndarray:
        return _firsts_and_repeats(np.fromfile(path, WINDOW))[1]

    # A block's own repeats stay out of the buckets, so that no flood of copies can overfill one.
    def block_pieces() -> Iterator[list[tuple[int, bytes]]]:
        progress = Progress("Hashing runs of tokens", len(blocks))
        for firsts, repeated in threads.map(search_block, _stretches(store, blocks, width)):
            mark(repeated)
            yield _by_bucket(firsts, buckets)
            progress.advance()

    fill_buckets(block_pieces(), folder)
    paths = [path for n in range(buckets) if os.path.exists(path := bucket_path(folder, n))]
    for repeated in threads.stage("Finding repeated runs", search_bucket, paths):
        mark(repeated)
    return lambda block, first_token: _covered_words(block, first_token, repeats, width)


def _stretches(
    store: TokenStore, blocks: list[BlockInfo], width: int
) -> Iterator[tuple[int, np.ndarray]]:
    """The ids of the windows that end in each block, and where in the corpus they start."""
    ids, end = np.empty(0, np.int32), 0
    for block in map(store.load, blocks):
        ids, end = np.append(ids[1 - width :], block.ids), end + len(block.ids)
        if len(ids) >= width:
            yield end - len(ids), ids


def _windows(first_token: int, ids: np.ndarray, width: int) -> np.ndarray:
    """Each hash is a polynomial of the window's tokens, modulo 2**64, taken from running sums."""
    windows = np.empty(len(ids) - width + 1, WINDOW)
    sums = np.zeros(len(ids) + 1, np.uint64)
    np.cumsum(scramble(ids.astype(np.uint64)) * _powers(_BASE, len(ids)), out=sums[1:])
    windows["hash"] = (sums[width:] - sums[:-width]) * _powers(_INVERSE_BASE, len(windows))
    windows["start"] = first_token + np.arange(len(windows))
    return windows


def _powers(base: int, count: int) -> np.ndarray:
    return np.cumprod(np.full(count, base, np.uint64))


def _firsts_and_repeats(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The earliest window with each hash, in order of hash, and the starts of all the others."""
    windows = windows.take(np.argsort(windows["hash"]))
    hashes, starts = windows["hash"], windows["start"]
    groups = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    earliest = np.repeat(np.minimum.reduceat(starts, groups), np.diff(groups, append=len(starts)))
    return windows.compress(starts == earliest), starts[starts != earliest]


def _by_bucket(windows: np.ndarray, buckets: int) -> list[tuple[int, bytes]]:
    """`windows` are in order of hash."""
    lowest_hashes = np.arange(buckets, dtype=np.uint64) * np.uint64((2**64 - 1) // buckets)
    edges = [*np.searchsorted(windows["hash"], lowest_hashes).tolist(), len(windows)]
    return [
        (bucket, windows[start:end].tobytes())
        for bucket, (start, end) in enumerate(itertools.pairwise(edges))
        if end > start
    ]


def _covered_words(
    block: TokenBlock, first_token: int, repeats: np.ndarray, width: int
) -> np.ndarray:
    first_byte = max(first_token - width, 0) // 8
    stop = first_token + len(block.ids)
    bits = np.unpackbits(repeats[first_byte : stop // 8 + 1], bitorder="little")
    begun = np.cumsum(bits, dtype=np.int64)
    ended = np.append(np.zeros(width, np.int64), begun)[: len(begun)]
    is_covered = (begun > ended)[first_token - 8 * first_byte : stop - 8 * first_byte]
    words = np.flatnonzero(block.breaks)
    return np.repeat(
        np.logical_or.reduceat(is_covered, words), np.diff(words, append=len(block.ids))
    )

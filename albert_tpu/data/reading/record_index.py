"""Any record by its number: where a file's blocks start, from its manifest or from a scan."""

import contextlib
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from albert_tpu import files
from albert_tpu.data.manifest import RECORDS_PER_BLOCK, Shard
from albert_tpu.data.reading import record_files
from albert_tpu.data.reading.record_files import REMEDY
from albert_tpu.data.reading.record_parsing import DYNAMIC_MAGIC, Layout, layout_of, parse_static
from albert_tpu.data.reading.record_search import Found, Source
from albert_tpu.errors import Refused
from albert_tpu.progress import Progress

CACHE_NAME = "record_index.json"
_CACHE_VERSION = 1
_CACHE_FROM_BYTES = 64 * 2**20
# In a bucket, each of thousands of files takes a round trip.
_THREADS = 16
_TAIL_BYTES = 4096
_SAMPLE_TOKENS = 2**20
# Each place costs a seek and up to a block of reading, so a large sample is read in runs.
_MAX_PLACES = 64


@dataclasses.dataclass(frozen=True)
class Glance:
    """What the two ends of a file tell."""

    found: Found
    size: int
    # Of the size, the first record and the last bytes.
    digest: str
    layout: Layout
    dynamic: bool


@dataclasses.dataclass(frozen=True, eq=False)
class IndexedFile:
    path: str
    source: Source | None
    digest: str
    records: int
    size: int
    block_offsets: Sequence[int]

    def read_from(self, number: int) -> Iterator[bytes]:
        """The verified payloads from record `number` on."""
        block, skipped = divmod(number, RECORDS_PER_BLOCK)
        payloads = record_files.read_records(self.path, self.block_offsets[block], number - skipped)
        return itertools.islice(payloads, skipped, None)

    def block_sizes(self) -> np.ndarray:
        return np.diff(np.array([*self.block_offsets, self.size], np.int64))


@contextlib.contextmanager
def naming_record(path: str, number: int) -> Iterator[None]:
    """Turns a parser's complaint into a refusal that says where."""
    try:
        yield
    except ValueError as error:
        raise Refused(
            f"Record {number} of {path} {error}. Leave the file out, or make it again."
        ) from None


def glance_at(found: Sequence[Found]) -> list[Glance]:
    """Refuses missing, empty and foreign files, and those whose size isn't the listed one."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return [glance for glance in pool.map(_glance, found) if glance]


def check_size(path: str, expected: int, authority: str) -> None:
    if not files.exists(path):
        raise Refused(f"{path} is missing, though {authority} lists it. {REMEDY}")
    size = files.size(path)
    if size != expected:
        state = "empty" if size == 0 else "truncated" if size < expected else "changed"
        raise Refused(
            f"{path} is {state}: it has {size:,} bytes, and {authority} says {expected:,}. {REMEDY}"
        )


def _glance(found: Found) -> Glance | None:
    """None for a shard that is meant to be empty."""
    if found.source and found.shard:
        check_size(found.path, found.shard.bytes, found.source.path)
        if not found.shard.records:
            return None
    size = files.size(found.path)
    if not size:
        raise Refused(f"{found.path} is empty. {REMEDY}")
    first = next(record_files.read_records(found.path))
    with files.open_read(found.path) as file:
        file.seek(max(0, size - _TAIL_BYTES))
        digest = hashlib.sha256(b"%d:%b%b" % (size, first, file.read())).hexdigest()
    dynamic = first.startswith(DYNAMIC_MAGIC)
    if dynamic:
        return Glance(found, size, digest, _dynamic_layout(found), dynamic)
    with naming_record(found.path, 0):
        return Glance(found, size, digest, layout_of(first), dynamic)


def _dynamic_layout(found: Found) -> Layout:
    if found.source is None:
        raise Refused(
            f"{found.path} holds dynamic records, which can't be read without the manifest that "
            "lists them. Keep their folder whole, under the same file names."
        )
    manifest = found.source.manifest
    return Layout(
        max_seq_length=manifest.max_seq_length,
        max_predictions_per_seq=manifest.max_predictions_per_seq,
        has_sentence_task=manifest.sentence_task != "none",
        has_token_boundary=True,
    )


def index_files(glances: Sequence[Glance], cache_dir: str | None) -> list[IndexedFile]:
    """Scans the files that neither a manifest nor the cache describes."""
    scans = _read_cache(cache_dir)
    unknown = {g.digest: g for g in glances if g.found.shard is None and g.digest not in scans}
    progress = Progress("Indexing records", sum(glance.size for glance in unknown.values()))
    for digest, glance in unknown.items():
        records, offsets = record_files.scan(glance.found.path, progress.advance)
        scans[digest] = Shard(digest, records, glance.size, offsets)
    indexed = [_indexed(glance, glance.found.shard or scans[glance.digest]) for glance in glances]
    if cache_dir and unknown:
        write_cache(indexed, cache_dir)
    return indexed


def _indexed(glance: Glance, shard: Shard) -> IndexedFile:
    path, source = glance.found.path, glance.found.source
    if source and len(shard.block_offsets) != -(-shard.records // RECORDS_PER_BLOCK):
        raise Refused(f"{source.path} is damaged where it describes {shard.name}. {REMEDY}")
    file = IndexedFile(path, source, glance.digest, shard.records, shard.bytes, shard.block_offsets)
    if source is None:
        # Files joined with `cat` can change their layout on the way.
        with naming_record(path, file.records - 1):
            last = layout_of(next(file.read_from(file.records - 1)))
            if differences := last.differences(glance.layout):
                raise ValueError(f"has {differences[0]}, but the first has {differences[1]}")
    return file


def write_cache(indexed: Sequence[IndexedFile], cache_dir: str) -> None:
    """Keeps a large scan, if the folder exists. Failing to costs only another scan."""
    scanned = [file for file in indexed if file.source is None]
    if sum(file.size for file in scanned) < _CACHE_FROM_BYTES or not files.is_dir(cache_dir):
        return
    scans = _read_cache(cache_dir)
    for file in scanned:
        scans[file.digest] = Shard(file.digest, file.records, file.size, list(file.block_offsets))
    content = {"format_version": _CACHE_VERSION, "files": [vars(each) for each in scans.values()]}
    with contextlib.suppress(OSError):
        files.write_json(os.path.join(cache_dir, CACHE_NAME), content)


def _read_cache(cache_dir: str | None) -> dict[str, Shard]:
    if not cache_dir:
        return {}
    try:
        content = files.read_versioned_json(os.path.join(cache_dir, CACHE_NAME), _CACHE_VERSION)
        return {entry["name"]: Shard(**entry) for entry in content["files"]}
    except (OSError, Refused, KeyError, TypeError):
        return {}


def locate(indexed: Sequence[IndexedFile], number: int) -> tuple[IndexedFile, int]:
    """With records numbered through all files, a record's file and its number in that file."""
    for file in indexed:
        if number < file.records:
            return file, number
        number -= file.records
    raise IndexError(number)


def sample(
    indexed: Sequence[IndexedFile], layout: Layout, count: int | None = None
) -> dict[str, np.ndarray]:
    """The features of up to `count` static records, spread evenly, in stored order."""
    total = sum(file.records for file in indexed)
    count = min(total, _SAMPLE_TOKENS // layout.max_seq_length if count is None else count)
    places = min(count, _MAX_PLACES)
    rows = [parse_static([], layout)]
    for place in range(places):
        first, end = place * count // places, (place + 1) * count // places
        rows += itertools.islice(_parsed_from(indexed, layout, first * total // count), end - first)
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _parsed_from(
    indexed: Sequence[IndexedFile], layout: Layout, start: int
) -> Iterator[dict[str, np.ndarray]]:
    while True:
        file, first = locate(indexed, start)
        for number, payload in enumerate(file.read_from(first), first):
            with naming_record(file.path, number):
                row = parse_static([payload], layout)
            yield row
        start += file.records - first

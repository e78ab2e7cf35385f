"""Writes a record file from its buckets, and a receipt by which a later run knows it is done."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from albert_tpu import files
from albert_tpu.data.examples.masking import masked_features
from albert_tpu.data.examples.rows import Rows, sorted_rows
from albert_tpu.data.manifest import FORMAT_VERSION, Shard
from albert_tpu.data.reading.record_files import write_records
from albert_tpu.data.statistics import RecordStatistics, target_budgets
from albert_tpu.data.writing.buckets import bucket_path
from albert_tpu.data.writing.example_protos import serialize_examples
from albert_tpu.data.writing.job import Job

_POSITIONS_PER_BATCH = 2**18


@dataclasses.dataclass(frozen=True)
class BucketPart:
    """The rows start..stop - 1, in order of key, of a bucket that has `rows`."""

    bucket: int
    rows: int
    start: int
    stop: int


@dataclasses.dataclass(frozen=True)
class ShardTask:
    split: str
    path: str
    receipt_path: str
    parts: list[BucketPart]

    @property
    def records(self) -> int:
        return sum(part.stop - part.start for part in self.parts)


def divide_evenly(buckets: range, bucket_rows: np.ndarray, shards: int) -> list[list[BucketPart]]:
    """The parts of each of `shards` files whose numbers of records differ by one at most."""
    edges = np.cumsum([0, *bucket_rows[buckets]]).tolist()
    divided = []
    for shard in range(shards):
        start, stop = edges[-1] * shard // shards, edges[-1] * (shard + 1) // shards
        parts = []
        for index in range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)):
            low, high = edges[index], edges[index + 1]
            if (first := max(start, low)) < (end := min(stop, high)):
                parts.append(BucketPart(buckets[index], high - low, first - low, end - low))
        divided.append(parts)
    return divided


def buckets_of(tasks: Iterable[ShardTask]) -> np.ndarray:
    return np.unique([part.bucket for task in tasks for part in task.parts])


def write_shard(
    job: Job, task: ShardTask, bucket_folder: str, map_in_order: Callable[..., Iterator[Any]] = map
) -> None:
    statistics = RecordStatistics(job.settings.max_seq_length, job.settings.target_width)

    def payloads() -> Iterator[list[bytes]]:
        rows = _batches(task, bucket_folder, _POSITIONS_PER_BATCH // job.settings.max_seq_length)
        for batch, counted in map_in_order(functools.partial(_render, job), rows):
            statistics.merge(counted)
            yield batch

    shard = write_records(task.path, payloads())
    receipt = {"shard": dataclasses.asdict(shard), "statistics": dataclasses.asdict(statistics)}
    files.write_json(task.receipt_path, {"format_version": FORMAT_VERSION, **receipt})


def read_receipt(task: ShardTask) -> tuple[Shard, RecordStatistics]:
    receipt = files.read_versioned_json(task.receipt_path, FORMAT_VERSION)
    return Shard(**receipt["shard"]), RecordStatistics(**receipt["statistics"])


def is_written(task: ShardTask) -> bool:
    return files.exists(task.receipt_path) and is_whole(task.path, read_receipt(task)[0])


def is_whole(path: str, shard: Shard) -> bool:
    return files.exists(path) and files.size(path) == shard.bytes


def _batches(task: ShardTask, bucket_folder: str, size: int) -> Iterator[Rows]:
    for part in task.parts:
        rows = sorted_rows(files.read_bytes(bucket_path(bucket_folder, part.bucket)), part.rows)
        for start in range(part.start, part.stop, size):
            yield rows[start : min(start + size, part.stop)]


def _render(job: Job, rows: Rows) -> tuple[list[bytes], RecordStatistics]:
    """The payloads of the rows' records, and their statistics."""
    settings, special = job.settings, job.vocabulary.special_ids
    statistics = RecordStatistics(settings.max_seq_length, settings.target_width)
    if settings.masking == "static":
        features = masked_features(rows, settings, job.vocabulary)
        statistics.add(features, mask_id=special["mask"], unk_id=special["unk"])
        data, starts, sizes = serialize_examples(features)
    else:
        tokens = np.minimum(rows.headers["tokens"].astype(np.int64), settings.max_text_tokens)
        lengths = tokens + settings.special_tokens
        budgets = target_budgets(lengths, settings.masked_lm_prob, settings.target_width)
        statistics.add_sizes(lengths, budgets)
        data, starts, sizes = rows.data, rows.payload_starts, rows.headers["size"]
    ranges = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
    return [data[start:end].tobytes() for start, end in ranges], statistics

"""Traces a bad batch, or a failure of the input, back to files and records."""

import bisect
import collections
import itertools
import re

from albert_tpu.data.manifest import RECORDS_PER_BLOCK
from albert_tpu.data.pipeline import order
from albert_tpu.data.reading.record_checks import verified_batches
from albert_tpu.data.reading.record_index import check_size, locate
from albert_tpu.data.record_set import RecordSet
from albert_tpu.errors import Refused
from albert_tpu.progress import Progress
from albert_tpu.runtime import tf

_MAX_NAMED_FILES = 3
_MAX_NAMED_RECORDS = 8
_MAX_TRACED_EXAMPLES = 4096
_MAX_SEARCHED_BYTES = 2**29
_PARSE_ERRORS = (tf.errors.InvalidArgumentError, UnicodeDecodeError)
_PARSE_FAILURE = re.compile("ParseExample|Could not parse example")


def record_numbers(records: RecordSet, *, seed: int, start: int, count: int) -> list[int]:
    """Which records the training examples from index `start` on are. Reads no file."""
    # A graph of its own works whether the caller is eager or inside an Estimator.
    with tf.Graph().as_default():
        examples = order.shuffled(records, seed, start, blank=True).take(count).batch(count)
        numbers, _ = examples.get_single_element()
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        with tf.compat.v1.Session(config=config) as session:
            return session.run(numbers).tolist()


def describe_examples(records: RecordSet, *, seed: int, start: int, count: int) -> str:
    """Names the files and record numbers of training examples, as in "records 3, 9 of a"."""
    by_path = collections.defaultdict(set)
    every_file, traced = records.files, min(count, _MAX_TRACED_EXAMPLES)
    for number in record_numbers(records, seed=seed, start=start, count=traced):
        file, number_in_file = locate(every_file, number)
        by_path[file.path].add(number_in_file)
    parts = []
    for path, numbers in sorted(by_path.items())[:_MAX_NAMED_FILES]:
        listed = ", ".join(map(str, sorted(numbers)[:_MAX_NAMED_RECORDS]))
        if len(numbers) > _MAX_NAMED_RECORDS:
            listed += f" and {len(numbers) - _MAX_NAMED_RECORDS} more"
        parts.append(f"record{'s' * (len(numbers) > 1)} {listed} of {path}")
    if len(by_path) > _MAX_NAMED_FILES:
        parts.append(f"records of {len(by_path) - _MAX_NAMED_FILES} more files")
    if traced < count:
        parts.append(f"{count - traced:,} later examples")
    return "; ".join(parts)


def explain_read_error(records: RecordSet, error: Exception) -> str | None:
    """What is wrong with which file, or None if the records aren't the cause.

    TensorFlow's own messages give a byte offset or a feature, but never the file. One that quotes
    a record's bytes fails to decode, and arrives as a UnicodeDecodeError.
    """
    message = repr(error) if isinstance(error, UnicodeDecodeError) else str(error)
    damage = re.search(r"(?:corrupted|truncated) record at (\d+)", message)
    try:
        if damage or isinstance(error, tf.errors.NotFoundError):
            for file in records.files:
                check_size(file.path, file.size, "the index made at the start")
        if damage:
            _check_blocks_at(records, int(damage[1]))
        elif isinstance(error, _PARSE_ERRORS) and _PARSE_FAILURE.search(message):
            _find_odd_record(records)
    except Refused as refusal:
        return str(refusal)
    return None


def _check_blocks_at(records: RecordSet, offset: int) -> None:
    for file in records.files:
        if offset < file.size:
            block = bisect.bisect_right(file.block_offsets, offset) - 1
            list(itertools.islice(file.read_from(block * RECORDS_PER_BLOCK), RECORDS_PER_BLOCK))


def _find_odd_record(records: RecordSet) -> None:
    size = sum(file.size for file in records.files)
    if size > _MAX_SEARCHED_BYTES:
        raise Refused("A record is unlike the rest. `albert-tpu inspect_data` will name it.")
    progress = Progress("Looking for a record that is unlike the rest", size)
    for file in records.files:
        for _ in verified_batches(records, file, None, progress):
            pass

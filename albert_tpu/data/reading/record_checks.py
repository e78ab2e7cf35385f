"""Reads a file through, and refuses the first record that training could not use."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from albert_tpu.data.manifest import RECORDS_PER_BLOCK
from albert_tpu.data.reading.record_files import FRAME_BYTES, REMEDY, read_records
from albert_tpu.data.reading.record_index import IndexedFile, naming_record
from albert_tpu.data.reading.record_parsing import (
    WEIGHTS,
    Layout,
    parse_dynamic,
    parse_static,
    text_tokens,
    unmasked_ids,
)
from albert_tpu.data.record_set import RecordSet
from albert_tpu.errors import Refused
from albert_tpu.progress import Progress


@dataclasses.dataclass(frozen=True)
class VerifiedBatch:
    payloads: list[bytes]
    # None for dynamic records.
    features: dict[str, np.ndarray] | None
    # The text's true ids, and for each a number that changes where the text is broken.
    ids: np.ndarray
    stretches: np.ndarray


def verified_batches(
    records: RecordSet, file: IndexedFile, vocab_size: int | None, progress: Progress
) -> Iterator[VerifiedBatch]:
    """One batch for each block of a file."""
    stream = read_records(file.path)
    vocab_size = records.vocabulary.size if records.vocabulary else vocab_size
    verify = _verify_dynamic if records.masking == "dynamic" else _verify_static
    offsets, count = [0], 0
    while payloads := list(itertools.islice(stream, RECORDS_PER_BLOCK)):
        try:
            yield verify(payloads, records.layout, vocab_size or 2**31)
        except ValueError:
            for number, payload in enumerate(payloads, count):
                with naming_record(file.path, number):
                    verify([payload], records.layout, vocab_size or 2**31)
            raise
        count += len(payloads)
        offsets.append(offsets[-1] + sum(map(len, payloads)) + FRAME_BYTES * len(payloads))
        progress.advance(offsets[-1] - offsets[-2])
    index = file.source.path if file.source else "its index"
    if count != file.records:
        raise Refused(
            f"{file.path} has {count:,} records, and {index} says {file.records:,}. {REMEDY}"
        )
    if offsets[:-1] != list(file.block_offsets):
        raise Refused(f"The records of {file.path} don't start where {index} says. {REMEDY}")


def _verify_static(payloads: list[bytes], layout: Layout, vocab_size: int) -> VerifiedBatch:
    batch = parse_static(payloads, layout)
    limits = {"input_ids": vocab_size, "masked_lm_ids": vocab_size}
    limits["masked_lm_positions"] = layout.max_seq_length
    for name, values in batch.items():
        if name != WEIGHTS:
            _check_range(name, values, limits.get(name, 2))
    if not (np.isfinite(batch[WEIGHTS]) & (batch[WEIGHTS] >= 0)).all():
        raise ValueError(f"has a value of {WEIGHTS} that is negative or not finite")
    real = np.take_along_axis(batch["input_mask"], batch["masked_lm_positions"], axis=1)
    if ((batch[WEIGHTS] > 0) & (real == 0)).any():
        raise ValueError("has a target in its padding")
    is_text = text_tokens(batch)
    stretches = np.cumsum(~is_text).reshape(is_text.shape)
    return VerifiedBatch(payloads, batch, unmasked_ids(batch)[is_text], stretches[is_text])


def _verify_dynamic(payloads: list[bytes], layout: Layout, vocab_size: int) -> VerifiedBatch:
    length, paired = layout.max_seq_length, layout.has_sentence_task
    longest = 2 * (length - 3) if paired else length - 2
    parsed = [parse_dynamic(payload, vocab_size) for payload in payloads]
    for cuts, ids in parsed:
        tokens = len(ids)
        if not 1 <= tokens <= longest:
            raise ValueError(f"has {tokens} tokens, where 1 to {longest} are possible")
        places = [0, *cuts.tolist(), tokens]
        if (len(places) > 2) != paired or any(a >= b for a, b in itertools.pairwise(places)):
            raise ValueError(f"has cuts that don't suit its {tokens} tokens and its sentence task")
    ids = np.concatenate([ids for _, ids in parsed])
    _check_range("its ids", ids, vocab_size)
    stretches = np.repeat(np.arange(len(parsed)), [len(ids) for _, ids in parsed])
    return VerifiedBatch(payloads, None, ids, stretches)


def _check_range(name: str, values: np.ndarray, limit: int) -> None:
    for extreme in (int(values.min()), int(values.max())):
        if not 0 <= extreme < limit:
            raise ValueError(f"has {extreme} in {name}, where values must be 0 to {limit - 1}")

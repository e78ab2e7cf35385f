"""Rows: unmasked examples as bytes, the form in which they are shuffled.

A row is a HEADER and then a dynamic record's payload (see docs/records.md). A pair that will be
masked at once has a single cut, between its segments.
"""

import dataclasses

import numpy as np

from albert_tpu.data.compiled import kernel
from albert_tpu.data.examples.instances import LABEL, list_cuts, text_lengths
from albert_tpu.data.examples.token_blocks import SENTENCE, TokenBlock
from albert_tpu.data.reading.record_parsing import DYNAMIC_HEADER, DYNAMIC_MAGIC, id_bytes
from albert_tpu.data.settings import ExampleSettings

HEADER = np.dtype([("size", "<u4"), ("key", "<u8"), ("label", "u1"), ("tokens", "<u2")])
_HEADER_BYTES = HEADER.itemsize
_MAGIC = int.from_bytes(DYNAMIC_MAGIC, "little")
PAYLOAD_PREFIX_BYTES = DYNAMIC_HEADER.size
# Every word start of a lone sentence would take nearly as much room as its ids.
_MAX_WORD_CUTS = 4


@dataclasses.dataclass(frozen=True)
class Rows:
    data: np.ndarray  # uint8
    payload_starts: np.ndarray  # int64 [rows], into data
    headers: np.ndarray  # HEADER [rows]

    def __len__(self) -> int:
        return len(self.headers)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Rows":
        return Rows(self.data, self.payload_starts[chosen], self.headers[chosen])


def row_bytes(rows: float, tokens: float, vocab_size: int) -> float:
    """About the size of this many rows, holding this many tokens in all."""
    per_row, per_token = _HEADER_BYTES + PAYLOAD_PREFIX_BYTES + 2, id_bytes(vocab_size) + 0.2
    return rows * per_row + tokens * per_token


def pack_rows(
    block: TokenBlock,
    instances: np.ndarray,
    keys: np.ndarray,
    settings: ExampleSettings,
    vocab_size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' bytes, and their offsets [rows + 1] in them."""
    lengths, width = text_lengths(instances), id_bytes(vocab_size)
    most = len(keys) * (_HEADER_BYTES + PAYLOAD_PREFIX_BYTES + 1) + lengths.sum() * (width + 3)
    data, offsets = np.empty(most, np.uint8), np.zeros(len(keys) + 1, np.int64)
    limit = settings.max_text_tokens
    all_cuts = settings.masking == "dynamic" and settings.sentence_order
    cuts = np.empty(2 * limit, np.int64)
    _pack(block.ids, block.breaks, instances, all_cuts, limit, width, cuts, data, offsets)
    headers = np.empty(len(keys), HEADER)
    headers["size"], headers["key"] = np.diff(offsets) - _HEADER_BYTES, keys
    headers["label"], headers["tokens"] = instances[:, LABEL], lengths
    data[_header_positions(offsets[:-1])] = headers.view(np.uint8)
    return data[: offsets[-1]], offsets


def sorted_rows(content: bytes, count: int) -> Rows:
    """The `count` rows in `content`, in the order of their keys."""
    data, offsets = np.frombuffer(content, np.uint8), np.empty(count, np.int64)
    if _find_rows(data, offsets) != len(data):
        raise OSError("A temporary file was changed while the records were being made")
    rows = Rows(data, offsets + _HEADER_BYTES, data[_header_positions(offsets)].view(HEADER))
    return rows[np.argsort(rows.headers["key"])]


def _header_positions(offsets: np.ndarray) -> np.ndarray:
    return (offsets[:, None] + np.arange(_HEADER_BYTES)).ravel()


@kernel
def _find_rows(data: np.ndarray, offsets: np.ndarray) -> int:
    at = 0
    for index in range(len(offsets)):
        if at + _HEADER_BYTES > len(data):
            return -1
        offsets[index] = at
        at += _HEADER_BYTES + read_uint16(data, at) + (read_uint16(data, at + 2) << 16)
    return at


@kernel
def read_uint16(data: np.ndarray, at: int) -> int:
    return np.int64(data[at]) | np.int64(data[at + 1]) << 8  # type: ignore[return-value]


@kernel
def _write_uint16(data: np.ndarray, at: int, value: int) -> int:
    data[at], data[at + 1] = value & 0xFF, value >> 8 & 0xFF
    return at + 2


@kernel
def _pack(
    ids: np.ndarray,
    breaks: np.ndarray,
    instances: np.ndarray,
    all_cuts: bool,
    limit: int,
    width: int,
    cuts: np.ndarray,
    data: np.ndarray,
    offsets: np.ndarray,
) -> None:
    for index in range(len(instances)):
        row = instances[index]
        first = row[1] - row[0]
        tokens = first + row[3] - row[2]
        cuts[0] = row[1]
        found = kept = 1 if tokens > first else 0
        if all_cuts:
            found = kept = list_cuts(breaks, row[0], row[1], limit, cuts)
            if breaks[cuts[0]] != SENTENCE:
                kept = min(found, _MAX_WORD_CUTS)
        at = offsets[index] + _HEADER_BYTES
        for value in (_MAGIC, tokens, kept):
            at = _write_uint16(data, at, value)
        for choice in range(kept):
            at = _write_uint16(data, at, cuts[(2 * choice + 1) * found // (2 * kept)] - row[0])
        bits_at, bits = at + tokens * width, 0
        for position in range(tokens):
            source = row[0] + position if position < first else row[2] + position - first
            token = np.int64(ids[source])
            at = _write_uint16(data, at, token)  # type: ignore[arg-type]
            if width == 4:
                at = _write_uint16(data, at, token >> 16)  # type: ignore[arg-type]
            bits = (bits if position & 7 else 0) | (breaks[source] != 0) << (position & 7)
            data[bits_at + (position >> 3)] = bits
        offsets[index + 1] = bits_at + (tokens + 7) // 8

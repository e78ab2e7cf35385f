"""Reads and writes the parts of a SentencePiece model that its Python API doesn't show.

Its protobuf classes don't import beside TensorFlow 2.15, so this handles the wire format.
"""

import enum
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Field numbers: of the model, of its trainer's settings and of its normaliser's.
_PIECE, _TRAINER, _NORMALIZER, _SELF_TEST = 1, 2, 3, 4
_MODEL_TYPE, _BYTE_FALLBACK = 3, 35
_NAME, _CHARACTER_MAP, _DUMMY_PREFIX = 1, 2, 3
# Wire types.
_NUMBER, _BYTES, _FLOAT = 0, 2, 5
_FIXED_SIZES = {1: 8, _FLOAT: 4}
# Multiples of this add up exactly in float32, over a text's first thousand pieces and more.
SCORE_STEP = 2**-10


class PieceType(enum.IntEnum):
    NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)


class Piece(NamedTuple):
    text: str
    score: float
    type: PieceType = PieceType.NORMAL


class ModelProto:
    """Takes bytes that SentencePiece has already accepted."""

    def __init__(self, model: bytes) -> None:
        self._fields = list(_fields(model))
        self.pieces = [_piece(value) for number, value in self._fields if number == _PIECE]
        trainer, normalizer = self._merged(_TRAINER), self._merged(_NORMALIZER)
        self.is_unigram = trainer.get(_MODEL_TYPE, b"\1") == b"\1"
        self.has_dummy_prefix = normalizer.get(_DUMMY_PREFIX, b"\1") == b"\1"
        self.character_map = normalizer.get(_CHARACTER_MAP, b"")
        self.normalizer_name = normalizer.get(_NAME, b"").decode(errors="replace")

    def _merged(self, wanted: int) -> dict[int, bytes]:
        return dict(_fields(b"".join(value for number, value in self._fields if number == wanted)))

    def with_pieces(self, more: Iterable[Piece]) -> bytes:
        """The self-test is left out, since it holds texts as the old pieces split them."""
        rest = (_field(n, value) for n, value in self._fields if n not in (_PIECE, _SELF_TEST))
        return b"".join([*map(_piece_field, [*self.pieces, *more]), *rest])


def with_exact_scores(model: bytes) -> bytes:
    """Otherwise rounding chooses between 1|11 and 11|1, and differently in each library."""
    proto = ModelProto(model)
    proto.pieces = [
        piece._replace(score=round(piece.score / SCORE_STEP) * SCORE_STEP) for piece in proto.pieces
    ]
    return proto.with_pieces([])


def unigram_model(pieces: list[Piece], character_map: bytes, normalizer_name: str) -> bytes:
    has_bytes = any(piece.type == PieceType.BYTE for piece in pieces)
    trainer = _varint(_BYTE_FALLBACK << 3 | _NUMBER) + _varint(has_bytes)
    normalizer = _field(_NAME, normalizer_name.encode()) + _field(_CHARACTER_MAP, character_map)
    settings = _field(_TRAINER, trainer) + _field(_NORMALIZER, normalizer)
    return b"".join(map(_piece_field, pieces)) + settings


def _piece(message: bytes) -> Piece:
    fields = dict(_fields(message))
    [score] = struct.unpack("<f", fields.get(2, bytes(4)))
    return Piece(fields[1].decode(), score, PieceType(fields.get(3, b"\1")[0]))


def _piece_field(piece: Piece) -> bytes:
    score = _varint(2 << 3 | _FLOAT) + struct.pack("<f", piece.score)
    kind = _varint(3 << 3 | _NUMBER) + _varint(piece.type)
    return _field(_PIECE, _field(1, piece.text.encode()) + score + kind)


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's number and bytes. A whole number stays encoded."""
    at = 0
    while at < len(message):
        tag, start = _read_varint(message, at)
        if tag & 7 == _NUMBER:
            _, at = _read_varint(message, start)
        elif tag & 7 == _BYTES:
            length, start = _read_varint(message, start)
            at = start + length
        else:
            at = start + _FIXED_SIZES[tag & 7]
        yield tag >> 3, message[start:at]


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while message[at] & 0x80:
        value |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | message[at] << shift, at + 1


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | _BYTES) + _varint(len(content)) + content

"""Reads and writes the parts of a SentencePiece model that its Python API doesn't show.

Its own protobuf classes need a later protobuf than TensorFlow 2.15 allows, so the few fields that
matter here are declared again. protobuf carries the others along unread.
"""

import enum
import functools
from collections.abc import Iterable
from typing import NamedTuple

from google.protobuf import descriptor_pb2, message_factory, text_format

_SCHEMA = """
name: "sentencepiece_in_part.proto"
message_type {
  name: "Piece"
  field { number: 1 name: "text" type: TYPE_STRING }
  field { number: 2 name: "score" type: TYPE_FLOAT }
  field { number: 3 name: "type" type: TYPE_INT32 default_value: "1" }
}
message_type {
  name: "Trainer"
  field { number: 3 name: "model_type" type: TYPE_INT32 default_value: "1" }
  field { number: 35 name: "byte_fallback" type: TYPE_BOOL }
}
message_type {
  name: "Normalizer"
  field { number: 1 name: "name" type: TYPE_BYTES }
  field { number: 2 name: "character_map" type: TYPE_BYTES }
  field { number: 3 name: "add_dummy_prefix" type: TYPE_BOOL default_value: "true" }
}
message_type {
  name: "Model"
  field { number: 1 name: "pieces" type: TYPE_MESSAGE type_name: ".Piece" label: LABEL_REPEATED }
  field { number: 2 name: "trainer" type: TYPE_MESSAGE type_name: ".Trainer" }
  field { number: 3 name: "normalizer" type: TYPE_MESSAGE type_name: ".Normalizer" }
  field { number: 4 name: "self_test" type: TYPE_BYTES }
}
"""
_MESSAGES = message_factory.GetMessages(
    [text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())]
)
_UNIGRAM = 1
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
        self._model = _MESSAGES["Model"].FromString(model)
        self.is_unigram: bool = self._model.trainer.model_type == _UNIGRAM
        self.has_dummy_prefix: bool = self._model.normalizer.add_dummy_prefix
        self.character_map: bytes = self._model.normalizer.character_map
        self.normalizer_name: str = self._model.normalizer.name.decode(errors="replace")

    @functools.cached_property
    def pieces(self) -> list[Piece]:
        return [Piece(each.text, each.score, PieceType(each.type)) for each in self._model.pieces]


def with_pieces(model: bytes, pieces: Iterable[Piece]) -> bytes:
    """The model with these pieces in place of its own."""
    message = _MESSAGES["Model"].FromString(model)
    # The self-test holds texts as the old pieces split them.
    message.ClearField("self_test")
    message.ClearField("pieces")
    for piece in pieces:
        message.pieces.add(**piece._asdict())
    return message.SerializeToString()


def without_dummy_prefix(model: bytes) -> bytes:
    """The model, no longer taking the start of a text for the start of a word."""
    message = _MESSAGES["Model"].FromString(model)
    message.ClearField("self_test")
    message.normalizer.add_dummy_prefix = False
    return message.SerializeToString()


def with_exact_scores(model: bytes) -> bytes:
    """Otherwise rounding chooses between 1|11 and 11|1, and differently in each library."""
    pieces = ModelProto(model).pieces
    exact = (each._replace(score=round(each.score / SCORE_STEP) * SCORE_STEP) for each in pieces)
    return with_pieces(model, exact)


def unigram_model(pieces: list[Piece], character_map: bytes, normalizer_name: str) -> bytes:
    return _MESSAGES["Model"](
        pieces=[piece._asdict() for piece in pieces],
        trainer={"byte_fallback": any(piece.type == PieceType.BYTE for piece in pieces)},
        normalizer={"name": normalizer_name.encode(), "character_map": character_map},
    ).SerializeToString()


def named_normalizer(spec: bytes, name: str) -> bytes:
    message = _MESSAGES["Normalizer"].FromString(spec)
    message.name = name.encode()
    return message.SerializeToString()

"""Turns payloads into NumPy arrays, without TensorFlow. A malformed one raises ValueError."""

import dataclasses
import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

DYNAMIC_MAGIC = b"DM"
# The magic, the number of tokens and the number of cuts.
DYNAMIC_HEADER = struct.Struct("<2sHH")
WEIGHTS = "masked_lm_weights"


@dataclasses.dataclass(frozen=True)
class Layout:
    """The widths of static records, and which of the optional features they have."""

    max_seq_length: int
    max_predictions_per_seq: int
    has_sentence_task: bool
    has_token_boundary: bool

    def widths(self) -> dict[str, int]:
        """By feature. All are int64 but the weights, which are float32."""
        tokens = ["input_ids", "input_mask", "segment_ids"]
        tokens += ["token_boundary"] if self.has_token_boundary else []
        targets = ["masked_lm_positions", "masked_lm_ids", WEIGHTS]
        return {
            **dict.fromkeys(tokens, self.max_seq_length),
            **dict.fromkeys(targets, self.max_predictions_per_seq),
            **({"next_sentence_labels": 1} if self.has_sentence_task else {}),
        }

    def differences(self, other: "Layout") -> tuple[str, str] | None:
        """How each differs from the other, in words, where they can't be read together."""
        for flag in ("max_seq_length", "max_predictions_per_seq"):
            if getattr(self, flag) != getattr(other, flag):
                return f"{flag} {getattr(self, flag)}", f"{flag} {getattr(other, flag)}"
        if self.has_sentence_task != other.has_sentence_task:
            words = {True: "sentence labels", False: "no sentence labels"}
            return words[self.has_sentence_task], words[other.has_sentence_task]
        return None


def id_bytes(vocab_size: int) -> int:
    """The size of an id in a dynamic record."""
    return 2 if vocab_size <= 2**16 else 4


def layout_of(payload: bytes) -> Layout:
    features = _features(payload)
    for name in ("input_ids", "masked_lm_positions"):
        if name not in features or not _values(features, name):
            raise ValueError(f"has no {name}, so it is not a pretraining record")
    layout = Layout(
        max_seq_length=len(_values(features, "input_ids")),
        max_predictions_per_seq=len(_values(features, "masked_lm_positions")),
        has_sentence_task="next_sentence_labels" in features,
        has_token_boundary="token_boundary" in features,
    )
    parse_static([payload], layout)
    return layout


def parse_static(payloads: Sequence[bytes], layout: Layout) -> dict[str, np.ndarray]:
    examples = [_features(payload) for payload in payloads]
    batch = {}
    for name, width in layout.widths().items():
        for features in examples:
            if len(values := _values(features, name)) != width:
                raise ValueError(f"has {len(values)} values of {name}, not {width}")
        if name == WEIGHTS:
            weights = [_values(features, name)[:] for features in examples]
            batch[name] = np.array(weights, np.float32).reshape(-1, width)
        else:
            # Written out, a list is a tag, a size and its values, all varints. NumPy decodes
            # those several times faster than Python can take the values one by one.
            packed = b"".join(features[name].integers.SerializeToString() for features in examples)
            batch[name] = _varints(packed).reshape(-1, 2 + width)[:, 2:]
    return batch


def parse_dynamic(payload: bytes, vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
    """The record's cuts and ids."""
    if len(payload) < DYNAMIC_HEADER.size or not payload.startswith(DYNAMIC_MAGIC):
        raise ValueError("is not a dynamic record")
    _, tokens, cuts = DYNAMIC_HEADER.unpack_from(payload)
    ids_offset = DYNAMIC_HEADER.size + 2 * cuts
    expected = ids_offset + tokens * id_bytes(vocab_size) + (tokens + 7) // 8
    if len(payload) != expected:
        raise ValueError(f"has {len(payload)} bytes, where its header implies {expected}")
    return (
        np.frombuffer(payload, "<u2", cuts, DYNAMIC_HEADER.size),
        np.frombuffer(payload, f"<u{id_bytes(vocab_size)}", tokens, ids_offset),
    )


def unmasked_ids(batch: dict[str, np.ndarray]) -> np.ndarray:
    """The input ids of static records, with each target's true id put back."""
    ids = batch["input_ids"].copy()
    positions = batch["masked_lm_positions"]
    rows, columns = np.nonzero((batch[WEIGHTS] > 0) & (positions < ids.shape[1]))
    ids[rows, positions[rows, columns]] = batch["masked_lm_ids"][rows, columns]
    return ids


def text_tokens(batch: dict[str, np.ndarray]) -> np.ndarray:
    """Where static records hold text: not [CLS], the [SEP] that ends a segment, or padding."""
    parts = np.where(batch["input_mask"] > 0, batch["segment_ids"], -1)
    is_text = (parts >= 0) & (parts == np.pad(parts[:, 1:], [(0, 0), (0, 1)], constant_values=-1))
    is_text[:, 0] = False
    return is_text


def _varints(packed: bytes) -> np.ndarray:
    """Each has 7 bits a byte, lowest first, and a high bit on all but its last byte."""
    data = np.frombuffer(packed, np.uint8)
    last = np.flatnonzero(data < 128)
    values = data[last].astype(np.int64)
    longer, back = np.flatnonzero(data[last - 1] >= 128), 1
    while len(longer):
        values[longer] = values[longer] << 7 | data[last[longer] - back] & 127
        back += 1
        longer = longer[data[last[longer] - back] >= 128]
    return values


def _features(payload: bytes) -> dict[str, Any]:
    try:
        example = _example_class().FromString(payload)
    except message.DecodeError:
        raise ValueError("is not a tf.train.Example") from None
    return {entry.name: entry.feature for entry in example.features.entries}


def _values(features: dict[str, Any], name: str) -> Any:
    if name not in features:
        return []
    return (features[name].floats if name == WEIGHTS else features[name].integers).values


@functools.cache
def _example_class() -> Any:
    """The part of tf.train.Example that we read. Importing the real class starts TensorFlow."""
    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    schema: dict[str, list[tuple[str, int, Any, Any]]] = {
        "Example": [("features", 1, one, "Features")],
        "Features": [("entries", 1, many, "Entry")],
        "Entry": [("name", 1, one, field.TYPE_STRING), ("feature", 2, one, "Feature")],
        "Feature": [("floats", 2, one, "Floats"), ("integers", 3, one, "Integers")],
        "Floats": [("values", 1, many, field.TYPE_FLOAT)],
        "Integers": [("values", 1, many, field.TYPE_INT64)],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message_name, fields in schema.items():
        message_type = file.message_type.add(name=message_name)
        for name, number, label, kind in fields:
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message_type.field.add(name=name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))

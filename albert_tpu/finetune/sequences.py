"""Many texts as ids, and their joining into a model's sequences.

Shapes: N examples, C sequences in each (the options of a multiple choice, otherwise 1).
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from albert_tpu.errors import Refused
from albert_tpu.model.config import AlbertConfig
from albert_tpu.progress import Progress, log
from albert_tpu.text.vocabulary import SpecialIds, Tokenizer

Array = npt.NDArray[Any]
# In place of a label, for an example or a piece that has none.
NO_LABEL = -1
SPAN_TARGETS = ("start_positions", "end_positions", "is_impossible")
# A pod gets the examples inside its graph, which is one protocol buffer of at most 2 GB.
MAX_PIECES = 400 * 10**6
# An example's number travels as a float32.
MAX_EXAMPLES = 2**24
_TEXTS_AT_ONCE = 2048


@dataclasses.dataclass(frozen=True)
class Encoded:
    # All the sequences end to end, special tokens included.
    ids: Array
    # [N, C]: each sequence's length, and that of its segment 0.
    lengths: Array
    first_lengths: Array
    # Each is [N]: SPAN_TARGETS, or label_ids, which are floats for regression. For tagging,
    # label_ids is shaped like `ids`. Empty without labels.
    targets: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.lengths)

    def check_fits(self, config: AlbertConfig) -> None:
        if len(self) > MAX_EXAMPLES or len(self.ids) > MAX_PIECES:
            raise Refused(
                f"A file has {len(self):,} examples and {len(self.ids):,} pieces, and the limits "
                f"are {MAX_EXAMPLES:,} and {MAX_PIECES:,}. Use a part of it."
            )
        if config.type_vocab_size < 2 and (self.first_lengths < self.lengths).any():
            raise Refused(
                "This task has pairs of texts, but the model has type_vocab_size 1 and can't tell "
                "two segments apart. Use another model."
            )


@dataclasses.dataclass(frozen=True)
class Pieces:
    """Text i is ids[starts[i] : starts[i] + lengths[i]]."""

    ids: Array
    starts: Array
    lengths: Array

    @classmethod
    def of(cls, texts: Sequence[str], tokenizer: Tokenizer) -> "Pieces":
        """A text that repeats is tokenised and stored once."""
        numbers: dict[str, int] = {}
        order = [numbers.setdefault(text, len(numbers)) for text in texts]
        distinct = list(numbers)
        progress = Progress("Tokenising", len(distinct))
        batches = []
        for start in range(0, len(distinct) or 1, _TEXTS_AT_ONCE):
            batches.append(tokenizer.encode_batch(distinct[start : start + _TEXTS_AT_ONCE]))
            progress.advance(_TEXTS_AT_ONCE)
        ids, lengths = map(np.concatenate, zip(*batches, strict=True))
        return cls(ids, (np.cumsum(lengths) - lengths)[order], lengths[order])

    def first(self, counts: Array | int) -> "Pieces":
        return Pieces(self.ids, self.starts, np.minimum(self.lengths, counts))

    def last(self, counts: Array | int) -> "Pieces":
        kept = np.minimum(self.lengths, counts)
        return Pieces(self.ids, self.starts + self.lengths - kept, kept)

    def copy_to(self, target: Array, places: Array) -> None:
        spans = zip(places.tolist(), self.starts.tolist(), self.lengths.tolist(), strict=True)
        for place, start, length in spans:
            if length:
                target[place : place + length] = self.ids[start : start + length]


def room_for_text(max_seq_length: int, segments: int) -> int:
    """The pieces that fit beside [CLS] and each segment's [SEP]."""
    if max_seq_length <= 2 * segments:
        raise Refused(f"--max_seq_length is {max_seq_length}, which leaves no room. Raise it.")
    return max_seq_length - 1 - segments


def joined(
    first: Pieces,
    second: Pieces,
    special: SpecialIds,
    targets: Mapping[str, Array],
    choices: int = 1,
) -> Encoded:
    """[CLS] first [SEP], and then second [SEP] unless that is empty."""
    first_lengths = first.lengths + 2
    lengths = first_lengths + second.lengths + (second.lengths > 0)
    starts = np.cumsum(lengths) - lengths
    ids = np.full(lengths.sum(), special.sep, np.int32)
    ids[starts] = special.cls
    first.copy_to(ids, starts + 1)
    second.copy_to(ids, starts + first_lengths)
    return Encoded(
        ids,
        lengths.astype(np.int32).reshape(-1, choices),
        first_lengths.astype(np.int32).reshape(-1, choices),
        targets,
    )


def log_cuts(is_cut: Array, sources: Sequence[str], max_seq_length: int) -> None:
    if is_cut.any():
        log.info(
            f"{is_cut.sum():,} of {len(is_cut):,} examples were cut to fit "
            f"--max_seq_length={max_seq_length}, first {sources[int(is_cut.argmax())]}."
        )

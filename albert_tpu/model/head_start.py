"""Carries the weights that have a row for each piece over to a new vocabulary."""

import functools
from typing import Any

import numpy as np
import numpy.typing as npt

from albert_tpu.model import weights as names
from albert_tpu.model.initial_weights import generator_for
from albert_tpu.model.weights import Arrays
from albert_tpu.progress import log
from albert_tpu.text.piece_mapping import Part, map_pieces
from albert_tpu.text.vocabulary import Tokenizer

# The old head is far too sure of itself in a new language. On Turkish it did best at 0.3 to 0.5.
_CONFIDENCE = 0.4


def carried_embeddings(
    table: npt.NDArray[Any], old: Tokenizer, new: Tokenizer, rows: int
) -> npt.NDArray[np.float32]:
    """[rows, E]. Each piece is the mean of its parts, left as short as a mean is.

    Text that the old vocabulary lacks gets a random row, the same wherever it is a part. So pieces
    in an unknown script differ, and are as alike as their spellings.
    """
    table, parts = table[: old.vocab_size], map_pieces(old, new)
    _describe(parts)
    mean, deviation = table.mean(axis=0), table.std(axis=0)

    @functools.cache
    def row_of(part: Part) -> npt.NDArray[Any]:
        if isinstance(part, int):
            return np.asarray(table[part])
        return np.asarray(generator_for(0, part).normal(mean, deviation))

    carried = np.tile(mean, (rows, 1))
    carried[: new.vocab_size] = [np.mean([*map(row_of, each)], axis=0) for each in parts]
    return carried.astype(np.float32)


def head_for_new_text(loaded: Arrays, log_frequencies: npt.NDArray[np.float32]) -> Arrays:
    """The masked-LM weights that change: it starts near a guess by the new text's frequencies."""
    norm = (f"{names.MASKED_LM_NORM}/{part}" for part in ("gamma", "beta"))
    softened = {name: loaded[name] * np.float32(_CONFIDENCE) for name in norm if name in loaded}
    return softened | {names.MASKED_LM_BIAS: log_frequencies}


def _describe(parts: list[list[Part]]) -> None:
    lacking = sum(any(isinstance(part, str) for part in each) for each in parts)
    shared = sum(len(each) == 1 and isinstance(each[0], int) for each in parts)
    log.info(
        f"The vocabulary is new to this model. Of its {len(parts):,} pieces, {shared:,} keep an "
        f"old row, {len(parts) - shared - lacking:,} start as the mean of their old pieces, and "
        f"{lacking:,} have characters that the old vocabulary lacks, which start at random."
    )

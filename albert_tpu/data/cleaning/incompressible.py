"""Finds passages that take many pieces for their characters: markup, tables, other scripts."""

import re
from collections.abc import Callable

import numpy as np

from albert_tpu.data.examples.token_blocks import BlockInfo, TokenBlock, TokenStore
from albert_tpu.data.writing.threads import Threads
from albert_tpu.progress import log
from albert_tpu.text.tokenizer import Tokenizer

# Long enough that a few rare names don't decide, and short enough to find a table in a book.
PASSAGE_TOKENS = 256
# Rates are counted in steps, so that their median takes fixed memory.
_STEPS = 10_000
# A lone space before each character gives this rate.
_HIGHEST_RATE = 2
_BYTE_PIECE = re.compile("<0x[0-9A-F]{2}>")


def find_incompressible(
    store: TokenStore,
    blocks: list[BlockInfo],
    tokenizer: Tokenizer,
    multiple: float,
    threads: Threads,
) -> Callable[[TokenBlock, int], np.ndarray]:
    """Passages whose pieces a character are over `multiple` times the median character's."""
    piece_characters = _piece_characters(tokenizer)

    def measure(info: BlockInfo) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _passages(store.load(info), piece_characters)

    characters_at_rate = np.zeros(_HIGHEST_RATE * _STEPS + 1, np.int64)
    for _, characters, rates in threads.stage("Measuring pieces a character", measure, blocks):
        np.add.at(characters_at_rate, rates, characters)
    up_to_rate = np.cumsum(characters_at_rate)
    typical = int(np.searchsorted(up_to_rate, up_to_rate[-1] / 2))
    log.info(
        f"The text typically takes {typical / _STEPS:.3f} pieces a character. Passages over "
        f"{multiple * typical / _STEPS:.3f} are dropped."
    )

    def unwanted(block: TokenBlock, first_token: int) -> np.ndarray:
        tokens, _, rates = _passages(block, piece_characters)
        return np.repeat(rates > multiple * typical, tokens)

    return unwanted


def _piece_characters(tokenizer: Tokenizer) -> np.ndarray:
    """What each piece spells, without spaces, which WordPiece doesn't record.

    An unknown token counts as one character, or a run of another script would look well compressed.
    """
    lengths = [
        1 if _BYTE_PIECE.fullmatch(piece) else len((piece.removeprefix("##") or piece).strip("▁"))
        for piece in tokenizer.pieces
    ]
    lengths[tokenizer.special.unk] = 1
    return np.array(lengths, np.int64)


def _passages(
    block: TokenBlock, piece_characters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each passage's tokens, characters and rate in steps.

    A document is cut into equal stretches of PASSAGE_TOKENS or more, and a passage is the sentences
    whose middles lie in one.
    """
    sentences, documents = block.sentence_offsets, block.document_offsets
    middles = (sentences[:-1] + sentences[1:]) // 2
    document = np.searchsorted(documents, middles, "right") - 1
    first, length = documents[document], np.diff(documents)[document]
    stretch = (middles - first) * np.maximum(length // PASSAGE_TOKENS, 1) // length
    starts = sentences[np.unique(first + stretch, return_index=True)[1]]
    tokens = np.diff(starts, append=len(block.ids))
    characters = np.maximum(np.add.reduceat(piece_characters[block.ids], starts), 1)
    return tokens, characters, np.minimum(tokens * _STEPS // characters, _HIGHEST_RATE * _STEPS)

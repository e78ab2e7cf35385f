"""Spells each piece of a new vocabulary in the pieces of an old one, of either kind."""

import dataclasses
import functools
import itertools
import re
from typing import NamedTuple

from albert_tpu.text.sentence_piece import WORD_MARKER, SentencePieceTokenizer
from albert_tpu.text.vocabulary import Tokenizer
from albert_tpu.text.word_piece import CONTINUATION, WordPieceTokenizer, is_a_word_alone

# An old id, or text for which the old vocabulary has none.
Part = int | str

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# Such as [unused1], <s> and the bytes. They are names, and spell nothing.
_RESERVED = re.compile(r"\[\w{2,}\]|</?\w+>")


class _Spelling(NamedTuple):
    text: str
    starts_word: bool


def map_pieces(old: Tokenizer, new: Tokenizer) -> list[list[Part]]:
    """The parts of each new piece, by its id. One that both vocabularies have is one old id."""
    speller = _Speller(old)
    parts = [speller.parts(_spelling(new, piece)) for piece in new.pieces]
    for new_id, old_id in zip(*map(dataclasses.astuple, (new.special, old.special)), strict=True):
        parts[new_id] = [old_id]
    return parts


def _spelling(vocabulary: Tokenizer, piece: str) -> _Spelling:
    if _RESERVED.fullmatch(piece):
        return _Spelling(piece, starts_word=False)
    if not isinstance(vocabulary, WordPieceTokenizer):
        text = piece.removeprefix(WORD_MARKER)
        return _Spelling(text.replace(WORD_MARKER, " "), starts_word=text != piece)
    if piece.startswith(CONTINUATION) and piece != CONTINUATION:
        return _Spelling(piece.removeprefix(CONTINUATION), starts_word=False)
    # WordPiece keeps no trace of a space before a comma or an ideograph, and mostly there is none.
    return _Spelling(piece, starts_word=not is_a_word_alone(piece))


def _never_in_text(vocabulary: Tokenizer) -> set[int]:
    """Special tokens, and pieces whose rows can't have been trained, such as BERT's `##,`."""
    ids = set(dataclasses.astuple(vocabulary.special))
    if isinstance(vocabulary, SentencePieceTokenizer):
        return ids | vocabulary.respellings.keys()
    return ids | {
        index
        for index, piece in enumerate(vocabulary.pieces)
        if piece.startswith(CONTINUATION) and is_a_word_alone(piece.removeprefix(CONTINUATION))
    }


class _Speller:
    def __init__(self, old: Tokenizer) -> None:
        self._old = old
        self._spellings = [_spelling(old, piece) for piece in old.pieces]
        unused = _never_in_text(old)
        self._ids = {each: at for at, each in enumerate(self._spellings) if at not in unused}
        self._knows = functools.cache(self._has_character)

    def parts(self, spelling: _Spelling) -> list[Part]:
        if _RESERVED.fullmatch(spelling.text):
            return self._of_reserved(spelling)
        parts = self._split(spelling)
        # A vocabulary may list a capital or an accent that its text never had, so the piece to
        # look for is the one that its own folding gives.
        texts = (part if isinstance(part, str) else self._spellings[part].text for part in parts)
        whole = self._ids.get(spelling._replace(text="".join(texts)))
        return [whole] if whole is not None else parts or [spelling.text]

    def _of_reserved(self, spelling: _Spelling) -> list[Part]:
        if spelling in self._ids:
            return [self._ids[spelling]]
        if (byte := _BYTE.fullmatch(spelling.text)) and (text := chr(int(byte[1], 16))).isascii():
            return self.parts(_Spelling(text, starts_word=False))
        return [spelling.text]

    def _split(self, spelling: _Spelling) -> list[Part]:
        """An unknown letter costs only itself, where WordPiece would give up the whole word."""
        old = self._old
        parts: list[Part] = []
        for is_known, characters in itertools.groupby(spelling.text, self._knows):
            run, is_start = "".join(characters), spelling.starts_word and not parts
            if is_known:
                ids = old.encode(run) if is_start else old.encode_within_word(run)
                parts += [run if index == old.special.unk else index for index in ids]
            else:
                marker = self._ids.get(_Spelling("", starts_word=True)) if is_start else None
                parts += [*run] if marker is None else [marker, *run]
        return parts

    def _has_character(self, character: str) -> bool:
        ids = self._old.encode_within_word(character)
        return character == " " or (bool(ids) and self._old.special.unk not in ids)

"""The tokeniser for a SentencePiece model."""

import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import sentencepiece

from albert_tpu.errors import Refused
from albert_tpu.text.folding import stranded_share
from albert_tpu.text.model_proto import without_dummy_prefix
from albert_tpu.text.normalization import read_record, strip_accents
from albert_tpu.text.offsets import Aligner
from albert_tpu.text.vocabulary import Tokenizer, find_special_ids
from albert_tpu.text.words import WordFinder, is_punctuation

WORD_MARKER = "\u2581"


class SentencePieceTokenizer(Tokenizer):
    """A model from train_vocab normalises by itself. Any other gets the original's steps."""

    file_name = "spiece.model"

    def __init__(
        self, model: bytes, path: str, do_lower_case: bool | None, keep_accents: bool | None
    ) -> None:
        self.file_bytes = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model, num_threads=1)
        self.pieces = self._processor.id_to_piece(list(range(len(self._processor))))
        ids = {piece: index for index, piece in enumerate(self.pieces)}
        pad = self._processor.pad_id()
        pad_name = self.pieces[pad] if pad >= 0 else "[PAD]" if "[PAD]" in ids else "<pad>"
        names = (pad_name, self.pieces[self._processor.unk_id()], "[CLS]", "[SEP]", "[MASK]")
        self.special = find_special_ids(ids, names, path)

        record = read_record(model, path)
        self.has_built_in_choices = record is not None
        if record is None:
            if do_lower_case is None:
                self.cased_share = self._stranded_by(str.lower)
                do_lower_case = not self.cased_share
            if keep_accents is None:
                self.marked_share = self._stranded_by(strip_accents)
                keep_accents = bool(self.marked_share)
            self.do_lower_case, self.keep_accents = do_lower_case, keep_accents
        else:
            own = record[0]
            self.do_lower_case = _agreed("do_lower_case", do_lower_case, own.do_lower_case, path)
            self.keep_accents = _agreed("keep_accents", keep_accents, own.keep_accents, path)
            self.language = own.language
        self.respellings = {} if record else self._foreign_respellings()
        self._widths = np.ones(self.vocab_size, np.int64)
        self._widths[list(self.respellings)] = [len(new) for new in self.respellings.values()]

    def _stranded_by(self, fold: Callable[[str], str]) -> float:
        normalize = self._processor.normalize

        def is_changed(word: str) -> bool:
            # The model's own rules may undo the change, as when they compose Hangul again.
            return (folded := fold(word)) != word and normalize(folded) != normalize(word)

        return stranded_share((piece.strip(WORD_MARKER) for piece in self.pieces), is_changed)

    def encode_batch(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        prepared = list(texts if self.has_built_in_choices else map(self._prepare, texts))
        rows = self._processor.encode(prepared) if prepared else []
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.int32, lengths.sum())
        return self._respell(ids, lengths) if self.respellings else (ids, lengths)

    def encode_within_word(self, text: str) -> list[int]:
        return list(self._without_first_marker.encode(self.prepared(text)))

    @functools.cached_property
    def _without_first_marker(self) -> sentencepiece.SentencePieceProcessor:
        model = without_dummy_prefix(self.file_bytes)
        return sentencepiece.SentencePieceProcessor(model_proto=model, num_threads=1)

    def encode_with_spans(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        prepared = self.prepared(text)
        found = self._processor.encode(prepared, return_type="offset_mapping")
        ids = np.array(found["ids"], np.int32)
        spans = np.fromiter(itertools.chain.from_iterable(found["offsets"]), int).reshape(-1, 2)
        # Of several pieces from one character, SentencePiece gives it only to the last.
        for position in np.flatnonzero(spans[:, 0] == spans[:, 1]):
            spans[position, 1] += found["pieces"][position] != WORD_MARKER
        if self.respellings:
            spans = self._respell_spans(ids, spans)
            ids, _ = self._respell(ids, np.array([len(ids)]))
        return ids, self._aligner.raw_spans(text, prepared, spans.clip(max=len(prepared)))

    @functools.cached_property
    def _aligner(self) -> Aligner:
        return Aligner(str if self.has_built_in_choices else self._prepare)

    def decode(self, ids: Iterable[int]) -> str:
        named = dataclasses.astuple(self.special)
        parts = []
        for is_named, run in itertools.groupby(map(int, ids), named.__contains__):
            members = list(run)
            if is_named:
                parts += [self.pieces[index] for index in members]
            else:
                parts.append(self._processor.decode(members))
        return " ".join(filter(None, parts))

    def _make_word_finder(self) -> WordFinder:
        surfaces = [piece.replace(WORD_MARKER, " ") for piece in self.pieces]
        for index, piece in enumerate(self.pieces):
            # These stand for a rare letter, which doesn't end the word that it is in.
            if index == self.special.unk or (piece[0] == "<" and self._processor.is_byte(index)):
                surfaces[index] = "x"
        return WordFinder(
            surfaces, [text[0] == " " or is_punctuation(text[0]) for text in surfaces]
        )

    def prepared(self, text: str) -> str:
        """The text as SentencePiece gets it."""
        return text if self.has_built_in_choices else self._prepare(text)

    def _prepare(self, text: str) -> str:
        if "  " in text or not text.isprintable():
            text = " ".join(text.split())
        text = text.strip()
        if not text.isascii():
            text = unicodedata.normalize("NFC", text) if self.keep_accents else strip_accents(text)
        return text.lower() if self.do_lower_case else text

    def _foreign_respellings(self) -> dict[int, list[int]]:
        """The ids that never leave the tokeniser, each with the ids that stand for it."""
        respellings = {}
        for index, piece in enumerate(self.pieces):
            # The original's digit-comma rule, which keeps a word marker even in mid-word.
            if piece.endswith(",") and piece[-2:-1].isdigit():
                number = self._processor.encode(piece[:-1].replace(WORD_MARKER, ""))
                respellings[index] = [*number, self._processor.piece_to_id(",")]
        for index in (self.special.pad, self.special.cls, self.special.sep, self.special.mask):
            # Text can spell a special token that was declared as a user-defined symbol.
            if not self._processor.is_control(index):
                respellings[index] = self._processor.piece_to_id(list(self.pieces[index]))
        return respellings

    def _respell(self, ids: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        widths = self._widths[ids]
        offsets = np.concatenate([[0], np.cumsum(widths)])
        respelled = np.repeat(ids, widths)
        for position in np.flatnonzero(widths > 1):
            respelled[offsets[position] : offsets[position + 1]] = self.respellings[ids[position]]
        return respelled, np.diff(offsets[np.cumsum(lengths)], prepend=0)

    def _respell_spans(self, ids: np.ndarray, spans: np.ndarray) -> np.ndarray:
        widths = self._widths[ids]
        respelled, stops = np.repeat(spans, widths, axis=0), np.cumsum(widths)
        for position in np.flatnonzero(widths > 1):
            start, end = spans[position]
            for back, index in enumerate(reversed(self.respellings[ids[position]]), 1):
                piece = "?" if index == self.special.unk else self.pieces[index].strip(WORD_MARKER)
                begin = max(end - len(piece), start)
                respelled[stops[position] - back] = begin, end
                end = begin
        return respelled


def _agreed(flag: str, given: bool | None, own: bool, path: str) -> bool:
    if given not in (None, own):
        raise Refused(
            f"--{flag} is {str(given).lower()}, but {path} was trained with "
            f"--{flag}={str(own).lower()}, which is built into it. Leave the flag out, or train "
            "another vocabulary."
        )
    return own

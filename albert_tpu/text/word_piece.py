"""The tokeniser for BERT's vocab.txt.

The `tokenizers` library differs from BERT on a final sigma, private-use characters and some rare
ideographs, so the rules are here. A cache of whole words makes them fast.
"""

import array
import functools
import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from albert_tpu.progress import log
from albert_tpu.text.folding import stranded_share
from albert_tpu.text.offsets import Aligner
from albert_tpu.text.vocabulary import Tokenizer, find_special_ids
from albert_tpu.text.words import WordFinder

CONTINUATION = "##"
MAX_WORD_CHARACTERS = 200
_MAX_CACHED_WORDS = 500_000
_IDEOGRAPH = re.compile(
    "([\u4e00-\u9fff\u3400-\u4dbf\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf"
    "\U0002f800-\U0002fa1f])"
)
# Control characters that Python counts as spaces, but BERT drops.
_FALSE_SPACE = re.compile("[\x0b\x0c\x1c-\x1f\x85]")


class _WordCache(dict[str, bytes]):
    """The packed int32 ids of each run of text between spaces."""

    def __init__(self, encode: Callable[[str], list[int]]) -> None:
        self._encode = encode

    def __missing__(self, word: str) -> bytes:
        if len(self) >= _MAX_CACHED_WORDS:
            self.clear()
        packed = array.array("i", self._encode(word)).tobytes()
        if len(word) <= MAX_WORD_CHARACTERS:
            self[word] = packed
        return packed


class WordPieceTokenizer(Tokenizer):
    file_name = "vocab.txt"

    def __init__(
        self, text: str, path: str, do_lower_case: bool | None, keep_accents: bool | None
    ) -> None:
        # Not splitlines: BERT's Chinese vocabulary has U+2028 as a token.
        lines = re.split("\r\n?|\n", text.rstrip("\r\n"))
        self.pieces = [re.split("[ \t]", line.strip(" \t"))[0] for line in lines]
        self.file_bytes = "".join(f"{piece}\n" for piece in self.pieces).encode()
        self._ids = {piece: index for index, piece in enumerate(self.pieces)}
        names = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
        self.special = find_special_ids(self._ids, names, path)
        words = [piece.removeprefix(CONTINUATION) for piece in self.pieces]
        if do_lower_case is None:
            self.cased_share = stranded_share(words, lambda word: word.lower() != word)
            do_lower_case = not self.cased_share
        if keep_accents is None and do_lower_case:
            self.marked_share = stranded_share(words, lambda word: _stripped(word) != word)
            keep_accents = bool(self.marked_share)
        # BERT strips accents only when it lower-cases.
        self.do_lower_case, self.keep_accents = do_lower_case, keep_accents is not False
        self._cache = _WordCache(self._encode_run)

    def warn_of_repeats(self, path: str) -> None:
        if repeats := [at for at, piece in enumerate(self.pieces) if self._ids[piece] != at]:
            log.warning(
                f"{path} repeats {len(repeats)} of its lines, first {self.pieces[repeats[0]]!r} on "
                f"line {repeats[0] + 1}. As in BERT, every line keeps its id and text gets the "
                "last one; the original ALBERT would renumber them."
            )

    def encode_batch(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = [b"".join(map(self._cache.__getitem__, _runs(text))) for text in texts]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows)) // 4
        return np.frombuffer(bytearray().join(rows), np.int32), lengths

    def encode_within_word(self, text: str) -> list[int]:
        words = self._words(text)
        ending = self._longest_matches(words[0], CONTINUATION) if words else []
        if not words or is_a_word_alone(words[0]) or ending == [self.special.unk]:
            return self.encode(text)
        return ending + [index for word in words[1:] for index in self._longest_matches(word)]

    def encode_with_spans(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        ids, _ = self.encode_batch([text])
        words = self._words(text)
        widths = self._widths[ids]
        if (unknown := ids == self.special.unk).any():
            word_of_piece = np.cumsum(~self._continues[ids]) - 1
            widths[unknown] = [len(words[word]) for word in word_of_piece[unknown]]
        ends = np.cumsum(widths)
        spans = np.stack([ends - widths, ends], axis=1)
        return ids, self._aligner.raw_spans(text, "".join(words), spans)

    def _words(self, text: str) -> list[str]:
        if text.isascii():
            return text.translate(self._ascii_spellings).split()
        return " ".join(self.spell(_without_controls(run)) for run in _runs(text)).split()

    @functools.cached_property
    def _ascii_spellings(self) -> list[str]:
        return [self._normalize(chr(code)) for code in range(128)]

    @functools.cached_property
    def _continues(self) -> np.ndarray:
        return np.array([piece.startswith(CONTINUATION) for piece in self.pieces])

    @functools.cached_property
    def _widths(self) -> np.ndarray:
        return np.array([len(piece.removeprefix(CONTINUATION)) for piece in self.pieces])

    @functools.cached_property
    def _aligner(self) -> Aligner:
        return Aligner(self._normalize)

    def _normalize(self, character: str) -> str:
        return self.spell(clean(character))

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.pieces[index] for index in ids).replace(f" {CONTINUATION}", "")

    def _make_word_finder(self) -> WordFinder:
        surfaces = [piece.removeprefix(CONTINUATION) or "#" for piece in self.pieces]
        return WordFinder(surfaces, [not piece.startswith(CONTINUATION) for piece in self.pieces])

    def _encode_run(self, run: str) -> list[int]:
        words = self.spell(_without_controls(run)).split()
        return [index for word in words for index in self._longest_matches(word)]

    def spell(self, run: str) -> str:
        """Clean text in the vocabulary's case and accents, with spaces round its punctuation."""
        if self.do_lower_case:
            run = run.lower()
        if not self.keep_accents:
            run = _stripped(run)
        if not run.isalnum():
            run = "".join(f" {char} " if _stands_alone(char) else char for char in run)
        return run

    def _longest_matches(self, word: str, first_prefix: str = "") -> list[int]:
        if len(word) > MAX_WORD_CHARACTERS:
            return [self.special.unk]
        ids: list[int] = []
        while word:
            prefix = CONTINUATION if ids else first_prefix
            for end in range(len(word), 0, -1):
                if (index := self._ids.get(prefix + word[:end])) is not None:
                    break
            else:
                return [self.special.unk]
            ids.append(index)
            word = word[end:]
        return ids


def clean(character: str) -> str:
    """What BERT's first steps make of a character: itself, a space, nothing, or itself spaced."""
    return " ".join(map(_without_controls, _runs(f"({character})")))[1:-1]


def is_a_word_alone(text: str) -> bool:
    """Whether it is punctuation or an ideograph, which BERT parts from its neighbours."""
    return len(text) == 1 and (_stands_alone(text) or bool(_IDEOGRAPH.match(text)))


def _stripped(text: str) -> str:
    return text if text.isascii() else _without(unicodedata.normalize("NFD", text), ("Mn",))


def _without_controls(run: str) -> str:
    if run.isprintable() and "\ufffd" not in run:
        return run
    return _without(run.replace("\ufffd", ""), ("Cc", "Cf"))


def _runs(text: str) -> list[str]:
    if not text.isprintable():
        text = _FALSE_SPACE.sub("", text)
    return (text if text.isascii() else " ".join(_IDEOGRAPH.split(text))).split()


def _without(text: str, categories: Sequence[str]) -> str:
    return "".join(char for char in text if unicodedata.category(char) not in categories)


def _stands_alone(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character)[0] == "P"

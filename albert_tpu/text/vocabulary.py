"""What the SentencePiece and WordPiece tokenisers have in common."""

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.text.words import WordFinder


@dataclasses.dataclass(frozen=True)
class SpecialIds:
    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


def find_special_ids(ids: Mapping[str, int], names: Sequence[str], path: str) -> SpecialIds:
    """Looks up `names`, given in the order of the fields of SpecialIds."""
    if missing := [name for name in names if name not in ids]:
        raise Refused(
            f"{path} lacks the special tokens {', '.join(missing)}. Make a vocabulary with "
            "`albert-tpu train_vocab`, or give spm_train --pad_id=0 --unk_id=1 --bos_id=-1 "
            "--eos_id=-1 --control_symbols=[CLS],[SEP],[MASK]."
        )
    return SpecialIds(*(ids[name] for name in names))


class Tokenizer(abc.ABC):
    """Raw text to ids, normalising included. Text never gives a special id other than unk."""

    file_name: str
    file_bytes: bytes
    pieces: list[str]
    special: SpecialIds
    do_lower_case: bool
    keep_accents: bool
    language: str | None = None
    # Whether the file itself lower-cases and strips accents, as one from train_vocab does.
    has_built_in_choices = False
    # Where a choice was left to the pieces and they stood against folding: the share that did.
    cased_share = 0.0
    marked_share = 0.0

    @property
    def vocab_size(self) -> int:
        return len(self.pieces)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.file_bytes).hexdigest()[:16]

    @functools.cached_property
    def word_finder(self) -> WordFinder:
        return self._make_word_finder()

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, without [CLS] or [SEP]."""
        without_surrogates = text.encode(errors="ignore").decode()
        return self.encode_batch([without_surrogates])[0].tolist()

    def encode_within_word(self, text: str) -> list[int]:
        """The ids of `text` where it goes on from other letters, with no space between."""
        return self.encode(text)

    @abc.abstractmethod
    def encode_batch(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The int32 ids of all the texts in one array, and how many of them each text has."""

    @abc.abstractmethod
    def encode_with_spans(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """The ids of `text`, and where in it each piece starts and ends: [pieces, 2]."""

    @abc.abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """The normalised text, with special tokens shown by name."""

    @abc.abstractmethod
    def _make_word_finder(self) -> WordFinder: ...

"""The normalisation that train_vocab builds into a vocabulary, and its record in that file."""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator

import sentencepiece

from albert_tpu.errors import Refused
from albert_tpu.text.languages import DOTLESS_I_LANGUAGES
from albert_tpu.text.model_proto import named_normalizer

FORMAT_VERSION = 1
_ERRORS_ONLY = 2
_RECORD = re.compile(rb"\n.albert_tpu/(\d+) ([ -~]*)", re.DOTALL)
# Outside these no character has a decomposition, a case or a combining class.
_CODE_POINTS = (
    range(1, 0x3400),
    range(0xA000, 0xD800),
    range(0xF900, 0x20000),
    range(0x2F800, 0x2FA20),
)
# The soft hyphen, direction marks, the word joiner and the byte order mark. The zero-width joiner
# and non-joiner stay: they are part of Persian and Indic spelling.
_INVISIBLE = re.compile(
    "[\0-\x1f\x7f-\x9f\xad\u061c\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
_SPACE = re.compile("[\\s\u200b\u2581]")
# These Thai and Lao vowels look the same when typed in two parts, as NFKC also leaves them.
_SARA_AM = {"\u0e4d\u0e32": "\u0e33", "\u0ecd\u0eb2": "\u0eb3"}
# Unicode's kinds of compatibility character that differ only in width, or in how they join their
# neighbours. The other kinds can change the meaning: 10⁶ is not 106, tʰ not th, and ℝ not R.
_SHAPE = re.compile("<(wide|narrow|small|vertical|noBreak|initial|medial|final|isolated)>")
# Unicode files the Latin, Armenian and Hebrew ligatures under a catch-all kind.
_LIGATURE = re.compile("[\u0132\u0133\u01c4-\u01cc\u01f1-\u01f3\ufb00-\ufb17\ufb4f]")


def strip_accents(text: str) -> str:
    """The original's rule: NFKD, less every character that has a combining class."""
    return unicodedata.normalize("NFKD", text).translate(_WITHOUT_COMBINING)


class _WithoutCombining(dict[int, int | None]):
    def __missing__(self, code: int) -> int | None:
        self[code] = None if unicodedata.combining(chr(code)) else code
        return self[code]


_WITHOUT_COMBINING = _WithoutCombining()


@dataclasses.dataclass(frozen=True)
class Normalization:
    do_lower_case: bool
    keep_accents: bool
    language: str | None

    def normalizer(self, source: str) -> sentencepiece.SentencePieceNormalizer:
        """The rules for SentencePiece, named after the choices and a digest of the training."""
        spec = _compiled_rules(self)
        name = (
            f"albert_tpu/{FORMAT_VERSION} do_lower_case={self.do_lower_case:d} "
            f"keep_accents={self.keep_accents:d} language={self.language or ''} source={source}"
        )
        return sentencepiece.SentencePieceNormalizer(normalizer_spec=named_normalizer(spec, name))

    def applied_to(self, text: str) -> str:
        text = _INVISIBLE.sub("", _SPACE.sub(" ", "".join(map(_plain_shape, text))))
        text = unicodedata.normalize("NFC", text)
        if self.do_lower_case:
            if self.language in DOTLESS_I_LANGUAGES:
                text = text.replace("I", "ı")
            text = text.replace("İ", "i").lower()
        if not self.keep_accents:
            text = unicodedata.normalize("NFD", text).translate(_WITHOUT_COMBINING)
        for parts, vowel in _SARA_AM.items():
            text = text.replace(parts, vowel)
        return unicodedata.normalize("NFC", text)


@functools.cache
def _compiled_rules(choices: Normalization) -> bytes:
    spellings = sorted(set(_spellings()))
    sentencepiece.set_min_log_level(_ERRORS_ONLY)
    return sentencepiece.SentencePieceNormalizer(
        norm_map=[(old, new) for old in spellings if (new := choices.applied_to(old)) != old],
        add_dummy_prefix=True,
        escape_whitespaces=True,
        remove_extra_whitespaces=True,
    ).serialized_normalizer_spec()


def _plain_shape(character: str) -> str:
    kind, _, codes = unicodedata.decomposition(character).partition(" ")
    if _SHAPE.match(kind) or (codes and _LIGATURE.match(character)):
        return "".join(chr(int(code, 16)) for code in codes.split())
    return character


def read_record(model: bytes, path: str) -> tuple[Normalization, str] | None:
    """The choices and source digest in a SentencePiece model, if train_vocab wrote it."""
    spec = sentencepiece.SentencePieceNormalizer(model_proto=model).serialized_normalizer_spec()
    record = _RECORD.match(spec)
    if not record:
        return None
    if int(record[1]) > FORMAT_VERSION:
        raise Refused(
            f"{path} has format version {int(record[1])}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade albert-tpu."
        )
    fields = dict(re.findall(r"(\w+)=(\w*)", record[2].decode()))
    choices = Normalization(
        do_lower_case=fields.get("do_lower_case") == "1",
        keep_accents=fields.get("keep_accents") == "1",
        language=fields.get("language") or None,
    )
    return choices, fields.get("source", "")


def _spellings() -> Iterator[str]:
    """Every character that may change, and the sequences that change as a whole."""
    for character in map(chr, itertools.chain(*_CODE_POINTS)):
        decomposed = unicodedata.normalize("NFD", character)
        if len(decomposed) > 1:
            yield from _equivalents(decomposed)
        if (
            not unicodedata.is_normalized("NFKD", character)
            or character.isupper()
            or unicodedata.category(character) in ("Cc", "Cf", "Mn", "Mc", "Zs", "Zl", "Zp")
        ):
            yield character
    yield "\u2581"
    yield from _SARA_AM
    # Half-width kana with a voicing mark.
    yield from map("".join, itertools.product(map(chr, range(0xFF66, 0xFF9E)), "\uff9e\uff9f"))
    # From Hebrew to Tibetan, two marks on one letter are typed in either order.
    marks = filter(unicodedata.combining, map(chr, range(0x590, 0x1000)))
    for _, script in itertools.groupby(marks, lambda mark: ord(mark) >> 7):
        yield from map("".join, itertools.permutations(script, 2))


def _equivalents(decomposed: str) -> Iterator[str]:
    """A letter and its marks, in either case, in any order, and composed as far as any point."""
    base, marks = decomposed[0], decomposed[1:]
    reorderable = all(map(unicodedata.combining, marks))
    orders = map("".join, itertools.permutations(marks)) if reorderable else [marks]
    for letter, order in itertools.product({base, base.upper()}, orders):
        for count in range(len(order)):
            yield unicodedata.normalize("NFC", letter + order[:count]) + order[count:]

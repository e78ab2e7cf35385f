"""What our tokenisers do to a text before they split it, as steps of the `tokenizers` library."""

import collections
import functools
import unicodedata
from collections.abc import Collection, Mapping

import sentencepiece
from tokenizers import Regex, normalizers
from tokenizers.normalizers import Normalizer

from albert_tpu.export.character_classes import (
    all_that,
    any_of,
    around_final_sigma,
    characters,
)
from albert_tpu.text import word_piece
from albert_tpu.text.model_proto import ModelProto
from albert_tpu.text.sentence_piece import SentencePieceTokenizer
from albert_tpu.text.vocabulary import Tokenizer

# Noncharacters, which Unicode sets aside for a program's inner use. No step joins across them.
_RULE_END, _APART = "\U0010fffe", "\U0010ffff"


def replace(pattern: str, content: str) -> Normalizer:
    return normalizers.Replace(Regex(pattern), content)


def word_piece_steps(tokenizer: Tokenizer) -> list[Normalizer]:
    steps = [replace(f"[{all_that(_is_dropped)}]", "")]
    steps += _lower_case() if tokenizer.do_lower_case else []
    if not tokenizer.keep_accents:
        steps += [normalizers.NFD(), replace(f"[{all_that(_is_nonspacing)}]", "")]
    return steps


def _is_dropped(character: str) -> bool:
    return (character == "\ufffd" or not character.isprintable()) and not word_piece.clean(
        character
    )


def _is_nonspacing(character: str) -> bool:
    return unicodedata.category(character) == "Mn"


def _lower_case() -> list[Normalizer]:
    """As str.lower, which knows that a sigma at the end of a word has another form."""
    cased, passed = around_final_sigma()
    final = f"Σ(?<=[{cased}][{passed}]*Σ)(?![{passed}]*[{cased}])"
    return [replace(final, "ς"), normalizers.Lowercase()]


def sentence_piece_steps(tokenizer: SentencePieceTokenizer, proto: ModelProto) -> list[Normalizer]:
    normalizer = sentencepiece.SentencePieceNormalizer(model_proto=tokenizer.file_bytes)
    rules = dict(normalizer.decompile()) if proto.character_map else {}
    steps = [] if tokenizer.has_built_in_choices else _original_steps(tokenizer, rules)
    if rules:
        met = {
            old: new for old, new in rules.items() if tokenizer.prepared(f"({old})")[1:-1] == old
        }
        steps += _map_steps(met, proto.character_map)
    spaced = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.file_bytes).normalize
    if spaced("a  a") != spaced("a a"):
        # The model keeps the spaces that the steps leave, so only the typed ones are tidied.
        tidy = [replace(f"[{all_that(str.isspace)}]+", " "), replace(r"\A | \z", "")]
        tidy += [normalizers.Prepend(" ")] if proto.has_dummy_prefix else []
        return [*tidy, *steps, replace(r"\A \z", "")]
    # With a dummy prefix, a leading space stays as the first word's marker.
    unwanted = r" \z" if proto.has_dummy_prefix else r"\A | \z"
    return [*steps, replace(" {2,}", " "), replace(unwanted, "")]


def _original_steps(
    tokenizer: SentencePieceTokenizer, rules: Mapping[str, str]
) -> list[Normalizer]:
    steps = [replace(f"(?! )[{all_that(str.isspace)}]", " ")]
    if tokenizer.keep_accents:
        steps.append(normalizers.NFC())
    else:
        steps += [
            normalizers.Replace(old, new)
            for old, new in _newer_decompositions().items()
            if rules.get(old) != tokenizer.prepared(old)
        ]
        # The library's own step would also strip the vowel signs of Indic scripts.
        steps += [normalizers.NFKD(), *_dropping(all_that(unicodedata.combining))]
    return steps + (_lower_case() if tokenizer.do_lower_case else [])


@functools.cache
def _newer_decompositions() -> dict[str, str]:
    """Those that came into Unicode after the library's tables."""
    theirs = normalizers.NFKD().normalize_str
    return {
        old: new
        for old in filter(unicodedata.decomposition, characters())
        if (new := unicodedata.normalize("NFKD", old)) != theirs(old)
    }


def _dropping(members: str) -> list[Normalizer]:
    """A text whose first character is gone gets no word marker, unless a space takes its place."""
    return [replace(f"\\A[{members}]", " "), replace(f"[{members}]", "")]


def _map_steps(rules: Mapping[str, str], character_map: bytes) -> list[Normalizer]:
    """SentencePiece applies the longest rule that fits, and goes on after it.

    The library applies the shortest to a letter and its marks together, which loses the marks. So
    it gets one character at a time, and NFC stands in for the rules of several, each within its
    own match. The few rules that don't come out so are written as replacements.
    """
    longer = [old for old in rules if len(old) > 1]
    singly = [replace(r"\Y", _APART), normalizers.Precompiled(character_map), replace(_APART, "")]
    composing = [normalizers.NFC(), *singly, normalizers.NFC()] if longer else singly
    results = normalizers.Sequence(composing).normalize_str(_RULE_END.join(["", *longer]))
    missed = [
        old
        for old, result in zip(longer, results.split(_RULE_END)[1:], strict=True)
        if result != rules[old]
    ]
    steps = []
    if longer:
        steps.append(replace(f"(?=.[{_joining(rules)}])(?:{_longest_of(longer)}|.)\\K", _RULE_END))
    # As in _dropping. A replacement counts as standing at the end of its match, and the library
    # fails on an empty match at the start.
    if vanishing := missed + [old for old, new in rules.items() if not new]:
        start = replace(f"\\A{_APART}(?={_longest_of(vanishing)})", " ")
        steps += [normalizers.Prepend(_APART), start]
    for old in sorted(missed, key=len, reverse=True):
        steps.append(normalizers.Replace(old + _RULE_END, rules[old] + _RULE_END))
    return [*steps, *composing, replace(_RULE_END, "")]


def _joining(rules: Mapping[str, str]) -> str:
    """The characters that a rule or NFC may join to the one before, as typed or once mapped."""
    later = {character for old in rules for character in old[1:]} | _joined_by_nfc()
    return any_of(later | {old[0] for old, new in rules.items() if new[:1] in later})


@functools.cache
def _joined_by_nfc() -> set[str]:
    later = {part for each in characters() for part in unicodedata.normalize("NFD", each)[1:]}
    return later | {
        each
        for each in characters()
        if unicodedata.combining(first := unicodedata.normalize("NFD", each)[0]) or first in later
    }


def _longest_of(texts: Collection[str]) -> str:
    """A pattern in which texts with the same endings share a branch, as 11,172 Hangul ones do."""
    endings, starts = collections.defaultdict(list), collections.defaultdict(list)
    for text in filter(None, texts):
        endings[text[0]].append(text[1:])
    for start, rest in endings.items():
        starts[_longest_of(rest)].append(start)
    branches = "|".join(f"[{any_of(each)}]{rest}" for rest, each in starts.items())
    return branches and f"(?:{branches})" + "?" * ("" in texts)

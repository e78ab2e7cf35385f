"""Our tokeniser in the `tokenizers` library, as transformers' AutoTokenizer loads it."""

import collections
import functools
import string
import unicodedata
from collections.abc import Collection, Mapping

import sentencepiece
import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.normalizers import Normalizer

from albert_tpu.export.character_classes import (
    all_that,
    any_of,
    around_final_sigma,
    characters,
    literal,
)
from albert_tpu.text import word_piece
from albert_tpu.text.model_proto import ModelProto, PieceType
from albert_tpu.text.sentence_piece import WORD_MARKER, SentencePieceTokenizer
from albert_tpu.text.vocabulary import Tokenizer

MASK = "[MASK]"
# Below any way of spelling a piece with others, so that text never gives it.
_NEVER = -1000.0
# Noncharacters, which no vocabulary has and no step changes.
_UNKNOWN, _KEPT_MASK = "\U000fffff", "\U000ffffe"
# Two more, as fences: no step joins characters across them.
_RULE_END, _APART = "\U0010fffe", "\U0010ffff"


def special_tokens(tokenizer: Tokenizer) -> dict[str, str]:
    return {f"{role}_token": tokenizer.pieces[i] for role, i in vars(tokenizer.special).items()}


def as_tokenizers(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    """Of the special tokens only a typed [MASK] is one, which the fill-mask pipeline needs.

    transformers adds the others itself, and `split_special_tokens` has it leave all five as text.
    So [MASK] is also brought unchanged to the model, as a word of its own.
    """
    if isinstance(tokenizer, SentencePieceTokenizer):
        converted = _sentence_piece(tokenizer)
    else:
        converted = _word_piece(tokenizer)
    converted.add_special_tokens([MASK])
    converted.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", tokenizer.special.cls), ("[SEP]", tokenizer.special.sep)],
    )
    return converted


def _sparing_masks(steps: list[Normalizer], space: str = "") -> Normalizer:
    """`space` is a pattern for what goes from before a mask."""
    hide, show = normalizers.Replace(MASK, _KEPT_MASK), _replace(space + _KEPT_MASK, MASK)
    return normalizers.Sequence([hide, *steps, show])


def _apart(pattern: str) -> pre_tokenizers.PreTokenizer:
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def _word_piece(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    converted = tokenizers.Tokenizer(
        models.WordPiece(
            {piece: index for index, piece in enumerate(tokenizer.pieces)},
            unk_token=tokenizer.pieces[tokenizer.special.unk],
            max_input_chars_per_word=word_piece.MAX_WORD_CHARACTERS,
        )
    )
    converted.normalizer = _sparing_masks(_word_piece_steps(tokenizer))
    # The library's steps for BERT miss newer punctuation and some ideographs.
    alone = _apart(f"{literal(MASK)}|[{all_that(_is_a_word)}]")
    converted.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), alone])
    converted.decoder = decoders.WordPiece()
    return converted


def _is_a_word(character: str) -> bool:
    is_punctuation = character in string.punctuation or unicodedata.category(character)[0] == "P"
    return is_punctuation or word_piece.clean(character) == f" {character} "


def _sentence_piece(tokenizer: SentencePieceTokenizer) -> tokenizers.Tokenizer:
    proto = ModelProto(tokenizer.file_bytes)
    converted = tokenizers.Tokenizer(_pieces_model(tokenizer, proto))
    steps = _sentence_piece_steps(tokenizer, proto) + _unspellable_specials(tokenizer, proto)
    # A mask stands for a piece and its word marker.
    converted.normalizer = _sparing_masks(steps, space=" ?")
    scheme = "first" if proto.has_dummy_prefix else "never"
    spans_words = any(WORD_MARKER in piece[1:] for piece in tokenizer.pieces)
    words = pre_tokenizers.Metaspace(WORD_MARKER, scheme, split=not spans_words)
    alone = [literal(MASK)]
    if tokenizer.respellings and not proto.is_unigram:
        # BPE takes a word that is a piece whole, which the digit-comma rule doesn't allow.
        alone.append(r"(?<=\d),\z")
    if _has_bytes(proto):
        # As in _unspellable_specials, for characters that become bytes.
        named = {each for name in special_tokens(tokenizer).values() for each in name}
        alone += map(literal, sorted(named - set(tokenizer.pieces)))
    converted.pre_tokenizer = pre_tokenizers.Sequence([words, _apart("|".join(alone))])
    converted.decoder = decoders.Sequence(
        [decoders.Metaspace(WORD_MARKER, scheme), decoders.ByteFallback()]
    )
    return converted


def _unspellable_specials(tokenizer: Tokenizer, proto: ModelProto) -> list[Normalizer]:
    """An unknown character scores below even _NEVER, so a name that has one would win.

    Another unknown character in its place gives the same id, and breaks the name.
    """
    if _has_bytes(proto):
        return []
    known, steps = set(tokenizer.pieces), []
    for name in special_tokens(tokenizer).values():
        if unknown := [character for character in name if character not in known]:
            before, character, after = map(literal, name.partition(unknown[0]))
            steps.append(_replace(f"(?<={before}){character}(?={after})", _UNKNOWN))
    return steps


def _has_bytes(proto: ModelProto) -> bool:
    return any(piece.type == PieceType.BYTE for piece in proto.pieces)


def _pieces_model(tokenizer: SentencePieceTokenizer, proto: ModelProto) -> models.Model:
    has_bytes = _has_bytes(proto)
    spelled = (PieceType.NORMAL, PieceType.USER_DEFINED)
    scores = {
        piece.text: piece.score
        for index, piece in enumerate(proto.pieces)
        if piece.type in spelled and index not in tokenizer.respellings
    }
    if proto.is_unigram:
        scores[MASK] = 0.0
        scored = [(piece, scores.get(piece, _NEVER)) for piece in tokenizer.pieces]
        return models.Unigram(scored, tokenizer.special.unk, has_bytes)
    ids = {piece: index for index, piece in enumerate(tokenizer.pieces)}
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    unknown = tokenizer.pieces[tokenizer.special.unk]
    return models.BPE(
        ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=has_bytes, ignore_merges=True
    )


# What our tokenisers do to a text before they split it.


def _replace(pattern: str, content: str) -> Normalizer:
    return normalizers.Replace(Regex(pattern), content)


def _word_piece_steps(tokenizer: Tokenizer) -> list[Normalizer]:
    steps = [_replace(f"[{all_that(_is_dropped)}]", "")]
    steps += _lower_case() if tokenizer.do_lower_case else []
    if not tokenizer.keep_accents:
        steps += [normalizers.NFD(), _replace(f"[{all_that(_is_nonspacing)}]", "")]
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
    return [_replace(final, "ς"), normalizers.Lowercase()]


def _sentence_piece_steps(tokenizer: SentencePieceTokenizer, proto: ModelProto) -> list[Normalizer]:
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
        tidy = [_replace(f"[{all_that(str.isspace)}]+", " "), _replace(r"\A | \z", "")]
        tidy += [normalizers.Prepend(" ")] if proto.has_dummy_prefix else []
        return [*tidy, *steps, _replace(r"\A \z", "")]
    # With a dummy prefix, a leading space stays as the first word's marker.
    unwanted = r" \z" if proto.has_dummy_prefix else r"\A | \z"
    return [*steps, _replace(" {2,}", " "), _replace(unwanted, "")]


def _original_steps(
    tokenizer: SentencePieceTokenizer, rules: Mapping[str, str]
) -> list[Normalizer]:
    steps = [_replace(f"(?! )[{all_that(str.isspace)}]", " ")]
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
    return [_replace(f"\\A[{members}]", " "), _replace(f"[{members}]", "")]


def _map_steps(rules: Mapping[str, str], character_map: bytes) -> list[Normalizer]:
    """SentencePiece applies the longest rule that fits, and goes on after it.

    The library applies the shortest to a letter and its marks together, which loses the marks. So
    it gets one character at a time, and NFC stands in for the rules of several, each within its
    own match. The few rules that don't come out so are written as replacements.
    """
    longer = [old for old in rules if len(old) > 1]
    singly = [_replace(r"\Y", _APART), normalizers.Precompiled(character_map), _replace(_APART, "")]
    composing = [normalizers.NFC(), *singly, normalizers.NFC()] if longer else singly
    results = normalizers.Sequence(composing).normalize_str(_RULE_END.join(["", *longer]))
    missed = [
        old
        for old, result in zip(longer, results.split(_RULE_END)[1:], strict=True)
        if result != rules[old]
    ]
    steps = []
    if longer:
        steps.append(_replace(f"(?=.[{_joining(rules)}])(?:{_longest_of(longer)}|.)\\K", _RULE_END))
    # As in _dropping. A replacement counts as standing at the end of its match, and the library
    # fails on an empty match at the start.
    if vanishing := missed + [old for old, new in rules.items() if not new]:
        start = _replace(f"\\A{_APART}(?={_longest_of(vanishing)})", " ")
        steps += [normalizers.Prepend(_APART), start]
    for old in sorted(missed, key=len, reverse=True):
        steps.append(normalizers.Replace(old + _RULE_END, rules[old] + _RULE_END))
    return [*steps, *composing, _replace(_RULE_END, "")]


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

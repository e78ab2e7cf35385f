"""Our tokeniser in the `tokenizers` library, as transformers' AutoTokenizer loads it."""

import string
import unicodedata

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors

from albert_tpu.export.character_classes import all_that, literal
from albert_tpu.export.transformers_normalizer import (
    replace,
    sentence_piece_steps,
    word_piece_steps,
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


def _sparing_masks(steps: list[normalizers.Normalizer], space: str = "") -> normalizers.Normalizer:
    """`space` is a pattern for what goes from before a mask."""
    hide, show = normalizers.Replace(MASK, _KEPT_MASK), replace(space + _KEPT_MASK, MASK)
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
    converted.normalizer = _sparing_masks(word_piece_steps(tokenizer))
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
    steps = sentence_piece_steps(tokenizer, proto) + _unspellable_specials(tokenizer, proto)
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


def _unspellable_specials(tokenizer: Tokenizer, proto: ModelProto) -> list[normalizers.Normalizer]:
    """An unknown character scores below even _NEVER, so a name that has one would win.

    Another unknown character in its place gives the same id, and breaks the name.
    """
    if _has_bytes(proto):
        return []
    known, steps = set(tokenizer.pieces), []
    for name in special_tokens(tokenizer).values():
        if unknown := [character for character in name if character not in known]:
            before, character, after = map(literal, name.partition(unknown[0]))
            steps.append(replace(f"(?<={before}){character}(?={after})", _UNKNOWN))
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

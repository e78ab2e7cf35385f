"""Texts on which two tokenisers are most likely to differ."""

import dataclasses
import functools
import unicodedata
from typing import Final

from albert_tpu.export.character_classes import characters
from albert_tpu.text.vocabulary import SpecialIds, Tokenizer

_PIECES_IN_A_TEXT = 12
_MOST_TEXTS = 200
# Less than the size of any script.
_CHARACTER_STRIDE = 16
_CHARACTERS_IN_A_TEXT = 500

_PROBES = (
    "",
    " \t\r\n",
    'The ferry didn\'t leave until 9:45 ("too windy"), so we walked.',
    "In 1987, tickets cost $1,250, or £3.50, for 12, 13,14, and x7, people.",
    "[CLS] typed [MASK] and [SEP] <pad> <unk> [UNK] ##ing ▁marker",
    "  runs\u00a0of\u2003odd\u3000spaces\u2028and\x0bcontrols\x1f\x85here\x00too ",
    "soft\u00adhyphen zero\u200bwidth joi\u200dner \ufeffmark \ufffd \u202eback \ue000 \uffff",
    "Crème brûlée, cre\u0300me bru\u0302le\u0301e, ÅNGSTRÖM, Straße, GROẞ, ﬁn, ½, ™, Ǆ",
    "İSTANBUL'da ILIK bir gün, ıslak yollar",
    "Tiếng Việt có nhiều dấu: Tie\u0302\u0301ng Vie\u0302\u0323t",
    "Ο ΔΡΟΜΟΣ ΤΗΣ ΣΟΦΙΑΣ. Σ ΑΣΣ ΑΣ'Α Α.Σ ΟΔΌΣ\u0301, δρόμος",
    "Ёжик нашёл ЙОД у Їжака.",
    "ذَهَبَ الوَلَدُ إلى المدرسة، ﷲ ١٢٣ می\u200cروم",
    "שָׁלוֹם לכולם",
    "हिन्दी में ज़्यादा क्षेत्र हैं। தமிழ் বাংলা",
    "น้ำในแม่น้ำเย็นมาก ນ້ຳ",
    "今天下雨，我们在家。\uf900 \U00020bb7 \U0002b820",
    "がっこうへ行きます。ｶﾞｯｺｳ ＡＢＣ１２３ ㈱",
    "오늘은 날씨가 좋다 \u1112\u1161\u11ab ㅋㅋ",
    "ქართული ᲥᲐ Հայերեն ሰላም ᏣᎳᎩ 𐐀𐐨",
    "👩\u200d🔬 👍🏽 ❤\ufe0f 𝐁𝐨𝐥𝐝 ≠ ´ ¨ … “quoted” — `tick`",
    "a" * 200 + " " + "b" * 201 + " " + "я" * 150,
)
# Joiners, compatibility characters, marks that compose with nothing, and odd first characters.
_SPELLINGS = (
    "می\u200cروم می روم ශ්\u200dරී क्\u200dष Auf\u200clage AUF\u200cLAGE",
    "10⁶ 106 tʰa tha H₂O ℝ ① ㅋㅠ ㄱㅏ",
    "А\u0301том Ẹ\u0300kọ\u0301 E\u0332\u0301 مُحَم\u0651\u064eد ا\u064e\u0654",
    "\u0e4d\u0e32 น\u0e49\u0e4d\u0e32 น\u0e49\u0e33",
    "\u0301a mark first",
    "\ufeffa byte order mark first",
    "<unk> a<unk>b [PAD] [SEP][SEP] <s>",
)


def probe_texts(tokenizer: Tokenizer) -> list[str]:
    """With some made of the vocabulary's own pieces, which try its script, whichever that is."""
    named = dataclasses.astuple(tokenizer.special)
    ordinary = [index for index in range(tokenizer.vocab_size) if index not in named]
    stride = max(len(ordinary) // _PIECES_IN_A_TEXT, 1)
    own = (tokenizer.decode(ordinary[at::stride]) for at in range(min(stride, _MOST_TEXTS)))
    return [*_PROBES, *own, *_other_forms(), *_every_script()]


def probe_pairs(tokenizer: Tokenizer) -> tuple[list[str], list[str]]:
    """Each probe text, with the one before it as its second."""
    texts = probe_texts(tokenizer)
    return texts, [texts[-1], *texts[:-1]]


def as_pair(
    special: SpecialIds, first: list[int], second: list[int]
) -> tuple[list[int], list[int]]:
    """The ids and the type ids that a model must get."""
    ids = [special.cls, *first, special.sep, *second, special.sep]
    return ids, [0] * (len(first) + 2) + [1] * (len(second) + 1)


def _other_forms() -> list[str]:
    written = (*_PROBES, *_SPELLINGS)
    forms: Final = ("NFC", "NFD", "NFKC", "NFKD")
    others = [unicodedata.normalize(form, text) for form in forms for text in written]
    return [text for text in dict.fromkeys([*_SPELLINGS, *others]) if text not in _PROBES]


@functools.cache
def _every_script() -> list[str]:
    some = list(filter(str.isprintable, characters()))[::_CHARACTER_STRIDE]
    starts = range(0, len(some), _CHARACTERS_IN_A_TEXT)
    return [" ".join(some[at : at + _CHARACTERS_IN_A_TEXT]) for at in starts]

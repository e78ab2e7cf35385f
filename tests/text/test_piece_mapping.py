"""Pieces are matched by what they spell, within and across the two kinds of vocabulary."""

import pytest

from albert_tpu.text.model_proto import Piece, PieceType, unigram_model
from albert_tpu.text.piece_mapping import map_pieces
from albert_tpu.text.tokenizer import parse_vocabulary
from albert_tpu.text.vocabulary_fit import measure_fit

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def word_pieces(pieces, folds=True):
    text = "\n".join(["[PAD]", "[unused0]", "[MASK]", "[SEP]", "[CLS]", "[UNK]", *pieces.split()])
    return parse_vocabulary(text.encode(), "vocab.txt", folds, not folds)


def sentence_pieces(pieces, folds=True, with_bytes=False):
    listed = [Piece("<pad>", 0, PieceType.CONTROL), Piece("<unk>", 0, PieceType.UNKNOWN)]
    listed += [Piece(name, 0, PieceType.CONTROL) for name in ("[CLS]", "[SEP]", "[MASK]")]
    listed += [Piece(name, 0, PieceType.BYTE) for name in BYTES if with_bytes]
    listed += [Piece(piece, -1) for piece in pieces.split()]
    return parse_vocabulary(unigram_model(listed, b"", "identity"), "s.model", folds, not folds)


def spelled(old, new):
    """Text that the old vocabulary lacks is shown after a question mark."""
    return {
        piece: " ".join(old.pieces[part] if isinstance(part, int) else f"?{part}" for part in parts)
        for piece, parts in zip(new.pieces, map_pieces(old, new), strict=True)
    }


BERT = word_pieces("in ##in ##s i n s ##i ##n , ##, 中 ##中 Ï a")
ALBERT = sentence_pieces("▁ ▁in in s i n , 中 Ï 1 ▁1 ▁1, a")
NEW_SENTENCE = sentence_pieces("▁in in ▁ins ins ▁Ïn Ï , ▁, 中 ▁ ▁жin ж ▁1, sa", folds=False)
NEW_WORD = word_pieces("in ##in ins ##ins Ïn , 中 s ##ж", folds=False)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            BERT,
            NEW_SENTENCE,
            {"▁in": "in", "in": "##in", "▁ins": "in ##s", "ins": "##in ##s", "▁Ïn": "in"}
            | {"Ï": "##i", ",": ",", "▁,": ",", "中": "中", "▁жin": "?ж ##in", "▁": "?"}
            | {"<pad>": "[PAD]", "<unk>": "[UNK]", "[CLS]": "[CLS]", "[MASK]": "[MASK]"},
        ),
        (
            ALBERT,
            NEW_WORD,
            {"in": "▁in", "##in": "in", "ins": "▁in s", "##ins": "in s", "Ïn": "▁in", ",": ","}
            | {"中": "中", "s": "▁ s", "##ж": "?ж", "[unused0]": "?[unused0]"}
            | {"[PAD]": "<pad>", "[UNK]": "<unk>", "[SEP]": "[SEP]"},
        ),
        (
            ALBERT,
            NEW_SENTENCE,
            {"▁": "▁", "in": "in", "Ï": "i", "▁жin": "▁ ?ж in", "▁,": "▁ ,", "▁1,": "▁1 ,"},
        ),
        (BERT, NEW_WORD, {"##ins": "##in ##s", "[unused0]": "[unused0]", ",": ","}),
        (word_pieces("Ïn in", folds=False), NEW_SENTENCE, {"▁Ïn": "Ïn", "▁in": "in"}),
        (
            BERT,
            sentence_pieces("s", with_bytes=True),
            {"<0x73>": "##s", "<0x2C>": ",", "<0xD0>": "?<0xD0>"},
        ),
        (
            sentence_pieces("▁ s", with_bytes=True),
            sentence_pieces("жs", with_bytes=True),
            {"<0xD0>": "<0xD0>", "жs": "<0xD0> <0xB6> s"},
        ),
    ],
)
def test_pieces_are_spelled_in_old_ones(old, new, expected):
    found = spelled(old, new)
    assert {piece: found[piece] for piece in expected} == expected


def test_fit_counts_lost_letters_and_pieces_but_no_signs():
    fit = measure_fit(BERT, ["ins inж $", "中中 in"])
    assert (fit.lost_letters, fit.lost_share) == (["i", "n", "ж"], 3 / 10)
    assert fit.pieces_per_word == 4 / 3

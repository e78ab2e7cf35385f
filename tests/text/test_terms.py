import pytest
import sentencepiece

from albert_tpu.errors import Refused
from albert_tpu.export.transformers_tokenizer import as_tokenizers
from albert_tpu.text import load_tokenizer
from albert_tpu.text.terms import read_terms, with_terms
from tests.support import base_documents

LINES = [line for document in base_documents()[:20] for line in document]
SPECIALS = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1}
SPECIALS |= {"control_symbols": ["[CLS]", "[SEP]", "[MASK]"]}
TERMS = ["Zoledronate", "Sjögren syndrome", "1,25-diol"]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffZoledronate\r\n\r\n Sjo\u0308gren\xa0syndrome \r\n1,25-diol".encode(),
        "\r\n".join(["# Drugs, 2026", *TERMS]).encode("utf-16"),
        'sep=;\rZoledronate;;\r;;\r"Sjögren syndrome";;\r"1,25-diol",\r'.encode(),
    ],
)
def test_terms_are_read_as_people_save_them(tmp_path, content):
    (tmp_path / "terms.txt").write_bytes(content)
    assert read_terms(str(tmp_path / "terms.txt")) == TERMS


@pytest.mark.parametrize(
    ("content", "mention"),
    [
        (b"one\naspirin,12\n", "Line 2 .* several columns"),
        (b"a\tb", "several columns"),
        (b"x" * 101, "over 100 characters"),
        ("Sjögren\n".encode("cp1252"), "UTF-8"),
        (b"PK\x03\x04\x14\0\0\0", "UTF-8"),
        (b"\n \n", "no terms"),
    ],
)
def test_a_list_that_is_unclear_is_refused(tmp_path, content, mention):
    (tmp_path / "terms.txt").write_bytes(content)
    with pytest.raises(Refused, match=mention):
        read_terms(str(tmp_path / "terms.txt"))


@pytest.mark.parametrize("is_foreign", [False, True])
def test_each_word_becomes_one_sentence_piece_and_other_text_keeps_its_ids(
    base_vocab, foreign_model, is_foreign
):
    old = load_tokenizer(foreign_model(**SPECIALS) if is_foreign else base_vocab)
    known = next(piece[1:] for piece in old.pieces[::-1] if piece[0] == "▁" and piece[1:])
    new = with_terms(old, ["Zoledronate", "zoledronates zoledronate", "Ωmega", "東京大学", known])
    assert new.pieces == [*old.pieces, "▁zoledronate", "▁zoledronates", "▁ωmega", "東京大学"]
    assert new.encode("ZOLEDRONATE zoledronates ωmega") == [300, 301, 302]
    assert new.encode("の東京大学")[-1] == 303
    assert [new.encode(line) for line in LINES] == [old.encode(line) for line in LINES]
    assert new.has_built_in_choices != is_foreign
    plain = sentencepiece.SentencePieceProcessor(model_proto=new.file_bytes)
    assert plain.encode("zoledronate") == [300]


@pytest.mark.parametrize("options", [None, {}, {"add_dummy_prefix": False}])
def test_a_word_with_a_term_in_its_middle_keeps_its_ids(base_vocab, foreign_model, options):
    old = load_tokenizer(base_vocab if options is None else foreign_model(**SPECIALS, **options))
    new = with_terms(old, ["tat"])
    others = "the station mutate habitat"
    assert new.encode(f"{others} tat") == [*old.encode(others), 300]


def test_word_pieces_are_added_as_the_tokeniser_splits_them(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n-\nsyndrome\n")
    new = with_terms(load_tokenizer(tmp_path / "vocab.txt"), ["Sjögren syndrome", "COVID-19"])
    assert new.pieces[7:] == ["sjogren", "covid", "19"]
    assert new.encode("Sjögren syndrome covid-19") == [7, 6, 8, 5, 9]


def test_a_bpe_model_takes_no_terms_but_goes_to_transformers(foreign_model):
    model = load_tokenizer(foreign_model(model_type="bpe", byte_fallback=True, **SPECIALS))
    with pytest.raises(Refused, match="unigram"):
        with_terms(model, TERMS)
    texts = [*LINES, "a 東 b"]
    rows = as_tokenizers(model).encode_batch(texts, add_special_tokens=False)
    assert [row.ids for row in rows] == list(map(model.encode, texts))

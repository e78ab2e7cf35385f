"""Other people's vocabularies fold text only if they were made that way."""

import io
import json
import logging

import pytest
import sentencepiece

from albert_tpu.text import load_tokenizer
from tests.data.written_records import create, segments, split_features
from tests.support import shared, unavailable
from tests.text.test_tokenizer import PUBLISHED, SPECIALS, download

RESERVED = ["[PAD]", "[UNK]", *SPECIALS]
CASED = ["Café", "Cafe", "café", "cafe"]


@pytest.fixture
def vocab_txt(tmp_path):
    def vocab_txt(pieces, name="vocab.txt"):
        (tmp_path / name).write_text("\n".join([*RESERVED, *pieces]), encoding="utf-8")
        return tmp_path / name

    return vocab_txt


def spelled(path, **flags):
    tokenizer = load_tokenizer(path, **flags)
    return tokenizer.decode(tokenizer.encode("Café"))


@pytest.mark.parametrize(
    ("rare", "others", "expected"),
    [
        ("Cafe", 998, (False, True)),
        ("Cafe", 999, (True, False)),
        ("##fé", 998, (True, True)),
        ("##fé", 999, (True, False)),
        ("한국", 998, (True, True)),
        ("##É", 1, (True, False)),
        ("[Unused1]", 1, (True, False)),
    ],
)
def test_text_is_folded_unless_that_strands_over_a_thousandth(vocab_txt, rare, others, expected):
    tokenizer = load_tokenizer(vocab_txt([rare, *(f"w{number}" for number in range(others))]))
    assert (tokenizer.do_lower_case, tokenizer.keep_accents) == expected


@pytest.mark.parametrize(
    ("name", "rule", "has_marks"),
    [
        ("hi_xquad", "nmt_nfkc", True),
        ("th_tud", "nmt_nfkc", True),
        ("ru_taiga", "nmt_nfkc", True),
        # Stripping takes Hangul apart, and only the first of these puts it together again.
        ("ko_wikipedia", "nmt_nfkc", False),
        ("ko_wikipedia", "identity", True),
    ],
)
def test_real_text_gets_the_ids_that_sentencepiece_gives(tmp_path, name, rule, has_marks):
    text = shared(f"data/corpus/other/{name}.txt").read_text(encoding="utf-8")
    lines = [" ".join(line[:300].split()) for line in text.split("\n") if line.strip()][:300]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=1500,
        hard_vocab_limit=False,
        normalization_rule_name=rule,
        control_symbols=SPECIALS,
        minloglevel=2,
        **PUBLISHED,
    )
    (tmp_path / "their.model").write_bytes(model.getvalue())
    ours = load_tokenizer(tmp_path / "their.model")
    assert ours.keep_accents == has_marks
    plain = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    # The original has a rule of its own for a digit before a comma.
    lines = [line for line in lines if not any(c.isdigit() or "A" <= c <= "ɏ" for c in line)]
    assert len(lines) > 10 and list(map(ours.encode, lines)) == plain.encode(lines)


def test_published_cased_bert_is_known_by_its_pieces(tmp_path):
    published = download("google-bert/bert-base-cased", "vocab.txt", unavailable)
    with open(published, "rb") as file:
        (tmp_path / "vocab.txt").write_bytes(file.read())
    assert spelled(tmp_path / "vocab.txt") == "Café"


@pytest.mark.parametrize(
    ("settings", "flags", "expected"),
    [
        ({}, {}, "Café"),
        ({"tokenizer_class": "BertTokenizer"}, {}, "Café"),
        ({"do_lower_case": True}, {}, "cafe"),
        ({"do_lower_case": True, "strip_accents": False}, {}, "café"),
        ({"do_lower_case": False, "strip_accents": True}, {}, "Cafe"),
        ({"do_lower_case": True}, {"do_lower_case": False}, "Café"),
        ({"do_lower_case": True}, {"keep_accents": True}, "café"),
        ({"do_lower_case": False}, {"do_lower_case": True}, "café"),
    ],
)
def test_flags_come_first_and_then_settings(vocab_txt, tmp_path, settings, flags, expected):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert spelled(vocab_txt(CASED), **flags) == expected
    assert spelled(vocab_txt(CASED, "unrelated.txt")) == "Café"


def test_only_the_pieces_choice_gets_a_notice(vocab_txt, caplog):
    caplog.set_level(logging.INFO, "albert_tpu")
    load_tokenizer(vocab_txt(CASED), do_lower_case=False)
    load_tokenizer(vocab_txt(["cafe"]))
    assert not caplog.text
    load_tokenizer(vocab_txt(CASED))
    load_tokenizer(vocab_txt(CASED[2:]))
    assert "is cased: 50.0%" in caplog.text and "marks in 50.0%" in caplog.text


def test_other_programs_files_beside_a_vocabulary_are_passed_over(vocab_txt, tmp_path):
    (tmp_path / "manifest.json").write_text("[]")
    (tmp_path / "run.json").write_text('{"facts": 1}')
    (tmp_path / "vocabulary.json").write_text('{"fingerprint": "other", "do_lower_case": true}')
    assert spelled(vocab_txt(CASED)) == "Café"


@pytest.mark.parametrize(
    ("flags", "expected"), [({}, "Café"), ({"do_lower_case": True, "keep_accents": False}, "cafe")]
)
def test_records_follow_the_rule_and_their_copy_remembers(vocab_txt, tmp_path, flags, expected):
    (tmp_path / "text").write_text("Café\nCafé\n\n" * 20, encoding="utf-8")
    create(tmp_path / "text", vocab_txt(CASED), tmp_path / "out", **flags).succeeded()
    ids = [len(RESERVED) + CASED.index(expected)]
    assert all(pair == [ids, ids] for pair in segments(split_features(tmp_path / "out")))
    assert spelled(tmp_path / "out/vocab.txt") == expected

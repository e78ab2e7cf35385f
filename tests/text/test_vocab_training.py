import collections
import dataclasses
import gzip
import re
import subprocess
import sys
import unicodedata

import pytest
import sentencepiece
from numpy.lib.stride_tricks import sliding_window_view

from albert_tpu.errors import Refused
from albert_tpu.text import load_tokenizer
from albert_tpu.text.corpus import Corpus, CorpusSettings
from albert_tpu.text.normalization import Normalization
from albert_tpu.text.sampling import sample_text
from albert_tpu.text.vocab_training import VocabSettings, train_vocab
from albert_tpu.text.weights import parse_weights
from tests.data.written_records import create, manifest_of, split_features, target_flags, true_ids
from tests.support import as_text, base_documents, command_line, run

ACCENTED = ["Schön schon", "ma má mà mã", "får far", "İZMİR IŞIK", "कुल कल", "Vi\u1ec7t"]
BASE = as_text(base_documents())
WITH_ACCENTS = BASE + as_text([[*ACCENTED, "Vie\u0323\u0302t"]] * 50)


def test_accents_and_turkish_casing_travel_inside_the_file(train):
    tokenizer = train(WITH_ACCENTS, vocab_size=300, character_coverage=1, language="tr_TR")
    assert dataclasses.astuple(tokenizer.special) == (0, 1, 2, 3, 4)
    assert (tokenizer.do_lower_case, tokenizer.keep_accents) == (True, True)
    assert (tokenizer.language, tokenizer.vocab_size) == ("tr", 300)
    assert b"albert_tpu/1 do_lower_case=1 keep_accents=1 language=tr " in tokenizer.file_bytes
    plain = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.file_bytes)
    for line in ACCENTED:
        words = {tuple(tokenizer.encode(word)) for word in line.split()}
        assert len(words) == len(line.split())
        assert 1 not in tokenizer.encode(line)
        assert plain.encode(unicodedata.normalize("NFD", line)) == tokenizer.encode(line)
    assert tokenizer.encode("Vie\u0323\u0302t") == tokenizer.encode("Vi\u1ec7t")
    assert tokenizer.decode(tokenizer.encode("İZMİR IŞIK")) == "izmir ışık"


def test_records_keep_the_vocabularys_rules_with_no_flag_repeated(train, tmp_path):
    tokenizer = train(WITH_ACCENTS, vocab_size=300, character_coverage=1, language="tr")
    (tmp_path / "spiece.model").write_bytes(tokenizer.file_bytes)
    (tmp_path / "text").write_text("İZMİR IŞIK\nScho\u0308n कुल\n", encoding="utf-8")
    places = (tmp_path / "text", tmp_path / "spiece.model", tmp_path / "out")
    create(*places, sentence_order=False, masked_lm_prob=0, eval_fraction=0).succeeded()
    assert "[CLS] izmir ışık schön कुल [SEP]" in run("inspect_data", input_file=places[2]).stdout
    assert manifest_of(places[2])["text"]["language"] == "tr"


def test_cased_and_stripped_on_request(train):
    tokenizer = train(WITH_ACCENTS, vocab_size=300, do_lower_case=False, keep_accents=False)
    assert tokenizer.decode(tokenizer.encode("Schön Việt")) == "Schon Viet"
    assert (tokenizer.do_lower_case, tokenizer.keep_accents) == (False, False)


def test_only_widths_and_ligatures_are_folded_beyond_canonical_forms():
    normalizer = Normalization(False, True, None).normalizer("")
    characters = [
        character
        for character in map(chr, range(0x30000))
        if unicodedata.category(character)[0] in "LMNPS" and character != "▁"
    ]
    found = normalizer.normalize(characters)
    assert normalizer.normalize([unicodedata.normalize("NFD", c) for c in characters]) == found
    shape = re.compile(
        "WIDTH|LIGATURE|^SMALL|(FINAL|INITIAL|MEDIAL|ISOLATED) FORM|VERTICAL|NON-BREAKING|RIAL SIGN"
        "|DIGRAPH|TATWEEL|TSHEG BSTAR|LETTER (DZ|LJ|NJ)|WITH SMALL LETTER [JZ]"
    )
    for character, text in zip(characters, found, strict=True):
        if text != "▁" + unicodedata.normalize("NFC", character):
            assert shape.search(unicodedata.name(character)), ascii(character)
            folded = unicodedata.normalize("NFKC", text.replace("▁", " "))
            assert folded.split() == unicodedata.normalize("NFKC", character).split()


@pytest.mark.parametrize("flags", [{}, {"keep_accents": False}])
def test_compatibility_characters_keep_their_meaning(train, flags):
    pairs = ["10⁶ 106", "tʰa tha", "h₂o h2o", "1½ 11⁄2", "ℝ r", "① 1", "1º 1o", "ㅋ \u110f"]
    thai = "\u0e19\u0e49\u0e33"
    tokenizer = train(BASE + as_text([[*pairs, thai]] * 50), vocab_size=300, **flags)
    for pair in pairs:
        first, second = map(tokenizer.encode, pair.split())
        assert first != second
        assert tokenizer.decode(first + second) == pair
    expected = "\u0e19\u0e33" if flags else thai
    assert tokenizer.decode(tokenizer.encode(thai)) == expected


def test_joined_words_keep_their_joiners_and_are_masked_whole(train, tmp_path):
    persian, sinhala = "\u0645\u06cc\u200c\u0631\u0648\u0645", "\u0dc1\u0dca\u200d\u0dbb\u0dd3"
    spaced = persian.replace("\u200c", " ")
    documents = base_documents()
    for lines in documents[:50]:
        lines[4:4] = [persian, spaced, sinhala]
    text = as_text(documents)
    (tmp_path / "text").write_text(text, encoding="utf-8")
    # The smaller vocabulary has no room for whole words, so that masking has pieces to part.
    for size in (300, 42):
        tokenizer = train(text, vocab_size=size, language="fa")
        assert tokenizer.encode(persian) != tokenizer.encode(spaced)
        (tmp_path / "spiece.model").write_bytes(tokenizer.file_bytes)
        places = (tmp_path / "text", tmp_path / "spiece.model", tmp_path / str(size))
        create(*places, dupe_factor=5).succeeded()
        features = split_features(places[2])
        for word in (persian, sinhala):
            ids = tokenizer.encode(word)
            assert tokenizer.decode(ids) == word and 1 not in ids
            assert "".join(tokenizer.pieces[index] for index in ids).count("▁") == 1
            assert size == 300 or len(ids) > 4
            is_word = (sliding_window_view(true_ids(features), len(ids), 1) == ids).all(axis=2)
            targets = sliding_window_view(target_flags(features), len(ids), 1)[is_word]
            assert set(targets.sum(axis=1)) == {0, len(ids)}


def test_awkward_spellings_are_normalised():
    normalizer = Normalization(True, True, None).normalizer("")
    for text, expected in {
        "VIÊ\u0323T Vie\u0302\u0323t": "việt việt",
        "İI ｶﾞ Ａ": "ii ガ a",
        "ﬁne Ĳs \ufefb a\xa0b": "fine ijs \u0644\u0627 a b",
        "\ufeffa\xadb\u200bc\t\n d": "ab c d",
        "می\u200cروم": "می\u200cروم",
        "ب\u0651\u064e": "ب\u064e\u0651",
        "ทำ ท\u0e4d\u0e32": "ทำ ทำ",
    }.items():
        assert normalizer.normalize(text) == "▁" + expected.replace(" ", "▁")


@pytest.mark.parametrize("flag", ["do_lower_case", "keep_accents"])
def test_a_flag_may_repeat_but_not_contradict_the_vocabulary(base_vocab, flag):
    assert getattr(load_tokenizer(base_vocab, **{flag: True}), flag)
    with pytest.raises(Refused, match=f"--{flag} is false"):
        load_tokenizer(base_vocab, **{flag: False})


def test_a_later_format_is_refused(base_vocab, tmp_path):
    later = base_vocab.read_bytes().replace(b"albert_tpu/1", b"albert_tpu/2")
    (tmp_path / "spiece.model").write_bytes(later)
    with pytest.raises(Refused, match="Upgrade"):
        load_tokenizer(tmp_path / "spiece.model")


def test_the_same_text_gives_the_same_file_quietly_in_another_process(base_vocab, tmp_path):
    (tmp_path / "other name").write_bytes(gzip.compress(BASE.replace("\n", "\r\n").encode()))
    flags = command_line("train_vocab", input_file="other name", output_dir="out", vocab_size=300)
    result = subprocess.run(
        [sys.executable, "-m", "albert_tpu", *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert (tmp_path / "out/spiece.model").read_bytes() == base_vocab.read_bytes()
    assert all(re.match("Text:|Learning|Wrote", line) for line in result.stderr.splitlines())


def test_another_vocabulary_is_never_overwritten(base_corpus, base_vocab, tmp_path):
    (tmp_path / "spiece.model").write_bytes(base_vocab.read_bytes())
    flags = {"input_file": base_corpus, "output_dir": tmp_path}
    assert "already made" in run("train_vocab", vocab_size=300, **flags).succeeded().stderr
    run("train_vocab", vocab_size=200, **flags).refused("spiece.model", "--output_dir")
    assert (tmp_path / "spiece.model").read_bytes() == base_vocab.read_bytes()
    (tmp_path / "spiece.model").write_bytes(b"")
    run("train_vocab", vocab_size=300, **flags).refused("--output_dir")


@pytest.mark.parametrize("size", [10, 30000])
def test_an_impossible_size_gets_one_that_works(base_corpus, tmp_path, train, size):
    outcome = run("train_vocab", input_file=base_corpus, output_dir=tmp_path / "v", vocab_size=size)
    suggested = int(re.search(r"Give --vocab_size=(\d+)", outcome.refused(size).stderr)[1])
    assert not (tmp_path / "v").exists()
    assert train(base_corpus, vocab_size=suggested).vocab_size == suggested


def test_a_refusal_takes_the_log_away(base_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("albert_tpu.text.vocab_training._LOG_FILE_FROM_BYTES", 0)
    run("train_vocab", input_file=base_corpus, output_dir=tmp_path / "v", vocab_size=9).refused()
    assert not list(tmp_path.iterdir())


def test_a_tilde_is_the_home_folder(base_corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    run("train_vocab", input_file=base_corpus, output_dir="~/v", vocab_size=99).succeeded()
    saved = (tmp_path / "v/spiece.model").read_bytes()
    assert load_tokenizer("~/v/spiece.model").file_bytes == saved


def test_a_size_that_may_move_follows_the_text_and_loses_no_character(tmp_path, caplog):
    def trained(name, text, **freedom):
        (tmp_path / name).write_text(f"{text}\n", encoding="utf-8")
        corpus = CorpusSettings(input_file=str(tmp_path / name))
        settings, folder = VocabSettings(vocab_size=200), str(tmp_path / f"{name}-out")
        return load_tokenizer(train_vocab(corpus, settings, folder, shrink_to_fit=True, **freedom))

    assert trained("small", "a cat sat").vocab_size < 200
    ideographs = "".join(map(chr, range(0x4E00, 0x4E00 + 400)))
    with pytest.raises(Refused, match="--vocab_size=406"):
        trained("wide", ideographs)
    wide = trained("wide", ideographs, may_grow=True)
    assert wide.decode(wide.encode(ideographs)) == ideographs
    assert "--language=zh" in caplog.text


def test_lost_characters_are_counted_and_ascii_is_kept(tmp_path):
    (tmp_path / "text").write_text(BASE + "ж ж ю %\n", encoding="utf-8")
    outcome = run("train_vocab", input_file=tmp_path / "text", output_dir=tmp_path, vocab_size=300)
    assert "become <unk>: 2 (ж ю), in 3 of" in outcome.succeeded().stderr
    assert "%" in load_tokenizer(tmp_path / "spiece.model").pieces


def corpus_of(path, lines):
    path.write_text("\n".join(lines))
    return Corpus(CorpusSettings(input_file=str(path)))


def test_a_large_corpus_is_sampled_evenly(tmp_path):
    corpus = corpus_of(tmp_path / "a", (f"{number:05} {'x' * 44}" for number in range(50_000)))
    sample = sample_text([corpus], [1.0], 200_000)
    assert 140_000 < sum(map(len, sample)) <= 200_000
    fifths = collections.Counter(line[0] for line in sample)
    assert [fifths[digit] / len(sample) for digit in "01234"] == pytest.approx([0.2] * 5, abs=0.03)


def test_weights_set_the_shares_whatever_the_sizes(tmp_path):
    corpora = [corpus_of(tmp_path / "a", ["aaa"] * 50), corpus_of(tmp_path / "b", ["bbb"] * 9000)]
    sample = sample_text(corpora, parse_weights("3,1", "a,b"), 1_000_000)
    assert sample.count("aaa") / len(sample) == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("weights", ["1", "1,2,3", "1,0", "1,-1", "1,nan", "1,inf", "a,b", ""])
def test_bad_weights_are_refused(weights):
    with pytest.raises(Refused, match="--input_weights"):
        parse_weights(weights, "a,b")

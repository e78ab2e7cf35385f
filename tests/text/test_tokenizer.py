import dataclasses
import json
import pickle

import pytest
import sentencepiece

from albert_tpu.errors import Refused
from albert_tpu.text import load_tokenizer
from albert_tpu.text.tokenizer import VocabularyChoice
from tests.data.written_records import create, segments, split_features, true_ids
from tests.support import shared, unavailable

SPECIALS = ["[CLS]", "[SEP]", "[MASK]"]
PUBLISHED = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1}
WORD_PIECES = ["[PAD]", "[UNK]", *SPECIALS, "un", "##able", "##a", "cafe", "Café", ",", "中", "ος"]


def download(repository, name, when_missing):
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(repository, name)
    except Exception as error:
        when_missing(f"needs {repository} ({type(error).__name__})")


@pytest.mark.parametrize(
    ("kind", "repository", "name", "when_missing"),
    [
        ("sentencepiece", "albert/albert-base-v2", "spiece.model", pytest.skip),
        ("wordpiece", "google-bert/bert-base-uncased", "vocab.txt", unavailable),
    ],
)
def test_published_vocabularies_give_the_originals_ids(kind, repository, name, when_missing):
    with shared("parity/token_ids.jsonl").open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    tokenizer = load_tokenizer(download(repository, name, when_missing))
    assert [tokenizer.encode(row["text"]) for row in rows] == [row[kind] for row in rows]
    ids, lengths = tokenizer.encode_batch([row["text"] for row in rows])
    assert ids.tolist() == [index for row in rows for index in row[kind]]
    assert lengths.tolist() == [len(row[kind]) for row in rows]


def test_flags_decide_a_foreign_models_casing_and_accents(foreign_model):
    path = foreign_model(
        control_symbols=SPECIALS, user_defined_symbols=["Café", "Cafe", "café"], **PUBLISHED
    )
    plain = sentencepiece.SentencePieceProcessor(model_file=str(path))
    for flags, expected in [
        ({"do_lower_case": True, "keep_accents": False}, "cafe"),
        ({"do_lower_case": True}, "café"),
        ({"keep_accents": False}, "Cafe"),
        ({}, "Café"),
    ]:
        assert load_tokenizer(path, **flags).encode(" Cafe\u0301\t") == plain.encode(expected)


def test_a_comma_is_split_from_the_digit_before_it(foreign_model):
    path = foreign_model(
        ["a 7 , b"] * 50, control_symbols=SPECIALS, user_defined_symbols=["7,"], **PUBLISHED
    )
    plain = sentencepiece.SentencePieceProcessor(model_file=str(path))
    expected = [*plain.encode("a"), *plain.encode("7"), plain.piece_to_id(","), *plain.encode("b")]
    assert load_tokenizer(path).encode("a7, b") == expected


def test_a_model_without_special_tokens_is_refused(foreign_model, base_corpus, tmp_path):
    outcome = create(base_corpus, foreign_model(), tmp_path / "out")
    outcome.refused("<pad>, [CLS], [SEP], [MASK]", "train_vocab")
    assert not (tmp_path / "out").exists()


def test_a_models_list_of_pieces_points_to_the_model(base_corpus, tmp_path):
    options = {"model_prefix": tmp_path / "own", "vocab_size": 40, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(input=base_corpus, **options)
    create(base_corpus, tmp_path / "own.vocab", tmp_path / "out").refused(tmp_path / "own.model")


def test_records_use_a_models_own_special_ids(foreign_model, tmp_path):
    path = foreign_model(["[ S E P ] M A K"] * 50, pad_id=5, user_defined_symbols=SPECIALS)
    (tmp_path / "text").write_text("a [SEP] b [MASK]\nb a\n\n" * 20)
    create(tmp_path / "text", path, tmp_path / "out", do_lower_case=False).succeeded()
    features = split_features(tmp_path / "out")
    ids = true_ids(features)
    assert (ids[:, 0] == 3).all() and ((ids == 4).sum(axis=1) == 2).all()
    assert ((ids == 5) == (features["input_mask"] == 0)).all()
    assert 6 in features["input_ids"] and 6 not in ids
    assert load_tokenizer(path).decode(max(segments(features)[0], key=len)) == "a [SEP] b [MASK]"


@pytest.mark.parametrize("declared_as", ["control_symbols", "user_defined_symbols"])
def test_special_tokens_are_found_by_name_and_never_come_from_text(foreign_model, declared_as):
    path = foreign_model(["[ S E P ] M A K"] * 50, pad_id=5, **{declared_as: SPECIALS})
    tokenizer = load_tokenizer(path, do_lower_case=False)
    assert dataclasses.astuple(tokenizer.special) == (5, 0, 3, 4, 6)
    assert not {3, 4, 5, 6} & set(tokenizer.encode("a [SEP] b [MASK][CLS] <pad>"))
    assert tokenizer.decode(tokenizer.encode("a [SEP] b")) == "a [SEP] b"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<unk>\t0\n<s>\t0\n</s>\t0\na\t-2.5\n", r"--spm_model_file=.*30k\.model"),
        (b"", "lacks the special tokens"),
        (b"\x80\x81", "neither"),
    ],
)
def test_other_files_are_refused(tmp_path, content, message):
    (tmp_path / "30k.vocab").write_bytes(content)
    with pytest.raises(Refused, match=message):
        load_tokenizer(tmp_path / "30k.vocab")


def test_a_cut_model_is_refused(tmp_path, base_vocab):
    (tmp_path / "cut.model").write_bytes(base_vocab.read_bytes()[:-1000])
    with pytest.raises(Refused, match=r"cut\.model is neither a whole"):
        load_tokenizer(tmp_path / "cut.model")


def test_one_vocabulary_is_needed_and_the_model_wins(base_vocab):
    with pytest.raises(Refused, match="--spm_model_file"):
        VocabularyChoice().load()
    with pytest.raises(Refused, match=r"absent\.txt"):
        VocabularyChoice(vocab_file="absent.txt").load()
    choice = VocabularyChoice(spm_model_file=str(base_vocab), vocab_file="absent.txt")
    assert choice.load().file_bytes == base_vocab.read_bytes()


@pytest.fixture
def vocab_txt(tmp_path):
    path = tmp_path / "vocab.txt"
    path.write_text("\n".join(WORD_PIECES) + "\n", encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("text", "flags", "pieces"),
    [
        ("UnAble,CAFÉ", {}, "un ##able , cafe"),
        ("Café", {"do_lower_case": False}, "Café"),
        ("unablex un", {}, "[UNK] un"),
        ("un中un", {}, "un 中 un"),
        ("un\u200b\x0c\ufffdable\xa0un", {}, "un ##able un"),
        ("ΟΣ", {}, "ος"),
        ("un" + "a" * 198, {}, "un" + " ##a" * 198),
        ("un" + "a" * 199, {}, "[UNK]"),
        ("[SEP]", {"do_lower_case": False}, "[UNK] [UNK] [UNK]"),
    ],
)
def test_word_pieces_follow_berts_rules(vocab_txt, text, flags, pieces):
    tokenizer = load_tokenizer(vocab_txt, **flags or {"do_lower_case": True, "keep_accents": False})
    ids = tokenizer.encode(text)
    assert [WORD_PIECES[index] for index in ids] == pieces.split()


def test_a_vocab_txt_saved_on_windows_is_the_same_vocabulary(vocab_txt):
    clean = load_tokenizer(vocab_txt)
    vocab_txt.write_bytes("\r\n".join(WORD_PIECES).encode("utf-8-sig"))
    saved = load_tokenizer(vocab_txt)
    assert (saved.pieces, saved.fingerprint) == (WORD_PIECES, clean.fingerprint)
    assert saved.fingerprint == "f791e2c9938c6a53"


def test_repeated_and_odd_lines_keep_berts_numbering(vocab_txt, caplog):
    vocab_txt.write_text("\n".join([*WORD_PIECES, "un", "", "\u2028", "z"]), encoding="utf-8")
    assert load_tokenizer(vocab_txt).encode("un z") == [13, 16]
    assert "'un' on line 6" in caplog.text


def test_tokenisers_can_be_sent_to_workers(vocab_txt, base_vocab):
    for tokenizer in map(load_tokenizer, (vocab_txt, base_vocab)):
        expected = tokenizer.encode("unable cafe")
        assert pickle.loads(pickle.dumps(tokenizer)).encode("unable cafe") == expected


def test_decoding_shows_special_tokens(base_vocab):
    tokenizer = load_tokenizer(base_vocab)
    ids = [2, *tokenizer.encode("One two"), 4, *tokenizer.encode("six"), 3]
    assert tokenizer.decode(ids) == "[CLS] one two [MASK] six [SEP]"

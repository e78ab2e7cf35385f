"""Raw text gets our ids from transformers' AutoTokenizer and from the exported preprocessor."""

import contextlib
import dataclasses
import json
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import sentencepiece

import albert_tpu
from albert_tpu.errors import Refused
from albert_tpu.export.id_differences import IdDifferences
from albert_tpu.export.preprocess_probes import probe_texts
from albert_tpu.export.saved_model.tokenizer_ops import as_ops
from albert_tpu.export.transformers_check import LoadedTokenizer, check_tokenizer
from albert_tpu.export.transformers_folder import write_tokenizer
from albert_tpu.model.formats.stored_vocabulary import tokenizer_in
from albert_tpu.runtime import tf
from albert_tpu.text import load_tokenizer
from albert_tpu.text.terms import with_terms
from albert_tpu.text.tokenizer import VocabularyChoice
from tests.export.exported_models import write_run
from tests.many_scripts import samples, tokenizer_named
from tests.support import as_text, base_documents, run, run_peer, shared
from tests.text.test_tokenizer import PUBLISHED, SPECIALS

pytestmark = pytest.mark.slow
PAIR = base_documents()[0][0].split()[:2]
MASKED = f"{PAIR[0]} [MASK] {PAIR[1]} <unk> [SEP]"
TYPED = "a [SEP] b <unk> <pad> [CLS] [UNK][PAD]"
SPELLINGS = ["می\u200cروم", "می روم", "ශ්\u200dරී", "10⁶", "106", "tʰa", "tha", "\u0e19\u0e49\u0e33"]
TERM_TEXTS = ["the station tat", "station"]
# Marks, joiners and letters that compose, vanish or change with their neighbours.
PARTS = [*"aAEIİΣ .'1\t\r\n\0▁²ﬁｶﾞㅋㅠ하นا", "[SEP]", "<unk>", "<pad>"]
PARTS += "\u0301\u0323\u0302\u0332\u200c\u200d\u200b\xad\ufeff\u1112\u1161\u11ab\ua7f2\U0002b820"
PARTS += "\u0e4d\u0e32\u0e33\u0e49\u0958\u093c\u094d\u064e\u0651\u0654\u2e4f"


def wikitext():
    paths = sorted(shared("data/corpus/en/wikitext-2").iterdir())
    return [line for path in paths for line in path.read_text(encoding="utf-8").split("\n")]


def jumbles():
    rng = random.Random(0)
    return ["".join(rng.choices(PARTS, k=rng.randint(0, 8))) for _ in range(1000)]


def trained(folder, lines, **flags):
    (text := folder.with_suffix(".txt")).write_text("\n".join(lines), encoding="utf-8")
    run("train_vocab", input_file=text, output_dir=folder, **flags).succeeded()
    return load_tokenizer(folder / "spiece.model")


def small_tokenizers(work):
    """Each with the texts that it is for."""
    lines = as_text([*base_documents()[:50], SPELLINGS * 50, ["the station cat"] * 50]).split("\n")
    own = trained(work / "vocabulary", lines, vocab_size=300, language="fa")
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "station", "cat"]
    (work / "vocab.txt").write_text("\n".join(pieces))
    word_pieces = load_tokenizer(work / "vocab.txt")
    return {
        "spellings": (own, SPELLINGS + TERM_TEXTS),
        "sentence_piece_term": (with_terms(own, ["tat"]), TERM_TEXTS),
        "word_piece_term": (with_terms(word_pieces, ["tat"]), TERM_TEXTS),
    }


@dataclasses.dataclass
class Asked:
    work: Path
    tokenizers: dict
    texts: dict
    answers: dict

    def differing(self, name):
        encode, rows = self.tokenizers[name].encode, self.answers[name]
        return [
            text for text, ids in zip(self.texts[name], rows, strict=True) if ids != encode(text)
        ]


@pytest.fixture(scope="module")
def asked(tmp_path_factory, base_vocab):
    work = tmp_path_factory.mktemp("ids")
    hard, cased = [*samples(), *jumbles(), TYPED], {"do_lower_case": False, "keep_accents": True}
    every_line = wikitext() + hard
    lines = [line[:200] for line in wikitext()[::8] + samples()[::2]]
    cases = small_tokenizers(work) | {
        "own": (trained(work / "large", lines, vocab_size=4000), every_line),
        # It knows no bracket, so a typed special token can't be spelled.
        "own_cased": (trained(work / "cased", samples()[:60], vocab_size=300, **cased), hard),
        "bert": (tokenizer_named("bert"), every_line),
        "bert_cased": (tokenizer_named("bert", **cased), hard),
        "bytes": (tokenizer_named("bytes", **cased), hard),
    }
    with contextlib.suppress(pytest.skip.Exception):
        cases["albert"] = (tokenizer_named("albert"), every_line)
    tokenizers, texts = ({name: case[at] for name, case in cases.items()} for at in (0, 1))
    for name, tokenizer in tokenizers.items():
        (work / name).mkdir()
        write_tokenizer(str(work / name), tokenizer, 512)

    write_run(work / "run", base_vocab)
    (work / "run/run.json").write_text(
        json.dumps({"format_version": 1, "settings": {"max_seq_length": 24}})
    )
    flags = {"init_checkpoint": work / "run", "format": "transformers"}
    run("export", export_path=work / "model", **flags).succeeded()
    jobs = {"texts": texts, "pair": PAIR, "masked": MASKED, "typed": TYPED}
    (work / "jobs.json").write_text(json.dumps(jobs))
    run_peer(Path(__file__).with_name("tokenizer_peer.py").read_text(), work)
    return Asked(work, tokenizers, texts, json.loads((work / "answers.json").read_text()))


@pytest.mark.parametrize("name", ["own", "own_cased", "bert", "bert_cased"])
def test_every_line_gets_our_ids(asked, name):
    assert asked.differing(name) == []


@pytest.mark.parametrize(("name", "count"), [("albert", 0), ("bytes", 12)])
def test_a_foreign_sentence_piece_model_differs_only_at_a_comma_after_a_digit(asked, name, count):
    if name not in asked.tokenizers:
        pytest.skip("needs albert/albert-base-v2")
    ours, differing = asked.tokenizers[name], asked.differing(name)
    assert len(differing) == count
    assert all(re.search(r"\d[,，]", text) for text in differing)
    differences = IdDifferences(ours, LoadedTokenizer(str(asked.work / name), ours).encode)
    assert all(differences.cause(text) == "digit_comma" for text in differing)


@pytest.mark.parametrize("name", ["own", "own_cased", "bert", "bert_cased", "bytes"])
def test_the_check_sees_what_transformers_does_and_the_folder_reads_back(asked, name):
    ours, folder = asked.tokenizers[name], str(asked.work / name)
    loaded, back = LoadedTokenizer(folder, ours), tokenizer_in(folder, VocabularyChoice())
    texts = asked.texts[name][-1200:]
    assert list(map(loaded.encode, texts)) == asked.answers[name][-1200:]
    assert list(map(back.encode, texts)) == list(map(ours.encode, texts))
    assert "alone and in pairs" in check_tokenizer(ours, loaded)


@pytest.mark.parametrize("name", ["spellings", "sentence_piece_term", "word_piece_term"])
def test_joiners_compatibility_characters_and_terms_get_our_ids_in_both_exports(asked, name):
    ours, texts = asked.tokenizers[name], asked.texts[name]
    ids = as_ops(ours)(tf.constant(texts)).merge_dims(1, -1).to_list()
    assert ids == asked.answers[name] == list(map(ours.encode, texts))
    if name == "spellings":
        assert list(map(ours.decode, ids)) == texts
    elif name == "word_piece_term":
        assert ids == [[5, 6, 8], [6]]
    else:
        old = asked.tokenizers["spellings"].encode
        assert ids == [[*old("the station"), 300], old("station")]


def test_a_pair_goes_from_the_tokeniser_straight_to_the_model(asked):
    run("export", init_checkpoint=asked.work / "run", export_path=asked.work / "tf").succeeded()
    preprocessor, encoder = (
        tf.saved_model.load(str(asked.work / "tf" / part)) for part in ("preprocessor", "encoder")
    )
    theirs = asked.answers["pair"]
    [ids], [types] = theirs["input_ids"], theirs["token_type_ids"]
    first = ids.index(3) + 1
    assert types == [0] * first + [1] * (len(ids) - first) and types[-2] == 1
    segments = [preprocessor.tokenize(tf.constant([word])) for word in PAIR]
    ours = encoder(preprocessor.bert_pack_inputs(segments, seq_length=tf.constant(len(ids))))
    np.testing.assert_allclose(ours["sequence_output"], theirs["last_hidden_state"], atol=1e-4)
    np.testing.assert_allclose(ours["pooled_output"], theirs["pooler_output"], atol=1e-4)
    assert asked.answers["decoded"] == " ".join(PAIR)


@pytest.mark.parametrize("name", ["model", "saved_again"])
def test_the_fill_mask_pipeline_sees_the_mask_and_no_other_typed_token(asked, name):
    source, back = (albert_tpu.load_model(asked.work / each) for each in ("run", name))
    theirs, [guesses] = asked.answers[f"{name}_pipeline"], source.fill_mask(MASKED)
    expected = [(guess.id, guess.probability) for guess in guesses]
    np.testing.assert_allclose(theirs["guesses"], expected, atol=1e-4)
    assert theirs["ids"] == source.tokenizer.encode(TYPED)
    texts = probe_texts(source.tokenizer)
    assert list(map(back.tokenizer.encode, texts)) == list(map(source.tokenizer.encode, texts))


@pytest.mark.parametrize("name", ["own", "own_cased", "bert", "bert_cased", "bytes"])
def test_a_typed_mask_stands_for_one_piece_with_any_vocabulary(asked, name):
    ours = asked.tokenizers[name]
    theirs, mask = LoadedTokenizer(str(asked.work / name), ours), ours.special.mask
    the, stop = ours.encode("the"), ours.encode("the.")[-1]
    assert theirs.encode("[MASK] the [MASK][MASK].") == [mask, *the, mask, mask, stop]


def test_typed_tokens_can_be_asked_for_and_truncation_is_at_the_length_trained(asked):
    assert asked.answers["unsplit"] == [2, 3, 1, 3]
    assert len(asked.answers["cut"]) == 24


@pytest.mark.parametrize(
    ("file", "old", "new", "mention"),
    [
        ("tokenizer_config.json", '"token_type_ids"', '"other"', "token_type_ids"),
        ("tokenizer_config.json", "split_special_tokens", "other", r"other ids .*\[SEP\]"),
        ("tokenizer.json", '"String": "[MASK]"', '"String": "other"', "no mask"),
        ("tokenizer.json", '"type_id": 1', '"type_id": 0', "token_type_ids"),
        ("tokenizer.json", '"NFC"', '"NFKC"', "other ids"),
    ],
)
def test_the_check_notices_a_wrong_tokeniser(asked, tmp_path, file, old, new, mention):
    ours, path = asked.tokenizers["own"], tmp_path / file
    shutil.copytree(asked.work / "own", tmp_path, dirs_exist_ok=True)
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(Refused, match=mention):
        check_tokenizer(ours, LoadedTokenizer(str(tmp_path), ours))


@pytest.mark.parametrize(
    "options",
    [
        {"normalization_rule_name": "identity", "byte_fallback": True},
        {"add_dummy_prefix": False},
        {"remove_extra_whitespaces": False, "split_by_whitespace": False},
    ],
)
def test_other_kinds_of_sentence_piece_model_pass_the_check(tmp_path, options):
    with (path := tmp_path / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(as_text(base_documents()[:40]).splitlines()),
            model_writer=file,
            control_symbols=SPECIALS,
            **PUBLISHED | options | {"vocab_size": 400, "minloglevel": 2},
        )
    ours = load_tokenizer(path, do_lower_case=True, keep_accents=False)
    write_tokenizer(str(tmp_path), ours, 512)
    assert "alone and in pairs" in check_tokenizer(ours, LoadedTokenizer(str(tmp_path), ours))


def test_a_digit_comma_or_a_tie_excuses_nothing_else():
    ours = tokenizer_named("foreign")
    plain = sentencepiece.SentencePieceProcessor(model_proto=ours.file_bytes).encode
    assert IdDifferences(ours, plain).cause("a 7, a") == "digit_comma"
    assert IdDifferences(ours, lambda text: plain(text)[:-1]).cause("a 7, a") == "fault"
    ids = ours.encode("the water")
    assert IdDifferences(ours, lambda _: ids).cause("the water") is None
    assert IdDifferences(ours, lambda _: ids[::-1]).cause("the water") == "fault"
    letters = list(map(ours.pieces.index, "▁the▁water"))
    assert IdDifferences(ours, lambda _: letters).cause("the water") == "fault"

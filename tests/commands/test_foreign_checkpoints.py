"""Other people's models keep their casing, accents and ids in every command."""

import json
import shutil

import numpy as np
import pytest
import tokenizers

import albert_tpu
from albert_tpu.errors import Refused
from albert_tpu.export.transformers_folder import write_transformers
from albert_tpu.model import weights as names
from albert_tpu.model.checkpoint import write_checkpoint
from albert_tpu.model.config import save_config
from albert_tpu.runtime import tf
from albert_tpu.text import load_tokenizer
from albert_tpu.text.word_piece import WordPieceTokenizer
from tests.data.written_records import create, segments, split_features
from tests.runs import pretrain_only, train, weights_and_slots
from tests.small_model import random_weights, small_config
from tests.support import as_text, base_documents, run
from tests.text.conftest import foreign_model  # noqa: F401
from tests.text.test_tokenizer import PUBLISHED, SPECIALS

pytestmark = pytest.mark.usefixtures("untraced")
TEXT, CASED_IDS, LOWERED_IDS = "Bill paid the bill", [5, 7, 8, 6], [6, 7, 8, 6]
ONE_STEP = {"num_train_steps": 1, "train_batch_size": 4, "keep_checkpoint_max": 0}
# With tokenizer_config.json, without it, and with a flag against it. The first two part only
# where the model is opened, so a slow command takes one of them.
CASES = {
    "settings": (True, {}, CASED_IDS),
    "pieces": (False, {}, CASED_IDS),
    "flag": (True, {"do_lower_case": True}, LOWERED_IDS),
}


def write_bert(folder, words, settings=None):
    """A transformers BERT whose tokeniser is only a vocab.txt and any `settings`."""
    pieces = "\n".join(["[PAD]", "[UNK]", *SPECIALS, *words])
    config = small_config(vocab_size=5 + len(words), embedding_size=12, num_hidden_groups=2)
    weights = random_weights(config)
    (folder.parent / "pieces.txt").write_text(pieces)
    tokenizer = load_tokenizer(folder.parent / "pieces.txt")
    write_transformers(config, weights, tokenizer, None, str(folder))
    for path in folder.iterdir():
        if path.name not in ("config.json", "model.safetensors", "vocab.txt"):
            path.unlink()
    if settings:
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return weights


def on_cased_bert(command, tmp_path, has_settings, **flags):
    settings = {"do_lower_case": False} if has_settings else None
    write_bert(tmp_path / "bert", ["Bill", "bill", "paid", "the"], settings)
    told = run(command, init_checkpoint=tmp_path / "bert", **flags).succeeded().stderr
    assert told.count("is cased") == (not has_settings)


def pretraining_flags(tmp_path, line):
    (tmp_path / "text.txt").write_text(as_text([[line] * 2] * 40))
    places = {"input_file": tmp_path / "text.txt", "output_dir": tmp_path / "out"}
    return places | ONE_STEP | {"masking": "static", "dupe_factor": 1, "num_workers": 1}


def preprocessed(export, text):
    preprocessor = tf.saved_model.load(str(export / "preprocessor"))
    return preprocessor.tokenize(tf.constant([text])).flat_values.numpy().tolist()


@pytest.mark.slow
def test_pretrain_and_its_export_keep_the_casing(tmp_path):
    on_cased_bert("pretrain", tmp_path, has_settings=False, **pretraining_flags(tmp_path, TEXT))
    examples = segments(split_features(tmp_path / "out/records"))
    assert [CASED_IDS] * 2 in examples and {i for e in examples for i in e[0]} == set(CASED_IDS)
    assert preprocessed(tmp_path / "out/export", TEXT) == CASED_IDS


@pytest.mark.slow
def test_pretrain_obeys_a_flag_and_an_added_term_leaves_other_words_and_rows_alone(tmp_path):
    words = ["the", "station", "The"]
    weights = write_bert(tmp_path / "bert", words, {"do_lower_case": False})
    (tmp_path / "terms.txt").write_text("tat\n")
    flags = pretraining_flags(tmp_path, "The station tat") | {"add_terms": tmp_path / "terms.txt"}
    pretrain_only(init_checkpoint=tmp_path / "bert", do_lower_case=True, **flags)
    examples = segments(split_features(tmp_path / "out/records"))
    assert [[5, 6, 8]] * 2 in examples and {i for e in examples for i in e[0]} == {5, 6, 8}
    assert load_tokenizer(tmp_path / "out/vocab.txt").encode("The station tat") == [5, 6, 8]
    rows = weights_and_slots(tmp_path / "out/model.ckpt-0")[names.WORD_EMBEDDINGS]
    assert len(rows) == 9
    np.testing.assert_array_equal(rows[:8], weights[names.WORD_EMBEDDINGS])


@pytest.mark.slow
@pytest.mark.parametrize("case", ["settings", "flag"])
def test_a_classifier_keeps_the_casing(tmp_path, monkeypatch, case):
    has_settings, flags, ids = CASES[case]
    seen, encode = set(), WordPieceTokenizer.encode_batch

    def watched(self, texts):
        if TEXT in texts:
            seen.add(tuple(encode(self, [TEXT])[0]))
        return encode(self, texts)

    monkeypatch.setattr(WordPieceTokenizer, "encode_batch", watched)
    table = tmp_path / "train.csv"
    table.write_text("text,label\n" + f"{TEXT},a\nthe bill,b\n" * 10)
    flags = flags | {"train_file": table, "output_dir": tmp_path / "out", "train_step": 1}
    flags["eval_file"] = table
    on_cased_bert("run_classifier", tmp_path, has_settings, do_train=True, **flags)
    assert seen == {tuple(ids)}
    assert load_tokenizer(tmp_path / "out/vocab.txt").encode(TEXT) == ids


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "case"),
    [*(("transformers", case) for case in CASES), ("savedmodel", "flag"), ("tflite", "settings")],
)
def test_every_export_keeps_the_casing(tmp_path, form, case):
    has_settings, flags, ids = CASES[case]
    export = tmp_path / "export"
    on_cased_bert("export", tmp_path, has_settings, export_path=export, format=form, **flags)
    if form == "savedmodel":
        assert preprocessed(export, TEXT) == ids
    elif form == "transformers":
        theirs = tokenizers.Tokenizer.from_file(str(export / "tokenizer.json"))
        assert theirs.encode(TEXT, add_special_tokens=False).ids == ids
    else:
        assert load_tokenizer(export / "vocab.txt").encode(TEXT) == ids


@pytest.fixture
def original(foreign_model, tmp_path):  # noqa: F811
    """A checkpoint as the original leaves it, beside a vocabulary with accents."""
    folder, config = tmp_path / "original", small_config(vocab_size=300)
    folder.mkdir()
    model = foreign_model(user_defined_symbols=["café"], control_symbols=SPECIALS, **PUBLISHED)
    shutil.copy(model, folder / "30k-clean.model")
    save_config(str(folder / "albert_config.json"), config)
    write_checkpoint(str(folder / "model.ckpt-1"), random_weights(config))
    return folder


def test_weights_with_unknown_settings_and_accented_pieces_ask_for_the_flag(original, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\n" + "one,a\ntwo,b\n" * 10)
    out = tmp_path / "out"
    for command, flags in [
        ("fill_mask", {"text": "a [MASK]"}),
        ("fill_mask", {"text": "a [MASK]", "spm_model_file": tmp_path / "foreign.model"}),
        ("export", {"export_path": out}),
        ("run_classifier", {"train_file": tmp_path / "a.csv", "output_dir": out}),
        ("pretrain", pretraining_flags(tmp_path, "one two")),
        ("train_vocab", {"output_dir": out}),
    ]:
        run(command, init_checkpoint=original, **flags).refused("--keep_accents", "--nokeep_acc")
        assert not out.exists()
    with pytest.raises(Refused, match="--keep_accents"):
        albert_tpu.load_model(original)
    model = albert_tpu.load_model(original, keep_accents=False)
    np.testing.assert_array_equal(model.embed(["café"]), model.embed(["cafe"]))

    run("train_vocab", "--nokeep_accents", init_checkpoint=original, output_dir=out).succeeded()
    stripping = load_tokenizer(out / "spiece.model")
    assert stripping.encode("café") == stripping.encode("cafe")
    again = run("train_vocab", "--keep_accents", init_checkpoint=original, output_dir=out)
    again.refused("other casing or accents")


@pytest.mark.slow
def test_training_refuses_records_that_were_folded_in_another_way(original, tmp_path):
    (tmp_path / "text").write_text(as_text(base_documents()[:20]))
    records, out = tmp_path / "records", tmp_path / "out"
    lengths = {"max_seq_length": 16, "max_predictions_per_seq": 3}
    create(tmp_path / "text", original / "30k-clean.model", records, **lengths).succeeded()
    start = {"init_checkpoint": original, "albert_config_file": None}
    assert "problems" not in train(records, out, **start).refused("--nokeep_accents").stderr
    train(records, out, "--nokeep_accents").refused("made with --keep_accents=true")
    (original / "tokenizer_config.json").write_text('{"keep_accents": false}')
    train(records, out, **start).refused("takes text with --keep_accents=false")
    train(records, out, "--keep_accents", **start, **ONE_STEP).succeeded()
    assert load_tokenizer(out / "spiece.model").keep_accents

    (records / "manifest.json").unlink()
    bare = (records / "train-*", tmp_path / "bare")
    train(*bare, spm_model_file=records / "spiece.model").refused("whether the records")

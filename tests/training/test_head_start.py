"""A model is carried over to another vocabulary, and never paired with it row by row."""

import json
import shutil

import numpy as np
import pytest

import albert_tpu
from albert_tpu.errors import Refused
from albert_tpu.export.card import Contents, card
from albert_tpu.export.source import load_source
from albert_tpu.export.transformers_folder import write_transformers
from albert_tpu.model import weights as names
from albert_tpu.model.checkpoint import write_checkpoint
from albert_tpu.model.head_start import carried_embeddings
from albert_tpu.model.pretrained import open_pretrained, save_beside
from albert_tpu.text import load_tokenizer
from albert_tpu.training.pretraining import continued_vocabulary
from albert_tpu.training.supervision import evaluation
from tests.runs import checked, pretrain_only, train, weights_and_slots
from tests.small_model import random_weights, small_config
from tests.support import as_text, base_documents, run

pytestmark = pytest.mark.usefixtures("untraced")
LETTERS = "abcdefghijklmnopqrstuvwxyz"
SPECIAL = ["[PAD]", "[MASK]", "[SEP]", "[CLS]", "[UNK]"]
PIECES = [*SPECIAL, *LETTERS, *(f"##{letter}" for letter in LETTERS)]
# As many rows as the records' vocabulary has pieces, so that no shape tells the two apart.
CONFIG = small_config(vocab_size=300, num_hidden_layers=1, max_position_embeddings=64)
WEIGHTS = random_weights(CONFIG)
WORDS = WEIGHTS[names.WORD_EMBEDDINGS]
SHORT = {"num_train_steps": 1, "train_batch_size": 4, "keep_checkpoint_max": 0}


def word_pieces(path, pieces):
    path.write_text("\n".join(pieces))
    return load_tokenizer(path, do_lower_case=True)


@pytest.fixture
def start(tmp_path):
    letters = word_pieces(tmp_path / "letters.txt", PIECES)
    write_transformers(CONFIG, WEIGHTS, letters, None, str(tmp_path / "english"))
    return tmp_path / "english"


@pytest.fixture
def saved(tmp_path):
    """The same model as a run's folder."""
    (folder := tmp_path / "saved").mkdir()
    write_checkpoint(str(folder / "model.ckpt-3"), WEIGHTS)
    save_beside(str(folder), CONFIG, word_pieces(tmp_path / "letters.txt", PIECES))
    return folder


def mean_of_letters(piece):
    word = piece.removeprefix("▁")
    parts = [f"##{letter}" if at or word == piece else letter for at, letter in enumerate(word)]
    return WORDS[[PIECES.index(part) for part in parts]].mean(axis=0)


def moved(folder, name, step):
    before, after = (weights_and_slots(folder / f"model.ckpt-{n}")[name] for n in (step - 1, step))
    return np.linalg.norm(after - before) / np.linalg.norm(before)


@pytest.mark.slow
def test_pretrain_learns_a_vocabulary_and_carries_the_model_over(start, tmp_path):
    (tmp_path / "text.txt").write_text(as_text(base_documents()[:30]))
    folder = tmp_path / "out"
    flags = {"input_file": tmp_path / "text.txt", "output_dir": folder, "init_checkpoint": start}
    flags |= SHORT | {"max_seq_length": 16, "num_workers": 1, "num_warmup_steps": 0}
    pretrain_only(vocab_size=120, **flags)

    model, first = open_pretrained(str(folder)), weights_and_slots(folder / "model.ckpt-0")
    pieces = model.tokenizer.pieces
    assert len(pieces) == model.config.vocab_size == 120
    np.testing.assert_array_equal(first[names.WORD_EMBEDDINGS][:5], WORDS[[0, 4, 3, 2, 1]])
    spelled = [index for index in range(5, 120) if pieces[index] != "▁"]
    expected = [mean_of_letters(pieces[index]) for index in spelled]
    np.testing.assert_allclose(first[names.WORD_EMBEDDINGS][spelled], expected, atol=1e-6)
    counts = np.array(json.loads((folder / "records/manifest.json").read_text())["token_counts"])
    shares = (counts + 0.5) / (counts + 0.5).sum()
    np.testing.assert_allclose(np.exp(first[names.MASKED_LM_BIAS]), shares, rtol=1e-4)
    for name in WEIGHTS.keys() - {names.WORD_EMBEDDINGS, names.MASKED_LM_BIAS}:
        scale = 0.4 if name.startswith(names.MASKED_LM_NORM) else 1
        np.testing.assert_allclose(first[name], scale * WEIGHTS[name], rtol=1e-6, err_msg=name)
    text = card(load_source(model), Contents("a test", [], {}))
    assert "started from `english`, carried over to a new vocabulary" in text

    # LAMB moves a matrix by the rate times its length. The second step is at half the peak.
    pretrain_only(**flags | {"num_train_steps": 2})
    for step, share in ((1, 1), (2, 0.5)):
        rates = [
            moved(folder, name, step) / share
            for name in (names.WORD_EMBEDDINGS, names.POSITION_EMBEDDINGS)
        ]
        assert rates == pytest.approx([0.007 * (4 / 32) ** 0.5, 0.00175 * (4 / 128) ** 0.5], 0.01)

    (rows := tmp_path / "rows.csv").write_text("text,label\none,x\nother,y\n")
    tuned, exported = tmp_path / "tuned", tmp_path / "exported"
    run("run_classifier", init_checkpoint=folder, train_file=rows, output_dir=tuned).succeeded()
    run("export", init_checkpoint=tuned, export_path=exported, format="transformers").succeeded()
    assert open_pretrained(str(exported)).tokenizer.pieces == pieces


def test_an_unknown_script_gets_rows_that_follow_its_spelling(tmp_path):
    old = word_pieces(tmp_path / "old.txt", PIECES)
    new = word_pieces(tmp_path / "new.txt", [*SPECIAL, "д", "а", "да", "дb"])
    de, a, da, db, spare = carried_embeddings(WORDS, old, new, rows=10)[5:]
    assert np.linalg.norm(de - a) > 0.3
    np.testing.assert_allclose(da, (de + a) / 2, atol=1e-6)
    np.testing.assert_allclose(db, (de + WORDS[PIECES.index("##b")]) / 2, atol=1e-6)
    np.testing.assert_allclose(spare, WORDS[: len(PIECES)].mean(axis=0), atol=1e-6)


def test_run_pretraining_carries_over_or_says_what_it_cannot_know(
    start, base_records, base_vocab, tmp_path, caplog
):
    folder, pieces = tmp_path / "run", load_tokenizer(base_vocab).pieces
    at = next(index for index, piece in enumerate(pieces) if len(piece) > 4 and piece[0] == "▁")
    bare = shutil.copy(next(base_records.glob("train-*")), tmp_path)
    for records, flags in ((base_records, {}), (bare, {"spm_model_file": base_vocab})):
        loaded = checked(records, folder, init_checkpoint=start, **flags).loaded_weights
        row = loaded[names.WORD_EMBEDDINGS][at]
        np.testing.assert_allclose(row, mean_of_letters(pieces[at]), atol=1e-6)
    assert "nothing shows" not in caplog.text

    own = {"init_checkpoint": start, "albert_config_file": None}
    train(base_records, folder, "--nodo_train", "--do_eval", **own).refused("can't be scored")
    uncopied = shutil.copytree(base_records, tmp_path / "uncopied")
    (uncopied / "spiece.model").unlink()
    train(uncopied, folder, **own).refused("doesn't lie beside them", "--spm_model_file")

    full = word_pieces(tmp_path / "full.txt", PIECES + [f"p{n}" for n in range(300 - len(PIECES))])
    write_transformers(CONFIG, WEIGHTS, full, None, str(tmp_path / "full"))
    unlabelled = train(bare, folder, **own | {"init_checkpoint": tmp_path / "full"})
    unlabelled.refused("has no manifest", "start with the id 2, but [CLS] is 3")
    assert not folder.exists()


def test_weights_that_have_lost_their_vocabulary(saved, base_records, base_vocab, caplog):
    def refused_everywhere(*mentions):
        own = {"albert_config_file": None}
        train(base_records, saved.parent / "run", init_checkpoint=saved, **own).refused(*mentions)
        train(base_records, saved, **own).refused(*mentions)
        flags = {"init_checkpoint": saved, "spm_model_file": base_vocab}
        run("fill_mask", text="[MASK]", **flags).refused(*mentions)

    (saved / "vocab.txt").unlink()
    refused_everywhere("is missing, but it was not")
    shutil.copy(base_vocab, saved)
    refused_everywhere("is not the vocabulary that the weights beside it were trained with")
    with pytest.raises(Refused, match="put their own back"):
        albert_tpu.load_model(saved)

    (saved / "spiece.model").unlink()
    (saved / "vocabulary.json").unlink()
    for folder, flags in ((saved.parent / "run", {"init_checkpoint": saved}), (saved, {})):
        caplog.clear()
        checked(base_records, folder, **flags)
        assert "nothing shows that it was trained with" in caplog.text


def test_no_other_command_takes_another_vocabulary(saved, base_vocab, base_corpus, tmp_path):
    # Of the same kind and size as the model's own.
    word_pieces(other := tmp_path / "other.txt", [*SPECIAL, *PIECES[:4:-1]])
    (rows := tmp_path / "rows.csv").write_text("text,label\na,x\nb,y\n")
    out = tmp_path / "out"
    for command, flags in {
        "fill_mask": {"text": "[MASK]"},
        "export": {"export_path": out},
        "run_classifier": {"train_file": rows, "output_dir": out},
        "predict": {"input_file": rows, "output_file": tmp_path / "answers.csv"},
    }.items():
        outcome = run(command, init_checkpoint=saved, vocab_file=other, **flags)
        outcome.refused(f"{other} is not the vocabulary of", "`pretrain`")
    assert not out.exists()

    present, text = sorted(saved.iterdir()), {"input_file": base_corpus, "output_dir": saved}
    run("train_vocab", vocab_size=100, **text).refused("trained with another vocabulary")
    records = run("create_pretraining_data", spm_model_file=base_vocab, **text)
    records.refused("trained with another vocabulary")
    assert sorted(saved.iterdir()) == present
    out.mkdir()
    shutil.copy(base_vocab, out)
    copy = {"albert_directory": saved, "checkpoint_name": "model.ckpt-3"}
    run("export_checkpoints", export_path=out / "model.ckpt", **copy).refused("would be taken for")


def test_a_run_keeps_its_vocabulary_also_for_a_follower(saved, base_records, monkeypatch):
    own = {"albert_config_file": saved / "albert_config.json"}
    train(base_records, saved, **own).refused("name it as --init_checkpoint")

    awaited = saved.parent / "awaited"
    follow = evaluation.evaluate_saved

    def follow_once_begun(*arguments):
        shutil.copytree(saved, awaited, dirs_exist_ok=True)
        return follow(*arguments)

    monkeypatch.setattr("albert_tpu.training.pretraining.run.evaluate_saved", follow_once_begun)
    follower = train(base_records, awaited, "--nodo_train", "--do_eval", eval_wait_secs=0.1, **own)
    follower.refused("built with another vocabulary")


def test_pretrain_tells_of_a_bad_fit_and_of_flags_that_clash(start, tmp_path, monkeypatch):
    (text := tmp_path / "text.txt").write_text("letters and да\n")
    # A length that is refused stops each command once the vocabulary has been judged.
    flags = {"input_file": text, "output_dir": tmp_path / "out", "max_seq_length": 1}

    def pretrain(*words, model=start):
        return run("pretrain", *words, init_checkpoint=model, **flags)

    pretrain().refused("16.7% of this text's letters", "д а", "--new_vocab")
    for accepted in ("--new_vocab", "--nonew_vocab"):
        assert "letters as unknown" not in pretrain(accepted).refused("--max_seq_length").stderr
    text.write_text("all known\n")
    assert "pieces for a word" not in pretrain().stderr
    monkeypatch.setattr(continued_vocabulary, "_LEAST_JUDGED_PIECES", len(PIECES))
    pretrain().refused("needs 4.0 pieces for a word")

    pretrain("--nonew_vocab", "--vocab_size=99").refused("--vocab_size is for a new one")
    pretrain("--new_vocab", f"--vocab_file={start / 'vocab.txt'}").refused("Give only one")
    run("pretrain", "--new_vocab", **flags).refused("--new_vocab needs --init_checkpoint")
    for name in ("vocab.txt", "tokenizer.json"):
        (start / name).unlink()
    pretrain("--new_vocab").refused("starts from the old one")
    assert not (tmp_path / "out").exists()

import dataclasses
import json
import math
import re
import shlex

import numpy as np
import pytest

import albert_tpu
from albert_tpu.errors import Refused
from albert_tpu.model.checkpoint import write_checkpoint
from albert_tpu.model.pretrained import save_beside
from albert_tpu.text import load_tokenizer
from tests.numpy_albert import NumpyAlbert
from tests.small_model import random_weights, small_config
from tests.support import ROOT, as_text, base_documents, run, unavailable
from tests.text.test_tokenizer import download

pytestmark = pytest.mark.usefixtures("untraced")
CONFIG = small_config(vocab_size=300, max_position_embeddings=32)
WEIGHTS = random_weights(CONFIG)


def save(folder, vocabulary, weights=WEIGHTS, config=CONFIG):
    folder.mkdir(exist_ok=True)
    write_checkpoint(str(folder / "model.ckpt-1"), weights)
    save_beside(str(folder), config, load_tokenizer(vocabulary))
    return folder


def in_numpy(pieces):
    ids = np.array([[2, *pieces, 3]])
    return NumpyAlbert(CONFIG, WEIGHTS).encode(ids, 0 * ids, np.ones_like(ids))[0]


def test_a_long_text_keeps_to_the_positions_that_were_trained(base_vocab, tmp_path):
    whole = albert_tpu.load_model(save(tmp_path, base_vocab))
    record = {"format_version": 1, "settings": {"max_seq_length": 7}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    model = albert_tpu.load_model(tmp_path)
    words = [piece[1:] for piece in model.tokenizer.pieces if re.fullmatch("▁...+", piece)][:10]
    ids = model.tokenizer.encode(" ".join(words))
    expected = np.concatenate([in_numpy(ids[:5]), in_numpy(ids[5:])]).mean(axis=0)
    np.testing.assert_allclose(model.embed([" ".join(words)])[0], expected, atol=1e-5)
    words[0] = words[6] = "[MASK]"
    stretches = [" ".join(words[:5]), " ".join(words[4:9])]
    for guesses, stretch in zip(model.fill_mask(" ".join(words)), stretches, strict=True):
        [alone] = whole.fill_mask(stretch)
        np.testing.assert_allclose([g[1:] for g in guesses], [g[1:] for g in alone], atol=1e-6)


def test_embeddings_are_means_whatever_else_is_in_the_batch(base_vocab, tmp_path):
    model = albert_tpu.load_model(save(tmp_path, base_vocab))
    texts = ["ab", "", " ".join(base_documents()[0]), "cd ef gh"] * 50
    vectors = model.embed(iter(texts))
    for row in (0, 1, 2, 199):
        pieces = model.tokenizer.encode(texts[row])
        parts = np.array_split(np.array(pieces, int), max(math.ceil(len(pieces) / 30), 1))
        assert (len(parts) > 1) == (row == 2)
        expected = np.concatenate([in_numpy(part) for part in parts])
        np.testing.assert_allclose(vectors[row], expected.mean(axis=0), atol=1e-5)
    assert model.embed([]).shape == (0, 12)
    with pytest.raises(Refused, match="list of texts"):
        model.embed("one text")
    with pytest.raises(Refused, match=r"texts\[1\] is nan"):
        model.embed(["ab", float("nan")])
    with pytest.raises(Refused, match="must be a str"):
        model.fill_mask(["[MASK]"])


def test_each_typed_mask_gets_the_models_probabilities(base_vocab, tmp_path):
    model = albert_tpu.load_model(save(tmp_path, base_vocab))
    text, encode = "ab [MASK]q [mask] cd", model.tokenizer.encode
    # The q follows a mask with no space, so it starts no word.
    ids = np.array([[2, *encode("ab"), 4, model.tokenizer.pieces.index("q"), 4, *encode("cd"), 3]])
    guesses = model.fill_mask(text, top_k=300)
    best = [each[0] for each in guesses]
    batch = {"input_ids": ids, "segment_ids": 0 * ids, "example_ids": np.ones_like(ids)}
    batch |= {"masked_lm_positions": np.flatnonzero(ids == 4)[None], "sentence_order_labels": 0}
    batch |= {"masked_lm_ids": np.array([[g.id for g in best]]), "masked_lm_weights": [[1, 1]]}
    expected = NumpyAlbert(CONFIG, WEIGHTS).measures(batch)
    assert expected["masked_lm_accuracy"] == 1
    chances = np.exp(-expected["target_losses"][0])
    assert [guess.probability for guess in best] == pytest.approx(chances, rel=1e-4)

    lines = run("fill_mask", init_checkpoint=tmp_path, text=text, top_k=2).succeeded().stdout
    assert lines.splitlines()[3:5] == ["[MASK] 2:", f"{chances[1]:8.1%}  {best[1].word}"]


def test_what_cant_be_filled_is_refused(base_vocab, tmp_path):
    save(tmp_path, base_vocab)
    run("fill_mask", init_checkpoint=tmp_path, text="no mask").refused("no [MASK]")
    run("fill_mask", init_checkpoint=tmp_path, text="[MASK]" * 31).refused("31 pieces", "takes 30")
    save(tmp_path, base_vocab, {k: v for k, v in WEIGHTS.items() if k.startswith("bert/")})
    run("fill_mask", init_checkpoint=tmp_path, text="[MASK]").refused("no head for masked words")


def examples(language):
    page = (ROOT / "docs/pretrained.md").read_text(encoding="utf-8")
    return re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)


@pytest.mark.slow
def test_the_manuals_examples_on_the_published_model(capsys):
    download("google-bert/bert-base-uncased", "config.json", unavailable)
    capsys.readouterr()
    [program] = examples("python")
    exec(program, {})
    assert capsys.readouterr().out.splitlines() == re.findall("  # (.*)", program)
    [session] = examples("console")
    command, shown = session.split("\n", 1)
    assert run(*shlex.split(command)[2:]).succeeded().stdout == shown


@pytest.mark.slow
def test_the_manuals_commands_on_a_small_model(base_vocab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = dataclasses.replace(CONFIG, num_hidden_layers=1, num_hidden_groups=1)
    save(tmp_path / "small", base_vocab, random_weights(config), config)
    (tmp_path / "corpus.txt").write_text(as_text(base_documents()[:30]))
    (tmp_path / "wiki.txt").write_text(as_text(base_documents()[:30]).replace("a", "ä"))
    (tmp_path / "terms.txt").write_text("zoledronate\n")
    script = "".join(examples("sh")).replace("albert/albert-base-v2", "small").replace("\\\n", "")
    for line in script.replace("1024", "48").splitlines():
        _, command, *flags = shlex.split(line)
        if command in ("pretrain", "run_pretraining"):
            flags += ["--num_train_steps=1", "--num_warmup_steps=0", "--train_batch_size=2"]
            flags += ["--precision=float32", "--max_eval_steps=1"]
        if command in ("pretrain", "create_pretraining_data"):
            flags += ["--num_workers=1", "--dupe_factor=1"]
        run(command, *flags).succeeded()
    run("export", init_checkpoint="out", export_path="exported", format="transformers").succeeded()
    for folder in ("exported", "run"):
        model = albert_tpu.load_model(folder)
        assert model.tokenizer.encode("zoledronate") == [300]
    assert model.config.max_position_embeddings == 48
    german = albert_tpu.load_model("german/export").tokenizer
    assert "ä" in german.pieces and "ä" not in model.tokenizer.pieces

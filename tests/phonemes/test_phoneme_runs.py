"""`pretrain --recipe=plbert`, and what can be done with its model."""

import json
import math
import random
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from icu4py.breakers import WordBreaker

from albert_tpu.data.phonemes.input import PhonemeInput
from albert_tpu.data.phonemes.records import manifest_in
from albert_tpu.data.phonemes.settings import PhonemeSettings
from albert_tpu.model.checkpoint import remove_checkpoint
from albert_tpu.model.config import load_config
from albert_tpu.runtime import tf
from albert_tpu.text.phonemes.inventory import PhonemeTokenizer
from albert_tpu.training.engines.devices import has_estimator
from albert_tpu.training.pretrain import pretrain
from tests import runs
from tests.cloud.test_tpu_compile import without_network
from tests.numpy_albert import NumpyAlbert, log_softmax
from tests.phonemes.phoneme_rows import made_up_rows, write_rows
from tests.support import command_line, run, run_peer, shared

pytestmark = pytest.mark.slow
CONFIG = """
batch_size: 16
num_steps: 120
save_interval: 60
log_interval: 1
dataset_params: {max_mel_length: 32, token_maps: token_maps.pkl}
model_params: {vocab_size: 178, embedding_size: 16, hidden_size: 32, num_attention_heads: 2,
               intermediate_size: 64, num_hidden_layers: 2, max_position_embeddings: 64}
"""
FLAGS = {"optimizer": "lamb", "learning_rate": 0.02, "poly_power": 1.0, "precision": "float32"}
FLAGS |= {"phonemes": True, "eval_fraction": 0.2, "eval_every_steps": 0}

# What StyleTTS 2 does with the folder, but refusing names that the model lacks or needs.
LOAD_AS_STYLETTS = """
import glob, json, sys, torch, yaml
from transformers import AlbertConfig, AlbertModel

config = yaml.safe_load(open(sys.argv[1] + "/config.yml", encoding="ascii"))
model = AlbertModel(AlbertConfig(**config["model_params"])).eval()
[path] = glob.glob(sys.argv[1] + "/step_*.t7")
net = torch.load(path, map_location="cpu", weights_only=True)["net"]
state = {name[15:]: tensor for name, tensor in net.items() if name[7:15] == "encoder."}
del state["embeddings.position_ids"]
model.load_state_dict(state, strict=True)
ids = torch.tensor([[config["symbols"].index(symbol) for symbol in json.loads(sys.argv[2])]])
print(json.dumps(model(ids).last_hidden_state.tolist()))
"""


def flags_for(source, folder, **changes):
    files = {"input_file": source / "rows.jsonl", "albert_config_file": source / "config.yml"}
    return {k: str(v) for k, v in (files | {"output_dir": folder}).items()} | FLAGS | changes


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    write_rows(folder / "rows.jsonl", made_up_rows())
    (folder / "config.yml").write_text(CONFIG)
    return folder


@pytest.fixture(scope="module")
def trained(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    run("pretrain", recipe="plbert", **flags_for(source, folder, micro_batch_size=4)).succeeded()
    return folder


def numpy_model(folder, step):
    config = load_config(str(folder / "albert_config.json"))
    return NumpyAlbert(config, runs.weights_and_slots(folder / f"model.ckpt-{step}"))


def losses_in_numpy(model, batch):
    vectors = model.encode(batch["input_ids"], batch["segment_ids"], batch["example_ids"])

    def losses(head, labels):
        chances = log_softmax(model.dense(vectors, f"cls/{head}_predictor"))
        return -np.take_along_axis(chances, batch[labels][..., None], -1)[..., 0]

    is_real = (batch["example_ids"] > 0) & (batch["example_weights"] > 0)
    phonemes = losses("mask", "phoneme_ids")[batch["target_weights"] > 0].mean()
    words = losses("word", "word_ids")[is_real].mean()
    return {"masked_lm_loss": phonemes, "word_loss": words, "loss": phonemes + words}


def test_the_losses_are_those_of_an_independent_calculation(trained):
    manifest = manifest_in(str(trained / "records"))

    def reading(shards, size):
        records = manifest.records(str(trained / "records"), shards)
        return PhonemeInput(
            records=records, settings=PhonemeSettings(), mask_id=29, batch_size=size
        )

    cases = [
        (60, reading(manifest.train, 16).training(12345, 60 * 16), runs.metrics(trained)[60]),
        (120, reading(manifest.eval, 500).evaluation(1), runs.eval_results(trained)),
    ]
    for step, batches, logged in cases:
        expected = losses_in_numpy(numpy_model(trained, step), next(batches.as_numpy_iterator()))
        assert {name: logged[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_it_learns_the_words(trained):
    scores = runs.eval_results(trained)
    # The first step has the loss of word frequencies alone.
    assert scores["word_loss"] < runs.metrics(trained)[0]["word_loss"] - 0.5
    assert {"context_gain", "unigram_entropy", "token_cosine"} <= scores.keys()
    assert (trained / "report.html").exists()


@pytest.mark.tensorflow
def test_a_run_resumes_exactly(source, tmp_path):
    flags = flags_for(source, tmp_path, num_train_steps=4, save_checkpoints_steps=2)
    flags |= {"engine": "estimator" if has_estimator() else "distribute"}
    pretrain(flags)
    whole, written = runs.weights_and_slots(tmp_path / "model.ckpt-4"), runs.metrics(tmp_path)
    remove_checkpoint(str(tmp_path / "model.ckpt-4"))
    pretrain(flags)
    runs.assert_same_tensors(runs.weights_and_slots(tmp_path / "model.ckpt-4"), whole)
    assert [row["loss"] for row in runs.metrics(tmp_path)] == [row["loss"] for row in written]
    assert "already holds these records" in (tmp_path / "run.log").read_text()


@pytest.mark.usefixtures("untraced")
def test_a_score_under_other_masks_does_not_compete_with_the_best(source, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    pretrain(flags_for(source, folder, word_mask_prob=0.5))
    assert list(folder.glob("earlier-*best.index"))


def test_one_word_rows_of_japanese_have_finite_losses_in_float16(source, tmp_path):
    """Kana stand for their sounds."""
    text = shared("data/corpus/other/ja_neko.txt").read_text("utf-8")[:3000]
    words = [word for word in WordBreaker(text, "ja") if re.fullmatch("[ぁ-ん]+", word)]
    groups = [words[at : at + (3 if at % 10 == 0 else 1)] for at in range(len(words))]
    rows = write_rows(tmp_path / "ja.jsonl", [{"words": each, "phonemes": each} for each in groups])
    folder = tmp_path / "run"
    flags = {"input_file": str(rows), "precision": "float16", "phoneme_inventory": "corpus"}
    flags |= {"train_batch_size": 4, "num_train_steps": 60}
    scores = pretrain(flags_for(source, folder, **flags))
    logged = [row for row in runs.metrics(folder) if "loss" in row]
    assert len(logged) > 50
    assert 10 < sum("masked_lm_loss" not in row for row in logged) < 50
    assert all(math.isfinite(value) for row in [*logged, scores] for value in row.values())
    assert not [event for event in runs.read_lines(folder / "events.jsonl") if "NaN" in str(event)]


def test_transformers_gives_our_outputs_from_the_styletts_export(trained, tmp_path):
    run("export", init_checkpoint=trained, export_path=tmp_path, format="styletts2").succeeded()
    ids = np.array([PhonemeTokenizer.published().encode(phonemes := "ðə kˈæt sˈæt .")])
    expected = numpy_model(trained, 120).encode(ids, 0 * ids, 0 * ids + 1)
    theirs = json.loads(run_peer(LOAD_AS_STYLETTS, tmp_path, json.dumps(phonemes)))
    np.testing.assert_allclose(theirs, expected, atol=1e-4)

    inputs = {"input_word_ids": ids, "input_mask": 0 * ids + 1, "input_type_ids": 0 * ids}
    encoder = tf.saved_model.load(str(trained / "export/encoder"))
    ours = encoder({name: tf.constant(value, tf.int32) for name, value in inputs.items()})
    np.testing.assert_allclose(ours["sequence_output"], expected, atol=1e-4)


def test_a_classifier_learns_from_strings_of_phonemes(trained, tmp_path):
    rng = random.Random(0)
    texts = ["".join(rng.choices("ɑæɪθʃptk", k=rng.randint(2, 6))) for _ in range(400)]
    table = "".join(f"{text}\t{'ʃ' in text}\n" for text in texts)
    (path := tmp_path / "task.tsv").write_text(f"text\tlabel\n{table}", "utf-8")
    flags = {"train_file": path, "output_dir": tmp_path / "run", "init_checkpoint": trained}
    flags |= {"train_step": 150, "learning_rate": 0.001, "max_seq_length": 16}
    run("run_classifier", "--do_train", "--do_eval", precision="float32", **flags).succeeded()
    results = (tmp_path / "run/eval_results.txt").read_text()
    assert float(re.findall(r"accuracy = (\S+)", results)[-1]) > 0.9


def test_plan_counts_the_real_weights(source, trained):
    flags = {"albert_config_file": source / "config.yml", "input_file": trained / "records"}
    plan = json.loads(run("plan", "--json", recipe="plbert", **flags).succeeded().stdout)
    stored = numpy_model(trained, 120).w
    assert plan["parameters"] == sum(v.size for name, v in stored.items() if "/adam_" not in name)
    assert plan["command"].startswith("albert-tpu pretrain")


@pytest.mark.tpu_compiler
def test_the_tpu_compiler_accepts_the_step(source, trained):
    flags = {"albert_config_file": source / "config.yml", "input_file": trained / "records"}
    words = command_line(
        "plan", "--json", "--compile", recipe="plbert", accelerator_type="v2-8", **flags
    )
    command = [*without_network(), sys.executable, "-m", "albert_tpu", *words]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout)["compiled"]["fits"]


def test_what_cannot_work_is_refused_and_changes_nothing(source, trained, base_corpus, tmp_path):
    new, copy = tmp_path / "new", shutil.copytree(trained, tmp_path / "copy")
    other_rows = write_rows(tmp_path / "other.jsonl", made_up_rows(50))
    (small := tmp_path / "small.yml").write_text(CONFIG.replace("178", "5"))
    for folder, changes, message in [
        (new, {"ngram": 2}, "no use for --ngram"),
        (new, {"max_seq_length": 65}, "max_position_embeddings 64"),
        (new, {"phoneme_mask_prob": 0.5}, "part of --replace_prob"),
        (new, {"albert_config_file": small}, "Set vocab_size to 17"),
        (copy, {"input_file": other_rows}, "had another text"),
        (copy, {"word_classes": 9}, "had another --word_classes"),
        (copy, {"phoneme_inventory": "corpus"}, "keeps its symbols"),
    ]:
        run("pretrain", recipe="plbert", **flags_for(source, folder, **changes)).refused(message)
    text = {"input_file": base_corpus, "output_dir": new}
    run("pretrain", word_classes=9, **text).refused("--recipe=plbert")
    run("pretrain", init_checkpoint=trained, **text).refused("--recipe=plbert")
    run("pretrain", input_file=base_corpus, output_dir=copy).refused("--recipe=plbert")
    run("run_pretraining", recipe="plbert", **text).refused("albert-tpu pretrain")
    run("export", init_checkpoint=trained, export_path=new, format="transformers").refused(
        "styletts2"
    )
    assert not new.exists()
    assert manifest_in(str(copy / "records")) == manifest_in(str(trained / "records"))

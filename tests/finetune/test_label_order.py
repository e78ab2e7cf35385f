"""A label keeps its output, whatever order a file or a config lists the labels in."""

import csv
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.finetune import toy_tasks as toy
from tests.finetune.toy_tasks import results, tune
from tests.support import run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("untraced")]
WEATHER = [("sunny", "warm"), ("snowy", "cold"), ("cloudy", "mild")]


def write(path, rows, header=("text", "label")):
    return toy.write_table(path, rows, header, ",")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weather")
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *dict(WEATHER)]
    (folder / "vocab.txt").write_text("\n".join(pieces))
    model, table = toy.write_model(folder, folder / "vocab.txt"), folder / "train.csv"
    outcome = tune("run_classifier", model, folder / "run", train_file=write(table, WEATHER * 10))
    assert "none is held out" in outcome.succeeded().stderr
    return folder / "run"


@pytest.fixture(scope="module")
def exported(trained):
    folder = trained.parent / "exported"
    run("export", init_checkpoint=trained, export_path=folder, format="transformers").succeeded()
    return folder


def relabelled(exported, folder, labels, rows=slice(None)):
    shutil.copytree(exported, folder)
    weights = load_file(folder / "model.safetensors")
    for name in ("classifier.weight", "classifier.bias"):
        weights[name] = np.ascontiguousarray(weights[name][rows])
    save_file(weights, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["id2label"] = dict(enumerate(labels))
    config["label2id"] = {label: number for number, label in enumerate(labels)}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def accuracy(model, table, folder):
    run("run_classifier", init_checkpoint=model, eval_file=table, output_dir=folder).succeeded()
    return results(folder / "eval_results.txt")["eval_accuracy"]


def test_a_file_that_lacks_a_label_is_scored_by_name(trained, tmp_path):
    assert accuracy(trained, write(tmp_path / "two.csv", WEATHER[::2]), tmp_path / "named") == 1
    bare = write(tmp_path / "bare.csv", WEATHER[2:], header=WEATHER[0])
    assert accuracy(trained, bare, tmp_path / "bare") == 1
    assert json.loads((trained / "task.json").read_text())["labels"] == ["cold", "mild", "warm"]


def test_a_transformers_folder_has_the_labels_of_its_config(exported, tmp_path):
    model = relabelled(exported, tmp_path / "m", ["warm", "mild", "cold"], slice(None, None, -1))
    texts = write(tmp_path / "new.csv", [row[:1] for row in WEATHER], ["text"])
    output = tmp_path / "answers.csv"
    run("predict", init_checkpoint=model, input_file=texts, output_file=output).succeeded()
    rows = csv.DictReader(output.read_text("utf-8-sig").splitlines())
    assert [row["prediction"] for row in rows] == ["warm", "cold", "mild"]
    assert accuracy(model, write(tmp_path / "all.csv", WEATHER), tmp_path / "scored") == 1


def test_labels_renamed_in_the_config_are_read_from_files(exported, tmp_path):
    model = relabelled(exported, tmp_path / "m", ["kalt", "lau", "heiss"])
    table = write(tmp_path / "de.csv", [("sunny", "heiss"), ("snowy", "kalt")])
    assert accuracy(model, table, tmp_path / "scored") == 1


def test_label_maps_that_disagree_are_refused(exported, tmp_path):
    model = shutil.copytree(exported, tmp_path / "m")
    config = json.loads((model / "config.json").read_text())
    config["label2id"] = {"warm": 0, "mild": 1, "cold": 2}
    (model / "config.json").write_text(json.dumps(config))
    flags = {"input_file": write(tmp_path / "a.csv", WEATHER), "output_file": tmp_path / "b.csv"}
    run("predict", init_checkpoint=model, **flags).refused("id2label", "label2id", "'cold'")


@pytest.mark.parametrize("first_line", [("text", "label"), WEATHER[0]])
def test_an_unknown_label_is_refused_by_line(trained, tmp_path, first_line):
    table = write(tmp_path / "hot.csv", [WEATHER[1], ("sunny", "hot"), WEATHER[2]], first_line)
    run(
        "run_classifier", init_checkpoint=trained, eval_file=table, output_dir=tmp_path / "run"
    ).refused("line 3", "'hot'", "cold", "mild", "warm")


def test_scoring_alone_needs_texts_to_hold_out(trained, tmp_path):
    flags = {"train_file": trained.parent / "train.csv", "do_eval": True}
    tune("run_classifier", trained, tmp_path / "run", **flags).refused("too few")


def test_other_labels_are_not_matched_by_their_order(trained, exported, tmp_path):
    header = (*"abcdefgh", "sentence1", "sentence2", "gold_label")
    rows = [(*range(8), "sunny", "", "neutral")]
    toy.write_table(tmp_path / "MNLI/dev_matched.tsv", rows, header)
    flags = {"task_name": "mnli", "data_dir": tmp_path, "do_eval": True}
    folder = tmp_path / "run"
    tune("run_classifier", trained, folder, **flags).refused("cold, mild, warm", "neutral")
    unnamed = relabelled(exported, tmp_path / "unnamed", [f"LABEL_{n}" for n in range(3)])
    tune("run_classifier", unnamed, folder, **flags).refused("id2label")
    assert not folder.exists()
    named = relabelled(exported, tmp_path / "named", ["ENTAILMENT", "CONTRADICTION", "NEUTRAL"])
    tune("run_classifier", named, folder, **flags).succeeded()
    assert results(folder / "eval_results.txt")["eval_accuracy"] == 1

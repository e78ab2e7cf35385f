"""Each command learns a tiny case: on `estimator` where that is installed, else on `distribute`."""

import csv
import json
import shutil

import pytest

from albert_tpu.training.engines.devices import has_estimator
from tests.finetune import toy_tasks as toy
from tests.finetune.toy_tasks import results, tune
from tests.support import run

pytestmark = pytest.mark.slow
on_both_engines = pytest.mark.tensorflow
SQUAD = {"max_seq_length": 16, "max_query_length": 2, "doc_stride": 6, "num_train_epochs": 24}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return toy.write_model(tmp_path_factory.mktemp("model"))


def learned(command, model, folder, *arguments, **flags):
    """Trains in the folder's run/, and gives that."""
    log = tune(command, model, folder / "run", *arguments, **flags).succeeded().stderr
    assert f"the {'estimator' if has_estimator() else 'distribute'} engine" in log
    assert "step 1/" in log
    return folder / "run"


def predicted(model, input_file, output_file):
    run(
        "predict", init_checkpoint=model, input_file=input_file, output_file=output_file
    ).succeeded()
    text = output_file.read_text("utf-8-sig")
    if output_file.suffix == ".json":
        return json.loads(text)
    return list(csv.DictReader(text.splitlines()))


@on_both_engines
def test_a_glue_task_with_the_originals_files(model, tmp_path):
    flags = {"task_name": "SST-2", "data_dir": toy.write_glue(tmp_path), "train_step": 80}
    phases = ("--do_train", "--do_eval", "--do_predict")
    folder = learned("run_classifier", model, tmp_path, *phases, **flags)
    scores = results(folder / "eval_results.txt")
    assert scores["eval_accuracy"] == scores["best"] == scores["f1"] == 1
    assert (scores["global_step"], scores["eval_loss"]) == (80, scores["loss"])
    assert (folder / "eval_results.txt").read_text().endswith("=" * 50 + "\n")
    assert (folder / "best_trial.txt").read_text() == "80:80:1.0"
    expected = [f"{n}\t{int(label == 'pos')}" for n, (_, label) in enumerate(toy.mood_rows(90, 2))]
    assert (folder / "submit_results.tsv").read_text().splitlines()[1:] == expected


def test_regression_on_labels_as_large_as_prices(base_vocab, tmp_path):
    prices = {"neg": 100_000, "neu": 250_000, "pos": 300_000}
    rows = [(text, prices[label] + n + 0.5) for n, (text, label) in enumerate(toy.mood_rows(300))]
    table = toy.write_table(tmp_path / "prices.tsv", rows)
    model = toy.write_model(tmp_path, base_vocab)
    folder = learned("run_classifier", model, tmp_path, train_file=table, train_step=300)
    scores = results(folder / "eval_results.txt")
    assert scores["pearson"] > 0.95
    assert scores["MSE"] ** 0.5 < 25_000


@pytest.fixture(scope="module")
def tagger(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    train, new = (toy.write_conll(folder / f"{n}.conll", 60, n) for n in range(2))
    return learned("run_tagger", model, folder, train_file=train, eval_file=new, train_step=40)


@on_both_engines
def test_tagging(tagger):
    scores = results(tagger / "eval_results.txt")
    assert scores["entity_f1"] == scores["eval_accuracy"] == 1


@pytest.mark.usefixtures("untraced")
def test_a_tagger_predicts_new_sentences(tagger, tmp_path):
    rows = predicted(tagger, toy.write_conll(tmp_path / "new.conll", 9, 2), tmp_path / "tags.csv")
    assert {row["word"] for row in rows if row["prediction"] == "B-LOC"} == set(toy.NAMES)
    assert [row["prediction"] for row in rows] == [row["tag"] for row in rows]


def squad_flags(folder):
    files = {"train_file": folder / "0.json", "predict_file": folder / "1.json"}
    return SQUAD | files | {"do_train": True, "do_predict": True}


def learned_squad(command, model, folder, impossible_share):
    for seed in range(2):
        toy.write_squad(folder / f"{seed}.json", 80, seed, impossible_share)
    return learned(command, model, folder, **squad_flags(folder))


@pytest.fixture(scope="module")
def squad_v1(model, tmp_path_factory):
    return learned_squad("run_squad_v1", model, tmp_path_factory.mktemp("squad"), 0)


@pytest.fixture(scope="module")
def squad_v2(model, tmp_path_factory):
    return learned_squad("run_squad_v2", model, tmp_path_factory.mktemp("squad"), 0.3)


def answers_in(folder):
    return json.loads((folder / "predictions.json").read_text())


@on_both_engines
@pytest.mark.parametrize(("version", "may_abstain"), [("squad_v1", False), ("squad_v2", True)])
def test_squad(request, version, may_abstain):
    folder = request.getfixturevalue(version)
    assert results(folder / "eval_results.txt")["f1"] > 95
    assert (folder / "eval_results.txt").read_text().endswith("best perf happened at step: 120\n")
    assert set(answers_in(folder).values()) == {*toy.NAMES, *[""] * may_abstain}
    assert (folder / "null_odds.json").exists() == may_abstain


def test_prediction_alone_takes_the_windows_of_training(squad_v1, tmp_path):
    folder, new = shutil.copytree(squad_v1, tmp_path / "run"), squad_v1.parent / "1.json"
    (folder / "predictions.json").unlink()
    run("run_squad_v1", "--do_predict", output_dir=folder, predict_file=new).succeeded()
    assert answers_in(folder) == answers_in(squad_v1)


def test_predict_gives_the_runs_answers_as_json(squad_v2, tmp_path):
    new, table = squad_v2.parent / "1.json", tmp_path / "answers.csv"
    assert predicted(squad_v2, new, tmp_path / "answers.json") == answers_in(squad_v2)
    run("predict", init_checkpoint=squad_v2, input_file=new, output_file=table).refused(".json")


def test_another_threshold_changes_the_answers_and_not_the_best(model, squad_v2, tmp_path):
    folder = shutil.copytree(squad_v2, tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.glob("*best*")}
    flags = squad_flags(squad_v2.parent) | {"null_score_diff_threshold": -1000}
    assert "Best, at step" not in tune("run_squad_v2", model, folder, **flags).succeeded().stderr
    assert set(answers_in(folder).values()) == {""}
    assert {path: path.read_bytes() for path in folder.glob("*best*")} == before


@pytest.fixture(scope="module")
def race(model, tmp_path_factory):
    folder = toy.write_race(tmp_path_factory.mktemp("race"))
    flags = {"data_dir": folder, "train_step": 50, "warmup_step": 5, "max_qa_length": 8}
    return learned("run_race", model, folder, **flags)


@on_both_engines
def test_race(race):
    assert results(race / "eval_results.txt")["eval_accuracy"] == 1


def test_race_predicts_alone(race, tmp_path):
    phases = ("--nodo_train", "--nodo_eval", "--do_predict")
    run("run_race", *phases, output_dir=race, data_dir=race.parent).succeeded()
    assert results(race / "predict_results.txt")["eval_accuracy"] == 1
    questions = race.parent / "RACE/test/high/all.txt"
    gold = [json.loads(line)["answers"][0] for line in questions.read_text().splitlines()]
    assert [row["prediction"] for row in predicted(race, questions, tmp_path / "a.csv")] == gold

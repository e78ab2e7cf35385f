import csv
import json
import shutil
import subprocess
import sys

import pytest

from albert_tpu.export import serving
from albert_tpu.finetune import run as tuning_run
from albert_tpu.model.checkpoint import remove_checkpoint, saved_steps, write_checkpoint
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.runtime import tf
from tests.finetune import toy_tasks as toy
from tests.finetune.toy_tasks import results, tune
from tests.processes import Process
from tests.runs import assert_same_tensors, tensors
from tests.support import command_line, run, unavailable

pytestmark = pytest.mark.slow
STEPS = {"train_step": 60, "save_checkpoints_steps": 20}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    dropout = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
    return toy.write_model(tmp_path_factory.mktemp("model"), **dropout)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "moods.csv"
    return toy.write_table(path, toy.mood_rows(150), ("Review", "Mood"), ";", "utf-8-sig")


@pytest.fixture(scope="module")
def trained(model, table, tmp_path_factory):
    """Trained without evaluation, which is left to a later command."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    outcome = tune("run_classifier", model, folder, "--do_train", train_file=table, **STEPS)
    assert "15 of 150 are held out" in outcome.succeeded().stderr
    assert "Warning" not in outcome.stderr
    assert not (folder / "eval_results.txt").exists()
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.mark.usefixtures("untraced")
def test_evaluation_alone_scores_each_checkpoint_and_can_be_repeated(table, folder, tmp_path):
    flags = {"output_dir": folder, "train_file": table}
    run("run_classifier", "--do_eval", **flags).succeeded()
    text = (folder / "eval_results.txt").read_text()
    assert [line for line in text.splitlines() if "global_step" in line] == [
        f"global_step = {step}" for step in (20, 40, 60)
    ]
    first = results(folder / "eval_results.txt")
    run("run_classifier", "--do_eval", export_dir=tmp_path / "served", **flags).succeeded()
    again = results(folder / "eval_results.txt")
    assert again["eval_accuracy"] == again["best"] == first["best"] == 1
    assert saved_steps(str(folder)) == [0, 20, 40, 60]
    confusion = json.loads((folder / "confusion.json").read_text())
    assert (confusion["labels"], confusion["counts"][0]) == (["neg", "neu", "pos"], [5, 0, 0])
    served = tf.saved_model.load(str(tmp_path / "served")).signatures["serving_default"]
    assert served.structured_outputs["probabilities"].shape[-1] == 3


def test_a_resumed_run_equals_the_unbroken_one(model, table, trained, folder):
    for path in folder.glob("model.ckpt-[46]0.*"):
        path.unlink()
    tune("run_classifier", model, folder, "--do_train", train_file=table, **STEPS).succeeded()
    assert_same_tensors(tensors(folder / "model.ckpt-60"), tensors(trained / "model.ckpt-60"))


def test_two_processes_with_accumulation_give_the_same_model(model, table, trained, tmp_path):
    if not shutil.which("mpirun"):
        unavailable("needs Open MPI")
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
    flags = toy.QUICK | STEPS | {"init_checkpoint": model, "output_dir": tmp_path}
    flags |= {"train_file": table, "predict_file": table, "micro_batch_size": 4}
    line = [*launcher, sys.executable, "-m", "albert_tpu", *command_line("run_classifier", **flags)]
    finished = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    ours, alone = (tensors(each / "model.ckpt-60") for each in (tmp_path, trained))
    weights = [name for name in alone if name.startswith(("bert/", "output_"))]
    assert_same_tensors({n: ours[n] for n in weights}, {n: alone[n] for n in weights}, 1e-4)
    assert len((tmp_path / "test_results.tsv").read_text().splitlines()) == 150


def test_13_rows_on_8_devices_score_as_on_one(folder, tmp_path):
    rows = toy.mood_rows(13, seed=5)
    rows[4] = (rows[4][0], "pos")
    table = toy.write_table(tmp_path / "13.tsv", rows, ("Review", "Mood"), encoding="utf-8-sig")
    flags = {"init_checkpoint": folder, "eval_file": table, "predict_file": table}
    flags["precision"] = "float32"
    one, eight = tmp_path / "one", tmp_path / "eight"
    run(
        "run_classifier", output_dir=one, eval_batch_size=1, predict_batch_size=1, **flags
    ).succeeded()
    sizes = {"num_cpu_devices": 8, "eval_batch_size": 8, "predict_batch_size": 8}
    Process(command_line("run_classifier", output_dir=eight, **sizes, **flags)).finish().succeeded()
    scores = results(eight / "eval_results.txt")
    assert scores == pytest.approx(results(one / "eval_results.txt"), abs=1e-5)
    assert scores["eval_accuracy"] == pytest.approx(12 / 13)
    written = (eight / "submit_results.tsv").read_text().splitlines()[1:]
    assert [line.split("\t")[1] for line in written] == [m for _, m in toy.mood_rows(13, seed=5)]


@pytest.mark.usefixtures("untraced")
def test_predict_keeps_the_order_and_makes_no_formula(trained, tmp_path):
    texts = ["one two three four five six superb", "=awful(one)", "plain two"]
    new = toy.write_table(tmp_path / "new.csv", [(text,) for text in texts], ("Review",))
    flags = {"init_checkpoint": trained, "input_file": new, "output_file": tmp_path / "out/a.csv"}
    run("predict", **flags).succeeded()
    rows = list(csv.DictReader(flags["output_file"].read_text("utf-8-sig").splitlines()))
    assert [row["prediction"] for row in rows] == ["pos", "neg", "neu"]
    assert rows[1]["Review"] == "'=awful(one)"
    run("predict", **flags).refused("exists")


def test_a_head_is_kept_only_for_the_same_labels(trained, table, tmp_path, monkeypatch):
    def in_place_of_training(jobs, *_):
        heads.append(jobs[0].initial_weights()["output_weights"])

    heads = []
    monkeypatch.setattr(tuning_run.starting, "train", in_place_of_training)
    other = toy.write_table(tmp_path / "other.tsv", [(t, f"x{m}") for t, m in toy.mood_rows(30)])
    for path in (table, other):
        tune("run_classifier", trained, tmp_path / "new", "--do_train", train_file=path).succeeded()
    stored = tensors(trained / "model.ckpt-60")["output_weights"]
    assert [(head == stored).all() for head in heads] == [True, False]


def test_a_folder_of_the_original_stands_for_its_best_checkpoint(model, folder, monkeypatch):
    (folder / "task.json").unlink()
    write_checkpoint(str(folder / "model.ckpt-best"), tensors(folder / "model.ckpt-20"))
    exported = []
    monkeypatch.setattr(serving, "export_for_serving", lambda own, *_, **__: exported.append(own))
    # As in the original's commands, where the handle brings the vocabulary.
    flags = {"albert_hub_module_handle": model, "spm_model_file": "from_tf_hub"}
    run("run_classifier", output_dir=folder, export_dir=folder / "served", **flags).succeeded()
    assert [own.name for own in exported] == [str(folder / "model.ckpt-best")]


def test_refusals_leave_nothing_behind(model, table, trained, tmp_path):
    new, glue = tmp_path / "new", {"task_name": "rte", "data_dir": toy.write_glue(tmp_path)}
    tune("run_classifier", model, new, **glue).refused("nothing to do")
    tune("run_classifier", model, new, "--do_eval", **glue).refused(
        "has not been trained", "--do_train"
    )
    tune("run_classifier", model, new, eval_file=table).refused("--train_file")
    tune("run_classifier", model, new, train_file=table, **glue).refused("either")
    tune("run_classifier", model, new, train_file=table, max_seq_length=65).refused(65, 64)
    tune("run_classifier", model, new, train_file=table, micro_batch_size=5).refused(16, 5)
    both = {"train_step": 5, "num_train_epochs": 2}
    tune("run_classifier", model, new, train_file=table, **both).refused("--num_train_epochs")
    tune("run_squad_v1", model, new, "--do_train", max_query_length=8).refused("--train_file")
    run("run_classifier", output_dir=new, train_file=table).refused("--init_checkpoint")
    run("predict", init_checkpoint=model, input_file=table, output_file=new / "a.csv").refused(
        "fill_mask"
    )
    assert not new.exists()
    tune("run_classifier", model, model, train_file=table).refused("pretraining run")
    tune("run_classifier", model, trained, "--do_train", **glue).refused(
        "neg, neu, pos", "entailment"
    )


def test_a_finished_run_is_not_passed_off_as_one_on_other_data(model, table, folder, tmp_path):
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    more = toy.write_table(tmp_path / "more.tsv", toy.mood_rows(1500), ("Review", "Mood"))
    scored = {"train_file": more, "eval_file": table}
    tune("run_classifier", model, folder, **scored).refused("60 steps on other examples")
    tune("run_classifier", model, folder, train_file=more, train_step=70).refused("may have seen")
    other = shutil.copytree(model, tmp_path / "other")
    tune("run_classifier", other, folder, train_file=table).refused(model, other, "--output_dir")
    run(
        "run_classifier", "--do_eval", output_dir=folder, train_file=table, eval_fraction=0.3
    ).refused("may have seen")
    tune("run_classifier", model, folder, train_file=table, do_lower_case=False).refused("casing")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.usefixtures("untraced")
def test_a_finished_runs_command_scores_its_best_on_another_file(model, table, tmp_path):
    def command(seed):
        path = toy.write_table(tmp_path / "held.tsv", toy.mood_rows(30, seed), ("Review", "Mood"))
        # At rate 0 no later score is higher, so the best is not the last.
        flags = {"train_step": 2, "save_checkpoints_steps": 1, "learning_rate": 0}
        outcome = tune("run_classifier", model, folder, train_file=table, eval_file=path, **flags)
        return outcome.succeeded().stderr

    folder = tmp_path / "run"
    command(seed=1)
    before = {path: path.read_bytes() for path in folder.glob("*best*")}
    command(seed=2)
    assert results(folder / "eval_results.txt")["global_step"] == 1
    assert {path: path.read_bytes() for path in folder.glob("*best*")} == before
    assert "Raise --train_step" in command(seed=1)


def test_a_later_checkpoint_of_the_pretraining_run_is_pointed_out(model, table, folder):
    flags = STEPS | {"train_file": table, "do_train": True}
    write_checkpoint(str(model / "model.ckpt-2"), tensors(model / "model.ckpt-1"))
    try:
        later = tune("run_classifier", model, folder, **flags).succeeded()
        same = tune("run_classifier", model / "model.ckpt-1", folder, **flags).succeeded()
    finally:
        remove_checkpoint(str(model / "model.ckpt-2"))
    assert f"{model / 'model.ckpt-2'} is not used" in later.stderr
    assert "is not used" not in same.stderr


@pytest.mark.usefixtures("untraced")
def test_training_that_goes_on_unscored_is_what_predicts(model, table, folder):
    flags = {"train_file": table, "predict_file": table}
    scored = tune("run_classifier", model, folder, "--do_eval", **flags).succeeded().stderr
    assert "is not used" not in scored
    assert results(folder / "predict_results.txt")["eval_accuracy"] > 0.9
    best = tensors(folder / "model.ckpt-best")
    flags["predict_file"] = toy.write_table(folder / "new.tsv", [("one awful",)], ("Review",))
    own = folder / "model.ckpt-best"
    outcome = tune("run_classifier", own, folder, "--do_train", train_step=61, **flags).succeeded()
    assert f"The model is {folder / 'model.ckpt-61'}." in outcome.stderr
    assert open_pretrained(str(folder)).name == str(folder / "model.ckpt-61")
    assert_same_tensors(tensors(folder / "earlier-1.model.ckpt-best"), best)
    assert not (folder / "predict_results.txt").exists()
    again = run("run_classifier", "--do_eval", output_dir=folder, train_file=table).succeeded()
    assert "Step 20 on" in again.stderr and "Step 61 on" in again.stderr


def test_default_recipes_are_the_published_ones_and_fit_a_shorter_run(tmp_path, monkeypatch):
    def recipe(command, **flags):
        runs = []
        monkeypatch.setattr(tuning_run, "fine_tune", lambda given, _: runs.append(given.recipe))
        run(command, "--do_train", output_dir=tmp_path, data_dir=tmp_path, **flags).succeeded()
        [found], steps = runs, runs[0].steps(epoch_size=1)
        return found.learning_rate, found.train_batch_size, steps, found.warmup_steps(steps)

    assert recipe("run_classifier", task_name="mnli") == (3e-5, 128, 10000, 1000)
    assert recipe("run_classifier", task_name="rte", train_step=100) == (3e-5, 32, 100, 25)
    assert recipe("run_classifier", task_name="rte", warmup_step=0) == (3e-5, 32, 800, 0)
    assert recipe("run_race") == (1e-5, 32, 12000, 1000)
    assert recipe("run_race", train_step=600) == (1e-5, 32, 600, 50)


def test_files_in_the_output_folder_are_not_replaced(model, table, tmp_path):
    (tmp_path / "vocab.txt").write_text("mine")
    tune("run_classifier", model, tmp_path, train_file=table).refused("holds vocab.txt")
    assert (tmp_path / "vocab.txt").read_text() == "mine"
    new = tmp_path / "new"
    tune("run_classifier", model, new, train_file=table, export_dir=new).refused("its own folder")
    handle = {"albert_hub_module_handle": "https://localhost/albert_base/1"}
    run("run_classifier", output_dir=new, train_file=table, **handle).refused(
        "--albert_hub_module_handle=https", "unpack"
    )
    tune("run_classifier", model, new, train_file=table, **handle).refused("both name a model")

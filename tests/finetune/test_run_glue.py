import shutil
import signal
from pathlib import Path

import pytest

from albert_tpu.errors import Interrupted
from albert_tpu.finetune import glue_trials, scoring
from albert_tpu.finetune.glue_table import Trial, as_markdown
from albert_tpu.model.checkpoint import write_checkpoint
from tests.finetune import toy_tasks as toy
from tests.finetune.toy_tasks import tune
from tests.runs import tensors

MNLI = (*"abcdefgh", "sentence1", "sentence2", "gold_label")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return toy.write_model(tmp_path_factory.mktemp("model"))


def interrupt_trial(run, _):
    Path(run.places.output_dir).mkdir(parents=True, exist_ok=True)
    raise Interrupted("Stopped.")


def test_run_glue_keeps_to_one_checkpoint_from_its_first_step(model, tmp_path, monkeypatch):
    monkeypatch.setattr(glue_trials, "fine_tune", interrupt_trial)
    model, folder = shutil.copytree(model, tmp_path / "model"), tmp_path / "glue"
    data_dir = toy.write_glue(tmp_path)
    assert tune("run_glue", model, folder, data_dir=data_dir).status == Interrupted.exit_status
    write_checkpoint(str(model / "model.ckpt-2"), tensors(model / "model.ckpt-1"))
    tune("run_glue", model, folder, data_dir=data_dir).refused(model / "model.ckpt-1")
    same_name = {"model": model / "model.ckpt-1", "folder": folder, "data_dir": data_dir}
    assert tune("run_glue", **same_name).status == Interrupted.exit_status
    toy.write_table(data_dir / "SST-2/dev.tsv", [("one", 0), ("two", 1)], ("sentence", "label"))
    tune("run_glue", **same_name).refused("other rows of SST-2")
    doubled = {name: 2 * array for name, array in tensors(model / "model.ckpt-1").items()}
    write_checkpoint(str(model / "model.ckpt-1"), doubled)
    tune("run_glue", **same_name).refused("model has changed")


def test_run_glue_keeps_to_one_mismatched_dev_set(model, tmp_path, monkeypatch):
    monkeypatch.setattr(glue_trials, "fine_tune", interrupt_trial)
    for name in ("train", "dev_matched", "dev_mismatched"):
        toy.write_table(tmp_path / f"MNLI/{name}.tsv", [(*range(8), "one", "two", "neutral")], MNLI)
    command = {"model": model, "folder": tmp_path / "glue", "data_dir": tmp_path}
    for _ in range(2):
        assert tune("run_glue", **command).status == Interrupted.exit_status
    other = [(*range(8), "one", "six", "neutral")]
    toy.write_table(tmp_path / "MNLI/dev_mismatched.tsv", other, MNLI)
    tune("run_glue", **command).refused("other rows of MNLI")


@pytest.mark.slow
def test_run_glue_stops_at_a_signal_continues_and_flags_one_class(model, tmp_path, monkeypatch):
    def signalled(*arguments, record=scoring.record_best):
        signal.raise_signal(signal.SIGTERM)
        record(*arguments)

    folder, flags = tmp_path / "glue", {"data_dir": toy.write_glue(tmp_path), "train_step": 60}
    with monkeypatch.context() as in_the_last_evaluation:
        in_the_last_evaluation.setattr(scoring, "record_best", signalled)
        stopped = tune("run_glue", model, folder, **flags)
    assert stopped.status == Interrupted.exit_status
    assert "after the last step" in stopped.stderr and "Trial 2" not in stopped.stderr
    first = tune("run_glue", model, folder, num_trials=1, tasks="sst2", **flags).succeeded()
    assert "Trial 1 of 1: SST-2" in first.stderr and "At step 60 already" in first.stderr
    second = tune("run_glue", model, folder, num_trials=1, **flags).succeeded()
    assert "Trial 1 of 1: RTE" in second.stderr
    assert "only one answer, 'entailment'" in second.stderr
    assert "predicts 'entailment' for every example" in second.stderr
    table = " ".join((folder / "glue_results.md").read_text().split())
    assert "| SST-2 | accuracy | 100.0 |" in table
    assert "| RTE | accuracy | 66.7 |" in table
    assert "| 83.3 |" in table
    assert "RTE, seed 12345, predicts only 'entailment'" in table
    tune("run_glue", model, folder, **(flags | {"train_step": 9})).refused("--train_step=60")


def test_the_glue_average_is_of_medians_and_leaves_out_wnli():
    trials = [Trial("cola", seed, {"matthew_corr": v}) for seed, v in enumerate((0, 0.5, 0.6))]
    trials += [Trial("mrpc", 0, {"f1": 0.9, "eval_accuracy": 0.8}), Trial("rte", 0, {}, "broke")]
    trials += [Trial(name, 0, {"eval_accuracy": 0.3}) for name in ("mnli", "mismnli", "wnli")]
    table = " ".join(as_markdown(trials).split())
    assert "| CoLA | Matthews | 50.0 | 0.0 to 60.0 | 3 |" in table
    assert f"| of 4, never WNLI | {(50 + 85 + 30 + 30) / 4:.1f} |" in table

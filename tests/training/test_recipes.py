"""Budgets, stages and named recipes. Marked tests run on `estimator` where that is installed."""

import json
import shutil

import numpy as np
import pytest

from albert_tpu.data.record_set import open_records
from albert_tpu.runtime import tf
from albert_tpu.training.engines.devices import Devices, has_estimator
from albert_tpu.training.pretraining.task import PretrainingTask
from albert_tpu.training.recipes import recipe_flags
from albert_tpu.training.step import Step
from albert_tpu.training.supervision import time_keeper
from albert_tpu.training.supervision.segment import Segment
from tests.finetune import toy_tasks
from tests.runs import (
    assert_same_tensors,
    checked,
    events,
    forget_steps_after,
    metrics,
    pretrain_only,
    tensors,
    train,
    weights_and_slots,
    write_config,
)
from tests.support import run

pytestmark = pytest.mark.slow
SMALL = {"train_batch_size": 8, "precision": "float32", "log_every_steps": 1, "num_workers": 1}
# Each stage builds a graph, so two runs cover the four recipes.
WITH_OTHER = {"cramming": "layer_drop", "two_lengths": "growth"}
STAGES = {
    "cramming": ["batch 2,", "batch 4,", "batch 6,", "batch 8,"],
    "two_lengths": ["length 16 and 1 of 2", "length 16 and 2 of 2", "length 64 and 2 of 2"],
}


def rates(folder):
    return [line["learning_rate"] for line in metrics(folder)]


@pytest.fixture(scope="module")
def pretrained(base_corpus, base_vocab, tmp_path_factory):
    """A recipe's run of `pretrain` without the export, made when first asked for."""
    home = tmp_path_factory.mktemp("recipes")
    flags = SMALL | {"input_file": base_corpus, "spm_model_file": base_vocab, "max_seq_length": 64}
    flags |= {"albert_config_file": write_config(home, num_hidden_layers=2), "num_train_steps": 20}
    flags |= {"save_checkpoints_steps": 5, "eval_every_steps": 0, "keep_checkpoint_max": 0}

    def run_recipe(recipe, folder=None, **changes):
        folder = folder or home / recipe
        if changes or folder.parent != home or not folder.exists():
            changes = flags | recipe_flags(WITH_OTHER[recipe]) | changes
            if recipe == "cramming":
                del changes["warmup_proportion"]
            else:
                changes["short_share"] = 0.9
            pretrain_only(recipe=recipe, output_dir=folder, **changes)
        return folder

    return run_recipe


@pytest.mark.parametrize("recipe", STAGES)
def test_a_recipe_goes_through_its_stages_and_resumes_exactly(pretrained, recipe, tmp_path):
    folder = pretrained(recipe)
    announced = [e["message"] for e in events(folder, "notice") if "stage" in e["message"]]
    assert len(announced) == len(STAGES[recipe])
    assert all(map(str.__contains__, announced, STAGES[recipe]))
    again = shutil.copytree(folder, tmp_path / "again")
    forget_steps_after(15, again)
    pretrained(recipe, again)
    assert_same_tensors(tensors(again / "model.ckpt-20"), tensors(folder / "model.ckpt-20"))


def test_the_ramp_and_the_triangle_fit_the_steps_given(pretrained):
    folder = pretrained("cramming")
    peak = 0.001 * (768 / 32) ** 0.5
    expected = np.interp(range(20), [0, 15, 20], [peak / 4, peak, 0])
    np.testing.assert_allclose(rates(folder), expected, rtol=2e-3)
    read = tensors(folder / "model.ckpt-20")["albert_tpu/cursor"]
    assert read == 4 * (2 + 4 + 6) + 8 * 8


def test_each_length_has_a_schedule_of_its_own(pretrained):
    found = np.array(rates(pretrained("two_lengths")))
    short, long = [0, *np.arange(17, 0, -1) / 18], [1, 0.5]
    np.testing.assert_allclose(found / found.max(), short + long, rtol=1e-5)


def test_micro_batches_change_nothing(pretrained, tmp_path):
    split = shutil.copytree(pretrained("cramming"), tmp_path / "split")
    forget_steps_after(12, split)
    pretrained("cramming", split, micro_batch_size=2)
    ours, whole = (weights_and_slots(f / "model.ckpt-20") for f in (split, pretrained("cramming")))
    assert_same_tensors(ours, whole, 1e-4)


@pytest.mark.usefixtures("untraced")
def test_a_model_of_another_architecture_is_used_like_any_other(pretrained, base_records, tmp_path):
    model = pretrained("cramming")
    table = toy_tasks.write_table(tmp_path / "moods.tsv", toy_tasks.mood_rows(30))
    toy_tasks.tune(
        "run_classifier", model, tmp_path / "tuned", train_file=table, train_step=2
    ).succeeded()
    run("export", init_checkpoint=model, export_path=tmp_path / "saved").succeeded()
    refused = run(
        "export", init_checkpoint=model, export_path=tmp_path / "t", format="transformers"
    )
    refused.refused("norm_first")
    flags = {"albert_config_file": model.parent / "config.json", "recipe": "cramming"}
    plan = json.loads(run("plan", "--json", **flags).succeeded().stdout)
    stored = weights_and_slots(model / "model.ckpt-20")
    assert plan["parameters"] == sum(a.size for name, a in stored.items() if "/adam_" not in name)
    assert (plan["learning_rate"], plan["num_warmup_steps"]) == (0.0049, 0)
    train(base_records, tmp_path / "run", init_checkpoint=model).refused("--norm_first")


def test_a_run_is_not_continued_without_its_recipe(pretrained, base_corpus, tmp_path):
    folder = shutil.copytree(pretrained("two_lengths"), tmp_path / "run")
    run("pretrain", input_file=base_corpus, output_dir=folder).refused("--recipe=two_lengths")


@pytest.mark.usefixtures("untraced")
def test_budgets_in_epochs_and_tokens(base_records, tmp_path):
    manifest = json.loads((base_records / "manifest.json").read_text())
    records = sum(shard["records"] for shard in manifest["train"])
    flags = {"train_batch_size": 64, "warmup_proportion": 0.1}
    flags["albert_config_file"] = write_config(tmp_path)
    course = checked(base_records, tmp_path / "a", num_train_epochs=0.5, **flags).course
    assert course.pacing.last_step == np.ceil(0.5 * records / 64)

    flags |= {"num_train_steps": None, "num_warmup_steps": None}
    outcome = train(base_records, tmp_path / "b", num_train_tokens=30_000, **flags).succeeded()
    tokens = open_records(str(base_records)).sample(records)["input_mask"].sum()
    steps = int(np.ceil(30_000 / (64 * tokens / records)))
    assert f"comes to {steps} steps" in outcome.stderr
    last = metrics(tmp_path / "b")[-1]
    assert (last["step"], last["epoch"]) == (steps, steps * 64 / records)


@pytest.mark.tensorflow
def test_a_time_budget_ends_at_its_deadline_across_a_kill_and_repeats(
    base_records, tmp_path, monkeypatch
):
    """On a clock of the test's own, by which steps take 1 s at first, and later 3 s.

    With cramming's model and layer dropping, so that those too resume exactly on both engines.
    """

    class Killed(Exception):
        pass

    class Clock:
        now, kill_at = 0.0, 100

        def monotonic(self):
            return self.now

    clock, after_steps = Clock(), Segment.after_steps

    def timed(segment, count, *device):
        clock.now += count * (1 if clock.now < 200 else 3)
        if clock.now == clock.kill_at:
            raise Killed
        return after_steps(segment, count, *device)

    monkeypatch.setattr(time_keeper, "time", clock)
    monkeypatch.setattr(Segment, "after_steps", timed)
    flags = {"num_train_steps": None, "num_warmup_steps": None, "save_checkpoints_steps": 40}
    flags |= {"learning_rate": 0.002, "recipe": "cramming", "layer_drop_theta": 0.5}
    flags |= {"batch_ramp_share": 0, "schedule": "polynomial", "warmup_proportion": 0.025}
    flags["config"] = {"num_hidden_layers": 2}
    folder = tmp_path / "run"
    with pytest.raises(Killed):
        train(base_records, folder, num_train_hours=0.1, **flags)
    train(base_records, folder, num_train_hours=0.1, **flags).succeeded()
    engine = json.loads((folder / "run.json").read_text())["settings"]["engine"]
    assert engine == ("estimator" if has_estimator() else "distribute")
    assert clock.now == pytest.approx(360, rel=0.02)
    assert max(rates(folder)) > 0.0019
    assert rates(folder)[-1] < 0.0001

    repeat = tmp_path / "repeat"
    train(base_records, repeat, repeat_budget_of=folder, **flags).succeeded()
    last = f"model.ckpt-{metrics(folder)[-1]['step']}"
    assert rates(repeat) == rates(folder)
    assert_same_tensors(weights_and_slots(repeat / last), weights_and_slots(folder / last))


def test_xla_is_checked_first_and_a_disagreement_stops_the_run(base_records, tmp_path, monkeypatch):
    flags = {"xla": True, "num_train_steps": 2}
    outcome = train(base_records, tmp_path / "run", **flags).succeeded()
    assert outcome.stderr.count(" agrees with plain float32") == 3
    assert outcome.stderr.index("agrees") < outcome.stderr.index("Training from step 0")

    measure = PretrainingTask.measure

    def miscompiled(task, weights, *rest):
        if tf.__internal__.get_enclosing_xla_context() is not None:
            weights = {name: 1.5 * weight for name, weight in weights.items()}
        return measure(task, weights, *rest)

    monkeypatch.setattr(PretrainingTask, "measure", miscompiled)
    stopped = train(base_records, tmp_path / "other", **flags)
    assert (stopped.status, "float32 with XLA disagrees" in stopped.stderr) == (3, True)
    assert not (tmp_path / "other").exists()


def test_the_numerics_check_computes_each_way_as_a_run_would(base_records, tmp_path, monkeypatch):
    ways = []

    def noting(step, *_):
        joins = tf.config.optimizer.get_experimental_options().get("remapping", True)
        rounds = tf.config.experimental.tensor_float_32_execution_enabled()
        ways.append((step.dtype.name, step.task.fuse, joins, rounds))
        # No gradients, so the check stops the run once it has been through all the ways.
        return tf.constant(1.0)

    monkeypatch.setattr(Step, "train", noting)
    monkeypatch.setattr(Devices, "gains_by_fusing", lambda *_: True)
    flags = {"check_numerics": True, "precision": "float32", "num_train_steps": 1}
    assert train(base_records, tmp_path / "run", **flags).status == 3
    plain, reduced = ("float32", False, True, False), ("bfloat16", False, True, True)
    assert ways == [plain, plain, reduced, reduced, ("float32", True, False, False)]

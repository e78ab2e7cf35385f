"""The real step, lowered to HLO. `benchmarks/step_check.py` has every preset with every recipe."""

import json

import pytest

from albert_tpu.cloud import hlo_faults, step_check
from albert_tpu.cloud.step_check import check_step
from albert_tpu.errors import Refused
from albert_tpu.model import heads
from albert_tpu.model.config import PRESETS
from albert_tpu.runtime import tf
from albert_tpu.training.recipes import RECIPES, recipe_flags
from tests.runs import write_config
from tests.support import run

# Preset, recipe, other flags, and each lowered step's blocks, length and micro-batches. Lowering
# takes time by the block, so the recipes with more than one step go to the shallow presets.
COVERING = [
    ("xxlarge", "plain", {}, [(12, 512, 2)]),
    ("xlarge", "fast", {"micro_batch_size": 8}, [(24, 512, 1)]),
    ("large", "plbert", {"micro_batch_size": 8}, [(24, 512, 1)]),
    ("base", "growth", {"micro_batch_size": 8, "optimizer": "muon"}, [(12, 512, 1)]),
    ("tiny", "two_lengths", {"pack": True}, [(2, 512, 4), (2, 128, 1)]),
    ("tiny", "cramming", {}, [(2, 512, 2), (2, 512, 1)]),
    ("tiny", "layer_drop", {"recompute": True, "growth_share": 0.3}, [(2, 512, 2), (1, 512, 2)]),
]
ON_A_TPU = {"accelerator_type": "v5p-16", "train_batch_size": 64}


def anywhere(path):
    return True


@pytest.fixture
def checked_steps(monkeypatch):
    steps = []

    def note(step, faults_of=step_check.faults_of):
        steps.append(step)
        return faults_of(step)

    monkeypatch.setattr(step_check, "faults_of", note)
    return steps


def test_the_cases_cover_every_preset_and_recipe():
    presets, recipes, _, _ = map(list, zip(*COVERING, strict=True))
    assert (set(presets), set(recipes)) == (set(PRESETS), set(RECIPES))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "recipe", "flags", "shapes"), COVERING, ids=[f"{c[0]}-{c[1]}" for c in COVERING]
)
def test_the_step_passes(checked_steps, preset, recipe, flags, shapes):
    layout = {"train_batch_size": 64} | ({} if "pack" in flags else {"micro_batch_size": 4})
    given = recipe_flags(recipe) | layout | flags | {"albert_config_file": preset}
    check_step(given, "v5p-16", anywhere)
    assert [(s.config.depth, s.length, s.micro_batches) for s in checked_steps] == shapes


@pytest.fixture
def small_model(tmp_path):
    return {"albert_config_file": str(write_config(tmp_path, hidden_dropout_prob=0.1))} | ON_A_TPU


def plant(monkeypatch, change):
    """Passes the vectors at the targets through `change`, in the real model."""

    def logits(encoder, vectors, real=heads.masked_lm_logits):
        return real(encoder, change(vectors))

    monkeypatch.setattr(heads, "masked_lm_logits", logits)


def with_dynamic_shape(vectors):
    positive = tf.where(tf.stop_gradient(vectors[:, 0]) > 0, name="planted")
    return vectors + tf.cast(tf.reduce_sum(positive), tf.float32)


def with_float64(vectors):
    return tf.cast(tf.sin(tf.cast(vectors, tf.float64, name="planted")), tf.float32)


def with_float32_product(vectors):
    return tf.matmul(vectors, tf.eye(vectors.shape[1]), name="planted")


def with_string_op(vectors):
    return vectors + tf.strings.to_number(tf.strings.as_string(tf.stop_gradient(vectors)))


@pytest.mark.slow
@pytest.mark.tensorflow
def test_plan_names_each_planted_fault_and_still_answers(small_model, monkeypatch):
    plant(monkeypatch, lambda x: with_float32_product(with_float64(with_dynamic_shape(x))))
    outcome = run("plan", "--json", **small_model).succeeded()
    dynamic, double, wide = json.loads(outcome.stdout)["step_faults"]
    assert dynamic == "a shape that depends on the data (at planted)"
    assert double == "float64 (at planted_1)"
    assert wide == "a large product that is not in bfloat16 (at planted_2)"
    assert f"The training step has {dynamic} and {double} and {wide}" in outcome.stderr


@pytest.mark.slow
@pytest.mark.tensorflow
def test_a_planted_string_op_is_refused(small_model, monkeypatch):
    plant(monkeypatch, with_string_op)
    with pytest.raises(Refused, match=r"an op that XLA lacks \(AsString.*on v5p-16"):
        check_step(small_model, "v5p-16", anywhere)


@pytest.mark.slow
@pytest.mark.tensorflow
def test_plan_says_that_a_sound_step_passed(small_model):
    text = run("plan", **small_model, micro_batch_size=4).succeeded().stdout
    assert "lowers to XLA with static shapes, no float64 and bfloat16 products" in text


def product(dtype, rows, inner, columns):
    """A batch of 8 products, as TensorFlow prints it."""
    left, right = f"{dtype}[8,{rows},{inner}]{{2,1,0}}", f"{dtype}[8,{columns},{inner}]{{2,1,0}}"
    return (
        f"  %a.1 = {left} parameter(0)\n  %b.2 = {right} parameter(1)\n"
        f"  ROOT %dot.3 = f32[8,{rows},{columns}]{{2,1,0}} dot({left} %a.1, {right} %b.2), "
        "lhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_batch_dims={0}, rhs_contracting_dims={2}"
    )


@pytest.mark.parametrize(
    ("program", "precision", "passes"),
    [
        (product("bf16", 64, 64, 64), "bfloat16", True),
        (product("f16", 64, 64, 64), "float16", True),
        (product("f32", 64, 64, 64), "float32", True),
        (product("f64", 64, 64, 64), "float32", False),
        (product("f32", 64, 64, 64), "float16", False),
        (product("f32", 3, 3, 3), "bfloat16", False),
        # The sentence-order classifier, and its two gradients.
        (product("f32", 512, 4096, 2), "bfloat16", True),
        (product("f32", 512, 2, 4096), "bfloat16", True),
        (product("f32", 2, 512, 4096), "bfloat16", True),
        ("a text in some later format", "bfloat16", False),
    ],
)
def test_only_large_products_must_have_the_runs_precision(program, precision, passes):
    assert (not hlo_faults.find_faults(program, precision)) == passes


def test_the_checked_step_is_the_one_that_the_flags_ask_for(unlowered, checked_steps, tmp_path):
    write_config(tmp_path, hidden_size=48).rename(tmp_path / "albert_config.json")
    flags = {"output_dir": str(tmp_path), "input_file": "gs://never/read", "max_seq_length": 32}
    flags |= {"train_batch_size": 64, "precision": "float32", "sentence_order": False}
    check_step(flags, "v3-8", anywhere)
    [step] = checked_steps
    assert (step.config.hidden_size, step.length, step.examples) == (48, 32, 8)
    assert (step.precision, step.has_sentence_task) == ("float32", False)


def test_a_config_out_of_reach_is_not_opened(checked_steps):
    check_step({"albert_config_file": "/mnt/absent/config.json"}, "v3-8", lambda path: False)
    assert not checked_steps


@pytest.mark.parametrize(
    "sizes", [{"num_hidden_layers": 97}, {"vocab_size": 2**22, "embedding_size": 4096}]
)
def test_plan_does_not_vouch_for_a_model_too_large_to_check(checked_steps, tmp_path, sizes):
    flags = ON_A_TPU | {"albert_config_file": write_config(tmp_path, **sizes)}
    outcome = run("plan", "--json", initial_weights="local", **flags).succeeded()
    assert (json.loads(outcome.stdout)["step_faults"], checked_steps) == (None, [])
    assert "Not checking the step" in outcome.stderr

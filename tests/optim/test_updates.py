import numpy as np
import pytest

from albert_tpu.optim.schedule import Schedule
from albert_tpu.optim.updates import Trained, update, update_all
from albert_tpu.runtime import tf

pytestmark = pytest.mark.tensorflow


def one_update(optimizer, name, weight, gradient):
    before = Trained(tf.constant(weight), tf.zeros(2), tf.zeros(2))
    return [x.numpy() for x in update(optimizer, name, before, tf.constant(gradient), 0.1)]


# From zero moments, m / sqrt(v) is 0.1 / sqrt(0.001) = 3.1623 times the gradient's sign.
DIRECTION = np.array([3.1623, -3.1623])


def test_adamw_decays_and_has_no_bias_correction():
    weight, first, second = one_update("adamw", "dense/kernel", [3.0, 4.0], [1.0, -2.0])
    np.testing.assert_allclose(weight, [3, 4] - 0.1 * (DIRECTION + np.array([0.03, 0.04])), 1e-5)
    np.testing.assert_allclose(first, [0.1, -0.2], 1e-6)
    np.testing.assert_allclose(second, [0.001, 0.004], 1e-6)


def test_lamb_moves_by_the_rate_times_the_weights_length():
    weight, _, _ = one_update("lamb", "cls/output_weights", [3.0, 4.0], [1.0, -2.0])
    direction = DIRECTION + np.array([0.03, 0.04])
    np.testing.assert_allclose(weight, [3, 4] - 0.5 * direction / np.hypot(*direction), 1e-5)


@pytest.mark.parametrize("shape", [(6, 24), (24, 6), (9, 9)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.float32, 1e-4), (tf.bfloat16, 0.1)])
def test_muon_evens_out_the_singular_values_of_its_step(shape, dtype, tolerance):
    weight, momentum, gradient = np.random.default_rng(0).normal(size=(3, *shape))
    before = Trained(*(tf.constant(x, tf.float32) for x in (weight, momentum, 0 * weight)))
    after = update("muon", "a/kernel", before, tf.constant(gradient, tf.float32), 0.2, dtype=dtype)
    left, values, right = np.linalg.svd(0.81 * momentum + 0.19 * gradient, full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert np.abs(values - 1).max() < 0.35
    step = (0.95 * weight - after.weight.numpy()) / np.sqrt(shape[1] / shape[0])
    np.testing.assert_allclose(step, left * values @ right, atol=tolerance)


def test_muon_leaves_a_kernel_without_a_gradient_finite_and_tables_to_adamw():
    still = update("muon", "a/kernel", Trained(*tf.zeros([3, 2, 2])), tf.zeros([2, 2]), 0.1)
    assert not still.weight.numpy().any()
    weight, _, _ = one_update("muon", "word_embeddings", [3.0, 4.0], [1.0, -2.0])
    np.testing.assert_allclose(weight, [3, 4] - 0.1 * (DIRECTION + np.array([0.03, 0.04])), 1e-5)


@pytest.mark.parametrize("optimizer", ["lamb", "adamw", "muon"])
@pytest.mark.parametrize("name", ["LayerNorm_1/gamma", "layer_norm/beta", "cls/output_bias"])
def test_norms_and_biases_get_neither_decay_nor_ratio(optimizer, name):
    weight, _, _ = one_update(optimizer, name, [3.0, 4.0], [1.0, -2.0])
    np.testing.assert_allclose(weight, [3, 4] - 0.1 * DIRECTION, 1e-5)


def test_lamb_moves_a_weight_of_zero():
    weight, _, _ = one_update("lamb", "dense/kernel", [0.0, 0.0], [1.0, -2.0])
    np.testing.assert_allclose(weight, -0.1 * DIRECTION, 1e-4)


def test_epsilon_is_outside_the_root():
    weight, _, _ = one_update("adamw", "bias", [0.0, 0.0], [1e-5, 0.0])
    np.testing.assert_allclose(weight, [-0.1 * 1e-6 / (3.1623e-7 + 1e-6), 0], 1e-4)


def test_joined_biases_move_as_each_would_alone():
    rng = np.random.default_rng(0)
    shapes = {"a/bias": 3, "a/kernel": (2, 3), "LayerNorm/gamma": 2, "gains": 4, "b/bias": 1}
    drawn = {
        name: [tf.constant(rng.random(s, np.float32)) for _ in range(4)]
        for name, s in shapes.items()
    }
    before = {name: Trained(*tensors[:3]) for name, tensors in drawn.items()}
    gradients = {name: tensors[3] for name, tensors in drawn.items()}
    shares = {"LayerNorm/gamma": 0.25, "a/kernel": 0.5}
    after = update_all("lamb", before, gradients, tf.constant(0.1), shares)
    for name in shapes:
        alone = update("lamb", name, before[name], gradients[name], 0.1 * shares.get(name, 1))
        np.testing.assert_allclose(after[name], alone, atol=1e-6)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (Schedule(2, 125000, 3125), {0: 0, 625: 0.4, 3125: 1.95, 125000: 0, 130000: 0}),
        (Schedule(2, 10), {0: 2, 5: 1}),
        (Schedule(2, 80, shape="triangle"), {0: 0.5, 30: 1.25, 60: 2, 70: 1, 80: 0}),
        (Schedule(2, 80, 4, shape="trapezoid"), {1: 0.5, 4: 2, 40: 2, 70: 0.5, 80: 0}),
        (Schedule(2, 100, 4, warmup_start=60, origin=60), {60: 0, 62: 1, 70: 1.5, 100: 0}),
        (Schedule(2, 10**11, 10**10), {5 * 10**9: 1, 75 * 10**9: 0.5}),
        (Schedule(2, 10, power=2), {5: 0.5}),
        (Schedule(2, 100, 10, warmup_start=50), {0: 0, 49: 0, 55: 1, 60: 0.8}),
    ],
)
def test_schedule(schedule, rates):
    assert {step: float(schedule.rate_at(step)) for step in rates} == pytest.approx(rates)

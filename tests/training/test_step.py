"""The step alone, in eager mode, against NumPy and against itself."""

import numpy as np
import pytest

from albert_tpu.optim.schedule import Schedule
from albert_tpu.runtime import tf
from albert_tpu.training import state
from albert_tpu.training.journal import Trouble, read_records
from albert_tpu.training.pretraining.task import PretrainingTask
from albert_tpu.training.step import Step
from tests.numpy_albert import NumpyAlbert
from tests.runs import assert_same_tensors
from tests.small_model import MASK_ID, as_tensors, random_batch, random_weights, small_config

TOKEN_COUNTS = np.arange(30) * 1000.0


class Trainer:
    def __init__(self, config=None, start=None, **options):
        config = config or small_config()
        task = PretrainingTask(
            config, token_counts=TOKEN_COUNTS, mask_id=MASK_ID, has_sentence_task=True
        )
        self.step = Step(task, "lamb", Schedule(0.01, 1000), **options)
        self.variables = state.create_variables(self.step.layout)
        for name, array in self.step.with_defaults(random_weights(config) | (start or {})).items():
            self.variables[name].assign(array)

    def train(self, batch):
        self.returned_loss = self.step.train(self.variables, as_tensors(batch), list).numpy()
        step, journal = int(self[state.GLOBAL_STEP]), self[state.JOURNAL]
        return read_records(journal, self.step.task.measure_names, range(step, step + 1))[0]

    def __getitem__(self, name):
        return self.variables[name].numpy()

    def weights_and_slots(self):
        return {name: self[name] for name in self.variables if name.startswith(("bert", "cls"))}


@pytest.mark.tensorflow
def test_measures_equal_numpy():
    config, batch = small_config(), random_batch()
    model = NumpyAlbert(config, random_weights(config))
    expected = model.measures(batch)
    losses, weights = expected.pop("target_losses"), batch["masked_lm_weights"]
    unigram = -np.log(TOKEN_COUNTS[batch["masked_lm_ids"]] / TOKEN_COUNTS.sum())
    expected["unigram_entropy"] = np.average(unigram, weights=weights)
    # The middle target of each row is left in view.
    expected["context_gain"] = np.average(unigram - losses, weights=weights * [1, 0, 1])
    vectors = model.encode(batch["input_ids"], batch["segment_ids"], batch["example_ids"])
    cosines = []
    for row, length in zip(vectors, batch["example_ids"].sum(1), strict=True):
        a, b, c = (v / np.linalg.norm(v) for v in row[length * np.arange(1, 4) // 4])
        cosines += [a @ b, a @ c, b @ c]
    expected["token_cosine"] = np.mean(cosines)

    record = Trainer().train(batch)
    means = {name: total / weight for name, (total, weight) in record.sums.items()}
    assert {name: means[name] for name in expected} == pytest.approx(expected, abs=2e-4)
    assert record.loss == pytest.approx(means["masked_lm_loss"] + means["sentence_order_loss"])
    assert record.tokens == batch["example_ids"].sum()


def test_gradients_equal_finite_differences_and_are_clipped_by_their_true_norm():
    config, batch, trainer = small_config(), random_batch(), Trainer()
    norm = trainer.train(batch).grad_norm
    weights = {name: array.astype(np.float64) for name, array in random_weights(config).items()}
    gradients = {name: 10 * norm * trainer[f"{name}/adam_m"] for name in weights}
    assert norm > 1
    assert np.sqrt(sum((g**2).sum() for g in gradients.values())) == pytest.approx(norm, 1e-4)

    def loss(name, shift):
        means = NumpyAlbert(config, weights | {name: weights[name] + shift}).measures(batch)
        return means["masked_lm_loss"] + means["sentence_order_loss"]

    rng = np.random.default_rng(0)
    for name, gradient in gradients.items():
        direction = rng.normal(size=gradient.shape)
        slope = (loss(name, 1e-5 * direction) - loss(name, -1e-5 * direction)) / 2e-5
        assert (gradient * direction).sum() == pytest.approx(slope, abs=1e-4), name


@pytest.mark.parametrize("size", [1, 2])
def test_micro_batches_make_the_same_update_under_dropout(size):
    config = small_config(hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1)
    whole, split = Trainer(config), Trainer(config, micro_batch_size=size)
    loss = whole.train(random_batch()).loss
    assert split.train(random_batch()).loss == pytest.approx(loss)
    assert loss != pytest.approx(Trainer().train(random_batch()).loss, abs=1e-3)
    # A key's bias has no true gradient, so its update is all rounding.
    ours, theirs = (
        {k: v for k, v in each.weights_and_slots().items() if not k.endswith("key/bias")}
        for each in (split, whole)
    )
    assert_same_tensors(ours, theirs, 1e-5)


def with_target_weights(value):
    batch = random_batch()
    batch["masked_lm_weights"][:] = batch["sentence_order_weights"][:] = value
    return batch


@pytest.mark.parametrize(
    ("weight", "trouble"), [(np.nan, Trouble.NONFINITE_INPUT), (0, Trouble.NO_TARGETS)]
)
def test_an_unusable_batch_changes_nothing_but_the_step(weight, trouble):
    trainer = Trainer()
    trainer.train(random_batch())
    before, window = trainer.weights_and_slots(), trainer[state.SPIKE_WINDOW]
    record = trainer.train(with_target_weights(weight))
    assert (record.step, record.trouble, record.applied) == (2, trouble, False)
    assert np.isfinite(trainer.returned_loss)
    assert_same_tensors(trainer.weights_and_slots(), before)
    np.testing.assert_array_equal(trainer[state.SPIKE_WINDOW], window)


def test_a_batch_with_only_order_labels_still_trains():
    batch = random_batch()
    batch["masked_lm_weights"][:] = 0
    record = Trainer().train(batch)
    assert record.applied
    assert record.loss == pytest.approx(record.sums["sentence_order_loss"][0] / 4)


def test_an_overflowing_model_is_told_from_bad_input():
    huge = {"bert/pooler/dense/bias": np.full(12, np.nan, np.float32)}
    assert Trainer(start=huge).train(random_batch()).trouble == Trouble.NONFINITE_LOSS


def test_with_the_guard_off_a_nan_gets_through():
    trainer = Trainer(skip_unusable=False)
    assert trainer.train(with_target_weights(np.nan)).applied
    assert np.isnan(trainer["bert/pooler/dense/kernel"]).all()


@pytest.mark.parametrize(
    ("history", "below", "skip_spikes", "trouble", "applied"),
    [
        (64, 1.0, True, Trouble.SPIKE, False),
        (64, 1.0, False, Trouble.SPIKE, True),
        (63, 1.0, True, Trouble.NONE, True),
        (64, 0.5, True, Trouble.NONE, True),
    ],
)
def test_a_spike_is_six_deviations_above_recent_steps(
    history, below, skip_spikes, trouble, applied
):
    usual = Trainer().train(random_batch())
    window = np.zeros((128, 3), np.float32)
    window[-history:] = [usual.loss - below, np.log(usual.grad_norm), 1]
    window[-history:, 0] += 0.1 * (-1) ** np.arange(history)
    trainer = Trainer(start={state.SPIKE_WINDOW: window}, skip_spikes=skip_spikes)
    record = trainer.train(random_batch())
    assert (record.trouble, record.applied) == (trouble, applied)
    assert trainer[state.SPIKE_WINDOW][-1, 0] == pytest.approx(usual.loss)


@pytest.mark.tensorflow
def test_float16_halves_its_loss_scale_until_the_gradient_is_finite_and_right():
    trainer = Trainer(dtype=tf.float16, start={state.LOSS_SCALE: np.float32(2**24)})
    overflows = 0
    while (record := trainer.train(random_batch())).trouble == Trouble.OVERFLOW:
        assert not record.applied
        overflows += 1
    assert record.applied
    assert overflows > 0
    assert trainer[state.LOSS_SCALE] == 2 ** (24 - overflows)
    assert record.grad_norm == pytest.approx(Trainer().train(random_batch()).grad_norm, rel=0.01)


def test_float16_doubles_its_loss_scale_after_2000_good_steps():
    start = {state.LOSS_SCALE: np.float32(8), state.LOSS_SCALE_STEPS: np.int64(1999)}
    trainer = Trainer(dtype=tf.float16, start=start)
    trainer.train(random_batch())
    assert (trainer[state.LOSS_SCALE], trainer[state.LOSS_SCALE_STEPS]) == (16, 0)

"""Packing and fused kernels change only the speed."""

import functools

import numpy as np
import pytest

from albert_tpu.data.pipeline.packing import packed
from albert_tpu.model import recomputation
from albert_tpu.model.layer_drop import LayerDrop
from albert_tpu.model.layers import activate
from albert_tpu.model.padding import Computed
from albert_tpu.optim.schedule import Schedule
from albert_tpu.runtime import tf
from albert_tpu.training import state
from albert_tpu.training.engines.devices import Devices, open_devices
from albert_tpu.training.journal import read_records
from albert_tpu.training.micro_batch import choose_micro_batch
from albert_tpu.training.pretraining.task import PretrainingTask
from albert_tpu.training.settings import Execution
from albert_tpu.training.step import Step
from tests.small_model import MASK_ID, as_tensors, random_batch, random_weights, small_config

WITH_DROPOUT = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
PER_TOKEN = ("input_ids", "segment_ids", "position_ids", "example_ids")


def batch_of(lengths, length):
    batch = random_batch(rows=len(lengths), length=length)
    batch["example_ids"] = (np.arange(length) < np.array(lengths)[:, None]).astype(np.int32)
    return batch


def one_step(config, batch, *, step_options=None, as_graph=False, **task_options):
    """The step's sums, its gradients, and how many micro-batches it computed."""
    task = PretrainingTask(
        config, token_counts=np.ones(30), mask_id=MASK_ID, has_sentence_task=True, **task_options
    )
    calls, measure = [], task.measure
    task.measure = lambda *arguments: calls.append(1) or measure(*arguments)
    step = Step(task, "lamb", Schedule(0.01, 100), clip_norm=1e9, **(step_options or {}))
    variables = state.create_variables(step.layout)
    for name, array in step.with_defaults(random_weights(config)).items():
        variables[name].assign(array)
    train = functools.partial(step.train, variables, as_tensors(batch), list)
    (tf.function(train, autograph=False) if as_graph else train)()
    [record] = read_records(variables[state.JOURNAL].numpy(), task.measure_names, range(1, 2))
    values = {name: total / weight for name, (total, weight) in record.sums.items()}
    # The probes lie in each row's first example, so packing changes their sample.
    del values["token_cosine"]
    values |= {name: 10 * variables[f"{name}/adam_m"].numpy() for name in task.trained_shapes}
    return values | {"tokens": record.tokens}, len(calls)


def assert_close(actual, expected, tolerance):
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("skip_padding", [False, True])
@pytest.mark.parametrize(
    ("lengths", "micro_batches"),
    [([5, 16, 6, 10, 5, 11, 9, 7], 3), ([5] * 6, 1), ([16, 9, 12, 15], 2)],
    ids=["mixed", "short", "no two fit"],
)
@pytest.mark.slow
def test_packing_keeps_losses_and_gradients_and_skips_empty_rows(
    lengths, micro_batches, skip_padding
):
    config, batch = small_config(**WITH_DROPOUT), batch_of(lengths, 16)
    options = {"micro_batch_size": 2, "packed": True}
    ours, calls = one_step(
        config, packed(as_tensors(batch)), step_options=options, skip_padding=skip_padding
    )
    assert_close(ours, one_step(config, batch)[0], 1e-5)
    assert calls == micro_batches


def examples_in(batch):
    """Each example's key, tokens, targets and label, wherever it lies."""
    found = []
    for row, slot in zip(*np.nonzero(batch["example_weights"]), strict=True):
        own = {name: np.asarray(values)[row] for name, values in batch.items()}
        [places] = np.nonzero(own["example_ids"] == slot + 1)
        assert places[0] == own["cls_positions"][slot]
        targets = [
            (position - places[0], label)
            for position, label, weight in zip(
                *(own[f"masked_lm_{part}"] for part in ("positions", "ids", "weights")), strict=True
            )
            if weight and position in places
        ]
        tokens = [own[name][places].tolist() for name in PER_TOKEN[:3]]
        found.append(
            (own["example_keys"][slot], tokens, targets, own["sentence_order_labels"][slot])
        )
    return sorted(found)


@pytest.mark.parametrize("longest", [5, 20, 64])
def test_every_example_is_kept_whole_and_replicas_get_equal_work(longest):
    lengths = np.random.default_rng(0).integers(5, longest + 1, 48)
    batch = batch_of(lengths, 64)
    dense = {name: values.numpy() for name, values in packed(as_tensors(batch), 4).items()}
    assert examples_in(dense) == examples_in(batch)
    in_use = dense["example_weights"].any(axis=1).reshape(4, 12)
    assert (np.diff(in_use.astype(int)) <= 0).all()
    assert np.ptp(in_use.sum(axis=1)) <= 1
    assert in_use.sum() <= 1.25 * max(lengths.sum() / 64, 48 / 8)


@pytest.mark.parametrize(("length", "rows"), [(512, 8), (64, 16)])
def test_packing_takes_several_micro_batches_of_a_useful_size(length, rows):
    devices, config = Devices("distribute", "TPU", "bfloat16"), small_config()
    assert choose_micro_batch(config, 64, (length, 20), Execution(), devices) == 64
    assert choose_micro_batch(config, 64, (length, 20), Execution(pack=True), devices) == rows


@pytest.mark.slow
@pytest.mark.tensorflow
def test_fused_kernels_give_the_plain_losses_and_gradients():
    config, batch = small_config(**WITH_DROPOUT), random_batch()
    assert_close(one_step(config, batch, fuse=True)[0], one_step(config, batch)[0], 1e-5)


@pytest.mark.slow
def test_written_gradients_work_in_bfloat16_inside_branches_and_loops(monkeypatch):
    # As a CPU's bfloat16 run sets them. They decide where sums round, and outlast earlier tests.
    tf.config.optimizer.set_experimental_options(
        {"arithmetic_optimization": False, "remapping": True}
    )
    config = small_config(num_hidden_layers=3, norm_first=True, gated_feed_forward=True)
    batch, dropping = random_batch(), {"layer_drop": LayerDrop(0.5, 1000, 0)}
    exact, _ = one_step(config, batch, **dropping)
    monkeypatch.setattr(recomputation, "_WIDTH_FOR_CHEAP_SCORES", config.hidden_size)
    options = {"step_options": {"dtype": tf.bfloat16, "micro_batch_size": 2}, "as_graph": True}

    def error(**how):
        values, _ = one_step(config, batch, **options, **dropping, **how)
        gradients = [name for name in exact if "/" in name]
        squares = [
            [np.sum(np.square(x)) for x in (values[n] - exact[n], exact[n])] for n in gradients
        ]
        return np.sqrt(np.divide(*np.sum(squares, axis=0)))

    # What the numerics check allows bfloat16.
    assert 0 < (unfused := error()) < 0.15
    assert 0 < error(fuse=True, skip_padding=True) < 1.2 * unfused


@pytest.mark.parametrize("lengths", [[16, 16, 16], [16, 7, 9], [16, 5, 5, 7, 0, 0]], ids=str)
def test_skipped_padding_keeps_the_gradients_when_real_tokens_fill_a_round_number(lengths):
    config, batch = small_config(), batch_of(lengths, 16)
    is_used = np.array(lengths)[:, None] > 0
    batch |= {name: values * is_used for name, values in batch.items() if "weights" in name}
    assert_close(one_step(config, batch, skip_padding=True)[0], one_step(config, batch)[0], 1e-5)


@pytest.mark.tensorflow
@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16], ids=["bfloat16", "float16"])
def test_a_table_gives_the_activation_and_its_slope_to_the_last_bit_or_two(dtype):
    inputs = tf.cast(np.linspace(-6, 6, 999, dtype=np.float32)[None], dtype)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = activate(inputs, tf.tanh, gated=False, fuse=True)
    slopes = tape.gradient(outputs, inputs, tf.cast(tf.fill(inputs.shape, 2.0), dtype))
    exact, precision = np.tanh(np.float64(inputs)), 2**-7 if dtype == tf.bfloat16 else 2**-10
    np.testing.assert_allclose(np.float64(outputs), exact, rtol=precision)
    np.testing.assert_allclose(np.float64(slopes), 2 - 2 * exact**2, rtol=precision, atol=2e-6)


def test_skipped_padding_leaves_few_shapes_and_little_waste():
    counts = np.arange(2048, 4097, 29)
    sizes = np.array(
        [
            len(Computed.real_tokens(tf.cast(tf.range(5000) < n, tf.int32)[None]).places)
            for n in counts
        ]
    )
    assert len(set(sizes)) <= 17
    assert ((counts < sizes) & (sizes <= counts * 17 / 16)).all()


@pytest.mark.parametrize(
    ("kind", "asked", "lengths_vary", "compiles"),
    [
        ("GPU", None, False, True),
        ("GPU", False, False, False),
        ("GPU", None, True, False),
        ("CPU", None, False, False),
    ],
)
def test_a_gpu_compiles_static_shapes_by_default(monkeypatch, kind, asked, lengths_vary, compiles):
    found = Devices("distribute", kind, "float32")
    monkeypatch.setattr("albert_tpu.training.engines.devices._open_local", lambda *_: found)
    monkeypatch.setattr(tf.config.optimizer, "set_experimental_options", lambda _: None)
    assert open_devices(Execution(xla=asked), lengths_vary=lengths_vary).xla == compiles

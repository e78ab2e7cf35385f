import numpy as np
import pytest
from tensorflow.python.eager import context

from albert_tpu.model import recomputation
from albert_tpu.model.flops import training_flops_per_example
from albert_tpu.runtime import tf
from albert_tpu.training.pretraining.task import PretrainingTask
from albert_tpu.training.task import Moment
from tests.small_model import MASK_ID, as_tensors, random_batch, random_weights, small_config

pytestmark = pytest.mark.slow
DROPPING = {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.2}


def gradient_function(config, recompute, dtype=tf.float32):
    task = PretrainingTask(
        config,
        token_counts=np.ones(config.vocab_size),
        mask_id=MASK_ID,
        has_sentence_task=True,
        recompute=recompute,
    )

    def gradients(weights, batch):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            sums = task.measure(weights, batch, dtype, Moment(tf.constant(0), tf.constant(0)))
            loss = tf.add_n([sums[name][0] for name in task.loss_names])
        return tf.nest.map_structure(tf.convert_to_tensor, tape.gradient(loss, weights))

    return tf.function(gradients, autograph=False)


def inputs(config):
    return as_tensors(random_weights(config)), as_tensors(random_batch())


def with_softmaxes_run(config, recompute, dtype=tf.float32):
    with context.collect_graphs(optimized=True) as graphs:
        gradients = gradient_function(config, recompute, dtype)(*inputs(config))
    return gradients, sum(node.op == "Softmax" for graph in graphs for node in graph.node)


@pytest.mark.parametrize(
    "changes",
    [{"num_hidden_layers": 3, **DROPPING}, {"num_hidden_groups": 2, "inner_group_num": 2}],
)
def test_the_gradients_are_the_same(changes):
    config = small_config(**changes)
    kept, again = (gradient_function(config, on)(*inputs(config)) for on in (False, True))
    for name, gradient in kept.items():
        scale = max(1.0, np.abs(gradient).max())
        np.testing.assert_allclose(again[name], gradient, atol=1e-5 * scale, err_msg=name)


def test_bfloat16_rounds_alike():
    config = small_config()
    # Not as graphs, where TensorFlow fuses other products and so rounds in other places.
    kept, again = (
        gradient_function(config, on, tf.bfloat16).python_function(*inputs(config))
        for on in (False, True)
    )
    for name, gradient in kept.items():
        np.testing.assert_allclose(again[name], gradient, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(("length", "rate", "published"), [(128, 272, 64e12), (512, 52, 53e12)])
def test_the_flops_give_deepspeeds_published_figures_for_bert_large(length, rate, published):
    sizes = {"hidden_size": 1024, "embedding_size": 1024, "intermediate_size": 4096}
    config = small_config(vocab_size=30522, num_hidden_layers=24, num_attention_heads=1, **sizes)
    flops = training_flops_per_example(config, length, predictions=0)
    assert rate * flops == pytest.approx(published, rel=0.03)


@pytest.mark.tensorflow
def test_the_second_pass_survives_tensorflows_optimiser():
    """It merges equal operations, which would keep the activations after all."""
    config = small_config(num_hidden_layers=3)

    assert [with_softmaxes_run(config, on)[1] for on in (False, True)] == [3, 5]


@pytest.mark.parametrize(
    "dtype", [tf.float32, pytest.param(tf.bfloat16, marks=pytest.mark.tensorflow)], ids=repr
)
def test_a_wide_model_computes_only_its_attention_again(monkeypatch, dtype):
    config = small_config(**DROPPING)
    kept, _ = with_softmaxes_run(config, False, dtype)
    monkeypatch.setattr(recomputation, "_WIDTH_FOR_CHEAP_SCORES", config.hidden_size)
    again, softmaxes = with_softmaxes_run(config, False, dtype)
    assert softmaxes == 4
    for name, gradient in kept.items():
        scale = max(1.0, np.abs(gradient).max())
        np.testing.assert_allclose(again[name], gradient, atol=1e-5 * scale, err_msg=name)

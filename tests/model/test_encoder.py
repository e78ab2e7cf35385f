import numpy as np
import pytest

from albert_tpu.model.dropout import Dropout
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.layer_drop import LayerDrop
from albert_tpu.runtime import tf
from tests.numpy_albert import NumpyAlbert
from tests.small_model import as_tensors, random_batch, random_weights, small_config

WITH_DROPOUT = {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.2}


def encode(config, batch, *, drop=False, dtype=tf.float32, read_at=None, **options):
    batch = as_tensors(batch)
    tokens = Tokens(*(batch[name] for name in Tokens._fields))
    dropout = Dropout.for_examples(batch["example_keys"], tokens.example_ids, tokens.position_ids)
    encoder = Encoder(config, as_tensors(random_weights(config)), dtype, **options)
    return encoder(tokens, dropout if drop else None, read_at).numpy()


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({}, marks=pytest.mark.tensorflow),
        {"embedding_size": 12},
        {"num_hidden_layers": 5, "num_hidden_groups": 3, "inner_group_num": 2},
        {"hidden_act": "relu"},
        {"hidden_act": "tanh"},
        {"hidden_act": "linear"},
        {"norm_first": True},
        {"gated_feed_forward": True, "block_biases": False, "sinusoidal_positions": True},
    ],
    ids=str,
)
def test_equals_numpy(changes):
    config, batch = small_config(**changes), random_batch()
    expected = NumpyAlbert(config, random_weights(config)).encode(
        batch["input_ids"], batch["segment_ids"], batch["example_ids"]
    )
    np.testing.assert_allclose(encode(config, batch), expected, atol=2e-5)


@pytest.mark.parametrize("drop", [False, True])
def test_the_last_layer_at_a_few_positions_equals_the_whole(drop):
    config, batch = small_config(**WITH_DROPOUT), random_batch()
    positions = np.array([[0, 5], [3, 3], [2, 1], [4, 0]], np.int32)
    whole = encode(config, batch, drop=drop)
    few = encode(config, batch, drop=drop, read_at=tf.constant(positions))
    np.testing.assert_allclose(few, whole[np.arange(4)[:, None], positions], atol=1e-5)


@pytest.mark.tensorflow
@pytest.mark.parametrize("drop", [False, True])
def test_skipping_padding_changes_no_real_token(drop):
    config, batch = small_config(**WITH_DROPOUT), random_batch(rows=9)
    for name in Tokens._fields:
        batch[name] = np.pad(batch[name], [(0, 0), (0, 14)])
    real = batch["example_ids"] > 0
    whole = encode(config, batch, drop=drop)
    lean = encode(config, batch, drop=drop, skip_padding=True)
    np.testing.assert_allclose(lean[real], whole[real], atol=1e-5)
    computed = np.unique(lean[lean.any(axis=-1)], axis=0)
    assert len(computed) < real.sum() + 32


@pytest.mark.parametrize("scales", [[1, 0, 1.6, 2], [1, 1.2, 0, 0]])
def test_dropped_layers_equal_numpy(scales):
    config, batch = small_config(norm_first=True, num_hidden_layers=4), random_batch()
    expected = NumpyAlbert(config, random_weights(config)).encode(
        batch["input_ids"], batch["segment_ids"], batch["example_ids"], scales
    )
    options = {"block_scales": tf.constant(scales), "read_at": tf.constant([[0, 2]] * 4)}
    np.testing.assert_allclose(encode(config, batch, **options), expected[:, [0, 2]], atol=2e-5)


def test_layers_are_kept_at_their_chances_and_scaled_by_the_inverse():
    rule = LayerDrop(floor=0.5, decay_ticks=100, seed=1)
    scales = tf.function(lambda step: rule.block_scales(4, step, tf.constant(100)))
    drawn = np.array([scales(tf.constant(step)) for step in range(1500)])
    chances = 1 - np.arange(4) / 4 * (1 - (0.5 + 0.5 / np.e))
    np.testing.assert_allclose((drawn > 0).mean(axis=0), chances, atol=0.03)
    np.testing.assert_allclose(drawn.max(axis=0), 1 / chances, rtol=1e-6)


@pytest.mark.tensorflow
def test_bfloat16_is_close_but_really_used():
    config, batch = small_config(), random_batch()
    error = np.abs(encode(config, batch, dtype=tf.bfloat16) - encode(config, batch))
    assert 1e-4 < error.mean() < 2e-2


def test_two_examples_in_one_row_give_the_outputs_of_two_rows():
    config, apart = small_config(**WITH_DROPOUT), random_batch(rows=2, length=6)
    together = {name: values.reshape(1, -1) for name, values in apart.items()}
    together["example_ids"] = np.repeat(np.int32([[1, 2]]), 6, axis=1)
    np.testing.assert_allclose(
        encode(config, together, drop=True).reshape(2, 6, -1),
        encode(config, apart, drop=True),
        atol=1e-5,
    )


def test_dropout_follows_the_example_and_not_its_row():
    config, batch = small_config(**WITH_DROPOUT), random_batch()
    dropped = encode(config, batch, drop=True)
    last_row = {name: values[3:] for name, values in batch.items()}
    np.testing.assert_allclose(encode(config, last_row, drop=True), dropped[3:], atol=1e-5)
    other_keys = batch | {"example_keys": batch["example_keys"] + 1}
    assert np.abs(encode(config, other_keys, drop=True) - dropped).mean() > 0.05


@pytest.mark.tensorflow
def test_dropout_drops_its_share_independently_at_each_site_and_keeps_the_mean():
    ids = tf.ones([8, 50], tf.int32)
    dropout = Dropout.for_examples(tf.range(8)[:, None], ids, tf.cumsum(ids, axis=1))
    first, second = (
        dropout.at_site(site).on_vectors(tf.ones([400, 256]), 0.25).numpy() for site in (1, 2)
    )
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.25**2, abs=0.005)

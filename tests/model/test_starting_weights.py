import numpy as np
import pytest

from albert_tpu.errors import Refused
from albert_tpu.model.checkpoint import write_checkpoint
from albert_tpu.model.formats.stored_weights import checkpoint_weights
from albert_tpu.model.initial_weights import original_start
from albert_tpu.model.local_start import local_start
from albert_tpu.model.warm_start import load_weights
from albert_tpu.model.weights import encoder_shapes, pretraining_shapes
from tests.numpy_albert import NumpyAlbert
from tests.runs import assert_same_tensors
from tests.small_model import random_weights, small_config

BLOCK = "bert/encoder/transformer/group_0/inner_group_0"


@pytest.mark.tensorflow
def test_the_original_start_is_a_normal_cut_at_two_deviations():
    shapes = {"a/kernel": (300, 300), "b/kernel": (300, 300), "a/bias": (3,), "a/gamma": (3,)}
    weights = original_start(shapes, 0.02, seed=1)
    # A standard normal cut at 2 has deviation 0.8796.
    assert weights["a/kernel"].std() == pytest.approx(0.02 * 0.8796, rel=0.01)
    assert 0.0399 < np.abs(weights["a/kernel"]).max() <= 0.04
    assert weights["a/bias"].tolist() == [0, 0, 0]
    assert weights["a/gamma"].tolist() == [1, 1, 1]
    assert not np.array_equal(weights["a/kernel"], weights["b/kernel"])
    assert_same_tensors(original_start(shapes, 0.02, seed=1), weights)
    assert not np.array_equal(original_start(shapes, 0.02, 2)["a/kernel"], weights["a/kernel"])


@pytest.mark.parametrize(("embedding", "hidden"), [(128, 128), (64, 128), (128, 256), (192, 128)])
def test_the_local_start_points_each_head_at_a_neighbour(embedding, hidden):
    config = small_config(
        embedding_size=embedding,
        hidden_size=hidden,
        num_attention_heads=4,
        max_position_embeddings=64,
    )
    model = NumpyAlbert(config, local_start(config, np.zeros(30, np.float32), seed=0))
    seen = []
    model.block = lambda x, *_: seen.append(x) or x
    model.encode(np.arange(64)[None] % 30, np.zeros((1, 64), int), np.ones((1, 64)))
    query, key = (
        model.dense(seen[0][0], f"{BLOCK}/attention_1/self/{part}").reshape(64, 4, -1)
        for part in ("query", "key")
    )
    offsets = np.einsum("qad,kad->aqk", query, key).argmax(-1) - np.arange(64)
    assert np.mean(offsets[:, 2:-2] == np.array([-1, 1, -2, 2])[:, None]) > 0.9


def test_the_local_start_fits_the_smallest_model():
    config = small_config(embedding_size=1, hidden_size=2, num_attention_heads=2)
    weights = local_start(config, np.zeros(30, np.float32), seed=0)
    assert {name: array.shape for name, array in weights.items()} == pretraining_shapes(config)
    assert all(np.isfinite(array).all() for array in weights.values())


def load(tmp_path, stored, config, **options):
    write_checkpoint(str(tmp_path / "ckpt"), stored)
    checkpoint = checkpoint_weights(str(tmp_path / "ckpt"))
    return load_weights(checkpoint, pretraining_shapes(config), encoder_shapes(config), **options)


@pytest.mark.tensorflow
def test_a_hub_modules_names_are_translated(tmp_path):
    weights = random_weights(small_config())
    stored = {f"module/{name}": array for name, array in weights.items()}
    assert_same_tensors(load(tmp_path, stored, small_config()), weights)


def test_berts_names_are_translated(tmp_path):
    config = small_config(embedding_size=12, num_hidden_groups=2)
    weights, stored = random_weights(config), {}
    for name, array in weights.items():
        for ours, theirs in {
            "transformer/group_": "layer_",
            "inner_group_0/LayerNorm_1": "output/LayerNorm",
            "inner_group_0/LayerNorm": "attention/output/LayerNorm",
            "inner_group_0/attention_1": "attention",
            "inner_group_0/ffn_1/intermediate/output": "output",
            "inner_group_0/ffn_1/": "",
        }.items():
            name = name.replace(ours, theirs)
        stored[name] = array
    assert "bert/encoder/layer_1/intermediate/dense/kernel" in stored
    assert_same_tensors(load(tmp_path, stored, config), weights)


def test_every_missing_group_gets_all_of_group_0_but_only_on_request(tmp_path):
    stored, config = (
        random_weights(small_config()),
        small_config(num_hidden_layers=3, num_hidden_groups=3),
    )
    with pytest.raises(Refused, match="--init_from_group0"):
        load(tmp_path, stored, config)
    expected = {
        name.replace("/group_0", f"/group_{group}"): array
        for name, array in stored.items()
        for group in range(3)
    }
    assert_same_tensors(load(tmp_path, stored, config, from_group0=True), expected)


def test_new_heads_and_unused_tensors_are_listed(tmp_path, caplog):
    stored = {k: v for k, v in random_weights(small_config()).items() if "seq_rel" not in k}
    load(tmp_path, stored | {"output_bias": np.zeros(3, np.float32)}, small_config())
    assert "untrained: cls/seq_relationship/output_bias, cls/seq_rel" in caplog.text
    assert "not used by this model: output_bias" in caplog.text


def test_weights_with_nan_are_refused(tmp_path):
    stored = random_weights(small_config())
    stored["bert/pooler/dense/bias"][0] = np.nan
    with pytest.raises(Refused, match="bert/pooler/dense/bias"):
        load(tmp_path, stored, small_config())

"""Against two runs of ten steps that google-research/albert computed on TensorFlow 1.15."""

import functools
import shutil

import numpy as np
import pytest

from albert_tpu.data.input import evaluation_batches
from albert_tpu.data.record_set import open_records
from albert_tpu.model import heads
from albert_tpu.model.config import load_config
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.weights import pretraining_shapes
from albert_tpu.runtime import tf
from albert_tpu.training.engines import model_fn
from tests.parity import TOLERANCE, assert_matches_from, expected, repeat_run
from tests.runs import (
    ENGINES,
    assert_same_tensors,
    eval_results,
    metrics,
    needs_estimator,
    tensors,
)
from tests.support import shared

pytestmark = pytest.mark.slow


@pytest.fixture(params=["lamb", "adamw_groups"])
def original(request):
    return shared(f"parity/{request.param}")


@pytest.fixture(scope="module")
def repeated(tmp_path_factory):
    """The folder of one of the runs on one engine, with every step saved."""

    @functools.cache
    def repeated(original, engine):
        folder = tmp_path_factory.mktemp(engine)
        flags = {"save_checkpoints_steps": 1, "keep_checkpoint_max": 0, "do_eval": True}
        start = original / "model.ckpt-0"
        repeat_run(original, folder, engine=engine, init_checkpoint=start, **flags)
        return folder

    return repeated


def copy_checkpoint(source, step, folder):
    folder.mkdir()
    for path in source.glob(f"model.ckpt-{step}.*"):
        shutil.copyfile(path, folder / path.name)


@pytest.mark.tensorflow
def test_outputs(original):
    config = load_config(str(original / "albert_config.json"))
    stored = tensors(original / "model.ckpt-0")
    encoder = Encoder(
        config, {name: tf.constant(stored[name]) for name in pretraining_shapes(config)}
    )
    records = open_records(str(original / "batch.tfrecord"))
    [batch] = evaluation_batches(records, batch_size=8, max_batches=1)
    tokens = Tokens(*(batch[name] for name in Tokens._fields))

    sequence = encoder(tokens)
    pooled = heads.pool(encoder, sequence[:, 0])
    targets = tf.reshape(encoder(tokens, read_at=batch["masked_lm_positions"]), [80, -1])
    outputs = {
        "sequence_output": sequence,
        "pooled_output": pooled,
        "masked_lm_log_probs": tf.nn.log_softmax(heads.masked_lm_logits(encoder, targets)),
        "sentence_order_log_probs": tf.nn.log_softmax(heads.sentence_order_logits(encoder, pooled)),
    }
    reference = np.load(original / "outputs.npz")
    assert_same_tensors(outputs, {name: reference[name] for name in outputs}, TOLERANCE)


@pytest.mark.parametrize("engine", ENGINES)
def test_gradients_losses_weights_and_scores(original, engine, repeated):
    folder = repeated(original, engine)
    assert_matches_from(0, original, folder)

    # After one step, the first moment is a tenth of the clipped gradient that the engine used.
    first, reference = tensors(folder / "model.ckpt-1"), np.load(original / "outputs.npz")
    unclip = 10 * metrics(folder)[0]["grad_norm"]
    gradients = {k.removeprefix("grad/"): reference[k] for k in reference if k.startswith("grad/")}
    assert len(gradients) >= 30
    ours = {name: first[f"{name}/adam_m"] * unclip for name in gradients}
    assert_same_tensors(ours, gradients, TOLERANCE / 10)

    scores, final = eval_results(folder), expected(original)["before_update"][10]
    for name in ("loss", "masked_lm_loss", "sentence_order_loss"):
        assert scores[name] == pytest.approx(final[name], abs=TOLERANCE)


@pytest.mark.parametrize("engine", ENGINES)
def test_continues_the_originals_checkpoint_with_its_slots(original, engine, tmp_path, monkeypatch):
    """In micro-batches, and with transfers in small parts, neither of which may matter."""
    monkeypatch.setattr(model_fn, "MAX_BYTES_PER_CALL", 100_000)
    copy_checkpoint(original, 5, tmp_path / "run")
    repeat_run(original, tmp_path / "run", engine=engine, micro_batch_size=2)
    assert_matches_from(5, original, tmp_path / "run")


@pytest.mark.tensorflow
@needs_estimator
def test_a_run_changes_engine_at_a_checkpoint_and_back(repeated, tmp_path):
    original = shared("parity/lamb")
    earlier = repeated(original, "estimator")
    for step, engine in ((3, "distribute"), (6, "estimator")):
        copy_checkpoint(earlier, step, folder := tmp_path / engine)
        repeat_run(original, folder, engine=engine, save_checkpoints_steps=6)
        assert_matches_from(step, original, folder)
        earlier = folder


@pytest.mark.parametrize("engine", ENGINES)
def test_checkpoints_hold_all_that_the_original_restores(original, engine, repeated):
    ours = tf.train.load_checkpoint(tf.train.latest_checkpoint(str(repeated(original, engine))))
    theirs = tf.train.load_checkpoint(str(original / "model.ckpt-5"))
    for describe in ("get_variable_to_shape_map", "get_variable_to_dtype_map"):
        described = getattr(ours, describe)()
        shared_part = {k: v for k, v in described.items() if not k.startswith("albert_tpu/")}
        assert shared_part == getattr(theirs, describe)()

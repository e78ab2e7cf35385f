"""A run holds no more than it needs."""

import subprocess
import sys

import pytest

from albert_tpu.model.weights import WORD_EMBEDDINGS
from albert_tpu.optim.updates import slot_names
from albert_tpu.training.supervision.segment import Segment
from tests.runs import tensors, train

pytestmark = pytest.mark.slow


@pytest.mark.tensorflow
def test_keras_and_jax_are_loaded_only_by_those_who_use_them(tmp_path):
    # JAX needn't be installed, so a stand-in lies where TensorFlow would find it.
    (tmp_path / "jax.py").write_text("raise SystemExit('JAX was imported')")
    program = """
import sys
from albert_tpu.runtime import tf
assert not {"keras", "keras.src.optimizers", "jax"} & sys.modules.keys()
sys.path.remove("")
from tensorflow.keras import optimizers
assert optimizers.Adam is tf.keras.optimizers.Adam
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_the_host_holds_the_weights_only_to_save_them(base_records, tmp_path, monkeypatch):
    large, held = {WORD_EMBEDDINGS, *slot_names(WORD_EMBEDDINGS)}, []
    after_steps = Segment.after_steps

    def watched(segment, *arguments):
        held.append(large & segment.position.arrays.keys())
        return after_steps(segment, *arguments)

    monkeypatch.setattr(Segment, "after_steps", watched)
    flags = {"num_train_steps": 4, "save_checkpoints_steps": 2}
    train(base_records, tmp_path / "run", **flags).succeeded()
    assert held == [set()] * 4
    assert large <= tensors(tmp_path / "run/model.ckpt-4").keys()

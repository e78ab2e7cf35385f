"""A run holds no more than it needs."""

import os
import platform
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


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's heap is trimmed")
def test_memory_that_was_freed_between_live_objects_goes_back():
    program = """
import resource, time
from albert_tpu.training.heap import kept_trim
held = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
blocks = [b"x" * 50_000 + bytes(n % 2) for n in range(2000)]
blocks = blocks[49::50]
before, deadline = held(), time.monotonic() + 60
with kept_trim():
    while held() > before - 80e6:
        assert time.monotonic() < deadline
        time.sleep(0.05)
"""
    plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    subprocess.run([sys.executable, "-c", program], env=plain, check=True)

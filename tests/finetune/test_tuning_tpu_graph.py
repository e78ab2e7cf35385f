"""Builds TPUEstimator's real graphs for each head, on the pretraining test's faked pod."""

import pytest

from albert_tpu.runtime import tf
from tests.finetune import toy_tasks as toy
from tests.training import test_tpu_graph as pod

pytestmark = [*pod.pytestmark, pytest.mark.slow]
ON_POD = {"use_tpu": True, "tpu_name": "grpc://localhost:1", "accelerator_type": "v2-8"}


@pytest.fixture
def small_pod(monkeypatch):
    from tensorflow.python.tpu import tpu_system_metadata
    from tensorflow.python.training import monitored_session

    def in_place_of_connecting(*_, **__):
        raise pod.GraphBuilt(tf.compat.v1.get_default_graph())

    monkeypatch.setattr(pod, "HOSTS", 1)
    monkeypatch.setattr(pod, "CORES", 8)
    monkeypatch.setattr(tpu_system_metadata, "_query_tpu_system_metadata", pod.fake_pod)
    monkeypatch.setattr(monitored_session._MonitoredSession, "__init__", in_place_of_connecting)


def task_flags(command, folder):
    """Those of training, and those of scoring alone."""
    if command == "run_squad_v2":
        path = toy.write_squad(folder / "a.json", 13, 0, 0.3)
        windows = {"max_seq_length": 16, "max_query_length": 2}
        return (
            windows | {"do_train": True, "train_file": path},
            windows | {"do_predict": True, "predict_file": path},
        )
    if command == "run_race":
        data_dir = toy.write_race(folder)
        return {"data_dir": data_dir}, {"data_dir": data_dir, "do_train": False}
    if command == "run_tagger":
        path = toy.write_conll(folder / "a.conll", 13, 0)
    else:
        path = toy.write_table(folder / "a.tsv", toy.mood_rows(13))
    return {"train_file": path}, {"eval_file": path}


@pytest.mark.usefixtures("small_pod")
@pytest.mark.parametrize("command", ["run_classifier", "run_tagger", "run_squad_v2", "run_race"])
def test_shapes_are_static_and_every_op_has_an_xla_kernel(command, tmp_path):
    model = toy.write_model(tmp_path, hidden_dropout_prob=0.1)
    folder, kernels = tmp_path / "run", pod.xla_kernels()
    # Training saves step 0 before it connects, which gives scoring a model with this head.
    starts = ((model, folder), (folder / "model.ckpt-0", tmp_path / "scored"))
    for start, flags in zip(starts, task_flags(command, tmp_path), strict=True):
        with pytest.raises(pod.GraphBuilt) as built:
            toy.tune(command, *start, precision="auto", **ON_POD, **flags).succeeded()
        ops = list(pod.replicated_ops(built.value.args[0]))
        computing = [op for op in ops if op.type not in pod.STRUCTURAL | pod.ONLY_ON_TPU]
        assert any("MatMul" in op.type and op.get_attr("T") == tf.bfloat16 for op in computing)
        assert any(op.type == "CrossReplicaSum" for op in ops) == (start[0] == model)
        assert {
            op.type for op in computing if not any(pod.accepts(k, op) for k in kernels[op.type])
        } == set()
        values = [
            t for op in computing for t in op.outputs if t.dtype not in (tf.resource, tf.variant)
        ]
        assert [t.name for t in values if not t.shape.is_fully_defined()] == []

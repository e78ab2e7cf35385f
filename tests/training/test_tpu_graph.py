"""Builds TPUEstimator's real graph for a v2-256. Only the pod's self-description is faked."""

import collections
import re
import signal

import pytest

from albert_tpu.model.checkpoint import write_checkpoint
from albert_tpu.model.config import AlbertConfig
from albert_tpu.runtime import tf
from tests.runs import BASE_CONFIG, needs_estimator, train
from tests.small_model import random_weights

pytestmark = [pytest.mark.slow, pytest.mark.tensorflow, needs_estimator]
HOSTS, CORES = 32, 256
CONFIG = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1, "num_hidden_layers": 2}
# The rewrite for the TPU replaces these before it looks for kernels.
STRUCTURAL = {
    *("TPUReplicateMetadata", "TPUReplicatedInput", "TPUReplicatedOutput", "TPUCompilationResult"),
    *("Enter", "Exit", "Merge", "Switch", "NextIteration", "LoopCond", "Placeholder"),
}


ONLY_ON_TPU = {"CrossReplicaSum", "InfeedDequeueTuple", "OutfeedEnqueueTuple"}


class GraphBuilt(Exception):
    pass


def fake_pod(master, **_):
    from tensorflow.python.client.session import _DeviceAttributes
    from tensorflow.python.tpu.tpu_system_metadata import TPUSystemMetadata

    devices = [
        _DeviceAttributes(f"/job:worker/replica:0/task:{host}/device:{kind}:{n}", kind, 0, 0)
        for host in range(HOSTS)
        for kind, count in (("CPU", 1), ("TPU", CORES // HOSTS))
        for n in range(count)
    ]
    return TPUSystemMetadata(CORES, HOSTS, CORES // HOSTS, None, devices)


def build(records, folder, *, evaluating=False, accelerator="v2-256"):
    """The graph, and the (host, hosts) that each input pipeline was made for."""
    from tensorflow.python.tpu import tpu_system_metadata
    from tensorflow.python.training import monitored_session

    from albert_tpu.training.engines import estimator_engine

    shards, real_batches = [], estimator_engine.replica_batches

    def noting_shard(batches, host, hosts, replicas):
        shards.append((host, hosts))
        return real_batches(batches, host, hosts, replicas)

    def in_place_of_connecting(session, creator, hooks, **_):
        on_ctrl_c = [hook for hook in hooks if re.search("Signal|CtrlC", type(hook).__name__)]
        assert len(on_ctrl_c) == (0 if evaluating else 2)
        handler = signal.getsignal(signal.SIGINT)
        for hook in on_ctrl_c:
            hook.begin()
        for hook in on_ctrl_c:
            hook.before_run(None)
        assert signal.getsignal(signal.SIGINT) == handler
        raise GraphBuilt(tf.compat.v1.get_default_graph())

    flags = {"use_tpu": True, "tpu_name": "grpc://localhost:1", "accelerator_type": accelerator}
    flags |= {"shared_mounts": "/", "precision": "auto", "config": CONFIG}
    flags |= {"train_batch_size": 1024, "micro_batch_size": 2, "pack": True}
    if evaluating:
        weights = random_weights(AlbertConfig(**BASE_CONFIG))
        folder.mkdir()
        write_checkpoint(str(folder / "model.ckpt-1"), weights)
        flags |= {"do_train": False, "do_eval": True}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(GraphBuilt) as built:
        patch.setattr(tpu_system_metadata, "_query_tpu_system_metadata", fake_pod)
        patch.setattr(monitored_session._MonitoredSession, "__init__", in_place_of_connecting)
        patch.setattr(estimator_engine, "replica_batches", noting_shard)
        train(records, folder, **flags).succeeded()
    return built.value.args[0], shards


def replicated_ops(graph):
    """The ops inside the TPU computation, with those of the functions that it calls."""
    pending = [op for op in graph.get_operations() if "_tpu_replicate" in op.node_def.attr]
    while pending:
        op = pending.pop()
        yield op
        for attr in op.node_def.attr.values():
            if attr.func.name:
                pending += graph._get_function(attr.func.name).graph.get_operations()


def xla_kernels():
    """A TPU's kernels are XLA's, shared with the CPU. Only a TPU's runtime lists its own."""
    from tensorflow.python.framework import kernels

    # Compiling anything makes TensorFlow register its XLA kernels.
    tf.function(lambda x: x + 1, jit_compile=True)(tf.constant(1))
    by_op = collections.defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        if kernel.device_type == "XLA_CPU_JIT":
            by_op[kernel.op].append(kernel)
    return by_op


def accepts(kernel, op):
    for constraint in kernel.constraint:
        attr = op.node_def.attr[constraint.name]
        used = set(attr.list.type) | ({attr.type} if attr.type else set())
        if not used <= set(constraint.allowed_values.list.type):
            return False
    return True


# Each host's input is traced apart, so only one of the two is built at the full size.
@pytest.mark.parametrize(("evaluating", "hosts"), [(False, 32), (True, 4)], ids=["train", "score"])
def test_the_graph_for_a_pod(base_records, tmp_path, monkeypatch, evaluating, hosts):
    monkeypatch.setitem(globals(), "HOSTS", hosts)
    monkeypatch.setitem(globals(), "CORES", 8 * hosts)
    pod = {"evaluating": evaluating, "accelerator": f"v2-{CORES}"}
    graph, shards = build(base_records, tmp_path / "run", **pod)
    ops, kernels = list(replicated_ops(graph)), xla_kernels()
    [metadata] = [op for op in ops if op.type == "TPUReplicateMetadata"]
    assert metadata.get_attr("num_replicas") == CORES
    assert shards == [(host, HOSTS) for host in range(HOSTS)]

    computing = [op for op in ops if op.type not in STRUCTURAL | ONLY_ON_TPU]
    assert not {op.type for op in computing if not any(accepts(k, op) for k in kernels[op.type])}
    values = [t for op in computing for t in op.outputs if t.dtype not in (tf.resource, tf.variant)]
    assert not [t.name for t in values if not t.shape.is_fully_defined()]
    products = collections.Counter(op.get_attr("T") for op in ops if "MatMul" in op.type)
    # Only the classifier over two orders, with its gradients, stays in float32.
    assert products[tf.bfloat16] > 15
    assert products[tf.float32] == (1 if evaluating else 3)

    reduced = [op.outputs[0].shape for op in ops if op.type == "CrossReplicaSum"]
    if evaluating:
        assert not reduced
        return
    weights = [v for v in graph.get_collection("variables") if v.name.startswith(("bert", "cls"))]
    gradients = [tuple(v.shape) for v in weights if "adam_" not in v.name]
    # Besides each gradient once: the two target counts, the tokens and the seven measures.
    assert sorted(map(tuple, reduced)) == sorted([*gradients, (2,), (), (7, 2)])


def test_a_wrong_number_of_cores_is_refused(base_records, tmp_path):
    with pytest.raises(AssertionError, match="promise 128 replicas, but this TPU has 256"):
        build(base_records, tmp_path / "run", accelerator="v2-128")

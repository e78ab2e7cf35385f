"""Sets a step's arithmetic beside the matrix multiplier's peak, and says where the rest goes.

    python benchmarks/step_profile.py [--preset=base --batch=8 --length=128]

The peak is the best of 24 of TensorFlow's own large matrix products, taken anew beside each step,
since a shared machine's speed drifts. For the shares, operations then run one at a time, each on
all the cores, so that their times add up.
"""

import argparse
import collections
import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterator

from bare_step import full_batch, fused_step, replica_step
from machine import describe_machine
from timing import ratios, summary

from albert_tpu.cloud.replica_step import ReplicaStep
from albert_tpu.cloud.timing import estimated_flops
from albert_tpu.model.config import load_config
from albert_tpu.runtime import tf
from albert_tpu.training import state

KINDS = {
    "attention's products": "BatchMatMul",
    "the weights' products": "MatMul",
    "fused kernels": "Xla|PartitionedCall",
    "moving values": "Transpose|Cast|Gather|Scatter|Slice|Concat|Pad",
    "sums of gradients": "AddN|BiasAddGrad|Sum",
    "other operations": "",
}
PEAK_SHAPES = ((1024, 768, 3072), (2048, 2048, 2048), (4096, 1024, 4096))


def peak_flops(dtype: tf.DType) -> float:
    product, rates = tf.function(tf.matmul, autograph=False), []
    for rows, inner, columns in PEAK_SHAPES:
        left = tf.random.normal([rows, inner], dtype=dtype)
        right = tf.random.normal([inner, columns], dtype=dtype)
        for _ in range(8):
            started = time.perf_counter()
            product(left, right)
            rates.append(2 * rows * inner * columns / (time.perf_counter() - started))
    return max(rates)


@contextlib.contextmanager
def stepping(replica: ReplicaStep, *, one_at_a_time: bool) -> Iterator[Callable[..., None]]:
    """Gives a function that takes a step, with a session's options and metadata."""
    (step, arrays), batch, v1 = fused_step(replica), full_batch(replica), tf.compat.v1
    options = v1.ConfigProto(
        inter_op_parallelism_threads=int(one_at_a_time), use_per_session_threads=True
    )
    rewrites = options.graph_options.rewrite_options
    rewrites.arithmetic_optimization = rewrites.OFF
    if not step.joins_bias_to_product:
        rewrites.remapping = rewrites.OFF
    session = v1.Session(graph=tf.Graph(), config=options)
    with session.graph.as_default():
        variables = state.create_variables(step.layout)
        for name, variable in variables.items():
            session.run(variable.initializer, {variable.initial_value: arrays[name]})
        inputs = {name: v1.placeholder(x.dtype, x.shape) for name, x in batch.items()}
        loss = tf.function(lambda: step.train(variables, inputs, list), autograph=False)()
    feed = {inputs[name]: values for name, values in batch.items()}
    with contextlib.closing(session):
        for _ in range(2):
            session.run(loss, feed)
        yield functools.partial(session.run, loss, feed)


def rates_and_peaks(replica: ReplicaStep, steps: int) -> tuple[list[float], list[float]]:
    """In GFLOP/s."""
    rates, peaks = [], []
    with stepping(replica, one_at_a_time=False) as take_step:
        for _ in range(steps):
            started = time.perf_counter()
            take_step()
            rates.append(estimated_flops(replica) / (time.perf_counter() - started) / 1e9)
            peaks.append(peak_flops(tf.as_dtype(replica.precision)) / 1e9)
    return rates, peaks


def seconds_by_type(replica: ReplicaStep, steps: int) -> collections.Counter[str]:
    v1, by_type = tf.compat.v1, collections.Counter[str]()
    with stepping(replica, one_at_a_time=True) as take_step:
        for _ in range(steps):
            take_step(v1.RunOptions(trace_level="SOFTWARE_TRACE"), trace := v1.RunMetadata())
            for device in trace.step_stats.dev_stats:
                for node in device.node_stats:
                    if kind := re.search(r"= (\w+)\(", node.timeline_label):
                        by_type[kind[1]] += node.all_end_rel_nanos / 1e9
    return by_type


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="base")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--steps", type=int, default=9)
    parser.add_argument("--operations", type=int, default=0, help="also list so many types")
    arguments = parser.parse_args()
    replica = replica_step(load_config(arguments.preset), arguments.batch, arguments.length)
    rates, peaks = rates_and_peaks(replica, arguments.steps)
    by_type, by_kind = seconds_by_type(replica, arguments.steps), collections.Counter[str]()
    for name, spent in by_type.items():
        by_kind[next(kind for kind, mark in KINDS.items() if re.search(mark, name))] += spent
    print(f"{describe_machine()}; {replica.precision}")
    print(f"GFLOP/s: {summary(rates, 0)}; peak {summary(peaks, 0)}; share {ratios(rates, peaks)}")
    for name, spent in (*by_kind.most_common(), *by_type.most_common(arguments.operations)):
        print(f"{spent / by_type.total():6.1%} {name}")


if __name__ == "__main__":
    main()

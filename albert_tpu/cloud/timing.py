"""A step's time, from its arithmetic, its memory traffic and its sum over the replicas.

Each is taken at the hardware's peak rate, and they are added, as if none overlapped another. No
figure here comes from a timed run.
"""

import dataclasses

from albert_tpu.cloud.replica_step import ReplicaStep
from albert_tpu.cloud.tpu_compile.compiler import Compiled
from albert_tpu.model import flops, weights
from albert_tpu.training.accelerators import Accelerator

# In float32 a TPU still multiplies in bfloat16. A GPU goes without its tensor cores, which on the
# usual models are about this much faster.
_GPU_FLOAT32_SLOWDOWN = 8
# Bytes a second that a replica can send. They are round, low figures: for a TPU's links, and for
# PCIe or a 200 Gbit/s network.
_LINK_BANDWIDTH = {"TPU": 50e9, "GPU": 25e9}
# The update reads and writes the weights and moments, and takes the norms.
_UPDATE_BYTES_PER_PARAMETER = 48


@dataclasses.dataclass(frozen=True, kw_only=True)
class TimeNeeds:
    step_seconds: float
    total_seconds: float
    model_flops_utilization: float
    # In the currency of --price_per_hour; None without it.
    cost: float | None


def time_needs(
    step: ReplicaStep,
    accelerator: Accelerator,
    compiled: Compiled | None,
    steps: int,
    price_per_hour: float | None,
) -> TimeNeeds:
    if compiled and compiled.flops and compiled.bytes_moved:
        work = compiled.flops, compiled.bytes_moved
    else:
        work = estimated_flops(step), estimated_bytes_moved(step, accelerator)
    seconds = _step_seconds(step, accelerator, *work)
    per_example = flops.training_flops_per_example(step.config, step.length, step.predictions)
    useful = step.examples * per_example * (step.packed_fill or 1)
    return TimeNeeds(
        step_seconds=seconds,
        total_seconds=steps * seconds,
        model_flops_utilization=useful / seconds / accelerator.peak_flops_per_replica,
        cost=None if price_per_hour is None else steps * seconds / 3600 * price_per_hour,
    )


def _step_seconds(
    step: ReplicaStep, accelerator: Accelerator, operations: float, bytes_moved: float
) -> float:
    rate = accelerator.peak_flops_per_replica
    if accelerator.kind == "GPU" and step.precision == "float32":
        rate /= _GPU_FLOAT32_SLOWDOWN
    # In a ring, each replica sends nearly all the float32 gradients twice.
    sent = 2 * 4 * _parameters(step) * (1 - 1 / accelerator.replicas)
    return (
        operations / rate
        + bytes_moved / accelerator.memory_bandwidth_per_replica
        + sent / _LINK_BANDWIDTH[accelerator.kind]
    )


def estimated_flops(step: ReplicaStep) -> float:
    """What is really computed, unlike the model FLOPs that utilisation is measured by."""
    config, length = step.config, step.length
    model = flops.training_flops_per_example(config, length, step.predictions)
    forward = 2 * length * flops.block_products_per_token(config, length)
    # The last block needs all tokens only for its keys and values.
    keys_and_values = 2 * length * 2 * config.hidden_size**2
    unread = 3 * (forward - keys_and_values) * max(0.0, 1 - step.predictions / length)
    return step.computed_rows * (model - unread + step.recompute * (config.depth - 1) * forward)


def estimated_bytes_moved(step: ReplicaStep, accelerator: Accelerator) -> float:
    config, value_bytes = step.config, step.value_bytes
    hidden, inner = config.hidden_size, config.intermediate_size
    scores = config.num_attention_heads * step.length
    # How often a block reads or writes each kind of vector, forwards and backwards.
    if accelerator.kind == "TPU":
        # Chosen to follow the compiler's count. It fuses most of the work into the products.
        per_token = 4 * 24 * hidden + value_bytes * (50 * hidden + 14 * inner + 14 * scores)
    else:
        # Counted in the step's graph, one operation at a time. XLA should move less.
        per_token = 4 * (116 * hidden + 21 * scores)
        per_token += value_bytes * (85 * hidden + 64 * inner + 10 * scores)
    # A block's matrices are read in each direction, and their gradients are read and written.
    matrices = 4 * value_bytes * flops.block_products_per_token(config, length=0)
    per_block = step.computed_rows * (step.length * per_token + matrices / step.micro_batch_size)
    passes = 4 / 3 if step.recompute else 1
    return passes * config.depth * per_block + _UPDATE_BYTES_PER_PARAMETER * _parameters(step)


def _parameters(step: ReplicaStep) -> int:
    return weights.count_parameters(weights.pretraining_shapes(step.config))

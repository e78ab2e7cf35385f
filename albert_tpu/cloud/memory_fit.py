"""Whether a step fits a replica's memory, and what to do if it doesn't."""

import dataclasses

from albert_tpu.cloud.replica_step import ReplicaStep
from albert_tpu.cloud.tpu_compile.compiler import Compiled, compile_step
from albert_tpu.progress import format_bytes, log
from albert_tpu.training import memory
from albert_tpu.training.accelerators import Accelerator
from albert_tpu.training.batch_layout import largest_divisor
from albert_tpu.training.engines.devices import Devices

# Beyond this many times the memory, the answer is plain and the program may be too large to trace.
_HOPELESS = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class MemoryFit:
    device: str
    replicas: int
    precision: str
    # What a step can use, and the estimate of what this one does.
    bytes_per_replica: int
    estimated_bytes: int
    bytes_per_example: int
    # It divides a replica's share of the batch; 0 if not even one example fits.
    largest_micro_batch_size: int

    def place(self, accelerator: Accelerator | None) -> str:
        return f"a replica of {accelerator.name}" if accelerator else f"this {self.device}"


def estimate_fit(step: ReplicaStep, devices: Devices) -> MemoryFit:
    kind, example_bytes = devices.kind, step.bytes_per_example(devices.kind)
    usable = memory.usable_bytes(devices.memory_per_replica, kind)
    # At least 1, since training always tries one example.
    fitting = memory.largest_micro_batch(
        step.config,
        example_bytes,
        devices.memory_per_replica,
        recompute=step.recompute,
        device_kind=kind,
        examples=step.examples,
    )
    largest = largest_divisor(step.examples, fitting)
    any_fits = dataclasses.replace(step, micro_batch_size=largest).estimated_bytes(kind) <= usable
    return MemoryFit(
        device=kind,
        replicas=devices.replicas,
        precision=devices.precision,
        bytes_per_replica=usable,
        estimated_bytes=step.estimated_bytes(kind),
        bytes_per_example=example_bytes,
        largest_micro_batch_size=largest if any_fits else 0,
    )


def ask_compiler(
    step: ReplicaStep, fit: MemoryFit, accelerator: Accelerator
) -> tuple[MemoryFit, Compiled | None]:
    """The compiler overrules the estimate about the one size that it is asked about."""
    if fit.estimated_bytes > _HOPELESS * fit.bytes_per_replica:
        log.info("Not compiling: the step needs over %d times the memory there is.", _HOPELESS)
        return fit, None
    compiled = compile_step(step, accelerator)
    tried, largest = step.micro_batch_size, fit.largest_micro_batch_size
    if compiled.fits:
        largest = max(largest, tried)
    elif largest >= tried:
        largest = largest_divisor(step.examples, tried - 1) if tried > 1 else 0
    return dataclasses.replace(fit, largest_micro_batch_size=largest), compiled


def memory_warning(
    step: ReplicaStep, fit: MemoryFit, accelerator: Accelerator | None
) -> str | None:
    largest = fit.largest_micro_batch_size
    if step.micro_batch_size <= largest:
        return None
    room = f"the {format_bytes(fit.bytes_per_replica)} of {fit.place(accelerator)}"
    if largest:
        recompute = "" if step.recompute else " --recompute makes room, for a third more time."
        return (
            f"A micro-batch of {step.micro_batch_size} doesn't fit {room}. Use "
            f"--micro_batch_size={largest}.{recompute}"
        )
    recompute = "" if step.recompute else "--recompute, "
    return (
        f"The model and even one example don't fit {room}. Try {recompute}a smaller model, a "
        "shorter --max_seq_length or a larger machine."
    )

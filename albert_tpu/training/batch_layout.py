"""Checks that a global batch divides over replicas and micro-batches."""

from albert_tpu.errors import Refused


def check_train_batch(batch_size: int, replicas: int, micro_batch_size: int | None) -> None:
    if batch_size % replicas:
        below = batch_size // replicas * replicas
        choices = " or ".join(str(size) for size in (below, below + replicas) if size)
        raise Refused(
            f"--train_batch_size={batch_size} doesn't divide over {replicas} replicas. "
            f"Use {choices}."
        )
    share = batch_size // replicas
    if micro_batch_size and share % micro_batch_size:
        fitting = largest_divisor(share, micro_batch_size)
        raise Refused(
            f"--train_batch_size={batch_size} gives each of {replicas} replicas {batch_size} / "
            f"{replicas} = {share} examples, which is no multiple of --micro_batch_size="
            f"{micro_batch_size}. Use --micro_batch_size={fitting}."
        )


def check_ramp(batch_sizes: list[int], replicas: int) -> None:
    if len(batch_sizes) > 1 and any(size % replicas for size in batch_sizes):
        raise Refused(
            f"The batch ramp's {', '.join(map(str, batch_sizes))} don't all divide over {replicas} "
            f"replicas. Use a --train_batch_size that is a multiple of "
            f"{len(batch_sizes) * replicas}, or --batch_ramp_share=0."
        )


def largest_divisor(number: int, at_most: int) -> int:
    return next(size for size in range(min(number, at_most), 0, -1) if number % size == 0)

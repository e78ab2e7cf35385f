"""What to do about a guard's finding, and how to tell the user."""

import numpy as np

from albert_tpu.model.weights import Arrays
from albert_tpu.optim.schedule import Schedule
from albert_tpu.training.journal import Trouble
from albert_tpu.training.supervision.guards import Finding
from albert_tpu.training.supervision.job import Job
from albert_tpu.training.supervision.resume import Position

TROUBLES = {
    Trouble.NONFINITE_INPUT: "the records hold target weights that are NaN or infinite",
    Trouble.NO_TARGETS: "the batch has no targets",
    Trouble.NONFINITE_LOSS: "the loss is NaN or infinite",
    Trouble.NONFINITE_GRADIENT: "the gradient is NaN or infinite",
    Trouble.SPIKE: "the loss or gradient is far above that of recent steps",
}
# No trained ALBERT weight comes near this.
_HUGE_WEIGHT = 1e4
# Harm is done for a while before it shows.
_UNSEEN_STEPS = 50
_LEAST_FACTOR = 0.1


def calls_for_rollback(finding: Finding, job: Job) -> bool:
    """A collapse that the starting weights can't explain comes of too high a rate."""
    blames_rate = finding.kind == "collapse" and job.safer_initializer_range is None
    return finding.kind == "rise" or blames_rate


def rate_factor(finding: Finding, schedule: Schedule, *, is_repeat: bool) -> float:
    """How much to lower the rate at a rollback."""
    factor = 0.25 if is_repeat else 0.5
    if schedule.warmup_steps:
        # Trouble that starts during warm-up shows that only a share of the peak can be borne.
        share = (finding.since - _UNSEEN_STEPS - schedule.warmup_start) / schedule.warmup_steps
        factor = min(factor, max(_LEAST_FACTOR, share / 2))
    return factor


def describe(finding: Finding, job: Job, rate_multiplier: float) -> str:
    cause = f": {TROUBLES[finding.cause]}" if finding.cause else ""
    advice = _advice(finding, job, job.step.schedule.peak_rate * rate_multiplier)
    return f"At step {finding.step:,}, {finding.evidence}{cause}. {advice}"


def describe_stop(finding: Finding, job: Job, position: Position) -> str:
    parts = ["The run is not learning.", describe(finding, job, position.rate_multiplier)]
    if finding.kind == "unusable":
        data = job.training_data
        start = position.ledger.cursor - (position.step - finding.since) * data.batch_size
        records = data.describe(start, (finding.step - finding.since) * data.batch_size)
        parts += [_broken_weights(position.arrays, job), f"Those steps read {records}."]
    return " ".join(filter(None, parts))


def _advice(finding: Finding, job: Job, rate: float) -> str:
    """`rate` is the peak rate in force."""
    if finding.kind == "unusable":
        if finding.cause in (Trouble.NONFINITE_INPUT, Trouble.NO_TARGETS):
            return "Check the records with `albert-tpu inspect_data`, and make them again."
        return (
            f"Start again in a new --output_dir with --learning_rate={rate / 4:.2g}, or with "
            "--precision=float32 if this run used float16."
        )
    if finding.kind != "rise" and job.safer_initializer_range is not None:
        return (
            "The starting weights are too large for this model. Start again in a new --output_dir "
            f"with --initializer_range={job.safer_initializer_range:.2g}, or with "
            "--initial_weights=local for a short run."
        )
    if finding.kind == "no_context":
        return (
            "Check with `albert-tpu inspect_data` that the records hold running text. Then start "
            "again in a new --output_dir with --initial_weights=local (or original, if this run "
            "had local) and no --learning_rate, or give this run longer with a higher "
            "--stall_patience_steps."
        )
    if finding.kind == "collapse" and finding.step < job.schedule_in_steps.warmup_end:
        return "This can pass during warm-up. If it doesn't, the rate is too high."
    return f"The rate is too high. Use --learning_rate={rate / 2:.2g} or less."


def _broken_weights(arrays: Arrays, job: Job) -> str:
    """A sentence naming the first weight that has blown up, if one has."""
    for name in job.weight_shapes:
        largest = float(np.abs(arrays[name]).max())
        if not largest < _HUGE_WEIGHT:
            return f"The weight {name} has reached {largest:.3g}."
    return ""

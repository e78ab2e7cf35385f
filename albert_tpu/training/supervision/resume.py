"""Finds the state that a run goes on from: at its start, after a kill, or after a rollback."""

import dataclasses
import zlib
from collections.abc import Sequence

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.model.checkpoint import DamagedCheckpoint, set_aside
from albert_tpu.model.weights import Arrays
from albert_tpu.training import state
from albert_tpu.training.logs.events import EventLog
from albert_tpu.training.logs.json_lines import Row
from albert_tpu.training.supervision.checkpoint_store import CheckpointStore
from albert_tpu.training.supervision.job import Job
from albert_tpu.training.supervision.ledger import Ledger


@dataclasses.dataclass
class Position:
    """All that the rest of a run depends on."""

    # Weights, slots and the step's own variables.
    arrays: Arrays
    ledger: Ledger

    @property
    def step(self) -> int:
        return int(self.arrays[state.GLOBAL_STEP])

    @property
    def rate_multiplier(self) -> float:
        return float(self.arrays[state.RATE_MULTIPLIER])

    def to_checkpoint(self) -> Arrays:
        arrays = {name: np.asarray(v) for name, v in self.arrays.items() if name != state.JOURNAL}
        return arrays | self.ledger.to_arrays()


def job_at(jobs: Sequence[Job], step: int) -> Job:
    return jobs[jobs[0].timetable.stage_at(step)]


def job_behind(jobs: Sequence[Job], step: int) -> Job:
    """The one that wrote this step's checkpoint, and so scores it."""
    return job_at(jobs, max(0, step - 1))


def resume_or_start(jobs: Sequence[Job], store: CheckpointStore, events: EventLog) -> Position:
    """Also clears away checkpoints and events that lie beyond the position found."""
    job = jobs[0]
    position, damage = _latest_position(job, store, events)
    # Nothing has been learned by step 0, so a new recipe may as well get its own start.
    is_stale_start = (
        position is not None
        and store.steps() == [0]
        and position.ledger.recipe_digest not in (0, job.recipe_digest)
    )
    is_new = position is None or is_stale_start
    if position is None or is_new:
        position = Position(job.step.with_defaults(job.initial_weights()), Ledger())
    adopt_job(position, job_behind(jobs, position.step))

    step, attempt = position.step, position.ledger.attempt
    # In this order, a kill at any point leaves the rollbacks that condemn a checkpoint on record.
    for damaged in damage:
        set_aside(store.prefix(damaged), "damaged")
    if not is_new:
        store.remove_after(step)
    events.rewind(step, attempt)
    if is_new:
        store.save(step, position.to_checkpoint())
    for message in damage.values():
        events.add("warning", step, attempt, f"{message} Falling back to step {step:,}.")
    return position


def follow_chief(jobs: Sequence[Job], store: CheckpointStore, step: int) -> Position:
    """The position that the chief has settled on, found without writing anything."""
    position, _ = _latest_position(jobs[0], store, EventLog(store.folder))
    if position is None or position.step != step:
        raise Refused(
            f"The chief is at step {step:,}, but this process finds no such checkpoint in "
            f"{store.folder}. --output_dir must be a folder that all processes share."
        )
    adopt_job(position, job_behind(jobs, position.step))
    return position


def _latest_position(
    job: Job, store: CheckpointStore, events: EventLog
) -> tuple[Position | None, dict[int, str]]:
    damage = {}
    for step in reversed(store.steps()):
        try:
            stored = store.read(step, job.weight_shapes)
        except DamagedCheckpoint as error:
            damage[step] = error.summary
            continue
        stored.setdefault(state.GLOBAL_STEP, np.array(step, np.int64))
        ledger = Ledger.from_arrays(stored, default_cursor=step * job.training_data.batch_size)
        rollbacks = events.rollbacks_since(ledger.attempt)
        if any(rollback["to_step"] < step for rollback in rollbacks):
            continue
        wanted = job.weight_shapes.keys() | job.step.layout.keys()
        arrays = {name: array for name, array in stored.items() if name in wanted}
        position = Position(job.step.with_defaults(arrays), ledger)
        for rollback in rollbacks:
            if rollback["to_step"] == step:
                _apply_rollback(position, rollback)
        return position, damage
    if store.steps():
        reason = next(iter(damage.values()), "")
        raise Refused(
            f"No checkpoint in {store.folder} can be used. {reason} Restore one, or "
            "start again in a new --output_dir."
        )
    return None, damage


def rollback_details(ledger: Ledger, cursor: int, rate_multiplier: float) -> dict[str, float]:
    """For its event, which is a rollback's only record until the next checkpoint is written."""
    return {
        "to_step": ledger.healthy_step,
        "cursor": cursor,
        "rate_multiplier": rate_multiplier,
        "peak_rate": ledger.peak_rate,
        "recipe_digest": ledger.recipe_digest,
        "records_digest": ledger.records_digest,
    }


def _apply_rollback(position: Position, rollback: Row) -> None:
    ledger = position.ledger
    ledger.attempt, ledger.cursor = rollback["attempt"] + 1, rollback["cursor"]
    ledger.peak_rate = rollback["peak_rate"]
    ledger.recipe_digest = rollback["recipe_digest"]
    ledger.records_digest = rollback["records_digest"]
    ledger.start_watch_at(position.step)
    position.arrays[state.RATE_MULTIPLIER] = np.array(rollback["rate_multiplier"], np.float32)


def adopt_job(position: Position, job: Job) -> None:
    """Lets go of whatever was true only of the recipe, stage or records that the run had before."""
    ledger, peak_rate = position.ledger, job.step.schedule.peak_rate
    records_digest = zlib.crc32(job.training_data.fingerprint.encode()) + 1
    if ledger.records_digest not in (0, records_digest):
        ledger.cursor = 0
    if is_regrown := ledger.growing_layers != job.growing_layers:
        position.arrays |= job.regrown(position.arrays, ledger.growing_layers)
        ledger.growing_layers = job.growing_layers
    if ledger.peak_rate != peak_rate:
        position.arrays[state.RATE_MULTIPLIER] = np.array(1, np.float32)
    is_other = (ledger.recipe_digest, ledger.records_digest) != (job.recipe_digest, records_digest)
    if is_other:
        ledger.start_watch_at(position.step)
    # More layers keep the loss where it was, but lengthen the gradient.
    if is_other or is_regrown:
        position.arrays[state.SPIKE_WINDOW] = np.zeros_like(position.arrays[state.SPIKE_WINDOW])
    ledger.recipe_digest, ledger.records_digest = job.recipe_digest, records_digest
    ledger.peak_rate = peak_rate

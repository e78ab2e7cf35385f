"""A stretch of training, as an engine's observer.

It starts from a position that a checkpoint could hold, and ends at an evaluation, a guard's
finding, a signal or the end of a stage.
"""

import dataclasses
import time

import numpy as np

from albert_tpu.optim.updates import slot_names
from albert_tpu.training import state
from albert_tpu.training.engines.engine import Reader, Writer
from albert_tpu.training.engines.hosts import Team
from albert_tpu.training.journal import StepRecord, Trouble, read_records
from albert_tpu.training.supervision import remedies
from albert_tpu.training.supervision.checkpoint_store import CheckpointStore
from albert_tpu.training.supervision.guards import CHECK_EVERY_STEPS, Finding, Guards
from albert_tpu.training.supervision.interrupts import StopRequest
from albert_tpu.training.supervision.job import Job
from albert_tpu.training.supervision.ledger import NO_STEP
from albert_tpu.training.supervision.logbook import Logbook
from albert_tpu.training.supervision.resume import Position
from albert_tpu.training.supervision.time_keeper import TimeKeeper
from albert_tpu.training.supervision.watchdog import Watchdog

# Reading the journal makes the host wait for the device, so quick steps are read in bunches.
_VISIT_INTERVAL_SECS = 0.5


@dataclasses.dataclass
class Segment:
    """Moves `position` along as the engine goes."""

    job: Job
    position: Position
    store: CheckpointStore
    logbook: Logbook
    team: Team
    stop_request: StopRequest
    watchdog: Watchdog
    time_keeper: TimeKeeper

    def __post_init__(self) -> None:
        self.step = self._first_step = self._visited_step = self.position.step
        self.is_over = self.is_interrupted = False
        self.finding: Finding | None = None
        self._guards = Guards(self.job.guards, self.job.schedule_in_steps, self.position.ledger)
        self._visit_at = 0.0
        self._last_trouble = Trouble.NONE
        self._pace = self.job.timetable.pacing.pace_at(self.step)
        tick = self.job.timetable.pacing.tick_at(self.step)
        self.position.arrays[state.SCHEDULE_STEP] = np.array(tick, np.int64)
        self.position.arrays[state.SCHEDULE_PACE] = np.array(self._pace.ticks, np.int64)
        self.logbook.start_segment(self.job, self.step)
        self.time_keeper.start_segment()

    def next_trip(self, longest: int) -> int:
        if self.step == self._first_step:
            self._drop_host_copy()
            # A lone first step shows early that the run works.
            return 1
        longest = self.time_keeper.longest_trip(self.step, longest)
        count = min(longest, self.job.timetable.steps_to_next(self.step))
        self.watchdog.expect_steps(self.step, count)
        return count

    def after_steps(self, count: int, read: Reader, write: Writer) -> bool:
        self.is_interrupted = any(self.team.gather(self.stop_request.is_made))
        self.step += count
        timetable = self.job.timetable
        self.time_keeper.after_steps(self.step)
        if (pace := timetable.pacing.pace_at(self.step)) != self._pace:
            self._pace = pace
            write({state.SCHEDULE_PACE: np.array(pace.ticks, np.int64)})
            self._guards.follow(self.job.schedule_in_steps)
        is_fixed_point = self.step % CHECK_EVERY_STEPS == 0 or timetable.is_marked(self.step)
        if is_fixed_point or count > 1 or self.is_interrupted or time.monotonic() >= self._visit_at:
            self._visit(read)
            self.is_over = (
                self.is_interrupted or bool(self.finding) or timetable.ends_segment(self.step)
            )
            self._fetch_and_save(read)
        return not self.is_over

    def _visit(self, read: Reader) -> None:
        journal = read([state.JOURNAL])[state.JOURNAL]
        self.watchdog.expect_other_work(self.step)
        steps = range(self._visited_step + 1, self.step + 1)
        records = read_records(journal, self.job.step.task.measure_names, steps)
        self._visited_step, self._visit_at = self.step, time.monotonic() + _VISIT_INTERVAL_SECS
        self.logbook.start_visit(len(records))
        for record in records:
            self._account_for(record)
        self.logbook.end_visit(records)

    def _account_for(self, record: StepRecord) -> None:
        ledger, data = self.position.ledger, self.job.training_data
        ledger.cursor += data.batch_size
        ledger.skipped_steps += not record.applied
        self.logbook.add_step(record, ledger)
        if ledger.cursor - data.batch_size <= data.num_examples < ledger.cursor:
            message = f"All {data.num_examples:,} records have been seen, and now repeat."
            self.logbook.note("notice", record.step, f"Step {record.step:,}: {message}")
        self._note_trouble(record)
        for finding in self._guards.observe(record):
            if finding.acts:
                self.finding = self.finding or finding
            else:
                message = remedies.describe(finding, self.job, self.position.rate_multiplier)
                self.logbook.warn_once(finding.kind, finding.step, message)

    def _note_trouble(self, record: StepRecord) -> None:
        """One event stands for a whole streak; metrics.jsonl counts each step."""
        is_new, self._last_trouble = record.trouble != self._last_trouble, record.trouble
        mode = self.job.guards.mode("spike" if record.trouble == Trouble.SPIKE else "nonfinite")
        if is_new and record.trouble in remedies.TROUBLES and mode != "off":
            message = (
                f"{'Applied' if record.applied else 'Skipped'} step {record.step:,}: "
                f"{remedies.TROUBLES[record.trouble]} (loss {record.loss:.3g}, gradient norm "
                f"{record.grad_norm:.3g})."
            )
            self.logbook.note("warning" if record.applied else "skip", record.step, message)

    def _fetch_and_save(self, read: Reader) -> None:
        timetable, finding, ledger = self.job.timetable, self.finding, self.position.ledger
        if finding and remedies.calls_for_rollback(finding, self.job):
            return
        is_planned = timetable.saves(self.step)
        is_overdue = self.team.is_chief and timetable.is_overdue(self.store.secs_since_save)
        saves = self.team.is_chief and (is_planned or is_overdue or self.is_interrupted or finding)
        if saves or self.is_over:
            self.position.arrays |= read(self.job.step.layout)
        if not saves:
            return
        # Only a checkpoint at a planned step exists in every repeat of the run, so only that can
        # be a place to roll back to, unless no step is planned or the clock rules the run anyway.
        goes_by_clock = timetable.pacing.is_timed or not timetable.save_every
        is_lasting = is_planned or (is_overdue and goes_by_clock)
        if is_lasting:
            self._guards.nominate(self.step)
        replaced, ledger.stopgap_step = ledger.stopgap_step, NO_STEP if is_lasting else self.step
        self.logbook.metrics.flush()
        protected = (ledger.healthy_step, ledger.candidate_step)
        outdated = self.store.outdated_by(self.step, protected, replaced, ledger.stopgap_step)
        self.store.save(self.step, self.position.to_checkpoint(), outdated)
        if not self.is_over:
            self._drop_host_copy()

    def _drop_host_copy(self) -> None:
        """Of the weights and their moments, which are stale as soon as the engine takes a step."""
        for name in self.job.step.task.trained_shapes:
            for stored in (name, *slot_names(name)):
                del self.position.arrays[stored]

"""Owns a run's policy. Between an engine's segments it evaluates, rolls back or stops."""

import contextlib
import os
from collections.abc import Callable, Sequence

from albert_tpu import files
from albert_tpu.errors import GuardStop, Interrupted, Refused, Stopped
from albert_tpu.progress import format_duration, log
from albert_tpu.training import run_files
from albert_tpu.training.engines.engine import Engine
from albert_tpu.training.engines.hosts import Team
from albert_tpu.training.heap import kept_trim
from albert_tpu.training.logs.events import Kind
from albert_tpu.training.step import Step
from albert_tpu.training.supervision import failures, remedies, resume
from albert_tpu.training.supervision.checkpoint_store import CheckpointStore
from albert_tpu.training.supervision.evaluation import Evaluator
from albert_tpu.training.supervision.guards import Finding
from albert_tpu.training.supervision.interrupts import StopRequest
from albert_tpu.training.supervision.job import Job, Scores
from albert_tpu.training.supervision.logbook import Logbook
from albert_tpu.training.supervision.segment import Segment
from albert_tpu.training.supervision.time_keeper import TimeKeeper
from albert_tpu.training.supervision.watchdog import Watchdog, ending_the_process


class Supervisor:
    def __init__(
        self,
        jobs: Sequence[Job],
        engine_for: Callable[[Step], Engine],
        store: CheckpointStore,
        logbook: Logbook,
        team: Team,
    ) -> None:
        """`jobs` has one for each stage."""
        self._jobs, self._engine_for, self._store = jobs, engine_for, store
        self._logbook, self._team = logbook, team
        self._stop_request = StopRequest()
        self._watchdog = Watchdog(jobs[0].guards.step_timeout_secs, self._on_hang)
        if team.is_chief and not store.steps():
            # A run whose checkpoints were deleted starts again with all of its time.
            files.remove(os.path.join(store.folder, run_files.BUDGET))
        self._time_keeper = TimeKeeper(jobs[0].timetable.pacing, store.folder, team)
        self._scores: Scores = {}
        self._resume()

    @property
    def _job(self) -> Job:
        return resume.job_at(self._jobs, self._position.step)

    def run(self) -> Scores:
        """Trains to the last step. Gives the scores of the last evaluation, if there was one."""
        try:
            if self._position.step >= self._job.timetable.last_step:
                flags = self._job.length_flags
                log.info(f"At step {self._position.step:,} already. Raise {flags} to go on.")
                self._evaluate_if_due()
            else:
                with self._stop_request.listening(), failures.lost_connections():
                    self._train()
        except (GuardStop, Interrupted, Refused, OSError) as ending:
            kinds: dict[int, Kind] = {
                GuardStop.exit_status: "stop",
                Interrupted.exit_status: "interrupted",
            }
            with contextlib.suppress(OSError):
                self.note(kinds.get(getattr(ending, "exit_status", 0), "failed"), str(ending))
            raise
        finally:
            self._logbook.refresh_report(force=True)
        # The run is whole, so no event is noted, but the command may have hours of other work.
        if any(self._team.gather(self._stop_request.is_made)):
            raise Stopped(
                "Stopped by a signal, after the last step. Run the same command to continue."
            )
        return self._scores

    def note(self, kind: Kind, message: str) -> None:
        self._logbook.note(kind, self._position.step, message)

    def _train(self) -> None:
        timetable = self._job.timetable
        until = f"to {timetable.last_step:,}"
        if timetable.pacing.is_timed:
            until = f"for {format_duration(self._time_keeper.seconds_left)}"
        self.note("start", f"Training from step {self._position.step:,} {until}.")
        self._evaluate_if_due()
        announced = ""
        while self._position.step < timetable.last_step:
            job = self._job
            resume.adopt_job(self._position, job)
            if job.summary != announced:
                self.note("notice", f"Step {self._position.step:,}: {job.summary}")
                announced = job.summary
            segment = self._run_segment(job)
            if segment.finding and remedies.calls_for_rollback(segment.finding, job):
                self._roll_back(job, segment.finding, segment.step)
            elif segment.finding:
                raise GuardStop(remedies.describe_stop(segment.finding, job, self._position))
            if segment.is_interrupted and self._position.step < timetable.last_step:
                raise Stopped(
                    f"Stopped by a signal, with step {self._position.step:,} saved. Run the same "
                    "command to continue."
                )
            self._evaluate_if_due()
        self.note("finished", f"Finished at step {timetable.last_step:,}.")

    def _resume(self) -> None:
        """The chief puts the folder in order, and then the others read it."""
        jobs, store, team = self._jobs, self._store, self._team
        if team.is_chief:
            self._position = resume.resume_or_start(jobs, store, self._logbook.events)
        chief_step = team.gather(self._position.step if team.is_chief else 0)[0]
        if not team.is_chief:
            self._position = resume.follow_chief(jobs, store, chief_step)
        self._time_keeper.continue_from(self._position.step)
        self._logbook.continue_from(self._position.step, self._position.ledger)

    def _run_segment(self, job: Job) -> Segment:
        data, position, engine = job.training_data, self._position, self._engine_for(job.step)
        segment = Segment(
            job,
            position,
            self._store,
            self._logbook,
            self._team,
            self._stop_request,
            self._watchdog,
            self._time_keeper,
        )
        with self._watchdog.watching(position.step), failures.explained(data.explain), kept_trim():
            engine.train(position.arrays, data.batches_from(position.ledger.cursor), segment)
        if not segment.is_over:
            raise Refused(
                f"The records ran out at step {segment.step:,}. Did they change during the run? "
                "Check them with `albert-tpu inspect_data`."
            )
        self._time_keeper.save()
        self._logbook.metrics.flush()
        return segment

    def _evaluate_if_due(self) -> None:
        step = self._position.step
        job = resume.job_behind(self._jobs, step)
        if not job.evaluation_data or not job.timetable.evaluates(step):
            return
        # A kill may have come between this step's checkpoint and its evaluation.
        is_done = self._team.gather(self._logbook.metrics.has_evaluation(step))[0]
        if is_done and step < job.timetable.last_step:
            return
        evaluator = Evaluator(
            job.evaluation_data,
            self._engine_for(job.step),
            self._store.folder,
            writes=self._team.is_chief,
        )
        with self._watchdog.watching(step):
            self._scores = evaluator.evaluate(
                step, self._position.to_checkpoint(), lambda: self._watchdog.expect_other_work(step)
            )
        self._logbook.add_scores(step, self._scores, is_held_out=job.evaluation_data.is_held_out)

    def _roll_back(self, job: Job, finding: Finding, device_step: int) -> None:
        ledger = self._position.ledger
        multiplier = self._position.rate_multiplier
        if self._team.gather(bool(obstacle := self._obstacle_to_rollback()))[0]:
            raise GuardStop(f"{remedies.describe(finding, job, multiplier)} {obstacle}")
        earlier = self._logbook.events.rollbacks_since(0)
        is_repeat = any(rollback["to_step"] == ledger.healthy_step for rollback in earlier)
        lowered = multiplier * remedies.rate_factor(
            finding, job.schedule_in_steps, is_repeat=is_repeat
        )
        # A TPU may have gone on beyond the step of the finding.
        overshoot = (device_step - finding.step) * job.training_data.batch_size
        self._logbook.note(
            "rollback",
            finding.step,
            f"At step {finding.step:,}, {finding.evidence}. Rolling back to step "
            f"{ledger.healthy_step:,}, skipping the batches since then, and lowering the peak rate "
            f"to {ledger.peak_rate * lowered:.2g}.",
            **resume.rollback_details(ledger, ledger.cursor - overshoot, lowered),
        )
        self._resume()

    def _obstacle_to_rollback(self) -> str:
        """A rollback deletes the later checkpoints, so it must be sure to succeed."""
        ledger, limit = self._position.ledger, self._job.guards.max_rollbacks
        if not self._team.is_chief:
            return ""
        if ledger.attempt >= limit:
            return (
                f"The run has used its --max_rollbacks={limit}. Raise that to go back to step "
                f"{ledger.healthy_step:,}, or start again in a new --output_dir."
            )
        try:
            self._store.read(ledger.healthy_step, self._job.weight_shapes)
        except Refused:
            prefix = self._store.prefix(ledger.healthy_step)
            return f"The run can't roll back, as {prefix} is missing or damaged."
        return ""

    def _on_hang(self, step: int, seconds: float) -> None:
        mode = self._job.guards.mode("hang")
        message = (
            f"The run has hung after step {step:,}: no answer for {format_duration(seconds)}. "
            "Check the devices and the storage, then run the same command to continue from the "
            "last checkpoint. If steps are just that slow, raise --step_timeout_secs."
        )
        if mode == "warn":
            self._logbook.note("warning", step, message)
        elif mode == "on":
            with ending_the_process(GuardStop.exit_status):
                log.error("%s", message)
                self._logbook.note("stop", step, message)

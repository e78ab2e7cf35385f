"""All that the supervisor tells of a run: events, metrics, the status line and the report."""

import contextlib
import math
import time
from collections.abc import Sequence

from albert_tpu.errors import Refused
from albert_tpu.progress import StatusLine, format_duration
from albert_tpu.training.journal import StepRecord
from albert_tpu.training.logs.events import EventLog, Kind
from albert_tpu.training.logs.metrics_log import MetricsLog
from albert_tpu.training.pacing import TICKS_PER_SECOND
from albert_tpu.training.report import write_report
from albert_tpu.training.supervision.job import Job
from albert_tpu.training.supervision.ledger import Ledger, Tally

_REPORT_INTERVAL_SECS = 60.0
_REPORT_SHARE_OF_TIME = 0.005
# The time left is based on about so many of the latest visits.
_VISITS_IN_A_PACE = 10
_SHORT_NAMES = {"masked_lm_loss": "mlm", "sentence_order_loss": "order", "task_loss": "loss"}


class Logbook:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.events, self.metrics = EventLog(folder), MetricsLog(folder)
        self._attempt = 0
        self._warned: set[str] = set()
        self._report_at = 0.0
        self._status = StatusLine()
        # Since the last line of metrics, and since the last status line.
        self._speed, self._recent = Tally(), Tally()
        # The usual seconds in a step, its cost, and the visits that have timed it.
        self._pace, self._cost, self._timings = 0.0, 1.0, 0

    def continue_from(self, step: int, ledger: Ledger) -> None:
        self._attempt = ledger.attempt
        self._warned.clear()
        self.metrics.rewind(step)

    def note(self, kind: Kind, step: int, message: str, **details: float) -> None:
        self.events.add(kind, step, self._attempt, message, **details)

    def warn_once(self, topic: str, step: int, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self.note("warning", step, message)

    def add_scores(self, step: int, scores: dict[str, float], *, is_held_out: bool) -> None:
        prefix = "eval_" if is_held_out else "train_eval_"
        finite = {name: value for name, value in scores.items() if math.isfinite(value)}
        self.metrics.add(step, {prefix + k.removeprefix("eval_"): v for k, v in finite.items()})
        self.metrics.flush()

    def start_segment(self, job: Job, step: int) -> None:
        cost = job.timetable.stage_costs[job.timetable.stage_at(step)]
        self._pace, self._cost = self._pace * cost / self._cost, cost
        self._job, self._visited_at, self._is_building = job, time.monotonic(), True
        self._recent.clear()

    def start_visit(self, steps: int) -> None:
        """Shares the time since the last visit among the steps that it covers."""
        now = time.monotonic()
        self._secs_per_step, self._visited_at = (now - self._visited_at) / steps, now
        # A segment's first step also builds the graph, so it says nothing of the rest.
        if not self._is_building:
            self._timings += 1
            self._pace += (self._secs_per_step - self._pace) / min(self._timings, _VISITS_IN_A_PACE)

    def add_step(self, record: StepRecord, ledger: Ledger) -> None:
        if record.applied:
            for tally in (ledger.logged, self._recent):
                tally.add("loss", record.loss)
                tally.add("grad_norm", record.grad_norm)
                for name, (total, weight) in record.sums.items():
                    tally.add(name, total, weight)
        self._speed.add("tokens_per_second", record.tokens, self._secs_per_step)
        if self._job.peak_flops:
            possible = self._job.peak_flops * self._secs_per_step
            self._speed.add("model_flops_utilization", self._job.flops_per_step, possible)
        if self._job.timetable.logs(record.step):
            line = ledger.logged.means() | self._speed.means()
            line["learning_rate"] = record.learning_rate
            line["epoch"] = ledger.cursor / self._job.training_data.num_examples
            line["skipped_steps"] = ledger.skipped_steps
            self.metrics.add(record.step, dict(sorted(line.items())))
            ledger.logged.clear()
            self._speed.clear()

    def end_visit(self, records: Sequence[StepRecord]) -> None:
        self.metrics.flush_if_cheap()
        # The first step's line stays on the terminal, as do the first with a speed and the last.
        keep = self._timings <= 1 or records[-1].step == self._job.timetable.last_step
        if keep or self._status.is_due():
            self._status.show("  ".join(self._status_parts(records)), keep=keep)
            self._recent.clear()
        self.refresh_report()
        if self._is_building:
            # The first report is slow too.
            self._visited_at, self._is_building = time.monotonic(), False

    def _status_parts(self, records: Sequence[StepRecord]) -> list[str]:
        job, last, means = self._job, records[-1], self._recent.means()
        pacing, losses = job.timetable.pacing, job.step.task.loss_names
        parts = [f"step {last.step:,}" + ("" if pacing.is_timed else f"/{pacing.last_step:,}")]
        parts += [f"{_SHORT_NAMES.get(n, n)} {means[n]:.3f}" for n in losses if n in means]
        parts.append(f"rate {last.learning_rate:.2e}")
        if not self._pace:
            return parts
        tokens = sum(record.tokens for record in records) / len(records)
        parts.append(f"{tokens / self._pace:,.0f} tokens/s")
        if job.peak_flops:
            parts.append(f"MFU {job.flops_per_step / self._pace / job.peak_flops:.0%}")
        left = self._pace * job.timetable.cost_after(last.step) / self._cost
        if pacing.is_timed:
            left = max(0, pacing.total_ticks - pacing.tick_at(last.step)) / TICKS_PER_SECOND
        return [*parts, f"{format_duration(left)} left"]

    def refresh_report(self, *, force: bool = False) -> None:
        if force or time.monotonic() >= self._report_at:
            started = time.monotonic()
            # On a full disk, the error that matters is the checkpoint's.
            with contextlib.suppress(OSError, Refused):
                write_report([self._folder])
            took = time.monotonic() - started
            self._report_at = started + max(_REPORT_INTERVAL_SECS, took / _REPORT_SHARE_OF_TIME)

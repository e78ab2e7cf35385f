"""Joins what the curves show with what has happened to the run."""

import dataclasses
import datetime

from albert_tpu.training import run_files
from albert_tpu.training.report.fine_tuning_verdicts import judge_fine_tuning
from albert_tpu.training.report.pretraining_verdicts import Verdict, judge_pretraining
from albert_tpu.training.report.run_logs import RunLogs

_LEAST_SILENCE_SECS = 30 * 60
# The watchdog allows a first step this long, since it also compiles.
_FIRST_STEP_SECS = 2 * 3600
_SILENT_LINES = 3
_CONTINUE = "Run the same command to continue from the last checkpoint."


def format_time(seconds: float) -> str:
    try:
        moment = datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)
    except (OverflowError, ValueError, OSError):
        return ""
    return f"{moment:%Y-%m-%d %H:%M} UTC" if seconds else ""


def silent_after(run: RunLogs) -> float:
    """The time at which a run that has not ended and writes nothing more counts as dead."""
    speed = run.curve("tokens_per_second").mean_before(run.step, 1)
    if not speed > 0:
        return run.heard_at + _FIRST_STEP_SECS
    steps = run.number("log_every_steps", 1)
    if run.settings.get("device") == "TPU":
        steps = max(steps, run.number("iterations_per_loop", 1))
    tokens = steps * run.number("train_batch_size", 0) * run.number("max_seq_length", 0)
    return run.heard_at + max(_LEAST_SILENCE_SECS, _SILENT_LINES * tokens / speed)


def is_live(run: RunLogs, now: float) -> bool:
    return run.ending is None and now < silent_after(run)


def judge(run: RunLogs, now: float) -> Verdict:
    learning = judge_fine_tuning(run, run.outcome) if run.outcome else judge_pretraining(run)
    learning, ending = _with_rollbacks(run, learning), run.ending
    if is_live(run, now) or run.is_finished:
        return learning
    if ending is None:
        since = f" since {when}" if (when := format_time(run.heard_at)) else ""
        evidence = (
            f"Nothing has been heard of the run{since}, at step {run.step:,}, and it didn't say "
            "that it ended. It may have been killed or preempted."
        )
        advice = f"See if the process is there, and read the end of {run_files.LOG}. {_CONTINUE}"
        return _cut_short(Verdict("bad", "No sign of life", evidence, advice), learning)
    if ending.kind == "interrupted":
        evidence = f"It was stopped from outside, with step {ending.step:,} saved."
        return _cut_short(Verdict("warn", "Interrupted", evidence, _CONTINUE), learning)
    if ending.kind == "failed":
        return Verdict("bad", "Failed", ending.message, f"Put that right. {_CONTINUE}")
    advice = "Apply that remedy before you run it again. The checkpoints so far are kept."
    return Verdict("bad", "Stopped by a guard", ending.message, advice)


def _cut_short(verdict: Verdict, learning: Verdict) -> Verdict:
    """A run in trouble shouldn't simply be continued."""
    is_in_trouble = learning.tone == "bad"
    return dataclasses.replace(
        verdict,
        tone="bad" if is_in_trouble else verdict.tone,
        evidence=f"{verdict.evidence} Until then: {learning.headline.lower()}. {learning.evidence}",
        advice=learning.advice if is_in_trouble else verdict.advice,
    )


def _with_rollbacks(run: RunLogs, learning: Verdict) -> Verdict:
    rollbacks = [event for event in run.events if event.kind == "rollback"]
    if not rollbacks:
        return learning
    count = "a rollback" if len(rollbacks) == 1 else f"{len(rollbacks)} rollbacks"
    trouble_step = rollbacks[-1].step
    if run.ending is None and run.step < trouble_step and learning.tone != "bad":
        advice = f"Let it run, and look again when it has passed step {trouble_step:,}."
        return Verdict("warn", f"Trying again after {count}", rollbacks[-1].message, advice)
    return dataclasses.replace(
        learning,
        headline=f"Recovered after {count}" if learning.tone == "good" else learning.headline,
        evidence=f"{learning.evidence} The rollback at step {trouble_step:,} lowered the "
        "rate; start the next run at the rate that its event gives.",
    )

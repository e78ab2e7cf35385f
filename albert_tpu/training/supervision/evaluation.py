"""Scores weights, records the result, and keeps the best that has been scored."""

import math
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from albert_tpu import files
from albert_tpu.errors import GuardStop, Refused
from albert_tpu.files import logs
from albert_tpu.model import checkpoint
from albert_tpu.model.weights import Arrays
from albert_tpu.progress import Progress, format_duration, log
from albert_tpu.training import run_files, state
from albert_tpu.training.engines.engine import Engine
from albert_tpu.training.supervision import failures
from albert_tpu.training.supervision.checkpoint_store import CheckpointStore
from albert_tpu.training.supervision.job import Best, EvaluationData, Job, Scores

_POLL_SECS = 1.0


def run_over(
    data: EvaluationData,
    engine: Engine,
    arrays: Arrays,
    on_progress: Callable[[], None] = lambda: None,
) -> npt.NDArray[Any]:
    """The rows that the task reports on all of `data`."""
    progress = Progress("Evaluating", data.num_batches)

    def after_batch() -> None:
        progress.advance()
        on_progress()

    with failures.explained(data.explain):
        return engine.evaluate(arrays, data.batches, data.num_batches, after_batch)


def best_on(data: EvaluationData, folder: str) -> Best | None:
    """A score on other data says nothing about this."""
    best = run_files.read(folder, run_files.BEST) if has_best(folder) else {}
    return Best(best["step"], best["score"]) if best.get("records") == data.fingerprint else None


def append_results(folder: str, results: Mapping[str, float], ending: str = "") -> None:
    text = "".join(f"{key} = {value}\n" for key, value in sorted(results.items()))
    logs.append(os.path.join(folder, run_files.EVAL_RESULTS), (text + ending).encode())


def show_scores(scores: Scores) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in scores.items())


def best_prefix(folder: str) -> str:
    return os.path.join(folder, checkpoint.BEST_NAME)


def has_best(folder: str) -> bool:
    return files.exists(f"{best_prefix(folder)}.index")


class Evaluator:
    def __init__(self, data: EvaluationData, engine: Engine, folder: str, *, writes: bool) -> None:
        self._data, self._engine, self._folder, self._writes = data, engine, folder, writes
        self._is_alone = False

    def evaluate(
        self, step: int, arrays: Arrays, on_progress: Callable[[], None] = lambda: None
    ) -> Scores:
        data = self._data
        scores = data.score(run_over(data, self._engine, arrays, on_progress))
        source = "held-out data" if data.is_held_out else "the training records"
        log.info("Step %s on %s: %s", f"{step:,}", source, show_scores(scores))
        if self._writes:
            if math.isfinite(scores["loss"]) and self._data.best_by in scores:
                self._keep_if_best(step, arrays, scores[self._data.best_by])
            data.record(self._folder, step, scores, best_on(data, self._folder))
        return scores

    def _keep_if_best(self, step: int, arrays: Arrays, score: float) -> None:
        prefix, earlier = best_prefix(self._folder), best_on(self._data, self._folder)
        if earlier and earlier.score >= score:
            return
        if not earlier and has_best(self._folder):
            if self._is_alone:
                return
            aside = checkpoint.set_aside(prefix, "earlier")
            log.info("The best checkpoint on other data is now %s.", aside)
        best = {"step": step, "measure": self._data.best_by, "score": score}
        best |= {"records": self._data.fingerprint}
        checkpoint.write_checkpoint(
            prefix, arrays, describe=lambda: run_files.write(self._folder, run_files.BEST, best)
        )

    def evaluate_alone(self, step: int, arrays: Arrays) -> Scores:
        """With no training around it to notice broken weights."""
        self._is_alone = True
        scores = self.evaluate(step, arrays | {state.GLOBAL_STEP: np.array(step, np.int64)})
        if not math.isfinite(scores["loss"]):
            raise GuardStop(
                f"The loss at step {step:,} is not finite. Score an earlier checkpoint. "
                "`albert-tpu inspect_data` checks pretraining records."
            )
        return scores


def evaluate_saved(
    job: Job, store: CheckpointStore, wait_secs: float, evaluate: Callable[[int, Arrays], Scores]
) -> Scores:
    """Scores the latest checkpoint, then each newer one that appears within `wait_secs`."""
    scores: Scores = {}
    scored_step, deadline = None, time.monotonic() + wait_secs
    while True:
        latest = max(store.steps(), default=None)
        if latest is not None and latest != scored_step:
            scores = evaluate(latest, store.read(latest, job.weight_shapes))
            scored_step, deadline = latest, time.monotonic() + wait_secs
            if latest >= job.timetable.last_step:
                return scores
        if time.monotonic() >= deadline:
            break
        time.sleep(_POLL_SECS)
    if scored_step is None:
        raise Refused(
            f"No checkpoint appeared in {store.folder} within {format_duration(wait_secs)}. "
            "Check the training job, or raise --eval_wait_secs."
        )
    return scores

"""The files in which a fine-tuning run keeps its scores. The text files are the original's."""

import dataclasses
import os

import numpy as np

from albert_tpu import files
from albert_tpu.finetune.split import Scored
from albert_tpu.training import run_files
from albert_tpu.training.supervision.evaluation import append_results
from albert_tpu.training.supervision.job import Best, Scores

_DIVIDER = "=" * 50 + "\n"


@dataclasses.dataclass(frozen=True)
class BestScores:
    step: int
    scores: Scores
    # The label that the model gave to every example, if it did so though they differ.
    only_prediction: str | None


def record_evaluation(folder: str, step: int, scores: Scores, best: Best | None) -> None:
    figures = scores | {"eval_loss": scores["loss"], "global_step": step}
    append_results(folder, figures | ({"best": best.score} if best else {}), _DIVIDER)
    if best:
        trial = f"{max(step, last_scored_step(folder))}:{best.step}:{best.score}"
        files.write_bytes(os.path.join(folder, run_files.BEST_TRIAL), trial.encode())


def last_scored_step(folder: str) -> int:
    path = os.path.join(folder, run_files.BEST_TRIAL)
    step = files.read_bytes(path).split(b":")[0] if files.exists(path) else b""
    return int(step) if step.isdigit() else 0


def record_best(folder: str, step: int, scores: Scores, scored: Scored) -> None:
    version, only = {"format_version": run_files.FORMAT_VERSION}, None
    if scored.confusion is not None:
        matrix = {"step": step, "labels": scored.labels, "counts": scored.confusion.tolist()}
        files.write_json(os.path.join(folder, run_files.CONFUSION), matrix | version)
        predicted, true = (np.flatnonzero(scored.confusion.sum(axis)) for axis in (0, 1))
        only = scored.labels[predicted[0]] if len(predicted) == 1 < len(true) else None
    content = dataclasses.asdict(BestScores(step, scores, only)) | version
    files.write_json(os.path.join(folder, run_files.BEST_SCORES), content)


def best_scores(folder: str) -> BestScores | None:
    path = os.path.join(folder, run_files.BEST_SCORES)
    if not files.exists(path):
        return None
    stored = files.read_versioned_json(path, run_files.FORMAT_VERSION)
    return BestScores(stored["step"], stored["scores"], stored["only_prediction"])


def forget_best(folder: str) -> None:
    """The next evaluation then lets every checkpoint compete."""
    for name in (run_files.BEST, run_files.BEST_SCORES, run_files.BEST_TRIAL, run_files.CONFUSION):
        files.remove(os.path.join(folder, name))


def record_best_step(folder: str, step: int) -> None:
    append_results(folder, {}, f"best perf happened at step: {step}\n")


def remove_prediction_scores(folder: str) -> None:
    files.remove(os.path.join(folder, run_files.PREDICT_RESULTS))


def record_prediction_scores(folder: str, scores: Scores) -> None:
    text = "".join(f"{key} = {value}\n" for key, value in sorted(scores.items()))
    files.write_bytes(os.path.join(folder, run_files.PREDICT_RESULTS), text.encode())

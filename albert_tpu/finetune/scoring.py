"""Scores a split, and keeps the scores in the run's folder. The text files are the original's."""

import dataclasses
import math
import os

import numpy as np

from albert_tpu import files
from albert_tpu.errors import GuardStop
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.input import Examples, Shard
from albert_tpu.finetune.problem import Outputs, Scored, Split
from albert_tpu.finetune.sequences import Array
from albert_tpu.finetune.task import read_report
from albert_tpu.model.weights import Arrays
from albert_tpu.progress import log
from albert_tpu.runtime import tf
from albert_tpu.training import run_files
from albert_tpu.training.engines.engine import Engine
from albert_tpu.training.supervision.evaluation import append_results, run_over
from albert_tpu.training.supervision.job import Best, Scores

_DIVIDER = "=" * 50 + "\n"


class ScoredExamples(Examples):
    is_held_out = True

    def __init__(self, split: Split, head: Head, batch_size: int, replicas: int) -> None:
        """Any batch size gives the same scores, so it is fitted to the data and the replicas."""
        share = math.ceil(min(batch_size, len(split.encoded)) / replicas)
        super().__init__(split, head, share * replicas)
        self.num_batches = math.ceil(self.num_examples / self.batch_size)
        self.best_by = split.best_by
        self.fingerprint += f" {split.scoring_rules}"
        # Those of the latest evaluation, or None if its weights were broken.
        self.outputs: Outputs | None = None
        self._scored = Scored({})
        # Saves a second pass when the file that picks the checkpoint is also the one to predict.
        self.outputs_of_best: Outputs | None = None

    def batches(self, shard: Shard) -> tf.data.Dataset:
        """Every example, those of like length together. The last batch is filled with repeats."""
        order = np.argsort(-self.split.encoded.lengths.max(axis=1), kind="stable").astype(np.int32)
        filled = np.pad(order, (0, -len(order) % self.batch_size), mode="edge")
        return self._batches(tf.data.Dataset.from_tensor_slices(filled), shard)

    def score(self, table: Array) -> Scores:
        loss, outputs = read_report(self.head, table, self.choices, self.length)
        # The loss's columns count too: they are all that shows a tagger's broken logits.
        self.outputs = outputs if np.isfinite(table).all() else None
        # Broken weights get no score that could pass for a poor one.
        can_score = self.outputs and self.split.has_labels
        self._scored = self.split.score(outputs) if can_score else Scored({})
        return self._scored.scores | {"loss": loss}

    def run(self, engine: Engine, weights: Arrays) -> tuple[Outputs, Scores]:
        """With no training around it to notice broken weights."""
        scores = self.score(run_over(self, engine, weights))
        if self.outputs is None:
            raise GuardStop(
                "The model's outputs are not finite. Use --precision=float32 or another checkpoint."
            )
        return self.outputs, scores

    def record(self, folder: str, step: int, scores: Scores, best: Best | None) -> None:
        figures = scores | {"eval_loss": scores["loss"], "global_step": step}
        append_results(folder, figures | ({"best": best.score} if best else {}), _DIVIDER)
        if best is None:
            self.outputs_of_best = self.outputs
            return
        trial = f"{max(step, last_scored_step(folder))}:{best.step}:{best.score}"
        files.write_bytes(os.path.join(folder, run_files.BEST_TRIAL), trial.encode())
        # After a rollback, other weights may be scored at the best checkpoint's step.
        if best == Best(step, scores.get(self.best_by, math.nan)):
            self.outputs_of_best = self.outputs
            record_best(folder, step, scores, self._scored)


@dataclasses.dataclass(frozen=True)
class BestScores:
    step: int
    scores: Scores
    # The label that the model gave to every example, if it did so though they differ.
    only_prediction: str | None


def record_best(folder: str, step: int, scores: Scores, scored: Scored) -> None:
    only = None
    if scored.confusion is not None:
        matrix = {"step": step, "labels": scored.labels, "counts": scored.confusion.tolist()}
        run_files.write(folder, run_files.CONFUSION, matrix)
        predicted, true = (np.flatnonzero(scored.confusion.sum(axis)) for axis in (0, 1))
        only = scored.labels[predicted[0]] if len(predicted) == 1 < len(true) else None
    if only is not None:
        # No warning yet: a run that learns may begin like this.
        log.info("So far the model has only one answer, %r.", only)
    content = dataclasses.asdict(BestScores(step, scores, only))
    run_files.write(folder, run_files.BEST_SCORES, content)


def best_scores(folder: str) -> BestScores | None:
    if not (stored := run_files.read(folder, run_files.BEST_SCORES)):
        return None
    return BestScores(stored["step"], stored["scores"], stored["only_prediction"])


def last_scored_step(folder: str) -> int:
    path = os.path.join(folder, run_files.BEST_TRIAL)
    step = files.read_bytes(path).split(b":")[0] if files.exists(path) else b""
    return int(step) if step.isdigit() else 0


def record_prediction_scores(folder: str, scores: Scores | None) -> None:
    """None removes those of earlier predictions."""
    path = os.path.join(folder, run_files.PREDICT_RESULTS)
    if scores is None:
        files.remove(path)
    else:
        lines = (f"{key} = {value}\n" for key, value in sorted(scores.items()))
        files.write_bytes(path, "".join(lines).encode())

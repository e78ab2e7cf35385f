"""Rows of texts or pairs, for a classification or regression head."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.finetune import metrics
from albert_tpu.finetune.head import Head, Kind
from albert_tpu.finetune.problem import Context, Outputs, Problem, Scored
from albert_tpu.finetune.sequences import Array, Pieces, joined, log_cuts, room_for_text
from albert_tpu.finetune.tables import ColumnChoice, Schema, read_table, read_training_table
from albert_tpu.finetune.texts.glue import GlueTask
from albert_tpu.finetune.texts.rows import Row
from albert_tpu.finetune.texts.table_writing import rounded, write_delimited, write_table
from albert_tpu.finetune.user_files import UserFiles, checked_share
from albert_tpu.text.vocabulary import Tokenizer

TEST_RESULTS = "test_results.tsv"
SUBMIT_RESULTS = "submit_results.tsv"


def glue_problem(task: GlueTask, data_dir: str, context: Context) -> Problem:
    kind: Kind = "classification" if task.labels else "regression"
    head = context.new_head(kind, task.labels, has_pairs=task.has_pairs)
    return context.problem(
        task.name,
        head,
        lambda part: task.read(data_dir, part),
        lambda rows: TextSplit(rows, head, context.tokenizer, task.best_by),
    )


def table_problem(named: UserFiles, columns: ColumnChoice, context: Context) -> Problem:
    if named.reads_training_file(context.phases):
        rows, schema = read_training_table(str(named.train_file), columns)
        training, held_out = named.divide(rows, context.phases, by_label=bool(schema.labels))
        kind: Kind = "classification" if schema.labels else "regression"
        share = checked_share(held_out, context)
        head = context.new_head(kind, schema.labels, schema=schema.to_json(), held_out=share)
        if kind == "regression":
            values = np.array([row.label for row in training], np.float64)
            scale = (float(values.mean()), float(values.std()) or 1.0)
            head = dataclasses.replace(head, label_scale=scale)
    else:
        head, training, held_out = context.trained_head("classification", "regression"), [], []
        schema = _schema_of(head)

    def read(path: str, is_scored: bool) -> list[Row]:
        return read_table(path, schema, columns, needs_labels=is_scored)

    return context.problem(
        head.kind,
        head,
        named.parts(training, held_out, read),
        lambda rows: TextSplit(rows, head, context.tokenizer),
    )


def _schema_of(head: Head) -> Schema:
    """How to read rows for a model that is already trained."""
    if "schema" in head.reading:
        return dataclasses.replace(Schema.from_json(head.reading["schema"]), labels=head.labels)
    return Schema.for_model(head.labels, head.reading.get("has_pairs"))


class TextSplit:
    scoring_rules = ""

    def __init__(
        self, rows: Sequence[Row], head: Head, tokenizer: Tokenizer, best_by: str | None = None
    ) -> None:
        self.rows = rows
        self._labels = head.labels
        self._is_regression = head.kind == "regression"
        self.best_by = best_by or ("pearson" if self._is_regression else "eval_accuracy")
        self.has_labels = bool(rows) and all(row.label is not None for row in rows)
        self._true = self._targets() if self.has_labels else np.zeros(0)

        first = Pieces.of([row.text for row in rows], tokenizer)
        second = Pieces.of([row.pair or "" for row in rows], tokenizer)
        is_pair = second.lengths > 0
        room = room_for_text(head.max_seq_length, 2 if is_pair.any() else 1)
        rooms = np.where(is_pair, room, head.max_seq_length - 2)
        is_cut = first.lengths + second.lengths > rooms
        log_cuts(is_cut, [row.source for row in rows], head.max_seq_length)
        # Where taking pieces from the longer text, and from the second on a tie, would end.
        first = first.first(np.maximum(rooms - second.lengths, (rooms + 1) // 2))
        second = second.first(rooms - first.lengths)
        label_ids = self._true.astype(np.float32 if self._is_regression else np.int32)
        targets = {"label_ids": label_ids} if self.has_labels else {}
        self.encoded = joined(first, second, tokenizer.special, targets)

    def describe(self, example: int) -> str:
        return self.rows[example].source

    def score(self, outputs: Outputs) -> Scored:
        logits = outputs["logits"]
        if self._is_regression:
            measures = {
                "pearson": metrics.pearson,
                "spearman": metrics.spearman,
                "MSE": metrics.mean_squared_error,
            }
            return Scored({key: of(self._true, logits[:, 0]) for key, of in measures.items()})
        confusion = metrics.confusion_matrix(self._true, logits.argmax(-1), len(self._labels))
        scores = {
            "eval_accuracy": metrics.accuracy(confusion),
            "matthew_corr": metrics.matthews_correlation(confusion),
            **({"f1": metrics.f1(confusion, 1)} if len(self._labels) == 2 else {}),
            "macro_f1": metrics.macro_f1(confusion),
        }
        return Scored(scores, confusion, self._labels)

    def write_predictions(self, outputs: Outputs, folder: str) -> list[str]:
        logits = outputs["logits"]
        values = logits if self._is_regression else metrics.probabilities(logits)
        paths = [os.path.join(folder, name) for name in (TEST_RESULTS, SUBMIT_RESULTS)]
        write_delimited(paths[0], ([rounded(value) for value in row] for row in values.tolist()))
        answers = zip(self.rows, self._answers(logits), strict=True)
        submitted = [(row.id, answer[0]) for row, answer in answers]
        write_delimited(paths[1], [("index", "prediction"), *submitted])
        return paths

    def write_table(self, outputs: Outputs, path: str) -> None:
        """The input's columns, then the prediction and, for a label, its probability."""
        added = ["prediction"] if self._is_regression else ["prediction", "probability"]
        answers = zip(self.rows, self._answers(outputs["logits"]), strict=True)
        rows = ([*row.values, *answer] for row, answer in answers)
        write_table(path, [*self.rows[0].columns, *added], rows)

    def _answers(self, logits: Array) -> list[tuple[Any, ...]]:
        if self._is_regression:
            return [(rounded(value),) for value in logits[:, 0].tolist()]
        chances = metrics.probabilities(logits).max(-1).tolist()
        best = zip(logits.argmax(-1).tolist(), chances, strict=True)
        return [(self._labels[label], rounded(chance)) for label, chance in best]

    def _targets(self) -> Array:
        if self._is_regression:
            return np.array([row.label for row in self.rows], np.float64)
        numbers: dict[Any, int] = {label: number for number, label in enumerate(self._labels)}
        for row in self.rows:
            if row.label not in numbers:
                raise Refused(
                    f"{row.source} has the label {row.label!r}, but the model's labels are "
                    f"{', '.join(self._labels[:12])}. Use a model trained for this task."
                )
        return np.array([numbers[row.label] for row in self.rows])

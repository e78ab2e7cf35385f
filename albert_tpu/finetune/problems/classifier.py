"""run_classifier's problems: a GLUE task, or the user's own table."""

import dataclasses

import numpy as np

from albert_tpu.finetune.head import Head
from albert_tpu.finetune.problems.problem import Context, Problem
from albert_tpu.finetune.problems.user_files import UserFiles, checked_share
from albert_tpu.finetune.tables import ColumnChoice, Schema, read_table, read_training_table
from albert_tpu.finetune.texts.glue import GlueTask
from albert_tpu.finetune.texts.rows import Row
from albert_tpu.finetune.texts.split import TextSplit


def _head(labels: tuple[str, ...], context: Context, **reading: object) -> Head:
    return Head(
        kind="classification" if labels else "regression",
        max_seq_length=context.max_seq_length,
        labels=labels,
        reading=reading,
    )


def schema_of(head: Head) -> Schema:
    """How to read rows for a model that is already trained."""
    if "schema" in head.reading:
        return dataclasses.replace(Schema.from_json(head.reading["schema"]), labels=head.labels)
    return Schema.for_model(head.labels, head.reading.get("has_pairs"))


def glue_problem(task: GlueTask, data_dir: str, context: Context) -> Problem:
    phases = context.phases
    wanted = {"train": phases.do_train, "dev": phases.do_eval, "test": phases.do_predict}
    rows = {split: task.read(data_dir, split) for split, is_wanted in wanted.items() if is_wanted}
    head = _head(tuple(task.labels), context, has_pairs=task.has_pairs)
    splits = {split: TextSplit(each, head, context.tokenizer) for split, each in rows.items()}
    return Problem(
        name=task.name,
        head=head,
        best_by=task.best_by,
        training=splits.get("train"),
        evaluation=splits.get("dev"),
        prediction=splits.get("test"),
    )


def table_problem(named: UserFiles, columns: ColumnChoice, context: Context) -> Problem:
    phases = context.phases
    training: list[Row] = []
    evaluation: list[Row] = []
    if named.reads_training_file(phases):
        rows, schema = read_training_table(str(named.train_file), columns)
        training, evaluation = named.divide(rows, phases, by_label=bool(schema.labels))
        share = checked_share(evaluation, context)
        head = _head(tuple(schema.labels), context, schema=schema.to_json(), held_out=share)
        if not schema.labels:
            values = np.array([row.label for row in training], np.float64)
            scale = (float(values.mean()), float(values.std()) or 1.0)
            head = dataclasses.replace(head, label_scale=scale)
    else:
        head = context.trained_head("classification", "regression")
        schema = schema_of(head)
    if phases.do_eval and named.eval_file:
        evaluation = read_table(named.eval_file, schema, columns, needs_labels=True)

    def split(rows: list[Row]) -> TextSplit:
        return TextSplit(rows, head, context.tokenizer)

    return Problem(
        name="classification" if head.labels else "regression",
        head=head,
        best_by="eval_accuracy" if head.labels else "pearson",
        training=split(training) if phases.do_train else None,
        evaluation=split(evaluation) if phases.do_eval and evaluation else None,
        prediction=split(read_table(str(named.predict_file), schema, columns, needs_labels=False))
        if phases.do_predict
        else None,
    )

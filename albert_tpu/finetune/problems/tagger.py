"""run_tagger's problem."""

import dataclasses

from albert_tpu.finetune.head import Head
from albert_tpu.finetune.problems.problem import Context, Problem
from albert_tpu.finetune.problems.user_files import UserFiles, checked_share
from albert_tpu.finetune.tagging import Sentence, TagChoice, TagSplit, labels_of, read_sentences


def tagging_problem(named: UserFiles, choice: TagChoice, context: Context) -> Problem:
    phases = context.phases
    training: list[Sentence] = []
    held_out: list[Sentence] = []
    reading: dict[str, str | None] = {}
    if named.reads_training_file(phases):
        sentences = read_sentences(str(named.train_file), choice)
        labels = labels_of(sentences)
        training, held_out = named.divide(sentences, phases, by_label=False)
        reading["held_out"] = checked_share(held_out, context)
    else:
        stored = context.trained_head("tagging")
        labels, choice = stored.labels, choice_for(stored, choice)
    reading["tag_column"] = choice.tag_column
    head = Head(
        kind="tagging", max_seq_length=context.max_seq_length, labels=tuple(labels), reading=reading
    )

    def split(sentences: list[Sentence]) -> TagSplit:
        return TagSplit(sentences, head, context.tokenizer)

    evaluation = None
    if phases.do_eval and (named.eval_file or held_out):
        evaluation = split(read_sentences(named.eval_file, choice) if named.eval_file else held_out)
    return Problem(
        name="tagging",
        head=head,
        best_by=evaluation.best_by if evaluation else "eval_accuracy",
        training=split(training) if phases.do_train else None,
        evaluation=evaluation,
        prediction=split(read_sentences(str(named.predict_file), choice))
        if phases.do_predict
        else None,
    )


def choice_for(head: Head, given: TagChoice) -> TagChoice:
    """A trained model is scored on the column that it learned, unless a flag names another."""
    if given.tag_column is not None:
        return given
    return dataclasses.replace(given, tag_column=head.reading.get("tag_column"))

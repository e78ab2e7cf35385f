"""Questions for a multiple-choice head: a sequence for each option."""

import dataclasses
import os
from collections.abc import Callable, Sequence

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.finetune import metrics
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.problem import Context, Outputs, Part, Problem, Scored
from albert_tpu.finetune.race.questions import LETTERS, Question, read_race
from albert_tpu.finetune.sequences import Pieces, joined, log_cuts, room_for_text
from albert_tpu.finetune.texts.table_writing import rounded, write_table
from albert_tpu.options import Settings, option
from albert_tpu.text.vocabulary import Tokenizer

PREDICTIONS = "predictions.tsv"
_USUAL_QA_LENGTH = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class RaceFiles(Settings):
    data_dir: str = option(help="The folder above RACE/.")
    max_qa_length: int | None = option(
        None,
        at_least=1,
        help=f"The most pieces of a question and option. Unless given, {_USUAL_QA_LENGTH} or as in "
        "training.",
    )
    high_only: bool = option(False, help="Use only the high-school questions.")
    middle_only: bool = option(False, help="Use only the middle-school questions.")

    def read(self, part: Part) -> list[Question]:
        if self.high_only and self.middle_only:
            raise Refused("--high_only and --middle_only leave nothing. Give one, or neither.")
        levels = ("high",) * (not self.middle_only) + ("middle",) * (not self.high_only)
        return read_race(self.data_dir, part, levels)


def race_problem(
    read: Callable[[Part], list[Question]], max_qa_length: int | None, context: Context
) -> Problem:
    as_trained = kept.reading if (kept := context.kept_head("choice")) else {}
    most = max_qa_length or as_trained.get("max_qa_length", _USUAL_QA_LENGTH)
    head = context.new_head("choice", max_qa_length=most)
    return context.problem(
        "RACE", head, read, lambda questions: ChoiceSplit(questions, head, context.tokenizer, most)
    )


class ChoiceSplit:
    best_by, scoring_rules = "eval_accuracy", ""

    def __init__(
        self, questions: Sequence[Question], head: Head, tokenizer: Tokenizer, max_qa_length: int
    ) -> None:
        if not questions:
            raise Refused("The articles have no questions. Are they the right files?")
        self.questions = questions
        self.has_labels = all(question.answer is not None for question in questions)
        room = room_for_text(head.max_seq_length, 2)
        articles = Pieces.of([each.article for each in questions for _ in LETTERS], tokenizer)
        endings = [_filled(each.question, option) for each in questions for option in each.options]
        whole = Pieces.of(endings, tokenizer)
        kept = whole.last(min(max_qa_length, room))
        is_cut = (articles.lengths + kept.lengths > room) | (kept.lengths < whole.lengths)
        sources = [question.source for question in questions]
        log_cuts(is_cut.reshape(-1, len(LETTERS)).max(1), sources, head.max_seq_length)
        answers = [question.answer for question in questions]
        targets = {"label_ids": np.array(answers, np.int32)} if self.has_labels else {}
        articles = articles.first(room - kept.lengths)
        self.encoded = joined(articles, kept, tokenizer.special, targets, len(LETTERS))

    def describe(self, example: int) -> str:
        return self.questions[example].source

    def score(self, outputs: Outputs) -> Scored:
        true, predicted = self.encoded.targets["label_ids"], outputs["logits"].argmax(-1)
        confusion = metrics.confusion_matrix(true, predicted, len(LETTERS))
        return Scored({"eval_accuracy": metrics.accuracy(confusion)}, confusion, LETTERS)

    def write_predictions(self, outputs: Outputs, folder: str) -> list[str]:
        path = os.path.join(folder, PREDICTIONS)
        self.write_table(outputs, path)
        return [path]

    def write_table(self, outputs: Outputs, path: str) -> None:
        names = ["id", "number", "question", *["answer"] * self.has_labels]
        rows = []
        all_chances = metrics.probabilities(outputs["logits"])
        for each, chances in zip(self.questions, all_chances, strict=True):
            best = int(chances.argmax())
            true = [LETTERS[each.answer or 0]] * self.has_labels
            prediction = LETTERS[best], each.options[best], rounded(chances[best])
            rows.append((each.id, each.number, each.question, *true, *prediction))
        write_table(path, [*names, "prediction", "option", "probability"], rows)


def _filled(question: str, option: str) -> str:
    return question.replace("_", option) if "_" in question else f"{question} {option}"

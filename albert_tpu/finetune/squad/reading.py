"""Reads and checks a file in SQuAD's format."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.finetune.squad.locating import Answer, locate
from albert_tpu.progress import log

_LAYOUT = (
    'SQuAD\'s layout is {"data": [{"paragraphs": [{"context": "...", "qas": [{"id": "...", '
    '"question": "...", "answers": [{"text": "...", "answer_start": 0}]}]}]}]}.'
)
_KINDS: dict[type, str] = {list: "a list", str: "text"}
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclasses.dataclass(frozen=True, slots=True)
class Question:
    id: str
    text: str
    passage: str
    path: str
    answers: tuple[str, ...] = ()
    # The first answer's characters in the passage, if it is found there.
    span: tuple[int, int] | None = None
    is_impossible: bool = False

    @property
    def has_label(self) -> bool:
        return self.is_impossible or bool(self.answers)

    def describe(self) -> str:
        return f"{self.path}, question {self.id[:80]!r}"


def warn_of(questions: Sequence[Question], what: str) -> None:
    """Counts the questions that something happened to, and cites the first."""
    if questions:
        count = f"{len(questions):,} question{'s' * (len(questions) > 1)}"
        log.warning(f"{what}: {count}, first {questions[0].describe()}.")


def read_squad(path: str, *, for_training: bool) -> list[Question]:
    """For training, every question given back is impossible or has a span."""
    if not files.exists(path) or files.is_dir(path):
        raise Refused(f"There is no file {path}. Name a JSON file in SQuAD's format.")
    entries = list(_entries(files.read_json(path), path))
    if not entries:
        raise Refused(f"{path} has no questions. {_LAYOUT}")
    # Empty lists of answers mean "impossible" beside real answers, and "withheld" otherwise.
    is_labelled = any(entry.get("answers") for entry, _, _ in entries)
    questions: dict[str, Question] = {}
    answers: dict[str, Answer] = {}
    for entry, passage, where in entries:
        question = _question(entry, passage, path, where, is_labelled)
        if question.id in questions:
            raise Refused(f"{where} repeats the id {question.id[:80]!r}. Give each its own id.")
        if for_training and not question.has_label:
            raise Refused(
                f'{question.describe()}, has no answer to train on. Give it "answers", or '
                '"is_impossible": true.'
            )
        if question.answers:
            answers[question.id] = Answer(passage, question.answers[0], _start(entry["answers"][0]))
        questions[question.id] = question
    moved = []
    for name, span in zip(answers, locate(list(answers.values())), strict=True):
        questions[name] = dataclasses.replace(questions[name], span=span)
        moved += [questions[name]] * (span not in (None, answers[name].stated_span))
    warn_of(moved, "The answer isn't at its answer_start, which is repaired")
    lost = [each for each in questions.values() if each.answers and not each.span]
    outcome = "left out of training" if for_training else "scored by its text alone"
    warn_of(lost, f"The answer isn't in the passage, so the question is {outcome}")
    if for_training:
        for question in lost:
            del questions[question.id]
    if not questions:
        raise Refused(f"No answer in {path} is in its passage. Copy each from its context.")
    return list(questions.values())


def _entries(content: dict[str, Any], path: str) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Each question's object, with its passage and its place in the file."""
    for article_number, article in enumerate(_field(content, "data", list, path)):
        in_article = f"{path}, data[{article_number}]"
        for paragraph_number, paragraph in enumerate(
            _field(article, "paragraphs", list, in_article)
        ):
            in_paragraph = f"{in_article}.paragraphs[{paragraph_number}]"
            passage = _field(paragraph, "context", str, in_paragraph)
            for number, entry in enumerate(_field(paragraph, "qas", list, in_paragraph)):
                where = f"{in_paragraph}.qas[{number}]"
                if not isinstance(entry, dict):
                    raise Refused(f"{where} must be an object. {_LAYOUT}")
                yield entry, passage, where


def _field(entry: Any, key: str, kind: type, where: str) -> Any:
    value = entry.get(key) if isinstance(entry, dict) else None
    if kind is str and type(value) is int:
        return str(value)
    if not isinstance(value, kind):
        raise Refused(f'{where} needs "{key}", as {_KINDS[kind]}. {_LAYOUT}')
    # JSON can hold half a character, which no tokeniser or file takes.
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def _question(
    entry: dict[str, Any], passage: str, path: str, where: str, is_labelled: bool
) -> Question:
    listed = [] if entry.get("answers") is None else _field(entry, "answers", list, where)
    answers = tuple(
        _field(answer, "text", str, f"{where}.answers[{number}]")
        for number, answer in enumerate(listed)
    )
    is_impossible = entry.get("is_impossible")
    if is_impossible is None:
        is_impossible = is_labelled and entry.get("answers") == []
    if is_impossible not in (True, False):
        raise Refused(f'{where} has an odd "is_impossible". Write true or false, without quotes.')
    if not is_impossible and not all(map(str.strip, answers)):
        raise Refused(f'{where} has an empty answer. Fill it in, or give "is_impossible": true.')
    return Question(
        id=_field(entry, "id", str, where),
        text=_field(entry, "question", str, where),
        passage=passage,
        path=path,
        answers=() if is_impossible else answers,
        is_impossible=bool(is_impossible),
    )


def _start(answer: dict[str, Any]) -> int | None:
    try:
        return int(answer["answer_start"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None

"""SQuAD's official scores, in percent, and their like for scripts without spaces."""

import collections
import re
import string
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from albert_tpu.finetune.sequences import Array
from albert_tpu.finetune.squad.reading import Question
from albert_tpu.text.languages import UNSPACED

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")
_LEAST_UNSPACED_SHARE = 0.1


def lacks_spaces(questions: Sequence[Question]) -> bool:
    """Whether so many answers are in such a script that words between spaces are no measure."""
    answers = [question.answers[0] for question in questions if question.answers]
    return sum(bool(UNSPACED.search(text)) for text in answers) > _LEAST_UNSPACED_SHARE * len(
        answers
    )


def character_scores(questions: Sequence[Question], answers: Sequence[str]) -> dict[str, float]:
    exact, f1 = _marks_v2(questions, answers, _characters).mean(axis=0).tolist()
    return {"char_exact": exact, "char_f1": f1}


def scores_v1(questions: Sequence[Question], answers: Sequence[str]) -> dict[str, float]:
    marks = [
        _best_marks(_words(answer), [_words(gold) for gold in question.answers], both_empty=0.0)
        for question, answer in zip(questions, answers, strict=True)
    ]
    exact, f1 = np.mean(marks, axis=0).tolist()
    return {"exact_match": exact, "f1": f1}


def scores_v2(questions: Sequence[Question], answers: Sequence[str]) -> dict[str, float]:
    marks = _marks_v2(questions, answers, _words)
    impossible = np.array([question.is_impossible for question in questions])
    scores: dict[str, float] = {}
    for prefix, part in {
        "": marks,
        "HasAns_": marks[~impossible],
        "NoAns_": marks[impossible],
    }.items():
        if len(part):
            exact, f1 = part.mean(axis=0).tolist()
            scores |= {f"{prefix}exact": exact, f"{prefix}f1": f1, f"{prefix}total": len(part)}
    return scores


def tuned_scores(
    questions: Sequence[Question], best_spans: Sequence[str], null_odds: Sequence[float]
) -> dict[str, float]:
    """The threshold with the best F1 on these very questions, and the scores at it."""
    units, label = (_characters, "char_") if lacks_spaces(questions) else (_words, "")
    order = np.argsort(null_odds, kind="stable")
    odds = np.array(null_odds)[order]
    silent = _marks_v2(questions, [""] * len(questions), units)
    gains = (_marks_v2(questions, best_spans, units) - silent)[order]
    # [questions + 1, 2]: the scores if the first so many are answered.
    totals = (silent.sum(axis=0) + np.cumsum([[0, 0], *gains], axis=0)) / len(questions)
    # Between two odds, so that no rounding moves a question across it. Equal odds can't be parted.
    thresholds = np.concatenate([odds[:1] - 1, (odds[:-1] + odds[1:]) / 2, odds[-1:] + 1])
    possible = np.concatenate([[True], odds[:-1] < odds[1:], [True]])
    best = np.argmax(np.where(possible, totals[:, 1], -1))
    exact, f1 = totals[best].tolist()
    scores = {f"tuned_{label}exact": exact, f"tuned_{label}f1": f1}
    return scores | {"tuned_threshold": float(thresholds[best])}


def _marks_v2(
    questions: Sequence[Question], answers: Sequence[str], units: Callable[[str], list[str]]
) -> Array:
    """[questions, 2]: exact match and F1."""
    marks = []
    for question, answer in zip(questions, answers, strict=True):
        golds = list(filter(None, map(units, question.answers))) or [[]]
        marks.append(_best_marks(units(answer), golds, both_empty=100.0))
    return np.array(marks)


def _words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _characters(text: str) -> list[str]:
    """Numbers and words in other scripts stay whole: 1923 is no part of 1932."""
    folded = unicodedata.normalize("NFKC", text)
    kept = "".join(each for each in folded if unicodedata.category(each)[0] != "P")
    return _words(UNSPACED.sub(r" \g<0> ", kept))


def _best_marks(words: list[str], golds: list[list[str]], both_empty: float) -> tuple[float, float]:
    def f1(gold: list[str]) -> float:
        shared = (collections.Counter(words) & collections.Counter(gold)).total()
        return 200 * shared / (len(words) + len(gold)) if words or gold else both_empty

    return 100.0 * (words in golds), max(map(f1, golds))

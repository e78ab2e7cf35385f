"""Scores of predictions. One that is undefined, as for a constant prediction, is 0.

A confusion matrix has a row for each true label and a column for each predicted one.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from albert_tpu.finetune.sequences import Array

_ENTITY_TAG = re.compile(r"([BIMESLU])(?:[-_](.*))?")
# L and U are BILOU's names for E and S, and M is BMES's for I.
_OPENING, _CLOSING = "BSU", "ESLU"


def probabilities(logits: Array) -> Array:
    logits = np.asarray(logits, np.float64)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def confusion_matrix(true: npt.ArrayLike, predicted: npt.ArrayLike, labels: int) -> Array:
    cells = np.asarray(true, np.int64) * labels + np.asarray(predicted, np.int64)
    return np.bincount(cells, minlength=labels * labels).reshape(labels, labels)


def accuracy(confusion: Array) -> float:
    return _ratio(confusion.trace(), confusion.sum())


def f1(confusion: Array, label: int) -> float:
    return _ratio(2 * confusion[label, label], confusion[label].sum() + confusion[:, label].sum())


def macro_f1(confusion: Array) -> float:
    """The mean over the labels that are true or predicted at least once."""
    present = np.flatnonzero(confusion.sum(0) + confusion.sum(1))
    return _ratio(sum(f1(confusion, int(label)) for label in present), len(present))


def matthews_correlation(confusion: Array) -> float:
    true, predicted = confusion.sum(1).astype(float), confusion.sum(0).astype(float)
    total = true.sum()
    variances = (total**2 - true @ true) * (total**2 - predicted @ predicted)
    return _ratio(confusion.trace() * total - true @ predicted, np.sqrt(variances))


def pearson(true: npt.ArrayLike, predicted: npt.ArrayLike) -> float:
    x, y = np.asarray(true, np.float64), np.asarray(predicted, np.float64)
    return float(np.corrcoef(x, y)[0, 1]) if _varies(x) and _varies(y) else 0.0


def spearman(true: npt.ArrayLike, predicted: npt.ArrayLike) -> float:
    return pearson(_ranks(true), _ranks(predicted))


def mean_squared_error(true: npt.ArrayLike, predicted: npt.ArrayLike) -> float:
    errors = np.asarray(true, np.float64) - np.asarray(predicted, np.float64)
    return _ratio(errors @ errors, len(errors))


def marks_entities(tags: Iterable[str]) -> bool:
    """Whether the tags follow IOB, BIOES, BMES or BILOU."""
    inside = set(tags) - {"O"}
    return bool(inside) and all(map(_ENTITY_TAG.fullmatch, inside))


def entity_scores(
    true: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]
) -> dict[str, float]:
    """By the rules of conlleval: the type and both ends must be right, and I may open an entity."""
    wanted, found = _entities(true), _entities(predicted)
    right = len(wanted & found)
    return {
        "entity_precision": _ratio(right, len(found)),
        "entity_recall": _ratio(right, len(wanted)),
        "entity_f1": _ratio(2 * right, len(wanted) + len(found)),
    }


def _entities(sentences: Sequence[Sequence[str]]) -> set[tuple[int, int, int, str]]:
    """The sentence, first word, last word and type of each."""
    last_words: dict[tuple[int, int, str], int] = {}
    for sentence, tags in enumerate(sentences):
        current = None
        for word, tag in enumerate(tags):
            if tag == "O":
                current = None
                continue
            parts = _ENTITY_TAG.fullmatch(tag)
            place, kind = (parts[1], parts[2] or "") if parts else ("S", tag)
            if current is None or place in _OPENING or kind != current[2]:
                current = (sentence, word, kind)
            last_words[current] = word
            if place in _CLOSING:
                current = None
    return {(sentence, first, last, kind) for (sentence, first, kind), last in last_words.items()}


def _varies(values: Array) -> bool:
    return bool(len(values) and np.isfinite(values).all() and values.min() < values.max())


def _ranks(values: npt.ArrayLike) -> Array:
    """Ties share their mean rank."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[groups]


def _ratio(above: Any, below: Any) -> float:
    return float(above / below) if below else 0.0

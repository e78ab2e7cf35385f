"""From a model's outputs for a question's windows to its ranked answers."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from albert_tpu.finetune.problem import Outputs
from albert_tpu.finetune.sequences import Array
from albert_tpu.finetune.squad.windows import Windows


@dataclasses.dataclass(frozen=True)
class Candidate:
    text: str
    start_score: float
    end_score: float

    @property
    def score(self) -> float:
        return self.start_score + self.end_score


@dataclasses.dataclass(frozen=True)
class Ranking:
    # The best first, with no text twice. There may be none.
    spans: list[Candidate]
    # How strongly the model holds that there is no answer.
    null_odds: float
    # For a head that says so by pointing at [CLS].
    null: Candidate | None

    @property
    def best_text(self) -> str:
        return self.spans[0].text if self.spans else ""


def rank(
    windows: Windows, outputs: Outputs, n_best_size: int, max_answer_length: int, keep: int
) -> Ranking:
    """`outputs` has the rows of this question alone. The first `keep` answers are given."""
    found = _valid_spans(windows, outputs, n_best_size, max_answer_length)
    if not len(found):
        # The likeliest starts and ends may all lie in the question, or in the wrong order.
        found = _valid_spans(windows, outputs, windows.offset + windows.room + 1, max_answer_length)
    spans = list(itertools.islice(_distinct(windows, found), keep))
    if "cls_logits" in outputs:
        return Ranking(spans, float(outputs["cls_logits"].min()), None)
    at_cls = zip(outputs["start_logits"][:, 0], outputs["end_logits"][:, 0], strict=True)
    nulls = [Candidate("", float(start), float(end)) for start, end in at_cls]
    null = min(nulls, key=lambda each: each.score)
    return Ranking(spans, null.score - (spans[0].score if spans else 0.0), null)


def _valid_spans(windows: Windows, outputs: Outputs, count: int, max_answer_length: int) -> Array:
    """[spans, 4]: the first and last piece and their scores, from `count` starts and ends."""
    best_windows = windows.best_windows() if len(windows.starts) > 1 else None
    found = []
    for row, start in enumerate(windows.starts):
        size = windows.size(start)
        pairs = _pairs(outputs, row, windows.offset + size + 1, count)
        first, last, start_scores, end_scores = np.broadcast_arrays(*pairs)  # [starts, ends]
        first, last = first - windows.offset + start, last - windows.offset + start
        valid = (start <= first) & (first <= last) & (last < start + size)
        valid &= last - first < max_answer_length
        if best_windows is not None:
            valid[valid] = best_windows[first[valid]] == row
        found.append(np.stack([first, last, start_scores, end_scores], -1, dtype=float)[valid])
    return np.concatenate(found)


def _pairs(outputs: Outputs, row: int, length: int, count: int) -> tuple[Array, ...]:
    """A window's starts, ends and their scores, each of which broadcasts to [starts, ends]."""
    if "cls_logits" in outputs:
        return (
            outputs["start_top_index"][row][:, None],
            outputs["end_top_index"][row],
            outputs["start_top_log_probs"][row][:, None],
            outputs["end_top_log_probs"][row],
        )
    starts, ends = outputs["start_logits"][row, :length], outputs["end_logits"][row, :length]
    first = np.argsort(-starts, kind="stable")[:count, None]
    last = np.argsort(-ends, kind="stable")[None, :count]
    return first, last, starts[first], ends[last]


def _distinct(windows: Windows, found: Array) -> Iterator[Candidate]:
    seen = {""}
    for at in np.argsort(-(found[:, 2] + found[:, 3]), kind="stable"):
        first, last, start_score, end_score = found[at].tolist()
        if (text := windows.text(int(first), int(last))) not in seen:
            seen.add(text)
            yield Candidate(text, start_score, end_score)

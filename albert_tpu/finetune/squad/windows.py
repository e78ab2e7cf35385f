"""Cuts passages into overlapping windows: [CLS] question [SEP] part of the passage [SEP]."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.finetune.sequences import MAX_PIECES, NO_LABEL, SPAN_TARGETS, Array, Encoded
from albert_tpu.finetune.squad.reading import Question, warn_of
from albert_tpu.progress import Progress
from albert_tpu.text.vocabulary import SpecialIds, Tokenizer

SPECIAL_PIECES = 3
USUAL_STRIDE = 128
_NO_TARGET = (NO_LABEL, NO_LABEL, NO_LABEL)


@dataclasses.dataclass(frozen=True)
class Windows:
    """The windows of one question."""

    question: Question
    question_ids: Array
    passage_ids: Array
    # [pieces, 2]: the characters of each of the passage's pieces.
    spans: Array
    # Each window's first piece in the passage, and the most pieces that one holds.
    starts: range
    room: int

    @property
    def offset(self) -> int:
        """The position in a window at which the passage begins."""
        return len(self.question_ids) + 2

    def size(self, start: int) -> int:
        return min(self.room, len(self.passage_ids) - start)

    def best_windows(self) -> Array:
        """For each of the passage's pieces, the window in which it has the most context."""
        best, scores = np.zeros(len(self.passage_ids), int), np.full(len(self.passage_ids), -1.0)
        for number, start in enumerate(self.starts):
            left = np.arange(self.size(start))
            context = np.minimum(left, left[::-1]) + 0.01 * len(left)
            better = context > scores[start + left]
            best[start + left[better]], scores[start + left[better]] = number, context[better]
        return best

    def text(self, first: int, last: int) -> str:
        return self.question.passage[self.spans[first, 0] : self.spans[last, 1]].strip()

    def targets(self) -> list[tuple[int, int, int]]:
        """A window without the whole answer is trained towards [CLS], as impossible."""
        if self.question.span is None:
            target = (0, 0, 1) if self.question.is_impossible else _NO_TARGET
            return [target] * len(self.starts)
        first = int(self.spans[:, 1].searchsorted(self.question.span[0], "right"))
        last = int(self.spans[:, 0].searchsorted(self.question.span[1])) - 1
        return [
            (first - start + self.offset, last - start + self.offset, 0)
            if start <= first <= last < start + self.room
            else (0, 0, 1)
            for start in self.starts
        ]


def cut_windows(
    questions: Sequence[Question],
    tokenizer: Tokenizer,
    max_seq_length: int,
    max_query_length: int,
    doc_stride: int | None,
) -> list[Windows]:
    encode_passage = functools.cache(tokenizer.encode_with_spans)
    progress = Progress("Tokenising questions", len(questions))
    cut, shortened, pieces = [], [], 0
    for question in questions:
        asked, _ = tokenizer.encode_batch([question.text])
        if len(asked) > max_query_length:
            shortened.append(question)
            asked = asked[:max_query_length]
        ids, spans = encode_passage(question.passage)
        room = max_seq_length - len(asked) - SPECIAL_PIECES
        # A longer step would skip text. Half of that leaves any answer up to that size in a window.
        step = min(doc_stride, room) if doc_stride else min(USUAL_STRIDE, (room + 1) // 2)
        starts = range(0, max(len(ids) - room, 0) + step, step)
        pieces += len(starts) * (min(room, len(ids)) + len(asked) + SPECIAL_PIECES)
        if pieces > MAX_PIECES:
            raise Refused(
                f"The windows of {question.path} come to over {MAX_PIECES:,} pieces. Raise "
                f"--doc_stride from {step}, or divide the file."
            )
        cut.append(Windows(question, asked, ids, spans, starts, room))
        progress.advance()
    warn_of(shortened, f"Only the first {max_query_length} pieces are read (--max_query_length)")
    return cut


def encode_windows(cut: Sequence[Windows], special: SpecialIds, with_targets: bool) -> Encoded:
    opening, closing = np.array([special.cls], np.int32), np.array([special.sep], np.int32)
    parts, sizes, targets, unreachable = [], [], [], []
    for windows in cut:
        for start in windows.starts:
            part = windows.passage_ids[start : start + windows.room]
            parts += [opening, windows.question_ids, closing, part, closing]
            sizes.append((windows.offset + len(part) + 1, windows.offset))
        if with_targets:
            own = windows.targets()
            if windows.question.span and all(is_impossible for _, _, is_impossible in own):
                # Its windows would teach that a part of the answer is none.
                own = [_NO_TARGET] * len(own)
                unreachable.append(windows.question)
            targets += own
    warn_of(
        unreachable,
        "No window holds the whole answer, so it can be neither learned nor given (raise "
        "--max_seq_length or lower --doc_stride)",
    )
    lengths, first_lengths = np.array(sizes, np.int32).T[:, :, None]
    columns = dict(zip(SPAN_TARGETS, np.array(targets, np.int32).T, strict=True)) if targets else {}
    return Encoded(np.concatenate(parts), lengths, first_lengths, columns)

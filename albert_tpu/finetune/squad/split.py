"""A SQuAD file as a model's examples, and the model's outputs as answers and scores."""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.split import Outputs, Scored
from albert_tpu.finetune.squad import metrics
from albert_tpu.finetune.squad.candidates import Candidate, Ranking, rank
from albert_tpu.finetune.squad.reading import Question, warn_of
from albert_tpu.finetune.squad.windows import (
    SPECIAL_PIECES,
    USUAL_STRIDE,
    cut_windows,
    encode_windows,
)
from albert_tpu.finetune.texts.pieces import Pieces
from albert_tpu.options import Settings, option
from albert_tpu.progress import Progress
from albert_tpu.text.vocabulary import Tokenizer

_ANSWERS_THAT_FIT = 0.99


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpanSettings(Settings):
    doc_stride: int | None = option(
        None,
        help=f"Pieces from one window of a long passage to the next. Unless given, {USUAL_STRIDE} "
        "or half a window, whichever is less.",
        at_least=1,
    )
    max_query_length: int | None = option(
        None, help="The most pieces of a question to read. Unless given, half a window.", at_least=1
    )
    n_best_size: int = option(
        20, help="The starts, ends and answers to keep for each question.", at_least=1
    )
    max_answer_length: int = option(
        30,
        help="The most pieces in an answer. Unless given, raised to fit 99% of training's.",
        at_least=1,
    )
    version_2_with_negative: bool = option(
        False,
        help="Some questions have no answer, as in SQuAD 2.0. Unless given, on if training has "
        "such questions.",
    )
    null_score_diff_threshold: float | None = option(
        None,
        help="Give no answer when a question's null odds pass this; by default 0. Scores show "
        "the best value for their file as tuned_threshold.",
    )

    @classmethod
    def suited_to(cls, training: Sequence[Question], tokenizer: Tokenizer) -> dict[str, Any]:
        """The defaults with which a model can give the answers that it is trained on."""
        texts = [question.answers[0] for question in training if question.answers]
        lengths = Pieces.of(texts, tokenizer).lengths if texts else [0]
        usual = int(np.quantile(lengths, _ANSWERS_THAT_FIT, method="higher"))
        return {
            "max_answer_length": max(cls.max_answer_length, usual),
            "version_2_with_negative": len(texts) < len(training),
        }

    def query_length(self, max_seq_length: int) -> int:
        return self.max_query_length or max(1, (max_seq_length - SPECIAL_PIECES) // 2)

    def check_length(self, max_seq_length: int) -> None:
        most = self.query_length(max_seq_length)
        if max_seq_length <= (taken := most + SPECIAL_PIECES):
            raise Refused(
                f"--max_seq_length={max_seq_length} leaves no room for the passage beside "
                f"--max_query_length={most} and {SPECIAL_PIECES} special tokens. "
                f"Raise it above {taken}, or lower --max_query_length."
            )


class SpanSplit:
    """An example is one window of a question's passage."""

    def __init__(
        self,
        questions: Sequence[Question],
        head: Head,
        tokenizer: Tokenizer,
        settings: SpanSettings,
        *,
        for_training: bool,
    ) -> None:
        settings.check_length(head.max_seq_length)
        self._settings, self._is_beam = settings, head.kind == "span_beam"
        self._may_abstain = self._is_beam or settings.version_2_with_negative
        self._threshold = settings.null_score_diff_threshold or 0.0
        rules = (settings.n_best_size, settings.max_answer_length, self._threshold, *head.beam)
        self.scoring_rules = " ".join(f"{rule:g}" for rule in rules)
        self.questions = list(questions)
        if not self._may_abstain:
            self._set_aside_impossible(for_training)
        self._scored = [
            number
            for number, question in enumerate(self.questions)
            if question.answers or (question.is_impossible and self._may_abstain)
        ]
        self.has_labels = bool(self._scored)
        self.best_by = "char_f1" if metrics.lacks_spaces(self.questions) else "f1"
        if self.has_labels:
            unlabelled = [question for question in self.questions if not question.has_label]
            warn_of(unlabelled, "Answered but not scored, for want of gold answers")
        self._windows = cut_windows(
            self.questions,
            tokenizer,
            head.max_seq_length,
            settings.query_length(head.max_seq_length),
            settings.doc_stride,
        )
        self._first_rows = np.cumsum([0, *(len(windows.starts) for windows in self._windows)])
        self.encoded = encode_windows(self._windows, tokenizer.special, self.has_labels)

    def _set_aside_impossible(self, for_training: bool) -> None:
        impossible = [question for question in self.questions if question.is_impossible]
        remedy = "--version_2_with_negative takes such questions, as does run_squad_v2"
        if for_training:
            self.questions = [each for each in self.questions if not each.is_impossible]
            if not self.questions:
                raise Refused(f"No question in {impossible[0].path} has an answer. But {remedy}.")
        left_out_of = "training" if for_training else "the scores"
        warn_of(impossible, f"Left out of {left_out_of}, having no answer ({remedy})")

    def describe(self, example: int) -> str:
        return self.questions[self._first_rows.searchsorted(example, "right") - 1].describe()

    def score(self, outputs: Outputs) -> Scored:
        rankings = self._rank(outputs, keep=1)
        rankings = [rankings[number] for number in self._scored]
        questions = [self.questions[number] for number in self._scored]
        answers = list(map(self._answer, rankings))
        second = metrics.character_scores(questions, answers) if self.best_by == "char_f1" else {}
        if not self._may_abstain:
            return Scored(metrics.scores_v1(questions, answers) | second)
        tuned = metrics.tuned_scores(
            questions, [each.best_text for each in rankings], [each.null_odds for each in rankings]
        )
        used = {"null_score_diff_threshold": self._threshold}
        return Scored(metrics.scores_v2(questions, answers) | second | used | tuned)

    def write_predictions(self, outputs: Outputs, folder: str) -> list[str]:
        rankings = self._rank_for_writing(outputs, self._settings.n_best_size)
        contents: dict[str, list[Any]] = {
            "predictions.json": list(map(self._answer, rankings)),
            "nbest_predictions.json": list(map(self._n_best, rankings)),
        }
        if self._may_abstain:
            contents["null_odds.json"] = [ranking.null_odds for ranking in rankings]
        for name, values in contents.items():
            self._write_by_id(os.path.join(folder, name), values)
        return [os.path.join(folder, name) for name in contents]

    def write_table(self, outputs: Outputs, path: str) -> None:
        """Writes each question's answer by its id, as JSON, in the order of the questions."""
        self._write_by_id(path, list(map(self._answer, self._rank_for_writing(outputs, 1))))

    def _write_by_id(self, path: str, values: Sequence[Any]) -> None:
        content = {each.id: value for each, value in zip(self.questions, values, strict=True)}
        files.write_bytes(path, (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode())

    def _rank(self, outputs: Outputs, keep: int) -> list[Ranking]:
        settings, rankings = self._settings, []
        progress = Progress("Choosing answers", len(self._windows))
        for windows, row in zip(self._windows, self._first_rows, strict=False):
            own = {name: rows[row : row + len(windows.starts)] for name, rows in outputs.items()}
            rankings.append(
                rank(windows, own, settings.n_best_size, settings.max_answer_length, keep)
            )
            progress.advance()
        return rankings

    def _rank_for_writing(self, outputs: Outputs, keep: int) -> list[Ranking]:
        rankings = self._rank(outputs, keep)
        warn_of(
            [each for each, found in zip(self.questions, rankings, strict=True) if not found.spans],
            "The answer is empty, as the passage is, or the beam found no span of it",
        )
        return rankings

    def _answer(self, ranking: Ranking) -> str:
        # At the threshold itself, the original gives no answer and BERT gives one.
        passes = ranking.null_odds > self._threshold or (
            self._is_beam and ranking.null_odds == self._threshold
        )
        return "" if self._may_abstain and passes else ranking.best_text

    def _n_best(self, ranking: Ranking) -> list[dict[str, Any]]:
        listed = ranking.spans
        if self._may_abstain and ranking.null:
            listed = sorted([*listed, ranking.null], key=lambda each: -each.score)
            # As in BERT, "no answer" takes a place, and is added if it earns none.
            if listed[-1] != ranking.null and len(listed) > max(self._settings.n_best_size, 2):
                listed.pop()
        listed = listed or [Candidate("", 0.0, 0.0)]
        weights = np.exp([each.score - listed[0].score for each in listed])
        return [
            {
                "text": each.text,
                "probability": probability,
                "start_log_prob": each.start_score,
                "end_log_prob": each.end_score,
                "start_logit": each.start_score,
                "end_logit": each.end_score,
            }
            for each, probability in zip(listed, (weights / weights.sum()).tolist(), strict=True)
        ]

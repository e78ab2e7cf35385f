"""A SQuAD file as a model's examples, and the model's outputs as answers and scores."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.finetune.head import Head, Kind
from albert_tpu.finetune.problem import Context, Outputs, Problem, Scored, needed
from albert_tpu.finetune.squad import metrics
from albert_tpu.finetune.squad.candidates import Candidate, Ranking, rank
from albert_tpu.finetune.squad.reading import Question, read_squad, warn_of
from albert_tpu.finetune.squad.settings import Beam, SpanSettings, SquadFiles
from albert_tpu.finetune.squad.windows import cut_windows, encode_windows
from albert_tpu.progress import Progress
from albert_tpu.text.vocabulary import Tokenizer


def squad_problem(given: Mapping[str, Any], kind: Kind, context: Context) -> Problem:
    """Flags that aren't `given` are as in the model's training, or else suited to the file."""
    phases, named = context.phases, SquadFiles.pick(given)
    to_predict, to_learn, values = [], [], {}
    if phases.do_predict:
        path = needed(named.predict_file, "predict_file", "do_predict")
        to_predict = read_squad(path, for_training=False)
    if phases.do_train:
        to_learn = read_squad(needed(named.train_file, "train_file", "do_train"), for_training=True)
        values = SpanSettings.suited_to(to_learn, context.tokenizer)
    if kept := context.kept_head("span", "span_beam"):
        values |= {**kept.reading, "start_n_top": kept.beam[0], "end_n_top": kept.beam[1]}
    values |= given
    if kind == "span_beam":
        values["version_2_with_negative"] = True
        # run_squad_v2 also answers with a model that has BERT's head for 2.0.
        kind = kept.kind if kept and not phases.do_train else kind
    settings, beam = SpanSettings.pick(values), Beam.pick(values)
    head = context.new_head(kind, **vars(settings))
    head = dataclasses.replace(head, beam=(beam.start_n_top, beam.end_n_top))

    def split(questions: list[Question], for_training: bool) -> SpanSplit | None:
        if not questions:
            return None
        return SpanSplit(questions, head, context.tokenizer, settings, for_training=for_training)

    prediction, training = split(to_predict, False), split(to_learn, True)
    return Problem(
        name="SQuAD 2.0" if settings.version_2_with_negative else "SQuAD 1.1",
        head=head,
        training=training,
        evaluation=prediction if prediction and prediction.has_labels else None,
        prediction=prediction,
        epoch_size=len(training.questions) if training else None,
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
        query_length = settings.query_length(head.max_seq_length)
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
            self.questions, tokenizer, head.max_seq_length, query_length, settings.doc_stride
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

"""The problems of run_squad_v1, run_squad_v2 and run_race."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from albert_tpu.errors import Refused
from albert_tpu.finetune.head import Head, Kind
from albert_tpu.finetune.problems.problem import Context, Problem, needed
from albert_tpu.finetune.race import ChoiceSplit, read_race
from albert_tpu.finetune.squad.reading import Question, read_squad
from albert_tpu.finetune.squad.split import SpanSettings, SpanSplit
from albert_tpu.options import Settings, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class SquadFiles(Settings):
    train_file: str | None = option(None, help="SQuAD JSON to train on.")
    predict_file: str | None = option(
        None, help="SQuAD JSON to answer. If it has answers, they pick the best checkpoint."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Beam(Settings):
    start_n_top: int = option(5, at_least=1, at_most=64, help="Starts of an answer to follow up.")
    end_n_top: int = option(5, at_least=1, at_most=64, help="Ends to keep for each start.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RaceFiles(Settings):
    data_dir: str = option(help="The folder above RACE/.")
    max_qa_length: int = option(128, at_least=1, help="The most pieces of a question and option.")
    high_only: bool = option(False, help="Use only the high-school questions.")
    middle_only: bool = option(False, help="Use only the middle-school questions.")

    @property
    def levels(self) -> tuple[str, ...]:
        if self.high_only and self.middle_only:
            raise Refused("--high_only and --middle_only leave nothing. Give one, or neither.")
        return ("high",) * (not self.middle_only) + ("middle",) * (not self.high_only)


def squad_problem(given: Mapping[str, Any], beam: Beam | None, context: Context) -> Problem:
    """`beam` asks for the original's SQuAD 2.0 head."""
    phases, stored = context.phases, context.stored_head
    named = SquadFiles.pick(given)
    to_predict, to_learn, suited = [], [], {}
    if phases.do_predict:
        path = needed(named.predict_file, "predict_file", "do_predict")
        to_predict = read_squad(path, for_training=False)
    if phases.do_train:
        to_learn = read_squad(needed(named.train_file, "train_file", "do_train"), for_training=True)
        suited = SpanSettings.suited_to(to_learn, context.tokenizer)
    settings = SpanSettings.pick(suited | context.as_trained(given, "span", "span_beam"))
    kind: Kind = "span_beam" if beam else "span"
    if beam and not phases.do_train and stored and stored.kind == "span":
        kind = "span"
    if beam:
        settings = dataclasses.replace(settings, version_2_with_negative=True)
    settings.check_length(context.max_seq_length)
    head = Head(kind=kind, max_seq_length=context.max_seq_length, reading=vars(settings))
    if beam:
        head = dataclasses.replace(head, beam=(beam.start_n_top, beam.end_n_top))

    def split(questions: list[Question], for_training: bool) -> SpanSplit | None:
        if not questions:
            return None
        return SpanSplit(questions, head, context.tokenizer, settings, for_training=for_training)

    prediction, training = split(to_predict, False), split(to_learn, True)
    return Problem(
        name="SQuAD 2.0" if settings.version_2_with_negative else "SQuAD 1.1",
        head=head,
        best_by=prediction.best_by if prediction else "f1",
        training=training,
        evaluation=prediction if prediction and prediction.has_labels else None,
        prediction=prediction,
        epoch_size=len(training.questions) if training else None,
    )


def race_problem(given: Mapping[str, Any], context: Context) -> Problem:
    named = RaceFiles.pick(context.as_trained(given, "choice"))
    reading = {"max_qa_length": named.max_qa_length}
    head = Head(kind="choice", max_seq_length=context.max_seq_length, reading=reading)

    def split(name: str, is_wanted: bool) -> ChoiceSplit | None:
        if not is_wanted:
            return None
        questions = read_race(named.data_dir, name, named.levels)
        return ChoiceSplit(questions, head, context.tokenizer, named.max_qa_length)

    return Problem(
        name="RACE",
        head=head,
        best_by="eval_accuracy",
        training=split("train", context.phases.do_train),
        evaluation=split("dev", context.phases.do_eval),
        prediction=split("test", context.phases.do_predict),
    )

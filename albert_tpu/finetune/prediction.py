"""`predict` as a function: a fine-tuned model's answers for a file of new rows."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.job import scoring_engine
from albert_tpu.finetune.problem import ProblemReader
from albert_tpu.finetune.race.questions import read_questions
from albert_tpu.finetune.race.split import race_problem
from albert_tpu.finetune.scoring import ScoredExamples
from albert_tpu.finetune.settings import Phases, Prediction
from albert_tpu.finetune.squad.split import squad_problem
from albert_tpu.finetune.start import Start
from albert_tpu.finetune.tables import ColumnChoice
from albert_tpu.finetune.tagging.conll import TagChoice
from albert_tpu.finetune.tagging.split import tagging_problem
from albert_tpu.finetune.texts.split import table_problem
from albert_tpu.finetune.texts.table_writing import check_is_new, check_table_name
from albert_tpu.finetune.user_files import UserFiles
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.progress import log
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.training.engines.devices import open_devices
from albert_tpu.training.settings import Execution
from albert_tpu.training.supervision.evaluation import show_scores


def predict(given: Mapping[str, Any]) -> None:
    """Takes flags by name, since which of them apply depends on the model."""
    settings, execution = Prediction.pick(given), Execution.pick(given)
    check_is_new(settings.output_file)
    devices = open_devices(execution, lengths_vary=True)
    model = open_pretrained(
        settings.init_checkpoint,
        albert_config_file=settings.albert_config_file,
        vocabulary=VocabularyChoice.pick(given),
    )
    start = Start.of(model)
    if start.head is None:
        raise Refused(
            f"{model.name} has not been fine-tuned. Train it with run_classifier or run_tagger, or "
            "try it with fill_mask."
        )
    if not start.head.finds_spans:
        check_table_name(settings.output_file)
    elif not settings.output_file.lower().endswith(".json"):
        raise Refused("Answers to questions are written as JSON. End --output_file in .json.")
    reader, phases = _reader(start.head, settings.input_file, given), Phases(do_predict=True)
    problem = start.read_problem(reader, phases, settings.max_seq_length, start.head.max_seq_length)
    head, split = problem.head, problem.prediction
    assert split

    data = ScoredExamples(split, head, settings.predict_batch_size, devices.replicas)
    engine = scoring_engine(start, head, execution, devices)
    with devices.team.leaving_together():
        outputs, scores = data.run(engine, start.trained_weights(head))
    if devices.team.is_chief:
        files.make_dirs(os.path.dirname(settings.output_file) or ".")
        split.write_table(outputs, settings.output_file)
        if split.has_labels:
            log.info("Against the file's labels: %s", show_scores(scores))
        log.info("Predictions: %s", settings.output_file)


def _reader(head: Head, path: str, given: Mapping[str, Any]) -> ProblemReader:
    """That of the command which trains such a head, with `path` as its file to predict."""
    if head.finds_spans:
        return functools.partial(squad_problem, {**given, "predict_file": path}, head.kind)
    if head.kind == "choice":
        return functools.partial(race_problem, lambda _: read_questions(path), None)
    named = UserFiles(predict_file=path)
    if head.kind == "tagging":
        return functools.partial(tagging_problem, named, TagChoice.pick(given))
    return functools.partial(table_problem, named, ColumnChoice.pick(given))

"""`predict` as a function: a fine-tuned model's answers for a file of new rows."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.finetune import checks
from albert_tpu.finetune.data import ScoredExamples
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.job import scoring_step
from albert_tpu.finetune.problems.classifier import schema_of
from albert_tpu.finetune.problems.questions import RaceFiles
from albert_tpu.finetune.problems.tagger import choice_for
from albert_tpu.finetune.race import ChoiceSplit, read_questions
from albert_tpu.finetune.settings import Prediction
from albert_tpu.finetune.squad.reading import read_squad
from albert_tpu.finetune.squad.split import SpanSettings, SpanSplit
from albert_tpu.finetune.start import Start
from albert_tpu.finetune.stored_head import head_of
from albert_tpu.finetune.tables import ColumnChoice, read_table
from albert_tpu.finetune.tagging import TagChoice, TagSplit, read_sentences
from albert_tpu.finetune.texts.split import TextSplit
from albert_tpu.finetune.texts.table_writing import check_table_name
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.progress import log
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.text.vocabulary import Tokenizer
from albert_tpu.training.engines.devices import open_devices
from albert_tpu.training.settings import Execution
from albert_tpu.training.starting import start_engine
from albert_tpu.training.supervision.evaluation import run_over, show_scores


def predict(given: Mapping[str, Any]) -> None:
    """Takes flags by name, since which of them apply depends on the model."""
    settings, execution = Prediction.pick(given), Execution.pick(given)
    if files.exists(settings.output_file):
        raise Refused(f"--output_file={settings.output_file} exists. Remove it, or name another.")
    files.check_writable(os.path.dirname(settings.output_file) or ".", "--output_file")
    devices = open_devices(execution, lengths_vary=True)
    model = open_pretrained(
        settings.init_checkpoint,
        albert_config_file=settings.albert_config_file,
        vocabulary=VocabularyChoice.pick(given),
    )
    if (head := head_of(model)) is None:
        raise Refused(
            f"{model.name} has not been fine-tuned. Train it with run_classifier or run_tagger, or "
            "try it with fill_mask."
        )
    if not head.finds_spans:
        check_table_name(settings.output_file)
    elif not settings.output_file.lower().endswith(".json"):
        raise Refused("Answers to questions are written as JSON. End --output_file in .json.")
    length = checks.sequence_length(settings.max_seq_length, head.max_seq_length, model.config)
    head = dataclasses.replace(head, max_seq_length=length)
    split = _read(settings.input_file, head, model.tokenizer, given)
    checks.check_split(split, model.config)

    start = Start(model.config, model.tokenizer, model, False, head)
    engine = start_engine(scoring_step(start, head, execution, devices), devices)
    data = ScoredExamples.on(split, head, settings.predict_batch_size, devices.replicas)
    outputs = data.outputs(run_over(data, engine, start.trained_weights(head)))
    if devices.team.is_chief:
        files.make_dirs(os.path.dirname(settings.output_file) or ".")
        split.write_table(outputs, settings.output_file)
        if split.has_labels:
            log.info("Against the file's labels: %s", show_scores(split.score(outputs).scores))
        log.info("Predictions: %s", settings.output_file)


def _read(
    path: str, head: Head, tokenizer: Tokenizer, given: Mapping[str, Any]
) -> TextSplit | TagSplit | ChoiceSplit | SpanSplit:
    if head.kind == "tagging":
        choice = choice_for(head, TagChoice.pick(given))
        return TagSplit(read_sentences(path, choice), head, tokenizer)
    if head.kind == "choice":
        most = head.reading.get("max_qa_length", RaceFiles.max_qa_length)
        return ChoiceSplit(read_questions(path), head, tokenizer, most)
    if head.finds_spans:
        settings = SpanSettings.pick({**head.reading, **given})
        questions = read_squad(path, for_training=False)
        return SpanSplit(questions, head, tokenizer, settings, for_training=False)
    rows = read_table(path, schema_of(head), ColumnChoice.pick(given), needs_labels=False)
    return TextSplit(rows, head, tokenizer)

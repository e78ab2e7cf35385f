"""`score` as a function. All that can be refused is, before the first sentence is scored."""

import os
from collections.abc import Sequence

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.export.text_model import TextModel
from albert_tpu.finetune.tables import ColumnChoice
from albert_tpu.finetune.texts.table_writing import check_is_new, check_table_name
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.progress import log
from albert_tpu.scoring.reading import Item, read_items
from albert_tpu.scoring.results import Results
from albert_tpu.scoring.settings import Scoring
from albert_tpu.text.lines import BadLines
from albert_tpu.text.paths import refuse_output_among
from albert_tpu.text.tokenizer import VocabularyChoice


def score(settings: Scoring, columns: ColumnChoice, vocabulary: VocabularyChoice) -> Results:
    if output := settings.output_file:
        check_table_name(output)
        check_is_new(output)
        folder, name = os.path.split(output)
        refuse_output_among(settings.input_file or "", folder or ".", name)
    bad_lines = BadLines(columns.skip_bad_lines)
    items = read_items(settings.input_file, columns, bad_lines) if settings.input_file else []
    model = TextModel(
        open_pretrained(
            settings.init_checkpoint,
            albert_config_file=settings.albert_config_file,
            vocabulary=vocabulary,
        )
    )
    model.check_can_guess()
    if settings.text is None:
        items = _scorable(items, model, bad_lines)
    elif flaw := model.scoring_flaw(model.tokenizer.encode(settings.text)):
        raise Refused(f"--text {flaw.problem}. {flaw.remedy}.")
    else:
        items = [Item("--text", 1, (settings.text,), {}, ("text",), [settings.text])]

    texts = [text for item in items for text in item.texts]
    unknown = model.tokenizer.special.unk
    counts = [(len(ids), ids.count(unknown)) for ids in map(model.tokenizer.encode, texts)]
    measures = (model.score(texts), *np.transpose(counts))
    results = Results(items, *(measure.reshape(len(items), -1) for measure in measures))
    if output:
        results.write(output)
        log.info("Scores: %s", output)
    return results


def _scorable(items: Sequence[Item], model: TextModel, bad_lines: BadLines) -> list[Item]:
    kept = []
    for item in items:
        flaws = (model.scoring_flaw(model.tokenizer.encode(text)) for text in item.texts)
        if flaw := next(filter(None, flaws), None):
            bad_lines.report(item.path, item.line, *flaw)
        else:
            kept.append(item)
    if not kept:
        raise Refused(f"No row can be scored: {bad_lines.first}. Is it the right file?")
    if bad_lines.count:
        log.warning(f"Bad rows skipped: {bad_lines.count:,}. The first: {bad_lines.first}.")
    return kept

import csv
import itertools
import json
import logging
import math

import numpy as np
import openpyxl
import pytest

from albert_tpu.errors import Refused
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.tables import ColumnChoice, Schema, read_table
from albert_tpu.finetune.texts.rows import Row
from albert_tpu.finetune.texts.split import TextSplit
from tests.finetune.task_files import LETTER_TOKENIZER, as_csv, save, shown


def split_of(examples, labels=("neg", "pos"), length=16):
    columns = ("text", "pair", "label")
    rows = [Row(f"r{at}", *each, f"f line {at}", columns, each) for at, each in enumerate(examples)]
    kind = "classification" if labels else "regression"
    return TextSplit(rows, Head(kind=kind, labels=labels, max_seq_length=length), LETTER_TOKENIZER)


@pytest.mark.parametrize("length", [9, 10])
def test_truncation_is_that_of_taking_one_piece_at_a_time(length, caplog):
    caplog.set_level(logging.INFO, "albert_tpu")
    examples = [("abcdefghij"[:a], "klmnopqrst"[:b], None) for a in range(1, 11) for b in range(11)]
    expected, cut = [], 0
    for whole_a, whole_b, _ in examples:
        a, b = whole_a, whole_b
        while len(a + b) > length - (3 if whole_b else 2):
            a, b = (a[:-1], b) if len(a) > len(b) else (a, b[:-1])
        expected.append(f"[CLS] {a} [SEP]|" + (f"{b} [SEP]" if b else ""))
        cut += (a, b) != (whole_a, whole_b)
    split = split_of(examples, length=length)
    assert shown(split.encoded) == expected
    assert not split.has_labels and not split.encoded.targets
    assert f"{cut} of 110 examples were cut" in caplog.text


def test_classification_is_scored_and_written_as_by_the_original(tmp_path):
    split = split_of([("a", None, "pos"), ("b", None, "pos"), ("a", None, "neg")])
    outputs = {"logits": np.log([[1, 3], [4, 1], [1, 1 / 9]])}
    scored = split.score(outputs)
    assert split.encoded.targets["label_ids"].tolist() == [1, 1, 0]
    assert scored.confusion.tolist() == [[1, 0], [1, 1]]
    assert scored.scores == pytest.approx(
        {"eval_accuracy": 2 / 3, "matthew_corr": 0.5, "f1": 2 / 3, "macro_f1": 2 / 3}
    )
    split.write_predictions(outputs, str(tmp_path))
    assert (tmp_path / "test_results.tsv").read_text() == "0.25\t0.75\n0.8\t0.2\n0.9\t0.1\n"
    submitted = (tmp_path / "submit_results.tsv").read_text()
    assert submitted == "index\tprediction\nr0\tpos\nr1\tneg\nr2\tneg\n"


def test_regression_keeps_negative_numbers(tmp_path):
    split = split_of([("a", "b", -1.0), ("c", "d", 0.0), ("e", "f", 1.0)], labels=())
    outputs = {"logits": np.array([[-1.5], [0.5], [1.0]], np.float32)}
    assert split.score(outputs).scores == pytest.approx(
        {"pearson": 2.5 / math.sqrt(7), "spearman": 1, "MSE": 0.5 / 3}
    )
    split.write_table(outputs, str(tmp_path / "out.tsv"))
    lines = (tmp_path / "out.tsv").read_text().splitlines()
    assert lines[:2] == ["text\tpair\tlabel\tprediction", "a\tb\t-1.0\t-1.5"]


def test_a_label_that_the_model_lacks_is_refused():
    with pytest.raises(Refused, match="f line 1 has the label 'neu'"):
        split_of([("a", None, "pos"), ("b", None, "neu")])


def test_tables_keep_the_inputs_columns_and_hold_no_formula(tmp_path):
    guarded = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "' @SUM(A1)",
        "-2+3": "'-2+3",
        "+cmd|x": "'+cmd|x",
        "a;=1+1": "a;'=1+1",
        "-3.5": "-3.5",
        'schön ;-) "so"\nja': 'schön ;-) "so"\nja',
    }
    table = [["text", "=note", "prediction"], *([text, "n", "old"] for text in guarded)]
    path = save(tmp_path / "in.csv", as_csv(table, quoting=csv.QUOTE_ALL))
    rows = read_table(path, Schema.for_model(["=no", "yes"]), ColumnChoice(), needs_labels=False)
    head = Head(kind="classification", labels=("=no", "yes"), max_seq_length=16)
    split = TextSplit(rows, head, LETTER_TOKENIZER)
    outputs = {"logits": np.log([[3, 1]] * len(rows))}
    for extension in ("csv", "jsonl", "xlsx"):
        split.write_table(outputs, str(tmp_path / f"out.{extension}"))

    with open(tmp_path / "out.csv", encoding="utf-8", newline="") as file:
        names, *written = csv.reader(file)
    assert names == ["\ufefftext", "'=note", "prediction", "prediction_2", "probability"]
    assert written == [[text, "n", "old", "'=no", "0.75"] for text in guarded.values()]
    objects = map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines())
    expected = [(text, "n", "old", "=no", 0.75) for text in guarded]
    assert [tuple(each.values()) for each in objects] == expected
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values)[1:] == expected
    assert {cell.data_type for cell in itertools.chain(*sheet.rows)} == {"s", "n"}
    with pytest.raises(Refused, match=r"\.csv"):
        split.write_table(outputs, str(tmp_path / "out.doc"))

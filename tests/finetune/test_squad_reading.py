import json

import numpy as np
import pytest

from albert_tpu.errors import Refused
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.squad.reading import read_squad
from albert_tpu.finetune.squad.split import SpanSettings, SpanSplit
from tests.many_scripts import tokenizer_named
from tests.support import shared

PASSAGE = "Red fish, blue fish,\r\nred boats and blue boats."


def asked(text="blue", start=10, **fields):
    answers = [{"text": text, "answer_start": start}]
    return {"id": "q", "question": "Which?", "answers": answers} | fields


@pytest.fixture
def read(tmp_path):
    def read(*entries, for_training=True, encoding="utf-8", content=None):
        content = content or {"data": [{"paragraphs": [{"context": PASSAGE, "qas": entries}]}]}
        (tmp_path / "squad.json").write_text(json.dumps(content), encoding=encoding)
        return read_squad(str(tmp_path / "squad.json"), for_training=for_training)

    return read


def test_a_real_file_is_read_whole(caplog):
    questions = read_squad(str(shared("data/squad/dev-v2.0.json")), for_training=True)
    answerable = [each for each in questions if not each.is_impossible]
    assert (len(questions), len(answerable), caplog.text) == (6078, 2910, "")
    assert all(each.passage[slice(*each.span)] == each.answers[0].strip() for each in answerable)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(read, encoding):
    [question] = read(asked(" blue ", "9", id=7, question="\ud83d?"), encoding=encoding)
    assert (question.id, question.text, question.span) == ("7", "\ufffd?", (10, 14))


@pytest.mark.parametrize(("given", "found"), [(11, 10), (35, 36), (999, 36), (-1, 10), (None, 10)])
def test_a_wrong_start_moves_to_the_nearest_occurrence_aloud(read, caplog, given, found):
    assert read(asked(start=given))[0].span == (found, found + 4)
    assert "which is repaired: 1 question, first" in caplog.text


def test_an_answer_that_is_not_in_the_passage_is_counted(read, caplog):
    entries = asked(), asked("green", id="lost")
    assert [each.id for each in read(*entries)] == ["q"]
    assert "left out of training: 1 question" in caplog.text and "'lost'" in caplog.text
    assert read(*entries, for_training=False)[1].answers == ("green",)


def test_no_answers_mean_impossible_only_beside_real_ones(read):
    empty = asked(id="empty", answers=[])
    assert read(asked(), empty)[1].is_impossible
    assert not read(empty, for_training=False)[0].has_label


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([], "has no questions"),
        ([asked(), asked()], r"qas\[1\] repeats the id 'q'"),
        (["Which?"], r"qas\[0\] must be an object"),
        ([asked(question=None)], r'data\[0\].paragraphs\[0\].qas\[0\] needs "question"'),
        ([asked(answers=["blue"])], r'answers\[0\] needs "text"'),
        ([asked(answers=None)], "'q', has no answer to train on"),
        ([asked(" ")], "empty answer"),
        ([asked(is_impossible="false")], "without quotes"),
        ([asked("green")], "No answer in .* is in its passage"),
    ],
)
def test_bad_entries_are_cited(read, entries, message):
    with pytest.raises(Refused, match=message):
        read(*entries)


def test_other_files_are_refused(read, tmp_path):
    with pytest.raises(Refused, match=r'needs "data".*layout is'):
        read(content={"q": "blue"})
    with pytest.raises(Refused, match="There is no file"):
        read_squad(str(tmp_path), for_training=False)


def file_of(*cases):
    """Each case is a passage, its answer and the answer's start."""
    paragraphs = [
        {"context": passage, "qas": [asked(text, start, id=number)]}
        for number, (passage, text, start) in enumerate(cases)
    ]
    return {"data": [{"paragraphs": paragraphs}]}


@pytest.mark.parametrize("name", ["own", "foreign", "albert", "bert"])
def test_offsets_from_an_annotation_tool(read, caplog, name):
    questions = read(
        content=file_of(
            ("🙂🙂 The ferry leaves at noon today.", "noon", 25),
            ("Dock two.\r\nThe ferry leaves at noon today.", "noon", 30),
            ("\ufb01ve\u2026 \u00bd cup of \u0e19\u0e49\u0e33 at noon", "noon", 21),
        )
    )
    assert [each.span for each in questions] == [(23, 27), (31, 35), (21, 25)]
    assert "repaired: 2 questions" in caplog.text
    tokenizer, head = tokenizer_named(name), Head(kind="span", max_seq_length=64)
    encoded = SpanSplit(questions, head, tokenizer, SpanSettings(), for_training=True).encoded
    rows = np.split(encoded.ids, np.cumsum(encoded.lengths)[:-1])
    ends = (encoded.targets[f"{side}_positions"] for side in ("start", "end"))
    targets = [row[first : last + 1] for row, first, last in zip(rows, *ends, strict=True)]
    assert [tokenizer.decode(ids.tolist()).strip() for ids in targets] == ["noon"] * 3


@pytest.mark.parametrize(
    ("opening", "count"),
    [
        ("🙂" * 7, lambda text: len(text.encode("utf-16-le")) // 2),
        ("a\r\n" * 7, lambda text: len(text.replace("\r\n", "\n"))),
        ("🙂🙂\r\n" * 7, lambda text: len(text.replace("\r\n", "\n").encode("utf-16-le")) // 2),
        ("é" * 7, lambda text: len(text.encode())),
    ],
    ids=["UTF-16", "one for CRLF", "both", "bytes"],
)
def test_a_drift_does_not_lead_to_another_occurrence(read, opening, count):
    before = f"{opening} noon, "
    # The drift is 7, so the second passage has a wrong occurrence at the very start given.
    wider = f"{before} "
    cases = [(f"{before}noon, noon", "noon", count(before))]
    cases += [(f"{wider}noon,  noon", "noon", count(wider))]
    starts = [each.span[0] for each in read(content=file_of(*cases))]
    assert starts == [len(before), len(wider)]


@pytest.mark.parametrize(
    ("passage", "text", "start", "found"),
    [
        ("at noon or this afternoon", "noon", 19, (3, 7)),
        ("to New\r\nYork", "New\nYork", 3, (3, 12)),
        ("The Ferry", "the ferry", 0, (0, 9)),
        ("a cafe\u0301 here", "café", 2, (2, 7)),
        ("在市图书馆举行", "图书馆", 0, (2, 5)),
    ],
)
def test_an_answer_is_found_as_a_word_and_in_another_spelling(read, passage, text, start, found):
    assert read(content=file_of((passage, text, start)))[0].span == found

import csv
import gzip
import io
import json
import logging
import random
import zipfile

import openpyxl
import pytest

from albert_tpu.errors import Refused
from albert_tpu.finetune.tables import ColumnChoice, Schema, read_table, read_training_table
from albert_tpu.finetune.texts.glue import GLUE_TASKS
from tests.finetune.task_files import as_csv, save
from tests.support import shared

TEXTS = [
    "a fine film, from start to end",
    '"so bad" that I left early',
    "the café scene; très long indeed",
    "it has no plot at all",
    'a 12" record of pure joy',
    "well, I would not see it again",
]
ROWS = [[text, label] for text, label in zip(TEXTS, ["pos", "neg"] * 3, strict=True)]
TABLE = [["text", "label"], *ROWS]
GERMAN = [["Meinung", "Urteil"], *ROWS]
TITLED = [["Film reviews", ""], ["Exported:", "2024-01-05"], ["", ""], *TABLE]


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def unquoted(rows, delimiter="\t"):
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.fixture
def train(tmp_path, caplog):
    caplog.set_level(logging.INFO, "albert_tpu")

    def train(content, **flags):
        return read_training_table(save(tmp_path / "train.csv", content), ColumnChoice(**flags))

    return train


@pytest.fixture
def read(tmp_path):
    def read(content, schema=None, name="new.csv", needs_labels=False, **flags):
        path, schema = save(tmp_path / name, content), schema or Schema.for_model(["neg", "pos"])
        rows = read_table(path, schema, ColumnChoice(**flags), needs_labels=needs_labels)
        return [row[1:4] for row in rows]

    return read


SAVED = {
    "plain": as_csv(TABLE),
    "semicolons in cp1252": as_csv(GERMAN, delimiter=";").encode("cp1252"),
    "sep line": "\ufeffsep=|\r\n" + as_csv(TABLE, delimiter="|"),
    "unicode text": as_csv(TABLE, delimiter="\t").encode("utf-16"),
    "literal quotes": unquoted(TABLE),
    "old mac": as_csv(TABLE, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "gzip": gzip.compress(as_csv(TABLE).encode(), mtime=0),
    "titles": as_csv(TITLED, delimiter=";"),
    "title over unknown names": "Kritiken\n\n" + as_csv(GERMAN),
    "no header": as_csv(ROWS),
    "no header, label first": unquoted(row[::-1] for row in ROWS),
    "pandas' numbers": as_csv([[0, 1], *ROWS]),
    "pandas' index": as_csv([at - 1 if at else "", *row] for at, row in enumerate(GERMAN)),
    "ids and dates": as_csv(
        [["Kunde", "Tag", *GERMAN[0]]]
        + [[f"K-{9 - at}", f"{at + 1} Jan 2024", *row] for at, row in enumerate(ROWS)]
    ),
    "empty rows and columns": as_csv(
        line for a, b in GERMAN for line in (["", a, "", b, ""], [""] * 5, [])
    ),
    "joined files": as_csv([*TABLE[:3], TABLE[0], *TABLE[3:]]),
    "loose labels": as_csv([[" Text ", "LABEL"], [TEXTS[0], " Pos "], *ROWS[1:]]),
    "json lines": "".join(json.dumps({"label": b, "text": a, "x": [1]}) + "\n" for a, b in ROWS),
    "workbook": workbook(Notes=[["From the web"]], Data=[[None, *row] for row in TITLED]),
}


@pytest.mark.parametrize("form", SAVED)
def test_each_way_of_saving_gives_the_same_rows(train, form):
    rows, schema = train(SAVED[form])
    assert [[row.text, row.label] for row in rows] == ROWS
    assert (schema.labels, schema.has_pairs) == (("neg", "pos"), False)


def test_a_marked_tsv_of_thirteen_rows_has_three_labels(train, caplog):
    examples = [[f"row {at}", ("neg", "neu", "pos")[at % 3]] for at in range(13)]
    for table in (examples, [["text", "label"], *examples], [row[::-1] for row in examples]):
        rows, schema = train(b"\xef\xbb\xbf" + unquoted(table).encode())
        assert [[row.text, row.label] for row in rows] == examples
        assert schema.labels == ("neg", "neu", "pos")
    assert "13 rows, with the text in 'text', the label in 'label'" in caplog.text
    assert "'neg' (5), 'neu' (4), 'pos' (4)" in caplog.text


@pytest.mark.parametrize("name", ["sst-2", "sts-b", "mnli", "qnli", "rte"])
def test_inference_finds_glues_columns(name):
    task, folder = GLUE_TASKS[name], str(shared("data/glue"))
    rows, _ = read_training_table(task.path(folder, "dev"), ColumnChoice())
    assert [(row.text, row.pair or "", row.label) for row in rows] == [
        (row.text.strip(), (row.pair or "").strip(), row.label) for row in task.read(folder, "dev")
    ]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_quoted_line_breaks_keep_the_line_numbers(train, delimiter):
    rows, _ = train(as_csv([TABLE[0], ["one\r\n\r\ntwo", "pos"], *ROWS], delimiter=delimiter))
    assert rows[0].text == "one\n\ntwo"
    assert rows[1].source.endswith("train.csv line 5")


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("between", [[], [["between", "neg"]]])
def test_stray_quotes_swallow_no_rows(train, delimiter, between):
    table = [TABLE[0], ['"an opening', "pos"], *between, ['a closing"', "neg"], ["last", "pos"]]
    assert [[row.text, row.label] for row in train(unquoted(table, delimiter))[0]] == table[1:]


def test_stray_quotes_swallow_no_rows_of_quantities(train):
    table = [TABLE[0], ['"an opening', 1.5], ["between", 2.5], ['a closing"', 0.5], ["last", 3.5]]
    rows, _ = train(unquoted([[text, str(label)] for text, label in table], ";"))
    assert [[row.text, row.label] for row in rows] == table[1:]


def test_stray_quotes_among_needed_ones_make_a_bad_row(train):
    with pytest.raises(Refused, match="line 8, starts a row with an unmatched quote"):
        train(as_csv(TABLE) + '"an opening,pos\nbetween,neg\na closing",neg\n')


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("text", ["Worth it.\n10,000 miles so far", "Seen on May 5, 2020\nGood"])
def test_numbers_at_a_line_break_in_a_cell_make_no_rows(train, text, order):
    rows = [[plain, str(at % 2)] for at, plain in enumerate(["a b", "c d", "e f", text])]
    table = as_csv(row[::order] for row in [TABLE[0], *rows])
    assert [[row.text, row.label] for row in train(table)[0]] == rows


def test_the_first_accent_of_a_western_table_may_come_late(train):
    table = as_csv([TABLE[0], *[["plain " * 200, "neg"]] * 300, ["a café scene", "pos"]])
    assert train(table.encode("cp1252"))[0][-1].text == "a café scene"


@pytest.mark.parametrize("verse", ["well, well\nso, so\nthe end", "one,two\nthree,four\nfive"])
def test_a_quoted_text_with_a_comma_on_each_line_is_one_row(train, verse):
    assert train(as_csv([TABLE[0], [verse, "pos"], *ROWS]))[0][0].text == verse


@pytest.mark.parametrize("delimiter", ",;\t")
def test_whatever_a_spreadsheet_writes_is_read_back(train, delimiter):
    rng = random.Random(0)
    joints = [" ", " ", " ", ", ", ",", "; ", "\n", ",\n", ' "', '" ']
    words = " ".join(TEXTS).replace('"', "").split()
    for _ in range(40):
        rows = [
            ["".join(word + rng.choice(joints) for word in rng.sample(words, 4)) + "end", label]
            for label in ("pos", "neg") * 4
        ]
        order = rng.choice([1, -1])
        table = [row[::order] for row in [TABLE[0], *rows]]
        content = as_csv(table, delimiter=delimiter, lineterminator="\n")
        assert [[row.text, row.label] for row in train(content)[0]] == rows, content


def test_a_first_row_that_comes_again_is_no_header(train):
    rows, _ = train("good film, pos\nbad film, neg\n" * 3)
    assert [(row.text, row.label) for row in rows] == [
        ("good film", "pos"),
        ("bad film", "neg"),
    ] * 3


def test_a_label_that_is_also_a_columns_name_makes_no_header(train):
    rows, schema = train(as_csv(zip(TEXTS, ["question", "comment"] * 3, strict=True)))
    assert (len(rows), schema.labels) == (6, ("comment", "question"))


@pytest.mark.parametrize(
    ("cells", "delimiter", "flags", "expected"),
    [
        ("1|1.0|10|2,0|+2|2", ";", {}, ["1", "1", "10", "2", "2", "2"]),
        ("1|2|3|1|2|3", ",", {"regression": True}, [1, 2, 3, 1, 2, 3]),
        ("0.5|1.5|.5|1.5|0.5|1.5", ",", {}, [0.5, 1.5] * 3),
        ("0.5|1.5|0.5|1.5|0.5|1.5", ",", {"regression": False}, ["0.5", "1.5"] * 3),
        ("3,5|−1|1.234|1 200,25|50 %|2,5E-1", ";", {}, [3.5, -1, 1234, 1200.25, 0.5, 0.25]),
        ("3,800|5,000|1,200|2,000|4,400|1,000", ";", {}, [3.8, 5, 1.2, 2, 4.4, 1]),
        ("1,234|$2.50|(3)|-$4|5-|6", ",", {}, [1234, 2.5, -3, -4, -5, 6]),
    ],
)
def test_numbers_as_classes_and_quantities(train, cells, delimiter, flags, expected):
    table = [GERMAN[0], *zip(TEXTS, cells.split("|"), strict=True)]
    rows, schema = train(as_csv(table, delimiter=delimiter), **flags)
    assert [row.label for row in rows] == expected
    classes = {label for label in expected if isinstance(label, str)}
    assert schema.labels == tuple(sorted(classes, key=float))


@pytest.mark.parametrize(
    "header", [["premise", "hypothesis", "y"], ["Satz A", "Satz B", "Art"], []]
)
def test_pairs(train, header):
    examples = [(text, text[::-1], label) for text, label in ROWS]
    assert [row[1:4] for row in train(as_csv([header, *examples]))[0]] == examples


TWO_TEXTS = [["Titel", "Meinung", "Urteil"], *([text[::-1], text, label] for text, label in ROWS)]
TWO_LABELS = [[*GERMAN[0], "Land"], *([*row, "AB"[at // 3]] for at, row in enumerate(ROWS))]
QUESTIONNAIRE = [["What did you think of the film?", "Urteil"], *ROWS]
COUNTS = [GERMAN[0], *([f"film number {at} of all", 10 * (at % 30)] for at in range(90))]
POLISH = [TABLE[0], ["żółta łódź płynie", "pos"], *ROWS[3:]]


@pytest.mark.parametrize(
    ("content", "flag", "value", "first"),
    [
        (as_csv(TWO_TEXTS), "text_column", "meinung", ROWS[0]),
        (as_csv(TWO_LABELS), "label_column", "3", [TEXTS[0], "A"]),
        (as_csv(QUESTIONNAIRE), "header", True, ROWS[0]),
        (as_csv(COUNTS), "regression", True, COUNTS[1]),
        (as_csv(POLISH).encode("cp1250"), "input_encoding", "cp1250", POLISH[1]),
        (workbook(Old=POLISH, New=TABLE), "sheet", "new", ROWS[0]),
    ],
    ids=range(6),
)
def test_an_ambiguity_names_the_flag_that_settles_it(train, content, flag, value, first):
    with pytest.raises(Refused, match=f"--{flag}"):
        train(content)
    row = train(content, **{flag: value})[0][0]
    assert [row.text, row.label] == first


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("no label,", "has no label"),
        ("an error,#N/A", "has no label"),
        (",pos", "has no text"),
        ("one, two,pos", "has 3 columns instead of 2"),
        ('"never closed,pos', "starts a row with an unmatched quote"),
    ],
)
def test_a_bad_row_is_cited_and_skipped_only_on_request(train, caplog, line, problem):
    content = as_csv(TABLE[:2]) + line + "\n" + as_csv(TABLE[2:])
    with pytest.raises(Refused, match=f"line 3, {problem}.*--skip_bad_lines"):
        train(content)
    assert [[row.text, row.label] for row in train(content, skip_bad_lines=True)[0]] == ROWS
    assert "Bad rows skipped: 1" in caplog.text


def bomb():
    content = io.BytesIO(workbook(Data=TABLE))
    with zipfile.ZipFile(content, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * 20_000_000)
    return content.getvalue()


REFUSED = {
    "has no rows": as_csv(TABLE[:1]),
    "nothing to learn": as_csv(TABLE[:2]),
    "no column with the label": as_csv([row[:1] for row in TABLE]),
    "line 3, has the label 'n/a' where a number": as_csv(
        [TABLE[0], *zip(TEXTS, [0.5, "n/a", 1, 2, 3, 4], strict=True)]
    ),
    "may mean 1234 or 1.234": unquoted([TABLE[0], ["a b", "1,234"], ["c d", "2"]]),
    "line 3, has a list": "".join(
        json.dumps({"text": "a", "label": label}) + "\n" for label in ("x", "y", ["x", "y"])
    ),
    "line 1, is nested": '{"text": ' + "[" * 200 + "]" * 200 + "}",
    "jq -c": json.dumps([{"text": "a", "label": "b"}], indent=2),
    "1,000 columns": as_csv(row * 501 for row in TABLE),
    "expands over": bomb(),
    "not a whole xlsx": workbook(Data=TABLE)[:-100],
    "password-protected": b"\xd0\xcf\x11\xe0" + bytes(100),
}


@pytest.mark.parametrize("message", REFUSED)
def test_unusable_files(train, message):
    with pytest.raises(Refused, match=message):
        train(REFUSED[message])


def test_reading_again_after_unmatched_quotes_is_bounded(train, monkeypatch):
    parsed, reader = [], csv.reader

    def counting(lines, **dialect):
        return reader((parsed.append(line) or line for line in lines), **dialect)

    monkeypatch.setattr(csv, "reader", counting)
    with pytest.raises(Refused, match="no rows of data"):
        train("text,note,label\n" + 'x",y,"z\n' * 2000, skip_bad_lines=True)
    assert len(parsed) < 10 * 2000


def test_later_files_follow_the_training_tables_names(train, read):
    _, schema = train(as_csv(TWO_TEXTS), text_column="Meinung")
    schema = Schema.from_json(json.loads(json.dumps(schema.to_json())))
    expected = [(text, None, label) for text, label in ROWS]
    assert read(as_csv(row[::-1] for row in TWO_TEXTS), schema, needs_labels=True) == expected
    assert read(as_csv(ROWS), schema, needs_labels=True) == expected
    with pytest.raises(Refused, match="line 8, has the label 'neu', which is not one of"):
        read(as_csv([*GERMAN, ["so so", "neu"]]), schema, needs_labels=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("new.txt", "\n".join(TEXTS)),
        ("new.txt", "text\n" + "\n".join(TEXTS)),
        ("new.csv", "text\n" + "\n".join(TEXTS)),
        ("new.csv", as_csv([text] for text in TEXTS)),
        ("new.csv", as_csv([["", "text"], *enumerate(TEXTS)])),
        ("new.csv", as_csv([["text", "label"], *([text, ""] for text in TEXTS)])),
        ("new.csv", as_csv([["text", "label"], *([text, -1] for text in TEXTS)])),
        ("new.xlsx", workbook(Data=[["review"], *([text] for text in TEXTS)])),
    ],
    ids=range(8),
)
def test_rows_to_predict_need_no_labels(read, name, content):
    assert read(content, name=name) == [(text, None, None) for text in TEXTS]


def test_plain_text_is_never_split_or_beheaded(read):
    lines = ["Great", "comment", *(f"good, but {count} minutes too long" for count in range(9))]
    assert [text for text, *_ in read("\n".join(lines), name="new.txt")] == lines


def test_a_row_without_text_is_still_predicted(read, caplog):
    assert [text for text, *_ in read("id,text\n1,good\n2,\n3,bad\n")] == ["good", "", "bad"]
    assert "line 3, has no text" in caplog.text


def test_a_model_for_pairs_needs_two_texts(read):
    schema = Schema.for_model(["neg", "pos"], has_pairs=True)
    assert read(as_csv(TWO_TEXTS), schema) == [tuple(row) for row in TWO_TEXTS[1:]]
    with pytest.raises(Refused, match="--pair_column"):
        read(as_csv(TABLE), schema)

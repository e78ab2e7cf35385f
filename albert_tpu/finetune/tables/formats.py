"""Recognises a table's format from its content, and reads its cells."""

import re

from albert_tpu.errors import Refused
from albert_tpu.finetune.tables.grid import Grid, Record, as_cell, check_size
from albert_tpu.finetune.tables.names import folded
from albert_tpu.finetune.tables.schema import ColumnChoice
from albert_tpu.finetune.tables.stray_quotes import minding_stray_quotes
from albert_tpu.finetune.tables.workbook import read_workbook
from albert_tpu.finetune.texts.task_lines import check_is_file, task_lines
from albert_tpu.text.compression import read_head
from albert_tpu.text.delimited import ONE_COLUMN, find_dialect, read_rows
from albert_tpu.text.detection import JSON_START
from albert_tpu.text.lines import BadLines, Lines
from albert_tpu.text.tables import json_objects

_OTHER_TABLES = {
    rb"\xd0\xcf\x11\xe0": "an .xls or password-protected workbook",
    rb"PK\x03\x04.{26}mimetypeapplication/vnd.oasis": "an OpenDocument file",
    rb"PAR1\x15": "a Parquet file",
}
_PLAIN_TEXT_NAME = re.compile(r"(?i)\.txt(\.(gz|bz2|xz|zst))?$")
_MAX_NESTING = 100


def read_grid(path: str, choice: ColumnChoice, bad_lines: BadLines, text_names: set[str]) -> Grid:
    """`text_names` are those under which a column of text is expected."""
    check_is_file(path)
    head = read_head(path)
    for magic, kind in _OTHER_TABLES.items():
        if re.match(magic, head, re.DOTALL):
            raise Refused(f"{path} is {kind}. Save it as CSV, or as xlsx without a password.")
    if head.startswith(b"PK\x03\x04"):
        return read_workbook(path, choice.sheet)
    lines = list(task_lines(path, choice.input_encoding, bad_lines))
    top = [line[:1000] for _, line in lines[:20]]
    objects = sum(bool(JSON_START.match(line)) for line in top)
    if JSON_START.match("".join(top)) or objects > len(top) / 2:
        return _read_json_lines(path, iter(lines), bad_lines)
    return _read_delimited(path, lines, bad_lines, text_names)


def _read_delimited(
    path: str, lines: list[tuple[int, str]], bad_lines: BadLines, text_names: set[str]
) -> Grid:
    is_plain = bool(_PLAIN_TEXT_NAME.search(path))
    texts = [line for _, line in lines]
    dialect = find_dialect(texts, lambda name: folded(name) in text_names, may_be_prose=is_plain)
    dialect = minding_stray_quotes(path, texts, dialect)
    records = [
        Record(number, [cell.strip() for cell in row], row)
        for number, row in read_rows(lines, dialect, path, bad_lines)
    ]
    width = max((len(record.cells) for record in records), default=0)
    check_size(path, width, width * len(records))
    is_list = is_plain and dialect.delimiter == ONE_COLUMN
    has_no_header = is_list and records and folded(records[0].cells[0]) not in text_names
    return Grid(path, records, [] if has_no_header else None, dialect.delimiter)


def _read_json_lines(path: str, lines: Lines, bad_lines: BadLines) -> Grid:
    objects = []
    keys: dict[str, None] = {}
    for number, row in json_objects(lines, path, bad_lines):
        if _is_too_deep(row):
            bad_lines.report(path, number, f"is nested over {_MAX_NESTING} deep")
            continue
        objects.append((number, row))
        keys.update(dict.fromkeys(row))
        check_size(path, len(keys), len(keys) * len(objects))
    records = []
    for number, row in objects:
        values = [row.get(key) for key in keys]
        records.append(Record(number, list(map(as_cell, values)), values))
    return Grid(path, records, list(map(as_cell, keys)))


def _is_too_deep(row: object) -> bool:
    level = [row]
    for _ in range(_MAX_NESTING):
        level = [
            member
            for value in level
            if isinstance(value, list | dict)
            for member in (value.values() if isinstance(value, dict) else value)
            if isinstance(member, list | dict)
        ]
        if not level:
            return False
    return True

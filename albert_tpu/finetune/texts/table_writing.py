"""Writes predictions as a table in which users' text stays text."""

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

from albert_tpu import files
from albert_tpu.errors import Refused

EXTENSIONS = (".csv", ".tsv", ".jsonl", ".xlsx")
MAX_SHEET_ROWS = 2**20
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")
# Where a comma is the decimal mark, a spreadsheet also starts a cell after each semicolon.
_FORMULA_START = re.compile(r"^(?=\s*[=+\-@＝＋－＠]|[\t\r])|(?<=;)(?=\"?(=|[+\-@]\w))")
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_table_name(path: str) -> None:
    if not path.lower().endswith(EXTENSIONS):
        raise Refused(f"Can't tell the format for {path}. End it in {', '.join(EXTENSIONS)}.")


def check_is_new(output_file: str) -> None:
    if files.exists(output_file):
        raise Refused(f"--output_file={output_file} exists. Remove it, or name another.")
    files.check_writable(os.path.dirname(output_file) or ".", "--output_file")


def write_table(path: str, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """The extension chooses the format. A name that repeats gets a number."""
    check_table_name(path)
    extension = os.path.splitext(path)[1].lower()
    names = _distinct(names)
    if extension in (".csv", ".tsv"):
        write_delimited(path, itertools.chain([names], rows))
        return
    with files.atomic_write(path) as file:
        if extension == ".xlsx":
            _write_workbook(file, [names, *rows], path)
            return
        for row in rows:
            line = json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False)
            file.write(line.encode(errors="backslashreplace") + b"\n")


def write_delimited(path: str, rows: Iterable[Sequence[Any]]) -> None:
    is_csv = path.lower().endswith(".csv")
    text = io.StringIO()
    writer = csv.writer(text) if is_csv else csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(map(_inert, row) for row in rows)
    # Without a byte order mark, Excel takes a CSV file to be in the local code page.
    files.write_bytes(path, text.getvalue().encode("utf-8-sig" if is_csv else "utf-8", "replace"))


def rounded(value: float) -> float:
    """To the digits that float32 holds."""
    return float(f"{value:.7g}")


def _distinct(names: Sequence[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        spellings = itertools.chain([name], (f"{name}_{count}" for count in itertools.count(2)))
        taken[next(spelling for spelling in spellings if spelling not in taken)] = None
    return list(taken)


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _inert(value: Any) -> Any:
    value = _flat(value)
    if not isinstance(value, str) or _NUMBER.fullmatch(value):
        return value
    return _FORMULA_START.sub("'", re.sub("\r\n?", "\n", value).replace("\0", ""))


def _write_workbook(file: BinaryIO, rows: Sequence[Sequence[Any]], path: str) -> None:
    import openpyxl

    if len(rows) > MAX_SHEET_ROWS:
        raise Refused(f"{len(rows):,} rows don't fit in the sheet of {path}. Write a .csv file.")
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = _NOT_IN_XML.sub("", value.encode(errors="replace").decode())
        written = openpyxl.cell.WriteOnlyCell(sheet, text)
        written.data_type = "s"
        return written

    for row in rows:
        sheet.append([cell(_flat(value)) for value in row])
    content = io.BytesIO()
    workbook.save(content)
    file.write(content.getbuffer())

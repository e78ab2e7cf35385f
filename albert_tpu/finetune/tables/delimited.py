"""Reads CSV and TSV, whatever the separator and the use of quotation marks."""

import contextlib
import csv
import re
from collections.abc import Iterator, Sequence

from albert_tpu.errors import Refused
from albert_tpu.finetune.tables.grid import Grid, Record, check_size, commonest
from albert_tpu.finetune.tables.names import folded
from albert_tpu.finetune.tables.numbers import is_number
from albert_tpu.progress import log
from albert_tpu.text.lines import BadLines
from albert_tpu.text.tables import csv_rows

NumberedLines = Sequence[tuple[int, str]]
# In order of preference: prose and decimals have commas, but hardly ever tabs.
_DELIMITERS = "\t;,|"
# No line holds this, so it leaves each whole.
_ONE_COLUMN = "\x1f"
_DECLARATION = re.compile(r'"?sep=(.)"?[\s;,]*', re.IGNORECASE)
_PLAIN_TEXT_NAME = re.compile(r"(?i)\.txt(\.(gz|bz2|xz|zst))?$")
_SAMPLE_LINES = 300
_TOP_ROWS = 10
_MAX_REREADS = 10


def read_delimited(
    path: str, lines: NumberedLines, bad_lines: BadLines, text_names: set[str]
) -> Grid:
    is_plain = bool(_PLAIN_TEXT_NAME.search(path))
    if lines and (declared := _DECLARATION.fullmatch(lines[0][1])) and declared[1] not in '" ':
        delimiter, lines = declared[1], lines[1:]
    else:
        sample = [line[:10_000] for _, line in lines if not line.isspace()][:_SAMPLE_LINES]
        delimiter = _find_delimiter(sample, text_names, is_plain)
    is_plain = is_plain and delimiter == _ONE_COLUMN
    is_quoted = not is_plain and _is_quoted(lines, delimiter)
    records = []
    # By their first line, the lines of each row that takes several, split as if unquoted.
    enclosed: dict[int, list[Record]] = {}
    rereads = 0
    for number, span, row in _rows(lines, delimiter, is_quoted):
        if row is None:
            rereads += len(span)
            if rereads > _MAX_REREADS * len(lines):
                raise Refused(f"{path} has unmatched quotes all over. Save it again as CSV.")
            bad_lines.report(path, number, "starts a row with an unmatched quote")
        elif any(cells := [cell.strip() for cell in row]):
            records.append(Record(number, cells, row))
            if len(span) > 1 and len(row) > 1:
                literal = [_literal(*lines[at], delimiter) for at in span if lines[at][1].strip()]
                if len(literal) > 1 and all(len(each.cells) == len(row) for each in literal):
                    enclosed[number] = literal
    records = _with_enclosed_rows(path, records, enclosed)
    width = max((len(record.cells) for record in records), default=0)
    check_size(path, width, width * len(records))
    is_list = is_plain and records and folded(records[0].cells[0]) not in text_names
    return Grid(path, records, [] if is_list else None, delimiter)


def _literal(number: int, line: str, delimiter: str) -> Record:
    values = line.rstrip("\n").split(delimiter)
    return Record(number, [value.strip() for value in values], values)


def _with_enclosed_rows(
    path: str, records: list[Record], enclosed: dict[int, list[Record]]
) -> list[Record]:
    """Two stray quotation marks can enclose whole rows, which their labels or numbers give away."""
    if not enclosed:
        return records
    seen = {(at, cell) for record in records for at, cell in enumerate(record.cells) if cell}

    def are_rows(whole: Record) -> bool:
        parts = enclosed.get(whole.line, [])
        return bool(parts) and any(
            2 * sum((at, part.cells[at]) in seen for part in parts) > len(parts)
            or (is_number(cell) and all(is_number(part.cells[at]) for part in parts))
            for at, cell in enumerate(whole.cells)
        )

    stray = {record.line for record in records if are_rows(record)}
    if stray:
        log.info(f"{path}, line {min(stray)}, has a stray quotation mark, which is read as text.")
    return [
        row for each in records for row in (enclosed[each.line] if each.line in stray else [each])
    ]


def _find_delimiter(sample: Sequence[str], text_names: set[str], is_plain: bool) -> str:
    """The one that shows a header, or else gives most rows the same number of columns."""
    best, best_merit = _ONE_COLUMN, (False, 0.0)
    for delimiter in _DELIMITERS:
        rows: list[list[str]] = []
        with contextlib.suppress(csv.Error):
            rows += csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
        # An unclosed quotation mark swallows the lines after it.
        unquoted = [line.split(delimiter) for line in sample if '"' not in line]
        for reading in (rows, unquoted if len(unquoted) > len(rows) else []):
            widths = [len(row) for row in reading]
            width = commonest(width for width in widths if width > 1)
            if not width:
                continue
            share = widths.count(width) / len(widths)
            top = [row for row in reading[:_TOP_ROWS] if len(row) == width]
            is_named = bool(top) and not text_names.isdisjoint(map(folded, top[0]))
            if (is_named or _is_regular(sample, delimiter, share, is_plain, text_names)) and (
                (is_named, share) > best_merit
            ):
                best, best_merit = delimiter, (is_named, share)
    return best


def _is_regular(
    sample: Sequence[str], delimiter: str, share: float, is_plain: bool, text_names: set[str]
) -> bool:
    """Whether it separates columns, and isn't the punctuation of a single column's prose."""
    if delimiter == "\t":
        return share >= 0.5
    if folded(sample[0]) in text_names:
        return all(line.rstrip().endswith(delimiter) for line in sample[1:])
    text = "".join(sample)
    is_punctuation = text.count(delimiter) == text.count(f"{delimiter} ")
    if is_punctuation:
        # As in a typed "good film, pos", a first or last column of short values gives it away.
        ends = [line.split(delimiter) for line in sample]
        distinct = min(len({cells[end].strip() for cells in ends}) for end in (0, -1))
        return not is_plain and share >= 0.8 and distinct <= len(ends) / 2 + 1
    return share >= (0.9 if is_plain else 0.5)


def _is_quoted(lines: NumberedLines, delimiter: str) -> bool:
    """Spreadsheets quote a cell that needs it. GLUE's files, and many scripts, never do."""
    with_quotes = sum('"' in line for _, line in lines)
    if not with_quotes:
        return False
    counts = [line.count(delimiter) for _, line in lines]
    usual = commonest(counts[:_SAMPLE_LINES])
    for _, span, row in _rows(lines, delimiter, is_quoted=True):
        if row is None:
            if delimiter in ("\t", _ONE_COLUMN):
                return False
            is_even = all(counts[at] == usual for at, line in enumerate(lines) if '"' in line[1])
            return not is_even or with_quotes > len(lines) / 2
        # Two stray quotation marks can enclose what are whole rows.
        if (
            delimiter == "\t"
            and len(span) > 1
            and usual
            and all(counts[at] >= usual for at in span)
        ):
            return False
    return True


def _rows(
    lines: NumberedLines, delimiter: str, is_quoted: bool
) -> Iterator[tuple[int, range, list[str] | None]]:
    """Each row's line number, its places in `lines`, and its cells unless it is malformed."""
    position = 0

    def rest() -> Iterator[str]:
        nonlocal position
        while position < len(lines):
            position += 1
            yield lines[position - 1][1]

    rows = csv_rows(rest(), delimiter, is_quoted)
    while (start := position) < len(lines):
        try:
            row = next(rows)
        except csv.Error:
            row = None
        yield lines[start][0], range(start, position), row
        if row is None:
            # Only the first line is bad: those that its quote took in are read again.
            position = start + 1
            rows = csv_rows(rest(), delimiter, is_quoted)

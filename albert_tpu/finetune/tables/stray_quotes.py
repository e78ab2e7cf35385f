"""In a table that a script joined, a text's own quotation mark can seem to enclose whole rows."""

import csv
from collections.abc import Iterator, Sequence

from albert_tpu.finetune.tables.numbers import is_number
from albert_tpu.progress import log
from albert_tpu.text.delimited import Dialect, needs_quotes


def minding_stray_quotes(path: str, lines: Sequence[str], dialect: Dialect) -> Dialect:
    """Such rows give themselves away by the labels or numbers of the other rows."""
    delimiter = dialect.delimiter
    if not dialect.is_quoted or not any('"' in line for line in lines):
        return dialect
    spans = list(_spans(lines, dialect))
    seen = {cell for _, cells in spans for cell in enumerate(cells) if cell[1]}

    def are_rows(span: list[str], width: int) -> bool:
        parts = [line.rstrip("\n").split(delimiter) for line in span]
        if width < 2 or any(len(part) != width for part in parts):
            return False
        return any(
            2 * sum((at, cell) in seen for cell in column) > len(column)
            # Prose has numbers beside commas too.
            or (delimiter != "," and all(map(is_number, column)))
            for at, column in enumerate(zip(*parts, strict=True))
        )

    stray = {span[0] for span, cells in spans if len(span) > 1 and are_rows(span, len(cells))}
    if stray and not needs_quotes(lines, delimiter):
        log.info(f"{path} has a stray quotation mark, so all of them are read as text.")
        return dialect._replace(is_quoted=False)
    return dialect._replace(stray_lines=frozenset(stray))


def _spans(lines: Sequence[str], dialect: Dialect) -> Iterator[tuple[list[str], list[str]]]:
    """The lines and the cells of each row, up to one whose quote isn't closed."""
    reader, start = dialect.reader(lines), 0
    try:
        for cells in reader:
            yield list(filter(str.strip, lines[start : reader.line_num])), cells
            start = reader.line_num
    except csv.Error:
        rest = list(filter(str.strip, lines[start : reader.line_num]))
        yield rest, rest[0].split(dialect.delimiter)

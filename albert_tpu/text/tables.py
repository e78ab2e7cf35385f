"""Readers of JSON Lines, CSV, TSV and Parquet. Each row's text column is one document."""

import dataclasses
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.text.compression import OnBytes, check_expansion
from albert_tpu.text.delimited import Dialect, read_rows
from albert_tpu.text.lines import (
    FRAGMENT_CHARACTERS,
    MAX_ROW_CHARACTERS,
    TOO_LONG,
    BadLines,
    Lines,
    clean,
)
from albert_tpu.text.prose import Passages, without_markup
from albert_tpu.text.sentences import cut_up

TEXT_COLUMNS = ("text", "content", "body", "article", "document", "paragraph", "sentence")
_ACCENTED_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{3})?[^\x00-\x7f]")


def clean_value(text: str) -> str:
    """A JSON escape can hold a NUL, or half of a surrogate pair."""
    if not text.isascii():
        text = clean(text.encode(errors="ignore").decode())
    return text.replace("\0", "")


def row_passages(texts: Iterable[str]) -> Passages:
    for text in texts:
        if "</p>" in text:
            text = without_markup(text)
        for line in clean_value(text).splitlines():
            yield from map(str.strip, cut_up(line, FRAGMENT_CHARACTERS))
        yield None


def find_column(names: Sequence[str], wanted: str | None) -> int | None:
    if wanted in names:
        return names.index(wanted)
    folded = [name.strip().lower() for name in names]
    candidates = [wanted.strip().lower()] if wanted else TEXT_COLUMNS
    return next((folded.index(name) for name in candidates if name in folded), None)


def no_column(names: Sequence[str], wanted: str | None) -> str:
    listed = ", ".join(repr(name[:30]) for name in names[:12])
    return f"has no column {wanted or 'text'!r}, only {listed or 'blanks'}"


def json_objects(lines: Lines, path: str, bad_lines: BadLines) -> Iterator[tuple[int, Any]]:
    """The object on each whole line, with the line's number."""
    for number, line in lines:
        if not line or line.isspace():
            continue
        try:
            row = _parse_json(line)
        except RecursionError:
            bad_lines.report(path, number, "is nested too deeply")
            continue
        except ValueError:
            row = None
        if isinstance(row, dict):
            yield number, row
        else:
            remedy = "Write one {...} a line, as `jq -c '.[]'` does for a list"
            bad_lines.report(path, number, "is not a whole JSON object", remedy)


def _parse_json(line: str) -> Any:
    try:
        return json.loads(line, strict=False)
    except ValueError:
        # Lines arrive in NFC, which merges an escape's last letter with an accent that follows it.
        apart = _ACCENTED_ESCAPE.sub(lambda match: unicodedata.normalize("NFD", match[0]), line)
        return json.loads(apart, strict=False)


def json_texts(lines: Lines, path: str, wanted: str | None, bad_lines: BadLines) -> Iterator[str]:
    for number, row in json_objects(lines, path, bad_lines):
        if (column := find_column(names := list(row), wanted)) is None:
            remedy = "Name the text's key with --text_column"
            bad_lines.report(path, number, no_column(names, wanted), remedy)
        elif (text := _as_text(row[names[column]])) is None:
            bad_lines.report(path, number, f"has no string under {names[column]!r}")
        else:
            yield text


def _as_text(value: object) -> str | None:
    """A string, a list of strings or a null as text."""
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        return "\n".join(value)
    return "" if value is None else value if isinstance(value, str) else None


@dataclasses.dataclass(frozen=True)
class Table:
    """The layout of a CSV or TSV file. Its dialect skips the header."""

    dialect: Dialect
    width: int
    column: int

    def texts(self, lines: Lines, path: str, bad_lines: BadLines) -> Iterator[str]:
        for number, cells in read_rows(lines, self.dialect, path, bad_lines):
            if len(cells) > self.column and not "".join(cells[self.width :]).strip():
                yield cells[self.column]
            else:
                bad_lines.report(path, number, f"has {len(cells)} columns instead of {self.width}")


def parquet_texts(path: str, wanted: str | None, on_bytes: OnBytes) -> Iterator[str]:
    import pyarrow
    import pyarrow.parquet

    size, told, expanded = files.size(path), 0, 0
    with files.open_read(path) as file:
        try:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            for done, text in enumerate(_column_texts(table, path, wanted), 1):
                expanded += len(text)
                check_expansion(path, size, expanded)
                if on_bytes:
                    on_bytes(size * done // table.metadata.num_rows - told)
                    told = size * done // table.metadata.num_rows
                yield text
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None):
                raise
            raise Refused(f"{path} is not a whole Parquet file. Copy it again.") from None


def _column_texts(table: Any, path: str, wanted: str | None) -> Iterator[str]:
    names = table.schema_arrow.names
    if (column := find_column(names, wanted)) is None:
        raise Refused(f"{path} {no_column(names, wanted)}. Name one with --text_column.")
    name = names[column]
    for group in map(table.metadata.row_group, range(table.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema.partition(".")[0] == name:
                check_expansion(path, chunk.total_compressed_size, chunk.total_uncompressed_size)
                if chunk.total_uncompressed_size > MAX_ROW_CHARACTERS * max(group.num_rows, 1):
                    raise Refused(f"A row of {path} {TOO_LONG}. Split it.")
    for batch in table.iter_batches(16, columns=[name], use_threads=False):
        for text in map(_as_text, batch.column(0).to_pylist()):
            if text is None:
                raise Refused(
                    f"Column {name!r} of {path} doesn't hold strings. Name another with "
                    "--text_column."
                )
            yield text

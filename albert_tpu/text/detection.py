"""Tells the format of a text file from how it starts."""

import io
import itertools
import re
from collections.abc import Sequence

from albert_tpu.errors import Refused
from albert_tpu.text.delimited import DELIMITERS, Dialect, find_dialect, read_rows
from albert_tpu.text.lines import BadLines
from albert_tpu.text.prose import WIKI_DOCUMENT, WIKITEXT_HEADING
from albert_tpu.text.tables import Table, find_column, no_column

_Rows = list[tuple[int, list[str]]]

SAMPLE_CHARACTERS = 2**16
_NOT_TEXT = {
    rb"PK\x03\x04|.{257}ustar[\0 ]|7z\xbc\xaf|Rar!\x1a": "an archive or office file. Unpack it, or "
    "save it as text",
    rb"%PDF-": "a PDF. Extract its text first",
    rb"<mediawiki": "a Wikipedia dump. Run WikiExtractor on it first",
    rb"(?i)\s*<(!doctype html|html|\?xml)": "HTML or XML. Extract its text first",
}
_TABLE_NAME = re.compile(r"(?i)\.[ct]sv(\.(gz|bz2|xz|zst))?$")
_MAX_LINES_ABOVE_HEADER = 10
_ROWS_TO_FIT = 20
_MIN_ROWS = 5
_NUMBERED_ROW = re.compile(r"\d+[\t,;|]")
JSON_START = re.compile(r'[\[\s]*\{\s*("[^"\n]*"\s*:|\})')
_CLOSERS = "\"'”’»)\\]」』"
_ENDS_SENTENCE = re.compile(f"[.!?…。！？।؟։።][{_CLOSERS} ]*$")
# A full stop that follows a digit, an initial or a title such as Mr. doesn't count.
_SENTENCE_BREAK = re.compile(
    f"[.!?।؟։።](?<![A-Z\\d]\\.)(?<![A-Z].\\.)(?<!\\..\\.)[{_CLOSERS}]* +\\S|[。！？][^{_CLOSERS}]"
)
_MAX_WRAP_WIDTH = 132
_PARAGRAPH_BYTES = 200
# A line of this length is no sentence, with punctuation or without.
_LONGEST_SENTENCE = 2000


def refuse_unless_text(
    path: str, head: bytes, or_else: str = "leave it out of --input_file"
) -> None:
    for magic, kind in _NOT_TEXT.items():
        if re.match(magic, head, re.DOTALL):
            raise Refused(f"{path} is {kind}, or {or_else}.")


def detect_format(sample: str) -> str:
    """The --input_format of a file that is not a table, from its first characters."""
    start = sample.strip()
    if WIKI_DOCUMENT.match(start):
        return "wikiextractor"
    raw_lines = sample.split("\n")
    objects = sum(len(line) for line in raw_lines if JSON_START.match(line))
    if JSON_START.match(start) or objects > len(start) / 2:
        return "jsonl"
    if WIKITEXT_HEADING.match(next(filter(str.strip, raw_lines), "")):
        return "wikitext"
    lines = [line.strip() for line in start.split("\n")]
    if _is_wrapped(lines):
        return "wrapped"
    if sum(len(line) for line in lines if _is_paragraph(line)) > sum(map(len, lines)) / 2:
        return "paragraphs" if "" in lines else "documents"
    return "sentences"


def _is_wrapped(lines: Sequence[str]) -> bool:
    """Whether lines end where the next word wouldn't fit, and sentences end anywhere."""
    pairs = [(line, after) for line, after in itertools.pairwise(lines) if line and after]
    if len(pairs) < 3:
        return False
    width = sorted(len(line) for line, _ in pairs)[len(pairs) * 9 // 10]
    if width > _MAX_WRAP_WIDTH:
        return False
    full = sum(len(line) + len(after.partition(" ")[0]) >= 0.85 * width for line, after in pairs)
    closed = sum(bool(_ENDS_SENTENCE.search(line[-4:])) for line, _ in pairs)
    if full < 0.6 * len(pairs) or closed > 0.4 * len(pairs):
        return False
    return sum(bool(_SENTENCE_BREAK.search(line)) for line, _ in pairs) >= 0.08 * len(pairs)


def _is_paragraph(line: str) -> bool:
    if len(line) > _LONGEST_SENTENCE:
        return True
    return len(line.encode()) > _PARAGRAPH_BYTES and len(_SENTENCE_BREAK.findall(line)) >= 2


def detect_table(path: str, sample: str, input_format: str, wanted: str | None) -> Table | None:
    """The layout of a CSV or TSV file. One that is called so, by flag or name, must have one."""
    is_called_table = input_format != "auto" or bool(_TABLE_NAME.search(path))
    lines = io.StringIO(sample).readlines()
    words = re.split(f'[\n"{DELIMITERS}]', "".join(lines[: _MAX_LINES_ABOVE_HEADER + 1]))
    if not (is_called_table or wanted or find_column(words, None) is not None):
        return None

    def names_text(name: str) -> bool:
        # A number names a column of any table that has several.
        return (wanted or "").isdecimal() or find_column([name], wanted) is not None

    dialect = find_dialect(lines, names_text, "\t" if input_format == "tsv" else DELIMITERS)
    numbered = read_rows(enumerate(lines, 1), dialect, path, BadLines(skip=True))
    top = list(itertools.islice(numbered, _MAX_LINES_ABOVE_HEADER + _ROWS_TO_FIT))
    table = _find_header(dialect, top, wanted)
    if table and (is_called_table or _fits(table, top)):
        return table
    if not is_called_table:
        return None
    raise Refused(
        f"{path} {no_column(top[0][1] if top else [], wanted)}. Give --text_column the column's "
        "name, or its number if there is no header. For plain text give --input_format=sentences."
    )


def has_columns(sample: str) -> bool:
    """Whether every line has as many tabs, or starts with a number and a delimiter."""
    rows = [row for line in sample.split("\n")[:-1] if (row := line.strip())]
    if len(rows) < _MIN_ROWS:
        return False
    tabs = {row.count("\t") for row in rows}
    return (len(tabs) == 1 and 0 not in tabs) or all(map(_NUMBERED_ROW.match, rows[1:]))


def _find_header(dialect: Dialect, top: _Rows, wanted: str | None) -> Table | None:
    """The layout under which one of the first rows is a header that names the text column."""
    rows = [cells for _, cells in top]
    for at, (line, names) in enumerate(top[:_MAX_LINES_ABOVE_HEADER]):
        if wanted and wanted.isdecimal() and 0 < int(wanted) <= len(names):
            return Table(dialect, len(names), int(wanted) - 1)
        if (column := find_column(names, wanted)) is not None:
            if not wanted and _is_data(names, column, rows[:at], rows[at + 1 :]):
                return None
            return Table(dialect._replace(skipped_lines=line), len(names), column)
    return None


def _is_data(row: list[str], column: int, above: list[list[str]], below: list[list[str]]) -> bool:
    """Whether a word such as `text` is only a value, in a row under the real header."""
    has_header = any(1 < len(row) <= sum(map(bool, other)) for other in above)
    recurs = any(other[column : column + 1] == [row[column]] for other in below)
    return has_header and (recurs or any(cell.strip().isdecimal() for cell in row))


def _fits(table: Table, top: _Rows) -> bool:
    """Whether the first rows are as wide as the header, which prose hardly ever is."""
    widths = [len(cells) for line, cells in top if line > table.dialect.skipped_lines]
    return table.width > 1 and widths.count(table.width) > 0.7 * len(widths)

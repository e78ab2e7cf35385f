"""CSV and TSV, for corpora and tasks alike. `csv.reader` parses; this chooses its dialect.

`csv.Sniffer` can't do that here: it knows nothing of title rows, of a single column of prose, or
of quotation marks that are only text, as in GLUE.
"""

import collections
import csv
import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from albert_tpu.text.lines import MAX_ROW_CHARACTERS, BadLines, Lines

# In order of preference: prose and decimals have commas, but hardly ever tabs.
DELIMITERS = "\t;,|"
# No line holds this, so it leaves each whole.
ONE_COLUMN = "\x1f"
_DECLARATION = re.compile(r'(?i)"?sep=([^" \n])"?[\s;,]*')
_SAMPLE_LINES = 300


class Dialect(NamedTuple):
    delimiter: str
    is_quoted: bool
    # The lines above the rows, such as Excel's sep=;.
    skipped_lines: int = 0
    # In a quoted file, the lines that open a quote by mistake, and would swallow the next rows.
    stray_lines: frozenset[str] = frozenset()

    def reader(self, lines: Iterable[str]) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
        if self.is_quoted:
            return csv.reader(lines, delimiter=self.delimiter, strict=True, skipinitialspace=True)
        return csv.reader(lines, delimiter=self.delimiter, quoting=csv.QUOTE_NONE)


def read_rows(
    lines: Lines, dialect: Dialect, path: str, bad_lines: BadLines
) -> Iterator[tuple[int, list[str]]]:
    """The first line's number and the cells of each row that isn't blank."""
    rest = (line for line in lines if line[0] > dialect.skipped_lines)
    taken: list[tuple[int, str]] = []

    def feed(again: Lines) -> Iterator[str]:
        size = 0
        for number, line in itertools.chain(again, rest):
            size = len(line) + (size if taken else 0)
            taken.append((number, line))
            if size > MAX_ROW_CHARACTERS or taken[0][1] in dialect.stray_lines:
                raise csv.Error
            yield line

    again: Lines = []
    while True:
        try:
            for cells in dialect.reader(feed(again)):
                if any(map(str.strip, cells)):
                    yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error:
            (number, _), *swallowed = taken
        taken.clear()
        bad_lines.report(path, number, "starts a row with an unmatched quote")
        # Only the first line is bad. The last may open a cell of several lines, and the others are
        # read singly, so that no line is read more than twice.
        again = swallowed[-1:]
        for line in swallowed[:-1]:
            yield from read_rows([line], dialect, path, bad_lines)


def find_dialect(
    lines: Sequence[str],
    names_text: Callable[[str], bool],
    delimiters: str = DELIMITERS,
    *,
    may_be_prose: bool = False,
) -> Dialect:
    """That of a file's `lines`, or of its first ones. `names_text` knows a text column's name.

    The delimiter that shows a header wins, and then the one that gives most rows the same width.
    """
    if lines and (declared := _DECLARATION.fullmatch(lines[0])):
        return _with_quoting(lines[1:], declared[1])._replace(skipped_lines=1)
    sample = list(itertools.islice(filter(str.strip, lines), _SAMPLE_LINES))
    best, best_merit = ONE_COLUMN, (False, 0.0)
    for delimiter in delimiters:
        dialect, broken = _with_quoting(sample, delimiter), BadLines(skip=True)
        rows = [cells for _, cells in read_rows(enumerate(sample, 1), dialect, "", broken)]
        if not (widths := [len(cells) for cells in rows if len(cells) > 1]):
            continue
        width = max(statistics.multimode(widths))
        share = widths.count(width) / (len(rows) + broken.count)
        header = next((cells for cells in rows[:10] if len(cells) == width), [])
        is_named = any(map(names_text, header))
        if len(rows[0]) == 1 and names_text(rows[0][0]) and delimiter != "\t":
            # One column, unless every row ends with an empty cell.
            separates = all(line.rstrip().endswith(delimiter) for line in sample[1:])
        else:
            separates = _separates(sample, delimiter, share, may_be_prose)
        if (is_named or separates) and (is_named, share) > best_merit:
            best, best_merit = delimiter, (is_named, share)
    if may_be_prose and best == ONE_COLUMN:
        return Dialect(best, is_quoted=False)
    return _with_quoting(lines, best)


def _separates(sample: Sequence[str], delimiter: str, share: float, may_be_prose: bool) -> bool:
    """Whether it stands between columns, and isn't the punctuation of a single column's text."""
    if delimiter == "\t":
        return share >= 0.5
    if any(line.count(delimiter) > line.count(f"{delimiter} ") for line in sample):
        return share >= (0.9 if may_be_prose else 0.5)
    # As in a typed "good film, pos", a first or last column of labels or numbers gives it away.
    rows = [re.sub(r"\d+", "0", line).split(delimiter) for line in sample]
    distinct = min(len({cells[end].strip() for cells in rows}) for end in (0, -1))
    return not may_be_prose and share >= 0.8 and distinct <= len(rows) / 2 + 1


def _with_quoting(lines: Sequence[str], delimiter: str) -> Dialect:
    """Spreadsheets quote a cell that needs it. GLUE's files, and many scripts, never do."""
    quoted, unquoted = Dialect(delimiter, is_quoted=True), Dialect(delimiter, is_quoted=False)
    if not (with_quotes := [line for line in lines if '"' in line]):
        return quoted
    try:
        collections.deque(quoted.reader(lines), maxlen=0)
        is_broken = is_open = False
    except csv.Error as error:
        # The first lines of a file may stop inside a cell.
        is_open = "end of data" in str(error)
        is_broken = not is_open
    if delimiter in ("\t", ONE_COLUMN):
        # A writer that quotes would have put a pair round each cell that has one inside.
        opens = any(f'{delimiter}"' in delimiter + line for line in with_quotes)
        closes = any(f'"{delimiter}' in line.rstrip("\n") + delimiter for line in with_quotes)
        return quoted if opens and not is_broken and (closes or not is_open) else unquoted
    return unquoted if is_broken and not needs_quotes(lines, delimiter) else quoted


def needs_quotes(lines: Sequence[str], delimiter: str) -> bool:
    """Whether rows rely on them. A stray one then makes a bad row, and isn't taken for text."""
    usual = max(statistics.multimode(line.count(delimiter) for line in lines[:_SAMPLE_LINES]))
    counts = [line.count(delimiter) for line in lines if '"' in line]
    return set(counts) != {usual} or len(counts) > len(lines) / 2

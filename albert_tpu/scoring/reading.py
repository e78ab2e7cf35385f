"""Reads sentences, or minimal pairs of them, with the table readers of fine-tuning."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from albert_tpu.errors import Refused
from albert_tpu.finetune.tables import ColumnChoice, Schema, names
from albert_tpu.finetune.tables.columns import ColumnFinder
from albert_tpu.finetune.tables.formats import read_grid
from albert_tpu.finetune.tables.grid import Grid
from albert_tpu.finetune.tables.header import with_header
from albert_tpu.progress import ONCE, log
from albert_tpu.text.lines import BadLines
from albert_tpu.text.paths import find_files

# As `names.folded` spells them, with BLiMP's first.
_PAIR_NAMES = (
    ("sentencegood", "sentencebad"),
    ("goodsentence", "badsentence"),
    ("grammatical", "ungrammatical"),
)
_GROUP_NAMES = ("linguisticsterm", "uid", "phenomenon", "paradigm", "category", "group")


class Item(NamedTuple):
    path: str
    line: int
    # One sentence, or the good one and then the bad one.
    texts: tuple[str, ...]
    # The group that it belongs to, under each column that names groups.
    groups: dict[str, str]
    # All of its row, to be written out with the scores.
    columns: tuple[str, ...]
    values: Sequence[Any]


def read_items(input_file: str, choice: ColumnChoice, bad_lines: BadLines) -> list[Item]:
    """All sentences, or all pairs."""
    items: list[Item] = []
    for path in find_files(input_file):
        items += _read_file(path, choice, bad_lines)
        if len(items[0].texts) != len(items[-1].texts):
            raise Refused(
                f"Only one of {items[0].path} and {path} holds minimal pairs. Score them apart, or "
                "choose files with a pattern such as '*.jsonl'."
            )
    if not items:
        raise Refused(f"--input_file={input_file} names no file. Check the path.")
    return items


def _read_file(path: str, choice: ColumnChoice, bad_lines: BadLines) -> list[Item]:
    given = {names.folded(name or "") for name in (choice.text_column, choice.pair_column)}
    given = {name for name in given if name and not name.isdecimal()}
    known = names.ALL_TEXT_NAMES.union(*_PAIR_NAMES, given)
    grid = read_grid(path, choice, bad_lines, known)
    grid = with_header(grid, choice.header, known, (), bad_lines)
    texts = _text_columns(grid, choice)
    groups = [at for name in _GROUP_NAMES for at in _named(grid, name)]
    is_list = grid.width == 1 and not grid.names
    titles = ("text",) if is_list else tuple(map(grid.title, range(grid.width)))
    if grid.width > 1:
        roles = ["sentences"] if len(texts) == 1 else ["good sentences", "bad ones"]
        found = (f"{role} in {grid.listed([at])}" for role, at in zip(roles, texts, strict=True))
        log.info("Reading the %s.", " and the ".join(found), extra=ONCE)
    items = []
    for line, cells, values in grid.records:
        # A list or an object is no sentence.
        sentences = tuple("" if isinstance(values[at], list | dict) else cells[at] for at in texts)
        belongs = {titles[at]: cells[at] for at in groups if cells[at]}
        items.append(Item(path, line, sentences, belongs, titles, values))
    return items


def _text_columns(grid: Grid, choice: ColumnChoice) -> list[int]:
    if not (choice.text_column or choice.pair_column):
        for good, bad in _PAIR_NAMES:
            if len(_named(grid, good)) == len(_named(grid, bad)) == 1:
                return _named(grid, good) + _named(grid, bad)
    schema = Schema.for_model((), has_pairs=bool(choice.pair_column))
    columns = ColumnFinder(grid, choice, schema).find(needs_labels=False)
    return [at for at in (columns.text, columns.pair) if at is not None]


def _named(grid: Grid, name: str) -> list[int]:
    return [at for at, title in enumerate(grid.names or ()) if names.folded(title) == name]

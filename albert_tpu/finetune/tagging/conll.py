"""Reads CoNLL and CoNLL-U: a word on each line, and a blank line after each sentence."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from albert_tpu.errors import Refused
from albert_tpu.finetune.metrics import marks_entities
from albert_tpu.finetune.tables.grid import commonest, listing
from albert_tpu.finetune.tables.labels import MAX_LABELS
from albert_tpu.finetune.texts.task_lines import task_lines
from albert_tpu.options import Settings, option
from albert_tpu.progress import log
from albert_tpu.text.lines import ENCODING_HELP, check_encoding

_CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
# A multiword token's range, or an empty node.
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
_COMMENT = re.compile(r"#\s*[\w.]+ ?=|# (id|newdoc|newpar)\b")
_TABLE_ROW = re.compile(r'".*"|.+[,;][^\W\d].*')
_HEADER = re.compile(r"(?i)(word|token|form)s?\s(.*\s)?(\w*tag|label|ner|u?pos)s?")

# The number and the columns of each line of one sentence.
_Block = list[tuple[int, list[str]]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TagChoice(Settings):
    tag_column: str | None = option(
        None,
        help="The column with the tags: its number from 1, or a CoNLL-U name such as xpos. The "
        "default is upos in CoNLL-U, and otherwise the last.",
    )
    input_encoding: str | None = option(None, help=ENCODING_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_encoding(self.input_encoding)


class Sentence(NamedTuple):
    words: tuple[str, ...]
    tags: tuple[str, ...] | None
    source: str

    @property
    def wording(self) -> str:
        return " ".join(self.words)


def read_sentences(path: str, choice: TagChoice) -> list[Sentence]:
    blocks = _blocks(path, choice.input_encoding)
    is_numbered = _is_numbered(blocks[:100])
    if is_numbered:
        blocks = [
            [row for row in block if not _NOT_A_WORD.fullmatch(row[1][0])] for block in blocks
        ]
        blocks = list(filter(None, blocks))
    if not blocks:
        raise Refused(f"{path} has no words. Is it the right file?")
    width = commonest(len(cells) for block in blocks for _, cells in block)
    for number, cells in itertools.chain.from_iterable(blocks):
        if len(cells) != width:
            raise Refused(
                f"{path}, line {number}, has {len(cells)} columns instead of {width}. Write one "
                "word a line with its tags, and a blank line after each sentence."
            )
    word = int(is_numbered and width > 1)
    _check_are_words(path, [cells[word] for block in blocks[:100] for _, cells in block])
    tag = _tag_column(path, choice.tag_column, word, width)
    if tag is not None and all(cells[tag] == "_" for block in blocks for _, cells in block):
        tag = None
    for number, cells in itertools.chain.from_iterable(blocks):
        if tag is not None and not cells[tag]:
            raise Refused(f"{path}, line {number}, has no tag in column {tag + 1}. Correct it.")
    log.info(
        f"{path}: {len(blocks):,} sentences of {sum(map(len, blocks)):,} words, with "
        f"{'no tags' if tag is None else f'the tags in column {tag + 1}'}."
    )
    return [
        Sentence(
            tuple(cells[word] for _, cells in block),
            None if tag is None else tuple(cells[tag] for _, cells in block),
            f"{path} line {block[0][0]}",
        )
        for block in blocks
    ]


def labels_of(sentences: Sequence[Sentence]) -> tuple[str, ...]:
    """The sorted tags of sentences to train on."""
    labels = tuple(sorted({tag for sentence in sentences for tag in sentence.tags or ()}))
    if not 2 <= len(labels) <= MAX_LABELS:
        found = f"{len(labels):,} different tags ({listing(labels, 3)})" if labels else "no tags"
        raise Refused(
            f"The sentences from {sentences[0].source} on have {found}, and training takes 2 to "
            f"{MAX_LABELS:,}. Name the column of tags with --tag_column."
        )
    return labels


def _check_are_words(path: str, words: list[str]) -> None:
    """A table from a spreadsheet would otherwise pass for a list of odd words."""
    if all(map(_TABLE_ROW.fullmatch, words)) and len(words) > 2:
        raise Refused(
            f"{path} has commas, semicolons or quotation marks round its columns, as in "
            f"{words[0][:30]}. Save it with tabs or spaces between them, and no quotes."
        )
    if "O" in words and marks_entities(words) and any(len(word) > 1 for word in words):
        raise Refused(f"{path} has tags where the words should be. Put the words first.")


def _blocks(path: str, encoding: str | None) -> list[_Block]:
    lines = [(number, line.rstrip(" \t\n")) for number, line in task_lines(path, encoding)]
    filled = [line for _, line in lines if line.strip() and not line.lstrip(" ").startswith("#")]
    # Between tabs, a word may have spaces in it.
    has_tabs = sum("\t" in line for line in filled) > len(filled) / 2

    def columns(line: str) -> list[str]:
        """Any other space than ASCII's may be a word, as in Chinese text."""
        is_tabbed = has_tabs and "\t" in line
        cells = line.split("\t") if is_tabbed else re.split("[ \t]+", line.lstrip(" \t"))
        return [cell.strip() or cell.strip(" ") for cell in cells]

    width = commonest(len(columns(line)) for line in filled[:1000])
    last_cells = {columns(line)[-1] for line in filled}
    is_indented = sum(line[0] in " \t" for line in filled) > len(filled) / 2
    blocks: list[_Block] = [[]]
    for number, line in lines:
        if not line.strip() or line.lstrip(" ").upper().startswith("-DOCSTART-"):
            blocks.append([])
            continue
        cells = columns(line)
        # A word that is a space, or that reading has removed, leaves only its tags.
        if line[0] in " \t" and len(cells) == width - 1 and not is_indented:
            cells.insert(0, "")
        if cells[0].startswith("#") and not blocks[-1]:
            has_columns = len(cells) == width and (not has_tabs or "\t" in line)
            if not has_columns or _is_comment(line.lstrip(" "), cells, last_cells):
                continue
        if len(blocks) == 1 and not blocks[0] and _HEADER.fullmatch(line.lstrip(" ")[:200]):
            log.info(f"{path}, line {number}, is taken as a header.")
            continue
        blocks[-1].append((number, cells))
    return list(filter(None, blocks))


def _is_comment(line: str, cells: list[str], last_cells: set[str]) -> bool:
    """For a line that starts with # and has all the columns, as a hashtag's does."""
    has_tag = len(cells) > 1 and cells[-1] in last_cells
    if cells[0] != "#" or "\t" in line:
        return bool(_COMMENT.match(line)) and not has_tag
    is_prose = len(cells) > 1 and cells[-1].isalpha() and not cells[-1].isupper()
    return bool(_COMMENT.match(line)) or (is_prose and not has_tag)


def _is_numbered(blocks: list[_Block]) -> bool:
    """Beside a lone column of entity tags, numbers are the words themselves."""
    rows = [cells for block in blocks for _, cells in block]
    if all(len(cells) == 2 for cells in rows) and marks_entities(cells[1] for cells in rows):
        return False
    return sum(map(_counts_words, blocks)) > len(blocks) / 2


def _counts_words(block: _Block) -> bool:
    """Whether most lines start with the word's number, from 1 or from 0."""
    starts = [cells[0] for _, cells in block if not _NOT_A_WORD.fullmatch(cells[0])]
    numbers = set(map(str, range(len(starts) + 1)))
    has_columns = len(block[0][1]) > 1
    return has_columns and sum(start in numbers for start in starts) > 0.8 * len(starts)


def _tag_column(path: str, wanted: str | None, word: int, width: int) -> int | None:
    if width == word + 1:
        return None
    is_conllu = word == 1 and width == len(_CONLLU_COLUMNS)
    if not wanted:
        return _CONLLU_COLUMNS.index("upos") if is_conllu else width - 1
    columns = {str(column + 1): column for column in range(word + 1, width)}
    if is_conllu:
        columns |= {_CONLLU_COLUMNS[column]: column for column in columns.values()}
    if wanted.strip().lower() not in columns:
        raise Refused(
            f"--tag_column is {wanted!r}, but the tags of {path} can only be in "
            f"{listing(list(columns), 16)}. Give one of these."
        )
    return columns[wanted.strip().lower()]

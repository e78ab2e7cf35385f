"""The lines of a task's file. All of a task is held in memory, so its size has a limit."""

import functools
import itertools

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.progress import Progress, log
from albert_tpu.text.compression import decompressed, read_head
from albert_tpu.text.detection import refuse_unless_text
from albert_tpu.text.lines import BadLines, Lines, encoding_of, likely_code_page, read_lines

MAX_FILE_CHARACTERS = 2**30
_SAMPLE_BYTES = 200_000


def check_is_file(path: str) -> None:
    if files.is_dir(path):
        raise Refused(f"{path} is a folder. Name a file in it.")
    if not files.exists(path):
        raise Refused(f"There is no file {path}. Check the path.")


def task_lines(path: str, encoding: str | None, bad_lines: BadLines | None = None) -> Lines:
    """Each whole line, with its number and its newline."""
    check_is_file(path)
    head = read_head(path)
    refuse_unless_text(path, head, "name another file")
    # Excel's own CSV, in much of the world. Other code pages are more often mistaken.
    may_be_other = not encoding and encoding_of(head, None) == "utf-8"
    if may_be_other and likely_code_page(_first_beyond_ascii(path)) == "cp1252":
        encoding = "cp1252"
        log.warning(
            f"{path} is not UTF-8, so it is read as Windows' Western code page, cp1252. If that is "
            "wrong, give --input_encoding."
        )
    progress = Progress(f"Reading {path}", files.size(path))
    characters = 0
    for number, line in read_lines(path, encoding, bad_lines or BadLines(None), progress.advance):
        characters += len(line)
        if characters > MAX_FILE_CHARACTERS:
            raise Refused(
                f"{path} has over {MAX_FILE_CHARACTERS >> 30} GB of text, the limit for a task's "
                "file. Use a part of it."
            )
        yield number, line


def _first_beyond_ascii(path: str) -> bytes:
    """The first block that isn't ASCII, since an English table's first accent may come late."""
    with decompressed(path) as stream:
        blocks = iter(functools.partial(stream.read, _SAMPLE_BYTES), b"")
        within_limit = itertools.islice(blocks, MAX_FILE_CHARACTERS // _SAMPLE_BYTES)
        return next(itertools.filterfalse(bytes.isascii, within_limit), b"")

"""The one way to read a text file: as numbered, clean lines, however it was saved."""

import codecs
import functools
import io
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import chardet

from albert_tpu.errors import Refused
from albert_tpu.text.compression import OnBytes, decompressed, read_head
from albert_tpu.text.sentences import cut_position

Lines = Iterable[tuple[int, str]]

FRAGMENT_CHARACTERS = 2**17
MAX_ROW_CHARACTERS = 32 * 2**20
TOO_LONG = f"is over {MAX_ROW_CHARACTERS >> 20} MB, the limit for one row"
ENCODING_HELP = "The encoding of files that are not Unicode, such as cp1251."
_MARK_ERRORS = "albert_tpu.mark"
# Text in other encodings is valid UTF-8 here and there by chance, but never this often.
_VALID_FOR_EACH_BAD_BYTE = 5


def _mark_undecodable(error: Any) -> tuple[str, int]:
    """Like surrogateescape, but for any byte, which UTF-16 and Asian encodings need."""
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error(_MARK_ERRORS, _mark_undecodable)


class BadLines:
    """Refuses a line that can't be read or, if the user asked for that, counts it.

    `skip` is None where there is no flag to ask with.
    """

    def __init__(self, skip: bool | None) -> None:
        self._skip = skip
        self.count = 0
        self.first = ""
        self._last = ("", 0)

    def report(self, path: str, line: int, problem: str, remedy: str = "Correct it") -> None:
        message = f"{path}, line {line}, {problem}"
        if not self._skip:
            offer = "" if self._skip is None else ", or skip such lines with --skip_bad_lines"
            raise Refused(f"{message}. {remedy}{offer}.")
        # Each fragment of a long line may be reported.
        self.count += (path, line) != self._last
        self._last = (path, line)
        self.first = self.first or message


def check_encoding(name: str | None) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8", _MARK_ERRORS).read()
    except (LookupError, UnicodeError):
        raise Refused(
            f"--input_encoding is {name!r}, which is no text encoding. Give a name such as "
            "cp1252, latin-1 or shift_jis."
        ) from None


def likely_encoding(sample: bytes) -> str | None:
    """None for ASCII, which shows nothing, and for what isn't text."""
    # With one bad byte in it, the library would take UTF-8 for a code page.
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample)
    bad = len(text) - len(text.encode(errors="ignore").decode())
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore")) - bad
    if b"\0" not in sample and (sample.isascii() or beyond_ascii > _VALID_FOR_EACH_BAD_BYTE * bad):
        return "utf-8" if beyond_ascii else None
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(sample, encoding_era=era, prefer_superset=True, compat_names=False)
    return found["encoding"]


def encoding_of(head: bytes, given: str | None) -> str:
    """A file that is Unicode shows it, so one flag serves a folder of mixed files."""
    likely = likely_encoding(head) or ""
    if likely.startswith("utf"):
        return likely.removesuffix("-sig")
    return given if given and not codecs.lookup(given).name.startswith("utf") else "utf-8"


def clean(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\xa0", " "))


def read_fragments(
    path: str, given_encoding: str | None, bad_lines: BadLines, on_bytes: OnBytes = None
) -> Iterator[tuple[int, str]]:
    """Lines with their numbers. A long one comes in fragments, and only its last has a newline."""
    encoding = encoding_of(read_head(path), given_encoding)
    with decompressed(path, on_bytes) as stream:
        text = io.TextIOWrapper(stream, encoding, _MARK_ERRORS)
        number, carried = 1, ""
        for line in iter(functools.partial(text.readline, FRAGMENT_CHARACTERS), ""):
            is_whole = line[-1] == "\n"
            if "\0" in line:
                remedy = "Leave the file out if it isn't text, or save it as UTF-8"
                bad_lines.report(path, number, "holds a NUL byte", remedy)
            elif not (line.isascii() or _is_encodable(line)):
                remedy = "" if bad_lines.count else _remedy(path, line, encoding)
                bad_lines.report(path, number, f"is not {encoding} text", remedy)
            elif is_whole or len(line) < FRAGMENT_CHARACTERS:
                yield number, clean(carried + line)
                carried = ""
            else:
                line = carried + line
                cut = cut_position(line) if len(carried) < FRAGMENT_CHARACTERS else len(line)
                yield number, clean(line[:cut])
                carried = line[cut:]
            number += is_whole
        if carried:
            yield number, clean(carried)


def read_lines(
    path: str, given_encoding: str | None, bad_lines: BadLines, on_bytes: OnBytes = None
) -> Iterator[tuple[int, str]]:
    """Whole lines, with their numbers and newlines."""
    fragments: list[str] = []
    length = number = 0
    for number, fragment in read_fragments(path, given_encoding, bad_lines, on_bytes):
        if length <= MAX_ROW_CHARACTERS:
            fragments.append(fragment)
            length += len(fragment)
            if length > MAX_ROW_CHARACTERS:
                bad_lines.report(path, number, TOO_LONG, "Split it")
                fragments = []
        if fragment.endswith("\n"):
            if fragments:
                yield number, "".join(fragments)
            fragments, length = [], 0
    if last := "".join(fragments):
        yield number, last


def _is_encodable(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True


def _remedy(path: str, line: str, encoding: str) -> str:
    if encoding != "utf-8":
        return "Give the file's own --input_encoding"
    stored, head = line.encode(errors="surrogateescape"), read_head(path)
    likely = likely_encoding(stored if head.isascii() else head) or "cp1252"
    if likely.startswith("utf"):
        return "The file is UTF-8 otherwise, so correct that line"
    # Code pages are hard to tell apart, but a reader of the language sees the right one at once.
    start = max(0, next(at for at, byte in enumerate(stored) if byte > 127) - 15)
    shown = stored[start : start + 40].decode(likely, "ignore").strip()
    return f"If it says {shown!r}, give --input_encoding={likely}. If not, give its own"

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
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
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


def encoding_of(head: bytes, given: str | None) -> str:
    """A file that is Unicode shows it, so one flag serves a folder of mixed files."""
    given = codecs.lookup(given or "utf-8").name
    if head.isascii() and b"\0" not in head:
        return "utf-8" if given.startswith("utf") else given
    found = chardet.detect(
        head, include_encodings=_UNICODE, no_match_encoding=None, compat_names=False
    )
    if found["encoding"]:
        return found["encoding"].removesuffix("-sig")
    if _is_nearly_utf8(head):
        return "utf-8"
    # Without a byte order mark, these two need their order spelled out.
    return f"{given}-le" if given in ("utf-16", "utf-32") else given


def likely_code_page(sample: bytes) -> str | None:
    """None for text that is UTF-8, a few bad bytes or not."""
    if sample.isascii() or sample.startswith(codecs.BOM_UTF8) or _is_nearly_utf8(sample):
        return None
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(sample, encoding_era=era, prefer_superset=True, compat_names=False)
    page = found["encoding"] or "cp1252"
    # The code pages share many letters.
    return "cp1252" if sample.decode(page, "replace") == sample.decode("cp1252", "ignore") else page


def _is_nearly_utf8(sample: bytes) -> bool:
    """For one bad byte, chardet would take it for a code page."""
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample)
    valid = len(text.encode(errors="ignore").decode())
    beyond_ascii = valid - len(text.encode("ascii", "ignore"))
    return beyond_ascii > _VALID_FOR_EACH_BAD_BYTE * (len(text) - valid)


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
                remedy = "Leave the file out if it isn't text, or give its --input_encoding"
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
    if not (likely := likely_code_page(stored if head.isascii() else head)):
        return "The file is UTF-8 otherwise, so correct that line"
    # Code pages are hard to tell apart, but a reader of the language sees the right one at once.
    start = max(0, next(at for at, byte in enumerate(stored) if byte > 127) - 15)
    shown = stored[start : start + 40].decode(likely, "ignore").strip()
    other = "cp1250" if likely == "cp1252" else "cp1252"
    return f"If it says {shown!r}, give --input_encoding={likely}. If not, try one such as {other}"

"""Readers of plain text. Each turns numbered lines into text, with None where a document ends."""

import html
import re
from collections.abc import Callable, Iterator

from albert_tpu.text.languages import UNSPACED
from albert_tpu.text.lines import FRAGMENT_CHARACTERS, Lines, clean

Passages = Iterator[str | None]

WIKI_DOCUMENT = re.compile(r"<doc [^>]*?\bid=")
WIKITEXT_HEADING = re.compile(r" ((?:= )+)[^=\n]+(?:= )*= ?$")
_WIKI_TITLE = re.compile(r'\btitle="(.*)"')
_WIKITEXT_JOINER = re.compile(" @([-,.])@ ")
_TAG = re.compile(r"</?[a-zA-Z][a-zA-Z0-9]*(?:[\s/][^<>]{0,1000})?>")
_BLOCK_TAG = re.compile(r"</?(?:p|br|div|li|tr|h[1-6])\b[^<>]{0,1000}>")
# Only with the semicolon: html.unescape alone would also change "?a=1&copy=2".
_ENTITY = re.compile(r"&#?\w{1,10};")
_BLANK_LINES_BETWEEN_CHAPTERS = 3


def without_markup(text: str) -> str:
    return _unescape(_TAG.sub("", _BLOCK_TAG.sub("\n", text)))


def _unescape(text: str) -> str:
    return clean(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text))


def _blank_line_documents(lines: Lines) -> Passages:
    previous = 0
    for number, line in lines:
        if text := line.strip():
            yield text
            previous = number
        elif number != previous:
            yield None


def _line_documents(lines: Lines) -> Passages:
    for _, line in lines:
        yield line.strip()
        if line.endswith("\n"):
            yield None


def _wrapped(lines: Lines) -> Passages:
    paragraph: list[str] = []
    length = blanks = 0
    for _, line in lines:
        if text := line.strip():
            # Scripts without spaces are wrapped in mid-word.
            if paragraph and (text[0] < "\u0e00" or not UNSPACED.match(text)):
                paragraph.append(" ")
            paragraph.append(text)
            length += len(text)
            blanks = 0
            if length < FRAGMENT_CHARACTERS:
                continue
        else:
            blanks += 1
        yield "".join(paragraph)
        paragraph, length = [], 0
        if blanks == _BLANK_LINES_BETWEEN_CHAPTERS:
            yield None
    yield "".join(paragraph)


def _wikiextractor(lines: Lines) -> Passages:
    title = None
    for _, line in lines:
        text = line.strip()
        if text.startswith(("<doc ", "</doc>")):
            named = _WIKI_TITLE.search(text[:1000])
            title = _unescape(named[1]) if named else None
            yield None
        elif text:
            if "&" in text or "<" in text:
                text = _TAG.sub(" ", _unescape(text)).strip()
            # Without its title line, a redirect or an empty page leaves no document.
            if text != title:
                yield text
            title = None


def _wikitext(lines: Lines) -> Passages:
    for _, line in lines:
        heading = WIKITEXT_HEADING.match(line)
        if not heading:
            yield _WIKITEXT_JOINER.sub(r"\1", line).strip()
        elif heading[1] == "= ":
            yield None


READERS: dict[str, Callable[[Lines], Passages]] = {
    "sentences": _blank_line_documents,
    "paragraphs": _blank_line_documents,
    "documents": _line_documents,
    "wrapped": _wrapped,
    "wikiextractor": _wikiextractor,
    "wikitext": _wikitext,
}

"""The files that --input_file names, as rows of words with their phonemes."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.progress import log
from albert_tpu.text import detection, lines, tables
from albert_tpu.text.compression import OnBytes
from albert_tpu.text.corpus import Corpus, CorpusSettings
from albert_tpu.text.file_order import in_content_order
from albert_tpu.text.paths import find_files
from albert_tpu.text.phonemes.espeak import Espeak

_FORM = 'Write each row as {"words": ["a", "cat"], "phonemes": ["ɐ", "kˈæt"]}'
_LINES_TO_RECOGNISE = 20


class Row(NamedTuple):
    words: list[str]
    phonemes: list[str]


class PhonemeCorpus:
    """Either all files are JSON Lines with the two lists, or all are text for espeak-ng."""

    def __init__(self, settings: CorpusSettings) -> None:
        self._settings, self._skipped_lines = settings, 0
        self._text: tuple[Corpus, Espeak] | None = None
        self.paths = find_files(settings.input_file)
        self.total_bytes = sum(map(files.size, self.paths))
        kinds = {self._has_lists(path): path for path in self.paths}
        if True in kinds and False in kinds:
            raise Refused(
                f"{kinds[True]} has `words` and `phonemes`, but {kinds[False]} doesn't. Phonemes "
                "from two sources seldom agree: name files of one kind."
            )
        self.is_raw_text = True not in kinds

    def rows(self, on_bytes: OnBytes = None) -> Iterator[Row]:
        """Files come in an order set by their content."""
        return self._pronounced(on_bytes) if self.is_raw_text else self._listed(on_bytes)

    def _pronounced(self, on_bytes: OnBytes) -> Iterator[Row]:
        if not self._text:
            self._text = Corpus(self._settings), Espeak(self._settings.language)
            log.info("Phonemes: from espeak-ng's voice %s.", self._text[1].voice)
        corpus, espeak = self._text
        for document in corpus.documents(on_bytes):
            words = espeak.words_in("\n".join(document.lines))
            yield Row(words, espeak.pronounce(words))

    def _listed(self, on_bytes: OnBytes) -> Iterator[Row]:
        def as_text(path: str) -> Iterator[str]:
            return map(ascii, self._rows_of(path, lines.BadLines(self._settings.skip_bad_lines)))

        starts = {p: hashlib.sha256(next(as_text(p), "").encode()).digest() for p in self.paths}
        bad_lines = lines.BadLines(self._settings.skip_bad_lines)
        for path in in_content_order(starts, as_text):
            yield from self._rows_of(path, bad_lines, on_bytes)
        if bad_lines.count != self._skipped_lines:
            log.warning(f"Bad lines skipped: {bad_lines.count:,}. The first: {bad_lines.first}.")
        self._skipped_lines = bad_lines.count

    def _lines(self, path: str, bad_lines: lines.BadLines, on_bytes: OnBytes = None) -> lines.Lines:
        return lines.read_lines(path, self._settings.input_encoding, bad_lines, on_bytes)

    def _has_lists(self, path: str) -> bool | None:
        """None for a blank file."""
        if self._settings.text_column or self._settings.input_format not in ("auto", "jsonl"):
            return False
        lenient = lines.BadLines(True)
        filled = (line for line in self._lines(path, lenient) if line[1].strip())
        first_lines = list(itertools.islice(filled, _LINES_TO_RECOGNISE))
        objects = (line for line in first_lines if detection.JSON_START.match(line[1]))
        for _, row in tables.json_objects(objects, path, lenient):
            has_text = tables.find_column(list(row), None) is not None
            if _value(row, "phonemes") is not None or (_value(row, "words") and not has_text):
                return True
        return False if first_lines or lenient.count else None

    def _rows_of(
        self, path: str, bad_lines: lines.BadLines, on_bytes: OnBytes = None
    ) -> Iterator[Row]:
        numbered = self._lines(path, bad_lines, on_bytes)
        for number, row in tables.json_objects(numbered, path, bad_lines):
            words, phonemes = _words(row), _value(row, "phonemes")
            if not _are_strings(words) or not _are_strings(phonemes):
                name = "phonemes" if _are_strings(words) else "words"
                bad_lines.report(path, number, f"has no list of strings under {name!r}", _FORM)
            elif len(words) != len(phonemes):
                problem = f"has {len(words):,} words but {len(phonemes):,} entries of phonemes"
                bad_lines.report(path, number, problem, "Give each word one string")
            else:
                yield Row(words, phonemes)


def _value(row: dict[str, Any], name: str) -> Any:
    column = tables.find_column(list(row), name)
    return None if column is None else list(row.values())[column]


def _words(row: dict[str, Any]) -> Any:
    """PL-BERT's own rows have numbers that stand for the words."""
    words, numbers = _value(row, "words"), _value(row, "input_ids")
    if words is None and isinstance(numbers, list) and set(map(type, numbers)) <= {int}:
        return list(map(str, numbers))
    return words


def _are_strings(value: Any) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {str}

"""Makes sure that a run's records, flags and checkpoints all mean the same vocabulary."""

import dataclasses
from collections.abc import Iterator, Sequence

from albert_tpu.data.manifest import VocabularyInfo
from albert_tpu.data.record_set import RecordSet
from albert_tpu.errors import Refused
from albert_tpu.model.formats.stored_vocabulary import vocabulary_in
from albert_tpu.model.pretrained import Pretrained
from albert_tpu.text.stored_choices import Choices, choices_beside, choices_of
from albert_tpu.text.terms import extends
from albert_tpu.text.tokenizer import VocabularyChoice, read_vocabulary, with_choices
from albert_tpu.text.vocabulary import Tokenizer


@dataclasses.dataclass(frozen=True)
class RunVocabulary:
    info: VocabularyInfo
    # Where it was found, for messages.
    origin: str
    # None if only a manifest tells of it.
    tokenizer: Tokenizer | None


def find_vocabulary(
    choice: VocabularyChoice,
    record_sets: Sequence[RecordSet],
    start: Pretrained | None,
    folder: str,
) -> RunVocabulary | None:
    """None if nothing names one, as with the original's records and command line."""
    mentions = list(_mentions(choice, record_sets, folder))
    if start and (path := start.own_vocabulary_file):
        own = read_vocabulary(path)
        if not any(each.tokenizer and extends(each.tokenizer, own) for each in mentions):
            mentions.append(_described(own, path))
    if not mentions:
        return None
    first = mentions[0]
    for other in mentions:
        if other.info.fingerprint != first.info.fingerprint:
            raise Refused(
                f"The records were built with another vocabulary: {first.origin} "
                f"({first.info.size} pieces) is not {other.origin} ({other.info.size} pieces), so "
                "their ids mean other pieces. Use the vocabulary that the records were made with, "
                "or make them again."
            )
    stored = next((records.vocabulary for records in record_sets if records.vocabulary), None)
    file = next((mention for mention in mentions if mention.tokenizer), first)
    if not stored:
        return _described(_without_manifest(file, choice, start), file.origin)
    _check_casing(stored, choices_of(choice), "This run is given", "leave the flag out")
    if start and file.tokenizer:
        theirs = start.own_tokenizer or start.tokenizer_from(file.tokenizer, file.origin, {})
        remedy = "give their value here too, if the model is to change over"
        _check_casing(stored, choices_of(theirs), f"{start.name} takes text with", remedy)
    tokenizer = file.tokenizer and with_choices(file.tokenizer, file.origin, choices_of(stored))
    return RunVocabulary(stored, file.origin, tokenizer)


def _mentions(
    choice: VocabularyChoice, record_sets: Sequence[RecordSet], folder: str
) -> Iterator[RunVocabulary]:
    for records in record_sets:
        if info := records.vocabulary:
            yield RunVocabulary(info, f"the vocabulary of {records.sources[0].path}", None)
            if copy := records.vocabulary_path:
                yield _described(read_vocabulary(copy), copy)
    for path in filter(None, (choice.path, vocabulary_in(folder))):
        yield _described(read_vocabulary(path), path)


def _without_manifest(
    file: RunVocabulary, choice: VocabularyChoice, start: Pretrained | None
) -> Tokenizer:
    """The run stores these choices for every later command, so they must be no guess."""
    assert file.tokenizer
    choices = choices_beside(file.origin, file.tokenizer, choices_of(choice))
    if start:
        return start.tokenizer_from(file.tokenizer, file.origin, choices)
    return with_choices(file.tokenizer, file.origin, choices, already_used_for="the records")


def _check_casing(stored: VocabularyInfo, wanted: Choices, subject: str, remedy: str) -> None:
    for flag, value in wanted.items():
        if value != getattr(stored, flag):
            raise Refused(
                f"{subject} --{flag}={str(value).lower()}, but the records were made with "
                f"--{flag}={str(not value).lower()}. Make them again, or {remedy}."
            )


def _described(tokenizer: Tokenizer, path: str) -> RunVocabulary:
    return RunVocabulary(VocabularyInfo.of(tokenizer, tokenizer.file_name), path, tokenizer)

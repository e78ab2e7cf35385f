"""Makes sure that a run's records, flags and checkpoints all mean the same vocabulary."""

import dataclasses
from collections.abc import Iterator, Sequence

from albert_tpu.data.manifest import VocabularyInfo
from albert_tpu.data.record_set import RecordSet
from albert_tpu.errors import Refused
from albert_tpu.model.checkpoint import saved_steps
from albert_tpu.model.pretrained import Pretrained
from albert_tpu.progress import log
from albert_tpu.text.beside_weights import check_is_not_replaced, check_without_own, vocabulary_in
from albert_tpu.text.stored_choices import Choices, choices_beside, choices_of
from albert_tpu.text.tokenizer import VocabularyChoice, read_vocabulary, with_choices
from albert_tpu.text.vocabulary import Tokenizer
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.pretraining.continued_vocabulary import refuse_phonemes


@dataclasses.dataclass(frozen=True)
class RunVocabulary:
    info: VocabularyInfo
    # Where it was found, for messages.
    origin: str
    # None if only a manifest tells of it.
    tokenizer: Tokenizer | None
    # Whether --init_checkpoint has another, and must be carried over to this one.
    is_new: bool = False


def find_vocabulary(
    choice: VocabularyChoice,
    record_sets: Sequence[RecordSet],
    start: Pretrained | None,
    folder: str,
) -> RunVocabulary | None:
    """None if nothing names one, as with the original's records and command line."""
    mentions = list(_mentions(choice, record_sets, folder))
    if start and (own := start.own_pieces) and not any(each.tokenizer for each in mentions):
        if mentions and mentions[0].info.fingerprint != own.fingerprint:
            raise Refused(
                f"The records were built with another vocabulary than that of {start.name}, and it "
                "doesn't lie beside them. Name it with --spm_model_file or --vocab_file."
            )
        mentions.append(_described(own, start.own_vocabulary_file or start.name))
    _check_agreement(mentions, folder)
    _check_against_weights(mentions, start, folder)
    if not choice.path and (start or saved_steps(folder)):
        _warn_of_unlabelled(record_sets, folder)
    if not mentions:
        return None
    stored = next((records.vocabulary for records in record_sets if records.vocabulary), None)
    file = next((mention for mention in mentions if mention.tokenizer), mentions[0])
    is_new = bool(start and file.tokenizer and start.is_new_vocabulary(file.tokenizer))
    if start and is_new:
        refuse_phonemes(start)
    # A new vocabulary brings its own casing.
    kept = None if is_new else start
    if not stored:
        tokenizer = _without_manifest(file, choice, kept)
        return dataclasses.replace(_described(tokenizer, file.origin), is_new=is_new)
    _check_casing(stored, choices_of(choice), "This run is given", "leave the flag out")
    if kept and file.tokenizer:
        theirs = kept.own_tokenizer or kept.tokenizer_from(file.tokenizer, file.origin, {})
        remedy = "give their value here too, if the model is to change over"
        _check_casing(stored, choices_of(theirs), f"{kept.name} takes text with", remedy)
    as_stored = file.tokenizer and with_choices(file.tokenizer, file.origin, choices_of(stored))
    return RunVocabulary(stored, file.origin, as_stored, is_new)


def _check_agreement(mentions: Sequence[RunVocabulary], folder: str) -> None:
    for other in mentions[1:]:
        if other.info.fingerprint == (first := mentions[0]).info.fingerprint:
            continue
        remedy = "Use the vocabulary that the records were made with, or make them again."
        if other.origin == vocabulary_in(folder) and saved_steps(folder):
            remedy = (
                "Make them again with the run's own, or to carry the run over to theirs, name it "
                "as --init_checkpoint with a new --output_dir."
            )
        raise Refused(
            f"The records were built with another vocabulary: {first.origin} "
            f"({first.info.size} pieces) is not {other.origin} ({other.info.size} pieces), so "
            f"their ids mean other pieces. {remedy}"
        )


def _check_against_weights(
    mentions: Sequence[RunVocabulary], start: Pretrained | None, folder: str
) -> None:
    """What is left to check once the file beside the weights, if any, has been compared."""
    if not mentions:
        return
    info, origin = mentions[0].info, mentions[0].origin
    if start and not start.own_pieces:
        start.check_has_rows_for(info.size)
        check_without_own(start.name, start.folder, info.fingerprint, origin)
    elif not start and saved_steps(folder):
        if path := vocabulary_in(folder):
            check_is_not_replaced(path, read_vocabulary(path))
        else:
            check_without_own(f"the run in {folder}", folder, info.fingerprint, origin)


def _warn_of_unlabelled(record_sets: Sequence[RecordSet], folder: str) -> None:
    """A run that goes on with the records that it had needs no warning about them."""
    had = earlier_recipe(folder).get("records")
    files = (file for each in record_sets if each.fingerprint != had for file in each.files)
    if unlabelled := next((file for file in files if not file.source), None):
        log.warning(
            f"{unlabelled.path} has no manifest, so nothing shows that it was made with the "
            "model's vocabulary. Its ids are taken to be the model's. To have that checked, name "
            "the records' vocabulary with --spm_model_file or --vocab_file."
        )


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

"""`manifest.json`: what a set of records holds, and how to find any record in it."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.text.vocabulary import Tokenizer

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
# Lies in a records folder until it is finished, and is then removed: no user's folder is named so.
WORK_FOLDER = ".albert_tpu_work"
# Training reads runs of this many records from their byte offsets, so it can start anywhere.
RECORDS_PER_BLOCK = 256


@dataclasses.dataclass(frozen=True)
class Shard:
    """One TFRecord file."""

    name: str
    records: int
    bytes: int
    # Where records 0, RECORDS_PER_BLOCK, 2 * RECORDS_PER_BLOCK, ... start.
    block_offsets: list[int]


@dataclasses.dataclass(frozen=True)
class VocabularyInfo:
    """The vocabulary that the records were made with, and how it was used."""

    # The copy beside the records; None where there is none.
    file: str | None
    fingerprint: str
    size: int
    # The ids of "pad", "unk", "cls", "sep" and "mask".
    special_ids: dict[str, int]
    do_lower_case: bool
    keep_accents: bool

    @classmethod
    def of(cls, tokenizer: Tokenizer, file: str | None) -> "VocabularyInfo":
        return cls(
            file=file,
            fingerprint=tokenizer.fingerprint,
            size=tokenizer.vocab_size,
            special_ids=dataclasses.asdict(tokenizer.special),
            do_lower_case=tokenizer.do_lower_case,
            keep_accents=tokenizer.keep_accents,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Listing:
    """What the manifests of text and of phonemes both have."""

    # The flags that decide the records' content, by name.
    settings: Mapping[str, Any]
    train: list[Shard]
    eval: list[Shard]
    statistics: Mapping[str, Any]


ListingT = TypeVar("ListingT", bound=Listing)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest(Listing):
    masking: Literal["static", "dynamic"]
    sentence_task: Literal["order", "next", "none"]
    max_seq_length: int
    # The width of the target features, which permutation makes twice the flag's value.
    max_predictions_per_seq: int
    vocabulary: VocabularyInfo
    # How often each id occurs in the training text, before masking and without special tokens.
    token_counts: list[int]
    # The "fingerprint" of the text as read, whatever its files, and its "language".
    text: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def hidden_beside(record_file: str, ending: str) -> str:
    """A path for what goes with a file named by --output_file, out of reach of `name*`."""
    folder, name = os.path.split(record_file)
    return os.path.join(folder, f".{name}.{ending.lstrip('.')}")


def write_manifest(path: str, manifest: Listing) -> None:
    files.write_json(path, {"format_version": FORMAT_VERSION, **dataclasses.asdict(manifest)})


def read_manifest(path: str) -> Manifest:
    return read_listing(path, Manifest)


def read_listing(path: str, kind: type[ListingT]) -> ListingT:
    content = files.read_versioned_json(path, FORMAT_VERSION)
    try:
        fields = {field.name: content[field.name] for field in dataclasses.fields(kind)}
        for split in ("train", "eval"):
            fields[split] = [Shard(**shard) for shard in fields[split]]
        if "vocabulary" in fields:
            fields["vocabulary"] = VocabularyInfo(**fields["vocabulary"])
    except (KeyError, TypeError) as error:
        raise Refused(
            f"{path} is damaged ({error}). Restore it, or remove it with its records and make "
            "them again."
        ) from None
    return kind(**fields)

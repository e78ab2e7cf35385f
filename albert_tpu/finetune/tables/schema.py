"""What the user says about a table, and what a model remembers of the one it learned from."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from albert_tpu.errors import Refused
from albert_tpu.options import Settings, option
from albert_tpu.text.lines import ENCODING_HELP, check_encoding


@dataclasses.dataclass(frozen=True, kw_only=True)
class ColumnChoice(Settings):
    text_column: str | None = option(
        None, help="The name of the column with the text, or its number from 1. Inferred if unset."
    )
    pair_column: str | None = option(
        None, help="The column with the second text. Inferred unless --text_column is given."
    )
    label_column: str | None = option(None, help="The column with the label. Inferred if unset.")
    regression: bool | None = option(
        None, help="Whether the labels are quantities and not classes. Inferred if unset."
    )
    header: bool | None = option(
        None, help="Whether a row names the table's columns. Inferred if unset."
    )
    sheet: str | None = option(None, help="The sheet to read, of a workbook with several tables.")
    input_encoding: str | None = option(None, help=ENCODING_HELP)
    skip_bad_lines: bool = option(
        False, help="Count and skip rows that can't be used, instead of refusing the file."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_encoding(self.input_encoding)


@dataclasses.dataclass(frozen=True)
class Schema:
    # Empty for regression.
    labels: tuple[str, ...]
    # None if unknown: a file then decides for itself.
    has_pairs: bool | None
    # Names, or numbers from 1 if the table had no header.
    text_column: str | None = None
    pair_column: str | None = None
    label_column: str | None = None
    # How many columns a table without a header had. The numbers hold only for one as wide.
    width: int | None = None

    @classmethod
    def for_model(cls, labels: Sequence[str], has_pairs: bool | None = None) -> "Schema":
        """For a model that wasn't trained on a table."""
        return cls(tuple(labels), has_pairs)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"labels": list(self.labels)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Schema":
        try:
            values = {field.name: stored[field.name] for field in dataclasses.fields(cls)}
            values["labels"] = tuple(values["labels"])
            return cls(**values)
        except (KeyError, TypeError):
            raise Refused(
                "The model's record of its table's columns is incomplete. Restore it from a copy "
                "of the run."
            ) from None

"""Fields of settings classes. Each is declared once and becomes a flag of the same name."""

import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from albert_tpu.errors import Faults

SettingsT = TypeVar("SettingsT", bound="Settings")


def option(
    default: Any = dataclasses.MISSING,
    *,
    help: str,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
) -> Any:
    """A dataclass field with its help text and allowed range. Without a default it is required."""
    limits = {"at_least": at_least, "above": above, "at_most": at_most}
    return dataclasses.field(default=default, metadata={"help": help, **limits})


def allowed_values(annotation: Any) -> tuple[list[type], list[str]]:
    """Splits an annotation such as `float | Literal["auto"] | None` into types and fixed words."""
    if typing.get_origin(annotation) is Literal:
        return [], list(typing.get_args(annotation))
    members = [allowed_values(member) for member in typing.get_args(annotation)]
    if not members:
        return [annotation], []
    return [t for types, _ in members for t in types], [w for _, words in members for w in words]


_annotations_of: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of the settings classes: refuses values outside the declared ranges and choices."""

    def __post_init__(self) -> None:
        faults = Faults()
        annotations = _annotations_of(type(self))
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if requirement := _broken_requirement(value, annotations[field.name], field.metadata):
                faults.add(f"--{field.name} is {value!r}, but must be {requirement}.")
        faults.refuse_if_any()

    @classmethod
    def pick(cls: type[SettingsT], values: Mapping[str, Any]) -> SettingsT:
        """Takes its own fields from `values`, and leaves the rest."""
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in values.items() if name in names})


def _broken_requirement(value: Any, annotation: Any, limits: Mapping[str, Any]) -> str:
    types, words = allowed_values(annotation)
    if isinstance(value, str) and words and value not in words:
        numbers = ["a number"] if float in types or int in types else []
        return " or ".join([*numbers, *words])
    if isinstance(value, int | float):
        if not math.isfinite(value):
            return "a finite number"
        if limits.get("at_least") is not None and value < limits["at_least"]:
            return f"at least {limits['at_least']}"
        if limits.get("above") is not None and value <= limits["above"]:
            return f"above {limits['above']}"
        if limits.get("at_most") is not None and value > limits["at_most"]:
            return f"at most {limits['at_most']}"
    return ""

"""The model card: what the model is, how to use it, how it was made and how it was checked."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from albert_tpu.export.source import Source
from albert_tpu.model.weights import count_parameters


@dataclasses.dataclass(frozen=True)
class Contents:
    """What the writer of a format has to say."""

    form: str
    checks: Sequence[str]
    # Python that runs in the export's folder, by heading.
    examples: Mapping[str, str]
    notes: Sequence[str] = ()


def card(source: Source, contents: Contents) -> str:
    history, head = source.history, source.head
    parameters = count_parameters({name: array.shape for name, array in source.weights.items()})
    origin = _as_code(os.path.basename(source.pretrained.name.rstrip("/")))
    step = f", at step {history.step:,}" if history.step else ""
    task = {"kind": head.kind, "labels": head.labels, "length": head.max_seq_length} if head else {}
    parts = [
        f"# {'Fine-tuned' if head else 'Pretrained'} ALBERT as {contents.form}",
        f"{parameters:,} parameters, exported by albert-tpu from {origin}{step}.",
        *_credit(history.recipe),
        *map(_as_text, [*source.omissions, *contents.notes]),
        "Run the examples in this folder.",
        *(
            f"## {title}\n\n```python\n{code.strip()}\n```"
            for title, code in contents.examples.items()
        ),
        *([_table("Task", task)] if head else []),
        _table("Scores", history.scores),
        _table("Recipe", history.recipe),
        _table("Data", history.data),
        _table("Model", source.config.as_json()),
        "## Checks",
        "\n".join(f"- {sentence}" for sentence in contents.checks),
    ]
    return "\n\n".join(parts) + "\n"


def _credit(recipe: Mapping[str, Any]) -> list[str]:
    if not (origin := recipe.get("init_checkpoint")):
        return []
    how = ", carried over to a new vocabulary" if recipe.get("new_vocab") else ""
    return [f"Its training started from {_as_code(origin)}{how}. See that model for its licence."]


def _table(title: str, facts: Mapping[str, Any]) -> str:
    rows = [
        f"| {_as_code(name)} | {_as_code(_shown(value))} |"
        for name, value in _flat(facts).items()
        if value not in (None, ())
    ]
    lines = ["| Name | Value |", "|---|---|", *rows] if rows else ["Not recorded by the source."]
    return f"## {title}\n\n" + "\n".join(lines)


def _flat(facts: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in facts.items():
        is_group = isinstance(value, dict)
        flat |= {f"{name}.{k}": v for k, v in value.items()} if is_group else {name: value}
    return flat


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _as_code(text: str) -> str:
    """A code span that nothing in `text` can end, in a table or outside."""
    text = " ".join(text.split()).replace("|", "\\|")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _as_text(sentence: str) -> str:
    """These may quote the names of a file's tensors."""
    return re.sub(r"([<\[`\\])", r"\\\1", " ".join(sentence.split()))

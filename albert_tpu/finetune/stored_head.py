"""Tells what a stored model was fine-tuned to predict, and which output is which label."""

import dataclasses

from albert_tpu.errors import Refused
from albert_tpu.finetune.head import BEAM_NULL_KERNEL, Head, Kind, head_in
from albert_tpu.model import weights as names
from albert_tpu.model.pretrained import Pretrained
from albert_tpu.progress import log

# The end of the name of transformers' class for each kind of head.
ARCHITECTURES: dict[Kind, str] = {
    "classification": "ForSequenceClassification",
    "regression": "ForSequenceClassification",
    "tagging": "ForTokenClassification",
    "choice": "ForMultipleChoice",
    "span": "ForQuestionAnswering",
}


def head_of(pretrained: Pretrained) -> Head | None:
    """None if there is no such head, or nothing tells what it is for."""
    saved = head_in(pretrained.folder)
    if saved and not pretrained.transformers_config:
        return saved
    # transformers and its users change the weights and config.json, and know nothing of task.json.
    found = _head_of_weights(pretrained)
    if saved and found and saved.kind == found.kind:
        return dataclasses.replace(saved, labels=found.labels)
    return found


def _head_of_weights(pretrained: Pretrained) -> Head | None:
    shapes, described = pretrained.shapes, pretrained.transformers_config
    outputs = (shapes.get(names.CLASSIFIER_WEIGHTS) or (0,))[0]
    kind: Kind | None = None
    if names.SPAN_WEIGHTS in shapes:
        kind = "span"
    elif BEAM_NULL_KERNEL in shapes:
        kind = "span_beam"
    elif outputs and described:
        kind = _kind_in_transformers(pretrained, outputs)
    # In the original, one output may be a score or a choice.
    elif outputs > 1:
        kind = "classification"
    if kind is None:
        return None
    return Head(
        kind=kind,
        max_seq_length=pretrained.config.max_position_embeddings,
        labels=_labels(pretrained, outputs) if kind in ("classification", "tagging") else (),
    )


def _kind_in_transformers(pretrained: Pretrained, outputs: int) -> Kind | None:
    classes = str(pretrained.transformers_config.get("architectures"))
    kind = next((kind for kind, ending in ARCHITECTURES.items() if ending in classes), None)
    if kind != "classification":
        return kind
    problem = pretrained.transformers_config.get("problem_type")
    if problem == "multi_label_classification" or (problem == "regression" and outputs > 1):
        raise Refused(
            f"{pretrained.name} has a head for {problem} with {outputs} outputs, and ours give one "
            "class or one score. Use it in transformers."
        )
    return "regression" if outputs == 1 else kind


def _labels(pretrained: Pretrained, count: int) -> tuple[str, ...]:
    """Where the names aren't stored, a label is its number."""
    by_number, by_name = (_label_map(pretrained, key) for key in ("id2label", "label2id"))
    inverse = {number: name for name, number in by_name.items()}
    labels = tuple(by_number.get(n) or inverse.get(n) or n for n in map(str, range(count)))
    for number, label in enumerate(labels):
        if by_name.get(label, str(number)) != str(number) and labels.count(label) == 1:
            raise Refused(
                f"The config of {pretrained.name} gives {label!r} the number {number} in id2label "
                f"and {by_name[label]} in label2id. Make them agree."
            )
    return labels


def _label_map(pretrained: Pretrained, key: str) -> dict[str, str]:
    stored = pretrained.transformers_config.get(key)
    return {k: str(v) for k, v in stored.items()} if isinstance(stored, dict) else {}


def order_by_name(stored: Head, wanted: Head) -> list[int] | None:
    """The stored head's output for each wanted label, if it is for the same ones."""
    theirs, ours = stored.labels, wanted.labels
    if sorted(theirs) != sorted(ours):
        theirs, ours = (tuple(map(str.lower, labels)) for labels in (theirs, ours))
    is_same = stored.kind == wanted.kind and sorted(theirs) == sorted(ours)
    return list(map(theirs.index, ours)) if is_same else None


def check_order_by_number(model: Pretrained, stored: Head, wanted: Head) -> None:
    """Labels of other names can be matched only where both sides number them alike."""
    if stored.kind == wanted.kind and _are_numbers(stored.labels):
        # The original and transformers' examples number MNLI's labels differently.
        if model.transformers_config and len(wanted.labels) > 2 and not _are_numbers(wanted.labels):
            raise Refused(
                f"{model.name} doesn't say which output is which of {', '.join(wanted.labels)}. "
                "Name them under id2label in a copy of its config.json."
            )
    # Our own runs number a table's labels by the alphabet, which means nothing.
    elif (
        stored.kind != wanted.kind or not _are_numbers(wanted.labels) or "schema" in stored.reading
    ):
        raise Refused(
            f"{model.name} was trained for {stored}, and this is {wanted}. Add --do_train, or give "
            "a table with the model's labels as --eval_file."
        )
    pairs = zip(stored.labels, wanted.labels, strict=False)
    if renamed := [f"{own} as {other}" for own, other in pairs if own != other]:
        log.info("The model's labels are read by their numbers: %s.", ", ".join(renamed))


def _are_numbers(labels: tuple[str, ...]) -> bool:
    return all(label.removeprefix("LABEL_").isdigit() for label in labels)

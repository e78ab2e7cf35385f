"""Works out what --init_checkpoint names."""

import dataclasses
import os
import re

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.model import checkpoint
from albert_tpu.model.formats import TASK_NAME, hub
from albert_tpu.model.formats.safetensors_files import (
    SHARD_INDEX_NAME,
    WEIGHTS_NAME,
    no_safetensors,
)
from albert_tpu.model.formats.transformers_config import CONFIG_NAME

_UNREAD_WEIGHTS = re.compile(r".*\.(bin|pt|pth|pkl|h5|msgpack)")
_ARCHIVE = re.compile(r".*\.(tar|gz|tgz|zip)")


@dataclasses.dataclass(frozen=True)
class Location:
    # For messages.
    name: str
    # Where the config and the vocabulary lie.
    folder: str
    # None for a transformers folder.
    prefix: str | None


def locate(given: str) -> Location:
    if not given.strip():
        raise Refused(
            "--init_checkpoint is empty. Name a run folder or a checkpoint, or leave the flag out "
            "to start from random weights."
        )
    if re.match(r"https?://", given):
        raise Refused(f"--init_checkpoint={given} is a web address. {_remedy_for_address(given)}")
    if name := hub.hub_name(given):
        return Location(name, hub.download(name), None)
    path = os.path.expanduser(given)
    if os.path.basename(path) in (CONFIG_NAME, WEIGHTS_NAME, SHARD_INDEX_NAME, "saved_model.pb"):
        path = os.path.dirname(path) or "."
    present = set(files.list_dir(path))
    if {TASK_NAME, f"{checkpoint.BEST_NAME}.index"} <= present:
        path = os.path.join(path, checkpoint.BEST_NAME)
    if prefix := checkpoint.checkpoint_at(path):
        return Location(prefix, _folder_beside(prefix), prefix)
    if present & {WEIGHTS_NAME, SHARD_INDEX_NAME} and CONFIG_NAME in present:
        return Location(path, path, None)
    for module in (path, os.path.join(path, "encoder")):
        if prefix := checkpoint.checkpoint_at(os.path.join(module, "variables", "variables")):
            return Location(module, _folder_beside(prefix), prefix)
    raise _not_a_model(given, path, present)


def name_meant_by(given: str) -> str:
    """Its location's name, with no download. What names no model stands for itself."""
    try:
        return hub.hub_name(given) or locate(given).name
    except Refused:
        return given


def _folder_beside(prefix: str) -> str:
    folder, name = os.path.split(prefix)
    module, inner = os.path.split(folder)
    return os.path.join(module, "assets") if inner == name == "variables" else folder or "."


def _remedy_for_address(address: str) -> str:
    if page := re.match(r"https?://(?:huggingface\.co|hf\.co)/([^/]+/[^/?#]+)", address):
        return f"Write --init_checkpoint={page[1]}."
    return (
        "Download and unpack the model, and name its folder. For a TF Hub handle, "
        "tensorflow_hub.resolve(HANDLE) does that."
    )


def _not_a_model(given: str, path: str, present: set[str]) -> Refused:
    flag = f"--init_checkpoint={given}"
    is_file = files.exists(path) and not files.is_dir(path)
    if is_file and _ARCHIVE.fullmatch(path):
        return Refused(f"{flag} is an archive. Unpack it, and name the folder.")
    if any(name.endswith(".tflite") for name in ([path] if is_file else present)):
        return Refused(
            f"{flag} is a TFLite export, which only LiteRT runs. Name the model that it was made "
            "from."
        )
    if WEIGHTS_NAME in present:
        return Refused(f"{flag} has no {CONFIG_NAME} beside {WEIGHTS_NAME}. Copy that too.")
    if any(map(_UNREAD_WEIGHTS.fullmatch, [path] if is_file else present)):
        return no_safetensors(flag)
    folder = path if files.is_dir(path) else os.path.dirname(path)
    if prefixes := checkpoint.prefixes_in(folder):
        remedy = f"Name one of {', '.join(prefixes[:8])} in {folder or '.'}, or a run folder."
    elif hub.has_hub_form(given) and not files.exists(path):
        remedy = f"Correct the path, or write {hub.PREFIX}{given} for the Hugging Face Hub's model."
    else:
        remedy = (
            "Name a run folder, a checkpoint, a transformers folder, a SavedModel, or a Hugging "
            "Face model as OWNER/MODEL."
        )
    return Refused(f"{flag} is not a checkpoint. {remedy}")

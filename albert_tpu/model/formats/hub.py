"""Fetches a model from the Hugging Face Hub into its usual cache."""

import os
import re

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.model.formats import TASK_NAME
from albert_tpu.model.formats.safetensors_files import no_safetensors

PREFIX = "hf://"
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,95}/(?!.*\.ckpt)\w[\w.-]{0,95}", re.ASCII)
_WANTED = [
    *("config.json", "model.safetensors", "model.safetensors.index.json", "model-*.safetensors"),
    *("spiece.model", "vocab.txt", "tokenizer.json", "tokenizer_config.json", "vocabulary.json"),
    *("added_tokens.json", TASK_NAME),
]


def hub_name(path: str) -> str | None:
    """OWNER/MODEL is a Hub name unless it starts in a folder that exists here."""
    if path.startswith(PREFIX):
        return path.removeprefix(PREFIX)
    return path if has_hub_form(path) and not os.path.lexists(path.split("/")[0]) else None


def has_hub_form(path: str) -> bool:
    return bool(_NAME.fullmatch(path))


def download(name: str) -> str:
    """Gives the local folder. If the Hub is silent, the client takes its cache, or else retries."""
    import huggingface_hub

    # The client's errors share no base class, and differ from release to release.
    try:
        config = huggingface_hub.hf_hub_download(name, "config.json")
    except Exception as error:
        raise Refused(
            f"--init_checkpoint={name} is not a checkpoint or folder here, and {_reason(error)}. "
            "Correct the path or the name."
        ) from None
    folder = os.path.dirname(config)
    # Another kind of model is refused for its config, before its weights are fetched.
    if files.read_json(config).get("model_type") in ("albert", "bert"):
        commit = os.path.basename(folder)
        try:
            huggingface_hub.snapshot_download(name, revision=commit, allow_patterns=_WANTED)
        except Exception as error:
            raise Refused(f"{name} couldn't be fetched: {_reason(error)}. Try again.") from None
        if not any(file.endswith(".safetensors") for file in os.listdir(folder)):
            raise no_safetensors(name)
    return folder


def _reason(error: BaseException) -> str:
    for each in (error, error.__cause__):
        status = getattr(getattr(each, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(each, ValueError):
            return "the Hugging Face Hub has no such model, or it needs `hf auth login`"
    if isinstance(error, OSError) and error.strerror:
        return f"asking the Hugging Face Hub failed ({error.strerror})"
    return "the Hugging Face Hub doesn't answer"

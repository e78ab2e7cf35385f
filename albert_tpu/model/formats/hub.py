"""Fetches a model from the Hugging Face Hub into its usual cache."""

import fnmatch
import os
import re

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.model.formats import TASK_NAME
from albert_tpu.model.formats.safetensors_files import no_safetensors
from albert_tpu.progress import log

PREFIX = "hf://"
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,95}/(?!.*\.ckpt)\w[\w.-]{0,95}", re.ASCII)
_WANTED = (
    *("config.json", "model.safetensors", "model.safetensors.index.json", "model-*.safetensors"),
    *("spiece.model", "vocab.txt", "tokenizer.json", "tokenizer_config.json", "vocabulary.json"),
    *("added_tokens.json", TASK_NAME),
)
_PATIENCE_SECS, _PATIENCE_WITH_A_COPY_SECS = 60, 5


def hub_name(path: str) -> str | None:
    """OWNER/MODEL is a Hub name unless it starts in a folder that exists here."""
    if path.startswith(PREFIX):
        return path.removeprefix(PREFIX)
    return path if has_hub_form(path) and not os.path.lexists(path.split("/")[0]) else None


def has_hub_form(path: str) -> bool:
    return bool(_NAME.fullmatch(path))


def download(name: str) -> str:
    """Gives the local folder. Without a network, a copy fetched before will do."""
    import huggingface_hub as hub

    cached = has_hub_form(name) and hub.try_to_load_from_cache(name, "config.json")
    patience = _PATIENCE_WITH_A_COPY_SECS if isinstance(cached, str) else _PATIENCE_SECS
    # The client's errors share no base class, and differ from release to release.
    try:
        info = hub.model_info(name, timeout=patience)
    except Exception as error:
        if isinstance(cached, str):
            log.info("The Hugging Face Hub doesn't answer, so %s comes from its cache.", name)
            return os.path.dirname(cached)
        raise Refused(
            f"--init_checkpoint={name} is not a checkpoint or folder here, and {_reason(error)}. "
            "Correct the path or the name."
        ) from None
    listed = [file.rfilename for file in info.siblings or []]
    wanted = [file for pattern in _WANTED for file in fnmatch.filter(listed, pattern)]
    if "config.json" not in wanted or not fnmatch.filter(wanted, "*.safetensors"):
        raise no_safetensors(name)
    try:
        config = hub.hf_hub_download(name, "config.json")
        # Another kind of model is refused for its config, before its weights are fetched.
        if files.read_json(config).get("model_type") in ("albert", "bert"):
            for file in wanted:
                hub.hf_hub_download(name, file)
    except Exception as error:
        raise Refused(f"{name} couldn't be fetched: {_reason(error)}. Try again.") from None
    return os.path.dirname(config)


def _reason(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404) or isinstance(error, ValueError):
        return "the Hugging Face Hub has no such model, or it needs `hf auth login`"
    if isinstance(error, OSError) and error.strerror:
        return f"asking the Hugging Face Hub failed ({error.strerror})"
    return "the Hugging Face Hub doesn't answer"

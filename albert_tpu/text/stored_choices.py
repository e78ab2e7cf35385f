"""What the files beside a vocabulary say of its casing and accents."""

import os
from typing import Any

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.text import tokenizer_json
from albert_tpu.text.vocabulary import Tokenizer
from albert_tpu.text.word_piece import WordPieceTokenizer

FORMAT_VERSION = 1
FILE_NAME = "vocabulary.json"
# Ours and transformers', and the name in the original's published archives.
VOCABULARY_NAMES = ("spiece.model", "vocab.txt", "30k-clean.model", tokenizer_json.FILE_NAME)
# Our files that describe a vocabulary, and the keys under which each does.
_DESCRIPTIONS = {
    FILE_NAME: (),
    "run.json": ("facts", "vocabulary"),
    "manifest.json": ("vocabulary",),
}
_NAMES = ("do_lower_case", "keep_accents")

# By the flags' names, and only those that are known.
Choices = dict[str, bool]


def choices_of(holder: object) -> Choices:
    """Those of a tokeniser, of flags or of a manifest's vocabulary."""
    return _known({name: getattr(holder, name) for name in _NAMES})


def save_choices(folder: str, tokenizer: Tokenizer) -> None:
    content = {"fingerprint": tokenizer.fingerprint, "format_version": FORMAT_VERSION}
    files.write_json(os.path.join(folder, FILE_NAME), {**choices_of(tokenizer), **content})


def choices_beside(path: str, vocabulary: Tokenizer, given: Choices) -> Choices:
    """For the vocabulary at `path`, with those that are `given` laid over them."""
    folder, name = os.path.split(path)
    if name in VOCABULARY_NAMES:
        return choices_in(folder, vocabulary, given)
    # transformers' settings don't say which file they are for, as ours do.
    return our_choices(folder, vocabulary) | given


def choices_in(folder: str, vocabulary: Tokenizer, given: Choices) -> Choices:
    """The same for a folder whose model is known to use this vocabulary."""
    if vocabulary.has_built_in_choices:
        return given
    return (our_choices(folder, vocabulary) or _their_choices(folder, vocabulary, given)) | given


def our_choices(folder: str, vocabulary: Tokenizer) -> Choices:
    for name in _DESCRIPTIONS:
        if (described := _description(folder, name)).get("fingerprint") == vocabulary.fingerprint:
            return _known(described)
    return {}


def recorded_fingerprint(folder: str) -> str | None:
    """That of the vocabulary with which the model in a run or an export was trained."""
    noted = (_description(folder, name).get("fingerprint") for name in ("run.json", FILE_NAME))
    return next((each for each in noted if isinstance(each, str)), None)


def _description(folder: str, name: str) -> dict[str, Any]:
    try:
        described: Any = json_in(folder, name)
    except Refused:
        # Other programs write files of these names too.
        return {}
    for key in _DESCRIPTIONS[name]:
        described = isinstance(described, dict) and described.get(key)
    return described if isinstance(described, dict) else {}


def _their_choices(folder: str, vocabulary: Tokenizer, given: Choices) -> Choices:
    """Only what is written down. A class's default says nothing of how a model was trained."""
    config = json_in(folder, tokenizer_json.CONFIG_NAME)
    stated = _known(config)
    if isinstance(strip := config.get("strip_accents"), bool):
        stated["keep_accents"] = not strip
    is_bert = isinstance(vocabulary, WordPieceTokenizer)
    if is_bert and "do_lower_case" in stated:
        choices = {"keep_accents": not stated["do_lower_case"]}
    elif len(stated) < len(_NAMES):
        choices = tokenizer_json.casing_in(json_in(folder, tokenizer_json.FILE_NAME))
    else:
        choices = {}
    # BERT's stripping is part of its lower-casing, and goes when a flag overrules that.
    if is_bert and given.get("do_lower_case") is False and (choices | stated).get("do_lower_case"):
        choices.pop("keep_accents", None)
    return choices | stated


def json_in(folder: str, name: str) -> dict[str, Any]:
    path = os.path.join(folder, name)
    return files.read_json(path) if files.exists(path) else {}


def _known(content: dict[str, Any]) -> Choices:
    return {name: content[name] for name in _NAMES if isinstance(content.get(name), bool)}

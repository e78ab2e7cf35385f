"""Makes a vocabulary file from tokenizer.json, which is all that transformers 5 saves."""

import base64
import re
from typing import Any

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.text.model_proto import Piece, PieceType, unigram_model

FILE_NAME = "tokenizer.json"
CONFIG_NAME = "tokenizer_config.json"
# A key of tokenizer_config.json, which transformers keeps. train_vocab records its choices in
# this name, and tokenizer.json has no place for it.
NORMALIZER_NAME_KEY = "spm_normalizer_name"
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


def vocabulary_from_json(path: str, settings: dict[str, Any]) -> bytes:
    """The content of a vocab.txt or of a spiece.model with the same pieces."""
    content = files.read_json(path)
    try:
        model = content["model"]
        if isinstance(model["vocab"], list):
            return _sentence_pieces(content, settings.get(NORMALIZER_NAME_KEY, ""))
        if model["continuing_subword_prefix"] == "##" and "merges" not in model:
            pieces = {index: piece for piece, index in model["vocab"].items()}
            # A line that vocab.txt repeated leaves a gap. There are far fewer gaps than lines.
            count = min(max(pieces) + 1, 2 * len(pieces))
            return "".join(f"{pieces.get(i, f'[gap{i}]')}\n" for i in range(count)).encode()
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        pass
    raise Refused(
        f"{path} holds neither a WordPiece nor a unigram vocabulary. Name the model's own with "
        "--spm_model_file or --vocab_file."
    )


def _sentence_pieces(content: dict[str, Any], normalizer_name: str) -> bytes:
    model = content["model"]
    special = {token["id"] for token in content["added_tokens"] if token["special"]}

    def kind(index: int, text: str) -> PieceType:
        if index == model["unk_id"]:
            return PieceType.UNKNOWN
        if model.get("byte_fallback") and _BYTE.fullmatch(text):
            return PieceType.BYTE
        return PieceType.CONTROL if index in special else PieceType.NORMAL

    pieces = [
        Piece(text, float(score), kind(index, text))
        for index, (text, score) in enumerate(model["vocab"])
    ]
    maps = (step.get("precompiled_charsmap") for step in _normalizer_steps(content))
    return unigram_model(pieces, base64.b64decode(next(filter(None, maps), "")), normalizer_name)


def casing_in(content: dict[str, Any]) -> dict[str, bool]:
    """What the normaliser does to capitals and accents. Empty if the file doesn't say."""
    if "normalizer" not in content:
        return {}
    lowers = strips = False
    for step in _normalizer_steps(content):
        kind = step.get("type")
        lowers |= kind == "Lowercase" or bool(step.get("lowercase"))
        # Left open, BERT's stripping follows its lower-casing.
        strip = step.get("strip_accents")
        strips |= kind == "StripAccents" or bool(step.get("lowercase") if strip is None else strip)
    return {"do_lower_case": lowers, "keep_accents": not strips}


def _normalizer_steps(content: dict[str, Any]) -> list[dict[str, Any]]:
    normalizer = content["normalizer"]
    steps = normalizer.get("normalizers") if isinstance(normalizer, dict) else None
    return [s for s in (steps if isinstance(steps, list) else [normalizer]) if isinstance(s, dict)]

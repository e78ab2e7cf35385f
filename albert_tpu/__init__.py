"""Pretrain ALBERT on your own language, from raw text. See docs/compatibility.md for its API."""

import os
import typing

if typing.TYPE_CHECKING:
    from albert_tpu.export.text_model import TextModel

__all__ = ["load_model"]


def load_model(
    path: str | os.PathLike[str],
    *,
    do_lower_case: bool | None = None,
    keep_accents: bool | None = None,
) -> "TextModel":
    """Takes what --init_checkpoint takes. The model has `embed`, `fill_mask` and `score`."""
    # Imported here, so that importing the package doesn't start TensorFlow.
    from albert_tpu.export.text_model import TextModel
    from albert_tpu.model.pretrained import open_pretrained
    from albert_tpu.text.tokenizer import VocabularyChoice

    vocabulary = VocabularyChoice(do_lower_case=do_lower_case, keep_accents=keep_accents)
    return TextModel(open_pretrained(os.fspath(path), vocabulary=vocabulary))

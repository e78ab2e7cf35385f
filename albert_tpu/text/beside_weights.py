"""Which vocabulary the weights in a folder were trained with, and keeping others out of it."""

import os

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.progress import ONCE, log
from albert_tpu.text import tokenizer_json
from albert_tpu.text.stored_choices import VOCABULARY_NAMES, recorded_fingerprint
from albert_tpu.text.tokenizer import read_vocabulary
from albert_tpu.text.vocabulary import Tokenizer

_WEIGHTS_ENDINGS = (".index", ".safetensors")


def vocabulary_in(folder: str) -> str | None:
    paths = (os.path.join(folder, name) for name in VOCABULARY_NAMES)
    return next(filter(files.exists, paths), None)


def check_is_not_replaced(path: str, vocabulary: Tokenizer) -> None:
    """For the file beside some weights. Our runs and exports note which one belongs there."""
    folder, name = os.path.split(path)
    # A vocabulary that is made from tokenizer.json has the same pieces in other bytes.
    is_comparable = name != tokenizer_json.FILE_NAME
    if is_comparable and recorded_fingerprint(folder) not in (None, vocabulary.fingerprint):
        raise Refused(
            f"{path} is not the vocabulary that the weights beside it were trained with, so its "
            "ids may mean other pieces. Move it away, and put their own back."
        )


def check_without_own(model: str, folder: str, fingerprint: str, origin: str) -> None:
    """For the vocabulary from `origin`, and weights with none beside them to compare it to."""
    recorded = recorded_fingerprint(folder)
    if recorded is None:
        log.warning(
            f"No usable vocabulary lies beside {model}, so nothing shows that it was trained with "
            f"{origin}. Their ids are taken to mean the same. To have that checked, copy the "
            "model's own vocabulary beside it.",
            extra=ONCE,
        )
    elif recorded != fingerprint:
        raise Refused(
            f"The vocabulary of {model} is missing, but it was not {origin}, whose ids mean other "
            f"pieces. Copy the model's own into {folder}."
        )


def check_place_for(vocabulary: Tokenizer | None, folder: str) -> None:
    """Weights take the vocabulary beside them for their own. None is one still to be learnt."""
    if not any(name.endswith(_WEIGHTS_ENDINGS) for name in files.list_dir(folder)):
        return
    present = vocabulary_in(folder)
    theirs = read_vocabulary(present).fingerprint if present else recorded_fingerprint(folder)
    if not vocabulary or theirs not in (None, vocabulary.fingerprint):
        raise Refused(
            f"{folder} holds a model that was trained with another vocabulary. Write to another "
            "folder, or to go on with that model, name its own vocabulary."
        )

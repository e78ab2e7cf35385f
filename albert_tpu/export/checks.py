"""Compares a reloaded export with its source, before anyone else can see it."""

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.export.outputs import HUB_INPUTS, Outputs
from albert_tpu.export.preprocess_probes import probe_texts
from albert_tpu.export.source import Source
from albert_tpu.model.formats.stored_vocabulary import tokenizer_in
from albert_tpu.runtime import tf
from albert_tpu.text.tokenizer import VocabularyChoice

# Of 1 + the value. Above the rounding of a deep model's float32 sums in another order, and far
# below what a wrong weight does.
_TOLERANCE = 1e-3
_PROBES = ("In 2019, it cost 3.0, not 4.", "Schön, İZMİR 東京", "")
_PROBE_LENGTH = 24


def probe_inputs(
    source: Source, keys: tuple[str, ...] = HUB_INPUTS, length: int | None = None
) -> Outputs:
    """A padded batch, in which each probe text is paired with itself."""
    config, special = source.config, source.tokenizer.special
    length = length or min(_PROBE_LENGTH, config.max_position_embeddings)
    ids, mask, segments = np.zeros((3, len(_PROBES), length), np.int32)
    ids[:] = special.pad
    for row, text in enumerate(_PROBES):
        part = [*source.tokenizer.encode(text)[: max(length - 3, 0) // 2], special.sep]
        tokens = [special.cls, *part, *part][:length]
        ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        segments[row, 1 + len(part) : len(tokens)] = min(1, config.type_vocab_size - 1)
    return dict(zip(keys, map(tf.constant, (ids, mask, segments)), strict=True))


def difference(what: str, actual: Outputs, expected: Outputs) -> float:
    """The largest, if it is within rounding. Indices aren't compared: a tie may go either way."""
    largest = 0.0
    for name in expected:
        got, wanted = np.asarray(actual.get(name, ())), np.asarray(expected[name])
        if got.shape != wanted.shape:
            raise _mismatch(what, f"{name} of shape {list(got.shape)}, not {list(wanted.shape)}")
        if wanted.dtype.kind == "f":
            gaps = np.abs(got - wanted)
            if not np.all(gaps <= _TOLERANCE * (1 + np.abs(wanted))):
                raise _mismatch(what, f"{name} that is up to {gaps.max():.2g} from the source's")
            largest = max(largest, float(gaps.max()))
    return largest


def check_vocabulary(source: Source, folder: str) -> None:
    """For the copy of the vocabulary in `folder`."""
    copy = tokenizer_in(folder, VocabularyChoice())
    for text in probe_texts(source.tokenizer):
        if not copy or copy.encode(text) != source.tokenizer.encode(text):
            raise _mismatch("The vocabulary", f"other ids for {text[:60]!r}")


def agreement(what: str, largest: float) -> str:
    nearness = f"within {largest:.1e} of" if largest else "the same as"
    return f"{what} was reloaded, and its outputs were {nearness} the source's."


def _mismatch(what: str, evidence: str) -> Refused:
    return Refused(
        f"{what}, when reloaded, gave {evidence}, so nothing was published. Try another "
        f"checkpoint, or another TensorFlow than {tf.__version__}."
    )

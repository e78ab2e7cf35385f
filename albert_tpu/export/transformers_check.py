"""Follows texts through a transformers folder, from its tokeniser's files to its outputs."""

import os

import numpy as np
import tokenizers

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.export.id_differences import IdDifferences
from albert_tpu.export.preprocess_probes import as_pair, probe_pairs
from albert_tpu.export.transformers_tokenizer import MASK, special_tokens
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.stored_head import head_of
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.model.weights import Arrays
from albert_tpu.runtime import tf
from albert_tpu.text import tokenizer_json
from albert_tpu.text.vocabulary import Tokenizer

_PAIR = ("Schön, İZMİR 東京", "It cost 3.0 <unk> [SEP] or more.")
_CHECKED_LENGTH = 64


class LoadedTokenizer:
    """What AutoTokenizer makes of a folder, without transformers, which is no dependency."""

    def __init__(self, folder: str, ours: Tokenizer) -> None:
        settings = files.read_json(os.path.join(folder, tokenizer_json.CONFIG_NAME))
        self._gives_types = "token_type_ids" in settings.get("model_input_names", ())
        self._backend = tokenizers.Tokenizer.from_file(
            os.path.join(folder, tokenizer_json.FILE_NAME)
        )
        self._backend.add_special_tokens([settings[role] for role in special_tokens(ours)])
        self._backend.encode_special_tokens = settings.get("split_special_tokens", False)

    def encode(self, text: str) -> list[int]:
        return self._backend.encode(text, add_special_tokens=False).ids

    def pair(self, first: str, second: str) -> tuple[list[int], list[int]]:
        """A model that is given no type ids takes zeros."""
        encoded = self._backend.encode(first, second)
        return encoded.ids, encoded.type_ids if self._gives_types else [0] * len(encoded.ids)


def check_folder(
    folder: str,
    config: AlbertConfig,
    weights: Arrays,
    written: Arrays,
    tokenizer: Tokenizer,
    head: Head | None,
) -> list[str]:
    """Refuses a folder that differs from its source. Gives sentences for the model card."""
    theirs = LoadedTokenizer(folder, tokenizer)
    sentence = check_tokenizer(tokenizer, theirs)
    copy = open_pretrained(os.path.abspath(folder))
    read, read_head = copy.read(copy.shapes), head_of(copy)
    ours = as_pair(tokenizer.special, *map(tokenizer.encode, _PAIR))
    texts, _ = probe_pairs(tokenizer)
    agreements = {
        "weights": read.keys() == written.keys()
        and all(np.array_equal(read[name], written[name]) for name in read),
        "outputs": np.allclose(
            _vectors(copy.config, read, *theirs.pair(*_PAIR)),
            _vectors(config, weights, *ours),
            atol=1e-4,
        ),
        "labels": (read_head and (read_head.kind, read_head.labels))
        == (head and (head.kind, head.labels)),
        "ids": all(copy.tokenizer.encode(text) == tokenizer.encode(text) for text in texts),
    }
    if other := [what for what, agrees in agreements.items() if not agrees]:
        raise _mismatch(f"other {' and '.join(other)} than its source")
    return [
        sentence,
        "It was read back by albert-tpu's importer, and gave the source's weights and ids, and "
        "its outputs for a pair of texts.",
    ]


def check_tokenizer(ours: Tokenizer, theirs: LoadedTokenizer) -> str:
    mask = ours.special.mask
    if theirs.encode(f"{MASK} {MASK}") != [mask, mask]:
        raise _mismatch(f"no mask for a typed {MASK}")
    differences, same = IdDifferences(ours, theirs.encode), 0
    for pair in zip(*probe_pairs(ours), strict=True):
        first, second = (text.replace(MASK, MASK.lower()) for text in pair)
        if (cause := differences.cause(first)) == "fault":
            raise _mismatch(f"other ids than its source for {first[:60]!r}")
        if theirs.pair(first, second) != as_pair(
            ours.special, *map(theirs.encode, (first, second))
        ):
            raise _mismatch("other separators or token_type_ids than its source for a pair")
        same += cause is None
    return (
        f"The tokeniser was reloaded, and gave the ids of training for {same} texts, alone and in "
        "pairs, made of every script and Unicode form and of the vocabulary's own pieces."
    )


def _vectors(config: AlbertConfig, weights: Arrays, ids: list[int], types: list[int]) -> np.ndarray:
    length = min(_CHECKED_LENGTH, config.max_position_embeddings)
    row, segments = tf.constant([ids[:length]]), tf.constant([types[:length]])
    tokens = Tokens.unpacked(row, tf.ones_like(row), segments % config.type_vocab_size)
    return np.asarray(Encoder(config, weights)(tokens))


def _mismatch(evidence: str) -> Refused:
    return Refused(
        f"The transformers folder, when read back, gave {evidence}, so nothing was published. Try "
        "another --format."
    )

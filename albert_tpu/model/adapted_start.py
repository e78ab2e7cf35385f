"""Starting weights for continued pretraining: with more positions, more pieces or other pieces."""

import numpy as np

from albert_tpu.model import warm_start
from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.head_start import carried_embeddings
from albert_tpu.model.pretrained import Pretrained
from albert_tpu.model.weights import Arrays
from albert_tpu.progress import log
from albert_tpu.text.terms import old_pieces
from albert_tpu.text.vocabulary import Tokenizer

_BY_PIECE = (names.WORD_EMBEDDINGS, names.MASKED_LM_BIAS)


def load_adapted(
    start: Pretrained, config: AlbertConfig, tokenizer: Tokenizer | None, *, from_group0: bool
) -> Arrays:
    """Under a new vocabulary the output bias is left out, for `head_for_new_text` to give."""
    is_new = tokenizer is not None and start.is_new_vocabulary(tokenizer)
    old = start.own_tokenizer if tokenizer and not is_new else None
    added = tokenizer.pieces[old.vocab_size : config.vocab_size] if tokenizer and old else []
    full = names.pretraining_shapes(config)
    wanted = dict(full)
    for name in (names.POSITION_EMBEDDINGS, *(_BY_PIECE if added or is_new else ())):
        if stored := start.shapes.get(name):
            rows = stored[0] if is_new and name in _BY_PIECE else min(stored[0], full[name][0])
            wanted[name] = (rows, *full[name][1:])
    weights = warm_start.load_weights(
        start.weights, wanted, names.encoder_shapes(config), from_group0=from_group0
    )

    if tokenizer and is_new:
        trained = start.tokenizer_as_trained()
        weights.pop(names.MASKED_LM_BIAS, None)
        weights[names.WORD_EMBEDDINGS] = carried_embeddings(
            weights[names.WORD_EMBEDDINGS], trained, tokenizer, config.vocab_size
        )
    known = len(weights.get(names.POSITION_EMBEDDINGS, ()))
    if 0 < known < config.max_position_embeddings:
        log.info(
            "Positions %d to %d are new, and start as copies of the first %d.",
            *(known, config.max_position_embeddings - 1, known),
        )
    for name in weights.keys() & {names.POSITION_EMBEDDINGS, *_BY_PIECE}:
        # It repeats the rows, so new neighbours stand to each other as the old ones did.
        weights[name] = np.resize(weights[name], full[name])
    if old and added:
        log.info("%d pieces are new, and each starts as the mean of its old pieces.", len(added))
        for index, piece in enumerate(added, start=old.vocab_size):
            parts = old_pieces(old, piece)
            for name in weights.keys() & _BY_PIECE:
                weights[name][index] = weights[name][parts].mean(axis=0)
    return start.grown_to(config, weights)

"""A few of a model's guesses at hidden words, to show people what the numbers mean."""

import numpy as np

from albert_tpu.data.input import evaluation_batches
from albert_tpu.data.record_set import RecordSet
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.heads import masked_lm_logits
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.model.weights import pretraining_shapes
from albert_tpu.runtime import tf
from albert_tpu.text.vocabulary import Tokenizer

_EXAMPLES = 5
_PIECES_EACH_SIDE = 5
_GUESSES = 3


def filled_masks(folder: str, records: RecordSet, tokenizer: Tokenizer) -> list[str]:
    """One line for each of a few examples. They are not picked for how well the model does."""
    [batch] = evaluation_batches(records, batch_size=_EXAMPLES, max_batches=1)
    texts = batch["input_ids"].numpy().copy()  # [B, S]
    for row, column in zip(*np.nonzero(batch["masked_lm_weights"].numpy()), strict=True):
        texts[row, batch["masked_lm_positions"][row, column]] = batch["masked_lm_ids"][row, column]
    lengths = batch["example_ids"].numpy().sum(axis=1)
    positions = [_pick(text[:n], tokenizer) for text, n in zip(texts, lengths, strict=True)]
    shown = texts.copy()
    shown[np.arange(len(shown)), positions] = tokenizer.special.mask

    model = open_pretrained(folder)
    config = model.config
    stored = model.weights.read(pretraining_shapes(config))
    encoder = Encoder(config, {name: tf.constant(array) for name, array in stored.items()})
    tokens = Tokens(*(batch[name] for name in Tokens._fields))._replace(
        input_ids=tf.constant(shown)
    )
    vectors = encoder(tokens, read_at=tf.constant(positions)[:, None])[:, 0]  # [B, H]
    chances = tf.nn.softmax(masked_lm_logits(encoder, vectors)[:, : tokenizer.vocab_size]).numpy()

    lines = []
    for row in np.flatnonzero(batch["example_weights"].numpy()[:, 0]):
        at = positions[row]
        end = min(lengths[row] - 1, at + _PIECES_EACH_SIDE + 1)
        passage = tokenizer.decode(shown[row, max(1, at - _PIECES_EACH_SIDE) : end].tolist())
        best = np.argsort(-chances[row])[:_GUESSES].tolist()
        guesses = ", ".join(f"{tokenizer.decode([i])} {chances[row, i]:.0%}" for i in best)
        answer = tokenizer.decode([int(texts[row, at])])
        lines.append(f"{passage}  ->  {guesses}  (was: {answer})")
    return lines


def _pick(text: np.ndarray, tokenizer: Tokenizer) -> int:
    """The position nearest the middle that holds letters, and if possible a whole word."""

    def unsuitability(at: int) -> tuple[bool, bool, int]:
        piece = tokenizer.decode([int(text[at])])
        words = tokenizer.decode(text[at - 1 : at + 2].tolist()).split()
        return not piece.isalpha(), piece not in words, abs(2 * at - len(text))

    return min(range(1, len(text) - 1), key=unsuitability)

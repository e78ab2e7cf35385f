"""Salazar et al.'s score of a sentence under a masked language model (arXiv:1910.14659).

Each piece is masked in turn, in a copy of the sentence, and its log-probability there is added up.
"""

import collections
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.heads import masked_lm_logits
from albert_tpu.progress import Progress
from albert_tpu.runtime import tf
from albert_tpu.text.vocabulary import Tokenizer

_TOKENS_PER_BATCH = 2048
# Each copy has logits for the whole vocabulary.
_COPIES_PER_BATCH = 256
# A narrow model's ops are too small to keep the cores busy one at a time.
_BATCHES_AT_ONCE = 2


class PseudoLikelihood:
    def __init__(self, encoder: Encoder, tokenizer: Tokenizer) -> None:
        self._encoder, self._tokenizer = encoder, tokenizer
        # One graph serves all shapes.
        shapes = (tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32))
        traced = tf.function(self._log_probabilities, autograph=False)
        self._graph = traced.get_concrete_function(*shapes)

    def __call__(self, sentences: Sequence[Sequence[int]]) -> np.ndarray:
        """Float32 [sentences], in nats. Each is at least one id, without [CLS] or [SEP]."""
        # A batch has one length, so nothing is padded. Equal sentences are scored once, and so
        # tie exactly.
        by_length = collections.defaultdict(list)
        for ids in dict.fromkeys(map(tuple, sentences)):
            by_length[len(ids)].append(ids)
        tokens = sum(len(alike) * length * (length + 2) for length, alike in by_length.items())
        progress = Progress("Scoring", tokens)
        scores: dict[tuple[int, ...], float] = {}
        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as pool:
            for alike in by_length.values():
                scores.update(zip(alike, self._of_one_length(alike, pool, progress), strict=True))
        return np.array([scores[tuple(ids)] for ids in sentences], np.float32)

    def _of_one_length(
        self, sentences: Sequence[Sequence[int]], pool: ThreadPoolExecutor, progress: Progress
    ) -> np.ndarray:
        special = self._tokenizer.special
        framed = np.array([[special.cls, *ids, special.sep] for ids in sentences], np.int32)
        width, pieces = framed.shape[1], len(sentences[0])
        copies = len(sentences) * pieces
        size = min(max(_TOKENS_PER_BATCH // width, 1), _COPIES_PER_BATCH)

        def run_batch(start: int) -> np.ndarray:
            sentence, piece = np.divmod(np.arange(start, min(start + size, copies)), pieces)
            positions = tf.constant(piece + 1, tf.int32)
            return self._graph(tf.constant(framed[sentence]), positions).numpy()

        terms = []
        for batch in pool.map(run_batch, range(0, copies, size)):
            terms.append(batch)
            progress.advance(len(batch) * width)
        return np.concatenate(terms).reshape(-1, pieces).sum(axis=1, dtype=np.float64)

    def _log_probabilities(self, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """[B]: of the piece at each of `positions` [B] in `ids` [B, S], when it is masked."""
        is_hidden = tf.equal(tf.range(tf.shape(ids)[1]), positions[:, None])
        masked = tf.where(is_hidden, self._tokenizer.special.mask, ids)
        tokens = Tokens.unpacked(masked, tf.ones_like(ids), tf.zeros_like(ids))
        vectors = self._encoder(tokens, read_at=positions[:, None])[:, 0]  # [B, H]
        # Spare rows of the embeddings stand for no piece.
        logits = masked_lm_logits(self._encoder, vectors)[:, : self._tokenizer.vocab_size]
        hidden = tf.gather(ids, positions, batch_dims=1)
        return -tf.nn.sparse_softmax_cross_entropy_with_logits(hidden, logits)

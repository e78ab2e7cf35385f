"""A trained model for use on text from Python: vectors, scores and guesses at hidden words."""

import functools
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.export.history import history_of
from albert_tpu.model import weights as names
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.heads import masked_lm_logits
from albert_tpu.model.pretrained import Pretrained
from albert_tpu.model.pseudo_likelihood import PseudoLikelihood
from albert_tpu.progress import Progress, log
from albert_tpu.runtime import tf
from albert_tpu.text.sentence_piece import WORD_MARKER, SentencePieceTokenizer

_TYPED_MASK = re.compile(r"\[MASK\]", re.IGNORECASE)
# No vocabulary joins this private-use character to its neighbour.
_STAND_IN = "\U000f0000"
_TOKENS_PER_BATCH = 4096


class Guess(NamedTuple):
    # As text. A WordPiece piece from inside a word starts with ##.
    word: str
    probability: float
    id: int


class Flaw(NamedTuple):
    problem: str
    remedy: str


class TextModel:
    def __init__(self, pretrained: Pretrained) -> None:
        self.config, self.tokenizer = pretrained.config, pretrained.tokenizer
        self._name = pretrained.name
        head = names.masked_lm_shapes(self.config)
        self._can_guess = head.keys() <= pretrained.shapes.keys()
        used = names.encoder_shapes(self.config) | (head if self._can_guess else {})
        weights = {name: tf.constant(array) for name, array in pretrained.read(used).items()}
        self._encoder = Encoder(self.config, weights)
        # Positions past the length of its records were never trained.
        positions = self.config.max_position_embeddings
        self._room = max(min(history_of(pretrained).max_seq_length or positions, positions) - 2, 1)

    def embed(self, texts: Iterable[str]) -> np.ndarray:
        """Float32 [texts, H]: the mean of each text's final vectors, [CLS] and [SEP] included.

        A text that is too long for the model goes through it in equal parts.
        """
        parts = [self._parts(ids) for ids in self._encoded(texts, "embed")]
        rows = [self._framed(ids) for each in parts for ids in each]
        owners = np.repeat(np.arange(len(parts)), np.array(list(map(len, parts)), int))
        sums = np.zeros((len(parts), self.config.hidden_size), np.float32)
        progress = Progress("Embedding", sum(map(len, rows)))
        for batch in _batches(rows):
            tokens = self._tokens([rows[index] for index in batch])
            real = tokens.example_ids.numpy()[..., None]  # [B, S, 1]
            np.add.at(sums, owners[batch], (self._encoder(tokens).numpy() * real).sum(axis=1))
            progress.advance(int(real.sum()))
        counts = np.bincount(owners, list(map(len, rows)))
        return sums / counts[:, None].astype(np.float32)

    def _encoded(self, texts: Iterable[str], method: str) -> list[list[int]]:
        if isinstance(texts, str):
            raise Refused(f"{method} takes a list of texts. For one, write {method}([text])[0].")
        return [
            self.tokenizer.encode(_as_text(text, f"texts[{index}]"))
            for index, text in enumerate(texts)
        ]

    def _parts(self, ids: list[int]) -> list[list[int]]:
        count = max(math.ceil(len(ids) / self._room), 1)
        return [part.tolist() for part in np.array_split(np.array(ids, int), count)]

    def score(self, texts: Iterable[str]) -> np.ndarray:
        """Float32 [texts]: each text's pseudo-log-likelihood in nats. Higher is likelier."""
        self.check_can_guess()
        sentences = self._encoded(texts, "score")
        for index, ids in enumerate(sentences):
            if flaw := self.scoring_flaw(ids):
                raise Refused(f"texts[{index}] {flaw.problem}. {flaw.remedy}.")
        if unknown := [ids for ids in sentences if self.tokenizer.special.unk in ids]:
            log.warning(
                f"Texts with pieces that the vocabulary lacks: {len(unknown):,} of "
                f"{len(sentences):,}, first {self.tokenizer.decode(unknown[0])[:80]!r}. All such "
                "pieces are scored as one and the same, so these scores may be too high."
            )
        return self._pseudo_likelihood(sentences)

    def scoring_flaw(self, ids: list[int]) -> Flaw | None:
        # A sum of no terms would be the best score of all.
        if not ids:
            return Flaw("has no text to score", "Fill it in or leave it out")
        if len(ids) > self._room:
            problem = f"has {len(ids):,} pieces, and {self._name} takes {self._room}"
            return Flaw(problem, "Split it into sentences")
        return None

    @functools.cached_property
    def _pseudo_likelihood(self) -> PseudoLikelihood:
        return PseudoLikelihood(self._encoder, self.tokenizer)

    def check_can_guess(self) -> None:
        if not self._can_guess:
            raise Refused(
                f"{self._name} has no head for masked words, as is usual after fine-tuning and "
                "for phonemes. Name a model that was pretrained on text."
            )

    def fill_mask(self, text: str, top_k: int = 5) -> list[list[Guess]]:
        """For each [MASK] in `text`, the likeliest pieces, with the other masks left hidden."""
        self.check_can_guess()
        if top_k < 1:
            raise Refused(f"top_k is {top_k}, but must be at least 1.")
        ids = self._with_masks(_as_text(text, "text"))
        if len(ids) > (most := self.config.max_position_embeddings - 2):
            raise Refused(
                f"The text has {len(ids):,} pieces, and {self._name} takes {most}. Shorten it."
            )
        positions = np.flatnonzero(np.equal(ids, self.tokenizer.special.mask))
        # Past the length trained at, each mask is guessed from the stretch around it.
        starts = (positions - self._room // 2).clip(0, max(len(ids) - self._room, 0))
        found = []
        for start in np.unique(starts):
            tokens = self._tokens([self._framed(ids[start : start + self._room])])
            read_at = tf.constant(positions[None, starts == start] - start + 1, tf.int32)
            found.append(self._encoder(tokens, read_at=read_at)[0])
        vectors = tf.concat(found, 0)
        logits = masked_lm_logits(self._encoder, vectors)[:, : self.tokenizer.vocab_size]
        return [
            [Guess(self._word(i), float(chances[i]), i) for i in _best(chances, top_k)]
            for chances in tf.nn.softmax(logits).numpy()
        ]

    def _with_masks(self, text: str) -> list[int]:
        first, *others = _TYPED_MASK.split(text)
        if not others:
            raise Refused("The text has no [MASK]. Put one in place of a word.")
        encode = self.tokenizer.encode
        # SentencePiece starts each text with a word marker, which "[MASK]." must not get.
        lead = _STAND_IN if isinstance(self.tokenizer, SentencePieceTokenizer) else ""
        ids = encode(first)
        for part in others:
            ids += [self.tokenizer.special.mask, *encode(lead + part)[len(encode(lead)) :]]
        return ids

    def _word(self, index: int) -> str:
        return self.tokenizer.decode([index]) or WORD_MARKER

    def _framed(self, ids: list[int]) -> list[int]:
        return [self.tokenizer.special.cls, *ids, self.tokenizer.special.sep]

    def _tokens(self, rows: list[list[int]]) -> Tokens:
        lengths = np.array([len(row) for row in rows])
        real = np.arange(lengths.max()) < lengths[:, None]  # [B, S]
        ids = np.full(real.shape, self.tokenizer.special.pad, np.int32)
        ids[real] = np.concatenate(rows)
        mask = tf.constant(real.astype(np.int32))
        return Tokens.unpacked(tf.constant(ids), mask, tf.zeros_like(mask))


def _as_text(value: object, name: str) -> str:
    """A table's empty cell comes as None or NaN."""
    if not isinstance(value, str):
        raise Refused(f"{name} is {repr(value)[:40]}, but must be a str.")
    return value


def _best(chances: np.ndarray, count: int) -> list[int]:
    return np.argsort(-chances, kind="stable")[:count].tolist()


def _batches(rows: list[list[int]]) -> Iterator[list[int]]:
    """Indices of rows of like length, so that little is spent on padding."""
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    start = 0
    while start < len(order):
        size = max(1, _TOKENS_PER_BATCH // len(rows[order[start]]))
        yield order[start : start + size]
        start += size

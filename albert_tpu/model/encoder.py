"""The ALBERT encoder: factorised embeddings under a stack of shared transformer blocks."""

import dataclasses
import math
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.dropout import Dropout
from albert_tpu.model.kernels import copies
from albert_tpu.model.layers import (
    ACTIVATION_FUNCTIONS,
    Activation,
    Dense,
    LayerNorm,
    Weights,
    activate,
    softmax,
)
from albert_tpu.model.padding import Computed, used_length
from albert_tpu.model.recomputation import Recomputation, recomputed
from albert_tpu.runtime import tf

# The original's value. It hides a key completely, and is finite in float16.
_HIDDEN_KEY_BIAS = -10000.0


class Tokens(NamedTuple):
    """The encoder's input: each is int32 [B, S]."""

    input_ids: tf.Tensor
    segment_ids: tf.Tensor
    position_ids: tf.Tensor
    # Which of its row's examples a token belongs to, from 1; 0 on padding.
    example_ids: tf.Tensor

    @classmethod
    def unpacked(cls, input_ids: tf.Tensor, mask: tf.Tensor, segment_ids: tf.Tensor) -> "Tokens":
        """From BERT's three inputs, with one example in each row."""
        positions = tf.zeros_like(input_ids) + tf.range(tf.shape(input_ids)[1])
        return cls(input_ids, segment_ids, positions, mask)


@dataclasses.dataclass(frozen=True)
class _Stream:
    """Vectors for some of each row's tokens: all S, or only the R that the heads read."""

    vectors: tf.Tensor  # [T, H]
    computed: Computed
    rows: int | tf.Tensor  # B
    # All of the rows' tokens, and which of them each of these may attend to: [B, 1, S or R, S].
    tokens: Tokens
    key_bias: tf.Tensor

    def holding(self, vectors: tf.Tensor) -> "_Stream":
        return dataclasses.replace(self, vectors=vectors)

    def at(self, positions: tf.Tensor) -> "_Stream":
        """Only the tokens at `positions` [B, R]."""
        example_ids = self.tokens.example_ids
        row_starts = tf.range(self.rows)[:, None] * tf.shape(example_ids)[1]
        places = tf.reshape(positions + row_starts, [-1])
        vectors = tf.gather(self.computed.spread(self.vectors), places)
        key_bias = _key_bias(tf.gather(example_ids, positions, batch_dims=1), example_ids)
        return _Stream(vectors, Computed(), self.rows, self.tokens, key_bias)

    def in_rows(self, width: int) -> tf.Tensor:
        """[B, S or R, H]."""
        return tf.reshape(self.computed.spread(self.vectors), [self.rows, -1, width])


def _key_bias(query_examples: tf.Tensor, key_examples: tf.Tensor) -> tf.Tensor:
    """A token sees its own example. Padding sees all real tokens, as in the original."""
    queries, keys = query_examples[:, None, :, None], key_examples[:, None, None, :]
    visible = (keys > 0) & (tf.equal(queries, keys) | tf.equal(queries, 0))
    return tf.where(visible, 0.0, _HIDDEN_KEY_BIAS)


class Encoder(tf.Module):
    """Takes float32 weights, as variables or tensors, under the names in `weights.py`."""

    def __init__(
        self,
        config: AlbertConfig,
        weights: Weights,
        dtype: tf.DType = tf.float32,
        *,
        recompute: Recomputation = None,
        skip_padding: bool = False,
        fuse: bool = False,
        block_scales: tf.Tensor | None = None,
        activation: Activation | None = None,
    ) -> None:
        """`recompute` names what the backward pass computes again instead of keeping it.

        With `skip_padding`, the outputs at padding mean nothing. `fuse` compiles the kernels of
        `kernels.py`. `block_scales` [blocks] are those of layer dropping. `activation` is the
        config's function in other ops, for a converter that knows only those.
        """
        super().__init__()
        self.config, self.weights, self.dtype = config, dict(weights), dtype
        self.recompute, self.skip_padding, self.fuse = recompute, skip_padding, fuse
        self.block_scales = block_scales
        self.activation = activation or ACTIVATION_FUNCTIONS[config.hidden_act]

    def __call__(
        self, tokens: Tokens, dropout: Dropout | None = None, read_at: tf.Tensor | None = None
    ) -> tf.Tensor:
        """The final token vectors, float32 [B, S, H].

        With positions `read_at` [B, R], the last block is computed only there: [B, R, H].
        """
        [last] = deque(self._streams(tokens, dropout or Dropout(), read_at), maxlen=1)
        if read_at is not None:
            return last.in_rows(self.config.hidden_size)
        return self._as_long_as(tokens, last)

    def block_outputs(self, tokens: Tokens, dropout: Dropout | None = None) -> list[tf.Tensor]:
        """The token vectors after each block."""
        streams = self._streams(tokens, dropout or Dropout())
        return [self._as_long_as(tokens, stream) for stream in streams]

    def _streams(
        self, tokens: Tokens, dropout: Dropout, read_at: tf.Tensor | None = None
    ) -> Iterator[_Stream]:
        """The whole forward pass. Yields what each block leaves."""
        blocks, computed = self._weights_by_block(), Computed()
        if self.skip_padding:
            length = used_length(tokens.example_ids)
            tokens, dropout = Tokens(*(ids[:, :length] for ids in tokens)), dropout.cut_to(length)
            computed = Computed.real_tokens(tokens.example_ids, self.config.num_attention_heads)
        key_bias = _key_bias(tokens.example_ids, tokens.example_ids)
        embedded = self._embed(tokens, computed, dropout.at_site(0))
        # As a number where it is known: inside a branch, a tensor would make XLA's shapes dynamic.
        rows = tokens.input_ids.shape[0] or tf.shape(tokens.input_ids)[0]
        stream = _Stream(embedded, computed, rows, tokens, key_bias)

        for depth, weights in enumerate(blocks, start=1):
            queries, drop, is_last = stream, dropout.at_site(depth), depth == len(blocks)
            if is_last and read_at is not None:
                queries, drop = stream.at(read_at), drop.at_positions(read_at)
            stream = queries.holding(self._run_block(depth, weights, queries, stream, drop))
            if is_last and self.config.norm_first:
                stream = stream.holding(LayerNorm(self.weights, names.FINAL_NORM)(stream.vectors))
            yield stream

    def _embed(self, tokens: Tokens, computed: Computed, dropout: Dropout) -> tf.Tensor:
        def look_up(table: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
            return tf.gather(table, computed.pick(tf.reshape(ids, [-1])))  # [T, E]

        weights = self.weights
        if self.config.sinusoidal_positions:
            positions = weights[names.POSITION_SCALE] * names.position_code(self.config)[1]
        else:
            positions = weights[names.POSITION_EMBEDDINGS]
        summed = (
            look_up(weights[names.WORD_EMBEDDINGS], tokens.input_ids)
            + look_up(weights[names.SEGMENT_EMBEDDINGS], tokens.segment_ids)
            + look_up(positions, tokens.position_ids)
        )
        embedded = LayerNorm(weights, names.EMBEDDING_NORM, fuse=self.fuse)(summed)
        embedded = dropout.picked(computed).on_vectors(embedded, self.config.hidden_dropout_prob)
        if self.config.embedding_size == self.config.hidden_size:
            return embedded
        projection = Dense(weights, names.EMBEDDING_PROJECTION, self.dtype)
        return tf.cast(projection(embedded), tf.float32)  # [T, H]

    def _weights_by_block(self) -> list[Weights]:
        """Named within the block. They are cast here, so a shared block pays once a step."""
        stack = [
            names.block_scope(group, inner) + "/"
            for group in self.config.layer_groups
            for inner in range(self.config.inner_group_num)
        ]
        cast: dict[str, dict[str, list[tf.Tensor]]] = {scope: {} for scope in stack}
        for scope, uses in Counter(stack).items():
            for name, weight in self.weights.items():
                if name.startswith(scope):
                    dtype = tf.float32 if name.endswith(("/gamma", "/beta")) else self.dtype
                    part = name.removeprefix(scope)
                    cast[scope][part] = copies(weight, dtype, uses, fuse=self.fuse)
        return [{part: each.pop() for part, each in cast[scope].items()} for scope in stack]

    def _run_block(
        self, depth: int, weights: Weights, queries: _Stream, context: _Stream, dropout: Dropout
    ) -> tf.Tensor:
        """The block at `depth`, skipped or recomputed as asked."""

        def run(weights: Weights, vectors: tf.Tensor, dropout: Dropout) -> tf.Tensor:
            block, asking = Block(self, weights), queries.holding(vectors)
            seen = asking if queries is context else context
            # Layer dropping always keeps the first block.
            if self.block_scales is None or depth == 1:
                return block(asking, seen, dropout)
            scale = self.block_scales[depth - 1]
            return tf.cond(scale > 0, lambda: block(asking, seen, dropout, scale), lambda: vectors)

        # The last block's activations are wanted again at once.
        is_recomputed = self.recompute == "blocks" and depth < self.config.depth
        return (recomputed(run) if is_recomputed else run)(weights, queries.vectors, dropout)

    def _as_long_as(self, tokens: Tokens, stream: _Stream) -> tf.Tensor:
        """[B, S, H], with zeros for the positions that `skip_padding` cut off."""
        vectors = stream.in_rows(self.config.hidden_size)
        if not self.skip_padding:
            return vectors
        cut = tf.shape(tokens.input_ids)[1] - tf.shape(vectors)[1]
        return tf.pad(vectors, [[0, 0], [0, cut], [0, 0]])


class Block(tf.Module):
    """Attention, then a feed-forward layer, each added to the stream."""

    def __init__(self, encoder: Encoder, weights: Weights) -> None:
        super().__init__()
        dtype, fuse = encoder.dtype, encoder.fuse
        self.config, self.dtype, self.fuse = encoder.config, dtype, fuse
        self.activation = encoder.activation
        self.recompute_attention = encoder.recompute == "attention"
        self.query = Dense(weights, names.QUERY, dtype, fuse=fuse)
        self.key = Dense(weights, names.KEY, dtype, fuse=fuse)
        self.value = Dense(weights, names.VALUE, dtype, fuse=fuse)
        self.attention_output = Dense(weights, names.ATTENTION_OUTPUT, dtype, fuse=fuse)
        self.attention_norm = LayerNorm(weights, names.ATTENTION_NORM, dtype, fuse=fuse)
        self.feed_forward_in = Dense(weights, names.FEED_FORWARD_IN, dtype, fuse=fuse)
        self.feed_forward_out = Dense(weights, names.FEED_FORWARD_OUT, dtype, fuse=fuse)
        self.feed_forward_norm = LayerNorm(weights, names.FEED_FORWARD_NORM, dtype, fuse=fuse)

    def __call__(
        self, queries: _Stream, context: _Stream, dropout: Dropout, scale: tf.Tensor | None = None
    ) -> tf.Tensor:
        """New vectors for `queries`, float32 [T, H]. `scale` multiplies both branches."""

        def as_term(branch: tf.Tensor, site: int) -> tf.Tensor:
            at_site = dropout.at_site(site).picked(queries.computed)
            branch = at_site.on_vectors(branch, self.config.hidden_dropout_prob)
            return branch if scale is None else tf.cast(branch, tf.float32) * scale

        if not self.config.norm_first:
            attended = self._attend(queries, context, dropout.at_site(0))
            hidden = self.attention_norm(queries.vectors, as_term(attended, site=1))
            return self.feed_forward_norm(hidden, as_term(self._feed_forward(hidden), site=2))

        asking = seen = context.holding(self.attention_norm(context.vectors))
        if queries is not context:
            asking = queries.holding(self.attention_norm(queries.vectors))
        attended = self._attend(asking, seen, dropout.at_site(0))
        hidden = queries.vectors + tf.cast(as_term(attended, site=1), tf.float32)
        transformed = self._feed_forward(self.feed_forward_norm(hidden))
        return hidden + tf.cast(as_term(transformed, site=2), tf.float32)

    def _attend(self, queries: _Stream, context: _Stream, dropout: Dropout) -> tf.Tensor:
        heads = self.config.num_attention_heads
        head_size = self.config.hidden_size // heads

        def by_head(projection: Dense, stream: _Stream) -> tf.Tensor:
            parts = tf.reshape(projection(stream.vectors), [-1, heads, head_size])
            return stream.computed.split_heads(parts, stream.rows)  # [B, A, tokens, D]

        def mix(seen: Weights, query: tf.Tensor, dropout: Dropout) -> tf.Tensor:
            scores = tf.matmul(query, seen["key"], transpose_b=True)  # [B, A, tokens, S]
            bias, scale = queries.key_bias, 1 / math.sqrt(head_size)
            shares = softmax(scores, bias, scale=scale, dtype=self.dtype, fuse=self.fuse)
            rate = self.config.attention_probs_dropout_prob
            shares = dropout.on_attention(shares, context.tokens.position_ids, rate)
            mixed = tf.matmul(tf.cast(shares, self.dtype), seen["value"])  # [B, A, tokens, D]
            return tf.reshape(queries.computed.join_heads(mixed), [-1, self.config.hidden_size])

        # Once, since each projection would otherwise keep a copy of its own for its gradient.
        narrow = context.holding(tf.cast(context.vectors, self.dtype))
        query = by_head(self.query, narrow if queries is context else queries)
        seen = {"key": by_head(self.key, narrow), "value": by_head(self.value, narrow)}
        joined = (recomputed(mix) if self.recompute_attention else mix)(seen, query, dropout)
        return self.attention_output(joined)

    def _feed_forward(self, vectors: tf.Tensor) -> tf.Tensor:
        inner = activate(
            self.feed_forward_in(vectors),  # [T, I]
            self.activation,
            gated=self.config.gated_feed_forward,
            fuse=self.fuse,
        )
        return self.feed_forward_out(inner)

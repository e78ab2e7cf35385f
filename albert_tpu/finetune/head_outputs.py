"""The mathematics of the fine-tuning heads, the same for training, scoring and serving."""

from albert_tpu.finetune import head as parts
from albert_tpu.finetune.head import Head
from albert_tpu.model import heads
from albert_tpu.model import weights as names
from albert_tpu.model.dropout import Dropout
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.layers import Dense, LayerNorm, Weights
from albert_tpu.runtime import tf

Tensors = dict[str, tf.Tensor]
# The original's logit for a position that can't be part of an answer.
RULED_OUT = -1e30


def head_outputs(
    head: Head,
    encoder: Encoder,
    tokens: Tokens,
    dropout: Dropout,
    rate: float = 0.0,
    true_starts: tf.Tensor | None = None,
) -> Tensors:
    """`rate` is that of the head's own dropout. Only span_beam reads `true_starts` [B]."""
    weights = encoder.weights
    if head.uses_pooler:
        first = tf.zeros_like(tokens.input_ids[:, :1])
        pooled = heads.pool(encoder, encoder(tokens, dropout, read_at=first)[:, 0])
        pooled = dropout.at_positions(first).on_vectors(pooled, rate)
        return {"logits": _classifier(weights, pooled)}  # [B, outputs]
    vectors = encoder(tokens, dropout)  # [B, S, H]
    if head.kind == "tagging":
        logits = _classifier(weights, dropout.on_vectors(_flat(vectors), rate))
        return {"logits": _unflat(logits, vectors)}  # [B, S, labels]
    if head.kind == "span":
        logits = tf.matmul(_flat(vectors), weights[names.SPAN_WEIGHTS], transpose_b=True)
        start, end = tf.unstack(_unflat(logits + weights[names.SPAN_BIAS], vectors), axis=-1)
        return {"start_logits": start, "end_logits": end}  # [B, S]
    beam = _BeamHead(weights, vectors, tokens)
    outputs = beam.search(*head.beam) | {"cls_logits": beam.null_logits(dropout.cut_to(1), rate)}
    if true_starts is not None:
        end = beam.end_logits(true_starts[:, None])[:, 0]
        outputs |= {"start_logits": beam.start_logits, "end_logits": end}
    return outputs


def serving_outputs(head: Head, encoder: Encoder, tokens: Tokens) -> Tensors:
    """For choice, each row is one option, and the highest of a question's logits wins."""
    outputs = head_outputs(head, encoder, tokens, Dropout())
    if head.kind == "regression":
        outputs["predictions"] = outputs["logits"][:, 0]
    elif head.kind in ("classification", "tagging"):
        outputs["probabilities"] = tf.nn.softmax(outputs["logits"])
        outputs["predictions"] = tf.argmax(outputs["logits"], axis=-1, output_type=tf.int32)
    return outputs


def _classifier(weights: Weights, vectors: tf.Tensor) -> tf.Tensor:
    logits = tf.matmul(vectors, weights[names.CLASSIFIER_WEIGHTS], transpose_b=True)
    return logits + weights[names.CLASSIFIER_BIAS]


def _flat(vectors: tf.Tensor) -> tf.Tensor:
    """For a product, or its kernel's gradient would be computed for each example and summed."""
    return tf.reshape(vectors, [-1, vectors.shape[-1]])


def _unflat(rows: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
    return tf.reshape(rows, [*tf.unstack(tf.shape(vectors))[:-1], rows.shape[-1]])


class _BeamHead:
    """The original's SQuAD 2.0 head: an answer's end depends on its start."""

    def __init__(self, weights: Weights, vectors: tf.Tensor, tokens: Tokens) -> None:
        self._weights, self._vectors = weights, vectors  # [B, S, H]
        # [CLS], and the passage without the [SEP] that ends it.
        is_followed = tf.pad(tokens.example_ids[:, 1:], [[0, 0], [0, 1]]) > 0
        self._allowed = ((tokens.segment_ids > 0) & is_followed) | tf.equal(tokens.position_ids, 0)
        logits = self._dense(parts.BEAM_START, vectors)[..., 0]
        self.start_logits = tf.where(self._allowed, logits, RULED_OUT)  # [B, S]

    def end_logits(self, starts: tf.Tensor) -> tf.Tensor:
        """[B, K, S] for the positions `starts` [B, K]."""
        at_starts = tf.gather(self._vectors, starts, batch_dims=1)  # [B, K, H]
        # The halves of the kernel act apart, so each token's share is computed once.
        for_token, for_start = tf.split(self._weights[f"{parts.BEAM_END_HIDDEN}/kernel"], 2)
        hidden = tf.tanh(
            _unflat(_flat(self._vectors) @ for_token, self._vectors)[:, None]
            + _unflat(_flat(at_starts) @ for_start, at_starts)[:, :, None]
            + self._weights[f"{parts.BEAM_END_HIDDEN}/bias"]
        )  # [B, K, S, H]
        hidden = LayerNorm(self._weights, parts.BEAM_END_NORM)(hidden)
        logits = self._dense(parts.BEAM_END, hidden)[..., 0]
        return tf.where(self._allowed[:, None], logits, RULED_OUT)

    def null_logits(self, dropout: Dropout, rate: float) -> tf.Tensor:
        """Of there being no answer: [B]. `dropout` has one key for each row."""
        shares = tf.nn.softmax(self.start_logits)[..., None]
        summary = [tf.reduce_sum(shares * self._vectors, axis=1), self._vectors[:, 0]]
        hidden = tf.tanh(self._dense(parts.BEAM_NULL_HIDDEN, tf.concat(summary, axis=-1)))
        hidden = dropout.on_vectors(hidden, rate)
        return tf.matmul(hidden, self._weights[parts.BEAM_NULL_KERNEL])[:, 0]

    def search(self, starts: int, ends: int) -> Tensors:
        start = tf.math.top_k(tf.nn.log_softmax(self.start_logits), starts)
        end = tf.math.top_k(tf.nn.log_softmax(self.end_logits(start.indices)), ends)
        return {
            "start_top_log_probs": start.values,  # [B, starts]
            "start_top_index": start.indices,
            "end_top_log_probs": end.values,  # [B, starts, ends]
            "end_top_index": end.indices,
        }

    def _dense(self, scope: str, inputs: tf.Tensor) -> tf.Tensor:
        return _unflat(Dense(self._weights, scope, tf.float32)(_flat(inputs)), inputs)

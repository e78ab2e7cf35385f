"""The pooler and the two pretraining heads. Each maps float32 [rows, H] to float32."""

from albert_tpu.model import weights as names
from albert_tpu.model.encoder import Encoder
from albert_tpu.model.layers import Dense, LayerNorm
from albert_tpu.runtime import tf


def pool(encoder: Encoder, cls_vectors: tf.Tensor) -> tf.Tensor:
    pooler = Dense(encoder.weights, names.POOLER, encoder.dtype)
    return tf.tanh(tf.cast(pooler(cls_vectors), tf.float32))  # [rows, H]


def masked_lm_logits(encoder: Encoder, vectors: tf.Tensor) -> tf.Tensor:
    weights, dtype = encoder.weights, encoder.dtype
    transformed = encoder.activation(Dense(weights, names.MASKED_LM_TRANSFORM, dtype)(vectors))
    transformed = LayerNorm(weights, names.MASKED_LM_NORM)(transformed)  # [rows, E]
    words = tf.cast(weights[names.WORD_EMBEDDINGS], dtype)
    logits = tf.matmul(tf.cast(transformed, dtype), words, transpose_b=True)  # [rows, V]
    return tf.nn.bias_add(tf.cast(logits, tf.float32), weights[names.MASKED_LM_BIAS])


def sentence_order_logits(encoder: Encoder, pooled: tf.Tensor) -> tf.Tensor:
    weights = encoder.weights
    logits = tf.matmul(pooled, weights[names.SENTENCE_ORDER_WEIGHTS], transpose_b=True)
    return logits + weights[names.SENTENCE_ORDER_BIAS]  # [rows, 2]

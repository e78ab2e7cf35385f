"""Fine-tuning as a task for the step: each head's loss, and the outputs that scoring needs.

Shapes: B examples, C sequences in each, S positions.
"""

import dataclasses
import math

import numpy as np

from albert_tpu.data.hashing import mix
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.head_outputs import RULED_OUT, Tensors, head_outputs
from albert_tpu.finetune.problem import Outputs
from albert_tpu.finetune.sequences import Array
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.dropout import Dropout
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.layers import Weights
from albert_tpu.model.recomputation import recomputation_for
from albert_tpu.model.weights import Shapes
from albert_tpu.runtime import tf
from albert_tpu.training.task import Batch, Moment, Sum, classify

LOSS = "task_loss"
# A reported row has the example's number, its loss's total and weight, and then its outputs.
_LEADING_COLUMNS = 3


@dataclasses.dataclass(kw_only=True, eq=False)
class TuningTask:
    config: AlbertConfig
    head: Head
    dropout_prob: float = 0.0
    recompute: bool = False
    skip_padding: bool = False
    # Its shapes change too often for compiling to pay.
    fuse = False

    def __post_init__(self) -> None:
        self.trained_shapes = self.head.model_shapes(self.config)
        self.loss_names: tuple[str, ...] = (LOSS,)
        has_classes = self.head.kind in ("classification", "tagging", "choice")
        self.measure_names: tuple[str, ...] = (LOSS, "accuracy") if has_classes else (LOSS,)

    def loss_weights(self, batch: Batch) -> Tensors:
        return {LOSS: tf.reduce_sum(batch["label_weights"])}

    def measure(
        self, weights: Weights, batch: Batch, dtype: tf.DType, moment: Moment
    ) -> dict[str, Sum]:
        measures = self._measures(self._outputs(weights, batch, dtype, training=True), batch)
        return {name: Sum.of(values, batch["label_weights"]) for name, values in measures.items()}

    def report(self, weights: Weights, batch: Batch, dtype: tf.DType) -> tf.Tensor:
        outputs = self._outputs(weights, batch, dtype, training=False)
        rows, choices, length = batch["input_ids"].shape
        losses = self._measures(outputs, batch)[LOSS] * batch["label_weights"]
        columns = [tf.cast(batch["example_numbers"], tf.float32)[:, None]]
        for values in (losses, batch["label_weights"]):
            columns.append(tf.reduce_sum(tf.reshape(values, [rows, -1]), 1, keepdims=True))
        if self.head.kind == "tagging":
            outputs["predictions"] = tf.argmax(outputs["logits"], axis=-1, output_type=tf.int32)
        for name, shape in _reported_shapes(self.head, choices, length).items():
            columns.append(tf.reshape(tf.cast(outputs[name], tf.float32), [rows, math.prod(shape)]))
        return tf.concat(columns, axis=1)

    def _outputs(
        self, weights: Weights, batch: Batch, dtype: tf.DType, *, training: bool
    ) -> Tensors:
        encoder = Encoder(
            self.config,
            weights,
            dtype,
            recompute=recomputation_for(self.config, asked=self.recompute) if training else None,
            skip_padding=self.skip_padding,
        )
        _, choices, length = batch["input_ids"].shape
        names = ("input_ids", "example_ids", "segment_ids")
        tokens = Tokens.unpacked(*(tf.reshape(batch[name], [-1, length]) for name in names))
        dropout = Dropout()
        if training:
            keys = tf.reshape(mix(batch["example_keys"][:, None], tf.range(choices)), [-1, 1])
            dropout = Dropout(mix(keys, tokens.position_ids))
        true_starts = batch.get("start_positions")
        return head_outputs(self.head, encoder, tokens, dropout, self.dropout_prob, true_starts)

    def _measures(self, outputs: Tensors, batch: Batch) -> Tensors:
        """Each is shaped like the labels: [B], or [B, S] for tagging."""
        if self.head.finds_spans:
            return {LOSS: _span_losses(outputs, batch)}
        logits, labels = outputs["logits"], batch["label_ids"]
        if self.head.kind == "regression":
            return {LOSS: tf.square((logits[:, 0] - labels) / self.head.label_scale[1])}
        classes = len(self.head.labels) or batch["input_ids"].shape[1]
        losses, hits = classify(tf.reshape(logits, [-1, classes]), labels)
        return {LOSS: losses, "accuracy": hits}


def _span_losses(outputs: Tensors, batch: Batch) -> tf.Tensor:
    terms = []
    for side in ("start", "end"):
        # The original lets padding compete, which ties its loss to --max_seq_length.
        logits = tf.where(batch["example_ids"][:, 0] > 0, outputs[f"{side}_logits"], RULED_OUT)
        terms.append(classify(logits, batch[f"{side}_positions"])[0])
    if "cls_logits" in outputs:
        is_impossible = tf.cast(batch["is_impossible"], tf.float32)
        terms.append(tf.nn.sigmoid_cross_entropy_with_logits(is_impossible, outputs["cls_logits"]))
    return tf.add_n(terms) / 2


def _reported_shapes(head: Head, choices: int, length: int) -> Shapes:
    """What a split gets for one example."""
    if head.kind == "span":
        return {"start_logits": (length,), "end_logits": (length,)}
    if head.kind == "span_beam":
        starts = dict.fromkeys(("start_top_log_probs", "start_top_index"), head.beam[:1])
        ends = dict.fromkeys(("end_top_log_probs", "end_top_index"), head.beam)
        return {**starts, **ends, "cls_logits": ()}
    if head.kind == "tagging":
        return {"predictions": (length,)}
    return {"logits": (len(head.labels) or choices,)}


def read_report(head: Head, table: Array, choices: int, length: int) -> tuple[float, Outputs]:
    """The mean loss, and the outputs in the examples' order. Rows may come twice."""
    table = table[np.unique(table[:, 0], return_index=True)[1]]
    total, weight = table[:, 1:_LEADING_COLUMNS].sum(axis=0, dtype=np.float64)
    outputs, start = {}, _LEADING_COLUMNS
    for name, shape in _reported_shapes(head, choices, length).items():
        values = table[:, start : start + math.prod(shape)].reshape(-1, *shape)
        is_whole = name.endswith(("_index", "predictions"))
        outputs[name] = values.astype(np.int32) if is_whole else values
        start += math.prod(shape)
    return float(total / max(weight, 1)), outputs

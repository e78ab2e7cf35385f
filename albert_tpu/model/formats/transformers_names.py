"""The name that transformers gives each of our weights. It stores kernels transposed."""

import re

import numpy as np

from albert_tpu.model import weights as names
from albert_tpu.model.weights import Arrays

_EMBEDDINGS = {
    names.WORD_EMBEDDINGS: "embeddings.word_embeddings",
    names.SEGMENT_EMBEDDINGS: "embeddings.token_type_embeddings",
    names.POSITION_EMBEDDINGS: "embeddings.position_embeddings",
    names.EMBEDDING_NORM: "embeddings.LayerNorm",
}
# Our scope, and the module in each family. The encoder's go under the family's name.
_ENCODER = {
    "albert": {
        **_EMBEDDINGS,
        names.EMBEDDING_PROJECTION: "encoder.embedding_hidden_mapping_in",
        names.POOLER: "pooler",
    },
    "bert": {**_EMBEDDINGS, names.POOLER: "pooler.dense"},
}
_BLOCK = {
    "albert": "encoder.albert_layer_groups.{}.albert_layers.{}",
    "bert": "encoder.layer.{}",
}
BLOCK_PARTS = {
    "albert": {
        names.QUERY: "attention.query",
        names.KEY: "attention.key",
        names.VALUE: "attention.value",
        names.ATTENTION_OUTPUT: "attention.dense",
        names.ATTENTION_NORM: "attention.LayerNorm",
        names.FEED_FORWARD_IN: "ffn",
        names.FEED_FORWARD_OUT: "ffn_output",
        names.FEED_FORWARD_NORM: "full_layer_layer_norm",
    },
    "bert": {
        names.QUERY: "attention.self.query",
        names.KEY: "attention.self.key",
        names.VALUE: "attention.self.value",
        names.ATTENTION_OUTPUT: "attention.output.dense",
        names.ATTENTION_NORM: "attention.output.LayerNorm",
        names.FEED_FORWARD_IN: "intermediate.dense",
        names.FEED_FORWARD_OUT: "output.dense",
        names.FEED_FORWARD_NORM: "output.LayerNorm",
    },
}
_TASK_HEADS = {"": "classifier", "cls/squad": "qa_outputs"}
_HEADS = {
    "albert": {
        names.MASKED_LM_TRANSFORM: "predictions.dense",
        names.MASKED_LM_NORM: "predictions.LayerNorm",
        "cls/predictions": "predictions",
        "cls/seq_relationship": "sop_classifier.classifier",
        **_TASK_HEADS,
    },
    "bert": {
        names.MASKED_LM_TRANSFORM: "cls.predictions.transform.dense",
        names.MASKED_LM_NORM: "cls.predictions.transform.LayerNorm",
        "cls/predictions": "cls.predictions",
        "cls/seq_relationship": "cls.seq_relationship",
        **_TASK_HEADS,
    },
}
_OUR_BLOCK = re.compile(r"bert/encoder/transformer/group_(\d+)/inner_group_(\d+)/(.+)")


def transformers_name(name: str, family: str) -> str:
    """`family` is albert or bert."""
    scope, _, leaf = (name, "", "") if name in _EMBEDDINGS else name.rpartition("/")
    if block := _OUR_BLOCK.fullmatch(scope):
        part = BLOCK_PARTS[family][block[3]]
        module = f"{family}.{_BLOCK[family].format(block[1], block[2])}.{part}"
    else:
        module = _HEADS[family].get(scope) or f"{family}.{_ENCODER[family][scope]}"
    return f"{module}.{'bias' if leaf in ('bias', 'beta', 'output_bias') else 'weight'}"


def tied_name(name: str, family: str) -> str | None:
    """The second name of a weight that the masked-word head's last layer shares."""
    leaf = {names.WORD_EMBEDDINGS: "weight", names.MASKED_LM_BIAS: "bias"}.get(name)
    return leaf and f"{_HEADS[family]['cls/predictions']}.decoder.{leaf}"


def is_transposed(name: str) -> bool:
    return name.endswith("/kernel")


def as_transformers_tensors(weights: Arrays, family: str) -> Arrays:
    """Its ALBERT always has a layer after the embeddings. Where ours has none, that's identity."""
    kernel, bias = (f"{names.EMBEDDING_PROJECTION}/{leaf}" for leaf in ("kernel", "bias"))
    if family == "albert" and kernel not in weights:
        width = weights[names.WORD_EMBEDDINGS].shape[1]
        weights = weights | {kernel: np.eye(width), bias: np.zeros(width)}
    return {
        transformers_name(name, family): np.ascontiguousarray(
            array.T if is_transposed(name) else array, np.float32
        )
        for name, array in weights.items()
    }

"""Translates between transformers' config.json, for ALBERT or BERT, and the original's keys."""

from typing import Any

from albert_tpu.errors import Faults, Refused

CONFIG_NAME = "config.json"
# Each of our activations, with transformers' names for it. The first is the usual one.
ACTIVATION_NAMES = {
    "gelu": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate"),
    "gelu_erf": ("gelu", "gelu_python"),
    "relu": ("relu",),
    "tanh": ("tanh",),
    "linear": ("linear",),
}
# Our model has no other value for these.
FIXED = {"layer_norm_eps": 1e-12, "tie_word_embeddings": True}
_ABSENT = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "pruned_heads": {},
    "quantization_config": None,
    "auto_map": None,
}
# Where transformers' defaults differ from the original's.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "albert": {"vocab_size": 30000, "hidden_act": "gelu_new"},
    "bert": {"vocab_size": 30522, "hidden_act": "gelu", "type_vocab_size": 2},
}


def layer_groups_in_transformers(layers: int, groups: int) -> list[int]:
    """It divides in floating point, so for a few uneven counts a layer falls one group short."""
    return [int(layer / (layers / groups)) for layer in range(layers)]


def in_our_terms(content: dict[str, Any], path: str) -> dict[str, Any]:
    family = content.get("model_type")
    if family not in list(_DEFAULTS):
        raise Refused(f"{path} has model_type {family!r}. Name an ALBERT or a BERT model.")
    values, faults = _DEFAULTS[family] | content, Faults()
    for key, ours in (FIXED | _ABSENT).items():
        if values.get(key) not in (None, ours):
            needs = f"only {ours!r}" if ours else "no such setting"
            faults.add(
                f"{path} has {key} {str(values[key])[:60]}, and our model has {needs}, so its "
                "outputs would differ. Use another model."
            )
    theirs = values["hidden_act"]
    if matches := [ours for ours, names in ACTIVATION_NAMES.items() if theirs in names]:
        values["hidden_act"] = matches[0]
    else:
        faults.add(f"{path} has hidden_act {theirs!r}, which our model lacks. Use another model.")
    faults.refuse_if_any()
    return values


def in_their_terms(ours: dict[str, Any]) -> dict[str, Any]:
    """The way back, for the keys of a standard model."""
    # transformers insists on these being floats, whereas a config file may say 0.
    fractions = ("hidden_dropout_prob", "attention_probs_dropout_prob", "initializer_range")
    activation = ACTIVATION_NAMES[ours["hidden_act"]][0]
    return ours | {key: float(ours[key]) for key in fractions} | {"hidden_act": activation}

"""Writes a folder that transformers loads: its class, config.json, tensors and tokeniser."""

import dataclasses
import os
from typing import Any

import safetensors.numpy

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.export.card import Contents
from albert_tpu.export.source import Source
from albert_tpu.export.transformers_check import check_folder
from albert_tpu.export.transformers_tokenizer import as_tokenizers, special_tokens
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.stored_head import ARCHITECTURES
from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.formats import stored_vocabulary, transformers_config
from albert_tpu.model.formats.safetensors_files import WEIGHTS_NAME
from albert_tpu.model.formats.transformers_names import as_transformers_tensors
from albert_tpu.model.weights import Arrays
from albert_tpu.text import tokenizer_json
from albert_tpu.text.model_proto import ModelProto
from albert_tpu.text.phonemes.inventory import PhonemeTokenizer
from albert_tpu.text.vocabulary import Tokenizer

_PROBLEM_TYPES = {"classification": "single_label_classification", "regression": "regression"}

_ONE_TEXT = '"An example."'
# For the card's example: the tokeniser's arguments, and the lines that follow the model's call.
_USES = {
    None: (_ONE_TEXT, "print(outputs.last_hidden_state.shape)  # [1, pieces, {width}]"),
    "classification": (
        _ONE_TEXT,
        "print(model.config.id2label[outputs.logits[0].argmax().item()])",
    ),
    "regression": (_ONE_TEXT, "print(outputs.logits[0, 0].item())"),
    "tagging": (
        _ONE_TEXT,
        "for piece, tag in zip(inputs.tokens(), outputs.logits[0].argmax(-1).tolist()):\n"
        "    print(piece, model.config.id2label[tag])",
    ),
    "choice": (
        '["A passage."] * 2, ["Which? This one.", "Which? That."], padding=True',
        "print(outputs.logits[0].argmax().item())",
    ),
    "span": (
        '"Who wrote it?", "Ada wrote it."',
        "start, end = outputs.start_logits.argmax(), outputs.end_logits.argmax()\n"
        "print(tokenizer.decode(inputs.input_ids[0, start : end + 1]))",
    ),
}


def write_transformers_export(source: Source, folder: str) -> Contents:
    if isinstance(source.tokenizer, PhonemeTokenizer):
        raise Refused(
            f"{source.pretrained.name} reads phonemes, and transformers' ALBERT has neither its "
            "tokeniser nor its heads. Use --format=styletts2, whose encoder AlbertModel loads."
        )
    config, head, length = source.config, source.head, source.history.max_seq_length
    sentences = write_transformers(config, source.weights, source.tokenizer, head, folder, length)
    return Contents("a transformers folder", sentences, {"Use it": example_for(config, head)})


def write_transformers(
    config: AlbertConfig,
    weights: Arrays,
    tokenizer: Tokenizer,
    head: Head | None,
    folder: str,
    trained_length: int | None = None,
) -> list[str]:
    """Writes into a local folder, and gives sentences for the model card."""
    written, arrays = regrouped(config, weights)
    class_name, kept = _choose_class(written, arrays, head)
    arrays = {name: arrays[name] for name in kept}
    tensors = as_transformers_tensors(arrays, _family_of(written))
    files.make_dirs(folder)
    files.write_bytes(
        os.path.join(folder, WEIGHTS_NAME), safetensors.numpy.save(tensors, {"format": "pt"})
    )
    files.write_json(
        os.path.join(folder, transformers_config.CONFIG_NAME),
        _config_json(written, class_name, tokenizer, head),
    )
    # Later positions are untrained, and `predict` cuts a text at the same length.
    length = (head.max_seq_length if head else trained_length) or config.max_position_embeddings
    write_tokenizer(folder, tokenizer, min(length, config.max_position_embeddings))

    checked = check_folder(folder, config, weights, arrays, tokenizer, head)
    # config.json has no place for the length trained at, or for how the task's files are read.
    # It comes after the check, which is to find the labels in config.json.
    if head:
        head.save(folder)
    notes = [f"The folder holds `{class_name}`.", *checked]
    if len(tensors) > len(arrays):
        notes.append(
            "`embedding_hidden_mapping_in` is an identity matrix, as this model has no such layer. "
            "Freeze it in training, if the result is to come back to albert-tpu."
        )
    if written != config:
        notes.append(
            f"Each layer has its own copy of the weights, because transformers would share "
            f"{config.num_hidden_groups} groups among {config.num_hidden_layers} layers otherwise."
        )
    return notes


def write_tokenizer(folder: str, tokenizer: Tokenizer, length: int) -> None:
    stored_vocabulary.save_vocabulary(folder, tokenizer)
    as_tokenizers(tokenizer).save(os.path.join(folder, tokenizer_json.FILE_NAME))
    settings = {
        # ALBERT's and BERT's own classes would put their rules in place of tokenizer.json's.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        # A typed [SEP] or <unk> is text, as it was in training.
        "split_special_tokens": True,
        "model_max_length": length,
        "do_lower_case": tokenizer.do_lower_case,
        "keep_accents": tokenizer.keep_accents,
        "strip_accents": not tokenizer.keep_accents,
    }
    if tokenizer.has_built_in_choices:
        name = ModelProto(tokenizer.file_bytes).normalizer_name
        settings[tokenizer_json.NORMALIZER_NAME_KEY] = name
    files.write_json(
        os.path.join(folder, tokenizer_json.CONFIG_NAME),
        settings | special_tokens(tokenizer),
    )


def _family_of(config: AlbertConfig) -> str:
    is_unshared = config.num_hidden_groups == config.num_hidden_layers == config.depth
    return "bert" if is_unshared and config.embedding_size == config.hidden_size else "albert"


def regrouped(config: AlbertConfig, weights: Arrays) -> tuple[AlbertConfig, Arrays]:
    """Where transformers would give a layer another group, each layer gets a copy of its own."""
    layers, groups = config.num_hidden_layers, config.num_hidden_groups
    if transformers_config.layer_groups_in_transformers(layers, groups) == config.layer_groups:
        return config, weights
    copied = {name: array for name, array in weights.items() if "/group_" not in name}
    for layer, group in enumerate(config.layer_groups):
        old, new = f"/group_{group}/", f"/group_{layer}/"
        copied |= {name.replace(old, new): a for name, a in weights.items() if old in name}
    return dataclasses.replace(config, num_hidden_groups=layers), copied


def _choose_class(
    config: AlbertConfig, weights: Arrays, head: Head | None
) -> tuple[str, list[str]]:
    """The class with the most heads that `weights` can fill, and the weights that go with it."""
    if config.departures:
        raise Refused(
            f"transformers' ALBERT and BERT can't express {', '.join(config.departures)}. Use "
            "--format=savedmodel."
        )
    family, encoder = _family_of(config).capitalize(), names.encoder_shapes(config)
    if head:
        if head.kind not in ARCHITECTURES:
            raise Refused(
                "transformers has no class for the original's SQuAD 2.0 head, in which an "
                "answer's end depends on its start. Use --format=savedmodel."
            )
        return family + ARCHITECTURES[head.kind], list(head.model_shapes(config))
    masked_lm, order = names.masked_lm_shapes(config), names.sentence_order_shapes(config)
    kept = [*encoder]
    for part in (masked_lm, names.pooler_shapes(config), order):
        kept += [name for name in part if part.keys() <= weights.keys() and name not in kept]
    if not masked_lm.keys() <= weights.keys():
        return f"{family}Model", kept
    return family + ("ForPreTraining" if order.keys() <= weights.keys() else "ForMaskedLM"), kept


def _config_json(
    config: AlbertConfig, class_name: str, tokenizer: Tokenizer, head: Head | None
) -> dict[str, Any]:
    content = transformers_config.in_their_terms(config.as_json()) | transformers_config.FIXED
    content |= {
        "model_type": _family_of(config),
        "architectures": [class_name],
        "pad_token_id": tokenizer.special.pad,
    }
    if _family_of(config) == "bert":
        for key in ("embedding_size", "num_hidden_groups", "inner_group_num"):
            del content[key]
    else:
        content |= {"bos_token_id": tokenizer.special.cls, "eos_token_id": tokenizer.special.sep}
    if head and head.kind in _PROBLEM_TYPES:
        content["problem_type"] = _PROBLEM_TYPES[head.kind]
    if labels := head and (("score",) if head.kind == "regression" else head.labels):
        content["id2label"] = {str(index): label for index, label in enumerate(labels)}
        content["label2id"] = {label: index for index, label in enumerate(labels)}
    return content


def example_for(config: AlbertConfig, head: Head | None) -> str:
    """Python source, to be run in the export's folder."""
    kind = head.kind if head else None
    auto = f"AutoModel{ARCHITECTURES[kind] if kind else ''}"
    arguments, ending = _USES[kind]
    # The options of one question go in together, as [1, options, pieces].
    inputs = "{name: ids[None] for name, ids in inputs.items()}" if kind == "choice" else "inputs"
    return (
        f"from transformers import {auto}, AutoTokenizer\n\n"
        'tokenizer = AutoTokenizer.from_pretrained(".")\n'
        f'model = {auto}.from_pretrained(".")\n'
        f'inputs = tokenizer({arguments}, truncation=True, return_tensors="pt")\n'
        f"outputs = model(**{inputs})\n"
        f"{ending.format(width=config.hidden_size)}\n"
    )

"""Writes a folder that transformers loads, and checks it against its source."""

import os

import safetensors.numpy

from albert_tpu import files
from albert_tpu.export import transformers_layout as layout
from albert_tpu.export.transformers_check import check_folder
from albert_tpu.export.transformers_tokenizer import as_tokenizers, special_tokens
from albert_tpu.finetune.head import Head
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.formats import stored_vocabulary, transformers_config
from albert_tpu.model.formats.safetensors_files import WEIGHTS_NAME
from albert_tpu.model.weights import Arrays
from albert_tpu.text import tokenizer_json
from albert_tpu.text.model_proto import ModelProto
from albert_tpu.text.vocabulary import Tokenizer


def write_transformers(
    config: AlbertConfig,
    weights: Arrays,
    tokenizer: Tokenizer,
    head: Head | None,
    folder: str,
    trained_length: int | None = None,
) -> list[str]:
    """Writes into a local folder, and gives sentences for the model card."""
    written, arrays = layout.regrouped(config, weights)
    class_name, kept = layout.choose_class(written, arrays, head)
    arrays = {name: arrays[name] for name in kept}
    files.make_dirs(folder)
    files.write_bytes(
        os.path.join(folder, WEIGHTS_NAME),
        safetensors.numpy.save(layout.tensors(written, arrays), {"format": "pt"}),
    )
    files.write_json(
        os.path.join(folder, transformers_config.CONFIG_NAME),
        layout.config_json(written, class_name, tokenizer, head),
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
    if layout.needs_identity(written):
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

"""The vocabulary that lies beside a model's weights, and how text was prepared for it."""

import os

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.text import stored_choices, tokenizer_json
from albert_tpu.text.beside_weights import check_is_not_replaced, check_place_for, vocabulary_in
from albert_tpu.text.stored_choices import choices_of
from albert_tpu.text.tokenizer import VocabularyChoice, read_vocabulary, with_choices
from albert_tpu.text.vocabulary import Tokenizer

# The classes of transformers that split text as ours do.
_KNOWN_CLASSES = (
    *("AlbertTokenizer", "BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer"),
    *("PreTrainedTokenizer", "TokenizersBackend"),
)


def save_vocabulary(folder: str, tokenizer: Tokenizer) -> None:
    files.write_bytes(os.path.join(folder, tokenizer.file_name), tokenizer.file_bytes)
    stored_choices.save_choices(folder, tokenizer)


def place_vocabulary(folder: str, tokenizer: Tokenizer) -> VocabularyChoice:
    """Saves it unless another is there, and gives the flags that load it."""
    choices = choices_of(tokenizer)
    if (present := vocabulary_in(folder)) and (
        read_vocabulary(present).fingerprint != tokenizer.fingerprint
        or stored_choices.our_choices(folder, tokenizer) not in ({}, choices)
    ):
        raise Refused(
            f"{present} is another vocabulary, or has other casing or accents, and records or "
            "checkpoints may depend on it. Give the flags that it was made with, or name another "
            "--output_dir."
        )
    check_place_for(tokenizer, folder)
    files.make_dirs(folder)
    save_vocabulary(folder, tokenizer)
    kind = "vocab_file" if tokenizer.file_name == "vocab.txt" else "spm_model_file"
    return VocabularyChoice.pick({**choices, kind: os.path.join(folder, tokenizer.file_name)})


def tokenizer_in(folder: str, flags: VocabularyChoice) -> Tokenizer | None:
    """The folder's own. `flags` may change its casing and accents, but not its file."""
    if not (path := vocabulary_in(folder)):
        return None
    vocabulary = read_vocabulary(path)
    check_is_not_replaced(path, vocabulary)
    if not flags.path:
        _refuse_other_rules(path, vocabulary)
    choices = stored_choices.choices_in(folder, vocabulary, choices_of(flags))
    return with_choices(vocabulary, path, choices, already_used_for="the weights")


def _refuse_other_rules(path: str, vocabulary: Tokenizer) -> None:
    folder = os.path.dirname(path)
    config = stored_choices.json_in(folder, tokenizer_json.CONFIG_NAME)
    rules = [
        f"{key} false"
        for key in ("tokenize_chinese_chars", "do_basic_tokenize")
        if config.get(key) is False
    ]
    kind = config.get("tokenizer_class")
    if kind and not str(kind).startswith(_KNOWN_CLASSES):
        rules.append(f"the class {kind}")
    added = stored_choices.json_in(folder, tokenizer_json.FILE_NAME).get("added_tokens")
    tokens = added if isinstance(added, list) else []
    ids = [token.get("id") for token in tokens if isinstance(token, dict)]
    ids += stored_choices.json_in(folder, "added_tokens.json").values()
    if vocabulary.vocab_size in ids:
        rules.append("tokens from add_tokens")
    if rules:
        flag = "vocab_file" if vocabulary.file_name == "vocab.txt" else "spm_model_file"
        raise Refused(
            f"The tokeniser in {folder} has {' and '.join(rules)}, which ours doesn't follow, so "
            "some texts would get other ids than the model was trained on. Name another model, or "
            f"give --{flag}={path} to use its pieces under our rules."
        )

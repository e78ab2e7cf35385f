"""Loads a vocabulary of any kind, recognised by its content."""

import codecs
import dataclasses
import os
import re

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.options import Settings, option
from albert_tpu.progress import log
from albert_tpu.text import tokenizer_json
from albert_tpu.text.phonemes import inventory
from albert_tpu.text.sentence_piece import SentencePieceTokenizer
from albert_tpu.text.stored_choices import Choices, choices_beside, choices_of, json_in
from albert_tpu.text.vocabulary import Tokenizer
from albert_tpu.text.word_piece import WordPieceTokenizer

MAX_VOCABULARY_BYTES = 64 * 2**20
# A model opens with its first piece: field 1, which holds a field 1 and later a float field 2.
_MODEL_START = re.compile(rb"\n.\n.{2,128}?\x15", re.DOTALL)
_SCORED_PIECES = re.compile(r"([^\t\n]+\t(0|-[\d.e+-]+)\r?\n){3}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class VocabularyChoice(Settings):
    spm_model_file: str | None = option(None, help="A SentencePiece model, such as spiece.model.")
    vocab_file: str | None = option(
        None, help="A WordPiece vocab.txt. It is not read when --spm_model_file is given."
    )
    do_lower_case: bool | None = option(
        None,
        help="Lower-case the text. Without it, the vocabulary decides: by its own settings, or "
        "else by whether its pieces have capitals.",
    )
    keep_accents: bool | None = option(
        None,
        help="Keep accents and other marks. Without it, the vocabulary decides: by its own "
        "settings, or else by whether its pieces have marks.",
    )

    @property
    def path(self) -> str | None:
        named = self.spm_model_file or self.vocab_file
        return os.path.expanduser(named) if named else None

    def load(self) -> Tokenizer:
        if not (path := self.path):
            raise Refused(
                "Missing a vocabulary. Give --spm_model_file, which `albert-tpu train_vocab` "
                "makes, or a WordPiece --vocab_file."
            )
        vocabulary = read_vocabulary(path)
        return with_choices(vocabulary, path, choices_beside(path, vocabulary, choices_of(self)))

    def stated(self) -> Choices:
        """What the flags and the files beside the vocabulary say, with no guess from its pieces."""
        assert self.path
        return choices_beside(self.path, read_vocabulary(self.path), choices_of(self))

    def settled(self) -> "VocabularyChoice":
        """With nothing left for a later stage to decide."""
        tokenizer = self.load()
        return dataclasses.replace(
            self, do_lower_case=tokenizer.do_lower_case, keep_accents=tokenizer.keep_accents
        )


def load_tokenizer(
    path: str | os.PathLike[str],
    *,
    do_lower_case: bool | None = None,
    keep_accents: bool | None = None,
) -> Tokenizer:
    """The tokeniser for a spiece.model, a vocab.txt or a tokenizer.json.

    None leaves a choice to the settings beside the file, or else to its pieces.
    """
    return VocabularyChoice(
        spm_model_file=os.fspath(path), do_lower_case=do_lower_case, keep_accents=keep_accents
    ).load()


def read_vocabulary(path: str) -> Tokenizer:
    """The file by itself, to compare it or to pass to `with_choices`."""
    if not files.exists(path) or files.is_dir(path):
        raise Refused(f"There is no vocabulary file {path}. Name a spiece.model or a vocab.txt.")
    if files.size(path) > MAX_VOCABULARY_BYTES:
        raise Refused(f"{path} is over {MAX_VOCABULARY_BYTES >> 20} MB. Is it the vocabulary?")
    folder, name = os.path.split(path)
    if name == tokenizer_json.FILE_NAME:
        settings = json_in(folder, tokenizer_json.CONFIG_NAME)
        content = tokenizer_json.vocabulary_from_json(path, settings)
    else:
        content = files.read_bytes(path)
    return parse_vocabulary(content, path, None, None)


def with_choices(
    vocabulary: Tokenizer, path: str, choices: Choices, *, already_used_for: str | None = None
) -> Tokenizer:
    """Leaves to the pieces what `choices` lack, and tells when these keep text from being folded.

    `already_used_for` names weights or records that were made with the vocabulary.
    """
    tokenizer = vocabulary
    if not choices.items() <= choices_of(vocabulary).items():
        lower, keep = choices.get("do_lower_case"), choices.get("keep_accents")
        tokenizer = parse_vocabulary(vocabulary.file_bytes, path, lower, keep)
    if "keep_accents" not in choices and (share := tokenizer.marked_share):
        marks = f"{path} has accents or other marks in {share:.1%} of its pieces"
        if already_used_for and isinstance(tokenizer, SentencePieceTokenizer):
            raise Refused(
                f"{marks}, and nothing tells whether {already_used_for} were made with them. Give "
                "--keep_accents if so, or --nokeep_accents if the text went through the original "
                "ALBERT's scripts, which always strip them."
            )
        log.info("%s, so text keeps them.", marks)
    if "do_lower_case" not in choices and (share := tokenizer.cased_share):
        log.info(f"{path} is cased: {share:.1%} of its pieces have capitals, so text keeps them.")
    if isinstance(tokenizer, WordPieceTokenizer):
        tokenizer.warn_of_repeats(path)
    return tokenizer


def parse_vocabulary(
    content: bytes, path: str, do_lower_case: bool | None, keep_accents: bool | None
) -> Tokenizer:
    try:
        if _MODEL_START.match(content):
            return SentencePieceTokenizer(content, path, do_lower_case, keep_accents)
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except (RuntimeError, ValueError, OSError):
        raise Refused(
            f"{path} is neither a whole SentencePiece model nor a vocab.txt in UTF-8. Copy it "
            "again, or name another file."
        ) from None
    if text.startswith(inventory.HEADING):
        return inventory.PhonemeTokenizer.parse(text, path)
    if _SCORED_PIECES.match(text):
        raise Refused(
            f"{path} only lists the pieces of a SentencePiece model. Give the model itself: "
            f"--spm_model_file={os.path.splitext(path)[0]}.model."
        )
    return WordPieceTokenizer(text, path, do_lower_case, keep_accents)

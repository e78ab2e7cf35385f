"""A trained model in any form that --init_checkpoint takes, with its config and vocabulary."""

import dataclasses
import functools
import os
from collections.abc import Collection, Iterable

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.model import config as configs
from albert_tpu.model import warm_start
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.formats import stored_vocabulary, stored_weights, transformers_config
from albert_tpu.model.formats.location import Location, locate
from albert_tpu.model.weights import WORD_EMBEDDINGS, Arrays, Shapes, pretraining_shapes
from albert_tpu.progress import log
from albert_tpu.text.stored_choices import Choices, choices_beside, choices_in, choices_of
from albert_tpu.text.terms import extends
from albert_tpu.text.tokenizer import VocabularyChoice, read_vocabulary, with_choices
from albert_tpu.text.vocabulary import Tokenizer

_NO_FLAGS = VocabularyChoice()


class Pretrained:
    """`config` and `tokenizer` are read, and may be refused, when they are first asked for."""

    def __init__(
        self, location: Location, albert_config_file: str | None, vocabulary: VocabularyChoice
    ) -> None:
        self.name, self.folder = location.name, location.folder
        self._config_flag, self._vocabulary_flags = albert_config_file, vocabulary
        self.own_vocabulary_file = stored_vocabulary.vocabulary_in(self.folder)
        # The content of config.json; empty unless this is a transformers model.
        self.transformers_config = {}
        self._load_config = functools.cache(configs.load_config)
        if location.prefix:
            self.own_config_file = configs.config_in(self.folder)
            self.weights = stored_weights.checkpoint_weights(location.prefix)
        else:
            self.own_config_file = path = os.path.join(self.folder, transformers_config.CONFIG_NAME)
            self.transformers_config = transformers_config.in_our_terms(files.read_json(path), path)
            self.weights = stored_weights.transformers_weights(
                self.name,
                self.folder,
                self._load_config(path),
                self.transformers_config["model_type"],
            )
        # Under our names, without the optimiser's slots or a run's state.
        self.shapes: Shapes = self.weights.shapes

    @functools.cached_property
    def config(self) -> AlbertConfig:
        name = self._config_flag or self.own_config_file
        if not name:
            raise Refused(
                f"No config lies beside {self.name}. Name its own with --albert_config_file: a "
                f"JSON file, or one of {', '.join(configs.PRESETS)}."
            )
        config = self._load_config(name)
        if configs.is_preset(name) and self.shapes.get(WORD_EMBEDDINGS):
            config = dataclasses.replace(config, vocab_size=self.shapes[WORD_EMBEDDINGS][0])
        warm_start.refuse_other_shapes(self.name, self.shapes, pretraining_shapes(config))
        return config

    @functools.cached_property
    def own_tokenizer(self) -> Tokenizer | None:
        """For the vocabulary beside the weights, even if flags name another."""
        return stored_vocabulary.tokenizer_in(self.folder, self._vocabulary_flags)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = self._named_tokenizer() or self.own_tokenizer
        if not tokenizer:
            raise Refused(
                f"No vocabulary lies beside {self.name}. Name its own with --spm_model_file or "
                "--vocab_file."
            )
        rows = self.shapes.get(WORD_EMBEDDINGS)
        if rows and tokenizer.vocab_size > rows[0]:
            raise Refused(
                f"The vocabulary has {tokenizer.vocab_size} pieces, but {self.name} has embeddings "
                f"for {rows[0]}. Name the vocabulary that it was trained with."
            )
        return tokenizer

    def _named_tokenizer(self) -> Tokenizer | None:
        if not (path := self._vocabulary_flags.path):
            return None
        named, given = read_vocabulary(path), choices_of(self._vocabulary_flags)
        beside = choices_beside(path, named, given)
        if (own := self._own_pieces) and not extends(named, own):
            log.warning("%s is not the vocabulary that lies beside %s.", path, self.name)
            return with_choices(named, path, beside, already_used_for="the weights")
        return self.tokenizer_from(named, path, beside)

    @functools.cached_property
    def _own_pieces(self) -> Tokenizer | None:
        """A file that can't be read is one reason to name another."""
        try:
            return read_vocabulary(path) if (path := self.own_vocabulary_file) else None
        except Refused:
            return None

    def tokenizer_from(self, vocabulary: Tokenizer, path: str, otherwise: Choices) -> Tokenizer:
        """This model's vocabulary from elsewhere, or one that extends it, as the model takes it."""
        own = self._own_pieces or vocabulary
        choices = otherwise | choices_in(self.folder, own, choices_of(self._vocabulary_flags))
        return with_choices(vocabulary, path, choices, already_used_for="the weights")

    def read(self, names: Iterable[str]) -> Arrays:
        """As float32. Refuses weights that are missing or not finite."""
        return self.weights.read(names)

    def load(self, wanted: Shapes, required: Collection[str]) -> Arrays:
        """Those of `wanted` that are stored. Logs what was loaded, what is new and what is left."""
        return warm_start.load_weights(self.weights, wanted, required)


def open_pretrained(
    init_checkpoint: str,
    *,
    albert_config_file: str | None = None,
    vocabulary: VocabularyChoice = _NO_FLAGS,
) -> Pretrained:
    """The config and vocabulary beside the weights are used unless the arguments name others."""
    return Pretrained(locate(init_checkpoint), albert_config_file, vocabulary)


def save_beside(folder: str, config: AlbertConfig, tokenizer: Tokenizer) -> None:
    """With these in their folder, checkpoints can be opened with no other flag."""
    configs.save_config(os.path.join(folder, configs.CONFIG_NAME), config)
    stored_vocabulary.save_vocabulary(folder, tokenizer)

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
from albert_tpu.model.depth_growth import regrown, with_layers
from albert_tpu.model.formats import stored_vocabulary, stored_weights, transformers_config
from albert_tpu.model.formats.location import Location, locate
from albert_tpu.model.weights import WORD_EMBEDDINGS, Arrays, Shapes, pretraining_shapes
from albert_tpu.progress import log
from albert_tpu.text.beside_weights import check_is_not_replaced, check_without_own, vocabulary_in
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
        self.own_vocabulary_file = vocabulary_in(self.folder)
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
        return self.at_own_depth(self.grown_config)

    @functools.cached_property
    def grown_config(self) -> AlbertConfig:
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

    def at_own_depth(self, config: AlbertConfig) -> AlbertConfig:
        if layers := self.weights.growing_layers:
            log.info("%s had grown to %d layers, and is used with those.", self.name, layers)
        return with_layers(config, layers)

    def grown_to(self, config: AlbertConfig, weights: Arrays) -> Arrays:
        """Its weights for all of the config's layers, to go on pretraining with."""
        return weights | regrown(weights, with_layers(config, self.weights.growing_layers), config)

    @functools.cached_property
    def own_tokenizer(self) -> Tokenizer | None:
        """For the vocabulary beside the weights, even if flags name another."""
        return stored_vocabulary.tokenizer_in(self.folder, self._vocabulary_flags)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = self.named_tokenizer() or self.own_tokenizer
        if not tokenizer:
            raise Refused(
                f"No vocabulary lies beside {self.name}. Name its own with --spm_model_file or "
                "--vocab_file."
            )
        self.check_has_rows_for(tokenizer.vocab_size)
        return tokenizer

    def check_has_rows_for(self, pieces: int) -> None:
        rows = self.shapes.get(WORD_EMBEDDINGS)
        if rows and pieces > rows[0]:
            raise Refused(
                f"The vocabulary has {pieces} pieces, but {self.name} has embeddings for "
                f"{rows[0]}. Name the vocabulary that it was trained with."
            )

    def named_tokenizer(self) -> Tokenizer | None:
        """The one that flags name, which may only add to the model's own."""
        if not (path := self._vocabulary_flags.path):
            return None
        named = read_vocabulary(path)
        self.check_takes(named, path)
        beside = choices_beside(path, named, choices_of(self._vocabulary_flags))
        return self.tokenizer_from(named, path, beside)

    def check_takes(self, vocabulary: Tokenizer, origin: str) -> None:
        """For use with the weights as they are, row by row."""
        if not self.own_pieces:
            self.check_has_rows_for(vocabulary.vocab_size)
            check_without_own(self.name, self.folder, vocabulary.fingerprint, origin)
        elif self.is_new_vocabulary(vocabulary):
            raise Refused(
                f"{origin} is not the vocabulary of {self.name}, so its ids mean other pieces. "
                "Leave out the flag that names it. To carry the model over to that vocabulary, "
                "give both to `pretrain`."
            )

    @functools.cached_property
    def own_pieces(self) -> Tokenizer | None:
        """The file beside the weights, as it is. One that can't be read is a reason to name one."""
        if not (path := self.own_vocabulary_file):
            return None
        try:
            own = read_vocabulary(path)
        except Refused:
            return None
        check_is_not_replaced(path, own)
        return own

    def is_new_vocabulary(self, vocabulary: Tokenizer) -> bool:
        """Whether some id of this model is known to mean another piece there."""
        return self.own_pieces is not None and not extends(vocabulary, self.own_pieces)

    def tokenizer_as_trained(self) -> Tokenizer:
        """Its own, whatever the flags say of casing: beside a new vocabulary, they are for that."""
        own, path = self.own_pieces, self.own_vocabulary_file
        assert own and path
        self.check_has_rows_for(own.vocab_size)
        return with_choices(own, path, choices_in(self.folder, own, {}))

    def tokenizer_from(self, vocabulary: Tokenizer, path: str, otherwise: Choices) -> Tokenizer:
        """This model's vocabulary from elsewhere, or one that extends it, as the model takes it."""
        own = self.own_pieces or vocabulary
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

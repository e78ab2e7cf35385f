"""`pretrain`'s way from raw text to a vocabulary and records."""

import dataclasses
import os
from collections.abc import Callable

from albert_tpu import files
from albert_tpu.data.creation import create_pretraining_data
from albert_tpu.data.manifest import Manifest
from albert_tpu.data.record_set import held_out, open_records
from albert_tpu.data.settings import ExampleSettings, OutputSettings
from albert_tpu.errors import Faults, Refused
from albert_tpu.model.checkpoint import saved_steps
from albert_tpu.model.config import config_in, is_preset, load_config
from albert_tpu.model.formats.stored_vocabulary import place_vocabulary
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.progress import log
from albert_tpu.text.beside_weights import vocabulary_in
from albert_tpu.text.corpus import Corpus, CorpusSettings
from albert_tpu.text.paths import refuse_output_among
from albert_tpu.text.terms import Terms
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.text.vocab_training import VocabSettings, train_vocab
from albert_tpu.text.weights import parse_weights
from albert_tpu.training import run_files
from albert_tpu.training.pretraining import choosing, sizing
from albert_tpu.training.pretraining.continued_vocabulary import (
    check_fit,
    continued_vocabulary,
    takes_new_vocabulary,
)
from albert_tpu.training.pretraining.run import run_pretraining
from albert_tpu.training.pretraining.samples import filled_masks
from albert_tpu.training.pretraining.sizing import Choices
from albert_tpu.training.recipe_settings import Architecture
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.supervision.job import Scores


class TextSource:
    def __init__(self, given: Choices) -> None:
        self._given, self._folder = given, given["output_dir"]
        self._corpus = CorpusSettings.pick(given)
        self._weights = given.get("input_weights")
        is_mixed = parse_weights(self._weights, self._corpus.input_file) is not None
        entries = files.split_list(self._corpus.input_file) if is_mixed else [given["input_file"]]

        def texts_by_folder(name: str) -> dict[str, str]:
            records = os.path.join(self._folder, name)
            return {
                os.path.join(records, str(number)) if is_mixed else records: entry
                for number, entry in enumerate(entries)
            }

        self._texts = texts_by_folder("records")
        self._short_texts = texts_by_folder("short_records") if given.get("short_share") else {}
        self.input_file = ",".join(self._texts)
        refuse_output_among(self._corpus.input_file, self._folder, "spiece.model")
        self._remembered: Choices = run_files.read(self._folder, run_files.CHOICES).get(
            "choices", {}
        )
        self._continued, start, own_config = None, None, None
        if (name := given.get("init_checkpoint")) is not None:
            start = open_pretrained(name, vocabulary=VocabularyChoice.pick(given))
            if takes_new_vocabulary(start, given, has_learnt="vocab_size" in self._remembered):
                self._given = given | {"new_vocab": True}
            else:
                self._continued = continued_vocabulary(start, Terms.pick(given))
            own_config = start.own_config_file
        elif idle := given.keys() & {"add_terms", "new_vocab"}:
            raise Refused(f"--{min(idle)} needs --init_checkpoint. Leave it out for a new model.")
        named = given.get("albert_config_file")
        self._config_name = named or own_config or config_in(self._folder) or "tiny"
        # A continued model's own config changes to take other pieces and longer examples.
        self._grows = bool(own_config and not named)
        self.config = Architecture.pick(given).applied_to(load_config(self._config_name))
        corpus = Corpus(self._corpus)
        self.corpus_bytes = corpus.total_bytes
        is_decided = "new_vocab" in given or vocabulary_in(self._folder)
        if start and self._continued and not is_decided:
            check_fit(start, self._continued, corpus)

        recipe = None if "recipe" in given else self._remembered.pop("recipe", None)
        if recipe and any(saved_steps(self._folder)):
            raise Refused(
                f"The run in {self._folder} has --recipe={recipe}. Pass that again, or use a new "
                "--output_dir."
            )

    @property
    def flags(self) -> Choices:
        return self._remembered | self._given

    @property
    def has_held_out(self) -> bool:
        return held_out(self.input_file) is not None

    def _settle(self, choices: Choices) -> Choices:
        return choosing.settled(choices, self._remembered, self._given)

    def _remember(self, choices: Choices) -> None:
        self._remembered |= choices
        if run_files.read(self._folder, run_files.CHOICES).get("choices") != self._remembered:
            run_files.write(self._folder, run_files.CHOICES, {"choices": self._remembered})

    def _example_choices(self) -> Choices:
        chosen = self._settle(sizing.example_choices(self.config, self.corpus_bytes, self.flags))
        # Only a cap that was given is a choice to remember.
        return chosen | {k: v for k, v in self.flags.items() if k == "max_predictions_per_seq"}

    def check(self, faults: Faults) -> None:
        given, config = self._given, self.config
        with faults.collect():
            size = VocabSettings.pick({"vocab_size": config.vocab_size} | given).vocab_size
            what = f"--vocab_size is {size}"
            if self._continued:
                size = self._continued.vocab_size
                what = f"The vocabulary has {size} pieces"
            if size > config.vocab_size and not (is_preset(self._config_name) or self._grows):
                faults.add(
                    f"{what}, but {self._config_name} has vocab_size "
                    f"{config.vocab_size}. Make them agree."
                )
        with faults.collect():
            OutputSettings.pick(given)
            length = ExampleSettings.pick(given | self._example_choices()).max_seq_length
            if length > config.max_position_embeddings and not self._grows:
                faults.add(
                    f"--max_seq_length is {length}, but {self._config_name} has "
                    f"max_position_embeddings {config.max_position_embeddings}. Use at most that."
                )

    def _make_vocabulary(self) -> VocabularyChoice:
        if self._continued:
            return place_vocabulary(self._folder, self._continued)
        choice = VocabularyChoice.pick(self._given)
        if choice.spm_model_file or choice.vocab_file:
            return choice.settled()
        size, is_free = self.config.vocab_size, is_preset(self._config_name) or self._grows
        if is_free:
            size = sizing.vocabulary_size(size, self.corpus_bytes)
        chosen = self._settle({"vocab_size": size})
        choosing.announce("Vocabulary", chosen)
        path = train_vocab(
            self._corpus,
            VocabSettings.pick(self._given | chosen),
            self._folder,
            input_weights=self._weights,
            shrink_to_fit=True,
            may_grow=is_free and "vocab_size" not in self._given,
        )
        self._remember(chosen)
        return VocabularyChoice(spm_model_file=path)

    def make_records(self, start_log: Callable[[], None]) -> int:
        self._vocabulary = self._make_vocabulary()
        start_log()
        chosen = self._example_choices()
        choosing.announce("Records", chosen)

        def create(texts: dict[str, str], choices: Choices) -> list[Manifest]:
            return [
                create_pretraining_data(
                    dataclasses.replace(self._corpus, input_file=entry),
                    self._vocabulary,
                    ExampleSettings.pick(self._given | choices),
                    OutputSettings.pick(self._given | {"output_dir": folder}),
                )
                for folder, entry in texts.items()
            ]

        manifests = create(self._texts, chosen)
        if self._short_texts:
            short = sizing.short_example_choices(self._given | chosen)
            choosing.announce("Short records", short)
            create(self._short_texts, chosen | short)
        self._remember(chosen)
        passes = ExampleSettings.pick(manifests[0].settings).passes
        return sum(shard.records for each in manifests for shard in each.train) // passes

    def train(self, flags: Choices) -> Scores:
        if "recipe" in flags:
            self._remember({"recipe": flags["recipe"]})
        flags = flags | dataclasses.asdict(self._vocabulary)
        flags["albert_config_file"] = None if self._grows else self._config_name
        flags["short_input_file"] = ",".join(self._short_texts) or None
        # The records have settled these.
        flags["max_seq_length"] = flags["max_predictions_per_seq"] = None
        scores = run_pretraining(PretrainingRun.pick(flags))

        unseen = held_out(self.input_file)
        records = unseen or open_records(self.input_file)
        samples = "\n  ".join(filled_masks(self._folder, records, self._vocabulary.load()))
        text = "held-out" if unseen else "training"
        log.info("\nThe model's guesses on %s text:\n  %s\n", text, samples)
        return scores

"""`pretrain` as a function: text to vocabulary, records, training and evaluation."""

import dataclasses
import os

from albert_tpu import files
from albert_tpu.data.creation import create_pretraining_data
from albert_tpu.data.manifest import Manifest
from albert_tpu.data.record_set import held_out, open_records
from albert_tpu.data.settings import ExampleSettings, OutputSettings
from albert_tpu.errors import Faults, Refused
from albert_tpu.model.checkpoint import saved_steps
from albert_tpu.model.config import CONFIG_NAME, config_in, is_preset, load_config
from albert_tpu.model.formats.stored_vocabulary import place_vocabulary
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.progress import log, log_to_file
from albert_tpu.text.corpus import Corpus, CorpusSettings
from albert_tpu.text.paths import refuse_output_among
from albert_tpu.text.terms import Terms
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.text.vocab_training import VocabSettings, train_vocab
from albert_tpu.text.weights import parse_weights
from albert_tpu.training import run_files
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.pretraining import choosing, sizing
from albert_tpu.training.pretraining.continued_vocabulary import continued_vocabulary
from albert_tpu.training.pretraining.run import (
    run_pretraining,
)
from albert_tpu.training.pretraining.samples import filled_masks
from albert_tpu.training.pretraining.sizing import Choices
from albert_tpu.training.recipe_settings import Architecture
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.supervision.job import Scores


def pretrain(given: Choices) -> Scores:
    """Takes flags by name, and chooses those that depend on the model and the corpus."""
    with log_to_file(os.path.join(given["output_dir"], run_files.LOG), held=True) as start_log:
        stages = _Stages(given)
        vocabulary = stages.make_vocabulary()
        start_log()
        manifests = stages.make_records(vocabulary)
        scores = stages.train(manifests, vocabulary)
        stages.sum_up(scores, vocabulary)
        return scores


class _Stages:
    """Checks everything when it is made. Each stage skips work that it finds finished."""

    def __init__(self, given: Choices) -> None:
        # Here the choice between the published rule and the tuned rate is itself the automatic one.
        self._given = {k: v for k, v in given.items() if (k, v) != ("learning_rate", "auto")}
        self._folder = given["output_dir"]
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
        files.check_writable(self._folder, "--output_dir")
        refuse_output_among(self._corpus.input_file, self._folder, "spiece.model")
        self._continued, own_config = None, None
        if (name := given.get("init_checkpoint")) is not None:
            choice = VocabularyChoice.pick(given)
            start = open_pretrained(name, vocabulary=choice)
            self._continued = continued_vocabulary(start, choice, Terms.pick(given))
            own_config = start.own_config_file
        elif "add_terms" in given:
            raise Refused("--add_terms needs --init_checkpoint. Leave it out for a new model.")
        named = given.get("albert_config_file")
        self._config_name = named or own_config or config_in(self._folder) or "tiny"
        # A continued model's own config grows to take added terms and longer examples.
        self._grows = bool(own_config and not named)
        self._config = Architecture.pick(given).applied_to(load_config(self._config_name))
        self._corpus_bytes = Corpus(self._corpus).total_bytes

        self._record_path = os.path.join(self._folder, run_files.CHOICES)
        earlier = {}
        if files.exists(self._record_path):
            earlier = files.read_versioned_json(self._record_path, run_files.FORMAT_VERSION)
        self._remembered: Choices = earlier.get("choices", {})
        recipe = self._remembered.get("recipe")
        if recipe and "recipe" not in given and any(saved_steps(self._folder)):
            raise Refused(
                f"The run in {self._folder} has --recipe={recipe}. Pass that again, or use a new "
                "--output_dir."
            )
        self._check()

    def _settle(self, choices: Choices) -> Choices:
        return choosing.settled(choices, self._remembered, self._given)

    def _remember(self, choices: Choices) -> None:
        self._remembered |= choices
        content = {"choices": self._remembered, "format_version": run_files.FORMAT_VERSION}
        files.write_json(self._record_path, content)

    def _example_choices(self) -> Choices:
        given = self._remembered | self._given
        chosen = self._settle(sizing.example_choices(self._config, self._corpus_bytes, given))
        # Only a cap that was given is a choice to remember.
        return chosen | {k: v for k, v in given.items() if k == "max_predictions_per_seq"}

    def _check(self) -> None:
        faults, given, config = Faults(), self._given, self._config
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
        choosing.check_training(config, given, self._corpus_bytes, ",".join(self._texts), faults)
        faults.refuse_if_any()

    def make_vocabulary(self) -> VocabularyChoice:
        if self._continued:
            return place_vocabulary(self._folder, self._continued)
        choice = VocabularyChoice.pick(self._given)
        if choice.spm_model_file or choice.vocab_file:
            return choice.settled()
        size = self._config.vocab_size
        if is_preset(self._config_name):
            size = sizing.vocabulary_size(size, self._corpus_bytes)
        chosen = self._settle({"vocab_size": size})
        choosing.announce("1/3 Vocabulary", chosen)
        path = train_vocab(
            self._corpus,
            VocabSettings.pick(self._given | chosen),
            self._folder,
            input_weights=self._weights,
            shrink_to_fit=True,
            may_grow=is_preset(self._config_name) and "vocab_size" not in self._given,
        )
        self._remember(chosen)
        return VocabularyChoice(spm_model_file=path)

    def make_records(self, vocabulary: VocabularyChoice) -> list[Manifest]:
        chosen = self._example_choices()
        choosing.announce("2/3 Records", chosen)

        def create(texts: dict[str, str], choices: Choices) -> list[Manifest]:
            return [
                create_pretraining_data(
                    dataclasses.replace(self._corpus, input_file=entry),
                    vocabulary,
                    ExampleSettings.pick(self._given | choices),
                    OutputSettings.pick(self._given | {"output_dir": folder}),
                )
                for folder, entry in texts.items()
            ]

        manifests = create(self._texts, chosen)
        if self._short_texts:
            short = sizing.short_example_choices(self._given | chosen)
            choosing.announce("2/3 Short records", short)
            create(self._short_texts, chosen | short)
        self._remember(chosen)
        return manifests

    def train(self, manifests: list[Manifest], vocabulary: VocabularyChoice) -> Scores:
        passes = ExampleSettings.pick(manifests[0].settings).passes
        examples = sum(shard.records for each in manifests for shard in each.train) // passes
        earlier = earlier_recipe(self._folder) if any(saved_steps(self._folder)) else {}
        known = self._remembered | self._given
        chosen = sizing.training_choices(self._config, examples, self._corpus_bytes, known)
        settings = choosing.training_flags("3/3 Training", chosen, earlier, self._given)
        if not earlier and (reason := sizing.why_not_fast(self._config, chosen, known)):
            log.info("This is the published recipe, since %s.", reason)
        if "recipe" in self._given:
            self._remember({"recipe": self._given["recipe"]})
        if self._short_texts:
            settings["short_input_file"] = ",".join(self._short_texts)
        # The records have settled these.
        settings.pop("max_predictions_per_seq", None)
        settings |= dataclasses.asdict(vocabulary)
        config_name = None if self._grows else self._config_name
        settings |= {"input_file": ",".join(self._texts), "albert_config_file": config_name}
        return run_pretraining(PretrainingRun.pick(settings | {"do_eval": True}))

    def sum_up(self, scores: Scores, vocabulary: VocabularyChoice) -> None:
        folder, inputs = self._folder, ",".join(self._texts)
        unseen = held_out(inputs)
        config = load_config(os.path.join(folder, CONFIG_NAME))
        samples = filled_masks(folder, config, unseen or open_records(inputs), vocabulary.load())
        source = "held-out" if unseen else "training"
        log.info("\nThe model's guesses on %s text:\n  %s\n", source, "\n  ".join(samples))
        choosing.tell_outcome(folder, scores, source)

"""`pretrain`'s way from phonemes, or text to be pronounced, to an inventory and records."""

import os
from collections.abc import Callable

from albert_tpu.data.manifest import VocabularyInfo
from albert_tpu.data.phonemes import creation
from albert_tpu.data.phonemes.records import PhonemeManifest, manifest_in
from albert_tpu.data.phonemes.settings import PhonemeSettings
from albert_tpu.data.settings import ExampleSettings
from albert_tpu.errors import Faults, Refused
from albert_tpu.model.checkpoint import saved_steps
from albert_tpu.model.config import AlbertConfig, config_in
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.model.weights import Arrays, encoder_shapes
from albert_tpu.progress import log
from albert_tpu.text.beside_weights import vocabulary_in
from albert_tpu.text.corpus import CorpusSettings
from albert_tpu.text.paths import refuse_output_among
from albert_tpu.text.phonemes.inventory import PhonemeTokenizer
from albert_tpu.text.phonemes.rows import PhonemeCorpus
from albert_tpu.text.tokenizer import load_tokenizer
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.phonemes import choices, model
from albert_tpu.training.phonemes.objective import MASK_FLAGS, PhonemeObjective
from albert_tpu.training.pretraining import choosing, preflight
from albert_tpu.training.pretraining.resumed_course import course_from_here
from albert_tpu.training.pretraining.run import run_pretraining
from albert_tpu.training.pretraining.run_vocabulary import RunVocabulary
from albert_tpu.training.pretraining.sizing import Choices
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.supervision.job import Scores

# A run's checkpoints mean something only while these stay as they were.
_DECIDE_THE_IDS = ("text", "language", "text_column", "phoneme_inventory", "word_classes")


class PhonemeSource:
    def __init__(self, given: Choices) -> None:
        choices.refuse_other_flags(given)
        folder = self._folder = given["output_dir"]
        self.input_file = os.path.join(folder, "records")
        self._saved_step = max(saved_steps(folder), default=None)
        refuse_output_among(given["input_file"], folder, PhonemeTokenizer.file_name)
        present = vocabulary_in(folder)
        own = load_tokenizer(present) if present else None
        if (own or self._saved_step) and not isinstance(own, PhonemeTokenizer):
            raise Refused(f"{folder} holds a model of text. Name another --output_dir.")
        self._inventory = own if isinstance(own, PhonemeTokenizer) else None
        self._start, self._trained_config = None, config_in(folder) if self._saved_step else None
        if (origin := given.get("init_checkpoint")) is not None and not self._saved_step:
            self._start = open_pretrained(origin)
            if not isinstance(inventory := self._start.own_tokenizer, PhonemeTokenizer):
                raise Refused(f"{origin} is no model of phonemes. Leave --init_checkpoint out.")
            self._inventory, self._trained_config = inventory, self._start.own_config_file
        self._config_name = (
            given.get("albert_config_file") or self._trained_config or config_in(folder) or "tiny"
        )
        self.config, given = choices.model_and_flags(self._config_name, given)
        self._corpus = PhonemeCorpus(CorpusSettings.pick(given))
        self.corpus_bytes = self._corpus.total_bytes

        self._made = manifest_in(self.input_file)
        self._earlier = dict(self._made.settings) if self._made else {}
        sized = choices.record_choices(self.config, max(1, self.corpus_bytes))
        if self._inventory and self._inventory.is_published:
            sized["phoneme_inventory"] = "published"
        self._chosen = choosing.settled(sized, self._earlier, given)
        recipe = earlier_recipe(folder) if self._saved_step else {}
        self.flags = {k: recipe[k] for k in MASK_FLAGS if k in recipe} | given | self._chosen

    @property
    def has_held_out(self) -> bool:
        return bool(self._manifest.eval)

    def check(self, faults: Faults) -> None:
        with faults.collect():
            PhonemeSettings.pick(self.flags)
        with faults.collect():
            choices.check_length(ExampleSettings.pick(self.flags).max_seq_length, self.config)
        is_published = self.flags["phoneme_inventory"] == "published"
        if self._inventory and self._inventory.is_published != is_published:
            faults.add("A trained model keeps its symbols. Leave --phoneme_inventory out.")
        preflight.check_same_architecture(self.config, self._trained_config, faults)

    def make_records(self, start_log: Callable[[], None]) -> int:
        choosing.announce("Records", self._chosen)
        self._manifest = self._find_or_write_records()
        if self._saved_step and choices.words_in(self._folder) != self._manifest.words:
            raise self._trained_on_other("text")
        start_log()
        creation.describe(self._manifest)
        return sum(shard.records for shard in self._manifest.train)

    def _find_or_write_records(self) -> PhonemeManifest:
        reading = choosing.settled(
            {"language": None, "text_column": None}, self._earlier, self.flags
        )
        settings = self._chosen | reading | {"text": creation.text_digest(self._corpus)}
        made = self._made if self._earlier == settings else None
        if made and (self._inventory or made.tokenizer).file_bytes == made.inventory.encode():
            log.info("%s already holds these records.", self.input_file)
            return made
        changed = [k for k in _DECIDE_THE_IDS if self._earlier.get(k, settings[k]) != settings[k]]
        if changed and self._saved_step is not None:
            raise self._trained_on_other(changed[0])
        corpus = PhonemeCorpus(CorpusSettings.pick(self.flags | reading))
        census = creation.take_census(corpus)
        inventory = self._inventory or (
            PhonemeTokenizer.published()
            if settings["phoneme_inventory"] == "published"
            else PhonemeTokenizer.from_counts(census.symbols)
        )
        choices.fitted_to(self.config, self._config_name, inventory.vocab_size)
        return creation.write_records(corpus, census, inventory, settings, self.input_file)

    def _trained_on_other(self, what: str) -> Refused:
        return Refused(
            f"The run in {self._folder} had another {what if what == 'text' else f'--{what}'}, "
            "which decided its symbols and word classes. Give the same again, or name it as "
            "--init_checkpoint with a new --output_dir."
        )

    def train(self, flags: Choices) -> Scores:
        return run_pretraining(PretrainingRun.pick(flags), self._open_objective)

    def _open_objective(self, run: PretrainingRun, faults: Faults) -> PhonemeObjective:
        faults.refuse_if_any()
        manifest, inventory = self._manifest, self._manifest.tokenizer
        config = choices.fitted_to(self.config, self._config_name, inventory.vocab_size)
        config = preflight.with_initializer_range(config, run.recipe.initializer_range)
        preflight.check_start(run, config)
        records = manifest.records(self.input_file, manifest.train)
        lengths = {False: manifest.mean_length}
        vocabulary = VocabularyInfo.of(inventory, inventory.file_name)
        checked = preflight.Checked(
            config=config,
            records=records,
            short_records=None,
            held_out=manifest.records(self.input_file, manifest.eval) if manifest.eval else None,
            vocabulary=RunVocabulary(vocabulary, self._folder, None),
            loaded_weights=self._loaded_weights(config),
            saved_step=self._saved_step,
            course=course_from_here(run, config, records.num_records, lengths),
        )
        return PhonemeObjective(checked, manifest, PhonemeSettings.pick(self.flags))

    def _loaded_weights(self, config: AlbertConfig) -> Arrays:
        """A word head is kept only if its classes are the same words."""
        if not self._start:
            return {}
        wanted = model.phoneme_model_shapes(config, self._manifest.word_classes)
        if choices.words_in(self._start.folder) != self._manifest.words:
            wanted = {k: v for k, v in wanted.items() if not k.startswith(model.WORD_HEAD)}
        return self._start.grown_to(config, self._start.load(wanted, encoder_shapes(config)))

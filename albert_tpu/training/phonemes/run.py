"""`pretrain --recipe=plbert` as a function: phonemes or text to records, and then training."""

import os

from albert_tpu import files
from albert_tpu.data.manifest import VocabularyInfo
from albert_tpu.data.phonemes import creation
from albert_tpu.data.phonemes.records import PhonemeManifest, manifest_in
from albert_tpu.data.phonemes.settings import PhonemeSettings
from albert_tpu.data.settings import ExampleSettings
from albert_tpu.errors import Faults, Refused
from albert_tpu.model.checkpoint import saved_steps
from albert_tpu.model.config import AlbertConfig, config_in
from albert_tpu.model.formats.stored_vocabulary import save_vocabulary, vocabulary_in
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.model.weights import Arrays, encoder_shapes
from albert_tpu.progress import log
from albert_tpu.text.corpus import CorpusSettings
from albert_tpu.text.paths import refuse_output_among
from albert_tpu.text.phonemes.inventory import PhonemeTokenizer
from albert_tpu.text.phonemes.rows import PhonemeCorpus
from albert_tpu.text.tokenizer import load_tokenizer
from albert_tpu.training import starting
from albert_tpu.training.engines.devices import open_devices
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.phonemes import choices, model
from albert_tpu.training.phonemes.job import MASK_FLAGS, build_jobs
from albert_tpu.training.pretraining import agreement, briefing, choosing, preflight, sizing
from albert_tpu.training.pretraining.run import save_config_beside, train_jobs
from albert_tpu.training.pretraining.run_vocabulary import RunVocabulary
from albert_tpu.training.pretraining.sizing import Choices
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.stages import plan_course
from albert_tpu.training.supervision.folder_lock import locked
from albert_tpu.training.supervision.job import Scores

# A run's checkpoints mean something only while these stay as they were.
_DECIDE_THE_IDS = ("text", "language", "text_column", "phoneme_inventory", "word_classes")


def pretrain_on_phonemes(given: Choices) -> Scores:
    """Takes flags by name, and chooses those that depend on the model and the corpus."""
    folder = given["output_dir"]
    with starting.run_log(folder) as start_log:
        stages = _Stages(given)
        manifest = stages.make_records()
        start_log()
        creation.describe(manifest)
        scores = stages.train(manifest)
        choosing.tell_outcome(folder, scores, "held-out" if manifest.eval else "training")
        return scores


class _Stages:
    """Checks the flags when it is made. Each stage skips work that it finds finished."""

    def __init__(self, given: Choices) -> None:
        choices.refuse_other_flags(given)
        folder = self._folder = given["output_dir"]
        self._records = os.path.join(folder, "records")
        self._saved_step = max(saved_steps(folder), default=None)
        files.check_writable(folder, "--output_dir")
        refuse_output_among(given["input_file"], folder, PhonemeTokenizer.file_name)
        present = vocabulary_in(folder)
        own = load_tokenizer(present) if present else None
        if (own or self._saved_step) and not isinstance(own, PhonemeTokenizer):
            raise Refused(f"{folder} holds a model of text. Name another --output_dir.")
        self._inventory = own if isinstance(own, PhonemeTokenizer) else None
        self._start = None
        if (origin := given.get("init_checkpoint")) is not None and not self._saved_step:
            self._start = open_pretrained(origin)
            if not isinstance(inventory := self._start.own_tokenizer, PhonemeTokenizer):
                raise Refused(f"{origin} is no model of phonemes. Leave --init_checkpoint out.")
            self._inventory = inventory
        trained = config_in(folder) if self._saved_step else None
        trained = self._start.own_config_file if self._start else trained
        self._config_name = (
            given.get("albert_config_file") or trained or config_in(folder) or "tiny"
        )
        self._config, self._given = choices.model_and_flags(self._config_name, given)
        self._corpus = PhonemeCorpus(CorpusSettings.pick(given))
        self._made = manifest_in(self._records)
        sized = choices.record_choices(self._config, max(1, self._corpus.total_bytes))
        if self._inventory and self._inventory.is_published:
            sized["phoneme_inventory"] = "published"
        self._earlier = self._made.settings if self._made else {}
        self._chosen = {k: self._given.get(k, self._earlier.get(k, v)) for k, v in sized.items()}
        self._check(trained)

    def _check(self, trained_config: str | None) -> None:
        faults, flags = Faults(), self._given | self._chosen
        with faults.collect():
            PhonemeSettings.pick(flags)
        with faults.collect():
            choices.check_length(ExampleSettings.pick(flags).max_seq_length, self._config)
        is_published = flags["phoneme_inventory"] == "published"
        if self._inventory and self._inventory.is_published != is_published:
            faults.add("A trained model keeps its symbols. Leave --phoneme_inventory out.")
        agreement.check_same_architecture(self._config, trained_config, faults)
        choosing.check_training(
            self._config, flags, self._corpus.total_bytes, self._records, faults
        )
        faults.refuse_if_any()

    def make_records(self) -> PhonemeManifest:
        choosing.announce("1/2 Records", self._chosen)
        reading = {name: self._given.get(name) for name in ("language", "text_column")}
        reading = {k: self._earlier.get(k) if v is None else v for k, v in reading.items()}
        settings = self._chosen | reading | {"text": creation.text_digest(self._corpus)}
        made = self._made if self._earlier == settings else None
        if made and (self._inventory or made.tokenizer).file_bytes == made.inventory.encode():
            log.info("%s already holds these records.", self._records)
            return made
        changed = [k for k in _DECIDE_THE_IDS if self._earlier.get(k, settings[k]) != settings[k]]
        if changed and self._saved_step is not None:
            raise self._trained_on_other(changed[0])
        corpus = PhonemeCorpus(CorpusSettings.pick(self._given | reading))
        census = creation.take_census(corpus)
        inventory = self._inventory or (
            PhonemeTokenizer.published()
            if settings["phoneme_inventory"] == "published"
            else PhonemeTokenizer.from_counts(census.symbols)
        )
        choices.fitted_to(self._config, self._config_name, inventory.vocab_size)
        files.make_dirs(self._folder)
        with locked(self._folder):
            return creation.write_records(corpus, census, inventory, settings, self._records)

    def _trained_on_other(self, what: str) -> Refused:
        return Refused(
            f"The run in {self._folder} had another {what if what == 'text' else f'--{what}'}, "
            "which decided its symbols and word classes. Give the same again, or name it as "
            "--init_checkpoint with a new --output_dir."
        )

    def train(self, manifest: PhonemeManifest) -> Scores:
        folder, inventory = self._folder, manifest.tokenizer
        if self._saved_step and choices.words_in(folder) != manifest.words:
            raise self._trained_on_other("text")
        records = manifest.records(self._records, manifest.train)
        config = choices.fitted_to(self._config, self._config_name, inventory.vocab_size)
        earlier = earlier_recipe(folder) if self._saved_step else {}
        masks = {name: earlier[name] for name in MASK_FLAGS if name in earlier}
        flags = masks | self._given | self._chosen
        sized = sizing.recipe_choices(config, records.num_records, self._corpus.total_bytes, flags)
        flags = choosing.training_flags("2/2 Training", sized, earlier, flags)
        run = PretrainingRun.pick(flags | {"input_file": self._records, "do_eval": True})
        config = preflight.with_initializer_range(config, run.recipe.initializer_range)
        recipe, lengths = preflight.with_true_start(run), {False: manifest.mean_length}
        checked = preflight.Checked(
            config=config,
            records=records,
            short_records=None,
            held_out=manifest.records(self._records, manifest.eval) if manifest.eval else None,
            vocabulary=RunVocabulary(
                VocabularyInfo.of(inventory, inventory.file_name), folder, None
            ),
            loaded_weights=self._loaded_weights(config, manifest),
            saved_step=self._saved_step,
            course=plan_course(recipe, run.staging, config, records.num_records, lengths),
        )
        devices = open_devices(run.execution, folder)
        preflight.check_start(run, config)
        origin = earlier.get("init_checkpoint", run.inputs.init_checkpoint)
        settings = PhonemeSettings.pick(flags)
        jobs, record = build_jobs(run, settings, checked, manifest, devices, origin)
        briefing.brief(run, checked, devices, record, jobs[-1])

        def on_start() -> None:
            save_config_beside(folder, config)
            save_vocabulary(folder, inventory)
            choices.save_words(folder, manifest.words)

        return train_jobs(run, jobs, devices, record, on_start)

    def _loaded_weights(self, config: AlbertConfig, manifest: PhonemeManifest) -> Arrays:
        """A word head is kept only if its classes are the same words."""
        if not self._start:
            return {}
        wanted = model.phoneme_model_shapes(config, manifest.word_classes)
        if choices.words_in(self._start.folder) != manifest.words:
            wanted = {k: v for k, v in wanted.items() if not k.startswith(model.WORD_HEAD)}
        return self._start.load(wanted, encoder_shapes(config))

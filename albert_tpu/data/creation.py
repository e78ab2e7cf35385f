"""Text to pretraining records: tokenise once, count, shuffle through buckets, write shards."""

import dataclasses
import hashlib
import importlib.metadata
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from albert_tpu import files
from albert_tpu.data.cleaning.cleaner import clean
from albert_tpu.data.examples.token_blocks import (
    TextBlock,
    TokenStore,
    text_blocks,
    text_fingerprint,
    tokenize,
)
from albert_tpu.data.manifest import MANIFEST_NAME, Manifest, VocabularyInfo, write_manifest
from albert_tpu.data.settings import DEFAULT_EVAL_FRACTION, ExampleSettings, OutputSettings
from albert_tpu.data.writing import disk, summary
from albert_tpu.data.writing.destination import Destination
from albert_tpu.data.writing.job import Job
from albert_tpu.data.writing.local_runner import LocalRunner
from albert_tpu.data.writing.shards import ShardTask, divide_evenly, is_written
from albert_tpu.data.writing.survey import Survey, plan_job, survey
from albert_tpu.data.writing.threads import Threads
from albert_tpu.errors import Refused, Stopped
from albert_tpu.progress import Progress, format_bytes, log
from albert_tpu.text.beside_weights import check_place_for
from albert_tpu.text.corpus import Corpus, CorpusSettings
from albert_tpu.text.paths import refuse_output_among
from albert_tpu.text.tokenizer import Tokenizer, VocabularyChoice

if TYPE_CHECKING:
    from albert_tpu.data.writing.beam_runner import BeamRunner

SHARD_BYTES = 128 * 10**6
_BLOCKS_BEFORE_ESTIMATE = 4


def create_pretraining_data(
    corpus: CorpusSettings,
    vocabulary: VocabularyChoice,
    examples: ExampleSettings,
    output: OutputSettings,
    pipeline_args: Sequence[str] = (),
) -> Manifest:
    """Writes the records, or those that an earlier run left unwritten, and describes them."""
    destination = Destination.of(output)
    if not destination.named_files:
        refuse_output_among(corpus.input_file, destination.folder, MANIFEST_NAME)
    tokenizer = vocabulary.load()
    threads = Threads(output.num_workers)
    creation = _Creation(
        corpus=Corpus(corpus),
        tokenizer=tokenizer,
        vocabulary=VocabularyInfo.of(
            tokenizer, None if destination.named_files else tokenizer.file_name
        ),
        language=corpus.language or tokenizer.language,
        settings=_resolved(examples, destination),
        destination=destination,
        threads=threads,
        runner=_runner(output, pipeline_args, destination, threads),
    )
    if manifest := creation.finished():
        return manifest
    try:
        # In this order, so that the threads have stopped before any of their files is removed.
        with destination.working(), threads:
            return creation.run()
    except KeyboardInterrupt:
        raise Stopped("Interrupted. The same command carries on from here.") from None


def _resolved(settings: ExampleSettings, destination: Destination) -> ExampleSettings:
    """Fills in the defaults that depend on other flags and on where the records go."""
    settings = dataclasses.replace(settings, max_predictions_per_seq=settings.target_cap)
    if not (named := len(destination.named_files)):
        fraction = settings.eval_fraction
        default = DEFAULT_EVAL_FRACTION if fraction is None else fraction
        return dataclasses.replace(settings, eval_fraction=default)
    if settings.eval_fraction:
        raise Refused("--eval_fraction needs --output_dir, which has room for held-out records.")
    if settings.num_shards not in (None, named):
        raise Refused(
            f"--num_shards is {settings.num_shards}, but --output_file names {named}. Drop "
            "--num_shards, or use --output_dir."
        )
    return dataclasses.replace(settings, eval_fraction=0.0, num_shards=named)


def _runner(
    output: OutputSettings, pipeline_args: Sequence[str], destination: Destination, threads: Threads
) -> "LocalRunner | BeamRunner":
    if output.runner is None:
        if pipeline_args:
            raise Refused(f"{pipeline_args[0]} is for Apache Beam. Add --runner, or drop it.")
        return LocalRunner(threads)
    try:
        from albert_tpu.data.writing.beam_runner import BeamRunner
    except ModuleNotFoundError as error:
        raise Refused(
            f"--runner needs Apache Beam ({error}). Install the beam extra, as with "
            'pip install ".[beam]" in a clone.'
        ) from None
    return BeamRunner(output, pipeline_args, destination, threads)


@dataclasses.dataclass(frozen=True)
class _Creation:
    corpus: Corpus
    tokenizer: Tokenizer
    vocabulary: VocabularyInfo
    language: str | None
    settings: ExampleSettings
    destination: Destination
    threads: Threads
    runner: "LocalRunner | BeamRunner"

    def finished(self) -> Manifest | None:
        """The records' manifest if they are made already. Refuses to overwrite anything else."""

        def read_text() -> str:
            progress = Progress("Comparing the text with the records", self.corpus.total_bytes)
            blocks = text_blocks(self.corpus.documents(progress.advance))
            return text_fingerprint(block.info for block in blocks)

        destination = self.destination
        found = destination.finished(self.settings, self.vocabulary, self.language, read_text)
        if self.vocabulary.file:
            path = os.path.join(destination.folder, self.vocabulary.file)
            if files.exists(path) and files.read_bytes(path) != self.tokenizer.file_bytes:
                raise Refused(f"{path} is another vocabulary. Move it, or change --output_dir.")
            check_place_for(self.tokenizer, destination.folder)
        if not found:
            return None
        destination.remove_work()
        log.info("These records are already made, in %s.", destination.folder)
        return summary.joined(found)

    def run(self) -> Manifest:
        destination, threads = self.destination, self.threads
        release = importlib.metadata.version("albert-tpu")
        tokenising = _digest(release, self.vocabulary, self.language)
        store = TokenStore(os.path.join(destination.work, f"tokens-{tokenising}"))
        blocks = self.runner.tokenize(self._read(store), store, self.tokenizer, self.language)
        text = {"fingerprint": text_fingerprint(blocks), "language": self.language}
        store, blocks, removed = clean(
            store, blocks, self.settings, self.tokenizer, destination, threads
        )

        job = plan_job(blocks, store, self.settings, self.vocabulary, threads)
        found = survey(job, threads)
        found.counts.update(removed)
        tasks = self._shard_tasks(job, found)
        summary.warn_about_text(job, found)

        paths = [task.path for task in tasks]
        names = list(map(os.path.basename, paths))
        destination.claim(_digest(tokenising, text, self.settings, names), paths)
        self._write(job, found, tasks)

        manifest, statistics = summary.describe(job, found, tasks, text)
        summary.report(job, found, manifest, statistics)
        if copy := self.vocabulary.file:
            files.write_bytes(os.path.join(destination.folder, copy), self.tokenizer.file_bytes)
        groups = [[task] for task in tasks] if destination.named_files else [tasks]
        for path, group in zip(destination.manifest_paths, groups, strict=True):
            write_manifest(path, summary.describe(job, found, group, text)[0])
        return manifest

    def _read(self, store: TokenStore) -> Iterator[TextBlock]:
        """The text. Before any is handed on, says how much disk its records will take."""
        progress = Progress("Reading and tokenising", self.corpus.total_bytes)
        consumed = 0

        def on_bytes(count: int) -> None:
            nonlocal consumed
            consumed += count
            progress.advance(count)

        resuming = files.exists(store.folder)
        files.make_dirs(store.folder)
        blocks = text_blocks(self.corpus.documents(on_bytes))
        if first := list(itertools.islice(blocks, _BLOCKS_BEFORE_ESTIMATE)):
            sample = tokenize(first[0].documents, self.tokenizer, self.language)
            store.save(first[0].info, sample)
            scale = sum(block.characters for block in first) / first[0].characters
            scale *= max(1, self.corpus.total_bytes / max(consumed, 1))
            use = disk.foresee_disk_use(sample, scale, self.settings, self.vocabulary.size)
            log.info(
                f"Expected disk use: about {format_bytes(use.records)} of records, and "
                f"{format_bytes(use.temporary)} more while they are made."
            )
            # The start of the text may be unlike the rest. The exact check follows tokenising.
            if not resuming:
                disk.check_room(self.destination.folder, use.records / 2, self.settings)
        return itertools.chain(first, blocks)

    def _shard_tasks(self, job: Job, found: Survey) -> list[ShardTask]:
        records, asked = found.counts["records"], self.settings.num_shards
        if not records:
            raise Refused(
                f"--input_file={self.corpus.settings.input_file} gives no examples: it has no "
                "document of two words or more. Is it the right file?"
            )
        if asked and asked > records:
            flag = "--output_file" if self.destination.named_files else "--num_shards"
            raise Refused(f"{flag} asks for {asked} files, of {records} records. Ask for fewer.")
        tasks: list[ShardTask] = []
        for split, prefix in (("train", ""), ("eval", "eval_")):
            count = math.ceil(self._disk_use(found, prefix).records / SHARD_BYTES)
            count = asked if asked and split == "train" else count
            paths = self.destination.shard_paths(split, count)
            divided = divide_evenly(job.buckets[split], found.bucket_rows, count)
            for path, parts in zip(paths, divided, strict=True):
                receipt = os.path.join(self.destination.receipts, f"{len(tasks)}.json")
                tasks.append(ShardTask(split, path, receipt, parts))
        return tasks

    def _disk_use(self, found: Survey, prefix: str) -> disk.DiskUse:
        records, tokens = found.counts[f"{prefix}records"], found.counts[f"{prefix}stored_tokens"]
        return disk.disk_use(records, tokens, self.settings, self.vocabulary.size)

    def _write(self, job: Job, found: Survey, tasks: list[ShardTask]) -> None:
        pending = [task for task in tasks if not is_written(task)]
        if len(pending) < len(tasks):
            log.info("Resuming: %d of %d files are written.", len(tasks) - len(pending), len(tasks))
        use = self._disk_use(found, "")
        share = sum(task.records for task in pending) / found.counts["records"]
        disk.check_room(
            self.destination.folder, share * (use.records + use.temporary), job.settings
        )
        if isinstance(self.runner, LocalRunner):
            disk.check_room(
                files.room_for(self.destination.folder), share * use.temporary, job.settings
            )
        if pending:
            self.runner.write(job, pending, self.destination.scratch)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

"""What a job found and made, as a manifest and in words."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from albert_tpu.data.examples.splitting import Runs
from albert_tpu.data.manifest import Manifest
from albert_tpu.data.repeats import repeat_warnings
from albert_tpu.data.statistics import RecordStatistics
from albert_tpu.data.writing.job import Job
from albert_tpu.data.writing.shards import ShardTask, read_receipt
from albert_tpu.data.writing.survey import Survey
from albert_tpu.progress import format_bytes, log

_MAX_ONE_SENTENCE_SHARE = 0.5
_MIN_USED_SHARE = 0.7
_TEXT_FIGURES = (
    "documents",
    "tokens",
    "eval_documents",
    "eval_tokens",
    "split_sentences",
    "incompressible_tokens",
    "duplicate_tokens",
)


def describe(
    job: Job, found: Survey, tasks: list[ShardTask], text: Mapping[str, Any]
) -> tuple[Manifest, RecordStatistics]:
    """The manifest of these written shards, and the statistics of the training ones."""
    settings = job.settings
    statistics = RecordStatistics(settings.max_seq_length, settings.target_width)
    shards: dict[str, list] = {"train": [], "eval": []}
    for task in tasks:
        shard, counted = read_receipt(task)
        shards[task.split].append(shard)
        if task.split == "train":
            statistics.merge(counted)
    unknown = int(found.token_counts[job.vocabulary.special_ids["unk"]])
    if settings.masking == "dynamic":
        unknown_rate = unknown / found.counts["tokens"]
        statistics.unknown_example_tokens = round(unknown_rate * statistics.example_tokens)
    manifest = Manifest(
        masking=settings.masking,
        sentence_task=settings.sentence_task,
        max_seq_length=settings.max_seq_length,
        max_predictions_per_seq=settings.target_width,
        vocabulary=job.vocabulary,
        settings=dataclasses.asdict(settings),
        train=shards["train"],
        eval=shards["eval"],
        token_counts=found.token_counts.tolist(),
        statistics={
            **{name: found.counts[name] for name in _TEXT_FIGURES},
            "unknown_tokens": unknown,
            "example_tokens": statistics.example_tokens,
            "targets": statistics.targets,
            "repeated_share": found.repeated_share,
            "overlap_share": found.overlap_share,
        },
        text=text,
    )
    return manifest, statistics


def joined(manifests: list[Manifest]) -> Manifest:
    """One manifest for the files of one job that each have their own."""
    totals = {
        name: sum(manifest.statistics[name] for manifest in manifests)
        for name in ("example_tokens", "targets")
    }
    return dataclasses.replace(
        manifests[0],
        train=[shard for manifest in manifests for shard in manifest.train],
        statistics={**manifests[0].statistics, **totals},
    )


def warn_about_text(job: Job, found: Survey) -> None:
    """Comes before the records are written, while stopping still saves time."""
    counts, settings = found.counts, job.settings
    documents = counts["documents"] + counts["eval_documents"]
    if documents == 1 and counts["sentences"] > 1 and not settings.full_sequences:
        log.warning(
            f"The text is 1 document of {counts['sentences']:,} lines or sentences. If it is "
            "really several, put a blank line between them, so that no example joins two."
        )
    lone = counts["one_sentence_documents"]
    if settings.sentence_order and lone > max(1, _MAX_ONE_SENTENCE_SHARE * documents):
        log.warning(
            f"{'All' if lone == documents else f'{lone:,} of'} {documents:,} documents have one "
            "sentence, which is split between two words to make a pair. If the sentences belong "
            "together, remove the blank lines between them; if not, consider --nosentence_order."
        )
    used = counts["stored_tokens"] / (counts["tokens"] * settings.passes)
    if used < _MIN_USED_SHARE and not settings.random_next_sentence:
        log.warning(
            f"A pass uses only {used:.0%} of the tokens: pairs are trimmed to fit, and a lone word "
            "makes no pair. Raise --max_seq_length, or consider --nosentence_order."
        )
    for warning in repeat_warnings(found.repeated_share, found.overlap_share, "sentences"):
        log.warning("%s", warning)
    if settings.eval_fraction and not counts["eval_records"]:
        log.warning("The text is too short to hold any out. Add text to be able to evaluate.")


def report(job: Job, found: Survey, manifest: Manifest, statistics: RecordStatistics) -> None:
    counts = found.counts
    lines = [
        f"Training text: {counts['tokens']:,} tokens in {_many(counts['documents'], 'document')}"
    ]
    if manifest.eval:
        source = _many(counts["eval_documents"], "whole document")
        if isinstance(job.split, Runs):
            source = "runs of lines, as the documents are few or large"
        lines.append(f"Held-out text: {counts['eval_tokens']:,} tokens in {source}")
    for name, shards in (("Training", manifest.train), ("Held-out", manifest.eval)):
        if shards:
            records, size = sum(s.records for s in shards), sum(s.bytes for s in shards)
            lines.append(
                f"{name} records: {records:,}, {format_bytes(size)} in {_many(len(shards), 'file')}"
            )
    lines += statistics.summary_lines()
    if manifest.masking == "dynamic":
        labels = ", and order labels with even chances," * job.settings.sentence_order
        lines.append(f"Training draws the masks{labels} anew in each epoch")
    if counts["split_sentences"]:
        share = counts["split_sentences"] / counts["records"]
        lines.append(f"Pairs made by splitting one sentence between words: {share:.1%}")
    for line in lines:
        log.info("%s", line)
    for warning in statistics.warnings(job.settings.masked_lm_prob):
        log.warning("%s", warning)


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"

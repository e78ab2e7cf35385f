"""Two quick passes over the tokenised corpus, so that all is known before a record is written."""

import collections
import dataclasses
import functools
import math

import numpy as np

from albert_tpu.data.examples.instances import SPLIT_SENTENCE, text_lengths
from albert_tpu.data.examples.rows import row_bytes
from albert_tpu.data.examples.splitting import BINS, choose_split, document_bins
from albert_tpu.data.examples.token_blocks import SENTENCE, BlockInfo, TokenBlock, TokenStore
from albert_tpu.data.manifest import VocabularyInfo
from albert_tpu.data.repeats import RepeatCounter, range_hashes
from albert_tpu.data.settings import ExampleSettings
from albert_tpu.data.writing.job import Job, PlacedBlock
from albert_tpu.data.writing.threads import Threads
from albert_tpu.errors import Refused

BUCKET_BYTES = 32 * 2**20
# Shorter sentences, such as "Thank you.", recur in any text.
_MIN_SENTENCE_TOKENS = 10


@dataclasses.dataclass(frozen=True)
class Survey:
    # Figures of the text and its examples. Those of held-out text start with "eval_".
    counts: collections.Counter[str]
    token_counts: np.ndarray
    bucket_rows: np.ndarray
    repeated_share: float
    overlap_share: float


def plan_job(
    blocks: list[BlockInfo],
    store: TokenStore,
    settings: ExampleSettings,
    vocabulary: VocabularyInfo,
    threads: Threads,
) -> Job:
    """Measures the documents, and from that chooses the held-out text and the buckets."""

    def measure(info: BlockInfo) -> tuple[np.ndarray, np.ndarray]:
        block = store.load(info)
        return document_bins(block, info, settings.random_seed), np.diff(block.document_offsets)

    placed, tokens, documents = [], 0, 0
    bin_tokens = np.zeros(BINS + 1, np.int64)
    measured = threads.stage("Measuring documents", measure, blocks)
    for info, (bins, lengths) in zip(blocks, measured, strict=True):
        if len(lengths):
            documents -= info.continues and documents > 0
            placed.append(PlacedBlock(info, tokens, documents))
            np.add.at(bin_tokens, bins, lengths)
            tokens, documents = tokens + int(lengths.sum()), documents + len(lengths)
    if settings.random_next_sentence and documents == 1:
        raise Refused(
            "--random_next_sentence pairs different documents, and --input_file has 1 document. "
            "Put a blank line between documents, or drop the flag to predict sentence order."
        )
    text_bytes = row_bytes(documents + tokens // settings.max_text_tokens, tokens, vocabulary.size)
    train = range(math.ceil(text_bytes * settings.passes / BUCKET_BYTES))
    held_out = math.ceil(text_bytes * (settings.eval_fraction or 0) / BUCKET_BYTES)
    buckets = {"train": train, "eval": range(train.stop, train.stop + held_out)}
    return Job(settings, vocabulary, store, placed, choose_split(bin_tokens, settings), buckets)


def survey(job: Job, threads: Threads) -> Survey:
    """Makes every instance once, to count them."""
    counts: collections.Counter[str] = collections.Counter()
    token_counts = np.zeros(job.vocabulary.size, np.int64)
    bucket_rows = np.zeros(job.buckets["eval"].stop, np.int64)
    repeats = RepeatCounter()
    survey_block = functools.partial(_survey_block, job)
    parts = threads.stage("Counting examples", survey_block, range(len(job.blocks)))
    for figures, tokens, rows, sentences in parts:
        counts.update(figures)
        token_counts += tokens
        bucket_rows += rows
        repeats.add(*sentences)
    return Survey(counts, token_counts, bucket_rows, *repeats.shares())


def _survey_block(
    job: Job, index: int
) -> tuple[collections.Counter[str], np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]:
    block, is_held_out = job.load(index)
    passages = job.passages(index, block, is_held_out)
    is_sentence = block.breaks == SENTENCE
    sentences = np.add.reduceat(is_sentence, block.document_offsets[:-1], dtype=np.int64)
    new = slice(int(index > 0 and job.blocks[index].info.continues), None)
    wholly_held_out = np.logical_and.reduceat(is_held_out, block.document_offsets[:-1])[new]
    figures = {
        "documents": (~wholly_held_out).sum(),
        "eval_documents": wholly_held_out.sum(),
        "tokens": (~is_held_out).sum(),
        "eval_tokens": is_held_out.sum(),
        "sentences": is_sentence.sum(),
        "one_sentence_documents": (sentences[new] == 1).sum(),
    }
    counts = collections.Counter({name: int(value) for name, value in figures.items()})
    bucket_rows = np.zeros(job.buckets["eval"].stop, np.int64)
    for split, instances, keys in job.instances(index, passages, range(job.settings.passes)):
        prefix = "eval_" if split == "eval" else ""
        counts[f"{prefix}records"] += len(instances)
        counts[f"{prefix}stored_tokens"] += int(text_lengths(instances).sum())
        counts[f"{prefix}split_sentences"] += int(instances[:, SPLIT_SENTENCE].sum())
        bucket_rows += np.bincount(job.bucket_of(split, keys), minlength=len(bucket_rows))
    token_counts = np.bincount(block.ids[~is_held_out], minlength=job.vocabulary.size)
    return counts, token_counts, bucket_rows, _long_sentences(block, is_held_out)


def _long_sentences(block: TokenBlock, is_held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their hashes, and whether each is held out."""
    offsets = block.sentence_offsets
    is_long = np.diff(offsets) >= _MIN_SENTENCE_TOKENS
    return range_hashes(block.ids, offsets)[is_long], is_held_out[offsets[:-1]][is_long]

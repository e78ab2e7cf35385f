"""Writes phoneme records in two passes: one finds the symbols and the words, one encodes."""

import collections
import hashlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from albert_tpu import files
from albert_tpu.data.manifest import Shard, write_manifest
from albert_tpu.data.phonemes.examples import Census, Payloads
from albert_tpu.data.phonemes.records import MANIFEST_NAME, PhonemeManifest
from albert_tpu.data.phonemes.settings import RARE_CLASS, SEPARATOR_CLASS, SYMBOL_BITS
from albert_tpu.data.reading import record_files
from albert_tpu.errors import Refused
from albert_tpu.progress import Progress, log
from albert_tpu.text.phonemes.inventory import PhonemeTokenizer
from albert_tpu.text.phonemes.rows import PhonemeCorpus, Row

_SHARD_BYTES = 32 * 2**20
_SHARD_NAME = re.compile(r"(train|eval)-\d+\.phonemes")
# Examples are held out in runs, so that most of their neighbours are held out too.
_HELD_OUT_RUN = 8
_SHOWN_SYMBOLS = 10


def text_digest(corpus: PhonemeCorpus) -> str:
    """Of the files' bytes, whatever their names."""
    progress, digests = Progress("Checking the text", corpus.total_bytes), []
    for path in corpus.paths:
        digests.append(bytes.fromhex(files.sha256(path)))
        progress.advance(files.size(path))
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


def _rows(corpus: PhonemeCorpus, label: str) -> Iterator[Row]:
    return corpus.rows(Progress(label, corpus.total_bytes).advance)


def take_census(corpus: PhonemeCorpus) -> Census:
    """Reads everything and writes nothing, so a bad row is refused with nothing left behind."""
    census = Census(_rows(corpus, "Counting words and phonemes"))
    if not census.words:
        raise Refused(f"No word in {corpus.paths[0]} has phonemes. Name other files.")
    return census


def write_records(
    corpus: PhonemeCorpus,
    census: Census,
    inventory: PhonemeTokenizer,
    settings: Mapping[str, Any],
    folder: str,
) -> PhonemeManifest:
    """`settings` has at least word_classes, max_seq_length and eval_fraction."""
    words = census.commonest_words(settings["word_classes"] - RARE_CLASS - 1)
    files.make_dirs(folder)
    files.remove(os.path.join(folder, MANIFEST_NAME))
    files.remove_unfinished(folder)
    for name in filter(_SHARD_NAME.fullmatch, files.list_dir(folder)):
        files.remove(os.path.join(folder, name))

    sizes = inventory.vocab_size, RARE_CLASS + 1 + len(words)
    train, held_out = (_Split(folder, name, *sizes) for name in ("train", "eval"))
    payloads = Payloads(inventory, words, settings["max_seq_length"])
    examples = (each for row in _rows(corpus, "Writing records") for each in payloads.of(row))
    share = settings["eval_fraction"]
    for number, payload in enumerate(examples):
        run = number // _HELD_OUT_RUN
        is_held_out = math.floor((run + 1) * share) > math.floor(run * share)
        (held_out if is_held_out else train).add(payload)
    train.flush()
    held_out.flush()

    unknown = {s: count for s, count in census.symbols.most_common() if s not in inventory.ids}
    manifest = PhonemeManifest(
        settings=settings,
        inventory=inventory.file_bytes.decode(),
        words=words,
        train=train.shards,
        eval=held_out.shards,
        symbol_counts=train.symbol_counts.tolist(),
        class_counts=train.class_counts.tolist(),
        statistics={
            "rows": census.rows,
            "words": census.words,
            "words_without_phonemes": census.silent_words,
            "phonemes": census.symbols.total(),
            "unknown_symbols": unknown,
        },
    )
    write_manifest(os.path.join(folder, MANIFEST_NAME), manifest)
    return manifest


def describe(manifest: PhonemeManifest) -> None:
    found, counts = manifest.statistics, manifest.class_counts
    rare = counts[RARE_CLASS] / (sum(counts) - counts[SEPARATOR_CLASS])
    log.info(
        f"{found['words']:,} words in {found['rows']:,} rows. {len(manifest.symbol_counts):,} "
        f"symbols and {manifest.word_classes:,} word classes; {rare:.0%} of phonemes are in "
        "rarer words, which share one class."
    )
    if silent := found["words_without_phonemes"]:
        log.warning(f"Words left out for having no phonemes: {silent:,}.")
    if unknown := collections.Counter(found["unknown_symbols"]):
        listed = (f"{s!r} (U+{ord(s):04X}) {n:,}" for s, n in unknown.most_common(_SHOWN_SYMBOLS))
        log.warning(
            f"Unknown symbols: {unknown.total():,} of {found['phonemes']:,} phonemes "
            f"({unknown.total() / found['phonemes']:.2%}) are outside the inventory, and share "
            f"one id. The commonest: {', '.join(listed)}."
        )


class _Split:
    """Holds one file's records at a time."""

    def __init__(self, folder: str, name: str, symbols: int, classes: int) -> None:
        self._folder, self._name = folder, name
        self._payloads: list[bytes] = []
        self._size = 0
        self.shards: list[Shard] = []
        self.symbol_counts, self.class_counts = (np.zeros(n, np.int64) for n in (symbols, classes))

    def add(self, payload: bytes) -> None:
        self._payloads.append(payload)
        self._size += len(payload)
        if self._size >= _SHARD_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._payloads:
            return
        positions = np.frombuffer(b"".join(self._payloads), "<i4")
        classes, symbols = np.divmod(positions, 2**SYMBOL_BITS)
        in_words = symbols[classes != SEPARATOR_CLASS]
        self.symbol_counts += np.bincount(in_words, minlength=self.symbol_counts.size)
        self.class_counts += np.bincount(classes, minlength=self.class_counts.size)
        path = os.path.join(self._folder, f"{self._name}-{len(self.shards):05}.phonemes")
        self.shards.append(record_files.write_records(path, [self._payloads]))
        self._payloads, self._size = [], 0

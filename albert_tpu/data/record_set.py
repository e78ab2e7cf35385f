"""The records that a flag names, checked against each other and ready to read from anywhere."""

import collections
import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from albert_tpu import files
from albert_tpu.data.manifest import VocabularyInfo
from albert_tpu.data.reading import record_index
from albert_tpu.data.reading.record_index import Glance, IndexedFile
from albert_tpu.data.reading.record_parsing import Layout, text_tokens, unmasked_ids
from albert_tpu.data.reading.record_search import Found, RecordSearch, Source, Split
from albert_tpu.data.settings import masked_share, targets_needed
from albert_tpu.errors import Refused
from albert_tpu.progress import log
from albert_tpu.text.weights import parse_weights

# Weights are kept to one part in this many.
_WEIGHT_RESOLUTION = 10_000
_MASK_SETTINGS = ("masked_lm_prob", "ngram", "favor_shorter_ngram", "do_whole_word_mask")


@dataclasses.dataclass(frozen=True)
class Pool:
    """Files that go through their epochs together."""

    files: Sequence[IndexedFile]
    # Its examples in each round of the mix.
    turns: int

    @property
    def num_records(self) -> int:
        return sum(file.records for file in self.files)


@dataclasses.dataclass(frozen=True)
class RecordSet:
    """One pool for each weighted entry, or a single pool if there are no weights."""

    pools: Sequence[Pool]
    layout: Layout
    masking: Literal["static", "dynamic"]
    # The cap on masks drawn while reading, where it is not the records' own.
    drawn_cap: int | None = None
    # Likewise their share of the tokens.
    drawn_share: float | None = None

    @property
    def files(self) -> list[IndexedFile]:
        return [file for pool in self.pools for file in pool.files]

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    @property
    def num_records(self) -> int:
        return sum(pool.num_records for pool in self.pools)

    @property
    def max_seq_length(self) -> int:
        return self.layout.max_seq_length

    @property
    def max_predictions_per_seq(self) -> int:
        needed = self.drawn_share and targets_needed(self.max_seq_length, self.drawn_share)
        return int(self.drawn_cap or needed or self.layout.max_predictions_per_seq)

    @property
    def has_sentence_task(self) -> bool:
        return self.layout.has_sentence_task

    @property
    def sources(self) -> list[Source]:
        """The manifests; some or all files may have none."""
        return list(dict.fromkeys(file.source for file in self.files if file.source))

    @property
    def vocabulary(self) -> VocabularyInfo | None:
        return self.sources[0].manifest.vocabulary if self.sources else None

    @property
    def vocabulary_path(self) -> str | None:
        for source in self.sources:
            name = source.manifest.vocabulary.file
            if name and files.exists(path := os.path.join(os.path.dirname(source.path), name)):
                return path
        return None

    @property
    def mask_settings(self) -> dict[str, Any]:
        """The flags of create_pretraining_data that shape the masks, as far as they are known."""
        own = _mask_settings(self.sources[0]) if self.sources else {}
        return own | ({"masked_lm_prob": self.drawn_share} if self.drawn_share else {})

    @property
    def fingerprint(self) -> str:
        """Changes with the files' content, their order and the weights, but not their paths."""
        pools = [[pool.turns, [file.digest for file in pool.files]] for pool in self.pools]
        masks = self.mask_settings if self.masking == "dynamic" else {}
        if self.drawn_cap:
            masks["max_predictions_per_seq"] = self.drawn_cap
        return hashlib.sha256(json.dumps([pools, masks], sort_keys=True).encode()).hexdigest()[:16]

    def for_masking(
        self, masked_lm_budget: float, cap: int | None, share: float | None = None
    ) -> "RecordSet":
        """Masks drawn while reading take the `cap` given, or else follow a new rate."""
        if share and self.masking == "dynamic" and not masked_lm_budget:
            return dataclasses.replace(self, drawn_cap=cap, drawn_share=share)
        if masked_lm_budget and not cap:
            cap = targets_needed(self.max_seq_length, masked_share(masked_lm_budget))
        is_drawn = masked_lm_budget or self.masking == "dynamic"
        is_other = is_drawn and cap != self.layout.max_predictions_per_seq
        return dataclasses.replace(self, drawn_cap=cap if is_other else None)

    def unweighted(self) -> "RecordSet":
        return dataclasses.replace(self, pools=[Pool(self.files, 1)])

    def sample(self, count: int) -> dict[str, np.ndarray]:
        """The features of up to `count` static records, spread evenly, in stored order."""
        return record_index.sample(self.files, self.layout, count)

    def largest_id(self) -> int:
        """The last id of the manifest's vocabulary, or else the largest in a sample."""
        largest = [self.vocabulary.size - 1] if self.vocabulary else []
        if unlisted := [file for file in self.files if file.source is None]:
            batch = record_index.sample(unlisted, self.layout)
            largest += [int(batch[name].max()) for name in ("input_ids", "masked_lm_ids")]
        return max(largest)

    def token_counts(self, vocab_size: int) -> np.ndarray:
        """Counts of the text's ids, in the proportions that training meets: float64 [V]."""
        mixed, total = np.zeros(vocab_size), 0.0
        for pool in self.pools:
            groups = collections.defaultdict(list)
            for file in pool.files:
                groups[file.source].append(file)
            for group in groups.values():
                counts, length = _count_tokens(group, self.layout, vocab_size)
                examples = pool.turns * sum(file.records for file in group) / pool.num_records
                mixed += counts * (examples * length / max(counts.sum(), 1))
                total += counts.sum()
        return mixed * (total / mixed.sum()) if mixed.any() else mixed

    def cache_index(self, folder: str) -> None:
        """Keeps a large scan in a folder that didn't exist when the records were opened."""
        record_index.write_cache(self.files, folder)


def open_records(
    input_file: str,
    *,
    split: Split = "train",
    flag: str = "--input_file",
    input_weights: str | None = None,
    index_cache_dir: str | None = None,
) -> RecordSet:
    """Opens comma-separated files, patterns and records folders, or refuses them."""
    entries = files.split_list(input_file)
    if not entries:
        raise Refused(f"{flag} is empty. Name a records folder, files or a pattern.")
    weights = parse_weights(input_weights, input_file)
    search = RecordSearch(flag)
    groups = [search.find(entry, split) for entry in entries]
    if weights is None:
        groups, weights = [[found for group in groups for found in group]], [1.0]
    glances = [record_index.glance_at(_once_each(group)) for group in groups]
    if not all(glances):
        raise Refused(f"{flag}={input_file} names a set of 0 records. Make them from more text.")
    return _assemble(glances, weights, index_cache_dir)


def held_out(input_file: str) -> RecordSet | None:
    """The held-out records that were made with the training records named, if any."""
    search = RecordSearch("--input_file")
    found = [each for entry in files.split_list(input_file) for each in search.find_held_out(entry)]
    glances = record_index.glance_at(list({_identity(each): each for each in found}.values()))
    return _assemble([glances], [1.0], None) if glances else None


def _assemble(
    groups: Sequence[Sequence[Glance]], weights: Sequence[float], cache_dir: str | None
) -> RecordSet:
    glances = [glance for group in groups for glance in group]
    _check_layouts(glances)
    _check_sources(list(dict.fromkeys(g.found.source for g in glances if g.found.source)))
    indexed = iter(record_index.index_files(glances, cache_dir))
    turns = [max(1, round(weight * _WEIGHT_RESOLUTION)) for weight in weights]
    pools = [
        Pool([next(indexed) for _ in group], count // math.gcd(*turns))
        for group, count in zip(groups, turns, strict=True)
    ]
    has_token_boundary = all(glance.layout.has_token_boundary for glance in glances)
    layout = dataclasses.replace(glances[0].layout, has_token_boundary=has_token_boundary)
    return RecordSet(pools, layout, "dynamic" if glances[0].dynamic else "static")


def _count_tokens(
    group: Sequence[IndexedFile], layout: Layout, vocab_size: int
) -> tuple[np.ndarray, float]:
    """The counts of ids in files that share a manifest or have none, and an example's length."""
    if source := group[0].source:
        manifest = source.manifest
        counts = np.array(manifest.token_counts[:vocab_size], np.float64)
        records = max(1, sum(shard.records for shard in manifest.train))
        length = min(layout.max_seq_length, manifest.statistics["example_tokens"] / records)
        return np.pad(counts, (0, vocab_size - len(counts))), length
    batch = record_index.sample(group, layout)
    ids = unmasked_ids(batch)[text_tokens(batch)]
    sampled = np.bincount(ids[(ids >= 0) & (ids < vocab_size)], minlength=vocab_size)
    return sampled.astype(np.float64), float(batch["input_mask"].sum(axis=1).mean())


def _identity(found: Found) -> str:
    return files.absolute(found.path)


def _once_each(found: Sequence[Found]) -> list[Found]:
    unique = {_identity(each): each for each in found}
    if len(unique) < len(found):
        log.warning("Files named twice are read once an epoch. To weight them: --input_weights.")
    return list(unique.values())


def _check_layouts(glances: Sequence[Glance]) -> None:
    kinds = collections.Counter((glance.layout, glance.dynamic) for glance in glances)
    usual = max(glances, key=lambda glance: kinds[glance.layout, glance.dynamic])
    words = {True: "dynamic masking", False: "static masking"}
    for glance in glances:
        differences = glance.layout.differences(usual.layout)
        if glance.dynamic != usual.dynamic:
            differences = words[glance.dynamic], words[usual.dynamic]
        if differences:
            raise _conflict(glance.found.path, usual.found.path, *differences)


def _check_sources(sources: Sequence[Source]) -> None:
    for source in sources[1:]:
        first = _must_agree(sources[0])
        for name, value in _must_agree(source).items():
            if value != first[name]:
                values = f"{name} {value}", f"{name} {first[name]}"
                raise _conflict(source.path, sources[0].path, *values)


def _must_agree(source: Source) -> dict[str, Any]:
    manifest, vocabulary = source.manifest, source.manifest.vocabulary
    return {
        "the vocabulary": f"{vocabulary.fingerprint[:12]} of {vocabulary.size} pieces",
        "do_lower_case": vocabulary.do_lower_case,
        "keep_accents": vocabulary.keep_accents,
        "the sentence task": repr(manifest.sentence_task),
        **(_mask_settings(source) if manifest.masking == "dynamic" else {}),
    }


def _mask_settings(source: Source) -> dict[str, Any]:
    settings = source.manifest.settings
    return {name: settings[name] for name in _MASK_SETTINGS if name in settings}


def _conflict(path: str, other_path: str, value: str, other_value: str) -> Refused:
    return Refused(
        f"{path} has {value}, but {other_path} has {other_value}. Leave one of them out, or make "
        "both with the same vocabulary and flags."
    )

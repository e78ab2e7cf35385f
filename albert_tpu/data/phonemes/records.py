"""A folder of phoneme records: TFRecord files, the inventory, and a manifest written last."""

import dataclasses
import hashlib
import os

from albert_tpu import files
from albert_tpu.data.manifest import Listing, Shard, read_listing
from albert_tpu.data.phonemes.settings import RARE_CLASS
from albert_tpu.data.reading.record_index import IndexedFile, check_size
from albert_tpu.data.reading.record_parsing import Layout
from albert_tpu.data.record_set import Pool, RecordSet
from albert_tpu.text.phonemes.inventory import PhonemeTokenizer

MANIFEST_NAME = "phoneme_manifest.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhonemeManifest(Listing):
    """Its settings also have the digest of the text."""

    # The content of vocab.txt.
    inventory: str
    # The classes after the separator's and the rare words', commonest first.
    words: list[str]
    # Of the training records' words, by id.
    symbol_counts: list[int]
    # Of the training records' positions, by class.
    class_counts: list[int]

    @property
    def word_classes(self) -> int:
        return RARE_CLASS + 1 + len(self.words)

    @property
    def tokenizer(self) -> PhonemeTokenizer:
        return PhonemeTokenizer.parse(self.inventory, MANIFEST_NAME)

    @property
    def mean_length(self) -> float:
        return sum(self.class_counts) / sum(shard.records for shard in self.train)

    def records(self, folder: str, shards: list[Shard]) -> RecordSet:
        """In the form that the order of examples is defined on."""
        indexed = []
        for shard in shards:
            path = os.path.join(folder, shard.name)
            check_size(path, shard.bytes, os.path.join(folder, MANIFEST_NAME))
            digest = hashlib.sha256(repr((sorted(self.settings.items()), shard)).encode())
            sizes = shard.records, shard.bytes, shard.block_offsets
            indexed.append(IndexedFile(path, None, digest.hexdigest(), *sizes))
        length = self.settings["max_seq_length"]
        layout = Layout(length, length, has_sentence_task=False, has_token_boundary=True)
        return RecordSet([Pool(indexed, 1)], layout, "dynamic")


def manifest_in(folder: str) -> PhonemeManifest | None:
    path = os.path.join(folder, MANIFEST_NAME)
    return read_listing(path, PhonemeManifest) if files.exists(path) else None

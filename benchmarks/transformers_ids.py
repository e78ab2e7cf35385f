"""Counts the lines that the tokeniser of a transformers export gives other ids than ours does.

usage: python benchmarks/transformers_ids.py TEXT_FILE...

Every line is tried with the published vocabularies, and with one trained on its own file.
"""

import collections
import sys
import tempfile
from pathlib import Path

from albert_tpu.export.id_differences import IdDifferences
from albert_tpu.export.transformers_check import LoadedTokenizer
from albert_tpu.export.transformers_folder import write_tokenizer
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.text import load_tokenizer
from albert_tpu.text.corpus import Corpus, CorpusSettings
from albert_tpu.text.vocab_training import VocabSettings, train_vocab

PUBLISHED = ("albert/albert-base-v2", "google-bert/bert-base-uncased")


def exported(tokenizer):
    with tempfile.TemporaryDirectory() as folder:
        write_tokenizer(folder, tokenizer, 512)
        return IdDifferences(tokenizer, LoadedTokenizer(folder, tokenizer).encode)


def shown(counts):
    causes = ", ".join(f"{cause} {counts[cause]}" for cause in ("digit_comma", "tie", "fault"))
    return f"{counts[None]:,} of {counts.total():,} lines the same ({causes})"


def main() -> None:
    published = {name: exported(open_pretrained(name).tokenizer) for name in PUBLISHED}
    totals = collections.defaultdict(collections.Counter)
    for path in sys.argv[1:]:
        corpus = CorpusSettings(input_file=path)
        lines = [line for document in Corpus(corpus).documents() for line in document.lines]
        with tempfile.TemporaryDirectory() as folder:
            settings = VocabSettings(vocab_size=8000, vocab_sample_size=500_000)
            own = load_tokenizer(train_vocab(corpus, settings, folder, shrink_to_fit=True))
        for name, differences in (published | {"train_vocab": exported(own)}).items():
            totals[name] += (counts := collections.Counter(map(differences.cause, lines)))
            print(f"{Path(path).name}, {name}: {shown(counts)}", flush=True)
    for name, counts in totals.items():
        print(f"In all, {name}: {shown(counts)}")


if __name__ == "__main__":
    main()

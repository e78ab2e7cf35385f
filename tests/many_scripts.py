"""Real text in many scripts, and tokenisers of every kind to try on it."""

import functools
import io
import json
import random
import tempfile
from pathlib import Path

import pytest
import sentencepiece

from albert_tpu.text import load_tokenizer
from tests.support import run, shared, unavailable
from tests.text.test_tokenizer import PUBLISHED, SPECIALS, download

_PUBLISHED = {
    "albert": ("albert/albert-base-v2", "spiece.model", pytest.skip),
    "bert": ("google-bert/bert-base-uncased", "vocab.txt", unavailable),
}
_FOREIGN = {
    "foreign": {"control_symbols": SPECIALS, "user_defined_symbols": ["7,", "(", "£"]},
    "bytes": {"user_defined_symbols": SPECIALS, "byte_fallback": True, "model_type": "bpe"},
}
_SMALL = {"vocab_size": 1500, "character_coverage": 0.98}


@functools.cache
def samples():
    """150 lines from each language's file."""
    corpus, rng, texts = shared("data/corpus"), random.Random(0), []
    for path in [corpus / "en/gutenberg/pg-walden.txt", *sorted((corpus / "other").iterdir())]:
        lines = path.read_text(encoding="utf-8").split("\n")
        if path.suffix == ".jsonl":
            lines = "\n".join(json.loads(line)["text"] for line in lines if line).split("\n")
        texts += rng.sample([line[:600] for line in lines if line.strip()], 150)
    return texts


@functools.cache
def _small_vocabulary(name):
    lines = [text[:80] for text in samples()[::3]] + ["In 1987, 1987, 11 or 111, a 7, Σ ΟΣ"] * 30
    if name == "own":
        with tempfile.TemporaryDirectory() as folder:
            text = Path(folder, "text.txt")
            text.write_text("\n".join(lines), encoding="utf-8")
            run("train_vocab", input_file=text, output_dir=f"{folder}/out", **_SMALL).succeeded()
            return Path(folder, "out/spiece.model").read_bytes()
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        minloglevel=2,
        **_SMALL | PUBLISHED | _FOREIGN[name],
    )
    return model.getvalue()


def tokenizer_named(name, **choices):
    """albert and bert are the published ones, and own is from train_vocab. The others fold text."""
    if name in _PUBLISHED:
        return load_tokenizer(download(*_PUBLISHED[name]), **choices)
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(_small_vocabulary(name))
        folded = {} if name == "own" else {"do_lower_case": True, "keep_accents": False}
        return load_tokenizer(file.name, **folded | choices)

"""Times create_pretraining_data beside SentencePiece alone, on the same text and cores.

Builds the text, and ten times as much, from copies of an English corpus in a temporary folder. At
the default size that folder needs 15 GB. Exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import sentencepiece
import timing
from machine import describe_machine

CORPUS = Path(__file__).resolve().parents[2] / "shared/data/corpus/en"
RECORD_FLAGS = {"max_seq_length": 512, "max_predictions_per_seq": 77, "dupe_factor": 10}


def albert_tpu(command: str, **flags: object) -> tuple[float, float]:
    """Runs a whole command, which is one process. Returns its seconds and its peak memory in GB."""
    started = time.perf_counter()
    peak = timing.albert_tpu(command, *(f"--{name}={value}" for name, value in flags.items()))
    return time.perf_counter() - started, peak.resident / 1e9


def copy_text(corpus: Path, folder: Path, size: float) -> None:
    folder.mkdir()
    sources = sorted(path for path in corpus.rglob("*") if path.is_file())
    for number, source in enumerate(itertools.cycle(sources)):
        shutil.copyfile(source, folder / f"{number}-{source.name}")
        size -= source.stat().st_size
        if size <= 0:
            return


def sentencepiece_seconds(folder: Path, model: Path) -> float:
    """Encoding only: the model is loaded and the lines are in memory beforehand."""
    processor = sentencepiece.SentencePieceProcessor(str(model))
    lines = [line for path in folder.iterdir() for line in path.read_text("utf-8").splitlines()]
    started = time.perf_counter()
    for start in range(0, len(lines), 10_000):
        processor.encode(lines[start : start + 10_000], num_threads=os.cpu_count())
    return time.perf_counter() - started


def make_records(text: Path, model: Path, masking: str) -> tuple[float, float, float]:
    """Seconds, peak GB, and stored bytes for each token of training text."""
    output = text.parent / "records"
    seconds, memory = albert_tpu(
        "create_pretraining_data",
        input_file=text,
        spm_model_file=model,
        output_dir=output,
        masking=masking,
        **RECORD_FLAGS,
    )
    manifest = json.loads((output / "manifest.json").read_text())
    shutil.rmtree(output)
    stored = sum(shard["bytes"] for shard in manifest["train"])
    return seconds, memory, stored / manifest["statistics"]["tokens"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=CORPUS, help="a folder of English text")
    parser.add_argument("--megabytes", type=float, default=50)
    parser.add_argument("--spm_model_file", type=Path, help="unless given, one is trained first")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = arguments.spm_model_file or folder / "spiece.model"
        if not arguments.spm_model_file:
            albert_tpu("train_vocab", input_file=arguments.corpus, output_dir=folder)
        for text, times in (("warm_up", 0.01), ("small", 1), ("large", 10)):
            copy_text(arguments.corpus, folder / text, arguments.megabytes * times * 1e6)
        # The first run after installing compiles the kernels, and later ones load them.
        make_records(folder / "warm_up", model, "static")
        dynamic, _, bytes_per_token = make_records(folder / "small", model, "dynamic")
        small, small_memory, _ = make_records(folder / "small", model, "static")
        large, large_memory, _ = make_records(folder / "large", model, "static")
        peer = sentencepiece_seconds(folder / "small", model)

    print(describe_machine())
    print(f"{arguments.megabytes:g} MB: SentencePiece {peer:.1f} s, ", end="")
    print(f"static {small:.1f} s, dynamic {dynamic:.1f} s; ten times the text {large:.1f} s")
    results = [
        ("Time, over SentencePiece's", small / peer, 10),
        ("Time for ten times the text, over that", large / small, 11),
        ("Peak memory in GB", small_memory, 2),
        ("Peak memory in GB for ten times the text", large_memory, 2),
        ("Bytes a token in dynamic records", bytes_per_token, 2.5),
    ]
    for label, value, limit in results:
        print(f"{label:42}{value:6.2f}  (target {limit}){'' if value <= limit else '  MISSED'}")
    return int(any(value > limit for _, value, limit in results))


if __name__ == "__main__":
    sys.exit(main())

"""What the speed benchmarks share."""

import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

LENGTH, TARGETS, VOCAB = 128, 20, 30000
# Of a step: each one's key, its unit and its digits.
MEASURES = (("speed", "tokens a second", 0), ("memory", "peak GB", 2), ("private", "private GB", 2))


class Peak(NamedTuple):
    """The most bytes that a process held."""

    resident: int
    private: int


def measured(*command: object) -> tuple[str, Peak]:
    """Gives its output too."""
    with tempfile.NamedTemporaryFile("r") as peak:
        line = (sys.executable, Path(__file__).with_name("peak_memory.py"), peak.name, *command)
        process = subprocess.run(list(map(str, line)), capture_output=True, text=True)
        if process.returncode:
            sys.exit(process.stderr)
        return process.stdout, Peak(*map(int, peak.read().split()))


def albert_tpu(*words: str) -> Peak:
    """Gives its peak memory."""
    return measured(sys.executable, "-m", "albert_tpu", *words)[1]


def metrics(folder: Path | str) -> list[dict[str, float]]:
    return list(map(json.loads, (Path(folder) / "metrics.jsonl").read_text().splitlines()))


def once(folder: Path, *words: str) -> float:
    """Runs a command into `folder`, unless it has finished there. Gives the seconds it took."""
    seconds = folder.with_name(f"{folder.name}.seconds")
    if not seconds.exists():
        # Resuming would time only a part of the command.
        shutil.rmtree(folder, ignore_errors=True)
        print(f"Running {folder.name}", file=sys.stderr, flush=True)
        started = time.monotonic()
        albert_tpu(*words, f"--output_dir={folder}")
        seconds.write_text(str(time.monotonic() - started))
    return float(seconds.read_text())


def evaluations(folder: Path) -> list[dict[str, float]]:
    return [line for line in metrics(folder) if "eval_context_gain" in line]


def blimp_scores(model: Path, pairs: Path) -> dict[str, float]:
    """What `score` prints, which is kept beside the model."""
    result = model / f"{pairs.stem}.json"
    if not result.exists():
        flags = (f"--init_checkpoint={model}", f"--input_file={pairs}", "--json")
        result.write_text(measured(sys.executable, "-m", "albert_tpu", "score", *flags)[0])
    return json.loads(result.read_text())


def summary(values: list[float], digits: int) -> str:
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def ratios(ours: list[float], theirs: list[float]) -> str:
    return summary([a / b for a, b in zip(ours, theirs, strict=True)], 2)


def write_full_records(path: Path) -> None:
    """No padding, so both sides do the same useful work."""
    from albert_tpu.runtime import tf

    rng = random.Random(0)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for _ in range(64):
            whole_numbers = {
                "input_ids": [rng.randrange(5, VOCAB) for _ in range(LENGTH)],
                "input_mask": [1] * LENGTH,
                "segment_ids": [0] * (LENGTH // 2) + [1] * (LENGTH // 2),
                "masked_lm_positions": sorted(rng.sample(range(1, LENGTH), TARGETS)),
                "masked_lm_ids": [rng.randrange(5, VOCAB) for _ in range(TARGETS)],
                "next_sentence_labels": [rng.randrange(2)],
            }
            example = tf.train.Example()
            for name, values in whole_numbers.items():
                example.features.feature[name].int64_list.value.extend(values)
            example.features.feature["masked_lm_weights"].float_list.value.extend([1] * TARGETS)
            writer.write(example.SerializeToString())

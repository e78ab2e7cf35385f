"""Times whole ALBERT-base training steps beside transformers on PyTorch, with their peak memory.

    python benchmarks/training_step.py full --peer_python=.venv-peer/bin/python
    python benchmarks/training_step.py packed --text=FOLDER --peer_python=.venv-peer/bin/python

`full` is 8 x 128 without padding, at default flags. `packed` is 8 x 512 of real text under --pack.
Ours is the real `run_pretraining` command, so input, guards and logging count. Both sides get the
same examples, and take turns in fresh processes. Both have the precision given, by default the
CPU's fastest. The peer runs compiled or not, whichever is faster.
"""

import argparse
import dataclasses
import itertools
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from machine import describe_machine, native_precisions
from published_weights import download_albert_base
from timing import (
    MEASURES,
    Peak,
    albert_tpu,
    measured,
    metrics,
    ratios,
    summary,
    write_full_records,
)

from albert_tpu.data.input import training_batches
from albert_tpu.data.record_set import open_records
from albert_tpu.training.pretraining.data import mean_length

ROOT = Path(__file__).resolve().parent.parent
BATCH = 8
# transformers leaves targets with this label out of its loss.
NO_TARGET = -100


@dataclasses.dataclass(frozen=True)
class Work:
    records: Path
    precision: str
    flags: tuple[str, ...]
    warm_steps: int
    steps: int


def long_records(text: str, folder: Path) -> Path:
    """In the published vocabulary."""
    albert_tpu(
        *("create_pretraining_data", f"--input_file={text}", f"--output_dir={folder / 'records'}"),
        *(f"--spm_model_file={download_albert_base() / 'spiece.model'}", "--dupe_factor=1"),
        *("--max_seq_length=512", "--max_predictions_per_seq=77"),
    )
    return folder / "records"


def our_round(work: Work, seed: int) -> tuple[float, Peak]:
    """Real tokens a second, and memory."""
    total = work.warm_steps + work.steps
    with tempfile.TemporaryDirectory() as folder:
        peak = albert_tpu(
            *("run_pretraining", f"--input_file={work.records}", f"--output_dir={folder}"),
            *("--albert_config_file=base", f"--train_batch_size={BATCH}", "--log_every_steps=1"),
            *(f"--num_train_steps={total}", f"--random_seed={seed}", *work.flags),
            f"--precision={work.precision}",
        )
        speeds = [line["tokens_per_second"] for line in metrics(folder)[work.warm_steps :]]
    tokens = peer_batches(work, seed)["attention_mask"][work.warm_steps :].sum(axis=(1, 2))
    return float(tokens.sum() / (tokens / speeds).sum()), peak


def peer_batches(work: Work, seed: int) -> dict[str, np.ndarray]:
    records = open_records(str(work.records))
    dataset = training_batches(records, seed=seed, cursor=0, batch_size=BATCH)
    ours = next(dataset.batch(work.warm_steps + work.steps).as_numpy_iterator())
    labels = np.full_like(ours["input_ids"], NO_TARGET)  # [steps, B, S]
    targets = np.nonzero(ours["masked_lm_weights"])
    labels[(*targets[:2], ours["masked_lm_positions"][targets])] = ours["masked_lm_ids"][targets]
    return {
        "input_ids": ours["input_ids"],
        "attention_mask": ours["example_ids"],
        "token_type_ids": ours["segment_ids"],
        "labels": labels,
        "sentence_order_label": ours["sentence_order_labels"][..., 0],
    }


def peer_round(python: str, mode: str, work: Work, seed: int) -> tuple[float, Peak]:
    script, config = Path(__file__).with_name("transformers_step.py"), ROOT / "configs/base.json"
    with tempfile.NamedTemporaryFile(suffix=".npz") as batches:
        np.savez(batches.name, **peer_batches(work, seed))
        output, peak = measured(
            python, script, config, batches.name, work.precision, mode, work.warm_steps
        )
    return float(output), peak


def typical_seeds(work: Work, count: int) -> dict[int, float]:
    """With their fills. A few batches may be much emptier than the rest, which would flatter us."""
    records = open_records(str(work.records))
    usual = mean_length(records) / records.max_seq_length
    fills = (
        (seed, peer_batches(work, seed)["attention_mask"][work.warm_steps :].mean())
        for seed in itertools.count()
    )
    return dict(itertools.islice(((s, f) for s, f in fills if abs(f - usual) < 0.03), count))


def import_memory(python: str) -> dict[str, float]:
    """The GB that each side holds before it has a model."""
    ours = measured(sys.executable, "-c", "import albert_tpu.runtime")
    peer = measured(python, "-c", "from transformers import AlbertForPreTraining")
    return {"ours": ours[1].resident / 1e9, "peer": peer[1].resident / 1e9}


def compare(work: Work, python: str, rounds: int) -> dict[str, Any]:
    first, *others = fills = typical_seeds(work, rounds)
    trials = {}
    for mode in ("eager", "compiled"):
        trials[mode] = peer_round(python, mode, work, first)
        print(f"transformers, {mode}: {trials[mode][0]:.0f}", flush=True)
    best = max(trials, key=trials.__getitem__)
    ours, theirs = [our_round(work, first)], [trials[best]]
    for seed in others:
        theirs.append(peer_round(python, best, work, seed))
        ours.append(our_round(work, seed))
    sides = {"ours": ours, "peer": theirs}
    return {
        "machine": describe_machine(),
        "precision": work.precision,
        "peer_trials": {mode: speed for mode, (speed, _) in trials.items()},
        "fill": float(np.mean(list(fills.values()))),
        "speed": {side: [speed for speed, _ in runs] for side, runs in sides.items()},
        "memory": {side: [x.resident / 1e9 for _, x in runs] for side, runs in sides.items()},
        "private": {side: [x.private / 1e9 for _, x in runs] for side, runs in sides.items()},
        "import_memory": import_memory(python),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=("full", "packed"))
    parser.add_argument("--text", help="for `packed`")
    parser.add_argument("--peer_python", default=sys.executable)
    parser.add_argument("--precision", choices=native_precisions(), default=native_precisions()[-1])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments = parser.parse_args()
    if arguments.work == "packed" and not arguments.text:
        parser.error("`packed` needs --text.")
    precision = arguments.precision
    with tempfile.TemporaryDirectory() as folder:
        if arguments.work == "full":
            work = Work(Path(folder, "full.tfrecord"), precision, (), warm_steps=2, steps=6)
            write_full_records(work.records)
        else:
            work = Work(long_records(arguments.text, Path(folder)), precision, ("--pack",), 1, 2)
        result = compare(work, arguments.peer_python, arguments.rounds)
    print(f"{result['machine']}; {result['fill']:.0%} real tokens; {precision}")
    for name, unit, digits in MEASURES:
        ours, peer = result[name]["ours"], result[name]["peer"]
        print(
            f"{unit}: ours {summary(ours, digits)}, transformers {summary(peer, digits)}, "
            f"ratio {ratios(ours, peer)}"
        )
    if arguments.json:
        arguments.json.write_text(json.dumps(result))


if __name__ == "__main__":
    main()

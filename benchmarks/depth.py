"""How much of a shallow model's held-out `context_gain` deep ones reach in the same steps.

    python benchmarks/depth.py 'TEXT*' OUTPUT_DIR

Each is a run of `pretrain` on `tiny` with more layers, given only the steps and a seed. Finished
runs in OUTPUT_DIR are reused.
"""

import argparse
import json
from pathlib import Path

from timing import evaluations, once

from albert_tpu.model.config import load_config

LAYERS, SEEDS = (2, 12, 24), (1, 2, 3)


def gain(text: str, out: Path, layers: int, seed: int, steps: int) -> float:
    config, folder = out / f"layers{layers}.json", out / f"layers{layers}-seed{seed}-{steps}"
    config.write_text(json.dumps(load_config("tiny").as_json() | {"num_hidden_layers": layers}))
    once(
        *(folder, "pretrain", f"--input_file={text}", f"--albert_config_file={config}"),
        *(f"--num_train_steps={steps}", f"--random_seed={seed}"),
    )
    return evaluations(folder)[-1]["eval_context_gain"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--steps", type=int, default=400)
    arguments = parser.parse_args()
    arguments.output_dir.mkdir(parents=True, exist_ok=True)
    for seed in SEEDS:
        gains = [
            gain(arguments.text, arguments.output_dir, n, seed, arguments.steps) for n in LAYERS
        ]
        cells = (
            f"{n} layers {g:.3f} ({g / gains[0]:.0%})" for n, g in zip(LAYERS, gains, strict=True)
        )
        print(f"Seed {seed}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()

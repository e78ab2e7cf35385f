"""Gives each recipe the same time on the same text, and scores all on the same other text.

    python benchmarks/recipes.py 'TRAINING_TEXT*' 'HELD_OUT_TEXT*' OUTPUT_DIR [RECIPE ...]

The model is `tiny` with 4 layers, so that there are some to drop or to grow. Every rate decays to
0. The score is on single segments of 64 pieces with 15% of them masked as whole words.
"""

import argparse
import json
from pathlib import Path

from machine import describe_machine
from timing import albert_tpu, metrics

ROOT = Path(__file__).resolve().parent.parent
RECIPES = ("plain", "fast", "cramming", "layer_drop", "growth", "two_lengths")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("held_out_text")
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("recipes", nargs="*")
    parser.add_argument("--seconds", type=float, default=100)
    arguments = parser.parse_args()
    out = arguments.output_dir
    print(describe_machine(), flush=True)
    albert_tpu(
        "train_vocab", f"--input_file={arguments.text}", f"--output_dir={out}", "--vocab_size=4000"
    )
    shared = (
        f"--spm_model_file={out / 'spiece.model'}",
        "--max_seq_length=64",
        "--masking=dynamic",
    )
    albert_tpu(
        *("create_pretraining_data", f"--input_file={arguments.held_out_text}", *shared),
        *(f"--output_dir={out / 'held_out'}", "--nosentence_order", "--eval_fraction=0"),
    )
    config = json.loads((ROOT / "configs/tiny.json").read_text()) | {"num_hidden_layers": 4}
    (out / "albert_config.json").write_text(json.dumps(config))

    for recipe in arguments.recipes or RECIPES:
        folder, scored = out / recipe, out / f"{recipe}-scored"
        albert_tpu(
            *(
                "pretrain",
                f"--input_file={arguments.text}",
                f"--output_dir={folder}",
                *shared,
                f"--recipe={recipe}",
                # Left to itself, it would read no short examples in so little time.
                *(["--short_share=0.9"] if recipe == "two_lengths" else []),
            ),
            f"--albert_config_file={out / 'albert_config.json'}",
            f"--num_train_hours={arguments.seconds / 3600}",
        )
        albert_tpu(
            *("run_pretraining", "--nodo_train", "--do_eval", f"--init_checkpoint={folder}"),
            *(f"--input_file={out / 'held_out'}", f"--output_dir={scored}"),
        )
        lines = (scored / "eval_results.txt").read_text().splitlines()
        scores = {name: float(value) for name, value in (line.split(" = ") for line in lines)}
        spent = json.loads((folder / "budget.json").read_text())["seconds_spent"]
        print(
            f"{recipe}: {spent:.1f} s, {metrics(folder)[-1]['step']} steps, masked_lm_loss "
            f"{scores['masked_lm_loss']:.3f}, context_gain {scores['context_gain']:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()

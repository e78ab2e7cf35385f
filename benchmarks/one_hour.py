"""The best BLiMP score that an hour of `pretrain` gives.

    python benchmarks/one_hour.py DATA_DIR OUTPUT_DIR

DATA_DIR holds corpus/en and blimp/pairs.jsonl. Each size is trained for the whole hour, since after
minutes all are too near chance to tell apart. Every other pair chooses the size, and the rest give
its score. Finished runs in OUTPUT_DIR are reused, so keep that folder to one machine.
"""

import argparse
import dataclasses
from pathlib import Path

from machine import describe_machine
from timing import blimp_scores, metrics, once

from albert_tpu.model.config import load_config, save_config

LAYERS_AND_WIDTHS = ((3, 256), (4, 128))
PIECES = 8000
# As near as training gets to what is scored: single pieces, hidden in one short segment that
# BLiMP's longest sentence still fits.
FLAGS = (
    *("--ngram=1", "--nodo_whole_word_mask", "--nosentence_order"),
    *("--max_seq_length=48", "--train_batch_size=40"),
)


def trained(layers: int, width: int, text: Path, out: Path) -> Path:
    corpus, name = f"--input_file={text}", f"{layers}x{width}"
    vocabulary, config = out / "vocab", out / f"{name}.json"
    once(vocabulary, "train_vocab", corpus, f"--vocab_size={PIECES}")
    sizes = dataclasses.replace(
        load_config("tiny"),
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=width // 32,
        vocab_size=PIECES,
    )
    save_config(str(config), sizes)
    once(
        *(out / name, "pretrain", corpus, f"--spm_model_file={vocabulary / 'spiece.model'}"),
        *(f"--albert_config_file={config}", "--num_train_hours=1", "--eval_every_steps=0", *FLAGS),
    )
    return out / name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("output_dir", type=Path)
    arguments = parser.parse_args()
    data, out = arguments.data_dir, arguments.output_dir
    out.mkdir(parents=True, exist_ok=True)
    pairs = (data / "blimp/pairs.jsonl").read_text().splitlines(keepends=True)
    halves = out / "choosing.jsonl", out / "reported.jsonl"
    for first, half in enumerate(halves):
        half.write_text("".join(pairs[first::2]))

    print(describe_machine(), end="\n\n")
    print("| Layers and width | Steps | Epochs | Held-out gain | BLiMP: to choose by | To report |")
    print("|---" * 6 + "|", flush=True)
    for layers, width in LAYERS_AND_WIDTHS:
        model = trained(layers, width, data / "corpus/en", out)
        last = metrics(model)[-1]
        cells = [f"{layers} × {width}", f"{last['step']:,}", f"{last['epoch']:.1f}"]
        cells.append(f"{last['eval_context_gain']:.2f}")
        for half in halves:
            scores = blimp_scores(model, half)
            cells.append(f"{100 * scores['accuracy']:.1f} ± {100 * scores['standard_error']:.1f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

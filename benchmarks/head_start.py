"""What a published model is worth in a new language, beside a start from nothing.

    python benchmarks/head_start.py TEXT OUTPUT_DIR --language=de [--minutes=20]

Each row is one `pretrain` command with a time budget. All have the published model's size, one
vocabulary learnt from TEXT, and the same held-out masks. The start from nothing has
`--recipe=fast`. Finished runs in OUTPUT_DIR are reused, so keep that folder to one machine.
"""

import argparse
import dataclasses
from pathlib import Path

from machine import describe_machine
from timing import albert_tpu, evaluations, once

from albert_tpu.model.config import save_config
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.text import load_tokenizer
from albert_tpu.training.pretraining.sizing import vocabulary_size

# Small, so that minutes on a CPU give hundreds of steps.
SHARED = ("--train_batch_size=16", "--max_seq_length=32", "--eval_every_steps=0")
# A megabyte of text needs this much for a few thousand targets.
HELD_OUT = "--eval_fraction=0.1"
# Of the full budget, for the head start.
SHARES = (1, 0.4, 0.1)


def prepare(text: Path, language: str, model: str, out: Path) -> tuple[str, ...]:
    """Makes the vocabulary and the config, and gives the flags that all runs share."""
    config, vocabulary = open_pretrained(model).config, out / "spiece.model"
    corpus = (f"--input_file={text}", f"--language={language}")
    size = vocabulary_size(config.vocab_size, text.stat().st_size)
    albert_tpu("train_vocab", *corpus, f"--vocab_size={size}", f"--output_dir={out}")
    config = dataclasses.replace(config, vocab_size=load_tokenizer(vocabulary).vocab_size)
    save_config(str(out / "config.json"), config)
    named = (f"--spm_model_file={vocabulary}", f"--albert_config_file={out / 'config.json'}")
    return (*corpus, *named, *SHARED, HELD_OUT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="one file")
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--language", required=True)
    parser.add_argument("--minutes", type=float, default=20, help="the full budget")
    parser.add_argument("--model", default="albert/albert-base-v2")
    arguments = parser.parse_args()
    out, full, model = arguments.output_dir, arguments.minutes, arguments.model
    shared = prepare(arguments.text, arguments.language, model, out)
    starts = {"Nothing": "--recipe=fast", Path(model).name: f"--init_checkpoint={model}"}
    nothing, published = starts

    print(describe_machine(), end="\n\n")
    print("| Start | Training | Whole command | Steps | `masked_lm_loss` | `context_gain` |")
    print("|---|---|---|---|---|---|", flush=True)
    entropies = set()
    for start, minutes in ((nothing, full), *((published, full * share) for share in SHARES)):
        folder, budget = out / f"{start.lower()}-{minutes:g}", f"--num_train_hours={minutes / 60}"
        seconds = once(folder, "pretrain", *shared, starts[start], budget)
        run = evaluations(folder)[-1]
        entropies.add(round(run["eval_unigram_entropy"], 4))
        print(
            f"| {start} | {minutes:g} min | {seconds / 60:.1f} min | {run['step']:,} | "
            f"{run['eval_masked_lm_loss']:.2f} | {run['eval_context_gain']:.2f} |",
            flush=True,
        )
    if len(entropies) > 1:
        raise SystemExit(f"The runs in {out} were scored on different masks. Use a new folder.")
    print(f"\nThe held-out `unigram_entropy` is {entropies.pop():.2f}.")


if __name__ == "__main__":
    main()

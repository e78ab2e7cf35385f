"""The best BLiMP score that an hour of `pretrain` gives.

    python benchmarks/one_hour.py DATA_DIR OUTPUT_DIR [SETTING ...]

DATA_DIR holds corpus/en and blimp/pairs.jsonl. Each setting is tried for 5 minutes and scored on
every other pair. The best is trained for an hour and scored on the rest. A setting that is named
alone needs no trial. Finished runs in OUTPUT_DIR are reused, so keep that folder to one machine.
"""

import argparse
import dataclasses
from pathlib import Path

from machine import describe_machine
from timing import blimp_scores, metrics, once

from albert_tpu.model.config import load_config, save_config

TRIAL_MINUTES, MINUTES = 5, 60
PIECES = ("--ngram=1", "--nodo_whole_word_mask")
# BLiMP's longest sentences must fit.
SHORT = ("--nosentence_order", "--max_seq_length=48", "--train_batch_size=40")


@dataclasses.dataclass(frozen=True)
class Setting:
    flags: tuple[str, ...] = ()
    layers: int = 4
    width: int = 128
    pieces: int = 4000


SETTINGS = {
    "default": Setting(),
    "pieces": Setting(PIECES),
    "short": Setting(PIECES + SHORT),
    "vocabulary": Setting(PIECES + SHORT, pieces=16000),
}


def trained(name: str, minutes: int, text: Path, out: Path) -> Path:
    setting, corpus = SETTINGS[name], f"--input_file={text}"
    vocabulary, config = out / f"vocab-{setting.pieces}", out / f"{name}.json"
    once(vocabulary, "train_vocab", corpus, f"--vocab_size={setting.pieces}")
    sizes = dataclasses.replace(
        load_config("tiny"),
        num_hidden_layers=setting.layers,
        hidden_size=setting.width,
        intermediate_size=4 * setting.width,
        num_attention_heads=setting.width // 32,
        vocab_size=setting.pieces,
    )
    save_config(str(config), sizes)
    folder = out / f"{name}-{minutes}min"
    once(
        *(folder, "pretrain", corpus, f"--spm_model_file={vocabulary / 'spiece.model'}"),
        *(f"--albert_config_file={config}", f"--num_train_hours={minutes / 60}"),
        *("--eval_every_steps=0", *setting.flags),
    )
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("settings", nargs="*", help=f"by default, all: {', '.join(SETTINGS)}")
    arguments = parser.parse_args()
    data, out, names = arguments.data_dir, arguments.output_dir, arguments.settings or [*SETTINGS]
    out.mkdir(parents=True, exist_ok=True)
    pairs = (data / "blimp/pairs.jsonl").read_text().splitlines(keepends=True)
    for first, half in enumerate(("choosing", "reported")):
        (out / f"{half}.jsonl").write_text("".join(pairs[first::2]))

    def accuracy(name: str, minutes: int, half: str) -> float:
        model = trained(name, minutes, data / "corpus/en", out)
        scores, last = blimp_scores(model, out / f"{half}.jsonl"), metrics(model)[-1]
        print(
            f"| {name} | {minutes} | {last['step']:,} | {last['epoch']:.1f} | {half} | "
            f"{100 * scores['accuracy']:.1f} ± {100 * scores['standard_error']:.1f} |",
            flush=True,
        )
        return scores["accuracy"]

    print(describe_machine(), end="\n\n")
    print("| Setting | Minutes | Steps | Epochs | Half | BLiMP |\n" + "|---" * 6 + "|", flush=True)
    if len(names) > 1:
        names = [max(names, key=lambda name: accuracy(name, TRIAL_MINUTES, "choosing"))]
    accuracy(names[0], MINUTES, "reported")


if __name__ == "__main__":
    main()

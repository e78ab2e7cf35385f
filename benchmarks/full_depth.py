"""`fast` beside the published recipe and AdamW, at 12 layers, in equal time and on outside tests.

    python benchmarks/full_depth.py DATA_DIR OUTPUT_DIR [tune] [compare] [controls]

DATA_DIR holds corpus/en, blimp/, glue/SST-2 and tagging/ (UD English ATIS). The model is `tiny`
with 12 layers. Each recipe's rate is doubled or halved in runs of 5 minutes until neither helps.
Those runs hold out other documents than the reported ones. `--rate fast 0.0028` skips a search.
Finished runs in OUTPUT_DIR are reused, so keep that folder to one machine.
"""

import argparse
import json
from pathlib import Path

from machine import describe_machine
from timing import blimp_scores, evaluations, once

from albert_tpu.model.config import load_config

FAST, UNGROWN = "--recipe=fast", "--growth_share=0"
FLAGS = {
    "fast": (FAST,),
    "plain": ("--recipe=plain",),
    "adamw": (FAST, UNGROWN, "--optimizer=adamw"),
    # These two have the rate of fast. They show what growth earns, and what depth does.
    "ungrown": (FAST, UNGROWN),
    "shallow": (FAST,),
}
FIRST_RATES = {"fast": 0.0028, "plain": 0.0035, "adamw": 0.0028}
TUNING_MINUTES, MINUTES = 5, 20
# The seed of the records chooses the held-out documents.
TUNING_SEED, REPORTED_SEED = 12345, 1


class Study:
    def __init__(self, data: Path, out: Path) -> None:
        self._data, self._out, self._config = data, out, out / "config.json"
        text = f"--input_file={data / 'corpus/en'}"
        once(out / "vocab", "train_vocab", text, "--vocab_size=4000")
        for seed in (TUNING_SEED, REPORTED_SEED):
            once(
                *(out / f"records-{seed}", "create_pretraining_data", text, "--masking=dynamic"),
                *(f"--spm_model_file={out / 'vocab/spiece.model'}", f"--random_seed={seed}"),
                *("--max_seq_length=64", "--eval_fraction=0.03"),
            )
        config = load_config("tiny").as_json() | {"num_hidden_layers": 12}
        self._config.write_text(json.dumps(config))

    def pretrained(self, recipe: str, rate: float, minutes: int, seed: int) -> Path:
        folder = self._out / f"{recipe}-{rate:g}-{minutes}min-{seed}"
        config = "tiny" if recipe == "shallow" else self._config
        once(
            *(folder, "run_pretraining", *FLAGS[recipe], f"--learning_rate={rate}"),
            *(f"--input_file={self._out}/records-{seed}", f"--albert_config_file={config}"),
            *(f"--num_train_hours={minutes / 60}", "--train_batch_size=32"),
            # A stall is a result here. The only evaluation is the one at the end.
            *("--guard_stall=warn", "--eval_every_steps=1000000"),
        )
        return folder

    def gains_by_rate(self, recipe: str) -> dict[float, float]:
        best, gains = FIRST_RATES[recipe], dict[float, float]()
        while untried := {best / 2, best, best * 2} - gains.keys():
            for rate in sorted(untried):
                run = self.pretrained(recipe, rate, TUNING_MINUTES, TUNING_SEED)
                gains[rate] = evaluations(run)[-1]["eval_context_gain"]
            best = max(gains, key=gains.__getitem__)
        return dict(sorted(gains.items()))

    def fine_tuned(self, model: Path, command: str, train: str, dev: str, *flags: str) -> str:
        """The last checkpoint's accuracy, at the command's default rate and batch."""
        folder = self._out / f"{model.name}-{command}"
        once(
            *(folder, command, f"--init_checkpoint={model}", "--save_checkpoints_steps=0"),
            *(f"--train_file={self._data / train}", f"--eval_file={self._data / dev}", *flags),
        )
        scores = json.loads((folder / "best_scores.json").read_text())["scores"]
        return f"{100 * scores['eval_accuracy']:.1f}"

    def outside_scores(self, model: Path) -> tuple[str, ...]:
        sst = (f"glue/SST-2/{split}.tsv" for split in ("train", "dev"))
        atis = (f"tagging/en_atis-ud-{split}.conllu" for split in ("train", "dev"))
        blimp = blimp_scores(model, self._data / "blimp")
        return (
            f"{100 * blimp['accuracy']:.1f} ± {100 * blimp['standard_error']:.1f}",
            # The default three would take as long as the pretraining.
            self.fine_tuned(model, "run_classifier", *sst, "--num_train_epochs=1"),
            self.fine_tuned(model, "run_tagger", *atis),
        )

    def row(self, recipe: str, rate: float, minutes: int) -> str:
        model = self.pretrained(recipe, rate, minutes, REPORTED_SEED)
        last = evaluations(model)[-1]
        cells = (
            *(recipe, minutes, f"{rate:g}", f"{last['step']:,}"),
            f"{last['eval_context_gain']:.3f}",
            f"{100 * last['eval_sentence_order_accuracy']:.0f}",
            *(self.outside_scores(model) if minutes >= MINUTES else ("", "", "")),
        )
        return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("parts", nargs="*", help="by default, all")
    parser.add_argument("--rate", nargs=2, action="append", default=[], metavar=("RECIPE", "RATE"))
    arguments = parser.parse_args()
    study = Study(arguments.data_dir, arguments.output_dir)
    rates = {recipe: float(rate) for recipe, rate in arguments.rate}
    print(describe_machine(), flush=True)
    for recipe in sorted(FIRST_RATES.keys() - rates.keys()):
        gains = study.gains_by_rate(recipe)
        rates[recipe] = max(gains, key=gains.__getitem__)
        print(f"{recipe}: {', '.join(f'{g:.3f} at {r:g}' for r, g in gains.items())}", flush=True)
    runs = {
        "tune": [],
        "compare": [*((recipe, MINUTES) for recipe in FIRST_RATES), ("fast", MINUTES // 2)],
        "controls": [("ungrown", MINUTES), ("shallow", MINUTES)],
    }
    print("\n| Recipe | Minutes | Rate | Steps | `context_gain` | Order | BLiMP | SST-2 | ATIS |")
    print("|---" * 9 + "|")
    for part in arguments.parts or runs:
        for recipe, minutes in runs[part]:
            print(study.row(recipe, rates.get(recipe, rates["fast"]), minutes), flush=True)


if __name__ == "__main__":
    main()

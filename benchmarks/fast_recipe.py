"""How much of plain ALBERT's time `--recipe=fast` needs to reach its held-out `context_gain`.

    python benchmarks/fast_recipe.py ENGLISH_TEXT JAPANESE_TEXT OUTPUT_DIR

Every rate decays to 0, and both sides are scored on the same held-out masks. `fast` gets ever more
steps until it reaches the plain run's final score. The seconds are those of the whole command, with
its start-up and an evaluation every 1,000 steps and at the end. Finished runs in OUTPUT_DIR are
reused, so keep that folder to one machine.
"""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from machine import describe_machine
from timing import evaluations, once

ROOT = Path(__file__).resolve().parent.parent
FAST_STEPS = (250, 350, 500, 700, 1000, 1400, 2000, 3000, 4000)
BATCH = 32
RECORD_FLAGS = {
    "en": ("--eval_fraction=0.03",),
    # One megabyte is too little for the plain run to learn spans of whole words.
    "ja": ("--eval_fraction=0.1", "--ngram=1", "--nodo_whole_word_mask"),
}
Run = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Case:
    language: str
    width: int
    seed: int
    plain_steps: int
    # Half and twice this rate both learn less, which --tune checks.
    plain_rate: float = 0.007

    @property
    def name(self) -> str:
        return f"{self.language}-{self.width}-seed{self.seed}"


CASES = (
    Case("en", 128, 1, 8000),
    Case("en", 128, 2, 8000),
    Case("en", 128, 3, 9000),
    Case("en", 256, 1, 11000, plain_rate=0.0035),
    Case("ja", 128, 1, 8000, plain_rate=0.014),
)


def prepare(case: Case, text: str, out: Path) -> tuple[str, ...]:
    """Makes the records and the config, and gives the flags that both sides share."""
    folder, flags = out / case.language, RECORD_FLAGS[case.language]
    common = (f"--input_file={text}", f"--language={case.language}")
    once(folder, "train_vocab", *common, "--vocab_size=4000")
    once(
        *(folder / "records", "create_pretraining_data", *common, *flags, "--masking=dynamic"),
        *(f"--spm_model_file={folder / 'spiece.model'}", "--max_seq_length=64"),
    )
    config = json.loads((ROOT / "configs/tiny.json").read_text())
    for size in ("hidden_size", "intermediate_size", "num_attention_heads"):
        config[size] = config[size] * case.width // 128
    (config_path := out / f"width{case.width}.json").write_text(json.dumps(config))
    return (
        *(f"--input_file={folder / 'records'}", f"--albert_config_file={config_path}"),
        *(f"--train_batch_size={BATCH}", f"--random_seed={case.seed}"),
    )


def timed_run(
    shared: tuple[str, ...], recipe: str, rate: float | str, steps: int, out: Path
) -> Run:
    folder = out / f"{recipe}-{rate}-{steps}"
    seconds = once(
        *(folder, "run_pretraining", *shared, f"--recipe={recipe}", f"--learning_rate={rate}"),
        *(f"--num_train_steps={steps}", "--eval_every_steps=1000"),
    )
    curve = [(line["step"], line["eval_context_gain"]) for line in evaluations(folder)]
    run = {"steps": steps, "seconds": seconds, "gain": curve[-1][1], "curve": curve}
    print(out.name, folder.name, "{seconds:.0f} s, gain {gain:.3f}".format(**run), flush=True)
    return run


def compare(case: Case, text: str, out: Path, *, tune: bool) -> dict[str, Any]:
    """The best plain run, and the runs of `fast` up to the first that is as good."""
    shared, folder = prepare(case, text, out), out / case.name
    rates = [case.plain_rate * factor for factor in ((0.5, 1, 2) if tune else (1,))]
    tried = [timed_run(shared, "plain", rate, case.plain_steps, folder) for rate in rates]
    plain, fast = max(tried, key=lambda run: run["gain"]), []
    for steps in FAST_STEPS:
        fast.append(timed_run(shared, "fast", "auto", steps, folder))
        if fast[-1]["gain"] >= plain["gain"]:
            break
    return dataclasses.asdict(case) | {"plain": plain, "fast": fast}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("en")
    parser.add_argument("ja")
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--tune", action="store_true", help="take the best of three plain rates")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments = parser.parse_args()
    out = arguments.output_dir
    out.mkdir(parents=True, exist_ok=True)
    print(describe_machine(), flush=True)
    texts = {"en": arguments.en, "ja": arguments.ja}
    cases = [compare(case, texts[case.language], out, tune=arguments.tune) for case in CASES]
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": describe_machine(), "cases": cases}))


if __name__ == "__main__":
    main()

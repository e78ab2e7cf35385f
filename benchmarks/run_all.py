"""Runs every benchmark in turn, and writes the tables and plots of docs/speed.md.

    python benchmarks/run_all.py DATA_DIR OUTPUT_DIR --peer_python=.venv-peer/bin/python [NAME ...]

DATA_DIR holds blimp/, corpus/, glue/, squad/ and tagging/, as the tests' data does. A benchmark's
output goes to OUTPUT_DIR/NAME.txt, and one that has it is not run again. All of them take several
hours of an idle machine; `full float32 packed fast` are the ones that the tables need. The plots
need matplotlib.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from speed_page import write_fast, write_steps

HERE = Path(__file__).resolve().parent
STEPS = ("full", "float32", "packed")
HEADLINES = (*STEPS, "fast")


def commands(data: Path, out: Path, peer_python: str) -> dict[str, list[object]]:
    english, peer = data / "corpus/en", f"--peer_python={peer_python}"
    speeches, japanese = english / "sotu", data / "corpus/other/ja_neko.txt"
    sample = min((english / "wikipedia").iterdir())
    german = data / "corpus/other/de_wikipedia.txt"
    return {
        "full": ["training_step.py", "full", peer],
        "float32": ["training_step.py", "full", "--precision=float32", peer],
        "packed": ["training_step.py", "packed", f"--text={english}", peer],
        "fast": ["fast_recipe.py", english, japanese, out / "fast"],
        "coordinates": ["coordinate_check.py"],
        "depth": ["depth.py", speeches / "19*.txt", out / "depth"],
        "full_depth": ["full_depth.py", data, out / "full_depth"],
        "one_hour": ["one_hour.py", data, out / "one_hour"],
        "head_start": ["head_start.py", german, out / "head_start", "--language=de"],
        "profile": ["step_profile.py"],
        "layer_drop": ["layer_drop.py"],
        "recipes": ["recipes.py", speeches / "19*.txt", speeches / "20*.txt", out / "recipes"],
        "step_check": ["step_check.py"],
        "tpu_compile": ["tpu_compile.py"],
        "create_data": ["create_data.py", f"--corpus={english}"],
        "input_pipeline": ["input_pipeline.py", f"--input_file={english}"],
        "bucket_traffic": [
            data.resolve().parent / "tools/fake_gcs.py",
            *(sys.executable, HERE / "bucket_traffic.py", english),
        ],
        "guards": ["guards.py", data / "corpus"],
        "quantization": ["quantization.py", sample],
        "transformers_ids": ["transformers_ids.py", sample, japanese],
        "fine_tuning_speed": ["fine_tuning_speed.py", data / "glue", peer],
        "fine_tuning_scores": ["fine_tuning_scores.py", data, out / "fine_tuning"],
        "squad_agreement": ["squad_agreement.py", data / "squad/dev-v2.0.json", peer],
        "blimp_agreement": ["blimp_agreement.py", data / "blimp", peer],
        "squad_memory": ["squad_memory.py", "large"],
    }


def succeeds(name: str, command: list[object], out: Path) -> bool:
    script, *words = map(str, command)
    if name in HEADLINES:
        words.append(f"--json={out / name}.json")
    unfinished = out / f"{name}.unfinished"
    with unfinished.open("w") as output:
        status = subprocess.run([sys.executable, HERE / script, *words], stdout=output).returncode
    print(unfinished.read_text(), flush=True)
    if status == 0:
        unfinished.rename(out / f"{name}.txt")
    return status == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("names", nargs="*", help="by default, all")
    parser.add_argument("--peer_python", default=sys.executable)
    arguments = parser.parse_intermixed_args()
    out, failed = arguments.output_dir, []
    known = commands(arguments.data_dir, out, arguments.peer_python)
    if unknown := set(arguments.names) - known.keys():
        parser.error(f"{min(unknown)} is none of {', '.join(known)}.")
    out.mkdir(parents=True, exist_ok=True)
    names = [name for name in arguments.names or known if not (out / f"{name}.txt").exists()]
    for number, name in enumerate(names, start=1):
        print(f"{number} of {len(names)}: {name}", flush=True)
        if not succeeds(name, known[name], out):
            failed.append(name)
    for write, needed in ((write_steps, STEPS), (write_fast, ("fast",))):
        if all((out / f"{name}.txt").exists() for name in needed):
            write(*(json.loads((out / f"{name}.json").read_text()) for name in needed))
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()

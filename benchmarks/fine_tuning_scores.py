"""Fine-tunes albert-base-v2 on public tasks, and prints each command with its scores.

    python benchmarks/fine_tuning_scores.py DATA_DIR OUTPUT_DIR [TASK ...]

DATA_DIR holds glue/, squad/ (dev-v2.0.json and xquad.en.json) and tagging/ (UD English ATIS). Only
the last checkpoint is scored. All five take over an hour in bfloat16.
"""

import argparse
import csv
import json
import shlex
import subprocess
import sys
from pathlib import Path

MODEL = "albert/albert-base-v2"


def write_spreadsheet(source: Path, target: Path, rows: int | None = None) -> Path:
    """As a German Excel would save it, with the labels by name."""
    cells = [line.split("\t") for line in source.read_text().splitlines()[1:][:rows]]
    with target.open("w", encoding="utf-8-sig", newline="") as file:
        named = ((text.strip(), ("negative", "positive")[int(label)]) for text, label in cells)
        csv.writer(file, delimiter=";").writerows([("Review", "Mood"), *named])
    return target


def write_unseen_questions(squad: Path, target: Path) -> Path:
    """XQuAD's questions on the articles that the training file lacks."""
    seen = {
        article["title"] for article in json.loads((squad / "dev-v2.0.json").read_text())["data"]
    }
    articles = json.loads((squad / "xquad.en.json").read_text())["data"]
    target.write_text(json.dumps({"data": [a for a in articles if a["title"] not in seen]}))
    return target


def commands(data: Path, out: Path) -> dict[str, list[str]]:
    sst, atis = data / "glue/SST-2", data / "tagging/en_atis-ud"
    glue = ["run_classifier", "--do_train", "--do_eval", f"--data_dir={data / 'glue'}"]
    return {
        "spreadsheet": [
            "run_classifier",
            f"--train_file={write_spreadsheet(sst / 'train.tsv', out / 'train.csv', 3200)}",
            f"--eval_file={write_spreadsheet(sst / 'dev.tsv', out / 'dev.csv')}",
            "--train_step=100",
        ],
        "sst-2": [
            *(*glue, "--task_name=sst-2", "--train_step=700"),
            *("--learning_rate=7e-6", "--warmup_proportion=0.1"),
        ],
        "rte": [
            *(*glue, "--task_name=rte", "--train_batch_size=32", "--num_train_epochs=4"),
            *("--max_seq_length=128", "--learning_rate=1e-5", "--warmup_proportion=0.25"),
        ],
        "atis": [
            "run_tagger",
            f"--train_file={atis}-train.conllu",
            f"--eval_file={atis}-dev.conllu",
            *("--train_batch_size=16", "--num_train_epochs=1"),
        ],
        "squad": [
            *("run_squad_v1", "--do_train", "--do_predict", "--noversion_2_with_negative"),
            f"--train_file={data / 'squad/dev-v2.0.json'}",
            f"--predict_file={write_unseen_questions(data / 'squad', out / 'unseen.json')}",
            *("--train_batch_size=12", "--num_train_epochs=1", "--learning_rate=auto"),
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("tasks", nargs="*")
    arguments = parser.parse_args()
    arguments.output_dir.mkdir(parents=True, exist_ok=True)
    available = commands(arguments.data_dir, arguments.output_dir)
    for task in arguments.tasks or available:
        folder = arguments.output_dir / task
        command = [*available[task], f"--init_checkpoint={MODEL}", f"--output_dir={folder}"]
        command.append("--save_checkpoints_steps=0")
        print("albert-tpu", shlex.join(command), flush=True)
        subprocess.run([sys.executable, "-m", "albert_tpu", *command], check=True)
        print(json.loads((folder / "best_scores.json").read_text())["scores"], flush=True)


if __name__ == "__main__":
    main()

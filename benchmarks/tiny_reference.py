"""Makes the reference curves that `report` draws beside runs of `tiny`, from a finished run.

python benchmarks/tiny_reference.py RUN_DIR --corpus="the text's name, as readers will see it"
"""

import argparse
import json
import os
import time
from typing import Any

from albert_tpu import files
from albert_tpu.training.report import reference
from albert_tpu.training.report.run_logs import RunLogs, read_run
from albert_tpu.training.report.verdict import judge

_KEYS = ("masked_lm_loss", "context_gain", "sentence_order_loss", "masked_lm_accuracy")
_SETTINGS = ("vocab_size", "train_batch_size", "max_seq_length", "learning_rate", "num_train_steps")
_POINTS = 60


def summarise(run: RunLogs, corpus: str) -> dict[str, Any]:
    """The content of the file. Each curve is a list of steps and a list of values."""
    curves = {key: run.curve(key).averaged(_POINTS) for key in _KEYS if run.curve(key)}
    return {
        "format_version": reference.FORMAT_VERSION,
        "corpus": corpus,
        "settings": {name: run.settings[name] for name in _SETTINGS},
        "curves": {
            key: [curve.steps.round().astype(int).tolist(), curve.values.round(3).tolist()]
            for key, curve in curves.items()
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir")
    parser.add_argument("--corpus", help="By default, the name of the run's folder.")
    parser.add_argument("--output_file", default=str(reference.PATH))
    arguments = parser.parse_args()
    run = read_run(arguments.run_dir)
    if not reference.is_tiny(run):
        parser.error(f"{run.folder} is not a run of the tiny preset.")
    verdict = judge(run, time.time())
    if run.ending is None or verdict.tone != "good":
        parser.error(f"{run.folder} must have finished in good health ({verdict.headline}).")
    corpus = arguments.corpus or os.path.basename(os.path.abspath(run.folder))
    content = json.dumps(summarise(run, corpus), separators=(",", ":"))
    files.write_bytes(arguments.output_file, f"{content}\n".encode())
    print(f"Wrote {arguments.output_file}, labelled as a run on {corpus}.")


if __name__ == "__main__":
    main()

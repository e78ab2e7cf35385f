"""Writes a small sample of everything that users store, with what this release reads from it.

    python -m tests.stored.samples tests/stored/RELEASE

Add a folder whenever a format changes. A released folder is never written again.
"""

import csv
import json
import os
import sys
import tempfile
from pathlib import Path

import tensorflow_text  # noqa: F401 (registers the preprocessor's ops)

from albert_tpu import load_model
from albert_tpu.runtime import tf
from albert_tpu.text import load_tokenizer
from tests.phonemes.phoneme_rows import made_up_rows, write_rows
from tests.runs import eval_results
from tests.support import as_text, base_documents, run

TEXTS = ["Some short Words", "Ünknown ✓ signs"]
CONFIG = {
    "vocab_size": 100,
    "embedding_size": 4,
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "max_position_embeddings": 32,
}
_SHORT_RUN = {
    "albert_config_file": "config.json",
    "max_seq_length": 32,
    "train_batch_size": 4,
    "num_train_steps": 4,
    "save_checkpoints_steps": 2,
    "eval_fraction": 0.2,
    "precision": "float32",
}
# The flags of `pretrain`, by the run's folder.
RUNS = {
    "run": _SHORT_RUN | {"input_file": "text.txt"},
    "phoneme_run": _SHORT_RUN | {"input_file": "phonemes.jsonl", "recipe": "plbert"},
}


def ids():
    return [load_tokenizer("run/spiece.model").encode(text) for text in TEXTS]


def vectors(model):
    return load_model(model).embed(TEXTS).tolist()


def served_vectors():
    inputs = tf.saved_model.load("run/export/preprocessor")(tf.constant(TEXTS))
    return tf.saved_model.load("run/export/encoder")(inputs)["pooled_output"].numpy().tolist()


def static_scores(scratch):
    flags = {"init_checkpoint": "run", "input_file": "static_records", "precision": "float32"}
    run("run_pretraining", "--nodo_train", "--do_eval", output_dir=scratch, **flags).succeeded()
    return eval_results(scratch)


def predictions(scratch):
    flags = {"init_checkpoint": "classifier", "input_file": "rows.csv", "precision": "float32"}
    run("predict", output_file=scratch / "predicted.csv", **flags).succeeded()
    with open(scratch / "predicted.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _write_inputs():
    documents = base_documents()[:10]
    Path("text.txt").write_text(as_text(documents))
    Path("config.json").write_text(json.dumps(CONFIG))
    rows = [f"{line},{('even', 'odd')[i % 2]}\n" for i, line in enumerate(documents[0])]
    Path("rows.csv").write_text("".join(["text,label\n", *rows]))
    write_rows(Path("phonemes.jsonl"), made_up_rows(30))


def _write_stored_files():
    for folder, flags in RUNS.items():
        run("pretrain", output_dir=folder, **flags).succeeded()
    run(
        "create_pretraining_data",
        input_file="text.txt",
        spm_model_file="run/spiece.model",
        output_dir="static_records",
        max_seq_length=32,
        dupe_factor=1,
    ).succeeded()
    run(
        "export", init_checkpoint="run", export_path="for_transformers", format="transformers"
    ).succeeded()
    run(
        "run_classifier",
        init_checkpoint="run",
        train_file="rows.csv",
        eval_file="rows.csv",
        output_dir="classifier",
        train_batch_size=4,
        train_step=2,
        precision="float32",
    ).succeeded()


def main(folder):
    folder.mkdir()
    # Relative paths keep the writer's own folders out of the samples.
    os.chdir(folder)
    _write_inputs()
    _write_stored_files()
    # TensorBoard's files are named after the host.
    for path in [*Path().rglob("*.tfevents.*"), *Path().rglob(".lock")]:
        path.unlink()
    with tempfile.TemporaryDirectory() as scratch:
        expected = {
            "ids": ids(),
            "vectors": vectors("run"),
            "served_vectors": served_vectors(),
            "static_scores": static_scores(Path(scratch)),
            "predictions": predictions(Path(scratch)),
        }
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

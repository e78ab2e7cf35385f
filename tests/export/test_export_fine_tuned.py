import math

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from albert_tpu.errors import Refused
from albert_tpu.export.serving import export_for_serving
from albert_tpu.finetune.head import Head
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.runtime import tf
from tests.export.exported_models import (
    assert_close,
    in_numpy,
    random_inputs,
    run_examples,
    write_run,
)
from tests.finetune.toy_tasks import write_squad
from tests.numpy_albert import NumpyAlbert, log_softmax
from tests.support import run

pytestmark = pytest.mark.slow
LENGTH = 12
LABELS = ("no", "maybe", "yes")
INPUTS = random_inputs(3, LENGTH)
ORIGINAL_INPUTS = dict(
    zip(("input_ids", "input_mask", "segment_ids"), INPUTS.values(), strict=True)
)


def fine_tuned(folder, vocabulary, kind, **changes):
    """Writes the run, and gives the outputs that NumPy finds for INPUTS."""
    labels = LABELS if kind in ("classification", "tagging") else ()
    head = Head(kind=kind, max_seq_length=LENGTH, labels=labels, beam=(2, 2))
    config, weights = write_run(folder, vocabulary, head=head, **changes)
    given = in_numpy(config, weights, INPUTS)
    vectors = given["pooled_output" if head.uses_pooler else "sequence_output"]
    if kind == "span_beam":
        logits = NumpyAlbert(config, weights).dense(vectors, "start_logits/dense")[..., 0]
        allowed = INPUTS["input_type_ids"] * np.pad(INPUTS["input_mask"][:, 1:], [(0, 0), (0, 1)])
        logits = np.where(allowed | (np.arange(LENGTH) == 0), logits, -1e30)
        best = np.argsort(-logits)[:, :2]
        log_probs = np.take_along_axis(log_softmax(logits), best, 1)
        return {"start_top_index": best, "start_top_log_probs": log_probs}
    scope = "cls/squad/" if kind == "span" else ""
    logits = vectors @ weights[f"{scope}output_weights"].T + weights[f"{scope}output_bias"]
    if kind == "span":
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}
    if labels:
        return {"probabilities": np.exp(log_softmax(logits)), "predictions": logits.argmax(-1)}
    return {"logits": logits} | ({"predictions": logits[:, 0]} if kind == "regression" else {})


def export(folder, form):
    run("export", init_checkpoint=folder, export_path=folder / form, format=form).succeeded()
    return folder / form


@pytest.mark.parametrize("kind", ["classification", "tagging", "choice", "span_beam"])
def test_tflite_gives_the_tasks_outputs(kind, base_vocab, tmp_path):
    expected = fine_tuned(tmp_path, base_vocab, kind)
    model = Interpreter(str(export(tmp_path, "tflite") / "model.tflite")).get_signature_runner()
    assert_close(model(**INPUTS), expected)


def test_a_saved_model_without_a_pooler_serves_its_task(base_vocab, tmp_path, monkeypatch):
    expected = fine_tuned(tmp_path, base_vocab, "span")
    folder = export(tmp_path, "savedmodel")
    encoder = run_examples(folder / "README.md", folder, monkeypatch)["encoder"]
    assert_close(encoder.signatures["serving_default"](**INPUTS), expected)
    assert encoder(INPUTS).keys() == {"sequence_output", "encoder_outputs"}


def test_predict_reads_a_transformers_export_as_it_reads_the_run(base_vocab, tmp_path):
    """The length and stride of training decide a passage's windows, and so its answer."""
    reading = {"doc_stride": 3, "max_query_length": 2}
    head = Head(kind="span", max_seq_length=LENGTH, reading=reading)
    write_run(tmp_path, base_vocab, head=head)
    folder, questions = export(tmp_path, "transformers"), write_squad(tmp_path / "q.json", 10, 0)
    for model in (tmp_path, folder):
        flags = {"input_file": questions, "output_file": model / "answers.json"}
        run("predict", init_checkpoint=model, precision="float32", **flags).succeeded()
    assert (folder / "answers.json").read_text() == (tmp_path / "answers.json").read_text()


@pytest.mark.parametrize(
    ("kind", "threshold"), [("classification", 0.25), ("regression", math.nan)]
)
def test_export_dir_serves_examples(kind, threshold, base_vocab, tmp_path, monkeypatch):
    expected, folder = fine_tuned(tmp_path, base_vocab, kind), tmp_path / "serving"
    export_for_serving(open_pretrained(str(tmp_path)), str(folder), threshold=threshold)
    records = [tf.train.Example() for _ in range(3)]
    for name, rows in ORIGINAL_INPUTS.items():
        for record, row in zip(records, rows.tolist(), strict=True):
            record.features.feature[name].int64_list.value.extend(row)
    model = run_examples(folder / "README.md", folder, monkeypatch)["model"]
    served = model.signatures["serving_default"](
        tf.constant([record.SerializeToString() for record in records])
    )
    assert_close(served, {"probabilities": expected["predictions"]} | expected)
    assert served.get("threshold") == (threshold if kind == "classification" else None)


@pytest.mark.tensorflow
def test_export_dir_for_answers_has_a_saved_model_and_tflite(base_vocab, tmp_path, monkeypatch):
    expected, folder = fine_tuned(tmp_path, base_vocab, "span"), tmp_path / "serving"
    export_for_serving(open_pretrained(str(tmp_path)), str(folder))
    saved = run_examples(folder / "README.md", folder, monkeypatch)["model"]
    lite = Interpreter(str(folder / "albert_model.tflite"))
    for model in (saved.signatures["serving_default"], lite.get_signature_runner()):
        given = model(**{name: rows[1:2] for name, rows in ORIGINAL_INPUTS.items()})
        assert_close(given, {name: rows[1:2] for name, rows in expected.items()})


def test_export_dir_needs_a_fine_tuned_model(base_vocab, tmp_path):
    write_run(tmp_path, base_vocab)
    with pytest.raises(Refused, match="no fine-tuned model"):
        export_for_serving(open_pretrained(str(tmp_path)), str(tmp_path / "serving"))

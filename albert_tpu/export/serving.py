"""The serving models that the original's fine-tuning scripts write to --export_dir."""

import functools
import math
import os

from albert_tpu.errors import Refused
from albert_tpu.export import checks, outputs, tflite
from albert_tpu.export.card import Contents
from albert_tpu.export.destination import Destination
from albert_tpu.export.exporter import build_and_publish
from albert_tpu.export.outputs import ORIGINAL_INPUTS, Outputs
from albert_tpu.export.saved_model.encoder import save_signature
from albert_tpu.export.source import Source, load_source
from albert_tpu.model.encoder import Encoder
from albert_tpu.model.pretrained import Pretrained
from albert_tpu.runtime import tf

_TFLITE_NAME = "albert_model.tflite"

_FROM_EXAMPLES = """
import tensorflow as tf

rows = {{"input_ids": [{cls}, {sep}], "input_mask": [1, 1], "segment_ids": [0, 0]}}
example = tf.train.Example()
for name, values in rows.items():
    example.features.feature[name].int64_list.value.extend(values + [0] * ({length} - len(values)))
model = tf.saved_model.load(".")
print(model.signatures["serving_default"](input=tf.constant([example.SerializeToString()])))
"""

_FROM_TOKENS = """
import tensorflow as tf

rows = {{"input_ids": [{cls}, {sep}, {sep}], "input_mask": [1, 1, 1], "segment_ids": [0, 0, 1]}}
inputs = {{name: tf.constant([row + [0] * ({length} - len(row))]) for name, row in rows.items()}}
model = tf.saved_model.load("saved_model")
print(model.signatures["serving_default"](**inputs))
"""


def check_export_dir(export_dir: str) -> None:
    """For before training, which a refusal afterwards would have wasted."""
    _destination(export_dir).check()


def export_for_serving(
    model: Pretrained, export_dir: str, *, threshold: float | None = None
) -> None:
    """A `threshold` of NaN, the flag's default, means none."""
    check_export_dir(export_dir)
    source = load_source(model)
    if source.head is None:
        raise Refused(f"{model.name} is no fine-tuned model for --export_dir. Add --do_train.")
    if source.head.finds_spans:
        build_and_publish(source, _destination(export_dir), _write_for_answers)
    else:
        threshold = None if threshold is None or math.isnan(threshold) else threshold
        write = functools.partial(_write_for_examples, threshold)
        build_and_publish(source, _destination(export_dir), write)


def _destination(export_dir: str) -> Destination:
    return Destination(export_dir, "--export_dir")


def _write_for_examples(threshold: float | None, source: Source, folder: str) -> Contents:
    def answers(encoder: Encoder, inputs: Outputs) -> Outputs:
        given = outputs.served(encoder, source.head, inputs)
        # As in the original, a score stands in both places.
        if "predictions" in given:
            given.setdefault("probabilities", given["predictions"])
        return given if threshold is None else given | {"threshold": tf.constant(float(threshold))}

    def from_examples(encoder: Encoder, inputs: Outputs) -> Outputs:
        feature = tf.io.FixedLenFeature([source.seq_length], tf.int64)
        parsed = tf.io.parse_example(inputs["input"], dict.fromkeys(ORIGINAL_INPUTS, feature))
        return answers(encoder, {name: tf.cast(ids, tf.int32) for name, ids in parsed.items()})

    save_signature(source, {"input": tf.TensorSpec([None], tf.string)}, folder, from_examples)
    inputs = checks.probe_inputs(source, ORIGINAL_INPUTS, source.seq_length)
    served = tf.saved_model.load(folder).signatures["serving_default"](input=_serialised(inputs))
    largest = checks.difference("The SavedModel", served, answers(source.encoder(), inputs))
    return Contents(
        "a SavedModel that serves Examples",
        [checks.agreement("The SavedModel", largest)],
        _example(_FROM_EXAMPLES, source),
    )


def _serialised(inputs: Outputs) -> tf.Tensor:
    records = [tf.train.Example() for _ in inputs["input_mask"]]
    for name, rows in inputs.items():
        for record, row in zip(records, rows.numpy().tolist(), strict=True):
            record.features.feature[name].int64_list.value.extend(row)
    return tf.constant([record.SerializeToString() for record in records])


def _write_for_answers(source: Source, folder: str) -> Contents:
    saved, lite = (os.path.join(folder, name) for name in ("saved_model", _TFLITE_NAME))
    length = source.seq_length
    specs = outputs.specs(ORIGINAL_INPUTS, 1, length)
    tflite.convert(source, specs, lite)
    save_signature(source, specs, saved)
    probes = checks.probe_inputs(source, ORIGINAL_INPUTS, length)
    inputs = {name: rows[:1] for name, rows in probes.items()}
    expected = outputs.served(source.encoder(), source.head, inputs)
    reloaded = {
        "The SavedModel": tf.saved_model.load(saved).signatures["serving_default"](**inputs),
        _TFLITE_NAME: tflite.run_model(lite, inputs),
    }
    return Contents(
        "a SavedModel and a TFLite model",
        [checks.agreement(n, checks.difference(n, got, expected)) for n, got in reloaded.items()],
        _example(_FROM_TOKENS, source),
    )


def _example(code: str, source: Source) -> dict[str, str]:
    return {"Serve it": code.format(length=source.seq_length, **vars(source.tokenizer.special))}

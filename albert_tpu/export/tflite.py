"""TFLite models of built-in ops only, with a shared layer's weights stored once."""

import functools
import os
import tempfile
import warnings

import numpy as np

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.export import checks, outputs
from albert_tpu.export.card import Contents
from albert_tpu.export.new_axes import respell_new_axes
from albert_tpu.export.outputs import Outputs
from albert_tpu.export.saved_model.encoder import save_signature
from albert_tpu.export.source import Source
from albert_tpu.progress import format_bytes, log
from albert_tpu.runtime import stderr_held_back, tf

FLOAT_NAME = "model.tflite"
QUANTIZED_NAME = "model_quantized.tflite"
# A FlatBuffer ends at 2 GiB, and the graph needs some of that.
_MAX_WEIGHT_BYTES = 2 * 10**9
# albert-base-v2 has 0.90, at a cost of 3 points of masked-word accuracy. This is twice that error.
_LOWEST_GOOD_COSINE = 0.8
# The converter of 2.15 knows GELU only in TensorFlow's own ops. With ours, it folds each constant
# into a copy of a matrix.
_RESPELLED = {"gelu": functools.partial(tf.nn.gelu, approximate=True)}

_EXAMPLE = """
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from albert_tpu.text import load_tokenizer

tokenizer = load_tokenizer("{file}", do_lower_case={lower}, keep_accents={accents})
ids = np.int32([[{cls}, *tokenizer.encode("A first text."), {sep}]])  # [CLS] text [SEP]
ids = np.pad(ids, [(0, 0), (0, {length} - ids.shape[1])], constant_values={pad})
mask = np.int32(ids != {pad})
model = Interpreter("model.tflite").get_signature_runner()
outputs = model(input_word_ids=ids, input_mask=mask, input_type_ids=np.zeros_like(ids))
print({{name: value.shape for name, value in outputs.items()}})
"""


def write_tflite(source: Source, folder: str) -> Contents:
    source.describe_in(folder)
    checks.check_vocabulary(source, folder)
    exact, small = (os.path.join(folder, name) for name in (FLOAT_NAME, QUANTIZED_NAME))
    convert(source, outputs.specs(outputs.HUB_INPUTS), exact, small)
    inputs = checks.probe_inputs(source)
    expected = outputs.served(source.encoder(), source.head, inputs)
    largest = checks.difference(FLOAT_NAME, run_model(exact, inputs), expected)
    cosine = _lowest_cosine(run_model(small, inputs), expected)
    if cosine >= _LOWEST_GOOD_COSINE:
        cost = (
            f"{QUANTIZED_NAME} ({format_bytes(files.size(small))}) has 8-bit weights. On the probe "
            f"texts, the cosine of its outputs with the source's was at least {cosine:.4f}."
        )
    else:
        files.remove(small)
        cost = (
            f"There is no {QUANTIZED_NAME}: with 8-bit weights, the cosine of this model's outputs "
            f"with the source's fell to {cosine:.4f}, and {_LOWEST_GOOD_COSINE} is needed."
        )
    agreement = checks.agreement(f"{FLOAT_NAME} ({format_bytes(files.size(exact))})", largest)
    gives = "the task's outputs" if source.head else "vectors, without the pretraining heads"
    note = f"The models take token ids, at any batch size and length, and give {gives}."
    return Contents("TFLite models", [agreement, cost], {"Use it": _example(source)}, [note])


def _example(source: Source) -> str:
    tokenizer = source.tokenizer
    return _EXAMPLE.format(
        file=tokenizer.file_name,
        lower=tokenizer.do_lower_case,
        accents=tokenizer.keep_accents,
        length=source.seq_length,
        **vars(tokenizer.special),
    )


def convert(source: Source, specs: Outputs, path: str, quantized_path: str | None = None) -> None:
    size = sum(array.nbytes for array in source.weights.values())
    if size > _MAX_WEIGHT_BYTES:
        raise Refused(
            f"The weights take {format_bytes(size)}, and a TFLite file holds at most "
            f"{format_bytes(_MAX_WEIGHT_BYTES)}. Use `export --format=savedmodel`."
        )
    with tempfile.TemporaryDirectory() as saved:
        save_signature(source, specs, saved, activation=_RESPELLED.get(source.config.hidden_act))
        respell_new_axes(saved)
        for target in filter(None, (path, quantized_path)):
            log.info("Converting to %s.", os.path.basename(target))
            converter = tf.lite.TFLiteConverter.from_saved_model(saved)
            converter.optimizations = [] if target == path else [tf.lite.Optimize.DEFAULT]
            # Folding a norm's gain into the next matrix would give the first layer its own copies.
            converter._experimental_disable_fuse_mul_and_fc = True
            with stderr_held_back():
                files.write_bytes(target, converter.convert())


def run_model(path: str, inputs: Outputs) -> Outputs:
    # This interpreter warns that LiteRT's succeeds it, but that one isn't built for every platform.
    with warnings.catch_warnings(), stderr_held_back():
        warnings.simplefilter("ignore")
        runner = tf.lite.Interpreter(model_path=path).get_signature_runner()
        return runner(**{name: np.asarray(value) for name, value in inputs.items()})


def _lowest_cosine(actual: Outputs, expected: Outputs) -> float:
    cosines = []
    for name, tensor in expected.items():
        if tensor.dtype.is_floating:
            got, wanted = (np.ravel(each).astype(np.float64) for each in (actual[name], tensor))
            cosines.append(got @ wanted / (np.linalg.norm(got) * np.linalg.norm(wanted)))
    return float(np.min(cosines))

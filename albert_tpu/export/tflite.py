"""TFLite models of built-in ops only, with a shared layer's weights stored once."""

import contextlib
import functools
import os
import tempfile
import warnings
from collections.abc import Iterator

import numpy as np

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.export import checks, outputs
from albert_tpu.export.new_axes import respell_new_axes
from albert_tpu.export.outputs import Outputs
from albert_tpu.export.saved_encoder import save_signature
from albert_tpu.export.source import Source
from albert_tpu.model.layers import ACTIVATION_FUNCTIONS
from albert_tpu.progress import format_bytes, log
from albert_tpu.runtime import stderr_held_back, tf

FLOAT_NAME = "model.tflite"
QUANTIZED_NAME = "model_quantized.tflite"
# A FlatBuffer ends at 2 GiB, and the graph needs some of that.
_MAX_WEIGHT_BYTES = 2 * 10**9
# albert-base-v2 has 0.90, at a cost of 3 points of masked-word accuracy. This is twice that error.
_LOWEST_GOOD_COSINE = 0.8


def write_tflite(source: Source, folder: str) -> list[str]:
    """Writes and checks both models. Gives sentences for the card."""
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
    return [checks.agreement(f"{FLOAT_NAME} ({format_bytes(files.size(exact))})", largest), cost]


def convert(source: Source, specs: Outputs, path: str, quantized_path: str | None = None) -> None:
    size = sum(array.nbytes for array in source.weights.values())
    if size > _MAX_WEIGHT_BYTES:
        raise Refused(
            f"The weights take {format_bytes(size)}, and a TFLite file holds at most "
            f"{format_bytes(_MAX_WEIGHT_BYTES)}. Use `export --format=savedmodel`."
        )
    with tempfile.TemporaryDirectory() as saved:
        with _recognisable_gelu():
            save_signature(source, specs, saved)
        respell_new_axes(saved)
        for target in filter(None, (path, quantized_path)):
            log.info("Converting to %s.", os.path.basename(target))
            converter = tf.lite.TFLiteConverter.from_saved_model(saved)
            converter.optimizations = [] if target == path else [tf.lite.Optimize.DEFAULT]
            # Folding a norm's gain into the next matrix would give the first layer its own copies.
            converter._experimental_disable_fuse_mul_and_fc = True
            with stderr_held_back():
                files.write_bytes(target, converter.convert())


@contextlib.contextmanager
def _recognisable_gelu() -> Iterator[None]:
    """2.15 knows only its own spelling, and folds each constant of ours into a copied matrix."""
    ours = ACTIVATION_FUNCTIONS["gelu"]
    ACTIVATION_FUNCTIONS["gelu"] = functools.partial(tf.nn.gelu, approximate=True)
    try:
        yield
    finally:
        ACTIVATION_FUNCTIONS["gelu"] = ours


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

"""Exports, loaded in a fresh process, against the original's numbers and against NumPy."""

import dataclasses
import shutil

import numpy as np
import pytest

from albert_tpu.export.saved_model import preprocessor
from albert_tpu.runtime import tf
from albert_tpu.text import load_tokenizer
from tests.export.exported_models import (
    HUB_INPUTS,
    assert_close,
    in_numpy,
    random_inputs,
    run_without_package,
    write_run,
)
from tests.numpy_albert import ACTIVATIONS, log_softmax
from tests.support import as_text, base_documents, run, shared

pytestmark = pytest.mark.slow
TEXTS = ["In 2019, it cost 3.0, not 4.", "Schön", ""]
ACCENTED = ["Schön schon", "ma má mà mã", "får far", "İZMİR IŞIK", "कुल कल", "Việt", TEXTS[0]]
WORD_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hello", ",", "world", "##s"]
UNUSUAL = {
    "embedding_size": 32,
    "hidden_act": "relu",
    "num_hidden_layers": 3,
    "num_hidden_groups": 2,
    "hidden_dropout_prob": 0.1,
}
LOAD_ALL = """
import pathlib
import numpy as np, tensorflow as tf, tensorflow_hub as hub, tensorflow_text
from ai_edge_litert.interpreter import Interpreter

for case in map(pathlib.Path, sys.argv[1:]):
    inputs, found = dict(np.load(case / "inputs.npz")), {}
    positions, texts = inputs.pop("positions"), inputs.pop("texts", None)
    path = str(case / "savedmodel/encoder")
    encoder = tf.saved_model.load(path)
    found["tf"] = encoder.mlm(inputs | {"masked_lm_positions": positions})
    found["tf"] |= encoder.sop(inputs) | encoder(inputs)
    found["hub"] = hub.load(path)(inputs)
    found["signature"] = encoder.signatures["serving_default"](**inputs)
    found["shorter"] = encoder({name: rows[:1, :5] for name, rows in inputs.items()})
    if (case / "tflite").exists():
        lite = Interpreter(str(case / "tflite/model.tflite"))
        found["litert"] = lite.get_signature_runner()(**inputs)
    if texts is not None:
        preprocessor = hub.load(str(case / "savedmodel/preprocessor"))
        found["ids"] = preprocessor(text := tf.constant(texts.tolist()))
        found["served_ids"] = preprocessor.signatures["serving_default"](text=text)
    if case.name.startswith("accented"):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(encoder(inputs, training=True)["pooled_output"])
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, encoder.trainable_variables))
        found["gradients"] = {v.name[:-2]: g for v, g in zip(encoder.variables, gradients)}
    for name, arrays in found.items():
        np.savez(case / f"{name}.npz", **arrays)
"""


@dataclasses.dataclass
class Case:
    folder: object
    inputs: dict
    expected: dict
    model: tuple = ()

    def found(self, name):
        return dict(np.load(self.folder / f"{name}.npz"))


def exported(folder, inputs, positions, formats=("savedmodel", "tflite"), texts=None, **flags):
    for form in formats:
        run("export", export_path=folder / form, format=form, **flags).succeeded()
    np.savez(folder / "inputs.npz", positions=positions, **inputs | (texts or {}))


def original_case(folder, name):
    original = shared(f"parity/{name}")
    records = tf.data.TFRecordDataset(str(original / "batch.tfrecord")).as_numpy_iterator()
    features = [tf.train.Example.FromString(record).features.feature for record in records]
    *tokens, positions = (
        np.int32([row[key].int64_list.value for row in features])
        for key in ("input_ids", "input_mask", "segment_ids", "masked_lm_positions")
    )
    inputs = dict(zip(HUB_INPUTS, tokens, strict=True))
    flags = {"init_checkpoint": original / "model.ckpt-0"}
    exported(folder, inputs, positions, spm_model_file=shared("parity/spiece.model"), **flags)
    return Case(folder, inputs, dict(np.load(original / "outputs.npz")))


def unusual_case(folder):
    (folder / "vocab.txt").write_text("\n".join(WORD_PIECES))
    model, inputs = write_run(folder / "run", folder / "vocab.txt", **UNUSUAL), random_inputs(4, 11)
    positions, texts = np.int32([[1, 4]] * 4), {"texts": ["Hello, Worlds", ""]}
    exported(folder, inputs, positions, init_checkpoint=folder / "run", texts=texts)
    return Case(folder, inputs, in_numpy(*model, inputs, positions), model)


def accented_case(folder):
    (folder / "text.txt").write_text(as_text([*base_documents(), *[ACCENTED] * 50]))
    run(
        "train_vocab", input_file=folder / "text.txt", output_dir=folder, vocab_size=300
    ).succeeded()
    model = write_run(folder / "run", folder / "spiece.model")
    tokenizer, ids = load_tokenizer(folder / "spiece.model"), np.zeros((3, 64), np.int32)
    for row, text in zip(ids, TEXTS, strict=True):
        pieces = [2, *tokenizer.encode(text), 3]
        row[: len(pieces)] = pieces
    inputs = dict(zip(HUB_INPUTS, (ids, np.int32(ids > 0), 0 * ids), strict=True))
    positions = np.int32([[0, 1]] * 3)
    flags = {"init_checkpoint": folder / "run", "texts": {"texts": TEXTS}}
    exported(folder, inputs, positions, ["savedmodel"], **flags)
    return Case(folder, inputs, in_numpy(*model, inputs, positions), model)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    new = tmp_path_factory.mktemp
    made = {"lamb": original_case(new("lamb"), "lamb")}
    # These two share a vocabulary. The export still checks the copy.
    with pytest.MonkeyPatch.context() as patch:
        saved = made["lamb"].folder / "savedmodel/preprocessor"
        patch.setattr(preprocessor, "save_preprocessor", lambda *a: shutil.copytree(saved, a[-1]))
        made["adamw_groups"] = original_case(new("adamw_groups"), "adamw_groups")
    made["unusual"] = unusual_case(new("unusual"))
    made["accented"] = accented_case(new("accented"))
    run_without_package(LOAD_ALL, *(case.folder for case in made.values()))
    return made


@pytest.mark.parametrize("loader", ["tf", "hub", "signature", "litert"])
@pytest.mark.parametrize("name", ["lamb", "adamw_groups", "unusual"])
def test_every_loader_gives_the_sources_vectors(cases, name, loader):
    expected = {key: cases[name].expected[key] for key in ("sequence_output", "pooled_output")}
    assert_close(cases[name].found(loader), expected)


@pytest.mark.parametrize(("name", "blocks"), [("lamb", 3), ("adamw_groups", 8)])
def test_the_heads_give_the_originals_probabilities(cases, name, blocks):
    found, expected = cases[name].found("tf"), cases[name].expected
    assert found["mlm_logits"].shape == (8, 10, 1000)
    words = log_softmax(found["mlm_logits"]).reshape(expected["masked_lm_log_probs"].shape)
    np.testing.assert_allclose(words, expected["masked_lm_log_probs"], atol=1e-4, rtol=0)
    assert_close(found, {"sop_log_probs": expected["sentence_order_log_probs"]})
    assert_close(found, {"default": expected["pooled_output"]})
    assert found["encoder_outputs"].shape == (blocks, 8, 64, 32)
    assert np.array_equal(found["encoder_outputs"][-1], found["sequence_output"])


@pytest.mark.parametrize("name", ["unusual", "accented"])
def test_heads_and_other_shapes_agree_with_numpy(cases, name):
    case = cases[name]
    assert_close(case.found("tf"), case.expected)
    shorter = {key: rows[:1, :5] for key, rows in case.inputs.items()}
    assert_close(case.found("shorter"), in_numpy(*case.model, shorter))


def test_text_gets_our_ids_and_the_tolerance_tells_the_two_gelus_apart(cases, monkeypatch):
    case = cases["accented"]
    assert_close(case.found("ids"), case.inputs, tolerance=0)
    exact = lambda x: tf.nn.gelu(x, approximate=False).numpy()  # noqa: E731
    monkeypatch.setitem(ACTIVATIONS, "gelu", exact)
    with pytest.raises(AssertionError):
        assert_close(case.found("tf"), in_numpy(*case.model, case.inputs))


@pytest.mark.parametrize("way", ["ids", "served_ids"])
def test_the_preprocessor_serves_word_pieces(cases, way):
    ids = np.zeros((2, 64), np.int32)
    ids[0, :6], ids[1, :2] = [2, 5, 6, 7, 8, 3], [2, 3]
    expected = dict(zip(HUB_INPUTS, (ids, np.int32(ids > 0), 0 * ids), strict=True))
    assert_close(cases["unusual"].found(way), expected, tolerance=0)


def test_gradients_match_finite_differences_and_only_weights_are_stored(cases):
    case = cases["accented"]
    (config, weights), gradients = case.model, case.found("gradients")
    assert gradients.keys() == {name for name in weights if name.startswith("bert/")}
    rng = np.random.default_rng(0)
    step = {name: 1e-6 * rng.normal(size=array.shape) for name, array in gradients.items()}

    def loss(sign):
        moved = {name: weights[name] + sign * change for name, change in step.items()}
        return in_numpy(config, moved, case.inputs)["pooled_output"].sum()

    predicted = sum(np.sum(gradients[name] * change) for name, change in step.items())
    assert predicted == pytest.approx((loss(1) - loss(-1)) / 2, rel=1e-3)
    stored = tf.train.list_variables(str(case.folder / "savedmodel/encoder/variables/variables"))
    assert sum(np.prod(shape) for _, shape in stored if shape) == sum(
        map(np.size, weights.values())
    )


def test_training_draws_new_dropout_at_each_call_and_for_each_row(cases):
    case = cases["unusual"]
    encoder = tf.saved_model.load(str(case.folder / "savedmodel/encoder"))
    twins = {name: np.repeat(rows[:1], 2, axis=0) for name, rows in case.inputs.items()}
    first, second = (encoder(twins, training=True)["sequence_output"] for _ in range(2))
    assert np.abs(first - second).max() > 0.01 < np.abs(first[0] - first[1]).max()
    assert_close(encoder(twins, training=False), in_numpy(*case.model, twins))
    assert encoder.do_lower_case.numpy()
    vocabulary = tf.io.read_file(encoder.vocab_file.asset_path).numpy()
    assert vocabulary == (case.folder / "run/vocab.txt").read_bytes()
    assert len(encoder.mlm.trainable_variables) == len(encoder.trainable_variables) + 5

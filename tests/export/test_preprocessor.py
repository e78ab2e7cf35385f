import json
import random

import pytest

from albert_tpu.errors import Refused
from albert_tpu.export.preprocess_probes import probe_texts
from albert_tpu.export.saved_model.preprocessor import check_preprocessor, save_preprocessor
from albert_tpu.export.saved_model.tokenizer_ops import Rewrite, lower_final_sigmas, tensorflow_text
from albert_tpu.runtime import tf
from tests.many_scripts import samples, tokenizer_named
from tests.support import shared

pytestmark = pytest.mark.slow
CASED = {"do_lower_case": False, "keep_accents": True}
ON_BOTH = pytest.mark.tensorflow


def jumbles(parts, count):
    rng = random.Random(0)
    return ["".join(rng.choices(parts, k=rng.randint(0, 30))) for _ in range(count)]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("preprocessor"))
    save_preprocessor(tokenizer_named("bert"), 8, folder)
    return folder


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("own", {}),
        pytest.param("foreign", {}, marks=ON_BOTH),
        ("bytes", CASED),
        ("albert", {}),
        pytest.param("bert", {}, marks=ON_BOTH),
        ("bert", CASED),
    ],
)
def test_ids_are_the_tokenisers(name, choices, tmp_path, request):
    tokenizer, folder = tokenizer_named(name, **choices), str(tmp_path)
    if name == "bert" and not choices:
        folder = request.getfixturevalue("bert")
    else:
        save_preprocessor(tokenizer, 8, folder)
    with shared("parity/token_ids.jsonl").open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    # Runs of one character have splits whose scores tie.
    hard = jumbles([*"11107,.Σa \t\u200b\u0301▁", "[SEP]"], 300)
    texts = [row["text"] for row in rows] + samples() + probe_texts(tokenizer) + hard
    texts += ["a " * 2**15, "11107"]
    model = tf.saved_model.load(folder)
    ids = model.tokenize(tf.constant(texts)).merge_dims(1, -1).to_list()
    assert model(tf.constant([], tf.string))["input_mask"].shape == (0, 8)
    assert ids == [tokenizer.encode(text) for text in texts]
    if not choices and (kind := {"albert": "sentencepiece", "bert": "wordpiece"}.get(name)):
        assert ids[: len(rows)] == [row[kind] for row in rows]


def test_lower_casing_is_pythons():
    texts = jumbles("ΣΣΣΑaǅİẞ .'1\n\u0301\u02b0\u0345\uffff", 2000)
    lowered = Rewrite(str.lower)(lower_final_sigmas(tf.constant(texts)))
    assert [text.decode() for text in lowered.numpy()] == [text.lower() for text in texts]


@ON_BOTH
def test_segments_are_packed_as_tensorflow_text_packs_them(bert):
    model = tf.saved_model.load(bert)
    sizes = [(first, second) for first in range(8) for second in range(8)]
    pair = [
        model.tokenize(tf.constant([" ".join(words[: size[side]]) for size in sizes]))
        for side, words in enumerate([["a", "unaffable", *"cdefg"], "tuvwxyz"])
    ]
    flat = [ids.merge_dims(1, 2) for ids in pair]
    for count, length in [(1, None), (1, 2), (2, None), (2, 3), (2, 11), (2, 30)]:
        trimmed = tensorflow_text.RoundRobinTrimmer((length or 8) - 1 - count).trim(flat[:count])
        ids, types = tensorflow_text.combine_segments(trimmed, 101, 102)
        expected = {"input_word_ids": ids, "input_mask": tf.ones_like(ids), "input_type_ids": types}
        for segments, training in ((pair, False), (flat, True)):
            packed = model.bert_pack_inputs(segments[:count], seq_length=length, training=training)
            for name, values in expected.items():
                padded = values.to_tensor(shape=[None, length or 8]).numpy().tolist()
                assert (packed[name].numpy().tolist(), packed[name].dtype) == (padded, tf.int32)
    with pytest.raises(tf.errors.InvalidArgumentError, match="seq_length is too short"):
        model.bert_pack_inputs(pair, seq_length=2)


def test_it_is_reusable_in_a_pipeline(bert):
    model = tf.saved_model.load(bert)
    batches = tf.data.Dataset.from_tensor_slices([b"", b"a \xff b"]).batch(2).map(model)
    assert batches.element_spec["input_mask"].shape.as_list() == [None, 8]
    assert next(iter(batches))["input_mask"].numpy().sum(axis=1).tolist() == [2, 4]
    assert model(tf.constant(["a"]), training=True)["input_word_ids"][0, 1] == 1037
    assert list(model.trainable_variables) == []
    assert {k: int(v) for k, v in model.tokenize.get_special_tokens_dict().items()} == {
        "start_of_sequence_id": 101,
        "end_of_segment_id": 102,
        "padding_id": 0,
        "mask_id": 103,
        "vocab_size": 30522,
    }


def test_the_check_notices_other_ids(bert):
    assert "exactly the tokeniser's ids" in check_preprocessor(tokenizer_named("bert"), bert)[0]
    with pytest.raises(Refused, match="other ids than the tokeniser"):
        check_preprocessor(tokenizer_named("bert", keep_accents=True), bert)

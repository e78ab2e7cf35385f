"""Models go to transformers and come from it. One process on PyTorch answers every test here."""

import dataclasses
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy

import albert_tpu
from albert_tpu.errors import Refused
from albert_tpu.export.transformers_folder import example_for, write_transformers
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.head_outputs import serving_outputs
from albert_tpu.finetune.stored_head import head_of
from albert_tpu.model import heads
from albert_tpu.model.checkpoint import write_checkpoint
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.pretrained import open_pretrained, save_beside
from albert_tpu.model.weights import MASKED_LM_BIAS, pretraining_shapes
from albert_tpu.runtime import tf
from albert_tpu.text import load_tokenizer
from tests.export.exported_models import examples_in
from tests.numpy_albert import log_softmax
from tests.runs import BASE_CONFIG, assert_same_tensors
from tests.small_model import small_config
from tests.support import as_text, base_documents, run, run_peer, shared, unavailable

pytestmark = pytest.mark.slow
TOLERANCE = 1e-4
PUBLISHED = {"bert_base": "google-bert/bert-base-uncased", "albert_base": "albert/albert-base-v2"}
TEXTS = ["In 2019, it cost 3.0, not 4.", "Schön", ""]
SECOND_TEXTS = ["far", "ma má", "schon far"]
ACCENTED = ["Schön schon", "ma má mà mã", "får far", "İZMİR IŞIK", "कुल कल", "Vie\u0323\u0302t"]
LINES = [*TEXTS, *ACCENTED, "  Two  spaces,\tand a tab ", base_documents()[0][0]]
WORD_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "Schön", "schon", "In", "it", "##ar"]
WORD_PIECES += [*"0123456789.,fmá", "##á", "##0", "##1", "##9"]

AS_BERT = {"embedding_size": 12, "num_hidden_groups": 2, "hidden_act": "gelu_erf"}
CONFIGS = {
    "equal_widths": {"embedding_size": 12},
    "relu": {"hidden_act": "relu"},
    "uneven_groups": {"num_hidden_layers": 5, "num_hidden_groups": 3, "inner_group_num": 2},
    # The smallest counts at which transformers' floating-point division picks another group.
    "rounded_groups": {"num_hidden_layers": 18, "num_hidden_groups": 14},
    "bert": AS_BERT,
}
HEADS = {
    kind: Head(kind=kind, max_seq_length=64, labels=labels)
    for kind, labels in {
        "classification": ("no", "yes", 'très "sûr"'),
        "regression": (),
        "tagging": ("O", "B-X"),
        "choice": (),
        "span": (),
    }.items()
}
TWO_LAYERS = BASE_CONFIG | {"num_hidden_layers": 2}
SIZES = {k: v for k, v in TWO_LAYERS.items() if k != "embedding_size"}
MADE = {
    "sharded_bfloat16": ("AlbertForPreTraining", {"embedding_size": 8}, "bfloat16", "10KB"),
    "bare_float16": ("AlbertModel", {"hidden_act": "gelu", "inner_group_num": 2}, "float16", "1GB"),
    "tagger": ("BertForTokenClassification", {"id2label": {0: "O", 1: "X"}}, "float32", "1GB"),
    "scorer": ("BertForSequenceClassification", {"num_labels": 1}, "float64", "1GB"),
}


def drawn(shapes, deviation=0.3):
    rng = np.random.default_rng(0)
    return {
        name: rng.normal(name.endswith("gamma"), deviation, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


@dataclasses.dataclass
class Exchange:
    work: Path
    # Each exported model's config, weights, tokeniser and head, and the notes for its card.
    sources: dict = dataclasses.field(default_factory=dict)
    notes: dict = dataclasses.field(default_factory=dict)
    load: dict = dataclasses.field(default_factory=dict)

    def export(self, name, config, weights, tokenizer, head=None, **job):
        self.sources[name] = (config, weights, tokenizer, head)
        self.notes[name] = " ".join(write_transformers(*self.sources[name], str(self.work / name)))
        self.load[name] = {"source": str(self.work / name), **job}

    def ask_peer(self, make):
        jobs = {"load": self.load, "make": make, "texts": [TEXTS, SECOND_TEXTS]}
        (self.work / "jobs.json").write_text(json.dumps(jobs | {"lines": LINES}))
        run_peer(Path(__file__).with_name("transformers_peer.py").read_text(), self.work)

    def arrays(self, name):
        return dict(np.load(self.work / f"{name}.npz"))

    def facts(self, name):
        return json.loads((self.work / f"{name}.json").read_text())


def our_outputs(config, weights, head, theirs):
    """Under transformers' names, for the ids that it was given."""
    keys = ("input_ids", "attention_mask", "token_type_ids")
    tokens = Tokens.unpacked(*(tf.constant(theirs[key], tf.int32) for key in keys))
    encoder = Encoder(config, weights)
    outputs = {"last_hidden_state": (vectors := encoder(tokens))}
    if head:
        served = serving_outputs(head, encoder, tokens)
        return outputs | {name: value for name, value in served.items() if "logits" in name}
    if "pooler_output" in theirs:
        outputs["pooler_output"] = pooled = heads.pool(encoder, vectors[:, 0])
    for name in theirs.keys() & {"prediction_logits", "logits"}:
        outputs[name] = heads.masked_lm_logits(encoder, tf.reshape(vectors, [-1, vectors.shape[2]]))
    for name in theirs.keys() & {"sop_logits", "seq_relationship_logits"}:
        outputs[name] = heads.sentence_order_logits(encoder, pooled)
    return outputs


def largest_gap(config, weights, head, theirs):
    ours = our_outputs(config, weights, head, theirs)
    assert {name for name in theirs if "logits" in name} <= ours.keys()
    return max(np.abs(np.ravel(ours[name]) - theirs[name].ravel()).max() for name in ours)


def largest_gap_by_parts(config, weights, head, theirs):
    """For ALBERT base, whose logits float32 moves by 6e-5 to 1e-4 with the CPU's order of sums.

    The encoder and the head are each compared as they are, and the whole with sums in float64.
    """
    vectors = theirs["last_hidden_state"].reshape(-1, config.hidden_size).astype(np.float32)
    logits = heads.masked_lm_logits(Encoder(config, weights), tf.constant(vectors))
    of_head = np.abs(np.ravel(logits) - theirs["logits"].ravel()).max()
    without_logits = {name: array for name, array in theirs.items() if name != "logits"}
    of_encoder = largest_gap(config, weights, head, without_logits)

    def exact_product(left, right, matmul=tf.matmul, **options):
        product = matmul(tf.cast(left, tf.float64), tf.cast(right, tf.float64), **options)
        return tf.cast(product, tf.float32)

    with mock.patch.object(tf, "matmul", exact_product):
        return max(of_encoder, of_head, largest_gap(config, weights, head, theirs))


def assert_loads_whole(facts):
    assert not any(facts["loading"].values()), facts["loading"]


def parity_inputs(original):
    records = tf.data.TFRecordDataset(str(original / "batch.tfrecord")).as_numpy_iterator()
    features = [tf.train.Example.FromString(record).features.feature for record in records]
    keys = ("input_ids", "input_mask", "segment_ids", "masked_lm_positions")
    return [[list(feature[key].int64_list.value) for feature in features] for key in keys]


def export_a_run(exchange, name, tokenizer, head=None):
    """By the command, from a checkpoint with LAMB's state. The card's own example is run."""
    config, folder = AlbertConfig(**BASE_CONFIG), exchange.work / f"{name}_source"
    weights = drawn(head.model_shapes(config) if head else pretraining_shapes(config), 0.5)
    state = {f"{name}/adam_{slot}": 0 * weights[name] for name in weights for slot in "mv"}
    folder.mkdir()
    write_checkpoint(str(folder / "model.ckpt-7"), weights | state | {"global_step": np.int64(7)})
    save_beside(str(folder), config, tokenizer)
    if head:
        head.save(str(folder))
    path = exchange.work / name
    run("export", init_checkpoint=folder, export_path=path, format="transformers").succeeded()
    exchange.sources[name] = (config, weights, tokenizer, head)
    (example,) = examples_in(path / "README.md")
    exchange.load[name] = {"source": str(path), "example": example}


def export_published(exchange, name, source):
    try:
        model = open_pretrained(source)
    except Refused:
        return
    lines = token_lines()
    exchange.export(name, model.config, model.read(model.shapes), model.tokenizer, lines=lines)
    written = json.loads((exchange.work / name / "config.json").read_text())
    exchange.load[f"{name}_hub"] = {
        "source": model.folder,
        "class": written["architectures"][0],
        "options": {"return_token_type_ids": True},
        "to_score": blimp_sentences() if name == "bert_base" else [],
    }


def blimp_sentences():
    rows = shared("data/blimp/pairs.jsonl").read_text(encoding="utf-8").splitlines()[::1200]
    return [json.loads(row)[key] for row in rows for key in ("sentence_good", "sentence_bad")]


def token_lines():
    rows = shared("parity/token_ids.jsonl").read_text(encoding="utf-8").split("\n")
    texts = [json.loads(row)["text"] for row in rows if row]
    return [text.replace("[MASK]", "[mask]") for text in texts]


@pytest.fixture(scope="module")
def exchange(tmp_path_factory):
    exchange = Exchange(work := tmp_path_factory.mktemp("transformers"))
    (work / "text.txt").write_text(as_text([*base_documents(), ACCENTED * 50]), encoding="utf-8")
    flags = {"vocab_size": 300, "character_coverage": 1}
    run("train_vocab", input_file=work / "text.txt", output_dir=work, **flags).succeeded()
    (work / "vocab.txt").write_text("\n".join(WORD_PIECES), encoding="utf-8")
    own = load_tokenizer(work / "spiece.model")
    cased = load_tokenizer(work / "vocab.txt", do_lower_case=False)

    export_a_run(exchange, "run", own)
    export_a_run(exchange, "classifier", own, HEADS["classification"])
    exchange.load["run_with_erf"] = {"source": str(work / "run"), "changes": {"hidden_act": "gelu"}}
    sizes = {"vocab_size": 300, "max_position_embeddings": 64}
    # Most get the small WordPiece vocabulary, which is much the quicker to convert and to load.
    for name, changes in CONFIGS.items():
        config = small_config(**sizes, **changes)
        tokenizer = own if name == "bert" else cased
        exchange.export(name, config, drawn(pretraining_shapes(config)), tokenizer)
    for family, changes in {"albert": {}, "bert": AS_BERT}.items():
        config = small_config(**sizes, **changes)
        for kind, head in HEADS.items():
            weights, example = drawn(head.model_shapes(config)), example_for(config, head)
            exchange.export(f"{family}_{kind}", config, weights, cased, head, example=example)
    for name in ("lamb", "adamw_groups"):
        start = open_pretrained(str(shared(f"parity/{name}") / "model.ckpt-0"))
        keys = ("input_ids", "attention_mask", "token_type_ids")
        inputs = dict(zip(keys, parity_inputs(shared(f"parity/{name}"))[:3], strict=True))
        foreign = load_tokenizer(shared("parity/spiece.model"))
        exchange.export(name, start.config, start.read(start.shapes), foreign, inputs=inputs)

    make = {
        name: {"class": model, "config": SIZES | changes, "dtype": dtype, "shard": shard}
        | {"tokenizer": str(work / ("relu" if model.startswith("Bert") else "run"))}
        for name, (model, changes, dtype, shard) in MADE.items()
    }
    for name, source in PUBLISHED.items():
        export_published(exchange, name, source)
    exchange.ask_peer(make)
    yield exchange
    shutil.rmtree(work)


@pytest.mark.parametrize("name", ["run", *CONFIGS])
def test_transformers_gives_our_ids_and_outputs_with_every_head(exchange, name):
    config, weights, tokenizer, _ = exchange.sources[name]
    theirs, facts = exchange.arrays(name), exchange.facts(name)
    assert_loads_whole(facts)
    assert facts["ids"] == [tokenizer.encode(line) for line in LINES]
    special = tokenizer.special
    first, second = ([*tokenizer.encode(texts[0]), special.sep] for texts in (TEXTS, SECOND_TEXTS))
    assert theirs["input_ids"][0].tolist() == [special.cls, *first, *second]
    assert theirs["token_type_ids"][0].sum() == len(second)
    assert sum("logits" in key for key in theirs) == 2
    assert largest_gap(config, weights, None, theirs) < TOLERANCE


def test_the_export_has_the_tanh_gelu_and_no_optimiser_state(exchange):
    config, weights, *_ = exchange.sources["run"]
    assert json.loads((exchange.work / "run/config.json").read_text())["hidden_act"] == "gelu_new"
    assert largest_gap(config, weights, None, exchange.arrays("run_with_erf")) > 2 * TOLERANCE
    assert len(safetensors.numpy.load_file(exchange.work / "run/model.safetensors")) == len(weights)
    assert exchange.facts("run")["printed"].endswith(", 32])\n")


@pytest.mark.parametrize("name", ["lamb", "adamw_groups"])
def test_transformers_gives_what_the_original_computed(exchange, name):
    original, theirs = shared(f"parity/{name}"), exchange.arrays(name)
    assert_loads_whole(exchange.facts(name))
    assert exchange.facts(name)["ids"] == list(map(exchange.sources[name][2].encode, LINES))
    positions = np.array(parity_inputs(original)[3])[..., None]
    at_targets = np.take_along_axis(theirs["prediction_logits"], positions, axis=1)
    actual = {
        "sequence_output": theirs["last_hidden_state"],
        "pooled_output": theirs["pooler_output"],
        "masked_lm_log_probs": log_softmax(at_targets),
        "sentence_order_log_probs": log_softmax(theirs["sop_logits"]),
    }
    expected = np.load(original / "outputs.npz")
    for key, array in actual.items():
        np.testing.assert_allclose(array.ravel(), expected[key].ravel(), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("family", ["albert", "bert"])
@pytest.mark.parametrize("kind", HEADS)
def test_a_fine_tuned_head_goes_with_its_labels_and_a_working_example(exchange, family, kind):
    name = f"{family}_{kind}"
    config, weights, _, head = exchange.sources[name]
    facts = exchange.facts(name)
    assert_loads_whole(facts)
    assert largest_gap(config, weights, head, exchange.arrays(name)) < TOLERANCE
    assert facts["printed"].endswith("\n")
    if head.labels:
        assert tuple(facts["labels"]) == head.labels
        assert facts["printed"].strip().endswith(head.labels)
    assert f"`{family.capitalize()}For" in exchange.notes[name]


def test_the_card_of_a_classifier_prints_a_label(exchange):
    assert exchange.facts("classifier")["printed"].strip() in HEADS["classification"].labels


def test_the_card_is_told_of_what_had_to_change(exchange):
    assert "identity matrix" in exchange.notes["equal_widths"]
    assert "its own copy" in exchange.notes["rounded_groups"]
    assert "own copy" not in exchange.notes["uneven_groups"]
    assert "gave the ids of training" in exchange.notes["relu"]


@pytest.mark.parametrize("name", MADE)
def test_what_transformers_saves_comes_in(exchange, name):
    folder = exchange.work / name
    model, facts = open_pretrained(str(folder)), exchange.facts(name)
    head = head_of(model)
    expected = {"tagger": ("tagging", ("O", "X")), "scorer": ("regression", ())}.get(name)
    assert (head and (head.kind, head.labels)) == expected
    assert (folder / "model.safetensors.index.json").exists() == name.startswith("sharded")
    gap = largest_gap(model.config, model.read(model.shapes), head, exchange.arrays(name))
    assert gap < TOLERANCE
    # transformers saves no spiece.model or vocab.txt, so these are made from tokenizer.json.
    assert not {"spiece.model", "vocab.txt"} & {path.name for path in folder.iterdir()}
    assert [model.tokenizer.encode(line) for line in LINES] == facts["ids"]


@pytest.mark.parametrize(
    ("kept", "expected"),
    [(("bert/",), "AlbertModel"), (("bert/e", "cls/predictions"), "AlbertForMaskedLM")],
)
def test_heads_that_the_source_lacks_are_not_made_up(exchange, tmp_path, kept, expected):
    config, weights, tokenizer, _ = exchange.sources["relu"]
    weights = {name: array for name, array in weights.items() if name.startswith(kept)}
    write_transformers(config, weights, tokenizer, None, str(tmp_path))
    assert json.loads((tmp_path / "config.json").read_text())["architectures"] == [expected]
    assert len(safetensors.numpy.load_file(tmp_path / "model.safetensors")) == len(weights)


def test_what_it_lacks_is_refused_and_a_wrong_file_is_caught(exchange, tmp_path, monkeypatch):
    config, weights, tokenizer, _ = exchange.sources["relu"]
    beam = Head(kind="span_beam", max_seq_length=64)
    with pytest.raises(Refused, match="end depends on its start"):
        write_transformers(config, weights, tokenizer, beam, str(tmp_path))
    with pytest.raises(Refused, match="norm_first"):
        other = dataclasses.replace(config, norm_first=True)
        write_transformers(other, weights, tokenizer, None, str(tmp_path))
    save = safetensors.numpy.save
    monkeypatch.setattr(
        safetensors.numpy, "save", lambda arrays, _: save({k: -v for k, v in arrays.items()})
    )
    with pytest.raises(Refused, match="other weights and outputs"):
        write_transformers(config, weights, tokenizer, None, str(tmp_path))


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_agrees_with_transformers_and_survives_a_round_trip(exchange, name):
    if name not in exchange.sources:
        (pytest.skip if name == "albert_base" else unavailable)(f"needs {PUBLISHED[name]}")
    config, weights, tokenizer, _ = exchange.sources[name]
    gap = largest_gap_by_parts if name == "albert_base" else largest_gap
    assert gap(config, weights, None, exchange.arrays(name)) < TOLERANCE
    if name == "albert_base":
        # From the published file, transformers takes a spare copy of this bias that is all zeros.
        assert weights[MASKED_LM_BIAS].any()
        as_read = weights | {MASKED_LM_BIAS: 0 * weights[MASKED_LM_BIAS]}
    else:
        as_read = weights
    assert gap(config, as_read, None, exchange.arrays(f"{name}_hub")) < TOLERANCE
    assert not exchange.facts(name)["loading"]["missing_keys"]
    assert exchange.facts(name)["ids"] == [tokenizer.encode(line) for line in token_lines()]
    back = open_pretrained(str(exchange.work / name))
    assert back.config == config
    assert_same_tensors(back.read(back.shapes), weights)


def test_bert_scores_blimps_sentences_as_in_transformers(exchange):
    if "bert_base" not in exchange.sources:
        unavailable(f"needs {PUBLISHED['bert_base']}")
    ours = albert_tpu.load_model(PUBLISHED["bert_base"]).score(blimp_sentences())
    theirs = exchange.facts("bert_base_hub")["scores"]
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=5 * TOLERANCE)

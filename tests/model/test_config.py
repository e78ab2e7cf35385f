import dataclasses
import json

import pytest

from albert_tpu.errors import Refused
from albert_tpu.model.config import AlbertConfig, load_config, save_config
from albert_tpu.model.weights import count_parameters, encoder_shapes, pretraining_shapes

BERT = {
    "attention_probs_dropout_prob": 0.1,
    "hidden_act": "gelu",
    "hidden_dropout_prob": 0.1,
    "hidden_size": 768,
    "initializer_range": 0.02,
    "intermediate_size": 3072,
    "max_position_embeddings": 512,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "type_vocab_size": 2,
    "vocab_size": 30522,
}


def load(tmp_path, content, encoding="utf-8"):
    path = tmp_path / "config.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
    return load_config(str(path))


@pytest.mark.parametrize(
    ("preset", "published"),
    [("base", 11_813_810), ("large", 17_847_474), ("xlarge", 59_021_490), ("xxlarge", 223_158_450)],
)
def test_presets_have_the_published_parameter_counts(preset, published):
    assert count_parameters(pretraining_shapes(load_config(preset))) == published


def test_missing_keys_take_the_originals_defaults(tmp_path):
    original = dataclasses.replace(load_config("xxlarge"), initializer_range=0.02)
    assert load(tmp_path, {"vocab_size": 30000}) == original


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert load(tmp_path, '{\r\n"vocab_size": 9\r\n}', encoding) == AlbertConfig(9)


def test_a_saved_config_reads_back(tmp_path):
    config = AlbertConfig(9, hidden_size=128, hidden_act="relu", num_hidden_groups=3)
    save_config(str(tmp_path / "saved.json"), config)
    assert load_config(str(tmp_path / "saved.json")) == config


def test_a_bert_config_describes_bert(tmp_path):
    # BERT-base has 109,482,240 parameters, 590,592 of them in its pooler.
    assert count_parameters(encoder_shapes(load(tmp_path, BERT))) == 109_482_240 - 590_592


def test_a_misspelt_key_is_named_and_published_extras_are_not(tmp_path, caplog):
    load(tmp_path, {"vocab_size": 9, "hiden_size": 64, "gap_size": 0, "layers_to_keep": []})
    [warning] = caplog.messages
    assert "'hiden_size'" in warning
    assert "'hidden_size'" in warning


def test_groups_use_whole_numbers_and_warn_where_the_original_does_not(tmp_path, caplog):
    config = load(tmp_path, {"vocab_size": 9, "num_hidden_layers": 22, "num_hidden_groups": 22})
    assert config.layer_groups == list(range(22))
    assert "layer 15 uses group 15 here, but group 14" in caplog.text


@pytest.mark.parametrize(("written", "meant"), [("ReLU", "relu"), (None, "linear"), ("", "linear")])
def test_activation_spellings(tmp_path, written, meant):
    assert load(tmp_path, {"vocab_size": 9, "hidden_act": written}).hidden_act == meant


@pytest.mark.parametrize(
    ("content", "mention"),
    [
        ({}, "no vocab_size"),
        ({"vocab_size": "9"}, "vocab_size is '9'"),
        ({"vocab_size": 9, "hidden_size": 100}, "multiple of num_attention_heads 64"),
        ({"vocab_size": 9, "num_hidden_groups": 13}, "num_hidden_layers 12"),
        ({"vocab_size": 9, "num_hidden_layers": 10**9}, "from 1 to 1,024"),
        ({"vocab_size": 9, "hidden_dropout_prob": 1}, "below 1"),
        ({"vocab_size": 9, "initializer_range": float("nan")}, "initializer_range"),
        ({"vocab_size": 9, "hidden_act": "swish"}, "'swish'"),
        ('{"vocab_size": 9,}', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "one JSON object"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_configs_are_refused_by_name(tmp_path, content, mention):
    with pytest.raises(Refused) as refusal:
        load(tmp_path, content)
    assert mention in str(refusal.value)
    assert "config.json" in str(refusal.value)


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(Refused, match="tiny, base, large"):
        load_config("small")

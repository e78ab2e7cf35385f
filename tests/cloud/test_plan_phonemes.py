"""`plan --recipe=plbert`, against a real run of its command."""

import json
import shlex

import pytest

from tests.phonemes.phoneme_rows import made_up_rows, write_rows
from tests.runs import weights_and_slots, write_config
from tests.support import run


def plan(config, **flags):
    outcome = run("plan", "--json", recipe="plbert", albert_config_file=config, **flags)
    return json.loads(outcome.succeeded().stdout)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="module")
def trained(config, tmp_path_factory):
    """Its text has 40 words, and so fewer classes than were asked for."""
    folder = tmp_path_factory.mktemp("run")
    rows = write_rows(config.with_name("rows.jsonl"), made_up_rows())
    flags = {"train_batch_size": 4, "num_train_steps": 1, "precision": "float32"}
    answer = plan(config, output_dir=folder, word_classes=100, max_seq_length=32, **flags)
    _, *words = shlex.split(answer["command"].replace("=TEXT", f"={shlex.quote(str(rows))}"))
    run(*words, eval_fraction=0).succeeded()
    return folder


@pytest.mark.slow
@pytest.mark.usefixtures("untraced")
def test_the_parameters_are_those_that_training_saves(config, trained):
    stored = weights_and_slots(trained / "model.ckpt-1")
    saved = sum(array.size for name, array in stored.items() if "/adam_" not in name)
    assert plan(config, input_file=trained / "records")["parameters"] == saved
    assert plan(config, word_classes=42)["parameters"] == saved


@pytest.mark.slow
def test_the_command_keeps_the_flags_that_the_records_were_made_with(config, trained):
    flags = {"input_file": trained / "records"}
    words = plan(config, **flags)["command"].split()
    assert "--word_classes=100" in words and "--max_seq_length=32" in words
    flags |= {"recipe": "plbert", "albert_config_file": config}
    run("plan", max_seq_length=16, **flags).refused("--max_seq_length is 16", "made with 32")


def test_a_preset_is_planned_with_the_published_symbols_until_there_are_records():
    # Each symbol has an embedding of 128, and 128 weights and a bias in its head.
    assert plan("tiny", vocab_size=179)["parameters"] - plan("tiny")["parameters"] == 257


def test_bad_flags_are_refused(tmp_path):
    flags = {"recipe": "plbert", "albert_config_file": "tiny"}
    run("plan", input_file=tmp_path, **flags).refused("holds no phoneme records")
    run("plan", max_seq_length=1024, **flags).refused("1024", "512")
    run("plan", max_predictions_per_seq=9, **flags).refused("no use for")
    run("plan", output_dir=__file__, **flags).refused("can't be a folder")
    flags["albert_config_file"] = write_config(tmp_path)
    run("plan", vocab_size=200, **flags).refused("--vocab_size is 200", "300")

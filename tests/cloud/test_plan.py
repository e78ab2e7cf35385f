import json
import shlex
import shutil
import subprocess
import types

import numpy as np
import pytest

from albert_tpu.data.record_set import open_records
from albert_tpu.model.collapse import starting_token_cosine
from albert_tpu.model.config import AlbertConfig, load_config
from albert_tpu.training import memory
from albert_tpu.training.engines.devices import Devices
from tests.runs import tensors, write_config
from tests.support import ROOT, run


def plan(config="tiny", **flags):
    return json.loads(run("plan", "--json", albert_config_file=config, **flags).succeeded().stdout)


def warned(answer, words):
    return any(words in warning for warning in answer["warnings"])


def flags_of(answer):
    return dict(word[2:].split("=", 1) for word in shlex.split(answer["command"])[2:])


@pytest.fixture
def machine(monkeypatch):
    def with_memory(gigabytes):
        monkeypatch.setattr(Devices, "memory_per_replica", int(gigabytes * 1e9))

    return with_memory


@pytest.mark.slow
@pytest.mark.tensorflow
def test_the_public_stall_is_flagged_and_its_cure_passes(tmp_path):
    config = tmp_path / "albert_config.json"
    xxlarge = json.loads((ROOT / "configs" / "xxlarge.json").read_text())
    config.write_text(json.dumps(xxlarge | {"vocab_size": 33001, "initializer_range": 0.02}))
    answer = plan(config, train_batch_size=512, learning_rate=0.00176)
    assert answer["collapse_risk"] is True
    names = ("learning_rate", "num_train_steps", "num_warmup_steps", "initializer_range")
    assert [answer[name] for name in names] == [0.000622, 1_000_000, 3125, 0.0099]
    assert [float(flags_of(answer)[name]) for name in names] == [answer[name] for name in names]
    assert warned(answer, "--initializer_range=0.0099")
    assert warned(answer, "suits a batch of 4096")

    cured = plan(config, train_batch_size=512, initializer_range=0.01)
    assert (cured["collapse_risk"], cured["initializer_range"]) == (False, 0.01)
    assert not warned(cured, "suits a batch")


@pytest.mark.parametrize(("preset", "millions"), [("base", 12), ("large", 18)])
def test_models_known_to_train_pass(preset, millions):
    answer = plan(preset)
    assert (answer["collapse_risk"], answer["initializer_range"]) == (False, 0.02)
    assert (answer["learning_rate"], answer["num_train_steps"]) == (0.00176, 125_000)
    assert round(answer["parameters"] / 1e6) == millions


@pytest.mark.parametrize("preset", ["xlarge", "xxlarge"])
@pytest.mark.slow
def test_the_recommended_range_passes_the_probe(preset):
    advised = plan(preset, initializer_range=0.02)["initializer_range"]
    assert plan(preset, initializer_range=advised)["collapse_risk"] is False


@pytest.mark.parametrize(
    ("width", "layers", "deviation", "measured"),
    [
        (768, 12, 0.02, 0.793),
        (1024, 24, 0.02, 0.995),
        (2048, 24, 0.02, 1.0),
        (4096, 12, 0.02, 1.0),
        (4096, 12, 0.01, 0.906),
        (4096, 6, 0.02, 0.996),
    ],
)
def test_the_probe_agrees_with_full_width_models(width, layers, deviation, measured):
    config = AlbertConfig(
        vocab_size=30000,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=width // 64,
        num_hidden_layers=layers,
        initializer_range=deviation,
    )
    # Each measured figure is one draw of the weights, and draws differ in their distance from 1.
    distance, expected = 1 - starting_token_cosine(config), 1 - measured
    assert expected / 2 - 1e-4 < distance < 2 * expected + 1e-4
    assert (distance < 1e-3) == (expected < 1e-3)


def test_a_start_that_is_not_noise_is_not_probed():
    flags = {"initializer_range": 0.02, "initial_weights": "local"}
    answer = plan("xxlarge", **flags)
    assert (answer["collapse_risk"], answer["token_cosine"]) == (False, None)
    assert "not probed" in run("plan", albert_config_file="xxlarge", **flags).stdout


def test_starting_weights_that_overflow_are_a_risk():
    outcome = run("plan", albert_config_file="tiny", initializer_range=1e30)
    assert "AT RISK as given: the starting weights overflow" in outcome.succeeded().stdout


def test_the_json_keeps_its_keys():
    answer = plan(train_batch_size=1200)
    assert answer["format_version"] == 1
    assert (answer["learning_rate"], answer["num_train_steps"]) == (0.000953, 426_667)
    assert set(answer) >= {
        *("train_batch_size", "num_warmup_steps", "initializer_range", "command", "warnings"),
        *("collapse_risk", "token_cosine", "fits", "parameters", "masked_share", "epochs"),
        *("max_seq_length", "max_predictions_per_seq", "training_records", "memory", "disk"),
    }


@pytest.mark.parametrize("steps", [1, 2000, 150_000])
def test_a_shorter_run_keeps_its_length_and_gets_a_recipe_without_warnings(steps):
    answer = plan(train_batch_size=32, num_train_steps=steps, max_seq_length=128)
    assert answer["num_train_steps"] == steps >= answer["num_warmup_steps"]
    assert answer["warnings"] == []


def test_a_job_that_does_not_fit_still_gets_its_answer(machine):
    machine(2)
    answer = plan("xxlarge", initializer_range=0.01)
    assert (answer["fits"], answer["memory"]["largest_micro_batch_size"]) == (False, 0)
    assert warned(answer, "even one example") and warned(answer, "--recompute")


def test_the_largest_micro_batch_is_the_last_that_fits(machine):
    machine(1)
    largest = plan(train_batch_size=1024)["memory"]["largest_micro_batch_size"]
    assert 1 < largest < 1024
    assert plan(train_batch_size=1024, micro_batch_size=largest)["fits"] is True
    over = plan(train_batch_size=1024, micro_batch_size=2 * largest)
    assert over["fits"] is False
    assert warned(over, f"--micro_batch_size={largest}")
    assert flags_of(over)["micro_batch_size"] == str(largest)


@pytest.mark.parametrize(
    ("length", "cap", "targets"), [(512, 20, 20), (512, 80, 77), (128, 20, 19)]
)
def test_the_masked_share_without_records(length, cap, targets):
    answer = plan(max_seq_length=length, max_predictions_per_seq=cap)
    assert answer["masked_share"] == targets / length
    assert warned(answer, "--max_predictions_per_seq=77") == (targets == cap)


def test_a_cap_that_is_not_given_follows_the_length_and_the_rate():
    assert plan(max_seq_length=128)["max_predictions_per_seq"] == 20
    assert plan(max_seq_length=128, masked_lm_budget=1)["max_predictions_per_seq"] == 64
    answer = plan(max_seq_length=512)
    assert (answer["max_predictions_per_seq"], answer["masked_share"]) == (77, 77 / 512)
    assert not warned(answer, "--max_predictions_per_seq")


@pytest.mark.slow
def test_records_give_epochs_masking_and_disk(base_records):
    records = open_records(str(base_records))
    stored = records.sample(records.num_records)
    answer = plan(input_file=base_records, train_batch_size=10, num_train_steps=50_000)
    assert answer["epochs"] == 500_000 / len(stored["input_ids"])
    share = np.sum(stored["masked_lm_weights"]) / np.sum(stored["input_mask"])
    assert answer["masked_share"] == pytest.approx(share, abs=0.002)
    sizes = [path.stat().st_size for path in base_records.glob("train-*")]
    assert answer["disk"]["records_bytes"] == sum(sizes)
    assert warned(answer, "by heart")
    redrawn = plan(input_file=base_records, masked_lm_budget=0.1)
    assert redrawn["masked_share"] == pytest.approx(0.1 / 1.1, abs=0.01)


@pytest.mark.slow
def test_the_command_runs_and_bears_out_the_plan(base_records, tmp_path):
    folder = tmp_path / "it's a $(run); of *"
    flags = {"input_file": base_records, "output_dir": folder, "precision": "float32"}
    answer = plan(write_config(tmp_path), train_batch_size=4, num_train_steps=2, **flags)
    assert not folder.exists()
    echo = ["sh", "-c", f"printf '%s\\n' {answer['command']}"]
    program, *words = subprocess.check_output(echo, text=True, cwd=tmp_path).splitlines()
    assert program == "albert-tpu"
    run(*words).succeeded()
    saved = tensors(folder / "model.ckpt-2")
    weights = [
        array
        for name, array in saved.items()
        if name.startswith(("bert/", "cls/")) and "adam" not in name
    ]
    assert answer["parameters"] == sum(array.size for array in weights)
    size = (folder / "model.ckpt-2.data-00000-of-00001").stat().st_size
    assert answer["disk"]["bytes_per_checkpoint"] == pytest.approx(size, rel=0.02)
    record = json.loads((folder / "run.json").read_text())
    assert record["settings"]["micro_batch_size"] == answer["memory"]["largest_micro_batch_size"]


def test_a_small_disk_gets_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**8))
    flags = {"output_dir": tmp_path / "new" / "run", "num_train_steps": 100_000}
    assert not warned(plan(**flags), "free")
    keeping_all = plan(keep_checkpoint_max=0, **flags)
    assert keeping_all["disk"]["checkpoints"] == 22
    assert warned(keeping_all, "100 MB free")


@pytest.mark.slow
def test_a_preset_takes_the_size_of_the_vocabulary(base_vocab, base_records):
    sizes = [{"vocab_size": 300}, {"spm_model_file": base_vocab}, {"input_file": base_records}]
    # Each piece has an embedding of 128 and an output bias.
    expected = plan()["parameters"] - (load_config("tiny").vocab_size - 300) * 129
    assert [plan(**flags)["parameters"] for flags in sizes] == [expected] * 3


def test_the_text_gives_the_answers_and_the_command():
    outcome = run(
        "plan", albert_config_file="xxlarge", initializer_range=0.02, train_batch_size=512
    )
    for words in ("AT RISK", "0.000622", "1,000,000 steps", "15.0%", "albert-tpu run_pretraining"):
        assert words in outcome.succeeded().stdout
    assert "Warning: Risk of collapse" in outcome.stderr


@pytest.mark.parametrize(
    ("flags", "mentions"),
    [
        ({"albert_config_file": "huge"}, ["huge", "xxlarge"]),
        ({"train_batch_size": 0}, ["--train_batch_size"]),
        ({"max_seq_length": 1024}, ["1024", "512"]),
        ({"input_file": "absent", "micro_batch_size": 3}, ["absent", "--micro_batch_size=2"]),
        ({"albert_config_file": ROOT / "configs/base.json", "vocab_size": 9}, ["9", "30000"]),
    ],
)
def test_bad_flags_are_refused(flags, mentions):
    outcome = run("plan", "--json", **{"albert_config_file": "tiny"} | flags)
    assert outcome.refused(*mentions).stdout == ""


def test_bert_large_on_squad_gets_a_micro_batch_that_was_seen_to_fit_24_gb():
    """Six at a time ran out of memory."""
    sizes = {"hidden_size": 1024, "embedding_size": 1024, "intermediate_size": 4096}
    sizes |= {"num_hidden_layers": 24, "num_hidden_groups": 24, "num_attention_heads": 16}
    config = AlbertConfig(30522, hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1, **sizes)
    example = memory.bytes_per_example(config, 384, 0, 2)
    assert memory.largest_micro_batch(config, example, 24 * 10**9, examples=24) == 2

"""Bad input is named before training, and leaves no output."""

import json
import shutil

import numpy as np
import pytest

from albert_tpu.model.checkpoint import write_checkpoint
from albert_tpu.training.engines.devices import has_estimator
from albert_tpu.training.pretraining import run as pretraining
from tests.runs import (
    SHORT_RUN,
    assert_same_tensors,
    checked,
    train,
    weights_and_slots,
    write_config,
)
from tests.support import as_text, base_documents, run

pytestmark = pytest.mark.usefixtures("untraced")


@pytest.fixture
def refuse(base_records, tmp_path):
    def refuse(*mentions, records=base_records, arguments=(), **flags):
        outcome = train(records, tmp_path / "run", *arguments, **flags).refused(*mentions)
        assert not (tmp_path / "run").exists()
        return outcome

    return refuse


@pytest.fixture(scope="module")
def other_vocab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("other")
    (folder / "text.txt").write_text(as_text(base_documents())[::-1])
    run(
        "train_vocab", input_file=folder / "text.txt", output_dir=folder, vocab_size=300
    ).succeeded()
    return folder / "spiece.model"


@pytest.fixture(scope="module")
def trained(base_records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    train(base_records, folder).succeeded()
    return folder


def test_a_config_smaller_than_the_vocabulary(refuse, base_records):
    refuse("250", "300", "config.json", base_records / "spiece.model", config={"vocab_size": 250})


def test_a_config_smaller_than_the_ids_of_records_without_a_manifest(
    refuse, base_records, tmp_path
):
    bare = shutil.copy(next(base_records.glob("train-*")), tmp_path)
    refuse("250", bare, records=bare, config={"vocab_size": 250})


def test_another_vocabulary_of_the_same_size(refuse, other_vocab):
    refuse("built with another vocabulary", other_vocab, spm_model_file=other_vocab)


@pytest.mark.slow
def test_another_vocabulary_beside_the_weights(refuse, other_vocab, trained, tmp_path):
    start = shutil.copytree(trained, tmp_path / "start")
    shutil.copy(other_vocab, start)
    refuse("the weights beside it were trained with", start / "spiece.model", init_checkpoint=start)


def test_another_vocabulary_beside_the_records(refuse, other_vocab, base_records, tmp_path):
    records = shutil.copytree(base_records, tmp_path / "records")
    shutil.copy(other_vocab, records)
    refuse("built with another vocabulary", records=records)


def test_shapes_that_disagree_with_the_records(refuse):
    refuse("--max_seq_length is 32", "have 64", max_seq_length=32)
    refuse("--max_predictions_per_seq is 20", "have 10", max_predictions_per_seq=20)
    short = refuse("length 64", "embeddings 32", config={"max_position_embeddings": 32})
    assert "problems" not in short.stderr


def test_a_shard_of_another_length(refuse, base_corpus, base_vocab, tmp_path):
    for name, length in (("a", 64), ("b", 64), ("odd", 32)):
        run(
            "create_pretraining_data",
            input_file=base_corpus,
            spm_model_file=base_vocab,
            output_file=tmp_path / f"{name}.tfrecord",
            max_seq_length=length,
            dupe_factor=1,
        ).succeeded()
    refuse("odd.tfrecord has", "32", "64", records=tmp_path / "*.tfrecord")


def test_all_faults_come_at_once(refuse):
    refuse(
        "4 problems",
        *("vocab_size 250", "--max_seq_length", "--init_checkpoint", "--micro_batch_size=3"),
        config={"vocab_size": 250},
        max_seq_length=32,
        init_checkpoint="nowhere",
        micro_batch_size=3,
    )


def test_a_pattern_that_matches_nothing(refuse, tmp_path):
    refuse("nothing-*", records=tmp_path / "nothing-*")


def test_nothing_to_do_or_to_evaluate(refuse):
    refuse("nothing to do", do_train=False)
    refuse("no checkpoint to evaluate", do_train=False, do_eval=True)


def test_an_output_folder_that_is_a_file(base_records, tmp_path):
    (tmp_path / "run").write_text("precious")
    train(base_records, tmp_path / "run").refused("is a file")
    assert (tmp_path / "run").read_text() == "precious"


@pytest.mark.skipif(has_estimator(), reason="TPUEstimator is installed")
def test_the_estimator_where_it_is_missing(refuse):
    refuse("TensorFlow 2.15", "--engine=distribute", engine="estimator")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["", "model.ckpt-5", "model.ckpt-5.index", "model.ckpt-5.data-00000-of-00001"]
)
def test_every_way_to_name_a_checkpoint_gives_its_weights(base_records, trained, tmp_path, name):
    stored = weights_and_slots(trained / "model.ckpt-5")
    loaded = checked(base_records, tmp_path / "run", init_checkpoint=trained / name).loaded_weights
    assert_same_tensors(loaded, {k: array for k, array in stored.items() if "/adam_" not in k})


@pytest.mark.slow
def test_a_new_run_takes_the_weights_but_not_the_moments(base_records, trained, tmp_path):
    flags = {"init_checkpoint": trained, "albert_config_file": None, "keep_checkpoint_max": 0}
    outcome = train(base_records, tmp_path / "run", **flags).succeeded()
    assert "Loaded 32 of 32 tensors" in outcome.stderr
    expected = weights_and_slots(trained / "model.ckpt-5")
    expected |= {name: 0 * array for name, array in expected.items() if "/adam_" in name}
    assert_same_tensors(weights_and_slots(tmp_path / "run/model.ckpt-0"), expected)


@pytest.mark.slow
def test_checkpoints_that_would_leave_random_weights(refuse, trained, tmp_path):
    refuse("--init_checkpoint is empty", init_checkpoint="")
    refuse(
        "model.ckpt-6 is not a checkpoint", "model.ckpt-5", init_checkpoint=trained / "model.ckpt-6"
    )
    write_checkpoint(str(tmp_path / "unrelated"), {"conv/kernel": np.zeros(3, np.float32)})
    refuse("lacks 23 of the encoder's 23", init_checkpoint=tmp_path / "unrelated")
    refuse(
        *("embedding_hidden_mapping_in/kernel", "[16, 32]", "[16, 48]"),
        init_checkpoint=trained,
        config={"hidden_size": 48},
    )


@pytest.mark.slow
def test_a_run_is_not_continued_with_another_shape(base_records, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    before = {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}
    wider = write_config(tmp_path, hidden_size=48)
    train(base_records, folder, albert_config_file=wider).refused("[16, 32]", "[16, 48]")
    assert {p.name: p.read_bytes() for p in folder.iterdir() if p.name != ".lock"} == before


@pytest.mark.slow
def test_a_pod_refuses_every_local_path_before_connecting(refuse, trained, monkeypatch):
    monkeypatch.setattr(pretraining, "open_devices", lambda *_: pytest.fail("It connected."))
    pod = {"use_tpu": True, "tpu_name": "pod", "num_tpu_cores": 32, "train_batch_size": 48}
    mentions = ("--input_file=", "--output_dir=", "--init_checkpoint=", "4 hosts", "Use 32 or 64")
    refuse(*mentions, init_checkpoint=trained, **pod)
    refuse("Write gs://bucket/x", records="gs:/bucket/x", **pod)


def test_recipes_and_budgets_that_cannot_work(refuse, tmp_path):
    refuse("cramming, fast, growth", recipe="craming")
    refuse("--num_train_hours and --num_train_steps", num_train_hours=1)
    refuse("--warmup_proportion", num_train_hours=1, num_train_steps=None)
    refuse("--norm_first", layer_drop_theta=0.5)
    refuse("2 groups", recipe="growth", share_layers=False, config={"num_hidden_layers": 2})
    refuse("--short_input_file", recipe="two_lengths")
    refuse("--num_train_hours", **dict.fromkeys(SHORT_RUN), repeat_budget_of=tmp_path)
    own = tmp_path / "own.json"
    for flags, mention in (({"ngrm": 1}, "ngrm"), ({"clip_norm": "big"}, "a number")):
        own.write_text(json.dumps({"flags": flags, "format_version": 1}))
        refuse(own, mention, recipe=own)

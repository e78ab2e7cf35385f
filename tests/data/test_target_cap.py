"""A cap on targets that isn't given follows the length and the rate. One that is, is obeyed."""

import json

import pytest

from albert_tpu.data.input import training_batches
from albert_tpu.data.record_set import open_records
from tests.data.handmade import take
from tests.data.written_records import create, manifest_of, split_features
from tests.runs import checked, train, write_config
from tests.support import run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("untraced")]
CAP_WARNING = "The cap on targets"


@pytest.mark.parametrize(
    ("length", "share", "cap"), [(128, 0.15, 20), (512, 0.15, 77), (100, 0.07, 7), (128, 0.4, 52)]
)
def test_records_have_the_share_asked_for(base_corpus, base_vocab, tmp_path, length, share, cap):
    flags = {"input_file": base_corpus, "spm_model_file": base_vocab, "output_dir": tmp_path}
    flags |= {"max_seq_length": length, "masked_lm_prob": share, "dupe_factor": 1}
    assert CAP_WARNING not in run("create_pretraining_data", **flags).succeeded().stderr
    features = split_features(tmp_path)
    assert features["masked_lm_weights"].shape[1] == cap
    masked = features["masked_lm_weights"].sum() / features["input_mask"].sum()
    assert masked == pytest.approx(share, abs=0.004)
    again = run("create_pretraining_data", **flags, max_predictions_per_seq=cap)
    assert "already made" in again.succeeded().stderr


def test_a_cap_that_binds_only_a_little_is_told(base_corpus, base_vocab, tmp_path):
    flags = {"max_seq_length": 128, "max_predictions_per_seq": 18, "full_sequences": True}
    made = create(base_corpus, base_vocab, tmp_path, sentence_order=False, **flags).succeeded()
    assert "to 14.1% of tokens. For 15%, use --max_predictions_per_seq=20" in made.stderr
    assert manifest_of(tmp_path)["max_predictions_per_seq"] == 18


@pytest.mark.tensorflow
@pytest.mark.parametrize("masking", ["static", "dynamic"])
def test_a_new_rate_is_not_held_to_the_records_cap(base_corpus, base_vocab, tmp_path, masking):
    create(base_corpus, base_vocab, tmp_path, masking=masking).succeeded()
    records = open_records(str(tmp_path))

    def targets(cap):
        sized = records.for_masking(0.5, cap)
        batches = training_batches(sized, seed=0, cursor=0, batch_size=200, masked_lm_budget=0.5)
        [batch] = take(batches, 1)
        return batch["masked_lm_weights"], batch["example_ids"].sum()

    weights, tokens = targets(None)
    assert weights.shape[1] == 22
    assert weights.sum() / tokens == pytest.approx(1 / 3, abs=0.01)
    assert targets(4)[0].sum(axis=1).max() == 4
    assert records.for_masking(0.5, 4).fingerprint != records.for_masking(0.5, 5).fingerprint


@pytest.mark.parametrize(("masking", "share"), [("dynamic", 0.3), ("static", 0.15)])
def test_only_training_hides_more(base_corpus, base_vocab, tmp_path, masking, share):
    create(base_corpus, base_vocab, tmp_path / "r", masking=masking, eval_fraction=0.1).succeeded()
    flags = {"albert_config_file": write_config(tmp_path), "train_masked_lm_prob": 0.3}
    opened = checked(tmp_path / "r", tmp_path / "run", **flags)
    for records, expected in ((opened.records, share), (opened.held_out, 0.15)):
        [batch] = take(training_batches(records, seed=0, cursor=0, batch_size=200), 1)
        hidden = batch["masked_lm_weights"].sum() / batch["example_ids"].sum()
        assert hidden == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("flags", "cap", "warns"),
    [({"masked_lm_budget": 0.5}, 22, False), ({"max_predictions_per_seq": 4}, 4, True)],
)
def test_training_sizes_drawn_masks(base_corpus, base_vocab, tmp_path, flags, cap, warns):
    records, folder = tmp_path / "records", tmp_path / "run"
    create(base_corpus, base_vocab, records, masking="dynamic").succeeded()
    told = train(records, folder, num_train_steps=1, do_eval=True, **flags).succeeded().stderr
    assert f"with up to {cap} targets" in told
    assert (CAP_WARNING in told) == warns
    settings = json.loads((folder / "run.json").read_text())["settings"]
    assert settings["max_predictions_per_seq"] == cap

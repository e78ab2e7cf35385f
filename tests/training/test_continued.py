"""Pretraining goes on from a transformers model, with more terms and more positions."""

import json

import numpy as np
import pytest

from albert_tpu.errors import Faults
from albert_tpu.export.transformers_folder import write_transformers
from albert_tpu.model import weights as names
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.text import load_tokenizer
from albert_tpu.training.pod_paths import check_pod_paths
from tests.runs import pretrain_only, train, weights_and_slots
from tests.small_model import random_weights, small_config
from tests.support import as_text, base_documents, run

pytestmark = pytest.mark.usefixtures("untraced")
CONFIG = small_config(vocab_size=300)
WEIGHTS = random_weights(CONFIG)
TERM = "zoledronate"
SHORT = {"num_train_steps": 1, "train_batch_size": 4, "keep_checkpoint_max": 0}


@pytest.fixture
def start(base_vocab, tmp_path):
    write_transformers(CONFIG, WEIGHTS, load_tokenizer(base_vocab), None, str(tmp_path / "start"))
    (tmp_path / "terms.txt").write_text(f"{TERM}\n")
    documents = [[f"{line} {TERM}" for line in lines] for lines in base_documents()[:30]]
    (tmp_path / "text.txt").write_text(as_text(documents))
    return tmp_path / "start"


@pytest.mark.slow
def test_new_rows_start_from_the_old_ones(start, base_vocab, tmp_path):
    vocab, records, folder = (tmp_path / name for name in ("vocab", "records", "run"))
    terms = {"init_checkpoint": start, "add_terms": tmp_path / "terms.txt"}
    told = run("train_vocab", output_dir=vocab, **terms).succeeded().stderr
    flags = told.split("Make the records with ")[1].split()
    text = {"input_file": tmp_path / "text.txt", "dupe_factor": 1, "num_workers": 1}
    run(
        "create_pretraining_data", *flags, output_dir=records, max_seq_length=40, **text
    ).succeeded()
    continued = {"init_checkpoint": start, "albert_config_file": None}
    outcome = train(records, folder, **continued, **SHORT).succeeded()
    assert "Loaded 32 of 32" in outcome.stderr and "Positions 16 to 39 are new" in outcome.stderr

    first = weights_and_slots(folder / "model.ckpt-0")
    parts = load_tokenizer(base_vocab).encode(TERM)
    assert len(parts) > 1
    for name in (names.WORD_EMBEDDINGS, names.MASKED_LM_BIAS):
        np.testing.assert_array_equal(first[name][:300], WEIGHTS[name])
        np.testing.assert_allclose(first[name][300:], [WEIGHTS[name][parts].mean(axis=0)])
    repeated = WEIGHTS[names.POSITION_EMBEDDINGS][np.arange(40) % 16]
    np.testing.assert_array_equal(first[names.POSITION_EMBEDDINGS], repeated)
    assert open_pretrained(str(folder)).tokenizer.encode(TERM) == [300]

    train(records, folder, **continued, **SHORT | {"num_train_steps": 2}).succeeded()
    only_scored = train(records, tmp_path / "scored", "--nodo_train", "--do_eval", **continued)
    only_scored.refused("max_position_embeddings 16")
    run("train_vocab", init_checkpoint=start, output_dir=vocab).refused("another vocabulary")


@pytest.mark.slow
def test_pretrain_continues_a_cased_word_piece_model_and_remembers_its_casing(start, tmp_path):
    letters = "abcdefghijklmnopqrstuvwxyzZ"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces))
    cased = load_tokenizer(tmp_path / "vocab.txt", do_lower_case=False)
    write_transformers(CONFIG, WEIGHTS, cased, None, str(tmp_path / "cased"))
    (tmp_path / "terms.txt").write_text("Zoledronate\n")
    flags = {"input_file": tmp_path / "text.txt", "output_dir": tmp_path / "out", **SHORT}
    flags |= {"add_terms": tmp_path / "terms.txt", "max_seq_length": 32, "num_workers": 1}
    run("pretrain", **flags).refused("--add_terms needs --init_checkpoint")
    other = run("pretrain", init_checkpoint=start, vocab_file=tmp_path / "vocab.txt", **flags)
    other.refused("--add_terms adds to the model's own vocabulary")
    assert not (tmp_path / "out").exists()

    flags["init_checkpoint"] = tmp_path / "cased"
    pretrain_only(**flags)
    # Without this file, the casing comes from the run's own record.
    (tmp_path / "out/vocabulary.json").unlink()
    model = open_pretrained(str(tmp_path / "out"))
    assert model.tokenizer.encode("Zoledronate Z") == [len(pieces), pieces.index("Z")]
    # The term takes a row that the model had to spare.
    assert (model.config.vocab_size, model.config.max_position_embeddings) == (300, 32)


def test_plan_takes_the_size_from_the_model_to_continue(start):
    plan = json.loads(run("plan", "--json", init_checkpoint=start).succeeded().stdout)
    assert plan["parameters"] == sum(array.size for array in WEIGHTS.values())
    assert plan["max_seq_length"] == 16
    assert f"--init_checkpoint={start}" in plan["command"]
    run("plan").refused("--albert_config_file")


def test_a_pod_takes_a_hub_name_but_no_local_folder(start, monkeypatch):
    monkeypatch.chdir(start.parent)
    faults = Faults()
    for name in ("owner/model", "hf://start/model", "start/model"):
        check_pod_paths({"init_checkpoint": name}, hosts=4, shared_mounts=[], faults=faults)
    assert [message.split()[0] for message in faults.messages] == ["--init_checkpoint=start/model"]

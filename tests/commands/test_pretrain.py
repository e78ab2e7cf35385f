import json
import shutil

import numpy as np
import pytest

from albert_tpu.data.settings import ExampleSettings
from albert_tpu.model.config import load_config
from albert_tpu.runtime import tf
from albert_tpu.training.pretraining import sizing
from tests.runs import eval_results, metrics, pretrain_only, tensors, write_config
from tests.support import as_text, base_documents, run, shared

FEW_STEPS = {"num_train_steps": 4, "train_batch_size": 4}


@pytest.fixture(scope="module")
def first(base_corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrain") / "out"
    return folder, run(
        "pretrain", input_file=base_corpus, output_dir=folder, **FEW_STEPS
    ).succeeded()


@pytest.mark.slow
def test_tiny_learns_to_use_context_in_300_steps(tmp_path):
    text = shared("data/corpus/en/sotu") / "19[5-9]*.txt"
    outcome = run(
        "pretrain", input_file=text, output_dir=tmp_path, num_train_steps=300, learning_rate="auto"
    ).succeeded()
    assert eval_results(tmp_path)["context_gain"] > 0.3
    assert "the model uses the words around a gap" in outcome.stderr


@pytest.mark.slow
def test_it_prints_its_choices_guesses_and_files(first):
    folder, outcome = first
    for part in (
        "--vocab_size=1000",
        "--masking=dynamic",
        "--max_seq_length=64",
        "--initial_weights=local --learning_rate=0.00099 --adam_beta2=0.99 --growth_share=auto",
        "--optimizer=muon --schedule=trapezoid --train_masked_lm_prob=0.3",
    ):
        assert part in outcome.stderr
    assert outcome.stderr.count("Text: ") == 1
    guesses = [line for line in outcome.stderr.splitlines() if "(was: " in line]
    assert len(guesses) == 5
    assert all(line.count("[MASK]") == 1 for line in guesses)
    assert "hardly uses context" in outcome.stderr
    for name in ("model.ckpt-4", "spiece.model", "eval_results.txt", "report.html"):
        assert str(folder / name) in outcome.stderr
    assert (folder / "run.log").read_text().count("Finished at step 4") == 1


@pytest.mark.slow
@pytest.mark.usefixtures("untraced")
def test_run_again_it_reuses_its_stages_and_choices(first, base_corpus, tmp_path):
    folder = shutil.copytree(first[0], tmp_path / "out")
    made = {p: p.stat().st_mtime_ns for p in folder.glob("records/*.tfrecord")}
    outcome = run("pretrain", input_file=base_corpus, output_dir=folder, num_train_steps=6)
    assert "changed since step 4 was saved: num_train_steps 4 -> 6." in outcome.succeeded().stderr
    assert {path: path.stat().st_mtime_ns for path in made} == made != {}
    assert [line["step"] for line in metrics(folder)] == [1, 2, 3, 4, 5, 6]
    assert "at step 6." in (folder / "export/README.md").read_text()


@pytest.mark.slow
def test_it_ends_with_a_saved_model_whose_card_describes_the_run(first):
    folder = first[0]
    encoder = tf.saved_model.load(str(folder / "export/encoder"))
    trained = tensors(folder / "model.ckpt-4")
    for variable in {v.name: v for v in (*encoder.mlm.variables, *encoder.sop.variables)}.values():
        np.testing.assert_array_equal(variable, trained[variable.name[:-2]])
    card = (folder / "export/README.md").read_text()
    statistics = json.loads((folder / "records/manifest.json").read_text())["statistics"]
    assert "| `num_train_steps` | `4` |" in card
    assert f"| `tokens` | `{statistics['tokens']}` |" in card
    assert f"| `masked_lm_loss` | `{eval_results(folder)['masked_lm_loss']:.6g}` |" in card
    assert str(folder) not in card


@pytest.mark.slow
def test_a_finished_export_is_reused_and_an_edited_one_stops_the_run(first, base_corpus):
    folder, flags = first[0], {"input_file": base_corpus, "output_dir": first[0]}
    card = folder / "export/README.md"
    text, written = card.read_text(), card.stat().st_mtime_ns
    assert "already holds these weights" in run("pretrain", **flags).succeeded().stderr
    assert card.stat().st_mtime_ns == written
    card.write_text("My own card.")
    outcome = run("pretrain", num_train_steps=6, **flags)
    card.write_text(text)
    outcome.refused(card, "has been changed")
    assert len(metrics(folder)) == 4


@pytest.mark.slow
def test_other_text_in_the_same_folder_is_refused(first, tmp_path):
    folder = shutil.copytree(first[0], tmp_path / "out")
    (tmp_path / "other.txt").write_text(as_text(base_documents())[::-1])
    run("pretrain", input_file=tmp_path / "other.txt", output_dir=folder).refused("other text")


@pytest.mark.slow
@pytest.mark.usefixtures("untraced")
def test_it_continues_another_model_on_a_mix_of_corpora(first, base_corpus, tmp_path):
    (tmp_path / "other.txt").write_text(as_text(base_documents()[:50]))
    flags = {"input_file": f"{base_corpus},{tmp_path}/other.txt", "input_weights": "3,1"}
    folder = tmp_path / "out"
    told = pretrain_only(output_dir=folder, init_checkpoint=first[0], **flags, **FEW_STEPS)
    assert "Loaded 30 of 30 tensors" in told
    assert (folder / "spiece.model").read_bytes() == (first[0] / "spiece.model").read_bytes()
    settings = json.loads((folder / "run.json").read_text())["settings"]
    assert settings["input_file"] == f"{folder}/records/0,{folder}/records/1"
    assert settings["input_weights"] == "3,1"
    assert json.loads((folder / "run.json").read_text())["recipe"]["schedule"] == "polynomial"


def test_faults_of_later_stages_are_found_before_the_first(base_corpus, tmp_path):
    flags = {"max_seq_length": 128, "vocab_size": 400, "micro_batch_size": 5}
    flags |= {"albert_config_file": write_config(tmp_path), "output_dir": tmp_path / "out"}
    run("pretrain", input_file=base_corpus, **flags).refused("3 problems", "128", "400", "=5")
    assert not (tmp_path / "out").exists()


def test_a_large_corpus_gets_the_published_recipe_and_a_short_run_a_higher_rate():
    base, large_bytes = load_config("base"), 16 * 10**9
    published = sizing.recipe_choices(base, 15 * 10**6, large_bytes, {})
    expected = {"train_batch_size": 4096, "num_train_steps": 125000, "num_warmup_steps": 3125}
    assert published == expected | {"learning_rate": 0.00176, "initial_weights": "original"}
    examples = ExampleSettings.pick(sizing.example_choices(base, large_bytes, {}))
    assert (examples.max_seq_length, examples.target_cap) == (512, 77)

    at_512 = {"train_batch_size": 512}
    assert sizing.recipe_choices(base, 15 * 10**6, large_bytes, at_512)["learning_rate"] == 0.000622
    assert sizing.recipe_choices(base, 10**5, 10**8, at_512)["learning_rate"] > 0.001

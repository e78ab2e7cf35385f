import json
import shutil

import numpy as np
import pytest
import sentencepiece

from albert_tpu.data.inspection import DecodedExample
from albert_tpu.data.reading.record_files import read_records
from tests.data.handmade import dynamic, numbered, write_file, write_folder
from tests.support import as_text, base_documents, run, shared


def report(input_file, **flags):
    return json.loads(
        run("inspect_data", "--json", input_file=input_file, **flags).succeeded().stdout
    )


def create(folder, documents, vocab, **flags):
    folder.mkdir()
    (folder / "text.txt").write_text(as_text(documents))
    return run(
        "create_pretraining_data",
        input_file=folder / "text.txt",
        spm_model_file=vocab,
        output_dir=folder / "records",
        **{"max_seq_length": 128, "dupe_factor": 3, "eval_fraction": 0.1} | flags,
    ).succeeded()


def test_statistics_and_warnings_are_those_of_creation(base_vocab, tmp_path):
    created = create(tmp_path / "a", base_documents(), base_vocab, max_predictions_per_seq=5)
    inspected = run("inspect_data", input_file=tmp_path / "a/records").succeeded()
    kinds = ("Fill", "Unknown", "Masking", "Sentence labels", "Warning")
    lines = [line for line in created.stderr.splitlines() if line.startswith(kinds)]
    shown = (inspected.stdout + inspected.stderr).splitlines()
    assert len(lines) == 5 and lines == [line for line in shown if line.startswith(kinds)]
    assert "[MASK]" in inspected.stdout and "Held-out records" in inspected.stdout


def test_the_originals_records_with_and_without_their_vocabulary():
    path, model = shared("parity/all.tfrecord"), shared("parity/spiece.model")
    bare, decoded = report(path), report(path, spm_model_file=model)
    assert (bare["format_version"], bare["records"], bare["max_seq_length"]) == (1, 287, 64)
    assert bare["unknown_rate"] is None and decoded["unknown_rate"] < 0.001
    assert bare["target_shares"] == decoded["target_shares"]
    assert list(bare["target_shares"].values()) == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    # The original labels every one-sentence chunk 1.
    assert [warning[:22] for warning in bare["warnings"]] == ["63% of sentence labels"]
    first = decoded["examples"][0]
    assert bare["examples"][0]["text"] == " ".join(map(str, first["input_ids"]))
    assert first["text"].startswith("[CLS] ") and "[MASK]" in first["text"]
    pieces = sentencepiece.SentencePieceProcessor(str(model)).id_to_piece(first["masked_lm_ids"])
    assert "".join(first["targets"]).replace(" ", "") == "".join(pieces).replace("▁", "")


def test_dynamic_records_are_shown_as_training_draws_them(base_vocab, tmp_path):
    create(tmp_path / "a", base_documents(), base_vocab, masking="dynamic")
    found = report(tmp_path / "a/records")
    statistics = json.loads((tmp_path / "a/records/manifest.json").read_text())["statistics"]
    assert found["fill"] == pytest.approx(statistics["example_tokens"] / found["records"] / 128)
    assert found["masking_share"] == pytest.approx(0.15, abs=0.005)
    assert found["label_share"] == pytest.approx(0.5, abs=0.08)
    assert found["warnings"] == [] and found["repeated_share"] == found["overlap_share"] == 0
    assert all("[MASK]" in example["text"] for example in found["examples"])


def test_duplicated_text_is_told_from_repeated_passes(base_vocab, tmp_path):
    documents = base_documents()
    create(tmp_path / "clean", documents, base_vocab)
    create(tmp_path / "copies", documents[:100] + documents[:10] * 10, base_vocab, eval_fraction=0)
    for with_manifest in (True, False):
        clean, copies = (report(tmp_path / name / "records") for name in ("clean", "copies"))
        assert (clean["usual_copies"], clean["warnings"]) == (3, [])
        assert clean["repeated_share"] < 0.01
        assert copies["repeated_share"] == pytest.approx(0.5, abs=0.06)
        assert "duplicates" in copies["warnings"][0]
        if with_manifest:
            for manifest in tmp_path.glob("*/records/manifest.json"):
                manifest.unlink()


def test_copied_records_and_overlap_with_held_out_text(base_vocab, tmp_path):
    documents = base_documents()
    create(tmp_path / "a", documents[:100], base_vocab, eval_fraction=0)
    create(tmp_path / "b", documents[75:125], base_vocab, eval_fraction=0, random_seed=1)
    (shard,) = (tmp_path / "a/records").glob("train-*")
    write_file(tmp_path / "twice", list(read_records(str(shard))) * 2)
    found = report(tmp_path / "twice", eval_file=tmp_path / "b/records/train-*")
    assert found["repeated_share"] == pytest.approx(0.5)
    assert found["overlap_share"] == pytest.approx(0.5, abs=0.06)
    assert len(found["warnings"]) == 2 and "overlap" in found["warnings"][1]


@pytest.mark.parametrize("cut", ["7 bytes", "a whole record", "everything"])
def test_a_shortened_shard_is_refused(base_records, tmp_path, cut):
    folder = shutil.copytree(base_records, tmp_path / "records")
    shard = folder / "train-00001-of-00002.tfrecord"
    last = len(list(read_records(str(shard)))[-1]) + 16
    shard.write_bytes(shard.read_bytes()[: {"7 bytes": -7, "a whole record": -last}.get(cut, 0)])
    run("inspect_data", input_file=folder).refused(shard)


def test_a_flipped_byte_is_named_in_every_shard_that_has_one(base_records, tmp_path):
    folder = shutil.copytree(base_records, tmp_path / "records")
    sound, *damaged = sorted(folder.glob("train-*")) + list(folder.glob("eval-*"))
    for shard in damaged:
        data = bytearray(shard.read_bytes())
        data[-100] ^= 0x10
        shard.write_bytes(data)
    outcome = run("inspect_data", "--json", input_file=folder)
    outcome.refused(*damaged, "checksum")
    assert str(sound) not in outcome.stderr and not outcome.stdout


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"length": 9}, "9 values of input_ids, not 8"),
        ({"masked_lm_ids": [60_000, 0]}, "60000 in masked_lm_ids"),
        ({"input_ids": [-1] * 8}, "-1 in input_ids"),
        ({"masked_lm_positions": [8, 0]}, "8 in masked_lm_positions"),
        ({"masked_lm_positions": [7, 0]}, "target in its padding"),
        ({"masked_lm_weights": [np.nan, 0]}, "not finite"),
        ({"next_sentence_labels": [2]}, "2 in next_sentence_labels"),
    ],
)
def test_a_bad_static_record_is_named(tmp_path, changes, words):
    folder = write_folder(tmp_path, [[numbered(0)] * 270 + [numbered(0, **changes), numbered(0)]])
    run("inspect_data", input_file=folder).refused("Record 270 of", "train-0.tfrecord", words)


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        (dynamic([7, 8], [1, 1], [2]), "cuts"),
        (dynamic([7, 8], [1, 1], []), "cuts"),
        (dynamic([7, 60_000], [1, 1], [1]), "60000"),
        (dynamic([7] * 11, [1] * 11, [1]), "11 tokens"),
        (dynamic([7, 8], [1, 1], [1])[:-1], "12 bytes"),
    ],
)
def test_a_bad_dynamic_record_is_named(tmp_path, payload, words):
    folder = write_folder(tmp_path, [[dynamic([7, 8], [1, 1], [1]), payload]], masking="dynamic")
    run("inspect_data", input_file=folder).refused("Record 1 of", words)


@pytest.mark.parametrize(
    ("changes", "words"), [({"records": 299}, "says 299"), ({"block_offsets": [0, 5]}, "start")]
)
def test_the_manifest_is_held_to_the_records(tmp_path, changes, words):
    write_folder(tmp_path, [[numbered(0)] * 300])
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["train"][0] |= changes
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    run("inspect_data", input_file=tmp_path).refused("train-0.tfrecord", words)


def test_another_vocabulary_is_refused(base_records, base_vocab):
    model = shared("parity/spiece.model")
    run("inspect_data", input_file=base_records, spm_model_file=model).refused(model, 1000, 300)
    outcome = run(
        "inspect_data", input_file=shared("parity/all.tfrecord"), spm_model_file=base_vocab
    )
    outcome.refused("all.tfrecord", "0 to 299")


def test_control_characters_do_not_reach_the_terminal():
    lines = DecodedExample("да\x1b[2J", ["\u202ex"], None, [], [], []).lines()
    assert lines[1:] == ["  Input:   да\\x1b[2J", "  Targets: \\u202ex"]

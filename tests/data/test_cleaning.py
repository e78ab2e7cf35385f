"""Full sequences, dropping incompressible text and deduplication, against plain Python."""

import collections
import itertools
import json
import random
import shutil
import string
import types
from fractions import Fraction

import pytest

from albert_tpu.text import load_tokenizer
from tests.data.written_records import (
    contents,
    create,
    manifest_of,
    parse_dynamic,
    payloads,
    segments,
    split_features,
)
from tests.support import as_text, base_documents, run

FULL = {"full_sequences": True, "sentence_order": False}
ALL = {**FULL, "drop_incompressible": 1.3, "deduplicate": 40}


@pytest.fixture(autouse=True)
def many_blocks_and_buckets(monkeypatch):
    monkeypatch.setattr("albert_tpu.data.examples.token_blocks.BLOCK_CHARACTERS", 4000)
    monkeypatch.setattr("albert_tpu.text.corpus._PART_CHARACTERS", 5000)
    monkeypatch.setattr("albert_tpu.data.cleaning.duplicates._WINDOWS_PER_BUCKET", 3000)


@pytest.fixture
def make(tmp_path, base_vocab):
    """Runs the command on these documents, writing to tmp_path/name."""

    def make(documents, name="out", vocab=base_vocab, **flags):
        (tmp_path / "text.txt").write_text(as_text(documents))
        flags = {"input_format": "sentences", "masking": "dynamic", "eval_fraction": 0, **flags}
        return create(tmp_path / "text.txt", vocab, tmp_path / name, **flags)

    return make


def untidy_documents():
    rng, base = random.Random(1), base_documents()

    def junk(letters, lines):
        return [" ".join(rng.choices(letters, k=30)) for _ in range(lines)]

    book = [line for lines in base[40:46] for line in lines]
    return [
        *base[:20],
        base[3],
        junk("абвгд", 3),
        [*book[:24], *junk(string.ascii_lowercase, 20), *book[24:]],
        [*base[20][:4], "zz" + base[5][1], *base[5][2:6], *base[20][4:]],
        [base[21][0]] * 9,
        *base[22:40],
        *base[8:19],
        *([line] for line in base[50] * 2),
    ]


def examples_of(folder, split="train"):
    if manifest_of(folder)["masking"] == "static":
        return [first for (first,) in segments(split_features(folder, split))]
    return [parse_dynamic(each)[1] for each in payloads(folder.glob(f"{split}-*.tfrecord"))]


def flat(lists):
    return list(itertools.chain.from_iterable(lists))


def without_incompressible(documents, tokenizer, multiple):
    passages = []
    for lines in documents:
        sentences = [tokenizer.encode(line) for line in lines]
        length, position, parts = len(flat(sentences)), 0, collections.defaultdict(list)
        for ids in sentences:
            parts[(position + len(ids) // 2) * max(length // 256, 1) // length] += ids
            position += len(ids)
        passages += parts.values()

    def characters(ids):
        spelt = ("?" if each == tokenizer.special.unk else tokenizer.pieces[each] for each in ids)
        return len("".join(spelt).replace("▁", ""))

    rates = [Fraction(len(ids), characters(ids)) for ids in passages]
    each_character = flat([r] * characters(ids) for r, ids in zip(rates, passages, strict=True))
    typical = sorted(each_character)[len(each_character) // 2]
    return flat(ids for r, ids in zip(rates, passages, strict=True) if r <= multiple * typical)


def without_duplicates(ids, tokenizer, width):
    word_of = list(itertools.accumulate(tokenizer.pieces[each][0] == "▁" for each in ids))
    seen, removed = set(), set()
    for start in range(len(ids) - width + 1):
        window = tuple(ids[start : start + width])
        if window in seen:
            removed.update(word_of[start : start + width])
        seen.add(window)
    return [each for each, word in zip(ids, word_of, strict=True) if word not in removed]


def assert_cut_from(examples, ids):
    """The examples, in some order, are exactly `ids`."""
    left, position = collections.Counter(map(tuple, examples)), 0
    while position < len(ids):
        starts = (tuple(ids[position : position + size]) for size in range(62, 0, -1))
        found = next((start for start in starts if left[start]), None)
        assert found, f"no example starts at token {position}"
        left[found] -= 1
        position += len(found)
    assert not +left


# TensorFlow 2.15 comes with NumPy 1, whose integer arithmetic has other rules.
@pytest.mark.parametrize(
    ("multiple", "width"), [pytest.param(1.3, 40, marks=pytest.mark.tensorflow), (1.3, 0), (0, 11)]
)
def test_the_kept_text_is_what_plain_python_keeps(make, tmp_path, base_vocab, multiple, width):
    documents, tokenizer = untidy_documents(), load_tokenizer(base_vocab)
    said = make(documents, **FULL, drop_incompressible=multiple, deduplicate=width).succeeded()
    whole = flat(tokenizer.encode(line) for line in flat(documents))
    plain = without_incompressible(documents, tokenizer, multiple) if multiple else whole
    kept = without_duplicates(plain, tokenizer, width) if width else plain
    assert_cut_from(examples_of(tmp_path / "out"), kept)

    manifest = manifest_of(tmp_path / "out")
    assert manifest["token_counts"] == [kept.count(each) for each in range(tokenizer.vocab_size)]
    for name, is_on, before, after in (
        ("incompressible_tokens", multiple, len(whole), len(plain)),
        ("duplicate_tokens", width, len(plain), len(kept)),
    ):
        assert manifest["statistics"][name] == before - after
        assert (before > after) == bool(is_on)
        assert (f"removed {before - after:,} of {before:,} tokens" in said.stderr) == bool(is_on)
    assert (tokenizer.special.unk in kept) == (not multiple)
    assert "most of the text" not in said.stderr


@pytest.mark.parametrize("masking", ["static", "dynamic"])
def test_full_sequences_leave_one_short_example_a_block(
    make, tmp_path, base_vocab, monkeypatch, masking
):
    monkeypatch.setattr("albert_tpu.data.examples.token_blocks.BLOCK_CHARACTERS", 2**20)
    lines, tokenizer = flat(base_documents()[:40]), load_tokenizer(base_vocab)
    flags = {"masking": masking, "eval_fraction": 0.2, "dupe_factor": 1, **FULL}
    make([[line] for line in lines], **flags).succeeded()
    train, held_out = (examples_of(tmp_path / "out", split) for split in ("train", "eval"))
    for examples in (train, held_out):
        assert set(sorted(map(len, examples))[1:]) == {62}
    assert sorted(flat(train + held_out)) == sorted(flat(map(tokenizer.encode, lines)))
    report = run("inspect_data", input_file=tmp_path / "out").succeeded()
    assert "Warning" not in report.stdout + report.stderr


def test_no_run_is_both_held_out_and_trained_on(make, tmp_path):
    shared_lines = base_documents()[99][:4]
    documents = [lines[:4] + shared_lines for lines in base_documents()[:40]]

    def shared_runs(width):
        make(documents, str(width), eval_fraction=0.2, deduplicate=width, **FULL).succeeded()
        train, held_out = (
            {
                tuple(ids[start : start + 20])
                for ids in examples_of(tmp_path / str(width), split)
                for start in range(len(ids) - 19)
            }
            for split in ("train", "eval")
        )
        assert held_out
        return train & held_out

    assert shared_runs(0) and not shared_runs(20)


def test_documents_are_counted_as_they_remain(make, tmp_path):
    first, second, third = (flat(base_documents()[at : at + 25]) for at in (0, 25, 50))
    # Each spans blocks. They lose nothing, all, their start, their middle and their end.
    documents = [first, first, first + second, third[:99] + first + third[99:], ["new", *second]]
    said = make(documents, deduplicate=40, masking="static").succeeded().stderr
    assert manifest_of(tmp_path / "out")["statistics"]["documents"] == 4
    assert "most of the text. Check that --input_file" in said


def test_word_pieces_are_measured_by_what_they_spell(make, tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "abc", "##def", "x", "##y"]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces))
    documents = [["abcdef abc"]] * 9 + [["abc xyyy"]] * 3 + [["ж " * 20]]
    flags = {"vocab": "", "vocab_file": tmp_path / "vocab.txt", "drop_incompressible": 1.3}
    said = make(documents, **flags).succeeded().stderr
    assert manifest_of(tmp_path / "out")["token_counts"] == [0, 0, 0, 0, 0, 18, 9, 0, 0]
    assert "typically takes 0.333" in said and "most of the text. Check that the vocab" in said


def test_records_from_before_a_flag_existed_are_not_taken_for_its_own(make, tmp_path):
    make(base_documents()[:5]).succeeded()
    manifest = manifest_of(tmp_path / "out")
    del manifest["settings"]["deduplicate"]
    (tmp_path / "out" / "manifest.json").write_text(json.dumps(manifest))
    assert "already made" in make(base_documents()[:5]).succeeded().stderr
    make(base_documents()[:5], deduplicate=75).refused("--deduplicate=0 (now 75)")


def test_a_stopped_job_resumes_to_the_same_records(make, tmp_path, monkeypatch):
    documents, flags = untidy_documents(), {"num_shards": 3, "eval_fraction": 0.1, **ALL}
    make(documents, "whole", num_workers=1, **flags).succeeded()

    def interrupt(*arguments):
        raise KeyboardInterrupt

    for stage in ("cleaning.duplicates._covered_words", "writing.summary.report"):
        with monkeypatch.context() as patch:
            patch.setattr(f"albert_tpu.data.{stage}", interrupt)
            assert make(documents, **flags).status == 75
    assert "Resuming: 4 of 4" in make(documents, num_workers=3, **flags).succeeded().stderr
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        ({"full_sequences": True}, "--nosentence_order"),
        ({"drop_incompressible": 0.25}, "such as 1.3"),
        ({"deduplicate": 1}, "such as 75"),
    ],
)
def test_misunderstood_flags_are_refused(make, tmp_path, flags, mention):
    make(base_documents()[:5], **flags).refused(mention)
    assert not (tmp_path / "out").exists()


def test_deduplication_refuses_what_memory_or_disk_cannot_hold(make, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10_000))
    make(base_documents()[:10], deduplicate=75).refused("10 kB free", "--deduplicate=0")
    monkeypatch.setattr("albert_tpu.data.cleaning.cleaner.MAX_DEDUPLICATED_TOKENS", 500)
    make(base_documents()[:10], deduplicate=75).refused("up to 500 tokens")
    assert not (tmp_path / "out").exists()

"""Properties of the examples that are made at read time.

The marked tests pin the draws on each TensorFlow version, so their statistics are checked on one.
"""

import dataclasses
import itertools

import numpy as np
import pytest

from albert_tpu.data.input import evaluation_batches, mask_rule, training_batches
from albert_tpu.data.reading.record_parsing import unmasked_ids
from albert_tpu.data.record_set import open_records
from albert_tpu.errors import Refused
from tests.data.handmade import (
    VOCABULARY,
    dynamic,
    joined,
    numbered,
    take,
    write_file,
    write_folder,
)
from tests.support import run, shared

pytestmark = pytest.mark.slow


class Texts:
    """Dynamic records whose ids count upwards, so that an id tells where it came from."""

    def __init__(self, folder, lengths, *, longest_word=3, seed=0, first_id=10, **fields):
        rng = np.random.default_rng(seed)
        self.fields = {"max_seq_length": 32, "max_predictions_per_seq": 8} | fields
        self.vocabulary = fields.get("vocabulary", VOCABULARY)
        self.bounds = first_id + np.cumsum([0, *lengths])
        self.word_starts, self.cuts, payloads = set(), set(), []
        for first, end in itertools.pairwise(self.bounds):
            steps = np.cumsum(rng.integers(1, longest_word + 1, end - first))
            starts = [0, *steps[steps < end - first]]
            cuts = sorted(set(rng.integers(1, max(2, end - first), 3)))
            cuts = [] if fields.get("sentence_task") == "none" else cuts
            self.word_starts.update(first + np.array(starts))
            self.cuts.update(first + np.array(cuts))
            is_start = np.isin(np.arange(end - first), starts)
            id_type = "<u4" if self.vocabulary.size > 2**16 else "<u2"
            payloads.append(dynamic(range(first, end), is_start, cuts, id_type))
        self.records = open_records(
            write_folder(folder, [payloads], masking="dynamic", **self.fields)
        )

    def examples(self, count, **more):
        settings = {"seed": 5, "cursor": 0, "batch_size": count} | more
        return take(training_batches(self.records, **settings), 1)[0]


def segments(batch, special=VOCABULARY.special_ids):
    """Each example's segments of true ids, after checking the tokens around them."""
    for ids, real, kinds in zip(
        unmasked_ids(batch), batch["example_ids"], batch["segment_ids"], strict=True
    ):
        length, separators = real.sum(), np.flatnonzero(ids == special["sep"])
        assert ids[0] == special["cls"] and separators[-1] == length - 1
        assert (ids[length:] == special["pad"]).all() and real[:length].all()
        assert np.flatnonzero(kinds).tolist() == list(range(separators[0] + 1, length))
        yield [ids[start + 1 : end] for start, end in itertools.pairwise([0, *separators])]


def targets(batch):
    for positions, weights in zip(
        batch["masked_lm_positions"], batch["masked_lm_weights"], strict=True
    ):
        yield positions[weights > 0]


def run_lengths(batch):
    """The shares of the runs of neighbouring targets that have 1, 2, ... 5 or more tokens."""
    runs = [len(run) for row in targets(batch) for run in split_into_runs(row)]
    return np.bincount(np.minimum(runs, 5), minlength=6)[1:] / len(runs)


def split_into_runs(positions):
    return np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)


MOVED = dataclasses.replace(
    VOCABULARY, size=70_000, special_ids={"pad": 5, "unk": 0, "cls": 7, "sep": 1, "mask": 69_999}
)


@pytest.mark.parametrize(
    ("seed", "fields"),
    [
        (0, {}),
        (1, {"sentence_task": "none", "settings": {"masked_lm_prob": 0.01, "ngram": 40}}),
        (2, {"vocabulary": MOVED, "first_id": 62_000, "settings": {"masked_lm_prob": 1.0}}),
    ],
)
@pytest.mark.tensorflow
def test_labels_are_true_and_words_are_masked_whole(tmp_path, seed, fields):
    paired = "sentence_task" not in fields
    lengths = np.random.default_rng(seed).integers(*((2, 59) if paired else (1, 31)), 200)
    texts = Texts(tmp_path, lengths, longest_word=4, seed=seed, **fields)
    batch, special = texts.examples(2000), texts.vocabulary.special_ids
    true_ids, labels = unmasked_ids(batch), batch["sentence_order_labels"][:, 0]
    assert (batch["sentence_order_weights"] == paired).all()
    for parts, label, ids, chosen in zip(
        segments(batch, special), labels, true_ids, targets(batch), strict=True
    ):
        assert len(parts) == 1 + paired
        assert all(len(part) and (np.diff(part) == 1).all() for part in parts)
        text = np.concatenate(parts[::-1] if label else parts)
        assert (np.diff(text) > 0).all()
        record = np.searchsorted(texts.bounds, text[0], side="right") - 1
        assert text[-1] < texts.bounds[record + 1]
        assert len(text) == min(lengths[record], 30 - paired)
        if paired and len(text) == lengths[record]:
            assert parts[1 - label][0] in texts.cuts

        assert len(chosen) and (np.diff(chosen) > 0).all()
        assert not set(ids[chosen]) & set(special.values())
        for part in parts:
            words = np.split(part, [i for i, id_ in enumerate(part) if id_ in texts.word_starts])
            assert all(len(set(np.isin(word, ids[chosen]))) <= 1 for word in words)
    assert not paired or 0.46 < labels.mean() < 0.54


def test_truncation_is_the_originals_and_does_not_leak_the_label(tmp_path):
    texts = Texts(tmp_path, [58])
    batch = texts.examples(6000)
    seen = {}
    for parts, label in zip(segments(batch), batch["sentence_order_labels"][:, 0], strict=True):
        earlier, later = parts[::-1] if label else parts
        cuts = [cut for cut in texts.cuts if earlier[-1] < cut <= later[0]]
        assert cuts
        seen.setdefault(label, set()).add((len(parts[0]), len(parts[1])))
    for label in (0, 1):
        expected = set()
        for cut in texts.cuts:
            sizes = [cut - 10, 68 - cut][:: -1 if label else 1]
            while sum(sizes) > 29:
                sizes[int(sizes[1] >= sizes[0])] -= 1
            expected.add(tuple(sizes))
        assert seen[label] == expected


def test_truncation_takes_each_token_from_either_end_alike(tmp_path):
    payload = dynamic(range(10, 210), [True] * 200, [195])
    folder = write_folder(tmp_path, [[payload]], masking="dynamic", max_seq_length=128)
    (batch,) = take(training_batches(open_records(folder), seed=0, cursor=0, batch_size=4000), 1)
    from_front = [max(parts, key=len)[0] - 10 for parts in segments(batch)]
    # 75 fair coins.
    assert np.mean(from_front) == pytest.approx(75 / 2, abs=0.3)
    assert np.var(from_front) == pytest.approx(75 / 4, rel=0.1)


def test_the_budget_and_the_disguises(tmp_path):
    vocabulary = dataclasses.replace(MOVED, size=300, special_ids=MOVED.special_ids | {"mask": 299})
    texts = Texts(
        tmp_path, [2, 7, 27, 47, 61], longest_word=1, vocabulary=vocabulary, max_seq_length=64
    )
    batch = texts.examples(10_000)
    budgets = zip(batch["example_ids"].sum(1), batch["masked_lm_weights"].sum(1), strict=True)
    assert set(budgets) == {(5, 1), (10, 2), (30, 4), (50, 8), (64, 8)}
    real = batch["masked_lm_weights"] > 0
    shown = np.take_along_axis(batch["input_ids"], batch["masked_lm_positions"], 1)[real]
    kept = shown == batch["masked_lm_ids"][real]
    assert [np.mean(shown == 299), kept.mean()] == pytest.approx([0.8, 0.1], abs=0.007)
    assert set(shown[~kept]) == set(range(300)) - {0, 1, 5, 7}


def test_a_word_wider_than_the_record_still_gives_targets(tmp_path):
    texts = Texts(tmp_path, [30], longest_word=10**6, sentence_task="none")
    assert (texts.examples(20)["masked_lm_weights"].sum(axis=1) == 5).all()


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({}, [6 / 11, 3 / 11, 2 / 11]),
        ({"favor_shorter_ngram": False}, [2 / 11, 3 / 11, 6 / 11]),
        ({"ngram": 1, "do_whole_word_mask": False}, [1, 0, 0]),
    ],
)
def test_span_lengths_follow_the_manifest(tmp_path, settings, shares):
    texts = Texts(
        tmp_path,
        [1021],
        longest_word=1 if settings.get("do_whole_word_mask", True) else 5,
        max_seq_length=1024,
        settings={"masked_lm_prob": 3 / 1024, **settings},
    )
    # With a budget of 3, only the first span drawn can be a whole run of 3, and only spans of
    # one word can leave three lone targets.
    rows = [sorted(map(len, split_into_runs(row))) for row in targets(texts.examples(3000))]
    assert np.mean([row == [3] for row in rows]) == pytest.approx(shares[2], abs=0.03)
    assert np.mean([row == [1, 1, 1] for row in rows]) == pytest.approx(shares[0] ** 2, abs=0.03)


def test_masks_depend_on_the_seed_and_the_index_alone(tmp_path):
    texts = Texts(tmp_path, [5, 20, 58, 31])
    whole, part = texts.examples(64), texts.examples(6, cursor=37, shard=(1, 2))
    for name in whole:
        np.testing.assert_array_equal(part[name], whole[name][40:43], name)
    assert len(np.unique(whole["input_ids"], axis=0)) > 50
    assert (texts.examples(64, seed=6)["input_ids"] != whole["input_ids"]).any()


@pytest.mark.tensorflow
def test_stored_runs_keep_their_masks(tmp_path):
    payload = dynamic(range(10, 30), [True, False, True, True] * 5, [4, 8, 12])
    fields = {"max_seq_length": 16, "max_predictions_per_seq": 6}
    settings = {"masked_lm_prob": 0.35}
    folder = write_folder(tmp_path, [[payload]], masking="dynamic", settings=settings, **fields)
    dataset = training_batches(open_records(folder), seed=12345, cursor=10**10, batch_size=3)
    assert take(dataset, 1)[0]["input_ids"].tolist() == [
        [2, 11, 12, 13, 4, 4, 16, 17, 3, 4, 21, 22, 23, 24, 4, 3],
        [2, 20, 21, 22, 23, 24, 4, 26, 3, 4, 4, 4, 4, 4, 17, 3],
        [2, 4, 4, 18, 19, 20, 4, 22, 4, 4, 3, 10, 11, 12, 13, 3],
    ]


def test_evaluation_masks_ignore_the_batch_size(tmp_path):
    records = Texts(tmp_path, range(10, 23)).records
    small, large = (
        joined(take(evaluation_batches(records, batch_size=size, max_batches=9))) for size in (2, 8)
    )
    for name in small:
        np.testing.assert_array_equal(small[name][:13], large[name][:13], name)
    assert not large["masked_lm_weights"][13:].any()


@pytest.mark.tensorflow
def test_new_masks_on_the_originals_records_are_like_its_own():
    records = open_records(str(shared("parity/all.tfrecord")))
    stored = records.sample(287)
    vocabulary = dataclasses.replace(VOCABULARY, size=1000)
    settings = {"masked_lm_budget": 0.15 / 0.85, "vocabulary": vocabulary}
    (drawn,) = take(evaluation_batches(records, batch_size=287, max_batches=1, **settings))
    np.testing.assert_array_equal(unmasked_ids(drawn), unmasked_ids(stored))
    assert (drawn["masked_lm_positions"] != stored["masked_lm_positions"]).any(axis=1).mean() > 0.9
    assert drawn["masked_lm_weights"].sum() == pytest.approx(
        stored["masked_lm_weights"].sum(), 0.01
    )
    assert run_lengths(drawn) == pytest.approx(run_lengths(stored), abs=0.05)


def test_the_budget_flag_overrides_the_rate_of_dynamic_records(tmp_path):
    texts = Texts(tmp_path, [21], longest_word=1)
    assert (texts.examples(9, masked_lm_budget=1 / 3)["masked_lm_weights"].sum(1) == 6).all()
    assert (texts.examples(9, masked_lm_budget=1)["masked_lm_weights"].sum(1) == 8).all()


def test_the_budget_flag_is_refused_without_what_it_needs(tmp_path):
    write_file(tmp_path / "albert", [numbered(0)])
    with pytest.raises(Refused, match=r"--masked_lm_budget=0\.2 .*--spm_model_file"):
        mask_rule(open_records(str(tmp_path / "albert")), 0.2)
    write_file(tmp_path / "bert", [numbered(0, token_boundary=None)])
    with pytest.raises(Refused, match="token_boundary"):
        mask_rule(open_records(str(tmp_path)), 0.2, VOCABULARY)


def test_dynamic_and_static_records_of_one_text_agree(tmp_path):
    batches = []
    for masking in ("static", "dynamic"):
        run(
            "create_pretraining_data",
            input_file=shared("parity/corpus.txt"),
            spm_model_file=shared("parity/spiece.model"),
            output_dir=tmp_path / masking,
            masking=masking,
            max_seq_length=64,
            max_predictions_per_seq=10,
            dupe_factor=20,
            short_seq_prob=0,
        ).succeeded()
        records = open_records(str(tmp_path / masking))
        batches += take(training_batches(records, seed=0, cursor=0, batch_size=5000), 1)
    static, drawn = batches
    for name in ("example_ids", "segment_ids", "masked_lm_weights", "sentence_order_labels"):
        assert drawn[name].mean() == pytest.approx(static[name].mean(), abs=0.025), name
    assert run_lengths(drawn) == pytest.approx(run_lengths(static), abs=0.015)

"""What holds for any text. Each token has an id of its own, so an example shows its source."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from albert_tpu.data.compiled import random_state, scramble
from albert_tpu.data.examples.instances import make_instances
from albert_tpu.data.examples.masking import masked_features
from albert_tpu.data.examples.rows import pack_rows, sorted_rows
from albert_tpu.data.examples.token_blocks import SENTENCE, TokenBlock
from albert_tpu.data.manifest import VocabularyInfo
from albert_tpu.data.settings import ExampleSettings
from tests.data.written_records import parse_dynamic, segments, target_flags, true_ids

pytestmark = pytest.mark.slow
SPECIAL = {"unk": 0, "cls": 1, "mask": 2, "sep": 3, "pad": 5}
FIRST_ID = 6
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)

# A word is its number of pieces.
words = st.one_of(st.integers(1, 3), st.integers(1, 3), st.integers(1, 30))
texts = st.lists(
    st.lists(st.lists(words, min_size=1, max_size=14), min_size=1, max_size=5),
    min_size=1,
    max_size=4,
)
choices = st.fixed_dictionaries(
    {
        "max_seq_length": st.integers(5, 70),
        "max_predictions_per_seq": st.integers(1, 20),
        "masked_lm_prob": st.sampled_from([0.01, 0.15, 0.5, 1.0]),
        "short_seq_prob": st.sampled_from([0.0, 0.1, 1.0]),
        "ngram": st.integers(1, 5),
        "favor_shorter_ngram": st.booleans(),
        "random_seed": st.integers(0, 2**70),
    }
)
tasks = st.sampled_from([{}, {"random_next_sentence": True}, {"sentence_order": False}])


class Sample:
    def __init__(self, text, vocab_size=10_000, **flags):
        self.settings = ExampleSettings(**flags)
        self.vocabulary = VocabularyInfo(None, "", vocab_size, SPECIAL, True, True)
        breaks, self.document, self.word_size = [], [], []
        for number, sentences in enumerate(text):
            for sentence in sentences:
                for place, size in enumerate(sentence):
                    breaks += [1 if place else SENTENCE] + [0] * (size - 1)
                    self.document += [number] * size
                    self.word_size += [size] * size
        self.breaks = np.array(breaks, np.uint8)
        self.first_id = vocab_size - len(breaks)
        edges = np.searchsorted(self.document, range(len(text) + 1))
        block = TokenBlock(np.arange(self.first_id, vocab_size, dtype=np.int32), self.breaks, edges)
        passages = np.stack([edges[:-1], edges[1:], np.arange(len(text))], axis=1)
        state = random_state(self.settings.random_seed)
        instances = make_instances(self.breaks, passages, passages, self.settings, state)
        keys = scramble(np.arange(len(instances), dtype=np.uint64) + state)
        data, _ = pack_rows(block, instances, keys, self.settings, vocab_size)
        self.rows = sorted_rows(data.tobytes(), len(keys))

    def features(self):
        return masked_features(self.rows, self.settings, self.vocabulary)

    def examples(self):
        """Each example's segments as token numbers."""
        found = segments(self.features())
        return [[[token - self.first_id for token in part] for part in parts] for parts in found]

    def is_a_run_of_one_document(self, tokens):
        same_document = self.document[tokens[0]] == self.document[tokens[-1]]
        return same_document and tokens == list(range(tokens[0], tokens[-1] + 1))


@seeded
@given(texts, choices)
def test_order_labels_are_true(text, flags):
    sample = Sample(text, **flags)
    labels = sample.features()["next_sentence_labels"][:, 0]
    for (first, second), label in zip(sample.examples(), labels, strict=True):
        assert sample.is_a_run_of_one_document(first) and sample.is_a_run_of_one_document(second)
        assert sample.document[first[0]] == sample.document[second[0]]
        assert second[-1] < first[0] if label else first[-1] < second[0]


@seeded
@given(texts, choices)
def test_next_sentence_labels_are_true(text, flags):
    sample = Sample(text, random_next_sentence=True, **flags)
    labels = sample.features()["next_sentence_labels"][:, 0]
    for (first, second), label in zip(sample.examples(), labels, strict=True):
        assert sample.is_a_run_of_one_document(first) and sample.is_a_run_of_one_document(second)
        assert (sample.document[first[0]] != sample.document[second[0]]) == label
        assert label or first[-1] < second[0]


@seeded
@given(texts, choices, tasks, st.booleans(), st.sampled_from([10_000, 70_000]))
def test_every_record_has_whole_words_as_targets_and_no_special_token(
    text, flags, task, permute, vocab_size
):
    sample = Sample(text, vocab_size, do_permutation=permute, **flags, **task)
    features = sample.features()
    ids, is_target = true_ids(features), target_flags(features)
    is_real, is_text = features["input_mask"] > 0, ids >= FIRST_ID
    assert is_target.any(axis=1).all()
    assert not (is_target & ~is_text).any()
    assert (ids[~is_real] == SPECIAL["pad"]).all() and (ids[:, 0] == SPECIAL["cls"]).all()
    assert ((ids == SPECIAL["sep"]).sum(axis=1) == sample.settings.special_tokens - 1).all()
    assert not np.isin(features["input_ids"][is_target], [0, 1, 3, 5]).any()
    starts = sample.breaks[ids[is_text] - sample.first_id] > 0
    assert (features["token_boundary"][is_text] == starts).all()
    for row, position in zip(*np.nonzero(is_text & (features["token_boundary"] == 0)), strict=True):
        size = sample.word_size[ids[row, position] - sample.first_id]
        if is_text[row, position - 1] and size <= flags["max_predictions_per_seq"]:
            assert is_target[row, position] == is_target[row, position - 1]


@seeded
@given(st.lists(st.integers(1, 4), min_size=2, max_size=300), st.integers(20, 70))
def test_a_long_sentence_loses_no_text_and_is_cut_between_words(sentence, length):
    sample = Sample([[sentence]], max_seq_length=length, short_seq_prob=0)
    parts = [part for parts in sample.examples() for part in parts]
    assert sorted(itertools.chain(*parts)) == list(range(sum(sentence)))
    assert all(sample.breaks[part[0]] for part in parts)


@seeded
@given(texts, choices)
def test_without_a_sentence_task_each_token_is_in_one_example(text, flags):
    sample = Sample(text, sentence_order=False, **flags)
    assert "next_sentence_labels" not in sample.features()
    parts = [part for (part,) in sample.examples()]
    assert all(map(sample.is_a_run_of_one_document, parts))
    assert sorted(itertools.chain(*parts)) == list(range(len(sample.breaks)))


@seeded
@given(texts, choices, st.booleans(), st.sampled_from([(2**16, "<u2"), (2**16 + 1, "<u4")]))
def test_dynamic_records_hold_each_token_once_with_true_cuts(text, flags, paired, vocabulary):
    text = [sentences for sentences in text if sum(map(len, sentences)) > 1] or [[[1, 1]]]
    sample = Sample(text, vocabulary[0], masking="dynamic", sentence_order=paired, **flags)
    limit, rows, stored = sample.settings.max_text_tokens, sample.rows, []
    for start, size in zip(rows.payload_starts, rows.headers["size"], strict=True):
        cuts, ids, starts = parse_dynamic(rows.data[start : start + size].tobytes(), vocabulary[1])
        tokens = [token - sample.first_id for token in ids]
        breaks = sample.breaks[tokens]
        stored += tokens
        assert sample.is_a_run_of_one_document(tokens)
        assert starts == (breaks > 0).tolist()
        assert len(ids) <= (2 * limit if paired else limit)
        assert bool(cuts) == paired and cuts == sorted(set(cuts) & set(range(1, len(ids))))
        if paired and SENTENCE in breaks[1:]:
            assert cuts == (np.flatnonzero(breaks[1:] == SENTENCE) + 1).tolist()
        elif breaks[1:].any():
            assert breaks[cuts].all()
    assert sorted(stored) == list(range(len(sample.breaks)))


def one_piece_words(**flags):
    flags = {"max_seq_length": 103, "short_seq_prob": 0, **flags}
    return Sample([[[1] * 100]] * 3000, 400_000, **flags)


@pytest.mark.parametrize(("favor", "chances"), [(True, [6, 3, 2]), (False, [2, 3, 6])])
def test_span_lengths_have_the_published_chances(favor, chances):
    # With a budget of 3, three targets in a row show that the first span drawn had three words.
    flags = {"sentence_order": False, "max_seq_length": 102, "max_predictions_per_seq": 3}
    positions = one_piece_words(favor_shorter_ngram=favor, **flags).features()[
        "masked_lm_positions"
    ]
    in_a_row = (np.diff(positions) == 1).sum(axis=1)
    one, two, three = np.array(chances) / 11
    assert (in_a_row == 2).mean() == pytest.approx(three, abs=0.03)
    assert (in_a_row == 0).mean() == pytest.approx(one * one, abs=0.03)
    assert (in_a_row == 1).mean() == pytest.approx(two + one * (1 - one), abs=0.03)


def test_a_span_stops_at_the_end_of_its_segment():
    features = one_piece_words(max_predictions_per_seq=3, favor_shorter_ngram=False).features()
    first_sep = (features["input_ids"] == SPECIAL["sep"]).argmax(axis=1)
    is_target, rows = target_flags(features), np.arange(len(first_sep))
    before, after = is_target[rows, first_sep - 1], is_target[rows, first_sep + 1]
    assert before.sum() > 50 and (before & after).sum() < 0.1 * before.sum()


def test_permutation_adds_as_many_targets_again_and_only_moves_them():
    sample = one_piece_words(do_permutation=True, max_predictions_per_seq=15)
    features = sample.features()
    assert features["masked_lm_weights"].shape[1] == 30 and features["masked_lm_weights"].all()
    shown = np.take_along_axis(features["input_ids"], features["masked_lm_positions"], axis=1)
    true = features["masked_lm_ids"]
    assert (shown == SPECIAL["mask"]).mean() == pytest.approx(0.4, abs=0.01)
    moved = (shown[:, :, None] == true[:, None, :]).any(axis=2) & (shown != true)
    # A random order of 15 leaves one in its place on average.
    assert moved.sum(axis=1).mean() == pytest.approx(14, abs=0.1)


def test_pieces_are_masked_alone_without_whole_word_masking():
    sample = Sample([[[2] * 30]] * 100, max_seq_length=64, ngram=1, do_whole_word_mask=False)
    features = sample.features()
    is_target = target_flags(features)
    continues = is_target[:, 1:] & (features["token_boundary"][:, 1:] == 0)
    assert is_target[:, :-1][continues].mean() < 0.3


def test_a_probability_of_zero_gives_no_targets():
    sample = one_piece_words()
    sample.settings = dataclasses.replace(sample.settings, masked_lm_prob=0)
    assert not sample.features()["masked_lm_weights"].any()

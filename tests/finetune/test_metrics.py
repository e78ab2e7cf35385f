import random

import numpy as np
import pytest
import scipy.special
import scipy.stats
import seqeval.metrics
import sklearn.metrics

from albert_tpu.finetune import metrics

pytestmark = pytest.mark.filterwarnings("ignore")


def test_classification_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    cases = [(2, [0, 0], [0, 0]), (2, [0, 1], [1, 1]), (2, [1], [0]), (4, [0, 1, 1], [0, 3, 1])]
    for labels in (2, 2, 3, 7):
        true = rng.integers(labels, size=300)
        cases.append((labels, true, np.where(rng.random(300) < 0.5, true, rng.permutation(true))))
    for labels, true, predicted in cases:
        confusion = metrics.confusion_matrix(true, predicted, labels)
        expected = sklearn.metrics.confusion_matrix(true, predicted, labels=range(labels))
        np.testing.assert_array_equal(confusion, expected)
        assert [
            metrics.accuracy(confusion),
            metrics.matthews_correlation(confusion),
            metrics.macro_f1(confusion),
            metrics.f1(confusion, 1),
        ] == pytest.approx(
            [
                sklearn.metrics.accuracy_score(true, predicted),
                sklearn.metrics.matthews_corrcoef(true, predicted),
                sklearn.metrics.f1_score(true, predicted, average="macro"),
                sklearn.metrics.f1_score(true, predicted, labels=[1], average=None)[0],
            ]
        )


def test_matthews_correlation_does_not_overflow():
    assert metrics.matthews_correlation(np.array([[3, 1], [1, 3]]) * 10**6) == pytest.approx(0.5)


def test_regression_scores_equal_scipys_with_ties():
    rng = np.random.default_rng(0)
    true = rng.integers(6, size=200)
    predicted = (true + rng.normal(size=200)).round(1).astype(np.float32)
    assert metrics.pearson(true, predicted) == pytest.approx(
        scipy.stats.pearsonr(true, predicted)[0]
    )
    assert metrics.spearman(true, -predicted) == pytest.approx(
        scipy.stats.spearmanr(true, -predicted)[0]
    )
    assert metrics.mean_squared_error(true, predicted) == pytest.approx(
        sklearn.metrics.mean_squared_error(true, predicted)
    )


@pytest.mark.parametrize("correlation", [metrics.pearson, metrics.spearman])
def test_an_undefined_correlation_is_zero(correlation):
    for true, predicted in [([1, 2, 4], [0.1] * 3), ([1], [2]), ([], []), ([1, 2], [np.nan] * 2)]:
        assert correlation(true, predicted) == 0


def test_probabilities_survive_large_logits():
    logits = np.array([[1000, 999, -1000], [0, 1, 2]], np.float32)
    expected = scipy.special.softmax(logits.astype(float), -1)
    np.testing.assert_allclose(metrics.probabilities(logits), expected)


@pytest.mark.parametrize("places", ["BI", "I", "IE", "BIES"])
@pytest.mark.parametrize("kinds", [["-PER", "-WORK-OF-ART"], [""]])
def test_entity_scores_equal_seqevals_on_any_order_of_tags(places, kinds):
    rng = random.Random(0)
    tags = ["O", *(place + kind for place in places for kind in kinds)]
    true = [rng.choices(tags, k=rng.randint(1, 9)) for _ in range(150)]
    noisy = [[tag if rng.random() < 0.8 else rng.choice(tags) for tag in each] for each in true]
    for predicted in (noisy, [["O"] * len(each) for each in true]):
        assert metrics.entity_scores(true, predicted) == pytest.approx(
            {
                "entity_precision": seqeval.metrics.precision_score(true, predicted),
                "entity_recall": seqeval.metrics.recall_score(true, predicted),
                "entity_f1": seqeval.metrics.f1_score(true, predicted),
            }
        )


def test_parts_of_speech_are_not_entities():
    assert metrics.marks_entities(["O", "B-LOC", "U-PER"])
    assert not metrics.marks_entities(["INTJ", "SYM"])
    assert not metrics.marks_entities(["O"])


@pytest.mark.parametrize("tags", ["B-LOC M-LOC E-LOC O S-PER", "B_LOC I_LOC I_LOC O B_PER"])
def test_other_spellings_of_entity_tags(tags):
    true = tags.split()
    assert metrics.marks_entities(true)
    scores = metrics.entity_scores([true], [[*true[:4], "O"]])
    assert (scores["entity_precision"], scores["entity_recall"]) == (1, 0.5)

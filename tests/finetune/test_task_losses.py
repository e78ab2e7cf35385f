"""The heads' losses against NumPy, and the batches that feed them."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

from albert_tpu.errors import GuardStop
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.input import TrainingExamples
from albert_tpu.finetune.scoring import ScoredExamples
from albert_tpu.finetune.sequences import NO_LABEL, Encoded
from albert_tpu.finetune.task import TuningTask
from albert_tpu.runtime import tf
from tests.numpy_albert import NumpyAlbert
from tests.small_model import as_tensors, random_weights, small_config

CONFIG = small_config()
SEQUENCES = [[2, 7, 3, 8, 9, 10, 3], [2, 11, 12, 3, 13, 14, 15, 16, 17, 3]] * 2
FIRST_LENGTHS = [3, 4] * 2
SPANS = {
    "start_positions": [4, 0, 3, 5],
    "end_positions": [5, 0, 3, 8],
    "is_impossible": [0, 1, 0, 0],
}
TAGS = [NO_LABEL if piece < 5 else piece % 3 for ids in SEQUENCES for piece in ids]


def pooled_logits(w, vectors):
    pooled = np.tanh(vectors[0] @ w["bert/pooler/dense/kernel"] + w["bert/pooler/dense/bias"])
    return w["output_weights"] @ pooled + w["output_bias"]


def classification(w, rows):
    return [-log_softmax(pooled_logits(w, row))[n % 3] for n, row in enumerate(rows)]


def regression(w, rows):
    return [(pooled_logits(w, row)[0] - n % 3) ** 2 for n, row in enumerate(rows)]


def choice(w, rows):
    return [-log_softmax([pooled_logits(w, row)[0] for row in rows])[2]]


def tagging(w, rows):
    logits = np.concatenate(rows) @ w["output_weights"].T + w["output_bias"]
    return [-log_softmax(row)[tag] for row, tag in zip(logits, TAGS, strict=True) if tag >= 0]


def span(w, rows):
    for row, start, end, _ in zip(rows, *SPANS.values(), strict=True):
        chances = log_softmax(row @ w["cls/squad/output_weights"].T + w["cls/squad/output_bias"], 0)
        yield -(chances[start, 0] + chances[end, 1]) / 2


def span_beam(w, rows):
    def dense(scope, x):
        return x @ w[f"{scope}/kernel"] + w.get(f"{scope}/bias", 0)

    for row, first, start, end, impossible in zip(
        rows, FIRST_LENGTHS, *SPANS.values(), strict=True
    ):
        barred = np.full(len(row), -np.inf)
        barred[[0, *range(first, len(row) - 1)]] = 0
        starts = dense("start_logits/dense", row)[:, 0] + barred
        paired = np.hstack([row, np.tile(row[start], (len(row), 1))])
        hidden = np.tanh(dense("end_logits/dense_0", paired))
        hidden = (hidden - hidden.mean(1, keepdims=True)) / hidden.std(1, keepdims=True)
        hidden = hidden * w["end_logits/LayerNorm/gamma"] + w["end_logits/LayerNorm/beta"]
        ends = dense("end_logits/dense_1", hidden)[:, 0] + barred
        summary = np.tanh(dense("answer_class/dense_0", np.hstack([softmax(starts) @ row, row[0]])))
        null = expit(dense("answer_class/dense_1", summary)[0])
        null_loss = -np.log(null if impossible else 1 - null)
        yield (null_loss - log_softmax(starts)[start] - log_softmax(ends)[end]) / 2


def split_of(sequences, first_lengths, targets, choices=1):
    sizes = [np.reshape(each, (-1, choices)) for each in (list(map(len, sequences)), first_lengths)]
    targets = {name: np.array(values) for name, values in targets.items()}
    encoded = Encoded(*map(np.int32, (np.concatenate(sequences), *sizes)), targets)
    return SimpleNamespace(
        encoded=encoded, has_labels=bool(targets), best_by="", scoring_rules="", describe=str
    )


def head_and_weights(kind):
    labels = ("a", "b", "c") if kind in ("classification", "tagging") else ()
    head, rng = Head(kind=kind, max_seq_length=16, labels=labels), np.random.default_rng(1)
    own = {name: rng.normal(0, 0.3, shape) for name, shape in head.own_shapes(CONFIG).items()}
    return head, random_weights(CONFIG) | {name: np.float32(array) for name, array in own.items()}


KINDS = [classification, regression, choice, tagging, span, span_beam]


@pytest.mark.parametrize("skip_padding", [False, True])
@pytest.mark.parametrize("expected", KINDS)
def test_the_loss_equals_numpy(expected, skip_padding):
    kind = expected.__name__
    head, weights = head_and_weights(kind)
    label_ids = {"choice": [2], "tagging": TAGS}.get(kind, [0, 1, 2, 0])
    targets = SPANS if kind.startswith("span") else {"label_ids": label_ids}
    split = split_of(SEQUENCES, FIRST_LENGTHS, targets, choices=4 if kind == "choice" else 1)

    model, rows = NumpyAlbert(CONFIG, weights), []
    for ids, first in zip(SEQUENCES, FIRST_LENGTHS, strict=True):
        segments = (np.arange(len(ids)) >= first).astype(int)
        rows.append(model.encode(np.array([ids]), segments[None], np.ones((1, len(ids))))[0])
    [batch] = ScoredExamples(split, head, batch_size=8, replicas=1).batches((0, 1))
    task = TuningTask(config=CONFIG, head=head, skip_padding=skip_padding)
    total, weight = task.measure(as_tensors(weights), batch, tf.float32, None)["task_loss"]
    assert float(total / weight) == pytest.approx(np.mean(list(expected(weights, rows))), abs=1e-5)


@pytest.mark.parametrize("kind", [each.__name__ for each in KINDS])
def test_no_head_predicts_from_values_that_are_not_finite(kind):
    def evaluate(arrays, batches, *_):
        [batch] = batches((0, 1))
        task = TuningTask(config=CONFIG, head=head)
        return task.report(as_tensors(arrays), batch, tf.float32).numpy()

    head, weights = head_and_weights(kind)
    unlabelled = split_of(SEQUENCES, FIRST_LENGTHS, {}, choices=4 if kind == "choice" else 1)
    data = ScoredExamples(unlabelled, head, batch_size=8, replicas=1)
    engine = SimpleNamespace(evaluate=evaluate)
    assert data.run(engine, weights)[1] == {"loss": 0}
    with pytest.raises(GuardStop, match="not finite"):
        data.run(
            engine, weights | {name: weights[name] * np.nan for name in head.own_shapes(CONFIG)}
        )


def test_each_epoch_has_every_example_once_wherever_it_starts_and_however_it_is_shared():
    split = split_of([[2, n, 3] for n in range(10)], [3] * 10, {"label_ids": np.zeros(10)})
    data = TrainingExamples(split, Head(kind="regression", max_seq_length=8), batch_size=4, seed=1)

    def numbers(cursor, shard, count):
        batches = data.batches_from(cursor)(shard)
        return np.array([batch["input_ids"][:, 0, 1] for batch in batches.take(count)])

    whole = numbers(0, (0, 1), 5)
    first, second = whole.reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert (numbers(8, (1, 2), 3) == whole[2:, 2:]).all()
    assert data.describe(9, 4) == f"4 examples, starting with {', '.join(map(str, whole[2, 1:]))}"

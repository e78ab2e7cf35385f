import dataclasses
import json
import random
import string

import numpy as np
import pytest

from albert_tpu.errors import Refused
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.problem import Context
from albert_tpu.finetune.sequences import NO_LABEL
from albert_tpu.finetune.settings import Phases
from albert_tpu.finetune.squad import metrics, windows
from albert_tpu.finetune.squad.reading import Question, read_squad
from albert_tpu.finetune.squad.settings import SpanSettings
from albert_tpu.finetune.squad.split import SpanSplit, squad_problem
from albert_tpu.text import load_tokenizer
from tests.many_scripts import tokenizer_named
from tests.support import shared

# With a question of one piece, a window of 10 holds 6 of its letters, from position 3.
PASSAGE = "A b  C d É f g h i j k"
ANSWERED = Question("one", "z", PASSAGE, "file.json", ("É f",), (9, 12))
IMPOSSIBLE = Question("none", "z", PASSAGE, "file.json", is_impossible=True)


@pytest.fixture(scope="module")
def real_questions():
    return read_squad(str(shared("data/squad/dev-v2.0.json")), for_training=False)[::15]


@pytest.fixture
def split_of(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces))
    tokenizer = load_tokenizer(tmp_path / "vocab.txt")

    def split_of(*questions, kind="span", for_training=False, **flags):
        settings = SpanSettings(**{"doc_stride": 3, "max_query_length": 2} | flags)
        head = Head(kind=kind, max_seq_length=10)
        split = SpanSplit(questions, head, tokenizer, settings, for_training=for_training)
        rows = np.split(split.encoded.ids, np.cumsum(split.encoded.lengths)[:-1])
        split.shown = [tokenizer.decode(row) for row in rows]
        return split

    return split_of


def logits(rows, starts, ends):
    """Each of `starts` and `ends` gives the logits that are not -9, by window and position."""
    outputs = {name: np.full((rows, 12), -9.0) for name in ("start_logits", "end_logits")}
    for array, given in zip(outputs.values(), (starts, ends), strict=True):
        array[:, 10:] = 99
        for place, logit in given.items():
            array[place] = logit
    return outputs


def written(split, outputs, folder):
    paths = split.write_predictions(outputs, str(folder))
    return [json.loads((folder / path).read_text(encoding="utf-8")) for path in paths]


def test_windows_overlap_and_point_at_the_answer(split_of):
    split = split_of(ANSWERED, IMPOSSIBLE, version_2_with_negative=True)
    parts = ["a b c d e f", "d e f g h i", "g h i j k"]
    assert split.shown == [f"[CLS] z [SEP] {part} [SEP]" for part in parts] * 2
    assert split.encoded.first_lengths.tolist() == [[3]] * 6
    assert {name: values.tolist() for name, values in split.encoded.targets.items()} == {
        "start_positions": [7, 4, 0, 0, 0, 0],
        "end_positions": [8, 5, 0, 0, 0, 0],
        "is_impossible": [0, 0, 1, 1, 1, 1],
    }
    assert [split.describe(row) for row in (2, 3)] == [
        "file.json, question 'one'",
        "file.json, question 'none'",
    ]


def test_a_long_stride_skips_nothing_and_losses_are_told(split_of, caplog):
    split = split_of(dataclasses.replace(ANSWERED, text="x y z"), doc_stride=128)
    parts = ["a b c d e", "f g h i j", "k"]
    assert split.shown == [f"[CLS] x y [SEP] {part} [SEP]" for part in parts]
    assert "Only the first 2 pieces" in caplog.text and "No window holds" in caplog.text
    assert split.encoded.targets["is_impossible"].tolist() == [NO_LABEL] * 3


def test_windows_of_any_length_hold_the_answer_by_default(split_of, caplog):
    asked = dataclasses.replace(ANSWERED, text="x y")
    split = split_of(asked, doc_stride=None, max_query_length=None)
    parts = ["a b c d e", "d e f g h", "g h i j k"]
    assert split.shown == [f"[CLS] x y [SEP] {part} [SEP]" for part in parts]
    assert (split.encoded.targets["start_positions"].tolist(), caplog.text) == ([0, 5, 0], "")


def test_the_best_valid_span_is_given_when_the_likeliest_make_none(split_of, tmp_path):
    outputs = logits(3, {(0, 1): 9, (0, 4): 2}, {(0, 1): 9, (0, 5): 2})
    assert written(split_of(ANSWERED, n_best_size=1), outputs, tmp_path)[0] == {"one": "b  C"}


def test_a_length_without_room_is_refused(split_of):
    with pytest.raises(Refused, match=r"--max_seq_length=10 .* --max_query_length=7"):
        split_of(ANSWERED, max_query_length=7)


def test_too_many_windows_are_refused_before_they_are_made(split_of, monkeypatch):
    monkeypatch.setattr(windows, "MAX_PIECES", 29)
    with pytest.raises(Refused, match="--doc_stride from 3"):
        split_of(ANSWERED)


def test_version_1_leaves_impossible_questions_out_aloud(split_of, caplog):
    assert split_of(ANSWERED, IMPOSSIBLE, for_training=True).questions == [ANSWERED]
    assert "Left out of training" in caplog.text
    outputs = logits(6, {(0, 7): 1}, {(0, 8): 1})
    assert split_of(ANSWERED, IMPOSSIBLE).score(outputs).scores == {"exact_match": 100, "f1": 100}
    with pytest.raises(Refused, match="run_squad_v2"):
        split_of(IMPOSSIBLE, for_training=True)


def test_questions_without_labels_are_answered_in_order(split_of, tmp_path):
    questions = [Question("z", "z", PASSAGE, "f"), Question("a", "", " ", "f")]
    split = split_of(*questions)
    assert not split.has_labels and not split.encoded.targets
    split.write_table(logits(4, {(0, 3): 1}, {(0, 5): 1}), str(tmp_path / "answers.json"))
    answers = json.loads((tmp_path / "answers.json").read_text())
    assert list(answers.items()) == [("z", "A b  C"), ("a", "")]
    mixed = split_of(questions[1], ANSWERED).encoded.targets["start_positions"]
    assert mixed.tolist() == [NO_LABEL, 7, 4, 0]


def test_candidates_follow_the_originals_rules(split_of, tmp_path):
    # The question, and f in the window where it has no right context, are no starts.
    starts = {(0, 1): 9, (0, 8): 8, (0, 4): 2, (1, 5): 1}
    # [SEP], and f five pieces after b, are no ends.
    ends = {(0, 9): 9, (0, 8): 8, (0, 5): 2, (1, 6): 1}
    split = split_of(ANSWERED, max_answer_length=4, n_best_size=3)
    answers, n_best = written(split, logits(3, starts, ends), tmp_path)
    first, second = n_best["one"][:2]
    assert answers == {"one": "b  C"} and (first["text"], second["text"]) == ("b  C", "f g")
    assert first["probability"] / second["probability"] == pytest.approx(np.e**2)
    assert (second["start_logit"], second["end_log_prob"]) == (1, 1)


@pytest.mark.parametrize(("threshold", "answer"), [(None, ""), (1.0, "É f")])
def test_berts_null_rule_scores_what_is_written(split_of, tmp_path, threshold, answer):
    at_cls = {(0, 0): 4, (1, 0): 2.5, (2, 0): 3}
    outputs = logits(3, at_cls | {(0, 7): 2}, at_cls | {(0, 8): 2})
    flags = {"version_2_with_negative": True, "null_score_diff_threshold": threshold}
    split = split_of(ANSWERED, **flags)
    answers, n_best, odds = written(split, outputs, tmp_path)
    assert (answers, odds) == ({"one": answer}, {"one": 1})
    assert [each["text"] for each in n_best["one"][:2]] == ["", "É f"]
    scores = split.score(outputs).scores
    assert (scores["f1"], scores["tuned_f1"]) == (100 * bool(answer), 100)
    assert scores["null_score_diff_threshold"] == (threshold or 0)


def test_a_beam_pairs_each_start_with_its_own_ends(split_of, tmp_path):
    outputs = {
        "start_top_index": np.array([[7, 4], [0, 0], [0, 0]] * 2),
        "start_top_log_probs": np.array([[-1.0, -2.0]] * 6),
        "end_top_index": np.array([[[5, 8], [5, 3]]] * 6),
        "end_top_log_probs": np.array([[[-0.1, -3.0], [-2.5, -4.0]]] * 6),
        "cls_logits": np.array([3.0, -2.0, 1.0, 0.0, 4.0, 5.0]),
    }
    split = split_of(ANSWERED, IMPOSSIBLE, kind="span_beam")
    answers, n_best, odds = written(split, outputs, tmp_path)
    assert (answers, odds) == ({"one": "É f", "none": ""}, {"one": -2, "none": 0})
    assert [each["text"] for each in n_best["one"]] == ["É f", "b  C"]
    assert split.score(outputs).scores["exact"] == 100


@pytest.mark.slow
@pytest.mark.parametrize("name", ["own", "foreign", "albert", "bert"])
def test_outputs_that_hit_the_targets_give_the_gold_answers(real_questions, name):
    settings = SpanSettings(version_2_with_negative=True, max_answer_length=200, n_best_size=2)
    head = Head(kind="span", max_seq_length=384)
    split = SpanSplit(real_questions, head, tokenizer_named(name), settings, for_training=False)
    outputs = {
        f"{side}_logits": np.eye(384)[split.encoded.targets[f"{side}_positions"]]
        for side in ("start", "end")
    }
    assert len(split.encoded) > len(real_questions)
    assert split.score(outputs).scores["exact"] > 99


def official_marks(answer, golds, is_v2):
    """Exact match and F1 as the rules state them, by other means than the product's."""

    def words(text):
        kept = "".join(each for each in text.lower() if each not in string.punctuation)
        spaced, word = "", ""
        for each in kept + " ":
            if each.isalnum():
                word += each
            else:
                spaced, word = spaced + (" " if word in ("a", "an", "the") else word) + each, ""
        return spaced.split()

    def f1(ours, gold):
        if is_v2 and not (ours and gold):
            return float(ours == gold)
        same = sum(min(ours.count(word), gold.count(word)) for word in set(ours))
        return same and 2 / (len(ours) / same + len(gold) / same)

    golds = [words(gold) for gold in golds if words(gold) or not is_v2] or [[]]
    return [100 * (words(answer) in golds), 100 * max(f1(words(answer), gold) for gold in golds)]


@pytest.fixture(scope="module")
def guesses(real_questions):
    rng, pairs = random.Random(0), []
    for question in real_questions:
        start, end = question.span or (0, 9)
        near = question.passage[max(start - rng.randint(0, 9), 0) : end + rng.randint(-3, 9)]
        gold = f"The {question.passage[start:end].upper()}!"
        pairs.append((question, rng.choice([near, near, gold, f"{near} {near}", "", "the"])))
    only_article = dataclasses.replace(ANSWERED, answers=("The",))
    return [*pairs, (only_article, "a"), (only_article, "b"), (ANSWERED, "É—the—f")]


def test_scores_follow_the_official_rules(guesses):
    answerable = [pair for pair in guesses if pair[0].answers]
    impossible = [pair for pair in guesses if not pair[0].answers]

    def means(pairs, is_v2):
        return np.mean([official_marks(text, each.answers, is_v2) for each, text in pairs], axis=0)

    expected = dict(zip(("exact_match", "f1"), means(answerable, False), strict=True))
    assert metrics.scores_v1(*zip(*answerable, strict=True)) == pytest.approx(expected)
    expected = {}
    for prefix, pairs in (("", guesses), ("HasAns_", answerable), ("NoAns_", impossible)):
        exact, f1 = means(pairs, True)
        expected |= {f"{prefix}exact": exact, f"{prefix}f1": f1, f"{prefix}total": len(pairs)}
    assert metrics.scores_v2(*zip(*guesses, strict=True)) == pytest.approx(expected)


def test_the_tuned_threshold_is_the_best_and_gives_its_scores(guesses):
    questions, spans = zip(*guesses, strict=True)
    rng = random.Random(0)
    odds = [rng.randint(0, 5) + 2.0 * question.is_impossible for question in questions]

    def at(threshold):
        answers = [span * (odd <= threshold) for span, odd in zip(spans, odds, strict=True)]
        return metrics.scores_v2(questions, answers)

    tuned = metrics.tuned_scores(questions, spans, odds)
    assert tuned["tuned_f1"] == pytest.approx(max(at(each)["f1"] for each in range(-1, 8)))
    reached = at(tuned["tuned_threshold"])
    assert (tuned["tuned_f1"], tuned["tuned_exact"]) == pytest.approx(
        (reached["f1"], reached["exact"])
    )


MEETING = "会议明天在市图书馆举行。"


def problem_of(tmp_path, entries, own_head=None, **flags):
    """What run_squad_v1 makes of a file that it trains on and scores. A character is a piece."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *MEETING, *string.ascii_lowercase]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces), "utf-8")
    paragraphs = [
        {"context": passage, "qas": [{"id": number, "question": "z", "answers": answers}]}
        for number, (passage, answers) in enumerate(entries)
    ]
    (path := tmp_path / "squad.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    phases = Phases(do_train=True, do_predict=True)
    context = Context(phases, load_tokenizer(tmp_path / "vocab.txt"), 64, own_head, bool(own_head))
    given = {"train_file": str(path), "predict_file": str(path)} | flags
    return squad_problem(given, own_head.kind if own_head else "span", context)


def test_a_run_keeps_its_beam_and_windows_unless_they_are_given_again(tmp_path):
    own = Head(kind="span_beam", max_seq_length=64, beam=(2, 3), reading={"doc_stride": 7})
    head = problem_of(tmp_path, [("a b", [{"text": "b"}])], own, end_n_top=4).head
    assert (head.beam, head.reading["doc_stride"]) == ((2, 4), 7)


def pointing_at(first, last, rows=1):
    return {"start_logits": np.eye(64)[[first] * rows], "end_logits": np.eye(64)[[last] * rows]}


@pytest.mark.parametrize(
    ("first", "last", "answer", "exact", "f1"),
    [(6, 8, "图书馆", 0, 85.71), (5, 9, "市图书馆。", 100, 100)],
)
def test_a_language_without_spaces_is_also_scored_by_characters(
    tmp_path, first, last, answer, exact, f1
):
    question = Question("0", "z", MEETING, "f", ("市图书馆",), (5, 9))
    scores = metrics.scores_v1([question], [answer]) | metrics.character_scores(
        [question], [answer]
    )
    expected = {"exact_match": 0, "f1": 0, "char_exact": exact, "char_f1": f1}
    assert scores == pytest.approx(expected, abs=0.005)

    # A prediction is a slice of its passage, so here the full stop follows the answer.
    problem = problem_of(
        tmp_path, [("会议明天在市图书馆。", [{"text": "市图书馆", "answer_start": 5}])]
    )
    outputs = pointing_at(3 + first, 3 + last)
    assert written(problem.evaluation, outputs, tmp_path)[0] == {"0": answer}
    assert problem.evaluation.best_by == "char_f1"
    assert problem.evaluation.score(outputs).scores == scores


def test_numbers_stay_whole_among_characters_and_english_keeps_the_official_score(tmp_path):
    year = Question("0", "z", "", "f", ("１９３２年",))
    assert metrics.character_scores([year], ["1932 年"])["char_exact"] == 100
    assert metrics.character_scores([year], ["1923年"])["char_f1"] == 50
    english = problem_of(tmp_path, [("a b", [{"text": "b", "answer_start": 2}])])
    assert english.evaluation.best_by == "f1"


def test_questions_without_an_answer_are_learned_unless_a_flag_says_not(tmp_path):
    entries = [(MEETING, [{"text": "市图书馆", "answer_start": 5}]), (MEETING, [])]
    problem = problem_of(tmp_path, entries)
    assert problem.training.encoded.targets["is_impossible"].tolist() == [0, 1]
    outputs = pointing_at(9, 11, rows=2)
    outputs["start_logits"][1, 0] = 0.5
    scores = problem.evaluation.score(outputs).scores
    assert (scores["f1"], scores["char_f1"]) == pytest.approx((0, 600 / 7 / 2))
    assert scores["tuned_char_f1"] == pytest.approx((600 / 7 + 100) / 2)
    assert len(problem_of(tmp_path, entries, version_2_with_negative=False).training.encoded) == 1


def test_answers_as_long_as_those_of_training_can_be_given(tmp_path):
    entries = [(MEETING * 4, [{"text": MEETING * 3, "answer_start": 0}])]
    outputs = pointing_at(3, 38)
    assert problem_of(tmp_path, entries).evaluation.score(outputs).scores["char_exact"] == 100
    limited = problem_of(tmp_path, entries, max_answer_length=30)
    assert limited.evaluation.score(outputs).scores["char_exact"] == 0

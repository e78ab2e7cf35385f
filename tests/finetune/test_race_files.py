import json

import numpy as np
import pytest

from albert_tpu.errors import Refused
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.race.questions import read_questions, read_race
from albert_tpu.finetune.race.split import ChoiceSplit
from tests.finetune.task_files import LETTER_TOKENIZER, save, shown

ARTICLE = {
    "id": "high1.txt",
    "article": "abcdefgh",
    "questions": ["_ q _", "why"],
    "options": [["a", "b", "c", "d"], ["e", "f", "g", "hijk"]],
    "answers": ["B", "D"],
}
HEAD = Head(kind="choice", max_seq_length=12)


def test_levels_are_read_from_one_file_or_from_many(tmp_path):
    save(tmp_path / "RACE/dev/middle/all.txt", f"{json.dumps(ARTICLE | {'id': 'm'})}\n" * 2)
    for name in "12":
        save(tmp_path / f"RACE/dev/high/{name}.txt", json.dumps(ARTICLE | {"id": name}))
    assert [each.id for each in read_race(str(tmp_path), "dev")] == list("mmmm1122")
    assert len(read_race(str(tmp_path), "dev", ["high"])) == 4
    with pytest.raises(Refused, match=r"test/middle/all\.txt"):
        read_race(str(tmp_path), "test")


def test_sequences_scores_and_answers(tmp_path):
    questions = read_questions(save(tmp_path / "all.txt", json.dumps(ARTICLE)))
    split = ChoiceSplit(questions, HEAD, LETTER_TOKENIZER, max_qa_length=4)
    assert split.encoded.lengths.shape == (2, 4)
    assert [shown(split.encoded)[at] for at in (1, 4, 7)] == [
        "[CLS] abcdef [SEP]|b q b [SEP]",
        "[CLS] abcde [SEP]|why e [SEP]",
        "[CLS] abcde [SEP]|hijk [SEP]",
    ]
    outputs = {"logits": np.log([[1, 7, 1, 1], [5, 1, 1, 3]])}
    assert split.score(outputs).scores == {"eval_accuracy": 0.5}
    split.write_predictions(outputs, str(tmp_path))
    assert (tmp_path / "predictions.tsv").read_text().splitlines()[1:] == [
        "high1.txt\t1\t_ q _\tB\tB\tb\t0.7",
        "high1.txt\t2\twhy\tD\tA\te\t0.5",
    ]


def test_questions_without_answers_can_be_predicted(tmp_path):
    questions = read_questions(save(tmp_path / "new", json.dumps(ARTICLE | {"answers": None})))
    split = ChoiceSplit(questions, HEAD, LETTER_TOKENIZER, max_qa_length=128)
    assert not split.has_labels and not split.encoded.targets


@pytest.mark.parametrize(
    "change",
    [{"article": 1}, {"questions": "why"}, {"options": [["a"], ["b"]]}, {"answers": ["A", "E"]}],
)
def test_a_bad_article_is_cited(tmp_path, change):
    path = save(tmp_path / "all.txt", f"{json.dumps(ARTICLE)}\n{json.dumps(ARTICLE | change)}\n")
    with pytest.raises(Refused, match=f"line 2, .*'{next(iter(change))}'"):
        read_questions(path)

import collections
import random

from albert_tpu.finetune.tables import hold_out
from albert_tpu.finetune.tagging.conll import Sentence
from albert_tpu.finetune.texts.rows import Row


def rows_of(counts):
    return [
        Row("", f"{label} {at}", None, label, "") for label in counts for at in range(counts[label])
    ]


def test_each_label_gives_its_share_whatever_the_order():
    rows = rows_of({"a": 500, "b": 80, "c": 20, "lone": 1})
    training, held = hold_out(rows, 0.1, by_label=True)
    assert collections.Counter(row.label for row in held) == {"a": 50, "b": 8, "c": 2}
    assert training == [row for row in rows if row not in held]
    random.Random(0).shuffle(rows)
    assert sorted(hold_out(rows, 0.1, by_label=True)[1]) == sorted(held)


def test_many_rare_labels_together_give_the_share():
    _, held = hold_out(rows_of({str(label): 3 for label in range(100)}), 0.1, by_label=True)
    assert len(held) == 30


def test_repeats_stay_on_one_side():
    words = [(word, str(at)) for word in ("film", "Film") for at in range(50)]
    training, held = hold_out([Sentence(each, None, "") for each in words], 0.2, by_label=False)
    assert len(held) == 20
    assert not {each.words[1] for each in training} & {each.words[1] for each in held}


def test_a_tiny_table_gives_one_row_or_keeps_each_labels_only_text():
    assert len(hold_out(rows_of({"a": 2, "b": 1}), 0.1, by_label=True)[1]) == 1
    rows = rows_of({"a": 1, "b": 1})
    assert hold_out(rows, 0.1, by_label=True) == (rows, [])

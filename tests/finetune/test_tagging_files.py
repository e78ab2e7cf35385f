import numpy as np
import pytest

from albert_tpu.errors import Refused
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.tagging.conll import Sentence, TagChoice, labels_of, read_sentences
from albert_tpu.finetune.tagging.split import TagSplit
from tests.finetune.task_files import LETTER_TOKENIZER, save, shown
from tests.support import shared

CONLL = "-DOCSTART- -X- O\n\nZoë NNP B-PER\nruns VBZ O\n\n\n# # O\n3 CD B-NUM\n"
CONLLU = "# sent_id = 1\n# text = zum 10 000\n" + "".join(
    "\t".join([*row, *"______"][:10]) + "\n"
    for row in [
        ("1-2", "zum", "_", "_", "_"),
        ("1", "zu", "zu", "ADP", "APPR"),
        ("2", "dem", "der", "DET", "ART"),
        ("2.1", "ist", "sein", "AUX", "VAFIN"),
        ("3", "10 000", "10 000", "NUM", "CARD"),
    ]
)


@pytest.fixture
def read(tmp_path):
    def read(content, **flags):
        sentences = read_sentences(save(tmp_path / "tags", content), TagChoice(**flags))
        return [sentence[:2] for sentence in sentences]

    return read


@pytest.mark.parametrize(
    "content",
    [
        CONLL,
        CONLL.replace(" ", "\t").replace("\n", "\r\n").encode("utf-16"),
        "word\ttag\nZoë\tB-PER\nruns\tO\n\t\n#\tO\n3\tB-NUM",
        "# id = 7\n1\tZoë\tB-PER\n2\truns\tO\n\n# from the web\n1\t#\tO\n2\t3\tB-NUM\n",
    ],
    ids=range(4),
)
def test_conll(read, content):
    assert read(content) == [(("Zoë", "runs"), ("B-PER", "O")), (("#", "3"), ("O", "B-NUM"))]


def test_conllu_and_the_choice_of_column(read):
    assert read(CONLLU) == [(("zu", "dem", "10 000"), ("ADP", "DET", "NUM"))]
    assert read(CONLLU, tag_column="XPOS")[0][1] == ("APPR", "ART", "CARD")
    assert read(CONLLU, tag_column="deprel")[0][1] is None
    assert read(CONLL, tag_column="2")[0][1] == ("NNP", "VBZ")
    assert read("1\n2\n\ngo\n", tag_column="2") == [(("1", "2"), None), (("go",), None)]


def test_refusals(read):
    with pytest.raises(Refused, match="line 4, has 2 columns instead of 3"):
        read(CONLL.replace("VBZ ", ""))
    with pytest.raises(Refused, match="only be in '2', '3'"):
        read(CONLL, tag_column="upos")
    for table in ("go;O\nto;O\nOslo;B-LOC", '"go"\t"O"\n"to"\t"O"\n"Oslo"\t"B-LOC"'):
        with pytest.raises(Refused, match="tabs or spaces"):
            read(table)
    with pytest.raises(Refused, match="words first"):
        read("O to\nB-LOC Oslo")
    with pytest.raises(Refused, match="no tags"):
        labels_of([Sentence(("go",), None, "f line 1")])


def test_a_real_treebank_gives_every_word():
    sentences = read_sentences(str(shared("data/tagging/en_atis-ud-dev.conllu")), TagChoice())
    assert (len(sentences), sum(len(each.words) for each in sentences)) == (572, 6644)
    assert sentences[0].tags[:4] == ("PRON", "AUX", "VERB", "DET")


def test_every_word_is_predicted_at_its_first_piece(tmp_path, caplog):
    sentences = [
        Sentence(("ab", "\u200b", "cd", "efghijk"), ("B-X", "I-X", "I-X", "O"), "f line 1"),
        Sentence(("l", "m"), ("B-NEW", "B-X"), "f line 6"),
    ]
    head = Head(kind="tagging", labels=("B-X", "I-X", "O"), max_seq_length=6)
    split = TagSplit(sentences, head, LETTER_TOKENIZER)
    texts = ("ab [UNK]", "cd", "efgh", "l m")
    assert shown(split.encoded) == [f"[CLS] {text} [SEP]|" for text in texts]
    assert split.encoded.targets["label_ids"].tolist() == [
        *(-1, 0, -1, 1, -1),
        *(-1, 1, -1, -1),
        *(-1, 2, -1, -1, -1, -1),
        *(-1, -1, 0, -1),
    ]
    assert [split.describe(at) for at in (2, 3)] == ["f line 1", "f line 6"]
    assert "'B-NEW'" in caplog.text

    outputs = {"predictions": np.array([[2, 0, 2, 1], [2, 1, 2, 2], [0, 2, 0, 0], [1, 2, 0, 1]])}
    scored = split.score(outputs)
    assert split.best_by == "entity_f1"
    assert scored.scores == pytest.approx(
        {"eval_accuracy": 5 / 6, "entity_precision": 1, "entity_recall": 2 / 3, "entity_f1": 0.8}
    )
    assert (scored.labels[3], scored.confusion[3].tolist()) == ("B-NEW", [0, 0, 1, 0])
    split.write_predictions(outputs, str(tmp_path))
    written = (tmp_path / "predictions.conll").read_text("utf-8")
    assert written.endswith("efghijk\tO\tO\n\nl\tB-NEW\tO\nm\tB-X\tB-X\n")


def test_untagged_words_give_a_table(tmp_path):
    head = Head(kind="tagging", labels=("NOUN", "SYM"), max_seq_length=8)
    split = TagSplit([Sentence(("a", "=b"), None, "")], head, LETTER_TOKENIZER)
    assert (split.has_labels, split.best_by) == (False, "eval_accuracy")
    split.write_table({"predictions": np.array([[1, 0, 1, 0, 0]])}, str(tmp_path / "out.tsv"))
    written = (tmp_path / "out.tsv").read_text()
    assert written == "sentence\tword\tprediction\n1\ta\tNOUN\n1\t'=b\tSYM\n"


@pytest.mark.parametrize("separator", [" ", "\t"])
@pytest.mark.parametrize("unseen", "\u200e\u200b\xad\ufeff\xa0\u3000\u2028\x85", ids=ascii)
def test_a_long_sentence_with_an_invisible_word_is_scored_whole(tmp_path, unseen, separator):
    words = [letter + last for last in "ab" for letter in "abcdefghijklmnopqrst"]
    words[2] = unseen
    tags = ["B-LOC" if number in (1, 39) else "O" for number in range(1, 41)]
    lines = [f"{word}{separator}{tag}\n" for word, tag in zip(words, tags, strict=True)]
    sentences = read_sentences(save(tmp_path / "long.conll", "".join(lines)), TagChoice())
    head = Head(kind="tagging", labels=("B-LOC", "O"), max_seq_length=16)
    split = TagSplit(sentences, head, LETTER_TOKENIZER)
    assert split.encoded.lengths.max() <= 16
    assert np.count_nonzero(split.encoded.targets["label_ids"] >= 0) == 40

    only_first = np.ones((len(split.encoded), 16), int)
    only_first[0, 1] = 0
    assert split.score({"predictions": only_first}).scores == pytest.approx(
        {"eval_accuracy": 39 / 40, "entity_precision": 1, "entity_recall": 0.5, "entity_f1": 2 / 3}
    )
    split.write_predictions({"predictions": only_first}, str(tmp_path))
    written = (tmp_path / "predictions.conll").read_text("utf-8").split("\n")[:-1]
    # Reading takes these for a byte order mark and a plain space.
    words[2] = unseen.strip("\ufeff\xa0")
    expected = zip(words, tags, ["B-LOC", *["O"] * 39], strict=True)
    assert [tuple(line.split("\t")) for line in written] == list(expected)


def perfect_scores(sentences):
    head = Head(kind="tagging", labels=labels_of(sentences), max_seq_length=32)
    split = TagSplit(sentences, head, LETTER_TOKENIZER)
    rows = np.split(split.encoded.targets["label_ids"], np.cumsum(split.encoded.lengths)[:-1])
    predictions = np.array([np.pad(row, (0, 32 - len(row))) for row in rows])
    return split.best_by, split.score({"predictions": predictions})


def test_words_that_look_like_comments_or_numbers_are_words(tmp_path):
    path = save(tmp_path / "a", "-DOCSTART- O\n#rain O\nin O\nOslo B-LOC\n\n# O\n1 O")
    sentences = read_sentences(path, TagChoice())
    assert [each.words for each in sentences] == [("#rain", "in", "Oslo"), ("#", "1")]
    best_by, scored = perfect_scores(sentences)
    assert (best_by, scored.scores["entity_f1"]) == ("entity_f1", 1)
    assert scored.confusion.tolist() == [[1, 0], [0, 4]]


def test_parts_of_speech_are_scored_by_accuracy_alone(tmp_path):
    rows = ["1-2 zum _", "1 zu ADP", "2 dem DET", "3 Markt NOUN", "3.1 geht VERB"]
    lines = ["\t".join([n, form, "_", tag, *"______"]) for n, form, tag in map(str.split, rows)]
    path = save(tmp_path / "a", "\n".join(["# text = zum Markt", *lines, ""]))
    [sentence] = read_sentences(path, TagChoice())
    assert sentence[:2] == (("zu", "dem", "Markt"), ("ADP", "DET", "NOUN"))
    best_by, scored = perfect_scores([sentence])
    assert (best_by, scored.scores) == ("eval_accuracy", {"eval_accuracy": 1})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("# weather\nin O\nOslo B-LOC\n\n# O\nup O\n", [("in", "Oslo"), ("#", "up")]),
        ("#a=b O\nin O\n\n#Oslo B-LOC\nup O\n", [("#a=b", "in"), ("#Oslo", "up")]),
        ("# SYM\nup ADP\n\nin ADP\n", [("#", "up"), ("in",)]),
        ("1 O\n\n1 O\n2 O\n\nOslo B-LOC\n", [("1",), ("1", "2"), ("Oslo",)]),
    ],
)
def test_a_tag_tells_a_word_from_a_comment_or_a_count(read, content, words):
    assert [sentence[0] for sentence in read(content)] == words

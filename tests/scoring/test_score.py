import csv
import dataclasses
import json
import statistics

import numpy as np
import openpyxl
import pytest

import albert_tpu
from albert_tpu.errors import Refused
from albert_tpu.model import pseudo_likelihood
from albert_tpu.model.weights import MASKED_LM_BIAS, WORD_EMBEDDINGS
from tests.export.test_text_model import CONFIG, WEIGHTS, save
from tests.numpy_albert import NumpyAlbert
from tests.support import run

TEXTS = ["ab cd", "q", "ef gh, ij", "cd ab", "ab cd", "kl mn op qr"]


@pytest.fixture(scope="module")
def folder(base_vocab, tmp_path_factory):
    return save(tmp_path_factory.mktemp("model"), base_vocab)


@pytest.fixture(scope="module")
def model(folder):
    return albert_tpu.load_model(folder)


@pytest.fixture
def score(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *switches, **flags: run("score", *switches, init_checkpoint=folder, **flags)


def in_numpy(model, text):
    pieces, total = model.tokenizer.encode(text), 0
    for at, piece in enumerate(pieces):
        ids = np.array([[2, *pieces[:at], 4, *pieces[at + 1 :], 3]])
        batch = {"input_ids": ids, "segment_ids": 0 * ids, "example_ids": np.ones_like(ids)}
        batch |= {"masked_lm_positions": np.array([[at + 1]]), "sentence_order_labels": 0}
        batch |= {"masked_lm_ids": np.array([[piece]]), "masked_lm_weights": [[1]]}
        total -= NumpyAlbert(CONFIG, WEIGHTS).measures(batch)["target_losses"].item()
    return total


def write_pairs(path, *rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.tensorflow
def test_a_score_is_the_sum_over_masked_pieces_however_they_are_batched(model, monkeypatch):
    expected = [in_numpy(model, text) for text in TEXTS]
    scores = model.score(iter(TEXTS))
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, expected, rtol=1e-5)
    monkeypatch.setattr(pseudo_likelihood, "_COPIES_PER_BATCH", 3)
    np.testing.assert_allclose(model.score(TEXTS), expected, rtol=1e-5)
    assert model.score([]).shape == (0,)


def test_spare_rows_of_the_embeddings_take_no_probability(model, base_vocab, tmp_path):
    wider = {
        name: np.concatenate([WEIGHTS[name]] * 2) for name in (WORD_EMBEDDINGS, MASKED_LM_BIAS)
    }
    save(tmp_path, base_vocab, WEIGHTS | wider, dataclasses.replace(CONFIG, vocab_size=600))
    [found] = albert_tpu.load_model(tmp_path).score(["ab cd"])
    assert found == pytest.approx(in_numpy(model, "ab cd"), rel=1e-5)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("ab", "list of texts"),
        (["ab", None], r"texts\[1\] is None"),
        (["ab", " "], r"texts\[1\] has no text"),
        (["ab " * 31], r"texts\[0\] has \d+ pieces, and .* takes 30"),
    ],
)
def test_the_function_refuses_what_has_no_true_score(model, texts, message):
    with pytest.raises(Refused, match=message):
        model.score(texts)


def test_sentences_are_printed_in_order_and_unknown_pieces_are_told_of(model, score, tmp_path):
    texts = ["cd ab", "ab 猫 \x1b[0m", "q"]
    (tmp_path / "list.txt").write_text("\n\n".join(texts), encoding="utf-8")
    outcome = score(input_file="list.txt").succeeded()
    shown = [line.split(maxsplit=1) for line in outcome.stdout.splitlines()]
    assert [text for _, text in shown] == ["cd ab", r"ab 猫 \x1b[0m", "q"]
    assert [float(value) for value, _ in shown] == pytest.approx(model.score(texts), abs=1e-3)
    assert "vocabulary lacks: 1 of 3" in outcome.stderr
    found = json.loads(score("--json", text="ab 猫").succeeded().stdout)
    assert found["score"] == pytest.approx([in_numpy(model, "ab 猫")], rel=1e-5)
    assert (found["text"], found["unknown_pieces"]) == (["ab 猫"], [1])


def test_a_table_keeps_its_columns_and_its_text_stays_text(model, score, tmp_path):
    (tmp_path / "in.csv").write_text("id;score;sentence;id\n7;x;=ab cd;a\n8;y;;b\n9;z;q;c\n")
    flags = {"input_file": "in.csv", "output_file": "new/out.xlsx"}
    score(**flags).refused("in.csv, line 3", "no text", "--skip_bad_lines")
    assert not (tmp_path / "new").exists()
    assert "Bad rows skipped: 1" in score("--skip_bad_lines", **flags).succeeded().stderr
    names, first, last = openpyxl.load_workbook(tmp_path / "new/out.xlsx").active.rows
    assert [cell.value for cell in names[:5]] == ["id", "score", "sentence", "id_2", "score_2"]
    assert (first[2].value, first[2].data_type) == ("=ab cd", "s")
    expected = pytest.approx(in_numpy(model, "q"), rel=1e-5)
    pieces = len(model.tokenizer.encode("q"))
    assert [cell.value for cell in last] == ["9", "z", "q", "c", expected, pieces, 0]


def test_a_folder_of_pairs_gives_accuracies_with_a_half_for_a_tie(model, score, tmp_path):
    low, high = sorted(["ab cd", "cd ab"], key=lambda text: in_numpy(model, text))
    right = {"sentence_good": high, "sentence_bad": low, "UID": "one", "linguistics_term": "all"}
    wrong = {"sentence_bad": high, "sentence_good": low, "UID": "two", "linguistics_term": "all"}
    write_pairs(tmp_path / "data/one.jsonl", right, right, right)
    write_pairs(tmp_path / "data/two.jsonl", wrong, wrong | {"sentence_good": f"{high} ", "x": 1})
    credit = [1, 1, 1, 0, 0.5]

    found = json.loads(score("--json", input_file="data", output_file="o.csv").succeeded().stdout)
    error = pytest.approx(statistics.pstdev(credit) / 5**0.5)
    overall = {"accuracy": 0.7, "standard_error": error, "pairs": 5, "ties": 1}
    assert {key: found[key] for key in overall} == overall
    assert found["groups"]["linguistics_term"] == {"all": overall}
    assert [each["accuracy"] for each in found["groups"]["UID"].values()] == [1, 0.25]
    rows = list(csv.DictReader((tmp_path / "o.csv").read_text("utf-8-sig").splitlines()))
    assert [float(row["correct"]) for row in rows] == credit
    assert (rows[3]["sentence_good"], rows[3]["x"], rows[4]["x"]) == (low, "", "1")
    assert float(rows[3]["score_bad"]) == pytest.approx(in_numpy(model, high), rel=1e-5)

    swapped = {"text_column": "sentence_bad", "pair_column": "sentence_good"}
    lines = score(input_file="data", **swapped).succeeded().stdout.splitlines()
    assert lines[-1].split() == ["30.0%", "17.9%", "5", "1", "all"]


def test_the_command_refuses_before_it_scores(score, base_vocab, tmp_path, monkeypatch):
    monkeypatch.delattr(pseudo_likelihood.PseudoLikelihood, "__call__")
    write_pairs(tmp_path / "data/a.jsonl", {"sentence_good": "ab", "sentence_bad": "ab " * 31})
    (tmp_path / "data/b.txt").write_text("ab cd\n")
    (tmp_path / "empty.txt").write_text("\n")
    score().refused("either --text")
    score(text="ab", input_file="data").refused("either --text")
    score(text="").refused("--text has no text")
    score(input_file="empty.txt").refused("empty.txt has no rows")
    score(input_file="data").refused("Only one of", "minimal pairs")
    score(input_file="data/a.jsonl").refused("line 1", "takes 30")
    score("--skip_bad_lines", input_file="data/a.jsonl").refused("No row can be scored")
    score(text="ab", output_file="out.txt").refused(".xlsx")
    score(text="ab", output_file="data/a.jsonl").refused("exists")
    score(input_file="data", output_file="data/out.csv").refused("outside that folder")
    encoder_only = {name: array for name, array in WEIGHTS.items() if name.startswith("bert/")}
    tuned = save(tmp_path / "tuned", base_vocab, encoder_only)
    run("score", init_checkpoint=tuned, text="ab").refused("no head for masked words")

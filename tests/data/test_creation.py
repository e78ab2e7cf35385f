"""What the records hold, for text as people bring it."""

import random
import string

import numpy as np
import pytest

from albert_tpu.data import repeats
from albert_tpu.data.reading.record_files import write_records
from albert_tpu.data.writing.example_protos import serialize_examples
from albert_tpu.text import load_tokenizer
from tests.data.written_records import (
    SourceText,
    contents,
    create,
    manifest_of,
    parse_dynamic,
    payloads,
    segments,
    split_features,
    static_features,
    target_flags,
    true_ids,
)
from tests.support import as_text, base_documents, run, shared

BASE_LINES = [line for lines in base_documents() for line in lines]


@pytest.fixture
def make(tmp_path, base_vocab):
    """Makes tmp_path/out from these documents, and returns what the command said."""

    def make(documents, **flags):
        (tmp_path / "text.txt").write_text(as_text(documents))
        return (
            create(tmp_path / "text.txt", base_vocab, tmp_path / "out", **flags).succeeded().stderr
        )

    return make


def masking_figures(features, follows_space):
    """For each figure, the values of which it is the mean."""
    is_target, ids = target_flags(features), true_ids(features)
    shown, lengths = features["input_ids"][is_target], features["input_mask"].sum(axis=1)
    spans = (is_target[:, 1:] & ~is_target[:, :-1]).sum(axis=1)
    full = lengths == 64
    return {
        "budget spent": is_target.sum(axis=1) / np.rint(lengths * 0.15).clip(1),
        "targets in a full record": is_target.sum(axis=1)[full],
        "masked": shown == 4,
        "kept": shown == ids[is_target],
        "spans in a full record": spans[full],
        "place": np.nonzero(is_target[full])[1],
        # Not token_boundary: the original also starts a word at each digit and apostrophe.
        "targets that follow a space": follows_space[ids[is_target]],
    }


def test_records_agree_with_the_originals(tmp_path):
    parity = shared("parity")
    flags = {"dupe_factor": 20, "vocab_file": "unread", "input_file_mode": "rb"}
    text, vocab = parity / "corpus.txt", parity / "spiece.model"
    create(text, vocab, None, output_file=tmp_path / "a", **flags).succeeded()
    ours, theirs = static_features([tmp_path / "a"]), static_features([parity / "all.tfrecord"])

    def layout(features):
        return {name: (value.dtype, value.shape[1:]) for name, value in features.items()}

    assert layout(ours) == layout(theirs)
    for features in (ours, theirs):
        lengths, ids = features["input_mask"].sum(axis=1), true_ids(features)
        assert (ids[:, 0] == 2).all() and (ids[np.arange(len(ids)), lengths - 1] == 3).all()
        after_first_sep = np.cumsum(ids == 3, axis=1) - (ids == 3) == 1
        assert (features["segment_ids"] == after_first_sep).all()
        assert not (ids + features["token_boundary"])[features["input_mask"] == 0].any()
        # Only a single whole word may go over the budget.
        is_target = target_flags(features)
        over_budget = is_target.sum(axis=1) > np.rint(lengths * 0.15).clip(1)
        assert ((is_target * features["token_boundary"])[over_budget].sum(axis=1) == 1).all()
    follows_space = np.array([piece[0] == "▁" for piece in load_tokenizer(vocab).pieces])
    our_figures, their_figures = (masking_figures(each, follows_space) for each in (ours, theirs))
    for name, values in their_figures.items():
        error = np.append(values, our_figures[name]).std() / len(values) ** 0.5
        assert our_figures[name].mean() == pytest.approx(values.mean(), abs=4 * error), name
    our_share, their_share = (
        each["masked_lm_weights"].sum() / each["input_mask"].sum() for each in (ours, theirs)
    )
    assert our_share == pytest.approx(their_share, abs=0.003)
    assert ours["next_sentence_labels"].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.tensorflow
def test_tensorflow_reads_back_any_numbers_at_any_length(tmp_path):
    rng = np.random.default_rng(0)
    edges = [0, 127, 128, 2**14 - 1, 2**14, 2**21 - 1, 2**21, 2**28 - 1, 2**28, 2**31 - 1]
    features = {
        "edges": rng.choice(edges, (40, 7000)).astype(np.int32),
        "flags": rng.integers(0, 2, (40, 127), np.int32),
        "weights": rng.normal(size=(40, 3)).astype(np.float32),
    }
    data, starts, sizes = serialize_examples(features)
    examples = [data[start:][:size].tobytes() for start, size in zip(starts, sizes, strict=True)]
    write_records(str(tmp_path / "a"), [examples])
    np.testing.assert_equal(static_features([tmp_path / "a"]), features)


def test_the_manifest_describes_the_records(make, tmp_path, base_vocab):
    said = make(base_documents(), eval_fraction=0.05, num_shards=2)
    out, manifest = tmp_path / "out", manifest_of(tmp_path / "out")
    for shard in manifest["train"] + manifest["eval"]:
        sizes = [len(payload) + 16 for payload in payloads([out / shard["name"]])]
        assert (shard["records"], shard["bytes"]) == (len(sizes), sum(sizes))
        assert shard["block_offsets"] == np.cumsum([0, *sizes])[:-1:256].tolist()
    source = SourceText(base_documents(), base_vocab)
    held_out = set.union(
        *(source.holding(max(p, key=len)) for p in segments(split_features(out, "eval")))
    )
    train = split_features(out)
    trained = set.union(
        *(source.holding(max(p, key=len)) for p in segments(train) if max(map(len, p)) > 9)
    )
    assert 8 <= len(held_out) <= 12 and trained == set(range(200)) - held_out
    tokens = [ord(token) for number in trained for token in source.documents[number]]
    assert manifest["token_counts"] == np.bincount(tokens, minlength=300).tolist()
    statistics = manifest["statistics"]
    assert (statistics["documents"], statistics["tokens"]) == (len(trained), len(tokens))
    assert statistics["example_tokens"] == train["input_mask"].sum()
    assert f"Fill: {train['input_mask'].mean():.1%}" in said
    assert f"{train['masked_lm_weights'].sum() / train['input_mask'].sum():.1%} of tokens" in said
    assert f"{train['next_sentence_labels'].mean():.1%} are 1" in said
    assert said.index("Expected disk use") < said.index("Training text") and "Warning" not in said
    assert "Training text" in (out / "create_pretraining_data.log").read_text()
    assert (out / "spiece.model").read_bytes() == base_vocab.read_bytes()


def test_held_out_text_has_one_pass(make, tmp_path):
    make(base_documents(), dupe_factor=12, sentence_order=False, eval_fraction=0.1)
    statistics = manifest_of(tmp_path / "out")["statistics"]
    for split, tokens in (
        ("train", 12 * statistics["tokens"]),
        ("eval", statistics["eval_tokens"]),
    ):
        assert (
            sum(len(part) for (part,) in segments(split_features(tmp_path / "out", split)))
            == tokens
        )


def test_one_document_has_true_labels_and_holds_out_runs_of_lines(make, tmp_path, base_vocab):
    said = make([BASE_LINES], eval_fraction=0.05, short_seq_prob=0)
    assert "1 document of 1,600 lines" in said and "runs of lines" in said
    whole, lines = (
        SourceText([BASE_LINES], base_vocab),
        SourceText([[x] for x in BASE_LINES], base_vocab),
    )
    used = {}
    for split in ("train", "eval"):
        features = split_features(tmp_path / "out", split)
        pairs = segments(features)
        for (first, second), (label,) in zip(pairs, features["next_sentence_labels"], strict=True):
            assert whole.in_order(second, first) if label else whole.in_order(first, second)
        text = " ".join(
            "".join(map(chr, part)).replace(" ", "\0") for parts in pairs for part in parts
        )
        used[split] = {line for line in lines.documents if line.replace(" ", "\0") in text}
    assert used["eval"] and not used["eval"] & used["train"]
    statistics = manifest_of(tmp_path / "out")["statistics"]
    assert statistics["eval_tokens"] / len(whole.documents[0]) == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize(
    "documents",
    [
        [BASE_LINES[:2]],
        [BASE_LINES[:800], BASE_LINES[800:]],
        [BASE_LINES[:1500], *([line] for line in BASE_LINES[1500:])],
        [[" ".join(BASE_LINES)]],
    ],
    ids=["two lines", "two books", "uneven", "one endless sentence"],
)
def test_few_or_uneven_documents_still_give_about_the_share(make, tmp_path, documents):
    make(documents, eval_fraction=0.02, input_format="sentences")
    manifest = manifest_of(tmp_path / "out")
    held, kept = manifest["statistics"]["eval_tokens"], manifest["statistics"]["tokens"]
    assert manifest["eval"][0]["records"] and manifest["train"][0]["records"]
    assert kept < 100 or held / (held + kept) == pytest.approx(0.02, rel=0.25)


@pytest.mark.parametrize("task", [{}, {"random_next_sentence": True}])
def test_one_sentence_documents_are_split_between_words(make, tmp_path, base_vocab, task):
    documents = [[line] for line in BASE_LINES]
    said = make(documents, dupe_factor=1, **task)
    assert "All 1,600 documents have one sentence" in said and "between words: 100.0%" in said
    features, source = split_features(tmp_path / "out"), SourceText(documents, base_vocab)
    labels, pieces = features["next_sentence_labels"][:, 0], load_tokenizer(base_vocab).pieces
    assert 0.45 < labels.mean() < 0.55
    for (first, second), label in zip(segments(features), labels, strict=True):
        assert pieces[first[0]][0] == pieces[second[0]][0] == "▁"
        if not (task and label):
            assert (
                "".join(map(chr, second + first if label else first + second)) in source.documents
            )


def test_random_next_sentences_come_from_other_documents_across_blocks(
    make, tmp_path, base_vocab, monkeypatch
):
    monkeypatch.setattr("albert_tpu.data.examples.token_blocks.BLOCK_CHARACTERS", 5000)
    monkeypatch.setattr("albert_tpu.text.corpus._PART_CHARACTERS", 2000)
    documents = [BASE_LINES[:700], BASE_LINES[700:]]
    make(documents, random_next_sentence=True, short_seq_prob=0, eval_fraction=0.1)
    source = SourceText(documents, base_vocab)
    assert manifest_of(tmp_path / "out")["statistics"]["documents"] == 2
    for split in ("train", "eval"):
        features = split_features(tmp_path / "out", split)
        labels = features["next_sentence_labels"][:, 0]
        assert 0.35 < labels.mean() < 0.65
        for (first, second), label in zip(segments(features), labels, strict=True):
            if min(len(first), len(second)) > 9:
                assert (source.holding(first) != source.holding(second)) == label


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path, base_corpus, base_vocab):
    windows = tmp_path / "windows.txt"
    windows.write_bytes(b"\xef\xbb\xbf" + base_corpus.read_bytes().replace(b"\n", b"\r\n"))
    create(base_corpus, base_vocab, tmp_path / "a").succeeded()
    create(windows, base_vocab, tmp_path / "b").succeeded()
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_special_ids_are_the_vocabularys_and_never_come_from_text(tmp_path):
    pieces = [
        "a",
        "b",
        "[SEP]",
        "[",
        "]",
        "[PAD]",
        "sep",
        "[MASK]",
        "mask",
        "[UNK]",
        "[CLS]",
        "##b",
    ]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces))
    (tmp_path / "text.txt").write_text("a [SEP] b [MASK]\nab a b\n\n" * 50)
    run(
        "create_pretraining_data",
        input_file=tmp_path / "text.txt",
        vocab_file=tmp_path / "vocab.txt",
        output_dir=tmp_path / "out",
        max_seq_length=32,
    ).succeeded()
    features = split_features(tmp_path / "out")
    shown, ids = features["input_ids"], true_ids(features)
    assert ((shown == 2).sum(axis=1) == 2).all() and (shown[:, 0] == 10).all()
    assert ((shown == 5) == (features["input_mask"] == 0)).all()
    assert set(shown[target_flags(features)]) == set(range(12)) - {2, 5, 9, 10}
    assert 7 not in ids and not features["token_boundary"][ids == 11].any()


def test_masking_outside_english(tmp_path):
    cyrillic = str.maketrans(string.ascii_lowercase, "абвгдежзиклмнопрстуфхцчшэя")
    chinese = "".join(random.Random(0).choices("天地玄黄宇宙洪荒日月盈昃", k=200))
    text = as_text([*base_documents(), ["да", "нет"], [chinese]]).translate(cyrillic)
    (tmp_path / "text.txt").write_text(text)
    run(
        "train_vocab", input_file=tmp_path / "text.txt", output_dir=tmp_path, vocab_size=300
    ).succeeded()
    vocab = tmp_path / "spiece.model"
    create(
        tmp_path / "text.txt", vocab, tmp_path / "out", dupe_factor=14, eval_fraction=0
    ).succeeded()
    features, tokenizer = split_features(tmp_path / "out"), load_tokenizer(vocab)
    ids, is_target = true_ids(features), target_flags(features)
    assert len(ids) > 10_000 and is_target.any(axis=1).all()
    continues = np.array(["а" <= piece[0] <= "я" for piece in tokenizer.pieces])[ids[:, 1:]]
    assert (is_target[:, 1:] == is_target[:, :-1])[continues].all() and continues.mean() > 0.3
    shown, true = features["input_ids"][is_target], ids[is_target]
    assert true.min() >= 5 and shown.min() == 4
    assert 0.13 < is_target.sum() / features["input_mask"].sum() < 0.16
    assert (shown == 4).mean() == pytest.approx(0.8, abs=0.02)
    assert (shown == true).mean() == pytest.approx(0.1, abs=0.02)
    examples = segments(features)
    assert [tokenizer.encode("да"), tokenizer.encode("нет")] in examples
    assert any("天" in tokenizer.pieces[token] for token in set(true.tolist()))


def test_dynamic_records_store_each_token_once_and_compactly(make, tmp_path, base_vocab):
    make(base_documents(), masking="dynamic", max_seq_length=128, max_predictions_per_seq=20)
    out, manifest = tmp_path / "out", manifest_of(tmp_path / "out")
    records = [parse_dynamic(payload) for payload in payloads(sorted(out.glob("*.tfrecord")))]
    text = "".join(SourceText(base_documents(), base_vocab).documents)
    assert sorted(token for _, ids, _ in records for token in ids) == sorted(map(ord, text))
    assert manifest["train"][0]["bytes"] / manifest["statistics"]["tokens"] < 2.5
    seen = sum(min(len(ids), 125) + 3 for _, ids, _ in records[manifest["eval"][0]["records"] :])
    assert manifest["statistics"]["example_tokens"] == seen


def test_the_shuffle_spans_the_corpus(make, tmp_path, base_vocab, monkeypatch):
    monkeypatch.setattr("albert_tpu.data.examples.token_blocks.BLOCK_CHARACTERS", 5000)
    monkeypatch.setattr("albert_tpu.data.writing.survey.BUCKET_BYTES", 20_000)
    make(base_documents(), num_shards=3, short_seq_prob=0)
    source = SourceText(base_documents(), base_vocab)
    pairs = segments(split_features(tmp_path / "out"))
    documents = np.array([min(source.holding(max(parts, key=len))) for parts in pairs])
    assert abs(np.corrcoef(documents, np.arange(len(documents)))[0, 1]) < 0.1
    assert abs(np.corrcoef(documents[1:], documents[:-1])[0, 1]) < 0.1


@pytest.mark.parametrize(
    ("documents", "flags", "warning"),
    [
        (base_documents(), {"max_predictions_per_seq": 3}, "--max_predictions_per_seq=10"),
        ([[f"{x} я ж я" for x in lines] for lines in base_documents()], {}, "unknown to the vocab"),
        (base_documents() * 2, {}, "50% of sentences are duplicates"),
        ([BASE_LINES * 2], {}, "Training and held-out text overlap"),
        (base_documents(), {"masked_lm_prob": 0}, "have no target"),
        (base_documents(), {"max_seq_length": 2048}, "goes on padding"),
        ([BASE_LINES[:1]], {}, "too short to hold any out"),
    ],
)
def test_what_would_spoil_a_run_gets_a_warning(make, documents, flags, warning):
    assert warning in make(documents, input_format="sentences", **flags)


def test_copies_of_a_document_are_held_out_together(make):
    assert "overlap" not in make(base_documents() * 2, eval_fraction=0.1)


def test_a_bounded_sample_estimates_the_duplicates(make, tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "_MAX_SAMPLE", 1000)
    make(base_documents() + base_documents()[:100])
    share = manifest_of(tmp_path / "out")["statistics"]["repeated_share"]
    assert share == pytest.approx(1 / 3, abs=0.04)

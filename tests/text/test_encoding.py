import itertools
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from albert_tpu.text import load_tokenizer
from albert_tpu.text.corpus import Corpus, CorpusSettings, Document
from albert_tpu.text.encoding import encode_documents
from albert_tpu.text.sentences import MAX_SENTENCE_CHARACTERS, split_sentences
from tests.support import as_text, base_documents, shared

CYRILLIC = str.maketrans(string.ascii_lowercase, "абвгдежзийклмнопрстуфхцчшщ")


def words_of(text, tokenizer, language=None):
    encoded = encode_documents([Document([text], True)], tokenizer, language)
    words = np.split(encoded.ids, np.flatnonzero(encoded.word_starts)[1:])
    return [tokenizer.decode(word).replace(" ", "").replace("##", "") for word in words]


def test_parts_are_joined_and_what_has_no_tokens_is_dropped(base_vocab):
    tokenizer = load_tokenizer(base_vocab)
    documents = [
        Document(["one", "\u200b"], True, continues=True),
        Document(["\xad"], True),
        Document(["He left. Dr. Smith stayed."], False),
        Document(["Not. Split."], True, continues=True),
    ]
    encoded = encode_documents(documents, tokenizer, "en")
    sentences = [ids.tolist() for ids in np.split(encoded.ids, encoded.sentence_offsets[1:-1])]
    expected = ["one", "He left.", "Dr. Smith stayed.", "Not. Split."]
    assert sentences == [tokenizer.encode(text) for text in expected]
    assert encoded.document_offsets.tolist() == [0, 1, 4]
    assert (encoded.ids.dtype, encoded.sentence_offsets.dtype) == (np.int32, np.int64)
    nothing = encode_documents([], tokenizer, None)
    assert nothing.sentence_offsets.tolist() == nothing.document_offsets.tolist() == [0]


def test_cyrillic_words_are_whole(train):
    text = as_text(base_documents()).translate(CYRILLIC)
    tokenizer = train(text + "д'а 12, (а)\n" * 50, vocab_size=300)
    words = text.split()[:500]
    assert words_of(" ".join(words), tokenizer) == words
    assert words_of("нет, д'а 21а (да)", tokenizer) == ["нет", ",", "д'а", "21а", "(да", ")"]


@pytest.mark.parametrize(
    ("language", "words"),
    [
        ("zh", ["我们", "喜欢", "音乐", "。", "今天"]),
        ("ja", ["今日", "は", "東京", "で", "テレビ", "を", "見る"]),
        ("th", ["ฉัน", "ชอบ", "ดื่ม", "น้ำ", "มาก"]),
    ],
)
def test_dictionaries_find_words_in_unspaced_text(train, tmp_path, language, words):
    text = "".join(words)
    tokenizer = train(" ".join(text), vocab_size=len(set(text)) + 6, language=language)
    assert words_of(text, tokenizer) == words
    assert len(words_of(text, tokenizer, "en")) > len(words)

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *set(text)]
    pieces += [f"##{character}" for character in set(text)]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces), encoding="utf-8")
    word_pieces = load_tokenizer(tmp_path / "vocab.txt", keep_accents=True)
    assert words_of(text, word_pieces, language) == words


def test_a_joiner_holds_a_word_together_in_any_script(train):
    words = ["👩\u200d🔬", "ក\u200cខ", "ന്\u200d", ",", "👩", "🔬", "ന്\u200d", "a"]
    letters = set("".join(words))
    tokenizer = train(" ".join(sorted(letters)), vocab_size=len(letters) + 6)
    assert words_of("{}{} {}{}{}{} {} {}".format(*words), tokenizer) == words


def test_without_a_language_unspaced_text_is_per_piece(train):
    assert words_of("我们喜欢a", train("我 们 喜 欢 a", vocab_size=11)) == list("我们喜欢a")


def test_english_word_starts_agree_with_the_originals_records():
    from albert_tpu.runtime import tf

    tokenizer = load_tokenizer(shared("parity/spiece.model"))
    corpus = Corpus(CorpusSettings(input_file=str(shared("parity/corpus.txt"))))
    encoded = encode_documents(corpus.documents(), tokenizer, None)
    text = "".join(map(chr, encoded.ids))
    ours, theirs = [], []
    for record in tf.data.TFRecordDataset(str(shared("parity/all.tfrecord"))):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        ids, boundaries, positions, targets = (
            np.array(features[name].int64_list.value)
            for name in ("input_ids", "token_boundary", "masked_lm_positions", "masked_lm_ids")
        )
        ids[positions[positions > 0]] = targets[positions > 0]
        for start, end in itertools.pairwise([0, *np.flatnonzero(ids == 3)]):
            found = text.index("".join(map(chr, ids[start + 1 : end])))
            ours += list(encoded.word_starts[found : found + end - start - 1])
            theirs += list(boundaries[start + 1 : end])
    # The original also starts a word at each digit, apostrophe and piece after a bare marker.
    assert np.mean(np.equal(ours, theirs)) > 0.95


def test_a_long_paragraph_is_split_as_its_sentences_would_be():
    sentences = [f"{line.capitalize()} word." for lines in base_documents() for line in lines]
    assert [text.strip() for text in split_sentences(" ".join(sentences), "en")] == sentences


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.text(st.sampled_from('aB .!?"“”()。猫\u0301😀3\t\u2028'), max_size=30),
    st.integers(1, 400),
    st.sampled_from(["en", "ja", "de", "th", "xx", None]),
)
def test_splitting_loses_nothing_and_bounds_sentences(unit, repeats, language):
    sentences = split_sentences(unit * repeats, language)
    assert "".join("".join(sentences).split()) == "".join((unit * repeats).split())
    assert all(len(text) <= MAX_SENTENCE_CHARACTERS for text in sentences)

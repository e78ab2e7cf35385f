"""What the records hold, and the masks that are drawn on them."""

import collections
import dataclasses

import numpy as np
import pytest

from albert_tpu.data.phonemes import creation, examples
from albert_tpu.data.phonemes.input import PhonemeInput, batch_specs
from albert_tpu.data.phonemes.settings import PhonemeSettings
from albert_tpu.text.phonemes.inventory import PhonemeTokenizer
from albert_tpu.text.phonemes.rows import Row
from tests.phonemes.phoneme_rows import made_up_rows, make_records, write_rows

pytestmark = pytest.mark.slow


def input_of(manifest, folder, shards, batch_size):
    records, mask = manifest.records(str(folder), shards), manifest.tokenizer.special.mask
    return PhonemeInput(
        records=records, settings=PhonemeSettings(), mask_id=mask, batch_size=batch_size
    )


def joined(batches):
    listed = list(batches.as_numpy_iterator())
    return {name: np.concatenate([batch[name] for batch in listed]) for name in listed[0]}


def words_in(batch):
    """Each word's row and positions."""
    for row, classes in enumerate(batch["word_ids"]):
        ends = np.flatnonzero((classes == 0) & (batch["example_ids"][row] > 0))
        if batch["example_weights"][row, 0]:
            yield from ((row, slice(a, b)) for a, b in zip([0, *ends[:-1] + 1], ends, strict=True))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phonemes")
    path = write_rows(folder / "rows.jsonl", made_up_rows())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(creation, "_SHARD_BYTES", 30_000)
        return make_records(path, folder, eval_fraction=0.1), folder


def test_every_word_is_stored_once_with_its_class(made):
    manifest, folder = made
    assert len(manifest.train) > 1 and len(manifest.train[0].block_offsets) > 1
    found = collections.Counter()
    for shards in (manifest.train, manifest.eval):
        batch = joined(input_of(manifest, folder, shards, 50).evaluation(100))
        for row, span in words_in(batch):
            [word_class] = set(batch["word_ids"][row, span])
            phonemes = manifest.tokenizer.decode(batch["phoneme_ids"][row, span])
            found[manifest.words[word_class - 2], phonemes] += 1
    pairs = (pair for row in made_up_rows() for pair in zip(*row.values(), strict=True))
    assert found == collections.Counter(pairs)


def test_odd_words_are_counted_and_kept_in_bounds(tmp_path, caplog):
    row = {
        "words": ["A", "a", "42", "-", "odd", "long"],
        "phonemes": ["ɐ", "ɐ", "f  t", " ", "ä$ä", "p" * 99],
    }
    path = write_rows(tmp_path / "rows", [row])
    manifest = make_records(
        path, tmp_path, PhonemeTokenizer.published(), word_classes=4, max_seq_length=12
    )
    batch = joined(input_of(manifest, tmp_path, manifest.train, 2).evaluation(1))
    stored = dict(
        zip(map(manifest.tokenizer.decode, batch["phoneme_ids"]), batch["word_ids"], strict=True)
    )
    assert stored["ɐ ɐ f t UUU "].tolist() == [2, 0, 2, 0, 3, 3, 3, 0, 1, 1, 1, 0]
    assert stored["ppppppppppp "].tolist() == [1] * 11 + [0]
    assert manifest.statistics["unknown_symbols"] == {"ä": 2, "$": 1}
    creation.describe(manifest)
    assert "'ä' (U+00E4) 2" in caplog.text and "no phonemes: 1" in caplog.text


def test_common_words_survive_a_bounded_count(monkeypatch):
    monkeypatch.setattr(examples, "_MAX_HELD_PAIRS", 20)
    monkeypatch.setattr(examples, "_MAX_COUNTED_WORDS", 50)
    census = examples.Census(
        Row(["the", f"a{n}", f"b{n % 2}"], ["ð", "a", "b"]) for n in range(900)
    )
    assert census.commonest_words(3) == ["the", "b0", "b1"]
    assert len(census.commonest_words(1000)) <= 50
    assert census.symbols == {"ð": 900, "a": 900, "b": 900}


def test_whole_words_are_masked_at_the_published_rates(made):
    manifest, folder = made
    dataset = input_of(manifest, folder, manifest.train, 1000).training(seed=1, cursor=0)
    assert dataset.element_spec == batch_specs(1000, 32)
    batch, mask = joined(dataset.take(8)), manifest.tokenizer.special.mask
    shown, true, targets = batch["input_ids"], batch["phoneme_ids"], batch["target_weights"]
    assert (shown == true)[targets == 0].all() and not targets[batch["word_ids"] == 0].any()
    assert ((shown == mask) == batch["hidden_weights"]).all()
    fates = collections.Counter()
    for row, span in words_in(batch):
        [is_target], seen = set(targets[row, span]), set(shown[row, span])
        fate = "hidden" if seen == {mask} else "scrambled"
        fates[
            "kept"
            if not is_target
            else "same"
            if (shown[row, span] == true[row, span]).all()
            else fate
        ] += 1
        assert seen == {mask} or seen <= set(true[row][batch["word_ids"][row] > 0])
    shares = {fate: count / fates.total() for fate, count in fates.items()}
    expected = {"kept": 0.85, "hidden": 0.12, "scrambled": 0.015, "same": 0.015}
    assert shares == pytest.approx(expected, abs=0.004)


def test_an_example_depends_only_on_the_seed_and_its_index(made):
    manifest, folder = made
    source = input_of(manifest, folder, manifest.train, 24)
    whole = joined(source.training(seed=1, cursor=0).take(1))
    part = joined(dataclasses.replace(source, batch_size=8).training(1, 10, (1, 2)).take(1))
    for name, values in part.items():
        np.testing.assert_array_equal(values, whole[name][14:18], name)
    other = joined(source.training(seed=2, cursor=0).take(1))
    assert (other["input_ids"] != whole["input_ids"]).any()

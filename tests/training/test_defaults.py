"""What a run gets when no flag helps it."""

import dataclasses
import json

import numpy as np
import pytest

from albert_tpu.cloud.planned_steps import planned_devices
from albert_tpu.model.checkpoint import write_checkpoint
from albert_tpu.model.collapse import starting_token_cosine
from albert_tpu.model.config import PRESETS, load_config
from albert_tpu.training import risks
from albert_tpu.training.pretraining import briefing, choosing, objective, sizing
from albert_tpu.training.recipe_settings import Staging
from albert_tpu.training.recipes import overridden, recipe_flags
from albert_tpu.training.settings import Execution, PretrainingRun, Recipe
from tests.runs import checked, eval_results, pretrain_only, tensors, train, write_config
from tests.small_model import random_weights
from tests.support import run

pytestmark = pytest.mark.usefixtures("untraced")
BLOCK = "bert/encoder/transformer/group_0/inner_group_0"


@pytest.fixture
def resolved(base_records, tmp_path):
    def resolved(**flags):
        found = checked(base_records, tmp_path / "run", **flags)
        recipe = found.course.recipe
        return found.config, (recipe.learning_rate, recipe.num_train_steps, recipe.num_warmup_steps)

    return resolved


@pytest.fixture
def wide_start(tmp_path):
    config = dataclasses.replace(load_config("xxlarge"), initializer_range=0.02)
    (tmp_path / "wide.json").write_text(json.dumps(config.as_json()))
    return tmp_path / "wide.json"


def test_xxlarge_at_batch_512_gets_a_safe_start_and_the_published_run(resolved):
    config, recipe = resolved(albert_config_file="xxlarge", train_batch_size=512)
    assert config.initializer_range == 0.01
    assert recipe == (0.000622, 1_000_000, 3125)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (0.00176, 125_000, 3125)),
        ({"train_batch_size": 512, "learning_rate": 0.00176}, (0.00176, 1_000_000, 3125)),
        ({"train_batch_size": 1024, "num_train_steps": 1000}, (0.00088, 1000, 50)),
        ({"num_train_steps": 1000, "num_warmup_steps": 3125}, (0.00176, 1000, 3125)),
        ({"num_train_steps": 1000, "start_warmup_step": 800}, (0.00176, 1000, 10)),
        ({"optimizer": "adamw"}, (0.0001, 125_000, 3125)),
        ({"recipe": "fast", "train_batch_size": 32, "num_train_steps": 1000}, (0.0028, 1000, 50)),
        ({"recipe": "fast", "train_batch_size": 8, "num_train_steps": 1000}, (0.0014, 1000, 50)),
    ],
)
def test_what_is_not_given_follows_the_batch_and_what_is_given_is_obeyed(resolved, flags, expected):
    assert resolved(albert_config_file="tiny", **flags)[1] == expected


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.slow
def test_no_preset_starts_collapsed(preset):
    assert starting_token_cosine(load_config(preset)) < 0.999


@pytest.mark.parametrize("command", ["run_pretraining", "pretrain"])
def test_a_start_that_would_collapse_is_refused_before_any_weight_is_drawn(
    command, wide_start, base_records, base_corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(objective, "original_start", lambda *_: pytest.fail("drew the weights"))
    source = base_corpus if command == "pretrain" else base_records
    flags = {"albert_config_file": wide_start, "input_file": source, "train_batch_size": 512}
    outcome = run(command, output_dir=tmp_path / "run", **flags)
    outcome.refused("Risk of collapse", "--initializer_range=0.0099", "--guards=warn")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "flags", [{"guards": "warn"}, {"guards": "off"}, {"initializer_range": 0.0099}]
)
def test_the_remedy_or_other_guards_let_it_start(resolved, wide_start, flags):
    config, _ = resolved(albert_config_file=wide_start, **flags)
    assert config.initializer_range == flags.get("initializer_range", 0.02)


def chosen(config, **given):
    choices = sizing.training_choices(config, 10**5, 10**8, given)
    return choices, sizing.why_not_fast(config, choices, given)


@pytest.mark.parametrize("preset", ["tiny", "base", "large", "xlarge"])
def test_pretrain_takes_fast_where_it_was_checked(preset):
    choices, reason = chosen(load_config(preset), train_batch_size=32, num_train_steps=1000)
    assert (choices["initial_weights"], choices["optimizer"], reason) == ("local", "muon", None)
    assert (choices["learning_rate"], choices["train_masked_lm_prob"]) == (0.0028, 0.3)


@pytest.mark.parametrize("flags", [{"masked_lm_prob": 0.2}, {"max_predictions_per_seq": 20}])
def test_fast_hides_no_more_than_was_asked_for(flags):
    assert "train_masked_lm_prob" not in chosen(load_config("tiny"), **flags)[0]
    assert "train_masked_lm_prob" not in overridden(recipe_flags("fast"), flags)


@pytest.mark.parametrize(("first", "then"), [(1000, 200_000), (200_000, 1000)])
def test_a_run_keeps_its_recipe_when_its_length_leaves_or_enters_the_range_of_fast(first, then):
    def recipe(steps, earlier):
        given = {"num_train_steps": steps}
        flags = choosing.training_flags(chosen(load_config("base"), **given)[0], earlier, given)
        return dataclasses.asdict(Recipe.pick(flags)) | dataclasses.asdict(Staging.pick(flags))

    began = recipe(first, {})
    assert recipe(then, began) == began | {"num_train_steps": then}


@pytest.mark.parametrize(
    ("sizes", "flags", "cause"),
    [
        ({"hidden_size": 4096}, {}, "hidden_size above 2,048"),
        ({"embedding_size": 256}, {}, "embedding_size above 128"),
        ({"num_hidden_layers": 48}, {}, "layers above 24"),
        ({}, {"train_batch_size": 4096}, "train_batch_size above 1,024"),
        ({}, {"num_train_steps": 100_000}, "a run this long"),
    ],
)
def test_and_elsewhere_the_published_recipe(sizes, flags, cause):
    flags = {"train_batch_size": 1024, "num_train_steps": 1000} | flags
    choices, reason = chosen(dataclasses.replace(load_config("tiny"), **sizes), **flags)
    assert cause in reason
    assert (choices["initial_weights"], choices["schedule"]) == ("original", "polynomial")
    assert choices["learning_rate"] == {1024: 0.00088, 4096: 0.00176}[flags["train_batch_size"]]


@pytest.mark.parametrize("flags", [{"initializer_range": 0.01}, {"initial_weights": "original"}])
def test_a_flag_for_the_originals_start_keeps_the_rate_of_a_short_run(flags):
    recipe = Recipe.pick(chosen(load_config("tiny"), **flags)[0] | flags)
    assert (recipe.initial_weights, recipe.learning_rate) == ("original", 0.007)
    assert recipe.optimizer == "lamb"


def test_before_there_are_records_the_size_of_the_text_tells_of_a_long_run():
    given, base = {"input_file": "", "output_dir": ""}, load_config("base")
    runs = [choosing.likely_run(base, given, size) for size in (10**7, 9 * 10**8)]
    assert [each.recipe.initial_weights for each in runs] == ["local", "original"]


def test_a_run_that_is_extended_far_is_warned_of_its_rate():
    def warnings(**flags):
        return risks.recipe_warnings(Recipe(optimizer="muon", learning_rate=0.0028, **flags))

    assert not warnings(num_train_steps=3000, train_batch_size=32)
    [warning] = warnings(num_train_steps=125_000, train_batch_size=4096)
    assert warning.endswith("Use --learning_rate=0.00088.")


def test_a_micro_batch_that_only_early_stages_hold_is_warned_of(base_records, tmp_path):
    flags = {"albert_config_file": "base", "recipe": "fast", "num_train_steps": 1000}
    found = checked(base_records, tmp_path / "run", **flags)
    devices = planned_devices(Execution(accelerator_type="v3-8"))

    def warning(size):
        asked = PretrainingRun.pick({"input_file": "", "output_dir": "", "micro_batch_size": size})
        return briefing._late_memory_warning(asked, found, devices)

    assert warning(8) is None
    assert "run out of memory in the last" in warning(4096)


def test_a_longer_time_budget_gets_a_lower_rate():
    rates = [chosen(load_config("tiny"), num_train_hours=hours)[0] for hours in (0.1, 1, 24)]
    # The second is 0.4 * 0.00176 * sqrt(125,000 / 36,000), the last the published rule at batch 32.
    assert [each["learning_rate"] for each in rates] == [0.0028, 0.00131, 0.000156]


@pytest.mark.slow
def test_pretrain_says_when_it_leaves_fast(base_corpus, base_vocab, tmp_path):
    flags = {"input_file": base_corpus, "spm_model_file": base_vocab, "num_train_steps": 1}
    config = write_config(tmp_path, embedding_size=256)
    # As a start that was killed before its first step leaves it.
    (tmp_path / "run").mkdir()
    left = {"choices": {"recipe": "growth"}, "format_version": 1}
    (tmp_path / "run/pretrain.json").write_text(json.dumps(left))
    told = pretrain_only(albert_config_file=config, output_dir=tmp_path / "run", **flags)
    assert "published recipe, since --recipe=fast has not" in told


@pytest.mark.slow
def test_a_deep_local_start_keeps_its_rates_when_the_flag_is_forgotten(base_records, tmp_path):
    """After a step from moments of 0, a norm's bias has moved 0.1 / sqrt(0.001) times its rate."""
    folder, flags = tmp_path / "run", {"config": {"num_hidden_layers": 4}, "poly_power": 0}
    train(base_records, folder, initial_weights="local", num_train_steps=1, **flags).succeeded()
    first = tensors(folder / "model.ckpt-1")
    moved = [np.abs(first[f"{scope}/LayerNorm/beta"]).max() for scope in ("bert/embeddings", BLOCK)]
    np.testing.assert_allclose(moved, [0.0316, 0.0158], rtol=0.01)

    train(base_records, folder, num_train_steps=2, **flags).succeeded()
    second, name = tensors(folder / "model.ckpt-2"), f"{BLOCK}/LayerNorm/beta"
    direction = second[f"{name}/adam_m"] / (np.sqrt(second[f"{name}/adam_v"]) + 1e-6)
    np.testing.assert_allclose(first[name] - second[name], 0.005 * direction, atol=1e-6)


@pytest.mark.slow
def test_a_head_that_the_checkpoint_lacks_is_not_scored(base_records, tmp_path):
    weights = random_weights(load_config(str(write_config(tmp_path))))

    def evaluate(lacking):
        path = tmp_path / "stored" / lacking
        path.parent.mkdir(exist_ok=True)
        write_checkpoint(str(path), {k: v for k, v in weights.items() if lacking not in k})
        flags = {"init_checkpoint": path, "do_train": False, "do_eval": True}
        return train(base_records, tmp_path / lacking, **flags)

    evaluate("predictions").refused("no masked-LM head")
    evaluate("seq_relationship").succeeded()
    scores = eval_results(tmp_path / "seq_relationship")
    assert "sentence_order_loss" not in scores
    assert scores["loss"] == scores["masked_lm_loss"]

"""The choices that `pretrain` makes for a model and a corpus. Each is named as its flag."""

import math
from typing import Any

from albert_tpu.model.config import AlbertConfig
from albert_tpu.optim import head_start_rates, local_rates, scaling
from albert_tpu.training.recipes import WARMUPS, overridden, recipe_flags
from albert_tpu.training.settings import Recipe
from albert_tpu.training.stages import automatic_rate, for_schedule, guessed_steps

Choices = dict[str, Any]

# Up to this width, a model is one to train in minutes on a laptop.
_LAPTOP_WIDTH = 256
# Leaves a laptop without bfloat16 well inside ten minutes.
_LAPTOP_STEPS = 3000
# The best for a short run from the original's start at widths 128 and 256, where it falls in
# inverse proportion to the width.
_TUNED_RATE, _TUNED_WIDTH = 0.007, 128
# Trained weights have more to lose.
_CONTINUED_RATE_SHARE = 0.25
# The original's default number of masked copies.
_MOST_EPOCHS = 40
_LEAST_STEPS = 200
# Below this much text, longer sequences and larger batches would leave too few updates.
_LARGE_CORPUS_BYTES = 10**9
_TEXT_BYTES_PER_PIECE = 250
_BYTES_PER_TOKEN = 4
_LEAST_PIECES = 1000
_HELD_OUT_BYTES = 4 * 10**6
_SHORT_LENGTH, _LONG_LENGTH, _LEAST_LENGTH = 128, 512, 5


def is_laptop_size(config: AlbertConfig) -> bool:
    return config.hidden_size <= _LAPTOP_WIDTH


def vocabulary_size(preset_size: int, corpus_bytes: int) -> int:
    """A piece that the text shows only a few times can't be learned."""
    return min(preset_size, max(_LEAST_PIECES, corpus_bytes // _TEXT_BYTES_PER_PIECE))


def example_choices(config: AlbertConfig, corpus_bytes: int, given: Choices) -> Choices:
    is_long = corpus_bytes >= _LARGE_CORPUS_BYTES and not given.get("full_sequences")
    length = _LONG_LENGTH if is_long or given.get("short_share") else _SHORT_LENGTH
    if is_laptop_size(config):
        length = 128 if given.get("short_share") else 64
    length = given.get("max_seq_length", min(length, config.max_position_embeddings))
    needs_static = given.get("random_next_sentence") or given.get("do_permutation")
    return {
        "masking": "static" if needs_static else "dynamic",
        "max_seq_length": length,
        "eval_fraction": round(min(0.03, max(1e-4, _HELD_OUT_BYTES / corpus_bytes)), 4),
    }


def short_example_choices(long: Choices) -> Choices:
    """For the first phase of two: a quarter of the length, and of any cap on targets."""
    short = {"max_seq_length": max(_LEAST_LENGTH, long["max_seq_length"] // 4)}
    if cap := long.get("max_predictions_per_seq"):
        short["max_predictions_per_seq"] = math.ceil(cap / 4)
    return short


def likely_examples(config: AlbertConfig, corpus_bytes: int, given: Choices) -> int:
    """In one pass over a text that has not been tokenised yet."""
    length = example_choices(config, corpus_bytes, given)["max_seq_length"]
    return corpus_bytes // max(1, _BYTES_PER_TOKEN * length)


def recipe_choices(
    config: AlbertConfig, examples: int, corpus_bytes: int, given: Choices
) -> Choices:
    """`examples` is how many one pass over the text gives."""
    is_large = corpus_bytes >= _LARGE_CORPUS_BYTES
    batch = 32 if is_laptop_size(config) else scaling.PUBLISHED_BATCH_SIZE if is_large else 256
    batch = given.get("train_batch_size", batch)
    most = _LAPTOP_STEPS if is_laptop_size(config) else scaling.train_steps_for(batch)
    steps = min(most, max(_LEAST_STEPS, math.ceil(_MOST_EPOCHS * examples / batch)))
    if tokens := given.get("num_train_tokens"):
        steps = math.ceil(tokens / (batch * given.get("max_seq_length", _SHORT_LENGTH)))
    if epochs := given.get("num_train_epochs"):
        steps = math.ceil(epochs * examples / batch)
    if (asked := Recipe.pick(given)).goes_by_time:
        steps = guessed_steps(asked)
    steps = given.get("num_train_steps", steps)

    suits_local = is_laptop_size(config) and not local_rates.beyond_checked(config, batch, steps)
    is_free = given.get("init_checkpoint") is None and not _names_a_range(given)
    chosen = {
        "train_batch_size": batch,
        "num_train_steps": steps,
        "num_warmup_steps": scaling.warmup_steps_for(batch, steps),
        # For the recipes that leave it open.
        "initial_weights": "local" if suits_local and is_free else "original",
    }
    return chosen | {"learning_rate": _rate(config, Recipe.pick(chosen | given), given)}


def training_choices(
    config: AlbertConfig, examples: int, corpus_bytes: int, given: Choices
) -> Choices:
    """A new model with no --recipe gets `fast`, or where that is unchecked, the published one."""
    sized = recipe_choices(config, examples, corpus_bytes, given)
    if not _takes_default(given):
        return sized
    flags = recipe_flags("plain" if why_not_fast(config, sized, given) else "fast")
    kept = flags.keys() & overridden(flags, given).keys() - WARMUPS
    if given.get("masking") == "static":
        kept.discard("train_masked_lm_prob")
    chosen = sized | {name: value for name, value in flags.items() if name in kept}
    recipe = Recipe.pick(chosen | given)
    # No rate for short runs was tuned out there either.
    if local_rates.beyond_checked(config, recipe.train_batch_size, recipe.train_steps):
        return chosen | {"learning_rate": automatic_rate(recipe, config, recipe.train_steps)}
    return chosen | {"learning_rate": _rate(config, recipe, given)}


def why_not_fast(config: AlbertConfig, sized: Choices, given: Choices) -> str | None:
    """Why a run that would get `fast` by default doesn't."""
    if not _takes_default(given) or given.get("initial_weights") == "local":
        return None
    if "initial_weights" in given:
        return "--initial_weights=original is its start"
    if _names_a_range(given):
        return "--initializer_range is for its start"
    beyond = local_rates.beyond_checked(config, sized["train_batch_size"], sized["num_train_steps"])
    return beyond and f"--recipe=fast has not been checked for {beyond}"


def _takes_default(given: Choices) -> bool:
    is_named = "recipe" in given or given.get("phonemes")
    return not is_named and given.get("init_checkpoint") is None


def _names_a_range(given: Choices) -> bool:
    return given.get("initializer_range") not in (None, "auto")


def _rate(config: AlbertConfig, recipe: Recipe, given: Choices) -> float:
    is_continued, steps = given.get("init_checkpoint") is not None, recipe.train_steps
    if recipe.optimizer == "lamb" and (is_continued or recipe.initial_weights == "original"):
        tuned = _TUNED_RATE * min(1.0, _TUNED_WIDTH / config.hidden_size)
        rate = scaling.rate_for_length(tuned, recipe.train_batch_size, steps)
        rate = for_schedule(rate, recipe.schedule)
    else:
        rate = automatic_rate(recipe, config, steps)
    if is_continued and given.get("new_vocab") and recipe.optimizer == "lamb":
        rate *= head_start_rates.encoder_share(recipe.train_batch_size)
    return float(f"{rate * (_CONTINUED_RATE_SHARE if is_continued else 1):.3g}")


def monitoring_choices(steps: int) -> Choices:
    """Four or so points on the held-out curve, each also a place to roll back to."""
    interval = min(5000, 100 * math.ceil(steps / 400))
    return {
        "save_checkpoints_steps": interval,
        "eval_every_steps": interval,
        "log_every_steps": min(100, math.ceil(steps / 80)),
    }

"""The choices that `pretrain` makes for a model and a corpus. Each is named as its flag."""

import math
from typing import Any

from albert_tpu.model.config import AlbertConfig
from albert_tpu.optim import scaling
from albert_tpu.training.recipes import WARMUPS, recipe_flags
from albert_tpu.training.risks import LONG_RUN_STEPS

Choices = dict[str, Any]

# Up to this width, a model is one to train in minutes on a laptop.
_LAPTOP_WIDTH = 256
# Leaves a laptop without bfloat16 well inside ten minutes.
_LAPTOP_STEPS = 3000
# For `tiny`, 0.01 gains a little more and 0.02 destroys the local start. Wider models are untuned:
# they get this in inverse proportion to their width.
_TUNED_RATE, _TUNED_WIDTH = 0.007, 128
# Trained weights have more to lose.
_CONTINUED_RATE_SHARE = 0.25
# A held rate is higher on average. At the full peak, `tiny` was later to learn sentence order.
_HELD_RATE_SHARE = 0.8
# The original's default number of masked copies.
_MOST_EPOCHS = 40
_LEAST_STEPS = 200
# Below this much text, longer sequences and larger batches would leave too few updates.
_LARGE_CORPUS_BYTES = 10**9
_TEXT_BYTES_PER_PIECE = 250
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
    steps = given.get("num_train_steps", steps)

    is_continued = given.get("init_checkpoint") is not None
    rate = _lamb_rate(config, batch, steps)
    if given.get("optimizer") == "adamw":
        rate = scaling.adamw_rate_for(config.hidden_size, norm_first=config.norm_first)
    if given.get("schedule") == "trapezoid":
        rate *= _HELD_RATE_SHARE
    return {
        "train_batch_size": batch,
        "num_train_steps": steps,
        "num_warmup_steps": min(scaling.warmup_steps_for(batch), math.ceil(steps / 20)),
        "learning_rate": float(f"{rate * (_CONTINUED_RATE_SHARE if is_continued else 1):.3g}"),
        # For the recipes that leave it open.
        "initial_weights": "local" if is_laptop_size(config) and not is_continued else "original",
    }


def default_recipe(given: Choices) -> Choices:
    """`fast` for a new model, with its warm-up left to `recipe_choices`."""
    if "recipe" in given or given.get("init_checkpoint") is not None:
        return {}
    return {name: value for name, value in recipe_flags("fast").items() if name not in WARMUPS}


def _lamb_rate(config: AlbertConfig, batch: int, steps: int) -> float:
    """The tuned rate for a short run, falling to the published rule as the run gets long."""
    if batch * steps >= scaling.PUBLISHED_EXAMPLES or steps >= LONG_RUN_STEPS:
        return scaling.learning_rate_for(batch)
    # At every batch size, the published rule has the same rate times root of the steps.
    for_length = scaling.PUBLISHED_LEARNING_RATE * math.sqrt(scaling.PUBLISHED_STEPS / steps)
    tuned = _TUNED_RATE * min(1.0, _TUNED_WIDTH / config.hidden_size)
    return max(scaling.learning_rate_for(batch), min(tuned, for_length))


def monitoring_choices(steps: int) -> Choices:
    """Four or so points on the held-out curve, each also a place to roll back to."""
    interval = min(5000, 100 * math.ceil(steps / 400))
    return {
        "save_checkpoints_steps": interval,
        "eval_every_steps": interval,
        "log_every_steps": min(100, math.ceil(steps / 80)),
    }

"""Carries the published ALBERT recipe over to another batch size, width or depth."""

import math

PUBLISHED_BATCH_SIZE = 4096
PUBLISHED_LEARNING_RATE = 0.00176
PUBLISHED_STEPS = 125_000
PUBLISHED_WARMUP_STEPS = 3125
PUBLISHED_EXAMPLES = PUBLISHED_BATCH_SIZE * PUBLISHED_STEPS
PUBLISHED_INITIALIZER_RANGE = 0.02
BETA_1, BETA_2 = 0.9, 0.999
# Runs this long are bound by the published rate; shorter ones bear several times more.
LONG_RUN_STEPS = 100_000
_DEEPEST_PUBLISHED = 24
_BASE_WIDTH = 768


def _require_positive(**values: int) -> None:
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"{name} is {value}, but must be above 0.")


def learning_rate_for(batch_size: int) -> float:
    """LAMB's peak rate for a run of 512 million examples.

    It grows with the root of the batch (You et al., arXiv 1904.00962). Short runs bear more.
    """
    _require_positive(batch_size=batch_size)
    return PUBLISHED_LEARNING_RATE * math.sqrt(batch_size / PUBLISHED_BATCH_SIZE)


def is_long_run(batch_size: int, steps: int) -> bool:
    return steps >= min(LONG_RUN_STEPS, train_steps_for(batch_size))


def rate_for_length(short_run_rate: float, batch_size: int, steps: int) -> float:
    """A rate that was tuned on short runs, falling to the published one as the run gets long."""
    published = learning_rate_for(batch_size)
    if is_long_run(batch_size, steps):
        return published
    # At every batch size, the published rule has the same rate times root of the steps.
    for_length = PUBLISHED_LEARNING_RATE * math.sqrt(PUBLISHED_STEPS / steps)
    return max(published, min(short_run_rate, for_length))


def adamw_rate_for(hidden_size: int, *, norm_first: bool) -> float:
    """BERT's rate, or with the norms first, cramming's carried over to another width."""
    return 1e-3 * math.sqrt(_BASE_WIDTH / hidden_size) if norm_first else 1e-4


def train_steps_for(batch_size: int) -> int:
    """The steps that show the model the published 512 million examples."""
    _require_positive(batch_size=batch_size)
    return math.ceil(PUBLISHED_EXAMPLES / batch_size)


def warmup_steps_for(batch_size: int, steps: int | None = None) -> int:
    """Warm-up's share of a run grows in step with the batch, so its length stays the same.

    Only batches so large that this would be over half the run get less. A run of fewer `steps`
    than the published length warms up for at most a twentieth of them.
    """
    published_steps = train_steps_for(batch_size)
    warmup = min(PUBLISHED_WARMUP_STEPS, published_steps // 2)
    if steps is None or steps >= published_steps:
        return warmup
    return min(warmup, math.ceil(steps / 20))


def initializer_range_for(hidden_size: int, num_layers: int) -> float:
    """A starting deviation at which the tokens' vectors stay distinct through all the layers.

    A matrix's gain is the deviation times the root of the width. Small-init (Nguyen and Salazar,
    arXiv 1910.05895) holds it at 0.63, which ALBERT-large shows to work for 24 layers. Each layer
    pulls the tokens together a little, so deeper stacks get less. Narrow models stall at that
    gain, so the result never exceeds the original's 0.02.
    """
    _require_positive(hidden_size=hidden_size, num_layers=num_layers)
    small_init = math.sqrt(2 / (5 * hidden_size))
    for_depth = min(1.0, math.sqrt(_DEEPEST_PUBLISHED / num_layers))
    return min(PUBLISHED_INITIALIZER_RANGE, small_init * for_depth)

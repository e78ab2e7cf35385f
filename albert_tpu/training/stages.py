"""Turns a recipe into a budget of ticks, and into stages that each have static shapes."""

import bisect
import dataclasses
import math

from albert_tpu.errors import Refused
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.layer_drop import LayerDrop
from albert_tpu.optim import local_rates, scaling
from albert_tpu.optim.schedule import Schedule
from albert_tpu.training.pacing import TICKS_PER_SECOND, Pacing, stored_pacing
from albert_tpu.training.recipe_settings import Staging
from albert_tpu.training.settings import MAX_STEPS, Recipe

_PUBLISHED_WARMUP_SHARE = scaling.PUBLISHED_WARMUP_STEPS / scaling.PUBLISHED_STEPS
# A held rate is higher on average. At the full peak, `tiny` was later to learn sentence order.
_HELD_RATE_SHARE = 0.8
# Too many steps err towards a low rate, which is the safe side.
_GUESSED_STEPS_PER_SECOND = 10
_PUBLISHED_SHORT_SHARE = 0.9
# The long examples need this much to teach the later positions.
_LEAST_LONG_STEPS, _LEAST_LONG_SECONDS = 1000, 600
# Less would not repay a second warm-up.
_LEAST_SHORT_SHARE = 0.25
# A shorter run would not repay building a graph for each depth.
_GROWTH_SHARE, _LEAST_GROWN_STEPS = 0.75, 1000


@dataclasses.dataclass(frozen=True)
class Stage:
    start: int
    batch_size: int
    layers: int
    # Whether it reads the short records.
    is_short: bool
    schedule: Schedule


@dataclasses.dataclass(frozen=True)
class Course:
    """`recipe` has its rate settled, and also its steps unless it goes by time."""

    recipe: Recipe
    staging: Staging
    pacing: Pacing
    stages: list[Stage]
    layer_drop: LayerDrop | None


def check_staging(staging: Staging, config: AlbertConfig) -> None:
    if staging.layer_drop_theta < 1 and not config.norm_first:
        raise Refused(
            "--layer_drop_theta needs --norm_first: otherwise a skipped block takes its norms "
            "with it. Add that, or use --recipe=layer_drop."
        )
    if staging.growth_share not in (0, "auto") and config.num_hidden_groups > 1:
        raise Refused(
            f"--growth_share repeats one shared layer more often, and this model has "
            f"{config.num_hidden_groups} groups of layers. Share them, or pass --growth_share=0."
        )


def plan_course(
    recipe: Recipe,
    staging: Staging,
    config: AlbertConfig,
    num_examples: int,
    mean_lengths: dict[bool, float],
) -> Course:
    """`mean_lengths` has an example's tokens in the records, and under True in the short ones."""
    check_staging(staging, config)
    pacing = _pacing(recipe, staging, config, num_examples, mean_lengths)
    total, share = pacing.total_ticks, recipe.warmup_proportion
    if recipe.goes_by_time:
        warmup = int(total * (_PUBLISHED_WARMUP_SHARE if share is None else share))
        steps = guessed_steps(recipe)
    else:
        recipe, steps = dataclasses.replace(recipe, num_train_steps=total), total
        warmup = recipe.warmup_steps if share is None else math.ceil(total * share)
        recipe = dataclasses.replace(recipe, num_warmup_steps=warmup)
    if (rate := recipe.learning_rate) == "auto":
        rate = automatic_rate(recipe, config, steps)
    recipe = dataclasses.replace(recipe, learning_rate=rate)
    schedule = Schedule(
        rate, total, warmup, recipe.start_warmup_step, recipe.poly_power, recipe.schedule
    )
    layer_drop = None
    if staging.layer_drop_theta < 1:
        decay_ticks = max(total * staging.layer_drop_decay, 1e-9)
        layer_drop = LayerDrop(staging.layer_drop_theta, decay_ticks, recipe.random_seed)
    return Course(recipe, staging, pacing, _stages(recipe, staging, config, schedule), layer_drop)


def automatic_rate(recipe: Recipe, config: AlbertConfig, steps: int) -> float:
    batch = recipe.train_batch_size
    if recipe.optimizer == "adamw":
        rate = scaling.adamw_rate_for(config.hidden_size, norm_first=config.norm_first)
    elif recipe.optimizer == "muon":
        rate = local_rates.muon_rate(batch, steps)
    elif recipe.initial_weights == "local":
        rate = local_rates.peak_rate(batch, steps)
    else:
        rate = scaling.learning_rate_for(batch)
    return for_schedule(rate, recipe.schedule)


def for_schedule(rate: float, schedule: str) -> float:
    """Also rounds it, so that it can be printed and given again."""
    return float(f"{rate * (_HELD_RATE_SHARE if schedule == 'trapezoid' else 1):.3g}")


def short_phase_warning(course: Course) -> str | None:
    schedule, total = course.stages[0].schedule, course.pacing.total_ticks
    if not schedule.total_steps < schedule.warmup_end <= total:
        return None
    return (
        "The short examples end before their warm-up does, so their rate never peaks or decays. "
        f"Use --warmup_proportion={schedule.total_steps / total / 10:.2g}."
    )


def repeated_pacing(folder: str) -> Pacing:
    if not (stored := stored_pacing(folder)):
        raise Refused(
            f"--repeat_budget_of={folder} is no run with --num_train_hours. Name such a run's "
            "folder, or give --num_train_steps."
        )
    return stored[0]


def guessed_steps(recipe: Recipe) -> int:
    """In a time budget. It ignores the devices, so that they still decide only the speed."""
    seconds = _timed_pacing(recipe).total_ticks / TICKS_PER_SECOND
    return min(MAX_STEPS, math.ceil(seconds * _GUESSED_STEPS_PER_SECOND))


def _timed_pacing(recipe: Recipe) -> Pacing:
    if recipe.repeat_budget_of is not None:
        return repeated_pacing(recipe.repeat_budget_of)
    return Pacing(math.ceil((recipe.num_train_hours or 0) * 3600 * TICKS_PER_SECOND), is_timed=True)


def _pacing(
    recipe: Recipe,
    staging: Staging,
    config: AlbertConfig,
    num_examples: int,
    mean_lengths: dict[bool, float],
) -> Pacing:
    if recipe.goes_by_time:
        return _timed_pacing(recipe)
    if not recipe.num_train_tokens and not recipe.num_train_epochs:
        return Pacing(recipe.train_steps)
    tokens = (
        recipe.num_train_tokens
        or (recipe.num_train_epochs or 0) * num_examples * mean_lengths[False]
    )

    def is_enough(steps: int) -> bool:
        stages = _stages(recipe, staging, config, Schedule(0.0, steps))
        ends = [*(stage.start for stage in stages[1:]), steps]
        read = sum(
            (end - stage.start) * stage.batch_size * mean_lengths[stage.is_short]
            for stage, end in zip(stages, ends, strict=True)
        )
        return read >= tokens or math.isclose(read, tokens)

    if not is_enough(MAX_STEPS):
        raise Refused(f"That budget is above the most, which is {MAX_STEPS:,} steps. Lower it.")
    return Pacing(bisect.bisect_left(range(MAX_STEPS), True, lo=1, key=is_enough))


def _short_ticks(recipe: Recipe, staging: Staging, total: int) -> int:
    if staging.short_share != "auto":
        return min(round(total * staging.short_share), total - 1)
    long = _LEAST_LONG_SECONDS * TICKS_PER_SECOND if recipe.goes_by_time else _LEAST_LONG_STEPS
    short = min(round(total * _PUBLISHED_SHORT_SHARE), total - long)
    return short if short >= total * _LEAST_SHORT_SHARE else 0


def growth_share(recipe: Recipe, staging: Staging, config: AlbertConfig, steps: int) -> float:
    if staging.growth_share != "auto":
        return staging.growth_share
    # Trained weights already use their depth.
    can_grow = recipe.initial_weights == "local" and config.num_hidden_groups == 1
    return _GROWTH_SHARE if can_grow and steps >= _LEAST_GROWN_STEPS else 0.0


def _stairs(values: list[int], total: int, share: float) -> dict[int, int]:
    """Each value by the tick at which it starts, evenly spaced. Any run reaches the last."""
    end = min(total * share, total - 1)
    return {round(end * n / max(1, len(values) - 1)): value for n, value in enumerate(values)}


def _stages(recipe: Recipe, staging: Staging, config: AlbertConfig, whole: Schedule) -> list[Stage]:
    total = whole.total_steps
    batches = _stairs(staging.batch_sizes(recipe.train_batch_size), total, staging.batch_ramp_share)
    steps, layers = (
        guessed_steps(recipe) if recipe.goes_by_time else total,
        config.num_hidden_layers,
    )
    share = growth_share(recipe, staging, config, steps)
    depths = _stairs(staging.layer_counts(layers) if share else [layers], total, share)
    long_from = _short_ticks(recipe, staging, total)
    # Each length has a schedule of its own, as in You et al., arXiv 1904.00962.
    short = long = whole
    if long_from:
        short = dataclasses.replace(whole, total_steps=long_from)
        second_warmup = min(whole.warmup_steps, (total - long_from) // 4)
        long = dataclasses.replace(
            whole, warmup_start=long_from, warmup_steps=second_warmup, origin=long_from
        )

    def at(stairs: dict[int, int], tick: int) -> int:
        return stairs[max(start for start in stairs if start <= tick)]

    return [
        Stage(
            tick,
            at(batches, tick),
            at(depths, tick),
            tick < long_from,
            short if tick < long_from else long,
        )
        for tick in sorted({*batches, *depths, long_from})
    ]

"""How `pretrain` settles its choices against flags and earlier starts, and tells of them."""

from albert_tpu.model.config import AlbertConfig
from albert_tpu.progress import log
from albert_tpu.training.pretraining import preflight, sizing
from albert_tpu.training.pretraining.sizing import Choices
from albert_tpu.training.recipes import BUDGETS, TIME_BUDGETS, WARMUPS, overridden, recipe_flags
from albert_tpu.training.settings import PretrainingRun


def settled(choices: Choices, earlier: Choices, given: Choices) -> Choices:
    """A flag wins over what this folder used before, and that over today's choice."""
    return {name: given.get(name, earlier.get(name, value)) for name, value in choices.items()}


def likely_run(config: AlbertConfig, given: Choices, corpus_bytes: int) -> PretrainingRun:
    corpus_bytes = max(1, corpus_bytes)
    examples = sizing.likely_examples(config, corpus_bytes, given)
    return PretrainingRun.pick(
        sizing.training_choices(config, examples, corpus_bytes, given) | given
    )


def check_start(run: PretrainingRun, config: AlbertConfig) -> None:
    flag = run.recipe.initializer_range
    preflight.check_start(run, preflight.with_initializer_range(config, flag))


def training_flags(chosen: Choices, earlier: Choices, given: Choices) -> Choices:
    """Settles and announces `chosen`, and gives it with all other flags."""
    chosen = settled(chosen, earlier, given)
    given = _earlier_time_budget(earlier, given) | given
    monitoring: Choices = {}
    if TIME_BUDGETS & given.keys():
        chosen.pop("num_warmup_steps", None)
    else:
        monitoring = sizing.monitoring_choices(chosen["num_train_steps"])
    chosen = {k: v for k, v in overridden(chosen, given).items() if k in chosen}
    announce("Training", chosen)
    # A run that is extended past the range of `fast` must go on as it began.
    begun = {name: earlier[name] for name in earlier.keys() & recipe_flags("fast").keys() - WARMUPS}
    return monitoring | begun | given | chosen


def _earlier_time_budget(earlier: Choices, given: Choices) -> Choices:
    """Like a budget of steps, it stands until a flag replaces it."""
    if {*BUDGETS, "num_warmup_steps"} & given.keys() or not any(map(earlier.get, TIME_BUDGETS)):
        return {}
    names = (*TIME_BUDGETS, "warmup_proportion")
    return {name: earlier[name] for name in names if earlier.get(name) is not None}


def announce(stage: str, choices: Choices) -> None:
    flags = (f"--{name}={value}" for name, value in choices.items() if value is not None)
    log.info("\n%s: %s", stage, " ".join(flags))

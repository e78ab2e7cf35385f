"""How `pretrain` settles, checks and tells its choices, for text and for phonemes."""

import os
from typing import Any

from albert_tpu.errors import Faults, Refused
from albert_tpu.model.checkpoint import find_checkpoint
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.formats.stored_vocabulary import vocabulary_in
from albert_tpu.progress import log
from albert_tpu.training import risks, run_files
from albert_tpu.training.engines.devices import open_devices
from albert_tpu.training.engines.hosts import find_placement
from albert_tpu.training.pretraining import preflight, sizing
from albert_tpu.training.pretraining.run import (
    check_batch,
    check_before_connecting,
)
from albert_tpu.training.pretraining.sizing import Choices
from albert_tpu.training.recipes import BUDGETS, TIME_BUDGETS, overridden
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.stages import check_staging, repeated_pacing
from albert_tpu.training.supervision.job import Scores


def settled(choices: Choices, earlier: Choices, given: Choices) -> Choices:
    """A flag wins over what this folder used before, and that over today's choice."""
    return {name: given.get(name, earlier.get(name, value)) for name, value in choices.items()}


def check_training(
    config: AlbertConfig, given: Choices, corpus_bytes: int, records: str, faults: Faults
) -> None:
    """All that can be checked before there are records."""
    with faults.collect():
        run = likely_run(config, given | {"input_file": records}, corpus_bytes)
        check_staging(run.staging, config)
        if run.recipe.repeat_budget_of is not None:
            repeated_pacing(run.recipe.repeat_budget_of)
        if find_placement().size > 1:
            raise Refused(
                "pretrain runs in one process. Start just one, or for text, make the vocabulary "
                "and records first, and start run_pretraining on them."
            )
        if run.execution.use_tpu:
            check_before_connecting(run, faults)
        else:
            check_batch(run, open_devices(run.execution).replicas)
            # It uses TensorFlow, so on a TPU it has to wait for the connection.
            check_start(run, config)


def likely_run(config: AlbertConfig, given: Choices, corpus_bytes: int) -> PretrainingRun:
    corpus_bytes = max(1, corpus_bytes)
    examples = sizing.likely_examples(config, corpus_bytes, given)
    return PretrainingRun.pick(
        sizing.training_choices(config, examples, corpus_bytes, given) | given
    )


def check_start(run: PretrainingRun, config: AlbertConfig) -> None:
    flag = run.recipe.initializer_range
    preflight.check_start(run, preflight.with_initializer_range(config, flag))


def training_flags(stage: str, chosen: Choices, earlier: Choices, given: Choices) -> Choices:
    """Settles and announces `chosen`, and gives it with all other flags."""
    chosen = settled(chosen, earlier, given)
    given = _earlier_time_budget(earlier, given) | given
    monitoring: Choices = {}
    if TIME_BUDGETS & given.keys():
        chosen.pop("num_warmup_steps", None)
    else:
        monitoring = sizing.monitoring_choices(chosen["num_train_steps"])
    chosen = {k: v for k, v in overridden(chosen, given).items() if k in chosen}
    announce(stage, chosen)
    return monitoring | given | chosen


def _earlier_time_budget(earlier: Choices, given: Choices) -> Choices:
    """Like a budget of steps, it stands until a flag replaces it."""
    if {*BUDGETS, "num_warmup_steps"} & given.keys() or not any(map(earlier.get, TIME_BUDGETS)):
        return {}
    names = (*TIME_BUDGETS, "warmup_proportion")
    return {name: earlier[name] for name in names if earlier.get(name) is not None}


def tell_outcome(folder: str, scores: Scores, source: str) -> None:
    if (gain := scores.get("context_gain")) is not None:
        verdict = (
            "the model uses the words around a gap"
            if gain >= risks.CLEAR_CONTEXT_GAIN
            else "the model hardly uses context yet; give it more text or --num_train_steps"
        )
        log.info("context_gain on %s text is %.2f nats: %s.", source, gain, verdict)
    paths: dict[str, Any] = {
        "Model": find_checkpoint(folder),
        "Vocabulary": vocabulary_in(folder),
        "Scores": os.path.join(folder, run_files.EVAL_RESULTS),
        "Report": os.path.join(folder, run_files.REPORT),
    }
    log.info("%s", "\n".join(f"{f'{name}:':12}{path}" for name, path in paths.items()))


def announce(stage: str, choices: Choices) -> None:
    log.info("\n%s: %s", stage, " ".join(f"--{name}={value}" for name, value in choices.items()))

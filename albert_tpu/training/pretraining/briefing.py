"""Tells the user, before step 1, what a run will do and what may waste it."""

import dataclasses

import numpy as np

from albert_tpu.data.input import drawn_cap_warning
from albert_tpu.data.record_set import RecordSet
from albert_tpu.data.settings import ExampleSettings
from albert_tpu.data.statistics import RecordStatistics
from albert_tpu.model.weights import WORD_EMBEDDINGS
from albert_tpu.progress import log
from albert_tpu.training import risks
from albert_tpu.training.checkpoint_space import checkpoint_space
from albert_tpu.training.engines.devices import Devices, tpu_size
from albert_tpu.training.logs.run_record import RunRecord
from albert_tpu.training.micro_batch import choose_micro_batch
from albert_tpu.training.pretraining.preflight import Checked, collapse_risk
from albert_tpu.training.recipes import recipe_flags
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.stages import short_phase_warning
from albert_tpu.training.supervision.job import Job

_SAMPLE_RECORDS = 256


def brief(
    run: PretrainingRun, checked: Checked, devices: Devices, record: RunRecord, job: Job
) -> None:
    inputs, recipe, records = run.inputs, checked.course.recipe, checked.records
    log.info("Using %s.", devices)
    log.info(
        f"{record.facts['parameters']:,} parameters; {records.num_records:,} records of length "
        f"{records.max_seq_length} with up to {records.max_predictions_per_seq} targets."
    )
    if checked.saved_step and inputs.init_checkpoint is not None:
        log.info("The run has its own checkpoints, so --init_checkpoint is not read.")
    if (run.recipe.initial_weights, recipe.initial_weights) == ("local", "original"):
        log.info("The run has weights already, so --initial_weights is not read.")
    if inputs.do_train:
        log.info(
            f"Batch {recipe.train_batch_size} ({job.step.micro_batch_size} at a time), "
            f"{recipe.optimizer} at peak rate {job.step.schedule.peak_rate:.3g}, seed "
            f"{recipe.random_seed}."
        )
        if share := checked.rate_shares.get(WORD_EMBEDDINGS):
            log.info(f"The new word embeddings get {share:.3g} times that rate.")
        if recipe.num_train_tokens or recipe.num_train_epochs:
            log.info(f"The budget comes to {recipe.train_steps:,} steps.")
        if recipe.train_masked_lm_prob and not records.drawn_share:
            log.info("The masks are not dynamic records', so --train_masked_lm_prob is not read.")
        for warning in _training_warnings(run, checked, devices, record.facts["parameters"]):
            log.warning("%s", warning)
    scored = job.evaluation_data
    if (inputs.do_eval or inputs.eval_file) and scored and not scored.is_held_out:
        log.warning(
            "Evaluation scores the training records, which flatters the model. Name held-out "
            "ones with --eval_file."
        )


def _training_warnings(
    run: PretrainingRun, checked: Checked, devices: Devices, parameters: int
) -> list[str]:
    recipe, records = checked.course.recipe, checked.records
    masks_are_fixed = records.masking == "static" and not recipe.masked_lm_budget
    warnings: list[str | None] = [*risks.recipe_warnings(recipe, checked.saved_step or 0)]
    if not recipe.goes_by_time:
        warnings.append(risks.epochs_warning(recipe, records.num_records, masks_are_fixed))
    if run.execution.use_tpu:
        warnings.append(risks.pod_cache_warning(records, tpu_size(run.execution)[1]))
    warnings.append(short_phase_warning(checked.course))
    warnings.append(collapse_risk(run, checked.config))
    warnings.append(_late_memory_warning(run, checked, devices))
    if checked.is_head_start and recipe.optimizer != "lamb":
        warnings.append(
            "Only LAMB gives a new vocabulary's embeddings a rate of their own, so they will learn "
            "slowly. Leave --recipe and --optimizer out."
        )
    if masks_are_fixed:
        warnings += _stored_mask_warnings(records)
    warnings.append(drawn_cap_warning(records, recipe.masked_lm_budget, checked.vocabulary_info))
    if run.inputs.recipe:
        warnings.append(_other_examples_warning(run.inputs.recipe, records))
    if not checked.saved_step:
        steps, folder = recipe.train_steps, run.inputs.output_dir
        warnings.append(checkpoint_space(parameters, steps, run.monitoring, folder).warning())
    return [warning for warning in warnings if warning]


def _late_memory_warning(run: PretrainingRun, checked: Checked, devices: Devices) -> str | None:
    """Without stages, a micro-batch that is too large fails at the first step."""
    given, records = run.execution.micro_batch_size, checked.records
    if not given or len(checked.course.stages) == 1:
        return None
    shape = (records.max_seq_length, records.max_predictions_per_seq)
    unset = dataclasses.replace(run.execution, micro_batch_size=None, pack=False)
    fitting = choose_micro_batch(checked.config, given * devices.replicas, shape, unset, devices)
    if fitting >= given:
        return None
    return (
        f"--micro_batch_size={given} may fit the first stages, and run out of memory in the last. "
        f"Use --micro_batch_size={fitting}."
    )


def _stored_mask_warnings(records: RecordSet) -> list[str]:
    """The original makes its records without a word about these."""
    sample = records.sample(_SAMPLE_RECORDS)
    statistics = RecordStatistics(records.max_seq_length, records.max_predictions_per_seq)
    names = ("input_mask", "masked_lm_weights")
    statistics.add_sizes(*(np.count_nonzero(sample[name], axis=1) for name in names))
    asked = records.mask_settings.get("masked_lm_prob", ExampleSettings.masked_lm_prob)
    return statistics.warnings(asked)


def _other_examples_warning(recipe: str, records: RecordSet) -> str | None:
    """Half of a recipe may lie in how its records are made."""
    made_with = records.sources[0].manifest.settings if records.sources else {}
    others = [
        f"--{name}={str(value).lower()}"
        for name, value in recipe_flags(recipe).items()
        if name in ExampleSettings.__dataclass_fields__ and made_with.get(name) != value
    ]
    if not others:
        return None
    return (
        f"The records were not made with the recipe's {', '.join(others)}. If that isn't meant, "
        f"make them with create_pretraining_data --recipe={recipe}."
    )

"""Assembles the supervisor's jobs for a pretraining run that has passed its checks."""

import dataclasses
from typing import Any

from albert_tpu.data.record_set import RecordSet
from albert_tpu.model import weights
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.initial_weights import original_start
from albert_tpu.model.local_start import local_start
from albert_tpu.model.weights import Arrays
from albert_tpu.training import risks
from albert_tpu.training.engines.devices import Devices
from albert_tpu.training.logs.run_record import RunRecord
from albert_tpu.training.micro_batch import choose_micro_batch
from albert_tpu.training.pretraining.data import EvaluationRecords, TrainingRecords, find_mask_id
from albert_tpu.training.pretraining.preflight import Checked
from albert_tpu.training.pretraining.task import PretrainingTask, log_frequencies
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.staged_jobs import Material, staged_jobs
from albert_tpu.training.stages import Stage
from albert_tpu.training.supervision.job import Job


def _shape(records: RecordSet) -> tuple[int, int]:
    return records.max_seq_length, records.max_predictions_per_seq


def describe_run(
    run: PretrainingRun, checked: Checked, devices: Devices, init_checkpoint: str | None
) -> RunRecord:
    records, as_dict, settled = checked.records, dataclasses.asdict, checked.course.recipe
    recipe = as_dict(settled) | as_dict(run.staging) | checked.config.as_json()
    recipe |= {
        "learning_rate": settled.peak_rate,
        "records": records.fingerprint,
        "short_records": checked.short_records and checked.short_records.fingerprint,
        "init_checkpoint": init_checkpoint,
    }
    if settled.goes_by_time:
        del recipe["num_train_steps"], recipe["num_warmup_steps"]
    settings: dict[str, Any] = {}
    for group in (run.inputs, run.vocabulary, run.execution, run.monitoring, run.guards):
        settings |= as_dict(group)
    settings |= {
        "engine": devices.engine,
        "precision": devices.precision,
        "micro_batch_size": choose_micro_batch(
            checked.config, settled.train_batch_size, _shape(records), run.execution, devices
        ),
        "max_seq_length": records.max_seq_length,
        "max_predictions_per_seq": records.max_predictions_per_seq,
    }
    facts = {
        "device": devices.kind,
        "replicas": devices.replicas,
        "parameters": weights.count_parameters(weights.pretraining_shapes(checked.config)),
        "training_records": records.num_records,
        "held_out_records": checked.held_out.num_records if checked.held_out else 0,
        "masking": records.masking,
        "vocabulary": checked.vocabulary_info and as_dict(checked.vocabulary_info),
    }
    return RunRecord(recipe, settings, facts)


def build_jobs(
    run: PretrainingRun, checked: Checked, devices: Devices, record: RunRecord
) -> list[Job]:
    config, records, recipe = checked.config, checked.records, checked.course.recipe
    token_counts = records.token_counts(config.vocab_size)
    mask_id = find_mask_id(records, checked.vocabulary_info)
    shapes = weights.pretraining_shapes(config)
    # Many published models have none, and a random one's scores would mean nothing.
    only_scored = {} if run.inputs.do_train else checked.loaded_weights
    lacks_order_head = bool(only_scored) and weights.SENTENCE_ORDER_WEIGHTS not in only_scored

    def initial_weights() -> Arrays:
        if recipe.initial_weights == "local":
            return local_start(config, log_frequencies(token_counts), recipe.random_seed)
        new = {name: shape for name, shape in shapes.items() if name not in checked.loaded_weights}
        drawn = original_start(new, config.initializer_range, recipe.random_seed)
        return drawn | checked.loaded_weights

    def task(stage_config: AlbertConfig, **options: Any) -> PretrainingTask:
        return PretrainingTask(
            stage_config,
            token_counts=token_counts,
            mask_id=mask_id,
            has_sentence_task=records.has_sentence_task and not lacks_order_head,
            **options,
        )

    def records_of(stage: Stage) -> RecordSet:
        return checked.short_records if stage.is_short and checked.short_records else records

    def training_data(stage: Stage) -> TrainingRecords:
        return TrainingRecords(
            records=records_of(stage),
            batch_size=stage.batch_size,
            masked_lm_budget=recipe.masked_lm_budget,
            vocabulary=checked.vocabulary_info,
            seed=recipe.random_seed,
        )

    is_from_noise = recipe.initial_weights == "original" and not record.recipe["init_checkpoint"]
    material = Material(
        config=config,
        weight_shapes=shapes,
        initial_weights=initial_weights,
        task=task,
        training_data=training_data,
        example_shape=lambda stage: _shape(records_of(stage)),
        evaluation_data=_evaluation_records(run, checked, task(config), devices.replicas),
        has_held_out=bool(checked.held_out),
        safer_initializer_range=risks.safer_initializer_range(config) if is_from_noise else None,
    )
    return staged_jobs(run, checked.course, material, devices, record.recipe_digest)


def _evaluation_records(
    run: PretrainingRun, checked: Checked, task: PretrainingTask, replicas: int
) -> EvaluationRecords:
    """The training records stand in where there are no held-out ones, as in the original."""
    scored = checked.held_out or checked.records
    return EvaluationRecords(
        records=scored,
        task=task,
        # Rounded up, since padding makes any size give the same scores.
        batch_size=-(-run.monitoring.eval_batch_size // replicas) * replicas,
        masked_lm_budget=run.recipe.masked_lm_budget,
        vocabulary=checked.vocabulary_info,
        max_batches=run.monitoring.max_eval_steps,
        is_held_out=bool(checked.held_out)
        and not set(scored.paths).intersection(checked.records.paths),
    )

"""Assembles the step and the supervisor's job for a fine-tuning problem."""

import dataclasses
import math
from typing import Any

from albert_tpu.finetune.head import Head
from albert_tpu.finetune.input import TrainingExamples
from albert_tpu.finetune.problem import Problem
from albert_tpu.finetune.scoring import ScoredExamples
from albert_tpu.finetune.settings import TuningRun
from albert_tpu.finetune.start import Start
from albert_tpu.finetune.task import TuningTask
from albert_tpu.model import weights as names
from albert_tpu.model.flops import training_flops_per_example
from albert_tpu.optim.schedule import Schedule
from albert_tpu.progress import log
from albert_tpu.runtime import tf
from albert_tpu.training.engines.devices import Devices
from albert_tpu.training.engines.engine import Engine
from albert_tpu.training.logs.run_record import RunRecord, earlier_recipe
from albert_tpu.training.micro_batch import choose_micro_batch
from albert_tpu.training.pacing import Pacing
from albert_tpu.training.settings import Execution
from albert_tpu.training.starting import start_engine
from albert_tpu.training.step import Step
from albert_tpu.training.supervision.job import Job
from albert_tpu.training.supervision.timetable import Timetable

_SAVES_IN_A_RUN, _LINES_IN_A_RUN = 4, 50


def scoring_engine(start: Start, head: Head, execution: Execution, devices: Devices) -> Engine:
    """One that can only evaluate and predict."""
    task = TuningTask(config=start.config, head=head, skip_padding=devices.takes_any_shape)
    dtype, micro_batch_size = tf.as_dtype(devices.precision), execution.micro_batch_size
    step = Step(task, "adamw", Schedule(0.0, 1), dtype=dtype, micro_batch_size=micro_batch_size)
    return start_engine(step, devices)


def build_job(
    run: TuningRun,
    start: Start,
    problem: Problem,
    evaluation: ScoredExamples | None,
    devices: Devices,
) -> tuple[Job, RunRecord]:
    assert problem.training
    recipe, head = run.recipe, problem.head
    training = TrainingExamples(problem.training, head, recipe.train_batch_size, recipe.random_seed)
    choices, length = training.choices, training.length
    steps = recipe.steps(problem.epoch_size or training.num_examples)
    task = TuningTask(
        config=start.config,
        head=head,
        dropout_prob=recipe.dropout_prob,
        recompute=run.execution.recompute,
        skip_padding=devices.takes_any_shape,
    )
    step = Step(
        task=task,
        optimizer=recipe.optimizer,
        schedule=Schedule(recipe.peak_rate(start.config, steps), steps, recipe.warmup_steps(steps)),
        dtype=tf.as_dtype(devices.precision),
        micro_batch_size=choose_micro_batch(
            start.config, recipe.train_batch_size, (length, 0), run.execution, devices, choices
        ),
        skip_unusable=run.guards.mode("nonfinite") != "off",
        skip_spikes=run.guards.mode("spike") == "on",
        xla=devices.xla,
    )
    # Loaded now, so that a faulty checkpoint is refused before anything is written.
    loaded = {} if start.is_own else start.starting_weights(head, recipe.random_seed)
    record = _describe(run, start, problem, devices, step, training)
    mean_length = math.ceil(problem.training.encoded.lengths.mean())
    computed_length = mean_length if devices.takes_any_shape else length
    job = Job(
        step=step,
        timetable=_timetable(run, steps, evaluates=evaluation is not None),
        guards=run.guards,
        weight_shapes=task.trained_shapes,
        initial_weights=lambda: loaded or start.trained_weights(head),
        training_data=training,
        evaluation_data=evaluation,
        recipe_digest=record.recipe_digest,
        flops_per_step=recipe.train_batch_size
        * choices
        * training_flops_per_example(start.config, computed_length, 0),
        peak_flops=devices.peak_flops,
        length_flags="--train_step or --num_train_epochs",
    )
    return job, record


def announce(job: Job, seed: int) -> None:
    schedule, data = job.step.schedule, job.training_data
    log.info(
        f"{data.num_examples:,} examples; {schedule.total_steps:,} steps of {data.batch_size} "
        f"({job.step.micro_batch_size} at a time), or "
        f"{schedule.total_steps * data.batch_size / data.num_examples:.2g} epochs; "
        f"{job.step.optimizer} at peak rate {schedule.peak_rate:.3g} after "
        f"{schedule.warmup_steps:,} steps of warm-up; seed {seed}."
    )
    if schedule.warmup_steps > schedule.total_steps:
        log.warning("The warm-up outlasts the run. Lower --warmup_step to reach the peak rate.")


def _timetable(run: TuningRun, steps: int, *, evaluates: bool) -> Timetable:
    monitoring = run.monitoring
    interval = monitoring.save_checkpoints_steps
    if interval is None:
        interval = math.ceil(steps / _SAVES_IN_A_RUN)
    return Timetable(
        pacing=Pacing(steps),
        log_every=monitoring.log_every_steps or min(100, math.ceil(steps / _LINES_IN_A_RUN)),
        save_every=interval,
        save_every_secs=monitoring.save_checkpoints_secs,
        evaluate_every=interval if evaluates else 0,
        evaluate_at_end=evaluates,
    )


def _describe(
    run: TuningRun,
    start: Start,
    problem: Problem,
    devices: Devices,
    step: Step,
    training: TrainingExamples,
) -> RunRecord:
    as_dict, places = dataclasses.asdict, run.places
    origin = start.model.name if start.model else None
    if start.is_own:
        origin = earlier_recipe(places.output_dir).get("init_checkpoint")
    recipe = start.config.as_json() | {
        "train_batch_size": run.recipe.train_batch_size,
        "optimizer": step.optimizer,
        "learning_rate": step.schedule.peak_rate,
        "num_train_steps": step.schedule.total_steps,
        "num_warmup_steps": step.schedule.warmup_steps,
        "max_seq_length": problem.head.max_seq_length,
        "dropout_prob": run.recipe.dropout_prob,
        "random_seed": run.recipe.random_seed,
        "records": training.fingerprint,
        "init_checkpoint": origin,
    }
    settings: dict[str, Any] = {}
    for group in (places, run.phases, run.vocabulary, run.execution, run.monitoring, run.guards):
        settings |= as_dict(group)
    settings |= {
        "engine": devices.engine,
        "precision": devices.precision,
        "micro_batch_size": step.micro_batch_size,
    }
    facts = {
        "task": problem.name,
        "best_by": (problem.evaluation or training.split).best_by,
        "device": devices.kind,
        "replicas": devices.replicas,
        "parameters": names.count_parameters(step.task.trained_shapes),
        "training_records": training.num_examples,
        "held_out_records": len(problem.evaluation.encoded) if problem.evaluation else 0,
    }
    return RunRecord(recipe, settings, facts)

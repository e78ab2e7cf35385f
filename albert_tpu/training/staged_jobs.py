"""Assembles the supervisor's jobs for the stages of any kind of pretraining."""

import dataclasses
from collections.abc import Callable

from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.flops import training_flops_per_example
from albert_tpu.model.weights import Arrays, Shapes
from albert_tpu.optim.local_rates import rate_shares
from albert_tpu.runtime import tf
from albert_tpu.training.engines.devices import Devices
from albert_tpu.training.micro_batch import choose_micro_batch
from albert_tpu.training.pacing import TICKS_PER_SECOND
from albert_tpu.training.pretraining.data import TrainingRecords
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.stages import Course, Stage
from albert_tpu.training.step import Step
from albert_tpu.training.supervision.job import EvaluationData, Job
from albert_tpu.training.supervision.timetable import Timetable
from albert_tpu.training.task import Task

_DEFAULT_EVAL_EVERY_STEPS = 5000
# A kill costs a time budget at most this share.
_SAVES_IN_A_TIME_BUDGET = 25


@dataclasses.dataclass(frozen=True, kw_only=True)
class Material:
    """What one kind of pretraining brings to every course."""

    config: AlbertConfig
    weight_shapes: Shapes
    initial_weights: Callable[[], Arrays]
    # For the config of a stage, and `PretrainingTask`'s options on how to compute it.
    task: Callable[..., Task]
    training_data: Callable[[Stage], TrainingRecords]
    # The length of a stage's examples, and the most targets in one.
    example_shape: Callable[[Stage], tuple[int, int]]
    evaluation_data: EvaluationData
    has_held_out: bool
    safer_initializer_range: float | None


def staged_jobs(
    run: PretrainingRun, course: Course, material: Material, devices: Devices, recipe_digest: int
) -> list[Job]:
    stages, jobs = course.stages, []
    timetable = _timetable(run, course, material.has_held_out)
    # Stages that differ only in their batch share a step, and so an engine.
    steps: dict[tuple[int, bool], Step] = {}
    for number, stage in enumerate(stages):
        config = dataclasses.replace(material.config, num_hidden_layers=stage.layers)
        length, predictions = material.example_shape(stage)
        if (kind := (stage.layers, stage.is_short)) not in steps:
            steps[kind] = _step(run, course, material, devices, stage)
        summary = (
            f"stage {number + 1} of {len(stages)}, with batch {stage.batch_size}, length {length} "
            f"and {stage.layers} of {material.config.num_hidden_layers} layers."
        )
        flops = stage.batch_size * training_flops_per_example(config, length, predictions)
        data = material.training_data(stage)
        if run.execution.pack:
            data = dataclasses.replace(data, packed_for=devices.replicas)
            flops *= data.fill() if devices.peak_flops else 1
        job = Job(
            step=steps[kind],
            timetable=timetable,
            guards=run.guards,
            weight_shapes=material.weight_shapes,
            initial_weights=material.initial_weights,
            training_data=data,
            evaluation_data=material.evaluation_data,
            # A new stage moves the loss, so the guards must start afresh as for a new recipe.
            recipe_digest=recipe_digest + number,
            flops_per_step=flops,
            peak_flops=devices.peak_flops,
            safer_initializer_range=material.safer_initializer_range,
            summary=summary if len(stages) > 1 else "",
        )
        jobs.append(job)
    return jobs


def _step(
    run: PretrainingRun, course: Course, material: Material, devices: Devices, stage: Stage
) -> Step:
    recipe, config = course.recipe, material.config

    def micro_batch(stage: Stage) -> int:
        shape = material.example_shape(stage)
        return choose_micro_batch(config, recipe.train_batch_size, shape, run.execution, devices)

    tokens = micro_batch(stage) * material.example_shape(stage)[0]
    gains = devices.gains_by_fusing(tokens * config.intermediate_size)
    is_local = recipe.initial_weights == "local"
    return Step(
        task=material.task(
            dataclasses.replace(config, num_hidden_layers=stage.layers),
            recompute=run.execution.recompute,
            skip_padding=devices.takes_any_shape,
            fuse=gains and run.execution.xla is None,
            layer_drop=course.layer_drop,
        ),
        optimizer=recipe.optimizer,
        schedule=stage.schedule,
        rate_shares=rate_shares(config, recipe.optimizer) if is_local else {},
        dtype=tf.as_dtype(devices.precision),
        micro_batch_size=micro_batch(stage),
        skip_unusable=run.guards.mode("nonfinite") != "off",
        skip_spikes=run.guards.mode("spike") == "on",
        beta_2=recipe.adam_beta2,
        clip_norm=recipe.clip_norm,
        xla=devices.xla,
        packed=run.execution.pack,
        scoring_micro_batch_size=micro_batch(course.stages[-1]),
    )


def _timetable(run: PretrainingRun, course: Course, has_held_out: bool) -> Timetable:
    monitoring, pacing = run.monitoring, course.pacing
    interval, save_every_secs = monitoring.eval_every_steps, monitoring.save_checkpoints_secs
    is_asked_for = run.inputs.do_eval or bool(interval) or run.inputs.eval_file is not None
    if interval is None:
        interval = _DEFAULT_EVAL_EVERY_STEPS if has_held_out else 0
    if pacing.is_timed:
        budget_secs = pacing.total_ticks / TICKS_PER_SECOND
        save_every_secs = min(save_every_secs, budget_secs / _SAVES_IN_A_TIME_BUDGET)
    return Timetable(
        pacing=pacing,
        log_every=monitoring.log_every_steps,
        save_every=monitoring.save_checkpoints_steps,
        save_every_secs=save_every_secs,
        evaluate_every=interval,
        evaluate_at_end=is_asked_for,
        stage_starts=tuple(stage.start for stage in course.stages[1:]),
    )

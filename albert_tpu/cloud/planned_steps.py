"""From a run's flags to the devices that it would get, and the steps that they would take."""

import dataclasses
import itertools

from albert_tpu.cloud.replica_step import ReplicaStep
from albert_tpu.cloud.workload import Workload
from albert_tpu.data.pipeline.packing import targets_in_a_row
from albert_tpu.training.accelerators import find_accelerator
from albert_tpu.training.batch_layout import largest_divisor
from albert_tpu.training.engines.devices import Devices, open_devices
from albert_tpu.training.micro_batch import choose_micro_batch
from albert_tpu.training.phonemes.model import of_equal_cost
from albert_tpu.training.pretraining.sizing import short_example_choices
from albert_tpu.training.settings import Execution, PretrainingRun
from albert_tpu.training.stages import growth_share


def planned_devices(execution: Execution) -> Devices:
    """Those of --accelerator_type, which need not be there, or else this machine's."""
    if execution.accelerator_type is None:
        return open_devices(execution)
    named, precision = find_accelerator(execution.accelerator_type), execution.precision
    if precision == "auto":
        precision = "bfloat16" if named.has_bfloat16 else "float32"
    return Devices("distribute", named.kind, precision, named.replicas, accelerator=named)


def full_step(workload: Workload, run: PretrainingRun, devices: Devices) -> ReplicaStep:
    """At the full batch, depth and length, which every run ends with."""
    examples = workload.examples
    return _step_at(
        workload, run, devices, examples.max_seq_length, examples.max_predictions_per_seq
    )


def distinct_steps(workload: Workload, run: PretrainingRun, devices: Devices) -> list[ReplicaStep]:
    """The full step, and one for each kind of earlier stage that is more than a change of sizes.

    A stage may do without the loop over micro-batches, or have one block that is first and last.
    """
    staging, full = run.staging, full_step(workload, run, devices)
    by_length = [full]
    if staging.short_share:
        targets = workload.examples.max_predictions_per_seq
        long = {"max_seq_length": full.length, "max_predictions_per_seq": max(1, targets)}
        by_length.append(_step_at(workload, run, devices, **short_example_choices(long)))
    batches = staging.batch_sizes(run.recipe.train_batch_size)[::-1]
    depths = [workload.config.num_hidden_layers]
    if growth_share(run.recipe, staging, workload.config, run.recipe.train_steps):
        depths = staging.layer_counts(*depths)[::-1]
    by_kind: dict[tuple[bool, bool], ReplicaStep] = {}
    for whole, batch, layers in itertools.product(by_length, batches, depths):
        step = _in_stage(whole, batch // devices.replicas, layers)
        by_kind.setdefault((step.micro_batches > 1, step.config.depth > 1), step)
    return list(by_kind.values())


def _step_at(
    workload: Workload,
    run: PretrainingRun,
    devices: Devices,
    max_seq_length: int,
    max_predictions_per_seq: int,
) -> ReplicaStep:
    recipe, execution = run.recipe, run.execution
    config, classes = workload.config, workload.word_classes
    costed = of_equal_cost(config, classes) if classes else config
    shape, batch_size = (max_seq_length, max_predictions_per_seq), recipe.train_batch_size
    return ReplicaStep(
        config=costed,
        length=max_seq_length,
        predictions=targets_in_a_row(*shape) if execution.pack else max_predictions_per_seq,
        examples=batch_size // devices.replicas,
        micro_batch_size=choose_micro_batch(costed, batch_size, shape, execution, devices),
        packed_fill=workload.examples.fill if execution.pack else None,
        precision=devices.precision,
        recompute=execution.recompute,
        recipe=recipe,
        has_sentence_task=workload.has_sentence_task,
        layer_drop_theta=run.staging.layer_drop_theta,
        phoneme_model=(config, classes) if classes else None,
    )


def _in_stage(step: ReplicaStep, examples: int, layers: int) -> ReplicaStep:
    phoneme_model = step.phoneme_model and (
        dataclasses.replace(step.phoneme_model[0], num_hidden_layers=layers),
        step.phoneme_model[1],
    )
    return dataclasses.replace(
        step,
        config=dataclasses.replace(step.config, num_hidden_layers=layers),
        phoneme_model=phoneme_model,
        examples=examples,
        micro_batch_size=largest_divisor(examples, step.micro_batch_size),
    )

"""The training step as a program for XLA, traced from shapes alone."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from albert_tpu.cloud.replica_step import ReplicaStep
from albert_tpu.data.phonemes import input as phoneme_input
from albert_tpu.data.pipeline.packing import EXAMPLES_IN_A_ROW, PER_EXAMPLE, PER_TARGET
from albert_tpu.model.layer_drop import LayerDrop
from albert_tpu.optim import scaling
from albert_tpu.optim.local_rates import rate_shares
from albert_tpu.optim.schedule import Schedule
from albert_tpu.runtime import tf
from albert_tpu.training.phonemes.task import PhonemeTask
from albert_tpu.training.pretraining.task import PretrainingTask
from albert_tpu.training.state import Slot
from albert_tpu.training.step import Step

# Four times the deepest preset. Each block is traced anew, so the time grows with the depth.
MAX_DEPTH = 96


def batch_specs(rows: int, length: int, predictions: int) -> dict[str, tf.TensorSpec]:
    """One replica's share of a batch, as the training input gives it."""
    names_by_width = [
        (length, ("input_ids", "segment_ids", "position_ids", "example_ids")),
        (predictions, PER_TARGET),
        (1, PER_EXAMPLE),
    ]
    return {
        name: tf.TensorSpec([rows, width], tf.float32 if name.endswith("_weights") else tf.int32)
        for width, names in names_by_width
        for name in names
    }


def traced(replica: ReplicaStep) -> Callable[[Literal["hlo", "stablehlo"]], str]:
    """Gives a function that lowers the step, and raises if XLA can't take it.

    The sum over replicas is left out, since the program is for one of them.
    """
    step = _training_step(replica)
    batch = batch_specs(replica.examples, replica.length, replica.predictions)
    if replica.phoneme_model:
        batch = phoneme_input.batch_specs(replica.examples, replica.length)
    if step.packed:
        batch |= {
            name: tf.TensorSpec([replica.examples, EXAMPLES_IN_A_ROW], batch[name].dtype)
            for name in batch.keys() & PER_EXAMPLE
        }

    def train(*features: tf.Tensor) -> tf.Tensor:
        return step.train(variables, dict(zip(batch, features, strict=True)), all_sum=list)

    with tf.device("CPU:0"):
        variables = _untouched_variables(step.layout)
        function = tf.function(train, jit_compile=True, autograph=False)
        return function.experimental_get_compiler_ir(*batch.values())


def _training_step(replica: ReplicaStep) -> Step:
    """The counts, the id of [MASK] and the peak rate are only constants in the program."""
    theta, recipe = replica.layer_drop_theta, replica.recipe
    config, word_classes = replica.phoneme_model or (replica.config, 0)
    options: dict[str, Any] = {
        "token_counts": np.ones(config.vocab_size),
        "mask_id": 0,
        "recompute": replica.recompute,
        "layer_drop": LayerDrop(theta, scaling.PUBLISHED_STEPS, 0) if theta < 1 else None,
    }
    task = (
        PhonemeTask(config, word_classes, **options)
        if word_classes
        else PretrainingTask(config, has_sentence_task=replica.has_sentence_task, **options)
    )
    schedule = Schedule(
        scaling.PUBLISHED_LEARNING_RATE,
        recipe.train_steps,
        recipe.warmup_steps,
        power=recipe.poly_power,
        shape=recipe.schedule,
    )
    dtype = tf.as_dtype(replica.precision)
    packed = replica.packed_fill is not None
    return Step(
        task,
        recipe.optimizer,
        schedule,
        rate_shares=rate_shares(config, recipe.optimizer) if recipe.shares_out_rate else {},
        dtype=dtype,
        micro_batch_size=replica.micro_batch_size,
        packed=packed,
    )


def _untouched_variables(layout: Mapping[str, Slot]) -> dict[str, tf.Variable]:
    """Pages that are never written take no memory, however large the model.

    oneDNN's allocator still counts them against this machine's, so equal shapes share theirs.
    """
    empty = {
        slot: tf.raw_ops.Empty(shape=slot.shape, dtype=slot.dtype) for slot in set(layout.values())
    }
    return {name: tf.Variable(empty[slot], trainable=False) for name, slot in layout.items()}

"""The training step, written once for every engine, task and layout of devices.

It accumulates, reduces across replicas, normalises, clips, guards and updates. Each replica holds
all the variables and makes the same update to its own copy.
"""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from albert_tpu.model.kernels import compiled
from albert_tpu.model.layers import Weights
from albert_tpu.model.weights import Arrays
from albert_tpu.optim import updates
from albert_tpu.optim.scaling import BETA_2
from albert_tpu.optim.schedule import Schedule
from albert_tpu.runtime import tf
from albert_tpu.training import state, step_guards
from albert_tpu.training.batch_layout import largest_divisor
from albert_tpu.training.journal import JOURNAL_STEPS, LEADING_COLUMNS, Trouble
from albert_tpu.training.state import Slot, Variables
from albert_tpu.training.task import Batch, Moment, Task, stack_sums

# Sums each tensor over the replicas.
AllSum = Callable[[list[tf.Tensor]], list[tf.Tensor]]


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    task: Task
    optimizer: updates.Optimizer
    schedule: Schedule
    _: dataclasses.KW_ONLY
    # The weights that get only a share of the schedule's rate.
    rate_shares: Mapping[str, float] = dataclasses.field(default_factory=dict)
    dtype: tf.DType = tf.float32
    # None takes a replica's whole share of the batch at once.
    micro_batch_size: int | None = None
    skip_unusable: bool = True
    skip_spikes: bool = True
    beta_2: float = BETA_2
    clip_norm: float = 1.0
    xla: bool = False
    # Whether batches may end in empty rows.
    packed: bool = False
    # For evaluation, whose examples may be longer; None if it is `micro_batch_size`.
    scoring_micro_batch_size: int | None = None

    @property
    def joins_bias_to_product(self) -> bool:
        """For large float32 products, oneDNN's joint kernel is slower than the two apart."""
        return not (self.task.fuse and self.dtype == tf.float32)

    @property
    def weight_layout(self) -> dict[str, Slot]:
        """The variables that `evaluate` needs."""
        return {name: Slot(shape) for name, shape in self.task.trained_shapes.items()}

    @property
    def layout(self) -> dict[str, Slot]:
        """The variables that `train` needs."""
        weights = self.weight_layout
        slots = {slot: weights[name] for name in weights for slot in updates.slot_names(name)}
        columns = len(LEADING_COLUMNS) + 2 * len(self.task.measure_names)
        return {
            **weights,
            **slots,
            state.GLOBAL_STEP: Slot((), tf.int64),
            state.SCHEDULE_STEP: Slot((), tf.int64),
            state.SCHEDULE_PACE: Slot((), tf.int64),
            state.RATE_MULTIPLIER: Slot(()),
            state.SPIKE_WINDOW: Slot(step_guards.SPIKE_WINDOW_SHAPE),
            state.LOSS_SCALE: Slot(()),
            state.LOSS_SCALE_STEPS: Slot((), tf.int64),
            state.JOURNAL: Slot((JOURNAL_STEPS, columns)),
        }

    def with_defaults(self, arrays: Arrays) -> Arrays:
        """Adds whatever `train` needs and `arrays` lacks, apart from the weights."""
        starts = {
            state.SCHEDULE_STEP: arrays.get(state.GLOBAL_STEP, 0),
            state.SCHEDULE_PACE: 1,
            state.RATE_MULTIPLIER: 1.0,
            state.LOSS_SCALE: step_guards.INITIAL_LOSS_SCALE,
        }
        return arrays | {
            name: np.full(slot.shape, starts.get(name, 0), slot.dtype.as_numpy_dtype)
            for name, slot in self.layout.items()
            if name not in arrays and name not in self.task.trained_shapes
        }

    def train(self, variables: Variables, batch: Batch, all_sum: AllSum) -> tf.Tensor:
        """One update from this replica's share of a batch. Gives the loss, or 0 if not finite.

        Call it inside a tf.function, which runs the reads and writes in the order written.
        """
        task = self.task
        weights = {name: variables[name].read_value() for name in task.trained_shapes}
        # Knowing the global counts first makes every target count alike, however the batch is cut.
        own_weights = task.loss_weights(batch)
        [loss_weights] = all_sum([tf.stack([own_weights[name] for name in task.loss_names])])
        shares = tf.math.divide_no_nan(1.0, loss_weights)
        scaled = self.dtype == tf.float16
        scale = variables[state.LOSS_SCALE].read_value() if scaled else tf.constant(1.0)

        moment = Moment(
            *(variables[n].read_value() for n in (state.GLOBAL_STEP, state.SCHEDULE_STEP))
        )

        def sums_and_gradients(micro_batch: Batch) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(weights)
                measured = task.measure(weights, micro_batch, self.dtype, moment)
                sums = stack_sums(measured, task.measure_names)
                objective = self._loss(sums, shares * scale)
            gradients = tape.gradient(objective, list(weights.values()))
            # An embedding's gradient has a row for each use; only the dense one has the true norm.
            return [sums, *map(tf.convert_to_tensor, gradients)]

        tokens = tf.reduce_sum(tf.cast(batch["example_ids"] > 0, tf.float32))
        shapes = [(len(task.measure_names), 2), *task.trained_shapes.values()]
        compute: Callable[[Batch], list[tf.Tensor]] = sums_and_gradients
        if self.xla:
            compute = compiled(compute)
        accumulated = self._over_micro_batches(compute, batch, shapes)
        tokens, sums, *gradients = all_sum([tokens, *accumulated])
        loss = self._loss(sums, shares)
        grad_norm = tf.linalg.global_norm(gradients) / scale

        trouble = step_guards.find_trouble(loss_weights, loss, grad_norm, can_rescale=scale > 1)
        trouble, apply = self._guard(variables, trouble, loss, grad_norm)
        rate = self.schedule.rate_at(moment.tick)
        rate *= variables[state.RATE_MULTIPLIER].read_value()
        clip = 1 / (scale * tf.maximum(1.0, grad_norm / self.clip_norm))
        # A branch, not a product with 0, which would let a NaN through.
        tf.cond(
            apply, lambda: self._update(variables, weights, gradients, clip, rate), lambda: None
        )

        leading = [tf.cast(x, tf.float32) for x in (trouble, apply, loss, grad_norm, rate, tokens)]
        _record_and_advance(variables, tf.concat([leading, tf.reshape(sums, [-1])], axis=0))
        return tf.where(tf.math.is_finite(loss), loss, 0.0)

    def evaluate(self, variables: Variables, batch: Batch) -> tf.Tensor:
        """The task's report on this replica's share of a batch."""
        weights = {name: variables[name].read_value() for name in self.task.trained_shapes}
        count, split = _split(batch, self.scoring_micro_batch_size or self.micro_batch_size)
        if count == 1:
            return self.task.report(weights, batch, self.dtype)
        tables = tf.map_fn(
            lambda micro_batch: self.task.report(weights, micro_batch, self.dtype),
            split,
            fn_output_signature=tf.float32,
            parallel_iterations=1,
        )
        return tf.reshape(tables, [-1, tables.shape[-1]])

    def _loss(self, sums: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
        rows = [self.task.measure_names.index(name) for name in self.task.loss_names]
        return tf.reduce_sum(tf.stack([sums[row, 0] for row in rows]) * shares)

    def _over_micro_batches(
        self,
        compute: Callable[[Batch], list[tf.Tensor]],
        batch: Batch,
        shapes: list[tuple[int, ...]],
    ) -> list[tf.Tensor]:
        """Adds up `compute`, whose results have `shapes`, one micro-batch at a time."""
        count, split = _split(batch, self.micro_batch_size)
        if count == 1:
            return compute(batch)
        if self.packed:
            in_use = tf.reduce_any(split["example_weights"] > 0, axis=[1, 2])
            count = tf.reduce_sum(tf.cast(in_use, tf.int32))

        def add_next(
            index: tf.Tensor, totals: list[tf.Tensor]
        ) -> tuple[tf.Tensor, list[tf.Tensor]]:
            parts = compute({name: values[index] for name, values in split.items()})
            added = zip(totals, parts, strict=True)
            return index + 1, [tf.ensure_shape(total + part, total.shape) for total, part in added]

        start = (tf.constant(0), [tf.zeros(shape) for shape in shapes])
        # Parallel iterations would hold several micro-batches' activations at once.
        return tf.while_loop(lambda i, _: i < count, add_next, start, parallel_iterations=1)[1]

    def _guard(
        self, variables: Variables, trouble: tf.Tensor, loss: tf.Tensor, grad_norm: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Adds spikes to `trouble`, and says whether to apply the update."""
        usable = tf.equal(trouble, Trouble.NONE.value)
        overflowed = tf.equal(trouble, Trouble.OVERFLOW.value)
        window = variables[state.SPIKE_WINDOW]
        is_spike, extended = step_guards.check_spike(window.read_value(), loss, grad_norm, usable)
        window.assign(extended)
        if self.dtype == tf.float16:
            scale, steady = variables[state.LOSS_SCALE], variables[state.LOSS_SCALE_STEPS]
            following = step_guards.next_loss_scale(
                scale.read_value(), steady.read_value(), overflowed
            )
            scale.assign(following[0])
            steady.assign(following[1])
        is_spike &= usable
        skip = overflowed | (~usable & self.skip_unusable) | (is_spike & self.skip_spikes)
        return tf.where(is_spike, Trouble.SPIKE.value, trouble), ~skip

    def _update(
        self,
        variables: Variables,
        weights: Weights,
        gradients: list[tf.Tensor],
        clip: tf.Tensor,
        rate: tf.Tensor,
    ) -> None:
        def update(
            parts: dict[str, tuple[updates.Trained, tf.Tensor]], clip: tf.Tensor, rate: tf.Tensor
        ) -> dict[str, updates.Trained]:
            before = {name: trained for name, (trained, _) in parts.items()}
            clipped = {name: gradient * clip for name, (_, gradient) in parts.items()}
            return updates.update_all(
                self.optimizer, before, clipped, rate, self.rate_shares, self.beta_2, self.dtype
            )

        parts = {
            name: (updates.Trained(w, *(variables[s].value() for s in updates.slot_names(name))), g)
            for (name, w), g in zip(weights.items(), gradients, strict=True)
        }
        # Muon's work is matrix products, at which XLA on a CPU is up to three times slower.
        unfused = {
            name: parts.pop(name)
            for name in weights
            if not self.xla and updates.is_orthogonalized(self.optimizer, name)
        }
        run = compiled(update) if self.task.fuse or self.xla else update
        for name, after in (run(parts, clip, rate) | update(unfused, clip, rate)).items():
            for stored, value in zip((name, *updates.slot_names(name)), after, strict=True):
                variables[stored].assign(value, read_value=False)


def _split(batch: Batch, micro_batch_size: int | None) -> tuple[int, Batch]:
    """How many micro-batches there are, and the batch with a first axis for them."""
    rows = batch["example_ids"].shape[0]
    size = largest_divisor(rows, micro_batch_size or rows)
    count = rows // size
    return count, {k: tf.reshape(v, [count, size, *v.shape[1:]]) for k, v in batch.items()}


def _record_and_advance(variables: Variables, row: tf.Tensor) -> None:
    """The counters advance last, and also when the update was skipped."""
    journal, step = variables[state.JOURNAL], variables[state.GLOBAL_STEP]
    index = tf.cast(step.read_value(), tf.int32) % JOURNAL_STEPS
    journal.assign(tf.tensor_scatter_nd_update(journal.read_value(), [[index]], [row]))
    variables[state.SCHEDULE_STEP].assign_add(variables[state.SCHEDULE_PACE].read_value())
    step.assign_add(1)

"""The supervisor's own state. It goes into every checkpoint, so a restart decides the same.

It holds no times: two runs of the same steps write the same checkpoints, bit for bit.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from albert_tpu.model.weights import Arrays
from albert_tpu.training.state import OUR_SCOPE

NO_STEP = -1
NO_BASELINE = 1e30


class Tally:
    """Running means over steps, in a form that a checkpoint can hold."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, float]] = {}

    def add(self, name: str, total: float, weight: float = 1.0) -> None:
        """A value that is not finite is left out, so that it can't spoil the mean."""
        if math.isfinite(total) and math.isfinite(weight) and weight > 0:
            old_total, old_weight = self._sums.get(name, (0.0, 0.0))
            self._sums[name] = (old_total + total, old_weight + weight)

    def weight(self, name: str) -> float:
        return self._sums.get(name, (0.0, 0.0))[1]

    def means(self) -> dict[str, float]:
        return {name: total / weight for name, (total, weight) in self._sums.items()}

    def clear(self) -> None:
        self._sums.clear()

    def to_arrays(self, scope: str) -> Arrays:
        return {f"{scope}/{name}": np.array(pair) for name, pair in self._sums.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, scope: str) -> "Tally":
        tally = cls()
        for name, pair in arrays.items():
            if name.startswith(f"{scope}/"):
                tally.add(name.removeprefix(f"{scope}/"), *pair.tolist())
        return tally


@dataclasses.dataclass
class Ledger:
    # The number of the next example to train on.
    cursor: int = 0
    # The number of rollbacks so far.
    attempt: int = 0
    skipped_steps: int = 0
    # What the run was last told to do; 0 where unknown.
    recipe_digest: int = 0
    records_digest: int = 0
    # The rate that the multiplier applies to.
    peak_rate: float = 0.0
    # The layers that the weights are for, or 0 once they are all of the config's.
    growing_layers: int = 0

    # The checkpoint to roll back to, and a newer one that has yet to prove healthy.
    healthy_step: int = NO_STEP
    candidate_step: int = NO_STEP
    # The latest checkpoint, if it was saved by the clock or at a signal; the next one replaces it.
    stopgap_step: int = NO_STEP
    # The lowest loss so far, with an allowance for its noise.
    loss_baseline: float = NO_BASELINE
    # How long the loss has been raised, and how long the token vectors have been collapsed.
    raised_steps: int = 0
    collapsed_steps: int = 0

    # Means since the last line of metrics, the last check, and the last look at context gain.
    logged: Tally = dataclasses.field(default_factory=Tally)
    checked: Tally = dataclasses.field(default_factory=Tally)
    gained: Tally = dataclasses.field(default_factory=Tally)

    def start_watch_at(self, step: int) -> None:
        """Forgets the past: the checkpoint at `step` is the standard from here on."""
        self.healthy_step, self.candidate_step = step, NO_STEP
        self.loss_baseline = NO_BASELINE
        self.raised_steps = self.collapsed_steps = 0
        self.checked.clear()
        self.gained.clear()

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {}
        for field in dataclasses.fields(self):
            name, value = OUR_SCOPE + field.name, getattr(self, field.name)
            if isinstance(value, Tally):
                arrays |= value.to_arrays(name)
            else:
                arrays[name] = np.array(value, np.int64 if field.type is int else np.float64)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, default_cursor: int) -> "Ledger":
        values: dict[str, Any] = {"cursor": default_cursor}
        for field in dataclasses.fields(cls):
            name = OUR_SCOPE + field.name
            if field.type is Tally:
                values[field.name] = Tally.from_arrays(arrays, name)
            elif name in arrays:
                values[field.name] = arrays[name].item()
        return cls(**values)

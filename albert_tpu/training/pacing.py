"""How far each step moves the schedule's clock.

Under a budget of steps, a step is one tick. Under a budget of time, a tick is a microsecond of it,
and the ticks in a step are set anew as the run goes. The list of those paces repeats the run.
"""

import bisect
import dataclasses
import os
from typing import NamedTuple

from albert_tpu.errors import Refused
from albert_tpu.training import run_files

TICKS_PER_SECOND = 10**6


class Pace(NamedTuple):
    """From `step`, where the clock shows `tick`, each step takes `ticks`."""

    step: int
    tick: int
    ticks: int


@dataclasses.dataclass
class Pacing:
    total_ticks: int
    # Whether the paces follow the time, and so are not known ahead.
    is_timed: bool = False
    paces: list[Pace] = dataclasses.field(default_factory=lambda: [Pace(0, 0, 1)])

    @property
    def last_step(self) -> int:
        return self.step_at(self.total_ticks)

    def pace_at(self, step: int) -> Pace:
        return self.paces[bisect.bisect_right(self.paces, step, key=lambda pace: pace.step) - 1]

    def tick_at(self, step: int) -> int:
        pace = self.pace_at(step)
        return pace.tick + (step - pace.step) * pace.ticks

    def step_at(self, tick: int) -> int:
        """The first step at which the clock has reached `tick`."""
        pace = self.paces[bisect.bisect_right(self.paces, tick, key=lambda pace: pace.tick) - 1]
        return pace.step - (pace.tick - tick) // pace.ticks

    def next_change(self, step: int) -> int:
        return next((pace.step for pace in self.paces if pace.step > step), self.last_step)

    def change(self, step: int, ticks: int) -> None:
        kept = [pace for pace in self.paces if pace.step < step]
        self.paces = [*kept, Pace(step, self.tick_at(step), ticks)]

    def save(self, folder: str, seconds_spent: float) -> None:
        content = {
            "seconds_spent": round(seconds_spent, 3),
            "total_ticks": self.total_ticks,
            "last_step": self.last_step,
            "paces": self.paces,
        }
        run_files.write(folder, run_files.BUDGET, content)


def stored_pacing(folder: str) -> tuple[Pacing, float] | None:
    """What a run with a time budget has done, and the seconds that it has spent."""
    if not (stored := run_files.read(folder, run_files.BUDGET)):
        return None
    try:
        paces = [Pace(*map(int, pace)) for pace in stored["paces"]]
        if paces[0][:2] == (0, 0) and all(pace.ticks > 0 for pace in paces):
            return Pacing(int(stored["total_ticks"]), paces=paces), float(stored["seconds_spent"])
    except (KeyError, IndexError, TypeError, ValueError):
        pass
    path = os.path.join(folder, run_files.BUDGET)
    raise Refused(f"{path} is damaged. Restore it, or start again in a new --output_dir.")

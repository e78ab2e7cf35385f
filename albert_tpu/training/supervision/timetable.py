"""The steps at which a run logs, saves, evaluates and changes stage."""

import dataclasses

from albert_tpu.training.pacing import Pacing


@dataclasses.dataclass(frozen=True)
class Timetable:
    """An interval of 0 means never."""

    pacing: Pacing
    log_every: int
    save_every: int
    save_every_secs: float
    evaluate_every: int
    evaluate_at_end: bool
    # The ticks at which the stages after the first begin.
    stage_starts: tuple[int, ...] = ()
    # What a step of each stage costs, in any unit.
    stage_costs: tuple[float, ...] = (1,)

    @property
    def last_step(self) -> int:
        return self.pacing.last_step

    def stage_at(self, step: int) -> int:
        return sum(start <= self.pacing.tick_at(step) for start in self.stage_starts)

    def cost_after(self, step: int) -> float:
        """Of all later steps."""
        edges = (0, *map(self.pacing.step_at, self.stage_starts), self.last_step)
        spans = zip(self.stage_costs, edges[:-1], edges[1:], strict=True)
        return sum(cost * max(0, end - max(start, step)) for cost, start, end in spans)

    def _ends_stage(self, step: int) -> bool:
        return step == self.last_step or step in map(self.pacing.step_at, self.stage_starts)

    def saves(self, step: int) -> bool:
        return self._ends_stage(step) or _is_multiple(step, self.save_every)

    def is_overdue(self, secs_since_save: float) -> bool:
        return 0 < self.save_every_secs <= secs_since_save

    def evaluates(self, step: int) -> bool:
        at_end = self.evaluate_at_end and step >= self.last_step
        return at_end or _is_multiple(step, self.evaluate_every)

    def ends_segment(self, step: int) -> bool:
        return step >= self.last_step or self._ends_stage(step) or self.evaluates(step)

    def logs(self, step: int) -> bool:
        return step == 1 or _is_multiple(step, self.log_every) or self.ends_segment(step)

    def is_marked(self, step: int) -> bool:
        """Whether the device must pause here. Logging can wait for the next visit."""
        return self.saves(step) or self.ends_segment(step)

    def steps_to_next(self, step: int) -> int:
        """How far it is to the next marked step or change of pace."""
        ahead = [self.last_step, self.pacing.next_change(step)]
        ahead += [later for later in map(self.pacing.step_at, self.stage_starts) if later > step]
        ahead += [step + n - step % n for n in (self.save_every, self.evaluate_every) if n]
        return min(ahead) - step


def _is_multiple(step: int, interval: int) -> bool:
    return bool(step and interval) and step % interval == 0

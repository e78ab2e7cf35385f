"""Budgets and stages at their edges, without training."""

import json
from unittest.mock import Mock

import numpy as np
import pytest

from albert_tpu.model.config import load_config
from albert_tpu.training.pacing import TICKS_PER_SECOND, Pacing
from albert_tpu.training.pretraining.choosing import training_flags
from albert_tpu.training.recipe_settings import Staging
from albert_tpu.training.recipes import recipe_flags
from albert_tpu.training.settings import Recipe
from albert_tpu.training.stages import plan_course, short_phase_warning
from albert_tpu.training.supervision import logbook, time_keeper
from albert_tpu.training.supervision.timetable import Timetable


class Alone:
    """The team and the clock of a run that only pretends to take steps."""

    is_chief, now = True, 0.0

    def gather(self, value):
        return [value]

    def monotonic(self):
        return self.now

    def run(self, folder, budget_secs, step=0, steps_per_segment=10**9):
        pacing = Pacing(budget_secs * TICKS_PER_SECOND, is_timed=True)
        keeper = time_keeper.TimeKeeper(pacing, str(folder), self)
        keeper.continue_from(step)
        first = step
        while step < pacing.last_step and self.now < 10 * budget_secs:
            if (step - first) % steps_per_segment == 0:
                keeper.start_segment()
                self.now += 0.5
            step, self.now = step + 1, self.now + 0.02
            keeper.after_steps(step)
        return step


@pytest.fixture
def alone(monkeypatch):
    monkeypatch.setattr(time_keeper, "time", clock := Alone())
    return clock


@pytest.mark.parametrize("steps_per_segment", [1, 4, 500])
def test_a_time_budget_ends_however_often_it_evaluates(alone, tmp_path, steps_per_segment):
    alone.run(tmp_path, 60, steps_per_segment=steps_per_segment)
    assert alone.now == pytest.approx(60, rel=0.05)


def test_a_run_that_ended_in_a_rush_can_be_extended(alone, tmp_path):
    rushed = Pacing(60 * TICKS_PER_SECOND)
    rushed.change(2, 20_000)
    rushed.change(2500, 11 * TICKS_PER_SECOND)
    rushed.save(str(tmp_path), seconds_spent=60)
    alone.run(tmp_path, 90, step=rushed.last_step)
    assert alone.now == pytest.approx(30, rel=0.05)


def test_the_clock_and_the_steps_are_inverses():
    pacing = Pacing(1000)
    pacing.change(3, 10)
    pacing.change(8, 70)
    ticks = [0, 1, 2, *range(3, 53, 10), *range(53, 1100, 70)]
    assert list(map(pacing.tick_at, range(len(ticks)))) == ticks
    assert [pacing.step_at(t) for t in range(1000)] == np.searchsorted(ticks, range(1000)).tolist()


def course(steps, warmup=0, **staging):
    recipe = Recipe(num_train_steps=steps, num_warmup_steps=warmup, train_batch_size=8)
    return plan_course(recipe, Staging(**staging), load_config("base"), 100, {})


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_the_shortest_runs_end_with_the_whole_batch_depth_and_length(steps):
    last = course(steps, batch_ramp_share=0.6, growth_share=0.99, short_share=0.9).stages[-1]
    assert (last.batch_size, last.layers, last.is_short) == (8, 12, False)
    assert last.start < steps


@pytest.mark.parametrize(
    ("steps", "long_from"), [(500, 0), (1300, 0), (3000, 2000), (10_000, 9000), (50_000, 45_000)]
)
def test_two_lengths_leaves_the_long_examples_1000_steps(steps, long_from):
    stages = course(steps, short_share=recipe_flags("two_lengths")["short_share"]).stages
    assert next(stage.start for stage in stages if not stage.is_short) == long_from


@pytest.mark.parametrize(("minutes", "short_minutes"), [(2, 0), (30, 20), (600, 540)])
def test_or_ten_minutes_of_a_time_budget(minutes, short_minutes):
    recipe, staging = Recipe(num_train_hours=minutes / 60), Staging(short_share="auto")
    long = plan_course(recipe, staging, load_config("base"), 100, {}).stages[-1]
    assert (long.is_short, long.start) == (False, short_minutes * 60 * TICKS_PER_SECOND)


def test_a_budget_of_tokens_counts_each_length_for_the_steps_that_it_gets():
    recipe = Recipe(num_train_tokens=8 * (2000 * 25 + 1000 * 100), train_batch_size=8)
    lengths = {True: 25.0, False: 100.0}
    planned = plan_course(recipe, Staging(short_share="auto"), load_config("base"), 100, lengths)
    assert planned.recipe.num_train_steps == 3000


def test_the_second_length_has_a_second_warm_up():
    stages = course(16, 2, short_share=0.5).stages
    shares = [stages[t // 8].schedule.rate_at(t) / stages[0].schedule.peak_rate for t in range(16)]
    np.testing.assert_allclose(shares, np.array([0, 4, 6, 5, 4, 3, 2, 1] * 2) / 8, rtol=1e-5)


def test_a_warm_up_that_outlasts_the_short_examples_is_warned_of():
    assert "=0.05." in short_phase_warning(course(100, 60, short_share=0.5))
    assert short_phase_warning(course(100, 40, short_share=0.5)) is None
    assert short_phase_warning(course(100, 60)) is None


def test_the_time_left_foresees_slower_stages(tmp_path, monkeypatch):
    """Ten steps of a second, and then ten of three."""
    clock, status = Alone(), Mock()
    monkeypatch.setattr(logbook, "time", clock)
    monkeypatch.setattr(logbook, "StatusLine", lambda: status)
    book, job = logbook.Logbook(str(tmp_path)), Mock(peak_flops=None)
    job.timetable = Timetable(
        Pacing(20), 1, 0, 0, 0, False, stage_starts=(10,), stage_costs=(5, 15)
    )
    job.step.task.loss_names = ()
    for step in range(20):
        if step in (0, 10):
            book.start_segment(job, step)
        clock.now += 1 if step < 10 else 3
        book.start_visit(1)
        book.end_visit([Mock(step=step + 1, learning_rate=0.1, tokens=1)])
        assert not step or status.show.call_args.args[0].endswith(f" {40 - clock.now:.0f}s left")


def test_pretrain_keeps_a_time_budget_until_a_flag_replaces_it():
    chosen = {"num_train_steps": 3000, "num_warmup_steps": 150}
    earlier = {"num_train_hours": 2.0, "repeat_budget_of": None, "warmup_proportion": 0.1}
    kept = training_flags(chosen, earlier, {})
    assert kept == {"num_train_hours": 2.0, "warmup_proportion": 0.1}
    replaced = training_flags(chosen, earlier, {"num_train_steps": 50})
    assert (replaced["num_train_steps"], "num_train_hours" in replaced) == (50, False)


def test_a_recipe_written_by_hand_needs_no_version(tmp_path):
    (tmp_path / "own.json").write_text(json.dumps({"flags": {"clip_norm": 2}}))
    assert recipe_flags(str(tmp_path / "own.json")) == {"clip_norm": 2}

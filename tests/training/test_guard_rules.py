"""The guards' rules, on made-up curves."""

import random

import pytest

from albert_tpu.optim.schedule import Schedule
from albert_tpu.training.journal import StepRecord, Trouble
from albert_tpu.training.settings import GuardSettings
from albert_tpu.training.supervision.guards import Guards
from albert_tpu.training.supervision.ledger import Ledger


def record(step, loss=5.0, cosine=0.3, gain=0.5, trouble=Trouble.NONE):
    sums = {"token_cosine": (cosine, 1), "context_gain": (gain, 1)}
    return StepRecord(step, trouble, not trouble, loss, 1.0, 0.01, 100, sums)


def findings(curve, steps=1000, warmup=100, restart_at=None, **settings):
    schedule, ledger, found = Schedule(0.01, steps, warmup), Ledger(), []
    for step in range(1, steps + 1):
        if step == restart_at:
            ledger = Ledger.from_arrays(ledger.to_arrays(), default_cursor=0)
        guards = Guards(GuardSettings(**settings), schedule, ledger)
        found += guards.observe(record(step, **curve(step)))
    return found


def first_action(curve, **options):
    return next(((f.kind, f.step) for f in findings(curve, **options) if f.acts), None)


def rising(step):
    return {"loss": 5.0 if step <= 400 else 6.0}


@pytest.mark.parametrize("noise", [0.02, 0.3, 1.0])
@pytest.mark.slow
def test_a_noisy_plateau_is_left_alone(noise):
    rng = random.Random(0)
    assert not findings(
        lambda step: {"loss": 7 if step == 1 else rng.gauss(5, noise)}, steps=20_000
    )


def test_a_lone_spike_is_no_rise():
    assert not findings(lambda step: {"loss": 500.0 if step == 410 else 5.0})


@pytest.mark.parametrize("restart_at", [None, 390, 440])
def test_a_lasting_rise_is_found_at_the_same_step_after_any_restart(restart_at):
    assert first_action(rising, restart_at=restart_at) == ("rise", 475)


def test_a_rise_from_the_very_start_is_found():
    assert first_action(lambda step: {"loss": 7.0 if step == 1 else 50.0}) == ("rise", 75)


def test_a_rise_too_near_the_end_to_act_on_is_still_reported():
    [finding] = findings(rising, steps=450)
    assert (finding.kind, finding.acts) == ("rise", False)


def test_a_collapse_warns_during_warm_up_and_acts_after_it():
    found = findings(lambda step: {"cosine": 0.99995}, warmup=300)
    assert (found[0].step, found[0].acts) == (150, False)
    assert next(finding.step for finding in found if finding.acts) == 300


def test_a_shallow_collapse_gets_longer_to_pass():
    assert first_action(lambda step: {"cosine": 0.9995}) == ("collapse", 400)


def test_albert_larges_start_and_a_passing_collapse_are_left_alone():
    assert not findings(lambda step: {"cosine": 1.0 if 200 < step <= 325 else 0.995})


def test_no_context_gain_stops_a_run_only_long_after_warm_up():
    assert first_action(lambda step: {"gain": 0.0}, steps=15_000) == ("no_context", 12_500)
    assert not findings(lambda step: {"gain": 0.0 if step < 9000 else 0.05}, steps=15_000)


def test_unusable_steps_stop_a_run_only_if_they_persist():
    def failing(share):
        return lambda step: {"trouble": Trouble.NO_TARGETS if step % 5 < share else Trouble.NONE}

    assert not findings(failing(2))
    assert first_action(failing(3)) == ("unusable", 25)
    assert first_action(failing(5), steps=5) == ("unusable", 5)


@pytest.mark.parametrize(
    ("guard", "curve"),
    [
        ("rise", rising),
        ("stall", lambda step: {"cosine": 1.0}),
        ("nonfinite", lambda step: {"trouble": Trouble.NONFINITE_LOSS}),
    ],
)
def test_each_guard_can_warn_or_be_off(guard, curve):
    warned = findings(curve, guards="warn")
    assert warned
    assert not any(finding.acts for finding in warned)
    assert not findings(curve, **{f"guard_{guard}": "off"})
    assert first_action(curve, guards="off", **{f"guard_{guard}": "on"})


def test_only_a_checkpoint_followed_by_good_steps_becomes_the_healthy_one():
    ledger = Ledger(healthy_step=0)
    guards, healthy = Guards(GuardSettings(), Schedule(0.01, 1000), ledger), {}
    for step in range(1, 501):
        guards.observe(record(step, **rising(step)))
        if step % 100 == 0:
            guards.nominate(step)
        healthy[step] = ledger.healthy_step
    assert [healthy[step] for step in (125, 150, 400, 500)] == [0, 100, 300, 300]

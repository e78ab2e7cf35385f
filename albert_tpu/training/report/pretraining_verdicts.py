"""Reads a pretraining run's curves for whether it is learning, in plain words."""

import dataclasses
import math
from typing import Literal

from albert_tpu.optim.scaling import initializer_range_for
from albert_tpu.training.report.run_logs import RunLogs
from albert_tpu.training.risks import CLEAR_CONTEXT_GAIN, COLLAPSED_COSINE
from albert_tpu.training.settings import GuardSettings

_COLLAPSE_STEPS = 150
_NEAR_ENTROPY_NATS = 0.15
_RISE_NATS = 0.5
_HELD_OUT_RISE_NATS = 0.05
_BY_HEART_GAIN = 0.5
_OTHER_BUDGETS = ("num_train_hours", "num_train_tokens", "num_train_epochs")


@dataclasses.dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "wait", "warn", "bad"]
    headline: str
    evidence: str
    advice: str


def judge_pretraining(run: RunLogs) -> Verdict:
    """The gravest finding wins."""
    trouble = skipping(run) or _collapsed(run) or _risen(run) or _overfitting(run)
    return trouble or _learning(run) or _flat(run) or _too_early(run)


def _span(run: RunLogs) -> float:
    """Enough steps to average out the luck of the batches."""
    return min(max(run.step / 20, 50), 1000)


def _recent(run: RunLogs, key: str) -> float:
    """NaN if the run never logged it, and so false in every comparison."""
    return run.curve(key).mean_before(run.step, _span(run))


def _held_out(run: RunLogs, key: str) -> float:
    return run.curve(f"eval_{key}").mean_before(run.step, 1)


def _warm_step(run: RunLogs) -> float:
    return run.number("start_warmup_step", 0) + run.number("num_warmup_steps", 0)


def _patience_step(run: RunLogs) -> float:
    return _warm_step(run) + run.number("stall_patience_steps", GuardSettings.stall_patience_steps)


def _budget_flag(run: RunLogs) -> str:
    return "--" + next((name for name in _OTHER_BUDGETS if run.number(name) > 0), "num_train_steps")


def _loss_in_words(run: RunLogs) -> str:
    loss, entropy = _recent(run, "masked_lm_loss"), _recent(run, "unigram_entropy")
    if math.isnan(loss):
        return ""
    baseline = "" if math.isnan(entropy) else f", against {entropy:.2f} from token frequencies"
    return f"The masked-word loss is {loss:.2f}{baseline}."


def lower_rate(run: RunLogs) -> str:
    rate = run.number("learning_rate")
    return f"--learning_rate={rate / 2:.2g}" if rate > 0 else "half the --learning_rate"


def _safer_range(run: RunLogs) -> str | None:
    """The flag to change, if the starting weights can be to blame."""
    width = int(run.number("hidden_size", 0))
    depth = int(run.number("num_hidden_layers", 0) * run.number("inner_group_num", 1))
    is_noise = run.settings.get("initial_weights") != "local"
    if min(width, depth) < 1 or not is_noise or run.settings.get("init_checkpoint"):
        return None
    advised = initializer_range_for(width, depth)
    is_too_wide = run.number("initializer_range") > 1.1 * advised
    return f"--initializer_range={advised:.2g}" if is_too_wide else None


def skipping(run: RunLogs) -> Verdict | None:
    skipped = run.curve("skipped_steps")
    if not skipped:
        return None
    end, before = skipped.steps[-1], skipped.between(-1, skipped.steps[-1] - _span(run))
    start, earlier = (before.steps[-1], before.values[-1]) if before else (0, 0)
    lost = skipped.values[-1] - earlier
    if lost < 3 or 2 * lost <= end - start:
        return None
    return Verdict(
        "bad",
        "Most steps are skipped",
        f"{lost:,.0f} of the last {end - start:,.0f} steps changed no weight.",
        "The events below give the cause. Check the records with `albert-tpu inspect_data`; if "
        f"they are sound, start again with {lower_rate(run)}.",
    )


def _collapsed(run: RunLogs) -> Verdict | None:
    cosine = run.curve("token_cosine").mean_before(run.step, _COLLAPSE_STEPS)
    if run.step < _COLLAPSE_STEPS or not cosine > COLLAPSED_COSINE:
        return None
    is_warming = run.step < _warm_step(run) and not run.is_finished
    return Verdict(
        "warn" if is_warming else "bad",
        "Collapsed",
        f"All tokens of a sequence have nearly the same vector (token cosine {cosine:.4f}), so "
        f"the model can't use context. {_loss_in_words(run)}",
        ("The rest of warm-up may still part them. If not: " if is_warming else "")
        + f"Start again in a new --output_dir with {_safer_range(run) or lower_rate(run)}.",
    )


def _risen(run: RunLogs) -> Verdict | None:
    stretches = run.curve("masked_lm_loss").averaged(max(1, int(run.step / _span(run))))
    # One high stretch may be a lone spike.
    if len(stretches) < 3 or stretches.values[-2:].min() < stretches.values.min() + _RISE_NATS:
        return None
    best = stretches.values.argmin()
    return Verdict(
        "bad",
        "The loss has risen",
        f"The masked-word loss was {stretches.values[best]:.2f} near step "
        f"{stretches.steps[best]:,.0f}, and has stayed higher: it is now "
        f"{stretches.values[-1]:.2f}.",
        f"Unless the records changed, the rate is too high. Use {lower_rate(run)}, and "
        "--guards=on, which goes back to a healthy checkpoint by itself.",
    )


def _overfitting(run: RunLogs) -> Verdict | None:
    evidence = _held_out_rise(run) or _held_out_left_behind(run)
    if not evidence:
        return None
    is_static = run.settings.get("masking") == "static" and not run.number("masked_lm_budget", 0)
    remedy = "add text, use --masking=dynamic" if is_static else "add text"
    return Verdict(
        "warn",
        "Overfitting",
        f"The model is learning its records by heart. {evidence}",
        f"Use model.ckpt-best, the best on held-out text. Next time, {remedy} or take fewer steps.",
    )


def _held_out_rise(run: RunLogs) -> str | None:
    held_out, training = run.curve("eval_masked_lm_loss"), run.curve("masked_lm_loss")
    if (
        len(held_out) < 3
        or held_out.values[-2:].min() < held_out.values.min() + _HELD_OUT_RISE_NATS
    ):
        return None
    best_step = held_out.steps[held_out.values.argmin()]
    then, now = training.mean_before(best_step, _span(run)), _recent(run, "masked_lm_loss")
    if not now < then:
        return None
    return (
        f"Since step {best_step:,.0f} the held-out loss has risen from {held_out.values.min():.2f} "
        f"to {held_out.values[-1]:.2f}, while the training loss fell from {then:.2f} to {now:.2f}."
    )


def _held_out_left_behind(run: RunLogs) -> str | None:
    held_out = run.curve("eval_context_gain")
    if not held_out or held_out.values[-1] >= CLEAR_CONTEXT_GAIN:
        return None
    gain = run.curve("context_gain").mean_before(held_out.steps[-1], _span(run))
    if not gain > _BY_HEART_GAIN:
        return None
    return (
        f"Context gains it {gain:.2f} nats on them, but {held_out.values[-1]:.2f} on held-out text."
    )


def _gain(run: RunLogs) -> float:
    """The held-out figure where it is up to date, since the training one may be rote learning."""
    is_scored = run.curve("eval_context_gain").between(run.step - 1, run.step)
    if is_scored or not run.curve("context_gain"):
        return _held_out(run, "context_gain")
    return _recent(run, "context_gain")


def _learning(run: RunLogs) -> Verdict | None:
    if not _gain(run) >= CLEAR_CONTEXT_GAIN:
        return None
    gains = {
        "held-out text": _held_out(run, "context_gain"),
        "training records": _recent(run, "context_gain"),
    }
    figures = " and ".join(
        f"{gain:.2f} nats on {source}" for source, gain in gains.items() if not math.isnan(gain)
    )
    evidence = f"On hidden tokens it beats token frequencies by {figures}. {_loss_in_words(run)}"
    advice = "Let it run."
    if run.is_finished:
        advice = (
            "Use the model: this folder works as --init_checkpoint. To go on, raise "
            f"{_budget_flag(run)}."
        )
    if math.isnan(gains["held-out text"]) and _recent(run, "epoch") > 1:
        advice += " Its records repeat, so it may only know them by heart: score held-out ones."
    return Verdict("good", "Learning and using context", evidence, advice)


def _flat(run: RunLogs) -> Verdict | None:
    gain, is_overdue = _gain(run), run.step >= _patience_step(run)
    excess = _recent(run, "masked_lm_loss") - _recent(run, "unigram_entropy")
    if math.isnan(gain) or not (is_overdue or (run.is_finished and excess < _NEAR_ENTROPY_NATS)):
        return None
    if not is_overdue:
        advice = (
            f"Healthy small runs can stay here for thousands of steps. Raise {_budget_flag(run)}."
        )
    elif safer := _safer_range(run):
        advice = f"Start again in a new --output_dir with {safer}."
    else:
        advice = (
            "Check with `albert-tpu inspect_data` that the records hold running text. Then start "
            "again with --initial_weights=local and no --learning_rate."
        )
    return Verdict(
        "bad" if is_overdue else "warn",
        "Stuck above the unigram entropy"
        if excess >= _NEAR_ENTROPY_NATS
        else "Flat at the unigram entropy",
        f"After {run.step:,} steps, context hardly helps the model to predict hidden tokens "
        f"(context gain {gain:.2f}). {_loss_in_words(run)}",
        advice,
    )


def _too_early(run: RunLogs) -> Verdict:
    gain = _gain(run)
    if math.isnan(gain):
        evidence = "The run has logged no context gain."
    else:
        evidence = (
            f"The model doesn't use context yet (context gain {gain:.2f}), which is normal in the "
            "first thousands of steps."
        )
    if run.is_finished:
        advice = f"Raise {_budget_flag(run)}, and run the same command to go on."
    elif run.step < _patience_step(run) < run.number("num_train_steps"):
        advice = f"Let it run. The gain should have risen by step {_patience_step(run):,.0f}."
    else:
        advice = "Let it run, and watch for the context gain to rise above 0."
    return Verdict("wait", "Too early to tell", f"{evidence} {_loss_in_words(run)}", advice)

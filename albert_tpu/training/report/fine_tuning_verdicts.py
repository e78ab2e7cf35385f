"""Reads a fine-tuning run's curves and best step for whether it learns its task, in plain words."""

import math

from albert_tpu.training.report.panels import score_panel
from albert_tpu.training.report.pretraining_verdicts import Verdict, lower_rate, skipping
from albert_tpu.training.report.run_logs import Confusion, Outcome, RunLogs

_STANDARD_ERRORS = 2
_HELD_OUT_RISE = 1.2
_CLEAR_FALL = 0.9
_STRETCHES = 10
_CORRELATIONS = ("pearson", "spearman")
_USE_IT = "Use the model: this folder works as --init_checkpoint for `predict` and `export`."


def judge_fine_tuning(run: RunLogs, outcome: Outcome) -> Verdict:
    """The gravest finding wins."""
    if skips := skipping(run):
        return skips
    if outcome.confusion:
        found = _against_commonest(run, outcome, outcome.confusion)
    elif run.measure in _CORRELATIONS and not math.isnan(outcome.best_score):
        found = _against_chance(run, outcome)
    else:
        found = _by_training_loss(run, outcome)
    return (found.tone == "good" and _overfitting(run, outcome)) or found


def _best_in_words(run: RunLogs, outcome: Outcome) -> str:
    if math.isnan(outcome.best_score + outcome.best_step):
        return ""
    panel = score_panel(run.measure)
    score = format(outcome.best_score, panel.value_format)
    return f"{panel.title} on held-out data is at best {score}, at step {outcome.best_step:,.0f}."


def _good(run: RunLogs, headline: str, evidence: str) -> Verdict:
    return Verdict("good", headline, evidence, _USE_IT if run.is_finished else "Let it run.")


def _poor(run: RunLogs, headline: str, evidence: str) -> Verdict:
    """In the first half of a run, that is no more than a slow start."""
    if not run.is_finished and not run.step >= run.number("num_train_steps") / 2:
        return Verdict("wait", "Too early to tell", evidence, "Let it run.")
    advice = (
        "Check the labels, and that --init_checkpoint is a pretrained model. Then start again in "
        f"a new --output_dir with more steps, {lower_rate(run)} or another --random_seed."
    )
    if run.is_finished:
        return Verdict("bad", headline, evidence, advice)
    return Verdict("warn", headline, evidence, f"It may still improve. If not: {advice}")


def _against_commonest(run: RunLogs, outcome: Outcome, confusion: Confusion) -> Verdict:
    true, predicted = confusion.counts.sum(axis=1), confusion.counts.sum(axis=0)
    total = int(true.sum())
    share, accuracy = true.max() / total, confusion.counts.trace() / total
    commonest = confusion.labels[true.argmax()]
    if share == 1:
        evidence = f"All {total:,} have the label “{commonest}”, so the score shows little."
        return Verdict("warn", "The held-out examples are alike", evidence, "Score varied ones.")
    if predicted.max() == total:
        label = confusion.labels[predicted.argmax()]
        evidence = f"Even at its best step it gives “{label}” to all {total:,} held-out examples."
        return _poor(run, "Predicts only one class", evidence)
    evidence = (
        f"At step {confusion.step:,} it gets {accuracy:.1%} of {total:,} held-out labels right, "
        f"against {share:.1%} for always guessing “{commonest}”."
    )
    if run.measure != "accuracy":
        evidence += f" {_best_in_words(run, outcome)}"
    if accuracy > share + _STANDARD_ERRORS * math.sqrt(share * (1 - share) / total):
        return _good(run, "Better than guessing the commonest label", evidence)
    if accuracy > share and run.is_finished:
        advice = "Luck could give that lead. Score more examples, or train for longer."
        return Verdict("warn", "Not clearly better than guessing", evidence, advice)
    return _poor(run, "Not clearly better than guessing", evidence)


def _against_chance(run: RunLogs, outcome: Outcome) -> Verdict:
    luck = _STANDARD_ERRORS / math.sqrt(max(run.number("held_out_records", 100), 5))
    evidence = f"{_best_in_words(run, outcome)} Luck alone can give about {luck:.2f}."
    if outcome.best_score > luck:
        return _good(run, "Better than guessing", evidence)
    return _poor(run, "Not clearly better than guessing", evidence)


def _by_training_loss(run: RunLogs, outcome: Outcome) -> Verdict:
    losses, best = run.curve("loss"), _best_in_words(run, outcome)
    if len(losses) < 2:
        if best and run.is_finished:
            return _good(run, "Scored", best)
        advice = "Train for more steps." if run.is_finished else "Let it run."
        return Verdict("wait", "Too early to tell", f"Too few steps are logged. {best}", advice)
    first, last = losses.averaged(_STRETCHES).values[[0, -1]]
    evidence = f"The training loss has gone from {first:.3g} to {last:.3g}. {best}"
    if not last < _CLEAR_FALL * first:
        return _poor(run, "The loss is not falling", evidence)
    if best:
        return _good(run, "Learning the task", evidence)
    if not run.is_finished:
        return _good(run, "Learning its training examples", evidence)
    advice = "It may only know them by heart: score it on labelled examples that it hasn't seen."
    return Verdict("warn", "Trained, but not scored", evidence, advice)


def _overfitting(run: RunLogs, outcome: Outcome) -> Verdict | None:
    """A rising held-out loss alone is usual, and does no harm while the score improves."""
    held_out, training = run.curve("eval_loss"), run.curve("loss")
    later = held_out.between(outcome.best_step, math.inf)
    if len(later) < 2 or later.values[-2:].min() <= _HELD_OUT_RISE * held_out.values.min():
        return None
    span = run.step / _STRETCHES
    then, now = (training.mean_before(step, span) for step in (outcome.best_step, run.step))
    if not now < then:
        return None
    return Verdict(
        "warn",
        "Overfitting",
        f"{_best_in_words(run, outcome)} Since then the training loss has fallen from {then:.3g} "
        f"to {now:.3g}, while the held-out loss is up from its lowest, "
        f"{held_out.values.min():.3g}, to {held_out.values[-1]:.3g}.",
        "The best step is kept as model.ckpt-best, and is the one to use. Next time, add examples "
        "or take fewer steps.",
    )

"""The charts that a page can have, and how to read each."""

import dataclasses
import math
from collections.abc import Sequence

from albert_tpu.training.report.run_logs import RunLogs
from albert_tpu.training.risks import COLLAPSED_COSINE


@dataclasses.dataclass(frozen=True)
class Panel:
    key: str
    title: str
    hint: str
    value_format: str = ".3f"
    # A fixed level to compare with, and its name.
    level: tuple[float, str] | None = None
    # The key of the run's own baseline, and its name.
    baseline: tuple[str, str] | None = None
    from_zero: bool = False
    is_log: bool = False
    is_large: bool = False


_PRETRAINING = (
    Panel(
        "masked_lm_loss",
        "Masked-word loss",
        "Token frequencies alone reach the unigram entropy, and copying the targets left in view "
        "goes about 0.45 below it.",
        baseline=("unigram_entropy", "Unigram entropy"),
        is_large=True,
    ),
    Panel(
        "context_gain",
        "Context gain",
        "Nats gained over token frequencies on the hidden tokens. Without context, a model stays "
        "under about 0.1.",
        level=(0.0, "No use of context"),
        is_large=True,
    ),
    Panel(
        "sentence_order_loss",
        "Sentence-order loss",
        "It often starts to fall late.",
        level=(math.log(2), "Guessing, ln 2"),
    ),
    Panel("word_loss", "Word loss", "For the word that each phoneme belongs to."),
    Panel(
        "masked_lm_accuracy",
        "Masked-word accuracy",
        "Targets predicted exactly.",
        ".1%",
        from_zero=True,
    ),
    Panel(
        "sentence_order_accuracy",
        "Sentence-order accuracy",
        "Pairs labelled rightly.",
        ".1%",
        level=(0.5, "Guessing"),
    ),
    Panel(
        "token_cosine",
        "Token cosine",
        "How alike the tokens' vectors are.",
        ".4f",
        level=(COLLAPSED_COSINE, f"Collapsed, {COLLAPSED_COSINE}"),
        from_zero=True,
    ),
)
_ANY_RUN = (
    Panel("grad_norm", "Gradient norm", "Before clipping.", ".3g", is_log=True),
    Panel("learning_rate", "Learning rate", "A rollback lowers it.", ".3g", from_zero=True),
    Panel("tokens_per_second", "Speed", "Tokens a second.", ",.0f", from_zero=True),
)
PANELS = (*_PRETRAINING, *_ANY_RUN)

_TASK_LOSS = Panel(
    "loss",
    "Loss",
    "The held-out loss may turn upwards while the score still improves.",
    is_large=True,
)
_UNRELATED = (0.0, "Guessing")
_TASK_SCORES = (
    Panel("accuracy", "Accuracy", "Labels predicted exactly.", ".1%"),
    Panel("f1", "F1", "Precision and recall together; for answers, in percent.", "#.4g"),
    Panel("macro_f1", "Macro F1", "The mean over the labels, rare or common."),
    Panel("matthew_corr", "Matthews correlation", "1 is perfect.", level=_UNRELATED),
    Panel("pearson", "Pearson correlation", "1 is perfect.", level=_UNRELATED),
    Panel("spearman", "Spearman correlation", "1 is the right order.", level=_UNRELATED),
    Panel("exact_match", "Exact match", "Answers that are right, in percent.", ".2f"),
    Panel("exact", "Exact match", "Answers and silences that are right, in percent.", ".2f"),
    Panel("char_exact", "Exact match by characters", "Without punctuation, in percent.", ".2f"),
    Panel("char_f1", "F1 by characters", "For scripts without spaces, in percent.", "#.4g"),
    Panel("entity_f1", "Entity F1", "Whole entities, with their types."),
)


def score_panel(name: str) -> Panel:
    """For a fine-tuning score's name, with or without `eval_`."""
    key = name.removeprefix("eval_")
    known = (panel for panel in (_TASK_LOSS, *_TASK_SCORES) if panel.key == key)
    return next(known, Panel(key, key, "", ",.0f" if key.endswith("total") else ".4g"))


def charted_panels(runs: Sequence[RunLogs]) -> list[Panel]:
    """The scores that pick fine-tuning runs' checkpoints are drawn large."""
    if not any(run.outcome for run in runs):
        return list(PANELS)
    main = (score_panel(run.measure) for run in runs if run.measure)
    large = {panel.key: dataclasses.replace(panel, is_large=True) for panel in (*main, _TASK_LOSS)}
    return [*large.values(), *(each for each in (*_TASK_SCORES, *PANELS) if each.key not in large)]


def tabled_panels(runs: Sequence[RunLogs]) -> list[Panel]:
    """Every score of a fine-tuning run has a row, whether or not it has a chart."""
    panels = {panel.key: panel for panel in charted_panels(runs)}
    logged = {key for run in runs if run.outcome for key in run.curves if key.startswith("eval_")}
    others = (panel for panel in map(score_panel, sorted(logged)) if panel.key not in panels)
    return [*panels.values(), *others]

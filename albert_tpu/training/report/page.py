"""Fills the template and publishes the page."""

import dataclasses
import functools
import math
import os
import re
import time
from collections.abc import Sequence

import jinja2

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.training import run_files
from albert_tpu.training.report import reference, tables, verdict
from albert_tpu.training.report.charts import Canvas, colour
from albert_tpu.training.report.panels import charted_panels
from albert_tpu.training.report.pretraining_verdicts import Verdict
from albert_tpu.training.report.run_logs import RunLogs, find_runs, read_run

_RELOAD_SECS = 60
_SIGNATURE = b'<meta name="generator" content="albert-tpu">'
# Commands in backquotes, and flags. Each is the pattern's one group, so splitting keeps them.
_CODE = re.compile(r"(`[^`]{1,80}`|(?<![\w-])--[a-z_]+(?:=[\w.+-]*\w)?)")


@dataclasses.dataclass(frozen=True)
class _Card:
    run: RunLogs
    name: str
    colour: str
    verdict: Verdict
    progress: str
    # For a live run: when the browser should show `if_silent`, as a killed run can't say so.
    silent_after: float | None
    if_silent: Verdict
    matrix: tables.Matrix | None


def write_report(run_dirs: Sequence[str], path: str | None = None) -> str:
    """Writes the page for these run folders or patterns, and gives its path.

    By default that is report.html in the first folder.
    """
    folders = find_runs(run_dirs)
    if path is None:
        path = os.path.join(folders[0], run_files.REPORT)
    else:
        _make_way(path)
    page = _render([read_run(folder) for folder in folders], time.time())
    # A folder's name need not be valid UTF-8.
    files.write_bytes(path, page.encode(errors="backslashreplace"))
    return path


def _make_way(path: str) -> None:
    if not os.path.basename(path) or files.is_dir(path):
        raise Refused(f"--output_file={path} is not a file's name. Name one such as runs.html.")
    if files.exists(path):
        with files.open_read(path) as file:
            start = file.read(1024)
        if start and _SIGNATURE not in start:
            raise Refused(f"--output_file={path} exists and is not a report. Name another file.")
    files.make_dirs(os.path.dirname(path))


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"around_code": _CODE.split, "time": verdict.format_time}
    return environment.get_template("page.html")


def _render(runs: Sequence[RunLogs], now: float) -> str:
    names = _short_names([run.folder for run in runs])
    tiny = reference.read_reference() if any(map(reference.is_tiny, runs)) else None
    canvas = Canvas(runs, names, tiny)
    charts = [chart for panel in charted_panels(runs) if (chart := canvas.chart(panel))]
    is_drawn = any(trace.classes == "reference" for chart in charts for trace in chart.traces)
    cards = [_card(run, names[index], index, now) for index, run in enumerate(runs)]
    return _template().render(
        cards=cards,
        kinds=sorted({"fine-tuning" if run.outcome else "pretraining" for run in runs}),
        canvas=canvas,
        charts=charts,
        reference=tiny if is_drawn else None,
        held_out=tables.score_rows(runs, "eval_"),
        rescored=tables.score_rows(runs, "train_eval_"),
        events=[tables.listed_events(run) for run in runs],
        settings=tables.setting_rows(runs),
        reload_secs=_RELOAD_SECS if any(card.silent_after for card in cards) else None,
        now=now,
    )


def _card(run: RunLogs, name: str, index: int, now: float) -> _Card:
    is_live, confusion = verdict.is_live(run, now), run.outcome and run.outcome.confusion
    return _Card(
        run=run,
        name=name,
        colour=colour(index),
        verdict=verdict.judge(run, now),
        progress=_progress(run, is_live=is_live),
        silent_after=verdict.silent_after(run) if is_live else None,
        if_silent=verdict.judge(run, math.inf),
        matrix=tables.confusion_matrix(confusion) if confusion else None,
    )


def _progress(run: RunLogs, *, is_live: bool) -> str:
    total = run.number("num_train_steps")
    parts = [f"step {run.step:,}" + (f" of {total:,.0f}" if total > 0 else "")]
    if run.outcome and (task := run.settings.get("task")):
        parts.insert(0, str(task))
    if epochs := run.curve("epoch"):
        parts.append(f"{epochs.values[-1]:,.2f} epochs")
    if (skipped := run.curve("skipped_steps")) and skipped.values[-1]:
        parts.append(f"{skipped.values[-1]:,.0f} skipped")
    if is_live or run.is_finished:
        parts.append("running" if is_live else "finished")
    return " · ".join(parts)


def _short_names(folders: Sequence[str]) -> list[str]:
    """The fewest last parts of the paths that tell them apart."""
    parts = [folder.split("/") for folder in folders]
    for count in range(1, max(map(len, parts))):
        names = ["/".join(each[-count:]) for each in parts]
        if len(set(names)) == len(names):
            return names
    return list(folders)

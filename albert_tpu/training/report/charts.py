"""Lays out one panel for any number of runs. Positions are percentages of the plot."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from albert_tpu.training.report.curves import Curve, Numbers
from albert_tpu.training.report.panels import Panel
from albert_tpu.training.report.reference import Reference
from albert_tpu.training.report.run_logs import RunLogs

Style = Literal["reference", "level", "baseline", "training", "rescored", "held-out"]
MARKED_KINDS = ("skip", "warning", "interrupted", "rollback", "failed", "stop")
_COLOURS = 8
_MARGIN = 0.05
_MEAN_POINTS = 150
_BASELINE_POINTS = 20
_STRETCHES = 300
_MOST_DOTS = 40
_MARK_SLOTS = 100
_SOURCES: tuple[tuple[str, Style, str], ...] = (
    ("", "training", "Training"),
    ("train_eval_", "rescored", "Scored on training records"),
    ("eval_", "held-out", "Held-out"),
)


def colour(index: int) -> str:
    return f"colour-{index % _COLOURS}"


@dataclasses.dataclass(frozen=True)
class Axis:
    """With `is_log`, the ends are powers of ten."""

    low: float
    high: float
    is_log: bool = False

    @classmethod
    def around(cls, low: float, high: float, *, is_log: bool = False) -> "Axis":
        """With a margin. Values within a factor of 10 read better without logarithms."""
        is_log = is_log and 0 < 10 * low < high
        if is_log:
            low, high = math.log10(low), math.log10(high)
        margin = max(_MARGIN * (high - low), 1e-3 * abs(high)) or 1.0
        return cls(low - margin, high + margin, is_log)

    def percent(self, values: Numbers | float) -> Numbers:
        placed = np.log10(values) if self.is_log else np.asarray(values)
        return 100 * (placed - self.low) / (self.high - self.low)

    def ticks(self, most: int, least_gap: float = 0) -> list[float]:
        if not self.is_log:
            return self._multiples(max(least_gap, _round_up((self.high - self.low) / most)))
        powers = self._multiples(math.ceil((self.high - self.low) / most))
        if len(powers) > 2:
            return [10.0**power for power in powers]
        decades = range(math.floor(self.low), math.ceil(self.high))
        values = (digit * 10.0**power for power in decades for digit in (1, 3))
        return [value for value in values if 0 <= self.percent(value) <= 100]

    def _multiples(self, gap: float) -> list[float]:
        return [n * gap for n in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]


def _round_up(gap: float) -> float:
    power = 10.0 ** math.floor(math.log10(gap))
    return next(digit * power for digit in (1, 2, 5, 10, 20) if digit * power >= gap)


def _short_number(value: float) -> str:
    for size, suffix in ((1e12, ""), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}" if suffix else f"{value:.2g}"
    return f"{value:.4g}"


@dataclasses.dataclass(frozen=True)
class Series:
    curve: Curve
    style: Style
    label: str
    # The index of the run, if it belongs to one.
    run: int | None = None


@dataclasses.dataclass(frozen=True)
class Trace:
    classes: str
    line: str
    # Every peak and dip, behind a line that shows means.
    detail: str
    dots: Sequence[Sequence[float]]


@dataclasses.dataclass(frozen=True)
class LegendEntry:
    classes: str
    label: str
    value: str = ""


@dataclasses.dataclass(frozen=True)
class Mark:
    x: float
    classes: str
    title: str


@dataclasses.dataclass(frozen=True)
class Chart:
    panel: Panel
    traces: Sequence[Trace]
    legend: Sequence[LegendEntry]
    y_ticks: Sequence[tuple[float, str]]


class Canvas:
    """What all the charts of a page share: the runs, the steps' axis and the events' marks."""

    def __init__(
        self, runs: Sequence[RunLogs], names: Sequence[str], reference: Reference | None
    ) -> None:
        self._runs, self._names, self._reference = runs, names, reference
        firsts = [run.curve("step").steps[0] for run in runs if run.curve("step")]
        last = max(max([run.step, *(event.step for event in run.events)]) for run in runs)
        first = min(firsts, default=0)
        self._x = Axis(first if last / 2 < first < last else 0, max(last, 1))
        self.x_ticks = [(self._across(x), _short_number(x)) for x in self._x.ticks(5, least_gap=1)]
        self.marks = self._marks()

    def chart(self, panel: Panel) -> Chart | None:
        """None if no run has logged the panel's measure."""
        measured = list(self._measured(panel))
        if not measured:
            return None
        series = [*self._comparisons(panel), *measured]
        low = min(float(each.curve.values.min()) for each in series)
        high = max(float(each.curve.values.max()) for each in series)
        y = Axis.around(min(low, 0) if panel.from_zero else low, high, is_log=panel.is_log)
        is_share = panel.value_format.endswith("%")
        y_ticks = [
            (
                round(100 - float(y.percent(v)), 2),
                f"{100 * v:.4g}%" if is_share else _short_number(v),
            )
            for v in y.ticks(6)
        ]
        traces = [self._trace(each, y) for each in series]
        return Chart(panel, traces, self._legend(panel, series[::-1]), y_ticks)

    def _measured(self, panel: Panel) -> Iterator[Series]:
        for prefix, style, label in _SOURCES:
            for index, run in enumerate(self._runs):
                if curve := run.curve(prefix + panel.key):
                    yield Series(curve, style, label, index)

    def _comparisons(self, panel: Panel) -> Iterator[Series]:
        if self._reference and panel.key in self._reference.curves:
            curve = self._reference.curves[panel.key].between(self._x.low, self._x.high)
            if len(curve) > 1:
                yield Series(curve, "reference", "Reference")
        if panel.level:
            ends = np.array([self._x.low, self._x.high], np.float64)
            yield Series(Curve(ends, np.full(2, panel.level[0])), "level", panel.level[1])
        for index, run in enumerate(self._runs):
            if panel.baseline and (curve := run.curve(panel.baseline[0])):
                means = curve.averaged(_BASELINE_POINTS)
                steps = np.concatenate([[self._x.low], means.steps, curve.steps[-1:]])
                extended = Curve(steps, np.pad(means.values, 1, mode="edge"))
                yield Series(extended, "baseline", panel.baseline[1], index)

    def _classes(self, series: Series) -> str:
        """Colour tells runs apart, or for a lone run its kinds of series."""
        if series.run is None or (len(self._runs) == 1 and series.style == "baseline"):
            return series.style
        is_lone_score = len(self._runs) == 1 and series.style != "training"
        return f"{series.style} {colour(1 if is_lone_score else series.run)}"

    def _trace(self, series: Series, y: Axis) -> Trace:
        curve = series.curve
        means = curve.averaged(_MEAN_POINTS)
        points = self._points(means, y)
        detail = self._points(curve.extremes(_STRETCHES), y) if means is not curve else []
        is_score = series.style in ("held-out", "rescored")
        dots = points[:: -(1 + len(points) // _MOST_DOTS)] if is_score or len(points) == 1 else []
        return Trace(self._classes(series), _polyline(points), _polyline(detail), dots)

    def _points(self, curve: Curve, y: Axis) -> list[list[float]]:
        columns = [self._x.percent(curve.steps), 100 - y.percent(curve.values)]
        return np.stack(columns, axis=1).round(2).tolist()

    def _legend(self, panel: Panel, series: Sequence[Series]) -> list[LegendEntry]:
        def latest(each: Series) -> str:
            return "" if each.run is None else format(each.curve.values[-1], panel.value_format)

        ordered = sorted(series, key=lambda each: (each.style != "training", each.run or 0))
        if len(self._runs) == 1:
            return [LegendEntry(self._classes(each), each.label, latest(each)) for each in ordered]
        entries = [
            LegendEntry(self._classes(each), self._names[each.run], latest(each))
            if each.run is not None and each.style == "training"
            else LegendEntry(each.style, each.label)
            for each in ordered
        ]
        return list(dict.fromkeys(entries))

    def _across(self, step: float) -> float:
        return round(float(self._x.percent(step)), 2)

    def _marks(self) -> list[Mark]:
        """Of the events that would overlap, only the gravest is marked."""
        found = [
            (MARKED_KINDS.index(event.kind), index, event)
            for index, run in enumerate(self._runs)
            for event in run.events
            if event.kind in MARKED_KINDS and event.step >= self._x.low
        ]
        slot_steps = (self._x.high - self._x.low) / _MARK_SLOTS
        slots = {
            event.step // slot_steps: (i, event)
            for _, i, event in sorted(found, key=lambda f: f[0])
        }
        is_lone = len(self._runs) == 1
        return [
            Mark(
                self._across(event.step),
                event.kind if is_lone else f"{event.kind} {colour(index)}",
                ("" if is_lone else f"{self._names[index]}: ") + event.message[:300],
            )
            for index, event in slots.values()
        ]


def _polyline(points: Sequence[Sequence[float]]) -> str:
    return " ".join([f"{x:g},{y:g}" for x, y in points])

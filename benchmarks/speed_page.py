"""Writes the headline benchmarks' figures into docs/speed.md, as tables and plots."""

import re
import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from timing import MEASURES, ratios, summary

DOCS = Path(__file__).resolve().parent.parent / "docs"
OURS, OTHER = "#0b6bcb", "#8a8f98"
Result = dict[str, Any]


def write_steps(full: Result, float32: Result, packed: Result) -> None:
    shapes = (("8 x 128", full), ("8 x 128", float32), ("8 x 512, packed", packed))
    works = {f"{shape}, {result['precision']}": result for shape, result in shapes}
    write_section("steps", step_table(works), plot_steps(works))


def write_fast(fast: Result) -> None:
    write_section("fast", fast_table(fast), plot_learning(fast["cases"]))


def write_section(name: str, lines: list[str], plot: Figure) -> None:
    page = DOCS / "speed.md"
    between = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(between.sub("\n".join([*lines, ""]), page.read_text(), count=1))
    plot.savefig(DOCS / f"speed_{name}.png", dpi=100)


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def step_table(works: dict[str, Result]) -> list[str]:
    machine = next(iter(works.values()))["machine"]
    lines = [row(machine, "albert-tpu", "transformers", "Ratio"), "|---|---|---|---|"]
    for measure, unit, digits in MEASURES:
        for name, result in works.items():
            ours, peer = result[measure]["ours"], result[measure]["peer"]
            figures = (summary(ours, digits), summary(peer, digits), f"**{ratios(ours, peer)}**")
            lines.append(row(f"{name}: {unit}", *figures))
    lines.append("")
    for name, result in works.items():
        tried = "; ".join(f"{key}: {speed:.0f}" for key, speed in result["peer_trials"].items())
        lines.append(
            f"- {name}: {result['fill']:.0%} real tokens. The peer's settings gave {tried}."
        )
    imports = "- Imports alone take {ours:.2f} GB for us, and {peer:.2f} GB for the peer."
    lines.append(imports.format(**result["import_memory"]))
    return lines


def fast_table(fast: Result) -> list[str]:
    sides = ("`plain`: steps, seconds, gain", "`fast`: steps, seconds, gain")
    lines = [row(fast["machine"], *sides, "Share of the time"), "|---|---|---|---|"]
    for case in fast["cases"]:
        plain, ours = case["plain"], case["fast"][-1]
        is_reached = ours["gain"] >= plain["gain"]
        share = f"**{ours['seconds'] / plain['seconds']:.2f}**" if is_reached else "Not reached"
        ends = ("{steps:,}; {seconds:.0f}; {gain:.3f}".format(**run) for run in (plain, ours))
        lines.append(row("{language}, width {width}, seed {seed}".format(**case), *ends, share))
    return lines


def plot_steps(works: dict[str, Result]) -> Figure:
    figure = Figure((8, 2.8), layout="constrained")
    titles = {"speed": "Real tokens a second", "memory": "Peak memory, GB"}
    sides = (("ours", "albert-tpu", OURS, -0.2), ("peer", "transformers", OTHER, 0.2))
    for axes, measure in zip(figure.subplots(1, 2), titles, strict=True):
        for side, label, colour, shift in sides:
            for place, result in enumerate(works.values()):
                values = result[measure][side]
                middle = statistics.median(values)
                spread = [[middle - min(values)], [max(values) - middle]]
                named = label if (place, measure) == (0, "speed") else None
                axes.bar(place + shift, middle, 0.38, yerr=spread, color=colour, label=named)
        axes.set_xticks(range(len(works)), ["\n".join(name.rsplit(", ", 1)) for name in works])
        axes.set_title(titles[measure])
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_learning(cases: list[Result]) -> Figure:
    figure = Figure((8, 2.8), layout="constrained")
    kinds = list(dict.fromkeys((case["language"], case["width"]) for case in cases))
    panels = dict(zip(kinds, figure.subplots(1, len(kinds)), strict=True))
    for case in cases:
        axes = panels[case["language"], case["width"]]
        sides = (
            ("fast: each run's end", [run["curve"][-1] for run in case["fast"]], OURS, "o"),
            ("plain: along one run", case["plain"]["curve"], OTHER, ".-"),
        )
        for label, points, colour, marks in sides:
            named = label if case is cases[0] else None
            axes.plot(*zip(*points, strict=True), marks, color=colour, label=named)
        axes.set(title="{language}, width {width}".format(**case), xlabel="Steps")
    panels[kinds[0]].set_ylabel("Held-out context_gain")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure

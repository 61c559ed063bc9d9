"""The figures that every report has. Of a large group they show a part, and their captions say which."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from campaign.report import stats
from campaign.report.analysis import Analysis
from campaign.report.document import PAGE_WIDTH, Figure, panels
from campaign.report.grid import PALETTE, Cell, colours, describe
from campaign.report.words import number, percent, plain, shorten

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

MOST_PANELS = 8
MOST_STRIPS = 20
MOST_DOTS = 200  # in a strip
HEAT_MAP = (20, 12)
ALARM = "#c0271d"


def tick(text: str, most: int = 36) -> str:
    return shorten(" ".join(plain(text).split()), most)


def chosen(analysis: Analysis, most: int, usable: Sequence[Cell]) -> tuple[list[list[Cell]], str]:
    """The cells of each panel, and a sentence on what was left out. Flagged cells come first."""
    direction = stats.sign(analysis.goal)

    def calm(cell: Cell) -> bool:
        return not any(run.id in analysis.flags for run in cell.runs)

    def merit(cell: Cell) -> float:
        mean = analysis.summary(cell).mean
        return math.inf if math.isnan(mean) else direction * mean

    allowed = set(usable)
    conditions = [rivals for rivals in analysis.conditions if allowed.intersection(rivals)]
    kept = sorted(sorted(range(len(conditions)), key=lambda at: all(map(calm, conditions[at])))[:MOST_PANELS])
    shown = []
    for rivals in (conditions[at] for at in kept):
        best = sorted(rivals, key=merit)
        first = {*[cell for cell in best if not calm(cell)][: most // 2]}
        picked = set(sorted(best, key=lambda cell: cell not in first)[:most])
        shown.append([cell for cell in rivals if cell in picked])
    size, whole = sum(map(len, shown)), sum(map(len, conditions))
    if size == whole:
        return shown, ""
    rule = "the best" if len(conditions) <= MOST_PANELS else f"the best of the first {MOST_PANELS} conditions"
    return shown, f" Shown are {size} of {whole:,} cells: {rule}, with flagged ones first."


def _strips(axes: Axes, analysis: Analysis, rivals: Sequence[Cell], palette: Mapping[str, str]) -> None:
    dots, marked, bars = [], [], []
    for row, cell in enumerate(rivals):
        values = analysis.values(cell)
        flagged = {run.seed for run in cell.runs if run.id in analysis.flags}
        colour = palette[analysis.key(cell)] if analysis.group.compare else PALETTE[0]
        usual = sorted(value for seed, value in values.items() if seed not in flagged)
        usual = usual[:: len(usual) // MOST_DOTS + 1]
        dots += [(value, row - 0.08 - 0.07 * (at % 3), colour) for at, value in enumerate(usual)]
        marked += [(values[seed], row - 0.15, seed) for seed in sorted(flagged & values.keys())]
        summary = analysis.summary(cell)
        if summary.n > 1:
            bars.append((row + 0.17, summary.mean, summary.low, summary.high))
    if dots:
        x, y, tints = zip(*dots, strict=True)
        axes.scatter(x, y, s=13, c=tints, alpha=0.8, linewidths=0)
    # One collapsed run would squeeze all the others into a point, so the axis ends before it.
    inside = [dot[0] for dot in dots] + [bar[1] for bar in bars] if dots else [each[0] for each in marked]
    low, high = min(inside), max(inside)
    span = high - low or abs(high) / 10 or 1.0
    near = [each[0] for each in marked if low - span / 2 <= each[0] <= high + span / 2]
    low, high = min([low, *near]) - 0.08 * span, max([high, *near]) + 0.08 * span
    if bars:
        rows, means, lows, highs = zip(*bars, strict=True)
        axes.hlines(rows, lows, highs, color="#222222", linewidth=1)
        axes.plot(means, rows, "D", color="#222222", markersize=3)
    beyond = Counter(height for value, height, _ in marked if not low <= value <= high)
    for value, height, seed in marked[:MOST_DOTS]:
        place = min(max(value, low), high)
        marker = "x" if place == value else ">" if value > high else "<"
        axes.plot(place, height, marker, color=ALARM, markersize=5, clip_on=False)
        if len(marked) == 1 or (place != value and beyond[height] == 1):
            right = place > (low + high) / 2
            axes.annotate(
                f"seed {seed}: {number(value)}",
                (place, height),
                xytext=(-5 if right else 5, 3),
                textcoords="offset points",
                ha="right" if right else "left",
                color=ALARM,
                fontsize=6.5,
            )
    axes.set(xlim=(low, high), ylim=(len(rivals) - 0.45, -0.65), title=tick(analysis.where(rivals[0]), 44))
    axes.set_yticks(
        range(len(rivals)), [tick(analysis.who(cell), 30 if analysis.axes else 60) for cell in rivals]
    )
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="x")


def seeds(analysis: Analysis) -> Figure:
    shown, cut = chosen(analysis, MOST_STRIPS, [cell for cell in analysis.cells if analysis.summary(cell).n])

    def draw(figure: matplotlib.figure.Figure) -> None:
        palette = colours(analysis.results)
        for axes, rivals in zip(panels(figure, len(shown), 2), shown, strict=True):
            _strips(axes, analysis, rivals, palette)
        figure.supxlabel(tick(str(analysis.metric), 80))

    caption = f"{analysis.metric} of every seed (dots), with each cell's mean and its 95% interval (black)."
    if any(analysis.summary(cell).n >= MOST_DOTS for rivals in shown for cell in rivals):
        caption += f" Of {MOST_DOTS} seeds or more, the dots are an even sample."
    if analysis.flags:
        caption += " Flagged runs are red; an arrow stands for one beyond the axis."
    height = 0.3 + math.ceil(len(shown) / 2) * (0.55 + 0.27 * max(map(len, shown)))
    return Figure("seeds", caption + cut, draw, height)


def heat_map(analysis: Analysis) -> Figure | None:
    """The CV of each cell, if the grid has two sides."""
    down = analysis.group.compare or next(iter(analysis.group.grid), "")
    found = {}
    for cell in analysis.cells:
        rest = {axis: value for axis, value in cell.point.items() if axis != down}
        found[describe({down: cell.point.get(down)}), describe(rest)] = analysis.summary(cell).cv
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*found, strict=True))
    if len(columns) > len(rows) and len(columns) > 6:
        rows, columns, found = columns, rows, {(b, a): cv for (a, b), cv in found.items()}
    rows, columns = rows[: HEAT_MAP[0]], columns[: HEAT_MAP[1]]
    cvs = np.array([[found.get((row, column), np.nan) for column in columns] for row in rows])
    if min(cvs.shape) < 2 or (cvs > 0).sum() < 2:
        return None

    def draw(figure: matplotlib.figure.Figure) -> None:
        axes = figure.add_subplot()
        # One collapsed cell must not bleach all the others.
        top = min(np.nanmax(cvs), 4 * np.median(cvs[cvs > 0]))
        axes.pcolormesh(cvs, cmap="YlOrBr", vmin=0, vmax=top, edgecolors="white", linewidth=1)
        for (row, column), cv in np.ndenumerate(cvs):
            text = "–" if math.isnan(cv) else percent(cv)
            colour = "white" if cv > 0.65 * top else "black"
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, in_layout=False)
        slanted = len(columns) * max(map(len, columns)) > 60
        names = [tick(name, 28) for name in columns]
        axes.set_xticks(
            np.arange(len(columns)) + 0.5, names, rotation=30 * slanted, ha="right" if slanted else "center"
        )
        axes.set_yticks(np.arange(len(rows)) + 0.5, [tick(name) for name in rows])
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    caption = f"How much {analysis.metric} varies from seed to seed: the CV of each cell. Darker is more."
    if sum(row in rows and column in columns for row, column in found) < len(found):
        caption += " Only the first cells of the grid are shown."
    width = min(PAGE_WIDTH, 1.2 + 0.06 * min(36, max(map(len, rows))) + 0.9 * len(columns))
    return Figure("cv", caption, draw, 0.6 + 0.3 * len(rows) + 0.5 * (len(columns) > 5), width)

"""How the score depends on each parameter, and how a search progressed."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from campaign.report import stats
from campaign.report.analysis import Analysis
from campaign.report.document import Block, Figure, Finding, Section, Table, panels
from campaign.report.grid import GREY, PALETTE, Cell
from campaign.report.sections import plots
from campaign.report.stats import Floats
from campaign.report.words import listed, supported
from campaign.units import cell_name, label

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

MOST_LEVELS = 8  # of a numeric axis; one with more values is taken as continuous
MOST_AXES = 12


class Parameter(NamedTuple):
    """One axis of the grid, over the settings that have ended."""

    name: str
    levels: list[str]
    level: np.ndarray  # of each setting
    values: Floats | None  # of each setting, if the axis is numeric

    @property
    def continuous(self) -> bool:
        return self.values is not None and len(set(self.values)) > MOST_LEVELS

    def terms(self) -> Floats:
        """(settings, terms) of a linear model: one a level, or a cubic in a continuous value's rank."""
        if not self.continuous:
            return np.asarray(np.eye(len(self.levels))[self.level])
        return np.vander(np.array(pd.Series(self.values).rank(pct=True) - 0.5, dtype=float), 4)


class Trials(NamedTuple):
    """The settings that have ended. The score is NaN for one that lost seeds or was pruned."""

    cells: list[Cell]
    scores: Floats
    parameters: list[Parameter]  # the most important first
    importance: list[float]
    winner: int  # its place among the cells
    pruned: np.ndarray  # of each cell


def _parameter(name: str, cells: list[Cell]) -> Parameter:
    values = [cell.point[name] for cell in cells]
    if not all(type(value) in (int, float) for value in values):
        level, levels = pd.factorize(pd.Series(map(label, values)))
        return Parameter(name, list(levels), level, None)
    distinct = sorted(set(values))
    # So few that a heat map has about two settings in a square.
    few = min(MOST_LEVELS, max(3, round(math.sqrt(len(cells) / 2))))
    bins = np.array_split(np.arange(len(distinct)), len(distinct) if len(distinct) <= MOST_LEVELS else few)
    ends = [(distinct[some[0]], distinct[some[-1]]) for some in bins]
    names = [label(low) if low == high else f"{low:.3g} to {high:.3g}" for low, high in ends]
    numbers = np.array(values, dtype=float)
    return Parameter(name, names, np.searchsorted([float(high) for _, high in ends], numbers), numbers)


def importance(columns: list[Floats], losses: Floats) -> list[float]:
    """For each parameter, the share of the variation in the settings' ranks that only it explains.

    A linear model of the ranks is fitted with and without its columns. What so many would explain by chance
    is taken off, as in ω². NaN losses rank last. With too few settings to fit the model, every share is NaN.
    """
    ranks = pd.Series(losses).rank(na_option="bottom").to_numpy()

    def fit(parts: list[Floats]) -> tuple[float, int]:
        design = np.hstack([np.ones((len(ranks), 1)), *parts])
        weights, _, used, _ = np.linalg.lstsq(design, ranks)
        return float(((ranks - design @ weights) ** 2).sum()), int(used)

    (total, _), (left, used) = fit([]), fit(columns)
    if used >= len(ranks) or not np.ptp(ranks):
        return [math.nan] * len(columns)
    chance = left / (len(ranks) - used)
    without = [fit(columns[:at] + columns[at + 1 :]) for at in range(len(columns))]
    return [max(0.0, round((error - left - (used - size) * chance) / total, 9)) for error, size in without]


@functools.lru_cache(maxsize=1)  # the section and its figure both ask
def _trials(analysis: Analysis) -> Trials | None:
    """None unless the group tunes something: it is a search, or has a numeric axis, or compares nothing."""
    group = analysis.group
    numeric = any(len(values) > 1 and type(values[0]) in (int, float) for values in group.grid.values())
    one_test = len({analysis.benchmark(cell) for cell in analysis.cells}) == 1
    if not (analysis.rankings and one_test and (group.select or numeric or not group.compare)):
        return None
    lost = analysis.lost
    cells = [cell for cell in analysis.cells if cell in lost or analysis.summary(cell).n]
    scores = np.array([math.nan if cell in lost else analysis.summary(cell).mean for cell in cells])
    parameters = [each for axis in group.grid if len((each := _parameter(axis, cells)).levels) > 1]
    if not (parameters and np.isfinite(scores).sum() > 1 and (winner := analysis.winner(cells))):
        return None
    whole = ~np.array([cell.pruned for cell in cells])  # nobody knows where a pruned trial would have ranked
    shares = importance(
        [each.terms()[whole] for each in parameters], stats.sign(analysis.goal) * scores[whole]
    )
    order = np.argsort(-np.array(shares), kind="stable")
    parameters, shares = [parameters[at] for at in order], [shares[at] for at in order]
    return Trials(cells, scores, parameters, shares, cells.index(winner), ~whole)


def _score_axis(axes: Axes, scores: Floats) -> None:
    if np.nanmin(scores) > 0 and np.nanmax(scores) > 20 * np.nanmin(scores):
        axes.set_yscale("log")
    axes.grid(axis="y")


def _unscored(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    """Which settings were pruned, and which lost seeds."""
    return trials.pruned, np.isnan(trials.scores) & ~trials.pruned


def _mark_unscored(axes: Axes, trials: Trials, x: Floats, goal: str) -> None:
    """Marks on the edge where the worst scores are."""
    style: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False, "in_layout": False}
    for which, marker, colour in zip(_unscored(trials), "|x", (GREY, plots.ALARM), strict=True):
        axes.plot(x[which], np.full(which.sum(), float(goal == "min")), marker, color=colour, **style)


def _marks(trials: Trials) -> str:
    texts = (" A grey tick is a pruned trial.", " A red cross is a setting that lost seeds.")
    return "".join(text for text, which in zip(texts, _unscored(trials), strict=True) if which.any())


def _against(axes: Axes, trials: Trials, parameter: Parameter, goal: str) -> None:
    scores, values = trials.scores, parameter.values
    x = parameter.level.astype(float)
    if values is None or not parameter.continuous:
        names = [plots.tick(name, 14) for name in parameter.levels]
        slanted = sum(map(len, names)) + 2 * len(names) > 30
        axes.set_xticks(range(len(names)), names, rotation=35 * slanted, ha="right" if slanted else "center")
        axes.set_xlim(-0.5, len(names) - 0.5)
        if values is not None:
            best = pd.Series(scores).groupby(x).agg(goal)
            axes.plot(best.index, best, color=PALETTE[0], linewidth=0.8, alpha=0.6)
    else:
        x = values
        if values.min() > 0 and values.max() > 20 * values.min():
            axes.set_xscale("log")
    axes.plot(x, scores, "o", color=PALETTE[0], alpha=0.6, markeredgewidth=0, rasterized=len(x) > 500)
    axes.plot(
        x[trials.winner],
        scores[trials.winner],
        "*",
        color=PALETTE[1],
        markersize=11,
        markeredgecolor="#222222",
        markeredgewidth=0.5,
    )
    _mark_unscored(axes, trials, x, goal)
    _score_axis(axes, scores)
    axes.set_xlabel(plots.tick(parameter.name, 30))


def by_parameter(analysis: Analysis, most: int = MOST_AXES) -> Figure | None:
    """The score against each parameter, the most important first."""
    if not (trials := _trials(analysis)):
        return None
    shown = trials.parameters[:most]

    def draw(figure: matplotlib.figure.Figure) -> None:
        for axes, parameter in zip(panels(figure, len(shown), 3), shown, strict=True):
            _against(axes, trials, parameter, analysis.goal)
        figure.supylabel(plots.tick(str(analysis.metric)))

    which = (
        "each parameter" if len(shown) == len(trials.parameters) else f"the {most} most important parameters"
    )
    caption = f"Each setting's mean {analysis.metric} against {which}. The star is the best."
    caption += _marks(trials)
    return Figure(
        "parameters", caption, draw, 0.3 + 2.1 * math.ceil(len(shown) / 3), 7.2 if shown[1:] else 4.5
    )


def _heat_map(analysis: Analysis, trials: Trials) -> Figure:
    down, across = sorted(trials.parameters[:2], key=lambda each: -len(each.levels))
    best = pd.Series(trials.scores).groupby([down.level, across.level]).agg(analysis.goal).unstack()
    summaries = [analysis.summary(cell) for cell in trials.cells]
    spec = supported(summaries) if any(each.sd > 0 for each in summaries) else "#.4g"
    caption = (
        f"The best mean {analysis.metric} at each {down.name} and {across.name}. Darker is better. "
        "A dash was not tried, or has no score."
    )
    names, titles = (down.levels, across.levels), (down.name, across.name)
    return plots.heat_map(
        "heat-map", caption, best.to_numpy(), names, lambda value: f"{value:{spec}}", titles, analysis.goal
    )


def _progress(analysis: Analysis, trials: Trials) -> Figure:
    """A search has a line for each point of its grid, since each is searched by itself."""
    search, sign = analysis.group.search, stats.sign(analysis.goal)
    if search:
        x = np.array([cell.runs[0].trial for cell in trials.cells], dtype=float)
    else:
        ends = [max(each.ended or 0 for run in cell.runs for each in run.attempts) for cell in trials.cells]
        x = pd.Series(ends).rank(method="first").to_numpy()
    fixed = [axis for axis in analysis.varied if axis not in search["space"]] if search else analysis.axes
    names = np.array([cell_name({axis: cell.point[axis] for axis in fixed}) for cell in trials.cells])

    def draw(figure: matplotlib.figure.Figure) -> None:
        axes = figure.add_subplot(xlabel="trial" if search else "settings finished")
        axes.set_ylabel(plots.tick(str(analysis.metric)))
        lines = {}
        for name, colour in zip(dict.fromkeys(names), PALETTE, strict=False):
            order = np.flatnonzero(names == name)[np.argsort(x[names == name])]
            at, scores = x[order], trials.scores[order]
            axes.plot(at, scores, "o", color=colour, alpha=0.6, markeredgewidth=0, rasterized=len(x) > 500)
            [lines[name]] = axes.step(
                at, sign * np.fmin.accumulate(sign * scores), where="post", color=colour
            )
        if len(lines) > 1:
            figure.legend(lines.values(), map(plots.tick, lines), loc="outside right center")
        axes.locator_params(axis="x", integer=True)
        _mark_unscored(axes, trials, x, analysis.goal)
        _score_axis(axes, trials.scores)

    what = "each trial in order" if search else "each setting in the order in which they finished"
    caption = (
        f"The search's progress: {what}, and the best so far. The best was number {x[trials.winner]:,.0f}."
    )
    return Figure("progress", caption + _marks(trials), draw, 2.3)


def sections(analysis: Analysis) -> Iterator[Section]:
    if not ((trials := _trials(analysis)) and (figure := by_parameter(analysis))):
        return
    blocks: list[Block] = [figure]
    if len(trials.parameters) > 1:
        names = [each.name for each in trials.parameters]
        shares = [
            f"{name} ({share:.0%})"
            for name, share in zip(names, trials.importance, strict=True)
            if share >= 0.05
        ]
        if shares:
            blocks.insert(
                0, Finding(f"The settings' order on {analysis.metric} depends most on {listed(shares[:3])}.")
            )
            caption = (
                "Each parameter's importance: the share of the variation in the settings' ranks that it "
                "alone explains, over the values tried. The rest is noise, and parameters acting together."
            )
            table = pd.DataFrame({"parameter": names, "importance": trials.importance})
            blocks.append(Table("importance", caption, table, {"importance": ".0%"}))
        else:
            text = f"{len(trials.cells):,} settings do not show which parameter matters most."
            blocks.insert(0, Finding(text))
        blocks.append(_heat_map(analysis, trials))
    if analysis.group.select or analysis.group.sample:
        blocks.append(_progress(analysis, trials))
    yield Section("Parameters", blocks)

"""Learning curves, from what the runs gave to `run.log`."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from campaign.report.analysis import Analysis
from campaign.report.document import Block, Figure, Finding, Section, Text, panels
from campaign.report.grid import PALETTE, Cell, colours
from campaign.report.sections.plots import ALARM, MOST_PANELS, tick
from campaign.report.stats import Floats, sign
from campaign.report.words import listed
from campaign.state.records import Cause, RunRecord
from campaign.state.scores import CLOCKS

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

MOST_RUNS = 10  # in a cell
MOST_POINTS = 200
MOST_QUANTITIES = 24
MOST_READ = 2_000  # runs whose logs are read to see if they were still improving

Curve = tuple[Cell, RunRecord, Floats]


class Panel(NamedTuple):
    """One quantity in one condition."""

    quantity: str
    clock: str | None  # what is on the x axis
    curves: list[Curve]


@functools.lru_cache(maxsize=64)  # the first screen asks too, and logs may be long
def still_improving(analysis: Analysis) -> tuple[int, int]:
    """How many finished runs were at their best in their last epoch, and of how many that is known.

    The metrics `best_epoch` and `epochs` tell, or else a log of the group's metric or of val_loss.
    """
    found, goals = [], {"val_loss": "min", analysis.metric: analysis.goal}
    for at, run in enumerate(run for run in analysis.runs if run.metrics and not run.pruned):
        if {"best_epoch", "epochs"} <= run.metrics.keys():
            found.append(run.metrics["best_epoch"] >= run.metrics["epochs"])
        elif at < MOST_READ:
            history = analysis.results.history(run)
            for name, goal in reversed(goals.items()):
                if len(values := [sign(goal) * row[name] for row in history if name in row]) > 1:
                    found.append(values[-1] < min(values[:-1]))
                    break
    return sum(found), len(found)


def _chosen(analysis: Analysis) -> list[list[Cell]]:
    """The cells of each panel: the best that have started, and some flagged ones before them."""
    order = {each.cell: at for ranking in analysis.rankings for at, each in enumerate(ranking.ordered)}
    found = []
    for rivals in analysis.conditions:
        started = [cell for cell in rivals if any(run.attempts for run in cell.runs)]
        started.sort(key=lambda cell: order.get(cell, math.inf))
        marked = [cell for cell in started if any(_marked(analysis, run) for run in cell.runs)][:3]
        if kept := set(list(dict.fromkeys(marked + started))[: len(PALETTE)]):
            found.append([cell for cell in rivals if cell in kept])
    return found[:MOST_PANELS]


def _read(analysis: Analysis, run: RunRecord) -> dict[str, tuple[str | None, Floats]]:
    """Each quantity that the run logged, with its clock and a few of its points. The log is not kept."""
    history, found = analysis.results.history(run), {}
    for quantity in dict.fromkeys(name for row in history for name in row if name not in CLOCKS):
        rows = [row for row in history if quantity in row]
        clock = next((name for name in CLOCKS if any(name in row for row in rows)), None)
        rows = [row for row in rows if clock is None or clock in row]
        points = np.array(
            [(row[clock] if clock else at, row[quantity]) for at, row in enumerate(rows, 1)], float
        )
        points = points[np.isfinite(points).all(axis=1)]
        kept = np.linspace(0, len(points) - 1, min(len(points), MOST_POINTS)).astype(int)
        found[quantity] = clock, points[kept]
    return found


def _panel(axes: Axes, analysis: Analysis, curves: list[Curve], palette: dict[str, str]) -> None:
    from matplotlib.collections import LineCollection

    suspect = [curve for curve in curves if _marked(analysis, curve[1])]
    usual = [curve for curve in curves if not _marked(analysis, curve[1])]
    tints = [palette[analysis.key(cell)] for cell, _, _ in usual]
    if usual:
        axes.add_collection(
            LineCollection([points for *_, points in usual], colors=tints, linewidths=0.9, alpha=0.7)
        )
        # A dot at each end shows where a run stopped, and is all there is of a run with one epoch.
        ends = np.array([points[-1] for *_, points in usual])
        axes.scatter(ends[:, 0], ends[:, 1], s=7, c=tints, linewidths=0)
    for cell, _, points in suspect:
        # Where many are flagged, red would hide whose they are.
        tint = palette[analysis.key(cell)]
        colour = ALARM if len(suspect) <= 3 else tint
        axes.plot(*points.T, "--o", markevery=[-1], markerfacecolor=tint, markeredgecolor=ALARM, color=colour)
    axes.autoscale_view()
    x, y = np.concatenate([points for *_, points in curves]).T
    if y.min() > 0 and y.max() > 20 * y.min():
        axes.set_yscale("log")
        axes.set_ylim(y.min() / 1.2, min(y.max(), 1e6 * y.min()) * 1.2)
    else:
        axes.locator_params(axis="y", nbins=5)
    axes.locator_params(axis="x", nbins=6, integer=bool((x == x.round()).all()), min_n_ticks=1)


def _marked(analysis: Analysis, run: RunRecord) -> bool:
    return run.id in analysis.flags or any(attempt.cause is Cause.DIVERGED for attempt in run.attempts[-1:])


def _figure(analysis: Analysis, name: str, what: str, drawn: Sequence[Panel]) -> Figure:
    everything = [curve for panel in drawn for curve in panel.curves]
    names = {analysis.key(cell): analysis.who(cell) for cell, _, _ in everything}
    palette = colours(analysis.results)
    if not analysis.group.compare or len({palette[key] for key in names}) < len(names):
        palette = {key: PALETTE[at % len(PALETTE)] for at, key in enumerate(names)}
    marked = {
        run.id: f"seed {run.seed} of {cell.name}" for cell, run, _ in everything if _marked(analysis, run)
    }
    named = len(names) <= len(PALETTE) and bool(analysis.group.grid)
    labels = [tick(name, 110) for name in names.values()] if named else []
    labels += ["flagged or diverged"] if marked else []
    # About 100 characters fit across the figure, and a line's sample takes the room of 8.
    sizes = [8 + len(text) for text in labels] or [1]
    columns = len(sizes) if sum(sizes) <= 100 else max(1, 100 // max(sizes))
    across = 2 if len(drawn) in (2, 4) else 3

    def draw(figure: matplotlib.figure.Figure) -> None:
        from matplotlib.lines import Line2D

        for axes, panel in zip(panels(figure, len(drawn), across), drawn, strict=True):
            _panel(axes, analysis, panel.curves, palette)
            axes.set(title=tick(analysis.where(panel.curves[0][0]), 36), xlabel=panel.clock or "report")
            axes.set_ylabel(tick(panel.quantity, 28))
        handles = [Line2D([], [], color=palette[key], linewidth=2) for key in names] if named else []
        if marked:
            handles.append(Line2D([], [], color=ALARM, linestyle="--", marker="o", markerfacecolor="white"))
        if handles:
            figure.legend(handles, labels, loc="outside lower center", ncols=columns)

    caption = f"{what} during training, a line for each run."
    if 0 < len(marked) <= 3:
        caption += f" Dashed: {'; '.join(marked.values())}."
    height = 0.2 + 1.8 * math.ceil(len(drawn) / across) + 0.17 * math.ceil(len(labels) / columns)
    return Figure(name, caption, draw, height)


def sections(analysis: Analysis) -> Iterator[Section]:
    shown, group = _chosen(analysis), analysis.group
    runs = {
        cell: sorted(cell.runs, key=lambda run: (not _marked(analysis, run), not run.attempts))[:MOST_RUNS]
        for rivals in shown
        for cell in rivals
    }
    logs = {run.id: _read(analysis, run) for some in runs.values() for run in some}
    # A search shows its test scores for the winner only, so that nobody picks by them.
    hidden = group.metric if group.select not in (None, group.metric) else None
    logged = list(dict.fromkeys(name for log in logs.values() for name in log if name != hidden))
    if not logged:
        return
    logged.sort(key=lambda name: name not in (analysis.metric, "val_loss"))
    # With one condition, all the quantities share a figure. With several, each has its own.
    found: dict[str, list[Panel]] = {}
    for quantity in logged[:MOST_QUANTITIES]:
        clock = next(log[quantity][0] for log in logs.values() if quantity in log)
        for rivals in shown:
            curves = [
                (cell, run, logs[run.id][quantity][1])
                for cell in rivals
                for run in runs[cell]
                if quantity in logs[run.id]
            ]
            if any(len(points) > 1 for *_, points in curves):
                panel = Panel(quantity, clock, [curve for curve in curves if len(curve[2])])
                found.setdefault(quantity if len(shown) > 1 else "", []).append(panel)
    blocks: list[Block] = [
        _figure(analysis, f"curves-{name}" if at else "curves", name or "What was logged", drawn)
        for at, (name, drawn) in enumerate(found.items())
    ]
    improving, known = still_improving(analysis)
    if improving:
        blocks.insert(0, Finding(f"Still improving at the last epoch: {improving:,} of {known:,} runs."))
    if not found:
        blocks.append(Text("No run has logged a value twice, so there are no curves."))
    elif (drawn := sum(map(len, runs.values()))) < sum(bool(run.attempts) for run in analysis.runs):
        blocks.append(
            Text(f"Drawn are {drawn:,} of {len(analysis.runs):,} runs: flagged ones, and the best cells'.")
        )
    if logged[MOST_QUANTITIES:]:
        blocks.append(Text(f"Not drawn: {listed(logged[MOST_QUANTITIES:])}."))
    yield Section("Learning curves", blocks)

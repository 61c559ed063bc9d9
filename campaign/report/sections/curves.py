"""Learning curves, from what the runs gave to `run.log`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from campaign.report.analysis import Analysis
from campaign.report.document import Figure, Section, Text, panels
from campaign.report.grid import PALETTE, Cell, colours
from campaign.report.sections.plots import ALARM, chosen, tick
from campaign.report.stats import Floats
from campaign.state.records import Cause, RunRecord

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

MOST_RUNS = 10  # in a cell
MOST_POINTS = 200
CLOCKS = ("epoch", "step")

Curve = tuple[Cell, RunRecord, Floats]


def _quantity(analysis: Analysis, names: list[str]) -> str | None:
    """What to draw: the validation loss if there is one, or the nearest thing to it."""
    names = [name for name in names if name not in CLOCKS]
    liked = [analysis.group.select, "val_loss", *(name for name in names if "val" in name), analysis.metric]
    liked += [*(name for name in names if "loss" in name), *names]
    return next((name for name in liked if name in names), None)


def _points(history: list[dict[str, float]], clock: str | None, quantity: str) -> Floats:
    rows = [row for row in history if quantity in row and (clock is None or clock in row)]
    points = np.array(
        [(row[clock] if clock else at, row[quantity]) for at, row in enumerate(rows, 1)], dtype=float
    )
    points = points.reshape(-1, 2)
    points = points[np.isfinite(points).all(axis=1)]
    kept = np.linspace(0, len(points) - 1, min(len(points), MOST_POINTS)).astype(int)
    return np.asarray(points[kept])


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
    axes.set_title(tick(analysis.where(curves[0][0]), 44))


def _marked(analysis: Analysis, run: RunRecord) -> bool:
    return run.id in analysis.flags or any(attempt.cause is Cause.DIVERGED for attempt in run.attempts[-1:])


def sections(analysis: Analysis) -> Iterator[Section]:
    started = [cell for cell in analysis.cells if any(run.attempts for run in cell.runs)]
    shown, cut = chosen(analysis, len(PALETTE), started)
    runs = {
        cell: sorted(cell.runs, key=lambda run: (not _marked(analysis, run), not run.attempts))[:MOST_RUNS]
        for rivals in shown
        for cell in rivals
    }
    histories = {run.id: analysis.results.history(run) for some in runs.values() for run in some}
    rows = [row for history in histories.values() for row in history]
    quantity = _quantity(analysis, list(dict.fromkeys(name for row in rows for name in row)))
    if quantity is None:
        return
    clock = next((name for name in CLOCKS if any(name in row and quantity in row for row in rows)), None)
    drawn = []
    for rivals in shown:
        curves = [
            (cell, run, _points(histories[run.id], clock, quantity)) for cell in rivals for run in runs[cell]
        ]
        if curves := [curve for curve in curves if len(curve[2])]:
            drawn.append(curves)
    if all(len(points) < 2 for curves in drawn for *_, points in curves):
        yield Section(
            "Learning curves", [Text(f"No run has logged {quantity} twice, so there are no curves.")]
        )
        return
    names = {analysis.key(cell): analysis.who(cell) for curves in drawn for cell, _, _ in curves}
    palette = colours(analysis.results)
    if not analysis.group.compare or len({palette[key] for key in names}) < len(names):
        palette = {key: PALETTE[at % len(PALETTE)] for at, key in enumerate(names)}
    marked = [(cell, run) for curves in drawn for cell, run, _ in curves if _marked(analysis, run)]
    named = len(names) <= len(PALETTE) and bool(analysis.group.grid)
    labels = [tick(name, 110) for name in names.values()] * named + ["flagged or diverged"] * bool(marked)
    # About 100 characters fit across the figure, and a line's sample takes the room of 8.
    sizes = [8 + len(text) for text in labels] or [1]
    columns = len(sizes) if sum(sizes) <= 100 else max(1, 100 // max(sizes))

    def draw(figure: matplotlib.figure.Figure) -> None:
        from matplotlib.lines import Line2D

        for at, (axes, curves) in enumerate(zip(panels(figure, len(drawn), 2), drawn, strict=True)):
            _panel(axes, analysis, curves, palette)
            axes.set_ylabel(tick(quantity) if at % 2 == 0 else "")
            axes.set_xlabel((clock or "report") if at >= len(drawn) - 2 else "")
        handles = [Line2D([], [], color=palette[key], linewidth=2) for key in names] if named else []
        handles += [Line2D([], [], color=ALARM, linestyle="--", marker="o", markerfacecolor="white")] * bool(
            marked
        )
        if handles:
            figure.legend(handles, labels, loc="outside lower center", ncols=columns)

    caption = f"{quantity} during training, a line for each run."
    if 0 < len(marked) <= 3:
        caption += f" Dashed: {'; '.join(f'seed {run.seed} of {cell.name}' for cell, run in marked)}."
    if any(len(cell.runs) > MOST_RUNS for cell in runs):
        caption += f" At most {MOST_RUNS} runs of a cell are drawn, flagged ones first."
    height = 0.5 + 1.9 * math.ceil(len(drawn) / 2) + 0.17 * math.ceil(len(labels) / columns)
    yield Section("Learning curves", [Figure("curves", caption + cut, draw, height)])

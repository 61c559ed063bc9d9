"""Main effects and interaction of a 2×2 design that the manifest declares."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from campaign.report import stats
from campaign.report.analysis import Analysis
from campaign.report.document import PAGE_WIDTH, Block, Figure, Finding, Section, Table, Text, panels
from campaign.report.frames import Row, spelt
from campaign.report.grid import Cell, colours
from campaign.report.sections.plots import MOST_PANELS, tick
from campaign.report.stats import Floats
from campaign.report.words import BLANK, listed, number
from campaign.units import label

if TYPE_CHECKING:
    import matplotlib.figure

# The corners are: neither factor, the first only, the second only, both.
CONTRASTS = np.array([[-1, 1, -1, 1], [-1, -1, 1, 1], [1, -1, -1, 1]]) / 2
MEAN, IQM, CLEAN = "mean", "IQM", "mean without flagged runs"


def effects(corners: Floats) -> tuple[Floats, Floats]:
    """For corners (..., 4): the main effects and interaction (..., 3), and their shares of the grand mean."""
    sizes = corners @ CONTRASTS.T
    # Effects that cancel exactly must not get a sign from rounding.
    sizes = np.where(np.abs(sizes) <= 1e-12 * np.abs(corners).max(axis=-1, keepdims=True), 0.0, sizes)
    grand = corners.mean(axis=-1, keepdims=True)
    return sizes, sizes / np.where(grand > 0, grand, np.nan)


class Effects(NamedTuple):
    """The two main effects and the interaction, on one basis."""

    corners: Floats
    sizes: Floats
    shares: Floats
    intervals: Floats


class Square(NamedTuple):
    """One condition's four corners, and their effects on each basis that the seeds allow."""

    where: str
    cells: list[Cell]
    bases: dict[str, Effects]


def _effects(samples: list[list[float]], trimmed: bool = False) -> Effects:
    corners = np.array([each.iqm if trimmed else each.mean for each in stats.summarise_all(samples)])
    return Effects(corners, *effects(corners), stats.contrast_intervals(samples, CONTRASTS, trimmed))


def _square(analysis: Analysis, cells: list[Cell]) -> Square:
    values = [analysis.values(cell) for cell in cells]
    samples = [list(each.values()) for each in values]
    bases = {MEAN: _effects(samples)}
    clean = [
        [each[run.seed] for run in cell.runs if run.seed in each and run.id not in analysis.flags]
        for cell, each in zip(cells, values, strict=True)
    ]
    if sum(map(len, clean)) < sum(map(len, samples)):
        bases[CLEAN] = _effects(clean)
    if min(map(len, samples)) >= stats.FEWEST_FOR_IQM:
        bases[IQM] = _effects(samples, trimmed=True)
    return Square(analysis.where(cells[0]), cells, bases)


def _table(analysis: Analysis, names: list[str], squares: list[Square]) -> Table:
    rows: list[Row] = []
    data: list[Row] = []
    for square in squares:
        where = analysis.condition(square.cells[0])
        for at, name in enumerate(names):
            for basis, found in square.bases.items():
                size, share, (low, high) = (each[at] for each in found[1:])
                interval = BLANK if math.isnan(low) else f"{number(low, 2)} to {number(high, 2)}"
                if not math.isnan(size):  # or else a whole corner is flagged, which the finding says
                    rows.append((where, [name, basis, number(size, 2), interval, share]))
                data.append((where, [name, basis, size, share, low, high]))
    return Table(
        "factorial",
        f"Effects on {analysis.metric}, also as a share of the four corners' average. "
        f"{'Negative' if analysis.goal == 'min' else 'Positive'} is better. The intervals are not corrected "
        "for the number of effects, and need two seeds in each corner.",
        spelt(analysis.axes, ["effect", "on the", "size", "95% interval", "share"], rows),
        {"share": "+.1%"},
        data=spelt(analysis.axes, ["effect", "basis", "size", "share", "low", "high"], data),
    )


def _findings(analysis: Analysis, names: list[str], squares: list[Square]) -> Iterator[Finding]:
    relative = all(np.isfinite(square.bases[MEAN].shares).all() for square in squares)

    def told(found: list[Effects]) -> str:
        sizes = np.array([each.shares if relative else each.sizes for each in found])
        spans = [
            " to ".join(dict.fromkeys(f"{end:+.1%}" if relative else f"{end:+.2g}" for end in ends))
            for ends in zip(sizes.min(axis=0), sizes.max(axis=0), strict=True)
        ]
        text = f"the effect of {names[0]} is {spans[0]}, that of {names[1]} {spans[1]}, "
        text += f"and their interaction {spans[2]}"
        ends = np.array([each.intervals[2] for each in found])
        clear = int((np.sign(ends).prod(axis=1) > 0).sum())
        if np.isnan(ends).all():
            return text
        if len(found) > 1:
            return f"{text}, whose interval excludes zero in {clear or 'none'} of {len(found)} conditions"
        return f"{text}, whose interval {'excludes' if clear else 'includes'} zero"

    better = "negative" if analysis.goal == "min" else "positive"
    text = f"On the mean {analysis.metric} ({better} is better), "
    text += f"{told([each.bases[MEAN] for each in squares])}."
    if any(CLEAN in square.bases for square in squares):
        clean = [square.bases.get(CLEAN, square.bases[MEAN]) for square in squares]
        known = [np.isfinite(each.shares if relative else each.sizes).all() for each in clean]
        if any(known):
            text += f" Without the flagged runs, {told(list(itertools.compress(clean, known)))}."
        if void := [square.where for square, has in zip(squares, known, strict=True) if not has]:
            where = f" for {listed(void, 4)}" if any(void) else ""
            text += f" The effects{where} rest on a corner in which every run is flagged."
    if lost := [cell.name for each in squares for cell in each.cells if cell in analysis.lost]:
        text += f" They rest on the surviving seeds of {listed(lost, 4)}."
    yield Finding(text)
    flips = [
        f"{names[at]}{f' for {square.where}' if square.where else ''}"
        for square in squares
        if IQM in square.bases
        for at in np.flatnonzero(np.sign(square.bases[IQM].sizes) * np.sign(square.bases[MEAN].sizes) < 0)
    ]
    if flips:
        yield Finding(f"The IQM and the mean differ in sign on {listed(flips, 4)}.")


def _figure(analysis: Analysis, names: list[str], squares: list[Square]) -> Figure:
    shown = squares[:MOST_PANELS]

    def draw(figure: matplotlib.figure.Figure) -> None:
        palette = colours(analysis.results)
        every = panels(figure, len(shown))
        for axes, square in zip(every, shown, strict=True):
            corners = square.bases[MEAN].corners
            lines = [
                axes.plot([0, 1], corners[at::2], "--" if at == 0 else "-", c="#555555")[0] for at in (0, 1)
            ]
            dots = [
                axes.plot(at // 2, corners[at], "o", c=palette[analysis.key(cell)], markersize=6)[0]
                for at, cell in enumerate(square.cells)
            ]
            axes.set_xticks([0, 1], ["without", "with"])
            axes.set(xlim=(-0.3, 1.3), title=tick(square.where, 24), xlabel=tick(names[1], 26))
            axes.locator_params(axis="y", nbins=5)
            axes.margins(y=0.12)
        every[0].set_ylabel(tick(f"mean {analysis.metric}"))
        labels = [f"without {names[0]}", f"with {names[0]}", *map(analysis.who, shown[0].cells)]
        figure.legend(
            [*lines, *dots], [tick(name, 30) for name in labels], loc="outside lower center", ncols=3
        )

    caption = "The four corners' means. Parallel lines mean no interaction."
    if len(shown) < len(squares):
        caption += f" Shown are the first {len(shown)} of {len(squares):,} conditions."
    width = PAGE_WIDTH if len(shown) > 2 else 5.0
    return Figure("interaction", caption, draw, 0.7 + 1.9 * math.ceil(len(shown) / 4), width)


def _also(analysis: Analysis) -> str:
    """The other parameters that differ between the corners."""
    params = [cell.runs[0].params for cell in analysis.conditions[0]]
    names = [
        name
        for name in params[0]
        if name not in analysis.group.grid
        and len({label(each[name]) for each in params if each.get(name) is not None}) > 1
    ]
    return f", and here they differ in {listed(names, 12)}" if names else ""


def sections(analysis: Analysis) -> Iterator[Section]:
    group = analysis.group
    if not (group.factorial and group.compare and analysis.metric):
        return
    names = [*group.factorial, "interaction"]
    first, second = ({label(value) for value in values} for values in group.factorial.values())
    values = [label(value) for value in group.grid[group.compare]]
    corners = sorted(values, key=lambda value: (value in second, value in first))
    if len(values) != 4 or len({(value in first, value in second) for value in values}) != 4:
        text = f"There are no factorial effects: {listed(values)} do not make the four corners of a 2×2."
        yield Section("Factorial effects", [Text(text, warning=True)])
        return

    squares: list[Square] = []
    gaps: list[Block] = []
    for rivals in analysis.conditions:
        scored = {analysis.key(cell): cell for cell in rivals if analysis.summary(cell).n}
        where = f" for {analysis.where(rivals[0])}" if analysis.axes else ""
        if absent := [corner for corner in corners if corner not in scored]:
            gaps.append(Text(f"There are no effects{where}: there is no result for {listed(absent)}."))
        elif why := next(filter(None, map(analysis.ignored.get, rivals)), ""):
            gaps.append(Text(f"There are no effects{where}: {why}."))
        else:
            squares.append(_square(analysis, [scored[corner] for corner in corners]))
    blocks: list[Block] = [
        Text(
            f"{corners[3]} has both factors, {corners[1]} only {names[0]}, {corners[2]} only {names[1]}, and "
            f"{corners[0]} neither. A main effect is the average change from adding a factor. The "
            f"interaction is half the difference between the effect of {names[1]} with {names[0]} and "
            f"without it. Whatever else differs between the four is part of these effects{_also(analysis)}."
        ),
        *gaps[:MOST_PANELS],
    ]
    if squares:
        blocks += _findings(analysis, names, squares)
        blocks += [_table(analysis, names, squares), _figure(analysis, names, squares)]
    yield Section("Factorial effects", blocks)

"""Main effects and interaction of a 2×2 design that the manifest declares."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from campaign.report import stats
from campaign.report.analysis import Analysis
from campaign.report.document import PAGE_WIDTH, Block, Figure, Finding, Section, Table, Text, panels
from campaign.report.frames import Row, spelt
from campaign.report.grid import Cell, colours, condition
from campaign.report.sections.plots import MOST_PANELS, tick
from campaign.report.stats import Floats
from campaign.report.words import label, listed, number

if TYPE_CHECKING:
    import matplotlib.figure

# The corners are: neither factor, the first only, the second only, both.
CONTRASTS = np.array([[-1, 1, -1, 1], [-1, -1, 1, 1], [1, -1, -1, 1]]) / 2
BASES = ("mean", "IQM")
COLUMNS = [
    "effect",
    "on IQM",
    "IQM, %",
    "IQM, 95% interval",
    "on means",
    "means, %",
    "means, 95% interval",
    "remarks",
]


def effects(corners: Floats) -> tuple[Floats, Floats]:
    """For corners (..., 4): the main effects and interaction (..., 3), and their shares of the grand mean."""
    sizes = corners @ CONTRASTS.T
    # Effects that cancel exactly must not get a sign from rounding.
    sizes = np.where(np.abs(sizes) <= 1e-12 * np.abs(corners).max(axis=-1, keepdims=True), 0.0, sizes)
    grand = corners.mean(axis=-1, keepdims=True)
    return sizes, sizes / np.where(grand > 0, grand, np.nan)


@dataclass
class Square:
    """One condition's four corners. Arrays start with the axis (mean, IQM)."""

    where: str
    cells: list[Cell]
    corners: Floats
    sizes: Floats
    shares: Floats
    intervals: Floats

    @property
    def flipped(self) -> list[int]:
        return [int(at) for at in np.flatnonzero(np.sign(self.sizes).prod(axis=0) < 0)]


def _square(analysis: Analysis, cells: list[Cell]) -> Square:
    corners = np.array([[summary.mean, summary.iqm] for summary in map(analysis.summary, cells)]).T
    intervals = stats.contrast_intervals([list(analysis.values(cell).values()) for cell in cells], CONTRASTS)
    return Square(analysis.where(cells[0]), cells, corners, *effects(corners), intervals)


def _table(analysis: Analysis, names: list[str], squares: list[Square], gaps: list[Row]) -> Table:
    rows: list[Row] = []
    data: list[Row] = []
    for square in squares:
        where = condition(analysis.group, square.cells[0])
        for at, name in enumerate(names):
            row: list[object] = [name]
            for basis in (1, 0):
                size, share, (low, high) = (
                    each[basis, at] for each in (square.sizes, square.shares, square.intervals)
                )
                row += [size, share, "–" if math.isnan(low) else f"{number(low, 2)} to {number(high, 2)}"]
                data.append((where, [name, BASES[basis], size, share, low, high]))
            remarks = ["signs differ"] * (at in square.flipped)
            remarks += ["the grand mean is not positive"] * bool(np.isnan(square.shares[:, at]).any())
            remarks += ["a corner has one seed"] * bool(np.isnan(square.intervals).any())
            rows.append((where, [*row, "; ".join(remarks)]))
    return Table(
        "factorial",
        f"Effects on {analysis.metric}, also as a share of the four corners' average. "
        f"{'Negative' if analysis.goal == 'min' else 'Positive'} is better.",
        spelt(analysis.axes, COLUMNS, rows + gaps),
        {"IQM, %": "+.2%", "means, %": "+.2%"},
        data=spelt(analysis.axes, ["effect", "basis", "size", "share", "low", "high"], data),
    )


def _findings(analysis: Analysis, names: list[str], squares: list[Square]) -> Iterator[Finding]:
    shares = np.array([square.shares[1] for square in squares])
    relative = bool(np.isfinite(shares).all())
    sizes = shares if relative else np.array([square.sizes[1] for square in squares])

    def span(at: int) -> str:
        ends = (sizes[:, at].min(), sizes[:, at].max())
        return " to ".join(dict.fromkeys(f"{end:+.1%}" if relative else f"{end:+.3g}" for end in ends))

    text = f"On the IQM of {analysis.metric}, the effect of {names[0]} is {span(0)}, "
    text += f"that of {names[1]} {span(1)}, and their interaction {span(2)} "
    text += f"({'negative' if analysis.goal == 'min' else 'positive'} is better)."
    larger = int((np.abs(sizes[:, 2]) > np.abs(sizes[:, :2]).max(axis=1)).sum())
    ends = np.array([square.intervals[1, 2] for square in squares])
    clear = int((np.sign(ends).prod(axis=1) > 0).sum())
    if len(squares) > 1:
        text += (
            f" The interaction exceeds both main effects in {larger or 'none'} of {len(squares)} conditions"
        )
        text += "." if np.isnan(ends).all() else f", and its interval excludes zero in {clear or 'none'}."
    elif not np.isnan(ends).any():
        text += f" The interaction's interval {'excludes' if clear else 'includes'} zero."
    yield Finding(text)
    flips = [
        f"{names[at]}{f' for {square.where}' if square.where else ''} "
        f"({square.sizes[1, at]:+.3g} against {square.sizes[0, at]:+.3g})"
        for square in squares
        for at in square.flipped
    ]
    if flips:
        yield Finding(f"The IQM and the mean differ in sign on {listed(flips, 4)}.")


def _figure(analysis: Analysis, names: list[str], squares: list[Square]) -> Figure:
    shown = squares[:MOST_PANELS]

    def draw(figure: matplotlib.figure.Figure) -> None:
        palette = colours(analysis.results)
        every = panels(figure, len(shown))
        for axes, square in zip(every, shown, strict=True):
            lines = [
                axes.plot([0, 1], square.corners[1, at::2], "--" if at == 0 else "-", c="#555555")[0]
                for at in (0, 1)
            ]
            dots = [
                axes.plot(at // 2, square.corners[1, at], "o", c=palette[analysis.key(cell)], markersize=6)[0]
                for at, cell in enumerate(square.cells)
            ]
            axes.set_xticks([0, 1], ["without", "with"])
            axes.set(xlim=(-0.3, 1.3), title=tick(square.where, 24), xlabel=tick(names[1], 26))
            axes.locator_params(axis="y", nbins=5)
            axes.margins(y=0.12)
        every[0].set_ylabel(tick(f"IQM of {analysis.metric}"))
        labels = [f"without {names[0]}", f"with {names[0]}", *map(analysis.who, shown[0].cells)]
        figure.legend(
            [*lines, *dots], [tick(name, 30) for name in labels], loc="outside lower center", ncols=3
        )

    caption = "The four corners. Parallel lines mean no interaction."
    caption += f" Shown are the first {len(shown)} of {len(squares):,} conditions." * (
        len(shown) < len(squares)
    )
    width = PAGE_WIDTH if len(shown) > 2 else 5.0
    return Figure("interaction", caption, draw, 0.7 + 1.9 * math.ceil(len(shown) / 4), width)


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
    gaps: list[Row] = []
    for rivals in analysis.conditions:
        scored = {analysis.key(cell): cell for cell in rivals if analysis.summary(cell).n}
        if absent := [corner for corner in corners if corner not in scored]:
            blanks = ["all", *[math.nan, math.nan, "–"] * 2, f"no result for {listed(absent)}"]
            gaps.append((condition(group, rivals[0]), blanks))
        else:
            squares.append(_square(analysis, [scored[corner] for corner in corners]))
    blocks: list[Block] = [
        Text(
            f"{corners[3]} has both factors, {corners[1]} only {names[0]}, {corners[2]} only {names[1]}, and "
            f"{corners[0]} neither. A main effect is the average change from adding a factor. The "
            f"interaction is half the difference between the effect of {names[1]} with {names[0]} and "
            "without it. Whatever else differs between the four is part of these effects."
        ),
        _table(analysis, names, squares, gaps),
    ]
    if squares:
        blocks += [*_findings(analysis, names, squares), _figure(analysis, names, squares)]
    yield Section("Factorial effects", blocks)

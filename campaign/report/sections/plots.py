"""The ranking figure and the heat map. Of a large group they show a part, and their captions say which."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from campaign.report.document import PAGE_WIDTH, Figure, panels
from campaign.report.grid import GREY
from campaign.report.ranking import Entrant, Ranking
from campaign.report.stats import Floats
from campaign.report.words import BLANK, number, plain, shorten
from campaign.units import cell_name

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


def _shown(ranking: Ranking, most: int) -> list[Entrant]:
    """The best model, the best baseline, some with flagged runs, and then models before other baselines."""
    scored = [each for each in ranking.ordered if each.values]
    wanted = [
        ranking.best(True),
        ranking.best(False),
        *[each for each in scored if each.flagged][: most // 8],
    ]
    kept = set(sorted(scored, key=lambda each: (each not in wanted, each.baseline))[:most])
    return [each for each in scored if each in kept]


def _strips(axes: Axes, ranking: Ranking, entrants: Sequence[Entrant], room: int) -> None:
    dots, marked = [], []
    for row, each in enumerate(entrants):
        usual = sorted(value for seed, value in each.values.items() if seed not in each.flagged)
        usual = usual[:: len(usual) // MOST_DOTS + 1] if each.results > 1 else []
        colour = GREY if each.baseline else each.colour
        dots += [(value, row - 0.22 - 0.06 * (at % 3), colour) for at, value in enumerate(usual)]
        marked += [(value, row - 0.28, seed) for seed, value in each.values.items() if seed in each.flagged]
    if dots:
        x, y, tints = zip(*dots, strict=True)
        axes.scatter(x, y, s=13, c=tints, alpha=0.85, linewidths=0)
    if baseline := ranking.best(True):
        axes.axvline(baseline.mean, color=GREY, linestyle="--", linewidth=0.7)
    # A collapsed run, a vast interval or a weak baseline would squeeze the rest, so the axis ends before it.
    core = [each for at, each in enumerate(entrants) if at < 3 or each.results > 1 or not each.baseline]
    inside = [dot[0] for dot in dots] + [each.mean for each in core]
    low, high = min(inside), max(inside)
    span = high - low or abs(high) / 10 or 1.0
    ends = [end for each in entrants for end in (each.summary.low, each.mean, each.summary.high)]
    near = [value for value in ends + [each[0] for each in marked] if low - span <= value <= high + span]
    low, high = min([low, *near]) - 0.06 * span, max([high, *near]) + 0.06 * span

    def mark(value: float, height: float, marker: str, ink: str, text: str) -> None:
        """Beyond the axis, an arrow and the text stand for the value."""
        place = min(max(value, low), high)
        marker = marker if place == value else ">" if value > high else "<"
        axes.plot(place, height, marker, color=ink, markersize=4, clip_on=False)
        if place != value:
            shift, side = (-5, "right") if value > high else (5, "left")
            axes.annotate(
                text,
                (place, height),
                (shift, 0),
                textcoords="offset points",
                ha=side,
                va="center",
                color=ink,
                size=6.5,
            )

    for row, each in enumerate(entrants):
        ink = ALARM if each.lost else GREY if each.baseline else "#222222"
        axes.plot([each.summary.low, each.summary.high], [row, row], color=ink, linewidth=1)
        mark(each.mean, row, "s" if each.baseline else "D", ink, number(each.mean, 3))
    crowd = Counter(height for _, height, _ in marked)
    for value, height, seed in marked[:MOST_DOTS]:
        mark(value, height, "x", ALARM, f"seed {seed}: {number(value)}" if crowd[height] == 1 else "")
    axes.set(xlim=(low, high), ylim=(len(entrants) - 0.55, -0.65))
    if ranking.where:
        axes.set_title(tick(cell_name(ranking.where), 40) + (f" ({ranking.unit})" if ranking.unit else ""))
    names = [tick(each.name, room) + (" (lost seeds)" if each.lost else "") for each in entrants]
    axes.set_yticks(range(len(entrants)), names)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4 if room < 40 else 6)
    axes.grid(axis="x")


def ranking_figure(
    name: str, rankings: Sequence[Ranking], most: int = MOST_STRIPS, most_panels: int = MOST_PANELS
) -> Figure:
    """Each entrant's seeds, mean and interval, the best first, with a panel for each condition."""
    shown = [(ranking, _shown(ranking, most)) for ranking in rankings[:most_panels]]
    first, drawn = rankings[0], [each for _, entrants in shown for each in entrants]

    def draw(figure: matplotlib.figure.Figure) -> None:
        for axes, (ranking, entrants) in zip(panels(figure, len(shown), 2), shown, strict=True):
            _strips(axes, ranking, entrants, 32 if len(shown) > 1 else 64)
        unit = f" ({first.unit})" if first.unit and not first.where else ""
        better = "lower" if first.goal == "min" else "higher"
        figure.supxlabel(f"{tick(first.score, 70)}{unit}; {better} is better")

    caption = f"The ranking on {first.score}: each seed (dots), and the mean with its 95% interval."
    notes = {
        "Baselines are grey, and the best is dashed.": any(each.baseline for each in drawn),
        "Flagged runs are red.": any(each.flagged for each in drawn),
        "The dots are an even sample.": any(each.results >= MOST_DOTS for each in drawn),
    }
    if (whole := sum(bool(each.values) for ranking in rankings for each in ranking.entrants)) > len(drawn):
        where = f", in the first {len(shown)} conditions" if len(shown) < len(rankings) else ""
        notes[f"Shown are {len(drawn)} of {whole:,}{where}."] = True
    caption = " ".join([caption, *(note for note, holds in notes.items() if holds)])
    rows = max(len(entrants) for _, entrants in shown)
    return Figure(name, caption, draw, 0.3 + math.ceil(len(shown) / 2) * (0.45 + 0.2 * max(rows, 2)))


def heat_map(
    name: str,
    caption: str,
    values: Floats,
    names: tuple[Sequence[str], Sequence[str]],
    show: Callable[[float], str],
    titles: tuple[str, str] = ("", ""),
    dark: str = "max",
) -> Figure:
    """`values` is (rows, columns). `dark` is the end of the scale that gets the darkest colour."""
    if values.shape[0] > HEAT_MAP[0] or values.shape[1] > HEAT_MAP[1]:
        caption += " Only the first rows and columns are shown."
    values = values[: HEAT_MAP[0], : HEAT_MAP[1]]
    rows, columns = (
        [tick(each, 28) for each in side[:size]] for side, size in zip(names, values.shape, strict=True)
    )
    # Colour goes by rank, so that one collapsed cell does not bleach all the others.
    levels = np.unique(values[np.isfinite(values)])
    shades = np.where(np.isnan(values), np.nan, levels.searchsorted(values) / max(1, levels.size - 1))
    shades = shades if dark == "max" else 1 - shades
    slanted = len(columns) * max(map(len, columns)) > 60

    def draw(figure: matplotlib.figure.Figure) -> None:
        axes = figure.add_subplot(ylabel=tick(titles[0]), xlabel=tick(titles[1]))
        axes.pcolormesh(shades, cmap="Blues", vmin=-0.1, vmax=1.1, edgecolors="white", linewidth=1)
        for (row, column), value in np.ndenumerate(values):
            text = BLANK if math.isnan(value) else show(value)
            colour = "white" if shades[row, column] > 0.6 else "black"
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, in_layout=False)
        axes.set_xticks(
            np.arange(len(columns)) + 0.5, columns, rotation=30 * slanted, ha="right" if slanted else "center"
        )
        axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    width = min(PAGE_WIDTH, 1.2 + 0.06 * max(map(len, rows)) + 0.9 * len(columns))
    return Figure(name, caption, draw, 0.8 + 0.3 * len(rows) + 0.5 * slanted, width)

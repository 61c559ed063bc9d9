"""A group's runs, arranged by cell."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from campaign.state.records import RunRecord, State
from campaign.state.results import Results
from campaign.units import cell_name, label

# A metric's name, or a function that gives a succeeded run's value.
Metric = str | Callable[[RunRecord], float | None]

# Okabe and Ito's colours, which stay apart under colour blindness, and then some of Paul Tol's.
PALETTE = "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #332288 #999933 #882255 #44aa99".split()  # noqa: SIM905
GREY = "#777777"


@dataclass(eq=False)
class Cell:
    """One point of a grid, with its runs in every state."""

    point: dict[str, Any]  # the value on each grid axis
    runs: list[RunRecord] = field(default_factory=list)

    @property
    def name(self) -> str:
        return cell_name(self.point) or "all runs"

    def values(self, metric: Metric) -> dict[int, float]:
        """The finite values of the succeeded runs, by seed."""
        found = {}
        for run in self.runs:
            if run.state is State.SUCCEEDED:
                value = value_of(run, metric)
                if value is not None and math.isfinite(value):
                    found[run.seed] = float(value)
        return found


def value_of(run: RunRecord, metric: Metric) -> float | None:
    return run.metrics.get(metric) if isinstance(metric, str) else metric(run)


def cells(results: Results, group: str) -> list[Cell]:
    """The group's cells that have runs, in the order of its grid."""
    grid = results.groups[group].grid
    places = {axis: {label(value): place for place, value in enumerate(grid[axis])} for axis in grid}
    found: dict[tuple[int, ...], Cell] = {}
    seen: Counter[object] = Counter()
    for run in results.runs:
        if run.group == group:
            point = {axis: run.params.get(axis) for axis in grid}
            # A task may have resolved a value to one that the grid spells otherwise.
            key = tuple(places[axis].setdefault(label(point[axis]), len(places[axis])) for axis in grid)
            # It may even have dropped an axis. Two cells then look alike, but must not be pooled.
            seen[key, run.seed] += 1
            found.setdefault((*key, seen[key, run.seed]), Cell(point)).runs.append(run)
    return [found[key] for key in sorted(found)]


def colours(results: Results) -> dict[str, str]:
    """The colour of each compared value, by its label, for every figure. Any other key gives grey."""
    names = dict.fromkeys(
        label(value)
        for group in results.groups.values()
        if group.compare
        for value in group.grid[group.compare]
    )
    return defaultdict(lambda: GREY, {name: PALETTE[at % len(PALETTE)] for at, name in enumerate(names)})

"""A group's runs, arranged by cell."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from campaign.state import ranking
from campaign.state.grouping import grouped, place
from campaign.state.ranking import Metric
from campaign.state.records import Group, RunRecord
from campaign.state.results import Results
from campaign.units import cell_name, label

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

    @property
    def seeds(self) -> int:
        return len({run.seed for run in self.runs})

    @property
    def pruned(self) -> bool:
        return any(run.pruned for run in self.runs)

    def values(self, metric: Metric) -> dict[int, float]:
        """The finite values of the finished runs, by seed."""
        return ranking.by_seed(self.runs, metric)


def settings(results: Results, group: Group) -> list[Cell]:
    """The cells that are ranked: each holds the runs at every value of the axes under `average_over`."""
    found = []
    for runs in ranking.settings(group, (run for run in results.runs if run.group == group.name)):
        # A task may have dropped an axis. Two cells then look alike, but must not be pooled.
        repeats = grouped(runs, lambda run: (run.seed, place(run, group.average_over)))
        twins = itertools.zip_longest(*repeats.values())
        found += [Cell(ranking.condition(group, runs[0]), [*filter(None, some)]) for some in twins]
    places = {axis: {label(value): at for at, value in enumerate(group.grid[axis])} for axis in group.grid}

    def order(cell: Cell) -> list[int]:
        if (trial := cell.runs[0].trial) is not None:
            return [trial]
        # A task may have resolved a value to one that the grid spells otherwise.
        return [
            places[axis].setdefault(label(value), len(places[axis])) for axis, value in cell.point.items()
        ]

    return sorted(found, key=order)


def cells(results: Results, group: str) -> list[Cell]:
    """A cell for each point of the group's grid that has runs, in the order of the grid or of the trials."""
    return settings(results, replace(results.groups[group], average_over=[]))


def colours(results: Results) -> dict[str, str]:
    """The colour of each compared value, by its label, for every figure. Any other key gives grey."""
    names = dict.fromkeys(
        label(value)
        for group in results.groups.values()
        if group.compare
        for value in group.grid[group.compare]
    )
    return defaultdict(lambda: GREY, {name: PALETTE[at % len(PALETTE)] for at, name in enumerate(names)})

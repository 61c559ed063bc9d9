"""What several parts of a report need to know of a group, worked out once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from campaign.report import stats
from campaign.report.comparing import Comparison, compare_cells
from campaign.report.grid import Cell, by_condition, cells, condition, describe, judged_by
from campaign.report.words import label, numbers, spans
from campaign.state.records import Attempt, Group, RunRecord, State
from campaign.state.results import Results

OUTLIER = "outlier"

# What should be the same for all the runs of a cell.
ORIGINS: dict[str, Callable[[Attempt], str]] = {
    "code": lambda attempt: attempt.code,
    "data": lambda attempt: ", ".join(f"{name} {version}" for name, version in sorted(attempt.data.items())),
    "GPU model": lambda attempt: attempt.gpu or "none",
}


class Analysis:
    def __init__(self, results: Results, group: Group) -> None:
        self.results = results
        self.group = group
        self.cells = cells(results, group.name)
        self.metric, self.goal = judged_by(group)

    @cached_property
    def metrics(self) -> list[str]:
        """Every metric of the group, the headline first."""
        named = [name for name in (self.group.metric, self.group.select) if name]
        reported = (name for cell in self.cells for run in cell.runs for name in run.metrics)
        return list(dict.fromkeys([*named, *reported]))

    @cached_property
    def summaries(self) -> dict[tuple[Cell, str], stats.Summary]:
        keys = [(cell, metric) for cell in self.cells for metric in self.metrics]
        samples = [list(cell.values(metric).values()) for cell, metric in keys]
        return dict(zip(keys, stats.summarise_all(samples), strict=True))

    def summary(self, cell: Cell) -> stats.Summary:
        return self.summaries[cell, self.metric] if self.metric else stats.Summary(0)

    def values(self, cell: Cell) -> dict[int, float]:
        return cell.values(self.metric) if self.metric else {}

    @cached_property
    def conditions(self) -> list[list[Cell]]:
        """The cells that belong side by side. Without a `compare` axis, that is all of them."""
        return by_condition(self.group, self.cells) if self.group.compare else [self.cells]

    @property
    def axes(self) -> list[str]:
        """The axes that make a condition."""
        return [axis for axis in self.group.grid if axis != self.group.compare] if self.group.compare else []

    def where(self, cell: Cell) -> str:
        """The name of the cell's condition, which may be empty."""
        return describe(condition(self.group, cell)) if self.group.compare else ""

    def who(self, cell: Cell) -> str:
        """The name of the cell within its condition."""
        axis = self.group.compare
        return describe({axis: cell.point[axis]}) if axis else cell.name

    def key(self, cell: Cell) -> str:
        """The cell's key in `colours`."""
        return label(cell.point[self.group.compare]) if self.group.compare else cell.name

    @cached_property
    def comparison(self) -> Comparison | None:
        if not (self.metric and self.group.compare):
            return None
        return compare_cells(self.group, self.cells, self.metric, self.goal)

    @cached_property
    def flags(self) -> dict[str, dict[str, str]]:
        """The flags of each flagged run, by its id: the task's own, or else that it is an outlier."""
        found = {}
        for cell in self.cells:
            values = self.values(cell)
            far = (
                dict(zip(values, stats.outliers(list(values.values())), strict=True))
                if len(values) > 3
                else {}
            )
            for run in cell.runs:
                if run.flags:
                    found[run.id] = run.flags
                elif far.get(run.seed):
                    rest = [value for seed, value in values.items() if not far[seed]]
                    value, low, high = numbers(values[run.seed], min(rest), max(rest))
                    others = f"{low} to {high} in {len(rest)} other seeds"
                    found[run.id] = {OUTLIER: f"{self.metric} is {value}, against {others}"}
        return found


def absence(run: RunRecord, metric: str | None) -> str:
    """Why the run gives no value of the metric, or nothing if it does."""
    if run.state is State.FAILED and run.failure:
        return f"failed ({run.failure.cause})"
    if run.state is not State.SUCCEEDED:
        return run.state.value
    if metric is None:
        return ""
    if metric not in run.metrics:
        return "did not report it"
    return "" if math.isfinite(run.metrics[metric]) else f"reported {run.metrics[metric]}"


def missing(cell: Cell, metric: str | None) -> str:
    """'seed 44 failed (timeout); seeds 50, 51 pending'."""
    seeds = defaultdict(list)
    for run in cell.runs:
        if why := absence(run, metric):
            seeds[why].append(run.seed)
    return "; ".join(f"seed{'s' * (len(each) > 1)} {spans(each)} {why}" for why, each in seeds.items())


def origins(cell: Cell) -> dict[str, dict[str, list[int]]]:
    """For each kind of origin in which the cell's results differ, the seeds of each version."""
    found = {}
    done = [run for run in cell.runs if run.state is State.SUCCEEDED]
    for kind, version in ORIGINS.items():
        seeds = defaultdict(list)
        for run in done:
            seeds[version(run.attempts[-1])].append(run.seed)
        if len(seeds) > 1:
            found[kind] = dict(seeds)
    return found


def analyse(results: Results) -> list[Analysis]:
    """An analysis of each group that has runs."""
    analyses = (Analysis(results, group) for group in results.groups.values())
    return [analysis for analysis in analyses if analysis.cells]

"""Which setting of a group is best. `top`, `best_of`, the searches and the report all go by this."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from campaign.state.grouping import grouped, place
from campaign.state.records import Group, RunRecord, State
from campaign.units import cell_name

# A metric's name, or a function that gives a succeeded run's value.
Metric = str | Callable[[RunRecord], float | None]


@dataclass
class Scored:
    """One setting, with the runs that differ only in their seed and in the axes that are averaged over."""

    point: dict[str, Any]
    score: float  # their mean so far
    runs: list[RunRecord]

    @property
    def done(self) -> list[RunRecord]:
        return [run for run in self.runs if run.state is State.SUCCEEDED]


def criterion(group: Group) -> tuple[str | None, str]:
    """The metric that ranks a group's settings, and its goal."""
    return (group.select, group.select_goal) if group.select else (group.metric, group.goal)


def condition(group: Group, run: RunRecord) -> dict[str, Any]:
    """A run's place in the grid, less the axes that are averaged over."""
    return {axis: run.params.get(axis) for axis in group.grid if axis not in group.average_over}


def shared_axes(group: Group, source: Group) -> list[str]:
    """A group that follows `source` with `best_of` takes a winner at each point of these axes."""
    return [axis for axis in group.grid if axis in source.grid and axis not in source.average_over]


def settings(group: Group, runs: Iterable[RunRecord]) -> list[list[RunRecord]]:
    """The runs of each setting."""
    axes = [axis for axis in group.grid if axis not in group.average_over]
    return list(grouped(runs, lambda run: (place(run, axes), run.trial)).values())


def value_of(run: RunRecord, metric: Metric) -> float | None:
    """None unless the run finished and gave it. What a pruned trial last logged is no result."""
    if not (result := run.result) or result.pruned:
        return None
    return result.metrics.get(metric) if isinstance(metric, str) else metric(run)


def is_lost(run: RunRecord, metric: Metric) -> bool:
    """Whether the run failed, was pruned, or gave no finite value. A cancelled one says nothing."""
    if (value := value_of(run, metric)) is None:
        return run.state in (State.SUCCEEDED, State.FAILED)
    return not math.isfinite(value)


def by_seed(runs: Iterable[RunRecord], metric: Metric) -> dict[int, float]:
    """Each seed's mean over a setting's runs. It needs a value from them all, or a lucky fold would lead."""
    found: dict[int, list[Any]] = defaultdict(list)
    for run in runs:
        value = value_of(run, metric)
        found[run.seed].append(math.nan if value is None else value)
    return {seed: _mean(values) for seed, values in found.items() if all(map(math.isfinite, values))}


def _mean(values: Collection[float]) -> float:
    return math.fsum([value / len(values) for value in values])  # a plain sum of huge values would overflow


def score(group: Group, runs: list[RunRecord]) -> float | None:
    """The mean over seeds. A setting that lost a run has none: it must not win on its survivors."""
    metric = criterion(group)[0] or ""
    values = by_seed(runs, metric).values()
    return _mean(values) if values and not any(is_lost(run, metric) for run in runs) else None


def ranked(group: Group, runs: Iterable[RunRecord]) -> list[Scored]:
    """The settings that have a score, best first. Of equals, the earlier in the plan comes first."""
    scored = [
        Scored(condition(group, members[0]) | (members[0].chosen or {}), mean, members)
        for members in settings(group, runs)
        if (mean := score(group, members)) is not None
    ]
    sign = -1 if criterion(group)[1] == "max" else 1
    return sorted(scored, key=lambda each: sign * each.score)


def kept_apart(group: Group, groups: Iterable[Group]) -> list[str]:
    """The axes at each point of which a group has its own ranking: an error in °C is no rival of one in hPa.

    They are the axes beside `compare`, or else the task's conditions and those that `best_of` picks within.
    """
    drawn = group.search["space"] if group.search else ()
    axes = [axis for axis in group.grid if axis not in group.average_over and axis not in drawn]
    if group.compare in axes:
        return [axis for axis in axes if axis != group.compare]
    shared = {axis for each in groups if each.best_of == group.name for axis in shared_axes(each, group)}
    return [axis for axis in axes if axis in shared or axis in group.conditions]


def rankings(
    groups: Mapping[str, Group], name: str, runs: Iterable[RunRecord]
) -> list[tuple[str, list[Scored]]]:
    """A group's rankings, each with the name of its condition."""
    group = groups[name]
    apart = kept_apart(group, groups.values())
    return [
        (cell_name({axis: best[0].point[axis] for axis in apart}), best)
        for members in grouped(runs, lambda run: place(run, apart)).values()
        if (best := ranked(group, members))
    ]

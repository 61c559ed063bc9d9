"""Which setting of a group is best. `top`, `best_of` and the searches all go by this. Pure functions."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from campaign.state.records import UNFINISHED, Group, RunRecord, State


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


def settings(group: Group, runs: Iterable[RunRecord]) -> list[list[RunRecord]]:
    found = defaultdict(list)
    for run in runs:
        found[repr(condition(group, run)), run.trial].append(run)
    return list(found.values())


def score(group: Group, runs: list[RunRecord]) -> float | None:
    """A setting with a failed, pruned or non-finite run has none: it must not win on its survivors."""
    metric, _ = criterion(group)
    ended = [run for run in runs if run.state not in UNFINISHED]
    values = [math.nan if run.pruned else run.metrics.get(metric or "", math.nan) for run in ended]
    return statistics.fmean(values) if values and all(map(math.isfinite, values)) else None


def ranked(group: Group, runs: Iterable[RunRecord]) -> list[Scored]:
    """The settings that have a score, best first. Of equals, the earlier in the plan comes first."""
    scored = [
        Scored(condition(group, members[0]) | (members[0].chosen or {}), mean, members)
        for members in settings(group, runs)
        if (mean := score(group, members)) is not None
    ]
    sign = -1 if criterion(group)[1] == "max" else 1
    return sorted(scored, key=lambda each: sign * each.score)

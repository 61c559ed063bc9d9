"""How much work is left, judged from the runs that have finished."""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass

from campaign import units
from campaign.state.campaign import Campaign
from campaign.state.grouping import by_group, grouped, place
from campaign.state.records import UNFINISHED, RunRecord, State


@dataclass(frozen=True)
class Estimate:
    """The work that is left."""

    seconds: float  # of runs, one after another
    longest: float
    gpu_seconds: float
    unknown: int  # unfinished runs in groups where none has finished

    def sentence(self, at_once: int) -> str:
        parts = (
            [f"{self.gpu_seconds / 3600:.{0 if self.gpu_seconds >= 36_000 else 2}f} GPU-hours"]
            if self.gpu_seconds
            else []
        )
        if at_once:
            parts.append(f"{units.span(max(self.seconds / at_once, self.longest))} with {at_once} at once")
        else:
            parts.append(f"{units.span(self.seconds)} of run time")
        rest = f", plus {units.count(self.unknown, 'untimed run')}" if self.unknown else ""
        return f"Left: about {', '.join(parts)}{rest}"


def remaining(campaign: Campaign, runs: list[RunRecord]) -> Estimate | None:
    """Each unfinished run is expected to take the mean of its cell, or else of its group."""
    unfinished = [run for run in runs if run.state in UNFINISHED]
    timed = [run for run in runs if run.state is State.SUCCEEDED] if unfinished else []
    if not timed:
        return None

    def cell(run: RunRecord) -> object:
        return run.group, place(run, campaign.groups[run.group].grid)

    alike = grouped(timed, cell) | by_group(timed)
    typical = functools.cache(lambda key: _typical(alike[key]) if key in alike else None)
    left, gpu_seconds, now = [], 0.0, time.time()
    for run in unfinished:
        if known := typical(cell(run)) or typical(run.group):
            seconds, gpus = known
            spent = sum(
                each.seconds if each.ended else now - each.started
                for each in run.attempts
                if each.advanced or not each.ended
            )
            left.append(max(0.0, seconds - spent))
            gpu_seconds += left[-1] * gpus
    return Estimate(sum(left), max(left), gpu_seconds, len(unfinished) - len(left)) if left else None


def _typical(runs: list[RunRecord]) -> tuple[float, float]:
    """The mean seconds and GPUs of finished runs. An attempt that made no progress does not count."""
    useful = [each for run in runs for each in run.attempts if each.advanced or each is run.attempts[-1]]
    seconds = sum(each.seconds for each in useful)
    return seconds / len(runs), sum(each.seconds * each.gpus for each in useful) / (seconds or 1)

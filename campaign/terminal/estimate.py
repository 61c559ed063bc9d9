"""How much work is left, judged from the runs that have finished."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass

from campaign import units
from campaign.state.campaign import Campaign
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
    totals: dict[object, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    timed = [run for run in runs if run.state is State.SUCCEEDED] if unfinished else []
    if not timed:
        return None

    def cell(run: RunRecord) -> object:
        return run.group, repr([run.params.get(axis) for axis in campaign.groups[run.group].grid])

    for run in timed:
        for total in (totals[cell(run)], totals[run.group]):
            total[0] += 1
            for each in run.attempts:
                if each.advanced or each is run.attempts[-1]:
                    total[1] += (seconds := each.seconds)
                    total[2] += seconds * each.gpus
    left, gpu_seconds, now = [], 0.0, time.time()
    for run in unfinished:
        if known := totals.get(cell(run)) or totals.get(run.group):
            spent = sum(
                each.seconds if each.ended else now - each.started
                for each in run.attempts
                if each.advanced or not each.ended
            )
            left.append(max(0.0, known[1] / known[0] - spent))
            gpu_seconds += left[-1] * known[2] / known[1] if known[1] else 0.0
    return Estimate(sum(left), max(left), gpu_seconds, len(unfinished) - len(left)) if left else None

"""Advice where workers ask Slurm for much more than their runs use. Smaller requests wait less."""

from __future__ import annotations

import math

from campaign import units
from campaign.slurm import resources
from campaign.state.campaign import Campaign
from campaign.state.grouping import grouped
from campaign.state.records import Attempt, Pool, RunRecord, State, Worker

WASTE = 4  # times what was used, from which a request is worth a word
MARGIN = 2  # times what was used, to ask for
SMALL_GB, SMALL_SECONDS = 4, 3600  # requests up to these are in nobody's way


def advice(campaign: Campaign, runs: list[RunRecord]) -> list[str]:
    """A line for each resource request whose runs have all succeeded, with what to write in its place."""
    lines = []
    for key, members in grouped(runs, lambda run: campaign.recipes[run.recipe].pool).items():
        pool = campaign.pools[key]
        if pool.site and all(run.state is State.SUCCEEDED for run in members):
            workers = [worker for worker in campaign.workers.values() if worker.pool == key]
            attempts = [attempt for run in members for attempt in run.attempts]
            found = [*_memory(pool, workers, attempts), *_cores(pool, attempts), *_time(pool, workers)]
            if found:
                groups = ", ".join(dict.fromkeys(run.group for run in members))
                used, better = (", ".join(each) for each in zip(*found, strict=True))
                lines += [f"{groups} used {used}. To wait less, set:", f"  resources: {{{better}}}"]
    return lines


def _memory(pool: Pool, workers: list[Worker], attempts: list[Attempt]) -> list[tuple[str, str]]:
    asked = max((worker.memory for worker in workers), default=0) / 1024
    peaks = [attempt.total_memory for attempt in attempts if attempt.total_memory]
    used = max(peaks, default=0) * pool.per_gpu / 2**30
    if not peaks or asked <= max(SMALL_GB, WASTE * used):
        return []
    return [(f"{used:.1f} of {asked:.0f} GB", f"memory: {max(1, math.ceil(MARGIN * used))}G")]


def _cores(pool: Pool, attempts: list[Attempt]) -> list[tuple[str, str]]:
    asked = resources.cpu_count(pool.options)
    busy = [each.cpu_seconds / each.seconds for each in attempts if each.cpu_seconds and each.seconds]
    used = max(busy, default=0) * pool.per_gpu
    if not busy or asked < WASTE * max(1, used):
        return []
    return [(f"{used:.1f} of {asked} cores", f"cpus: {max(1, math.ceil(MARGIN * used))}")]


def _time(pool: Pool, workers: list[Worker]) -> list[tuple[str, str]]:
    asked = units.seconds(pool.options.get("time", "")) or 0
    used = max((worker.ended - worker.started for worker in workers if worker.ended), default=0)
    if not used or asked <= max(SMALL_SECONDS, WASTE * used):
        return []
    better = max(1, math.ceil(MARGIN * used / 1800)) * 1800
    return [(f"{units.span(used)} of {units.span(asked)}", f"time: {units.clock(better)}")]

"""Letting a task try its ways of training on this worker's card, before the first run of each cell.

A trial has a process of its own and holds no claim, so whatever happens to it costs no run anything.
"""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from campaign import files
from campaign.state.campaign import Campaign
from campaign.state.records import RunRecord, State
from campaign.worker import supervisor
from campaign.worker.launch import Launcher

LONGEST = 1800  # seconds; a trial sets closer limits for its own steps
FIRST_SHARE = 1 / 3  # of a cell's seeds, while other cells have none


@dataclass
class Running:
    """The trial that is under way."""

    cell: str
    launch: supervisor.Launch
    pid: int
    pipe: int | None
    began: float


def _cell(run: RunRecord) -> str:
    return repr((run.recipe, run.params))


class Trials:
    """One worker's trials, and what they chose."""

    def __init__(self, campaign: Campaign, launcher: Launcher) -> None:
        self.campaign, self.launcher = campaign, launcher
        self.pool, self.allocation = launcher.pool, launcher.allocation
        self.running: Running | None = None
        self._ways: dict[str, dict[str, Any] | None] = {}

    @property
    def pid(self) -> int:
        return self.running.pid if self.running else 0

    def _seeds_of(self, run: RunRecord) -> list[RunRecord]:
        return [each for each in self.campaign.current() if each.is_seed_of(run)]

    def is_settled(self, run: RunRecord, data: Callable[[RunRecord], object]) -> bool:
        """Whether the way to execute this run is known. If not, its trial begins."""
        recipe, forced = self.campaign.recipes[run.recipe], self.pool.forced
        if not recipe.trial or _cell(run) in self._ways:
            return True
        most = self.pool.per_process if forced else len(self._seeds_of(run))
        if not self.allocation.gpus and (forced or most == 1):  # a CPU has nothing else to decide
            self._ways[_cell(run)] = None
            return True
        fingerprint = files.digest([self.allocation.gpu, recipe.code, data(run)])
        launch = self.launcher.trial(run, {"most_seeds": most, "forced": forced, "fingerprint": fingerprint})
        self.running = Running(_cell(run), launch, *supervisor.start(launch), time.monotonic())
        return False

    def abort(self) -> None:
        if self.running and self.running.pipe is not None:
            os.close(self.running.pipe)
            self.running.pipe = None

    def reap(self) -> None:
        if not (trial := self.running):
            return
        if time.monotonic() - trial.began > LONGEST:
            self.abort()
        if not os.waitpid(trial.pid, os.WNOHANG)[0]:
            return
        self.abort()
        self.running = None
        trial.launch.around.watcher.release()
        [member] = trial.launch.around.members
        self._ways[trial.cell] = None
        with contextlib.suppress(OSError):
            ways = [line["way"] for line in files.read_lines(member.record) if "way" in line]
            if ways and isinstance(ways[0], dict) and isinstance(ways[0].get("seeds"), int):
                self._ways[trial.cell] = ways[0]
            else:
                print(
                    f"A trial gave no answer, so its cell runs the plain way:\n{files.tail(member.log)}",
                    flush=True,
                )
        shutil.rmtree(member.record.parent, ignore_errors=True)

    def weighs(self, run: RunRecord) -> bool:
        """Whether the number of seeds in this run's process depends on what the other workers have taken."""
        return not self.pool.forced and (self.way(run) or {}).get("seeds", 1) > 1

    def way(self, run: RunRecord) -> dict[str, Any] | None:
        return self._ways.get(_cell(run)) if self._ways else None

    def seeds(self, run: RunRecord) -> int:
        """How many seeds of a run's cell to put into one process now."""
        way = self.way(run)
        if self.pool.forced or not way:
            return self.pool.per_process
        pending = [each for each in self.campaign.current() if each.state is State.PENDING and not each.held]
        jobs = [job for job in self.campaign.jobs.values() if job.pool == self.pool.key and not job.ended]
        local = [each for each in self.campaign.workers.values() if not each.job and not each.ended]
        most = math.ceil(len(pending) / max(1, len(jobs), len(local)))  # leave the other workers their part
        cell = self._seeds_of(run)
        if not any(each.attempts for each in cell) and len(pending) > len(cell):
            most = min(most, max(2, math.ceil(FIRST_SHARE * len(cell))))
        return max(1, min(way["seeds"], most))

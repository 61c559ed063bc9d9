"""Waiting for a campaign, with progress. On this machine, that also means starting its workers."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from collections import Counter

from rich.console import Console
from rich.live import Live

from campaign.errors import CampaignError
from campaign.scheduling import queue
from campaign.scheduling.lease import turn
from campaign.scheduling.reconcile import View, settle
from campaign.slurm.client import SlurmError
from campaign.state.index import Index
from campaign.state.records import UNFINISHED, Pool, RunRecord, State
from campaign.terminal import screen
from campaign.worker.allocation import cards, cores

ASK_SLURM = (5, 60)  # seconds between squeue calls, at first and at most
LAST_JOBS = 10  # seconds to wait for our jobs to leave the queue


class LocalWorkers:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.cards = list(cards())
        self.most = index.facts.workers or len(self.cards) or cores()
        self.children: dict[int, tuple[Pool, subprocess.Popen[bytes]]] = {}  # by slot
        self._barren = 0
        self._attempts = -1

    def reap(self) -> bool:
        """Whether a worker has ended."""
        ended = [slot for slot, (_, child) in self.children.items() if child.poll() is not None]
        for slot in ended:
            if self.children.pop(slot)[1].returncode > 0:
                attempts = self.index.attempt_count()
                self._barren, self._attempts = self._barren + 1 if attempts == self._attempts else 0, attempts
        if self._barren > queue.BARREN_ROUNDS:
            raise CampaignError(f"{queue.BARREN}. See {self.index.folder.job_log('local')}")
        return bool(ended)

    def fill(self) -> None:
        busy = Counter(pool.key for pool, _ in self.children.values())
        running = self.index.tally(State.RUNNING)
        for key, waiting in self.index.tally(State.PENDING).items():
            pool = self.index.pools[key]
            wanted = math.ceil((waiting + running[key]) / (pool.per_gpu * pool.per_process)) - busy[key]
            free = [slot for slot in range(self.most) if slot not in self.children]
            for slot in free[: max(0, wanted)] if pool.site is None else []:
                self.children[slot] = (pool, self._spawn(pool, slot))

    def _spawn(self, pool: Pool, slot: int) -> subprocess.Popen[bytes]:
        folder = self.index.folder
        folder.slurm.mkdir(exist_ok=True)
        card = {"CUDA_VISIBLE_DEVICES": self.cards[slot % len(self.cards)]} if self.cards else {}
        command = [
            *queue.worker_command(folder, pool, "local"),
            str(max(1, cores() // self.most)),
            str(os.getpid()),
        ]
        with folder.job_log("local").open("ab") as log:
            return subprocess.Popen(
                command, env=os.environ | card, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self) -> None:
        for _, child in self.children.values():
            child.terminate()
        for _, child in self.children.values():
            child.wait()


def wait(index: Index, runs: list[RunRecord], local: bool, summary: bool = True) -> bool:
    """Wait until the runs have ended, or nothing is left that could end them. True if all succeeded."""
    workers = LocalWorkers(index) if local else None
    console = Console(stderr=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            Live(console=console, auto_refresh=False, transient=True)
            if console.is_terminal
            else contextlib.nullcontext() as live
        ):
            view = _watch(index, runs, workers, live)
    except KeyboardInterrupt:
        if workers:
            console.print("Asking the runs to save and stop. Submit again to go on.")
            workers.stop()
        else:
            console.print("No longer waiting. The campaign goes on: see `campaign status`.")
        sys.exit(130)
    if summary:
        Console().print(screen.overview(index, view, Console().size))
    return all(run.state is State.SUCCEEDED for run in runs)


def _watch(index: Index, runs: list[RunRecord], workers: LocalWorkers | None, live: Live | None) -> View:
    began = asked = time.monotonic()
    view, said, said_at, unserved = settle(index), "", 0.0, 0
    while True:
        now = time.monotonic()
        index.refresh()
        unfinished = any(run.state in UNFINISHED for run in runs)
        ended = bool(workers and workers.reap())
        if ended or now - asked > min(ASK_SLURM[1], ASK_SLURM[0] + (now - began) / 20):
            view, asked = settle(index), now
            # Twice in a row, since a worker may be between leaving and its successor.
            stalled = screen.is_stalled(index, view) and not ended and not (workers and workers.children)
            unserved = unserved + 1 if stalled else 0
        if workers:
            workers.fill()
        if (not unfinished and not (workers and workers.children)) or unserved > 1:
            return _drain(index)
        if live and now - said_at > 0.5:
            live.update(screen.overview(index, view, live.console.size), refresh=True)
            said_at = now
        elif not live and now - said_at > 5 and (line := screen.counts(runs)) != said:
            print(line, file=sys.stderr)
            said, said_at = line, now
        # Quick at first, for short campaigns; never so quick that reading the state is most of our time.
        time.sleep(max(min(2.0, 0.05 + (now - began) / 200), 10 * (time.monotonic() - now) * (now != asked)))


def _drain(index: Index) -> View:
    until = time.monotonic() + LAST_JOBS
    while True:
        view = settle(index)
        if not view.own_rows() or index.has_work() or time.monotonic() > until:
            return view
        with contextlib.suppress(SlurmError), turn(index.folder):
            queue.dismiss_idle(index, settle(index))
        time.sleep(0.3)

"""A worker's part in keeping the queue in order.

While runs go on this happens in a forked child, so that a slow controller never keeps a card waiting.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import sys
import time
import traceback
from dataclasses import dataclass, field

from campaign.scheduling import queue
from campaign.scheduling.lease import lease
from campaign.scheduling.reconcile import View, is_gone, look, reconcile
from campaign.slurm import client
from campaign.slurm.client import Row, SlurmError
from campaign.state.records import JobState, Pool
from campaign.state.store import Writer
from campaign.worker import supervisor
from campaign.worker.allocation import Allocation

BETWEEN_RUNS, WHILE_BUSY = 30, 300  # seconds between looks at the queue


@dataclass
class Report:
    """What a look at the queue has found."""

    row: Row | None = None  # the worker's own
    ahead: int = 0  # running workers that come before it. The first of all tends the queue
    tended: bool = False
    steered: set[tuple[str, str]] = field(default_factory=set)  # jobs, and the nodes that they avoid


class Tender:
    """Takes over dead workers' runs, and replaces those workers."""

    def __init__(self, store: Writer, pool: Pool, allocation: Allocation) -> None:
        self.store, self.campaign, self.pool = store, store.campaign, pool
        self.allocation, self.worker = allocation, allocation.worker
        self.pid = self._pipe = 0
        self._report, self._looked = Report(), time.monotonic()

    def is_due(self, between_runs: bool) -> bool:
        interval = min(WHILE_BUSY, BETWEEN_RUNS * (1 + self._report.ahead)) if between_runs else WHILE_BUSY
        return bool(self.worker.job) and not self.pid and time.monotonic() - self._looked > interval

    def start(self, always: bool) -> None:
        """Look at the queue. Tend it if we are the first of its workers, or `always`."""
        self._looked = time.monotonic()
        self._pipe, writer = os.pipe()
        if pid := os.fork():
            self.pid = pid
            os.close(writer)
            return
        try:
            supervisor.close_all_but(writer)
            signal.signal(signal.SIGALRM, lambda *_: sys.exit())  # an exception gives the lease back
            supervisor.die_with_parent(signal.SIGALRM)
            self.store.begin()
            with open(writer, "wb") as pipe:
                pickle.dump(self._look(always), pipe)
        except SlurmError as error:
            print(f"Could not look at the queue: {error}", flush=True)
        except Exception:
            traceback.print_exc()
        finally:
            try:
                self.store.close()
            finally:
                os._exit(0)

    def _look(self, always: bool) -> Report:
        view, report = look(self.campaign), Report(steered=self._report.steered)
        report.row = (view.rows or {}).get(self.worker.job)
        running = [row.id for _, row in view.workers() if row.state is JobState.RUNNING]
        report.ahead = 0 if always else sum(id < self.worker.job for id in running)
        # If Slurm has given us up, this says so in an order, and we stop as any such worker does.
        if not report.ahead or is_gone(self.worker, view.rows):
            self.tend()
            report.tended = True
        return report

    def reap(self) -> None:
        """Take in what the child has found, if it has ended."""
        if not self.pid or not os.waitpid(self.pid, os.WNOHANG)[0]:
            return
        self.pid = 0
        with open(self._pipe, "rb") as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            self._report = pickle.load(pipe)
            self.allocation.update(self._report.row)
            if self._report.tended:
                self.store.refresh()

    def stop(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGALRM)
            os.waitpid(self.pid, 0)
            os.close(self._pipe)
            self.pid = 0

    def tend(self) -> None:
        """Bring the queue up to date now, in this process."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # on a full disk, workers sent twice are better than none
                stack.enter_context(lease(self.store.folder))
            view = reconcile(self.store)
            try:
                self._steer(view)
                queue.tend(self.store, view)
            except SlurmError as error:
                print(f"Could not tend the queue: {error}", flush=True)

    def _steer(self, view: View) -> None:
        """Keep the jobs that are already queued off the excluded nodes."""
        for key, rows in view.own.items() if self.campaign.facts.excluded else []:
            nodes = queue.excluded(self.campaign, self.campaign.pools.get(key, self.pool))
            for row in rows:
                if row.waiting and (row.id, nodes) not in self._report.steered:
                    self._report.steered.add((row.id, nodes))
                    with contextlib.suppress(SlurmError):  # it may just have started; then it will leave
                        client.exclude(row.id, nodes)

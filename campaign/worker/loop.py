"""A worker: claim runs, execute them, and leave the campaign able to go on."""

from __future__ import annotations

import contextlib
import dataclasses
import signal
import time

from campaign.run import DISK_FULL
from campaign.scheduling import queue
from campaign.scheduling.lease import lease
from campaign.scheduling.notifying import notify
from campaign.scheduling.reconcile import BANNER, View, reconcile
from campaign.slurm import client
from campaign.slurm.client import SlurmError
from campaign.state import verdict
from campaign.state.records import Attempt, Job, JobState, Outcome, Pool
from campaign.state.store import Writer
from campaign.worker import supervisor
from campaign.worker.allocation import Allocation
from campaign.worker.claims import Claims
from campaign.worker.execution import Execution
from campaign.worker.guard import Guard
from campaign.worker.launch import Launcher
from campaign.worker.trials import Trials

POLL = 1.0  # seconds between looks at running processes and orders
READ_JOURNALS = 10
TEND_BETWEEN_RUNS, TEND_WHILE_BUSY = 30, 300
SIGNAL_GRACE = 25  # Slurm kills 30 s after SIGTERM, unless the site says otherwise
HAND_OVER = 5  # seconds kept for requeueing
DISK_PAUSE = 10
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
WARNING_SIGNALS = {signal.SIGUSR1, signal.SIGUSR2}


class Loop:
    """One life of a worker."""

    def __init__(self, store: Writer, pool: Pool, allocation: Allocation, wakeup: supervisor.Wakeup) -> None:
        self.store, self.pool, self.allocation, self.wakeup = store, pool, allocation, wakeup
        self.campaign, self.worker = store.campaign, allocation.worker
        self.claims = Claims(store, pool, allocation)
        self.launcher = Launcher(store, pool, allocation)
        self.trials = Trials(self.campaign, self.launcher)
        self.guard = Guard(store, pool, self.claims)
        self.executions: list[Execution] = []
        self.leaving: JobState | None = None  # the reason, once there is one
        self._began = self._tended = self._read = self._charged = self._watched = time.monotonic()
        self._paused_until = 0.0
        self._signalled = False
        self._fresh = True  # until its first claim

    def run(self) -> None:
        print(f"{BANNER}{self.worker.id}", flush=True)
        supervisor.adopt_orphans()
        self.store.record(self.worker)
        while not self._folder_is_gone():
            self._check_allocation()
            self._reap()
            with contextlib.suppress(OSError):  # a hiccup of the file system is no reason to kill a long run
                self._watch()
                self._read_journals()
            if not self.leaving:
                self._fill()
            if (
                self.executions
                or self.trials.running
                or (time.monotonic() < self._paused_until and not self.leaving)
            ):
                self.wakeup.wait(min(POLL, self.claims.searches.prune(self.executions)))
            elif self._leave():
                return

    def _folder_is_gone(self) -> bool:
        """If the campaign was deleted, our runs must die before they write into a new one of its name."""
        try:
            self.store.journal.stat()
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def _check_allocation(self) -> None:
        """Notice that the allocation is ending, and have the runs save their work."""
        left = self.allocation.left(confirm=not self.leaving)
        if not self._signalled and (self.wakeup.received & STOP_SIGNALS or self.allocation.abandoned):
            self._signalled = True
            self._announce(self.allocation.why_signalled(self.store.folder), SIGNAL_GRACE)
        elif not self.leaving and left < self.allocation.warning:
            self._announce(JobState.TIMEOUT, left - HAND_OVER)
        elif not self.leaving and self.wakeup.received & WARNING_SIGNALS:
            self._announce(JobState.PREEMPTED, SIGNAL_GRACE)
        elif not self.leaving and self.worker.job and self.worker.node in self.campaign.facts.excluded:
            self._announce(JobState.NODE_FAIL, SIGNAL_GRACE)

    def _announce(self, reason: JobState, grace: float) -> None:
        self.leaving = reason
        self.trials.abort()
        for execution in self.executions:
            execution.stop(verdict.STOPS.get(reason, verdict.LOST), grace)
        # Said at once: we may be killed before the runs have stopped.
        self.store.record(dataclasses.replace(self.worker, reason=reason))
        if reason is JobState.CANCELLED:
            job = self.campaign.jobs.get(self.worker.job) or Job(self.worker.job, self.pool.key)
            self.store.record(
                dataclasses.replace(job, state=reason, ended=time.time(), order=self.campaign.facts.orders)
            )

    def _reap(self) -> None:
        self.trials.reap()
        now, ended = time.monotonic(), []
        sharing = sum(len(execution.open) for execution in self.executions)
        for execution in self.executions:
            for id in execution.open:
                execution.gpu_seconds[id] += (now - self._charged) * self.allocation.gpus / sharing
        self._charged = now
        for execution in list(self.executions):
            if (status := execution.poll()) is None:
                continue
            self.executions.remove(execution)
            if status:  # the supervisor was killed, so the run's processes are our orphans
                supervisor.kill_descendants([self.trials.pid, *(each.pid for each in self.executions)])
            if not self._signalled and execution.seems_signalled():
                until = time.monotonic() + 1
                while not self.wakeup.received & STOP_SIGNALS and time.monotonic() < until:
                    self.wakeup.wait(0.1)
            self._check_allocation()
            ended += execution.finish(
                verdict.STOPS.get(self.leaving, verdict.LOST) if self._signalled else None
            )
        self._after(ended)

    def _watch(self) -> None:
        if time.monotonic() - self._watched >= POLL / 2:
            self._watched = time.monotonic()
            self.store.read_orders()
            self._after([attempt for execution in self.executions for attempt in execution.watch()])

    def _after(self, ended: list[Attempt]) -> None:
        failed = [attempt for attempt in ended if attempt.outcome is not Outcome.SUCCEEDED]
        if any(verdict.DISK_FULL.search(attempt.detail) for attempt in failed):
            self._paused_until = time.monotonic() + DISK_PAUSE
        if ended and not self._signalled:
            self.guard.check(failed)
            self._check_allocation()
            self._tend(TEND_BETWEEN_RUNS)

    def _read_journals(self) -> None:
        if time.monotonic() - self._read > READ_JOURNALS:
            self._read = time.monotonic()
            self.store.refresh()
            self._tend(TEND_WHILE_BUSY)

    def _fill(self) -> None:
        now = time.monotonic()
        # A start within the first twentieth counts as having had the whole allocation.
        whole = self._fresh or now - self._began < (self.allocation.deadline - self._began) / 20
        self.store.read_orders()
        while len(self.executions) < self.pool.per_gpu and now >= self._paused_until:
            if any(each.alone for each in self.executions) or self.trials.running or self.wakeup.received:
                break
            try:
                claims = self.claims.take(whole, not self.executions, self.trials)
            except OSError as error:
                if error.errno not in DISK_FULL:
                    raise
                print(f"Waiting for room on the disk: {error}", flush=True)
                self._paused_until = now + DISK_PAUSE
                break
            if not claims:
                break
            self._fresh = False
            self.executions.append(
                Execution(self.store, claims, self.launcher.runs(claims), self.worker.memory)
            )

    def _tend(self, interval: float) -> None:
        """Take over dead claims and replace missing workers, if that was not done lately."""
        if not self.leaving and time.monotonic() - self._tended > interval:
            with contextlib.suppress(OSError), lease(self.store.folder):
                self._dispatch(self._reconcile())

    def _reconcile(self) -> View:
        self._tended = time.monotonic()
        view = reconcile(self.store)
        self.allocation.update((view.rows or {}).get(self.worker.job))
        return view

    def _dispatch(self, view: View) -> None:
        if self.worker.job:
            try:
                self.guard.steer(view)
                queue.tend(self.store, view)
            except SlurmError as error:
                print(f"Could not tend the queue: {error}", flush=True)

    def _leave(self) -> bool:
        """End this worker, unless a last look finds work. Returns whether it has ended."""
        if self._signalled and not self.allocation.is_held():
            self._end()
            return True
        # Under the lease, a submit either sees that we have left, or has ordered before our last look.
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                stack.enter_context(lease(self.store.folder))
            view = self._reconcile()
            self.guard.check([], thorough=True)
            self._check_allocation()
            if not self.leaving and self.claims.any_waiting():
                self._fill()
                if (
                    self.executions
                    or self.trials.running
                    or self.wakeup.received
                    or time.monotonic() < self._paused_until
                ):
                    return False
                if self.claims.any_waiting():
                    self.leaving = JobState.TIMEOUT  # what is left needs a whole allocation
            self._end()
            if (
                self.leaving in (JobState.TIMEOUT, JobState.PREEMPTED)
                and self.claims.any_waiting()
                and self._requeue()
            ):
                return True
            self._dispatch(view)
        notify(self.store)
        return True

    def _end(self) -> None:
        self.store.record(
            dataclasses.replace(self.worker, ended=time.time(), reason=self.leaving or JobState.COMPLETED),
            sync=True,
        )

    def _requeue(self) -> bool:
        """False if a successor is needed. Requeueing a job that was just cancelled would revive it."""
        if not self.allocation.is_held():
            return True
        try:
            client.requeue(self.worker.job)
        except SlurmError as error:
            print(f"Sending a successor, as this job cannot be requeued: {error}", flush=True)
            return False
        return True

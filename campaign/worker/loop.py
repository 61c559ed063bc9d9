"""A worker: claim runs, execute them, and leave the campaign able to go on."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import shutil
import signal
import time

from campaign import files
from campaign.run import PASSING
from campaign.scheduling.notifying import notify
from campaign.scheduling.reconcile import BANNER, choose_winners, reconcile
from campaign.slurm import client
from campaign.slurm.client import SlurmError
from campaign.state import verdict
from campaign.state.records import Attempt, Job, JobState, Outcome, Pool
from campaign.state.store import Writer
from campaign.worker import leaving, supervisor
from campaign.worker.allocation import Allocation
from campaign.worker.claims import HEED_SECONDS, Claims
from campaign.worker.execution import LAST_MOMENTS, Execution
from campaign.worker.guard import Guard
from campaign.worker.launch import Launcher
from campaign.worker.tending import Tender
from campaign.worker.trials import Trials

POLL = 1.0  # seconds between looks at running processes and orders
READ_JOURNALS = 10  # seconds, where runs depend on each other; more with over ten workers
SIGNAL_GRACE = 25  # Slurm kills 30 s after SIGTERM, unless the site says otherwise
HAND_OVER = 5  # seconds kept for requeueing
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
        self.tender = Tender(store, pool, allocation)
        self.executions: list[Execution] = []
        self.leaving: JobState | None = None  # the reason, once there is one
        self._began = self._read = self._charged = self._watched = self._heeded = time.monotonic()
        self._asked = self.campaign.facts.asked
        self._signalled = self._given_up = False
        self._fresh = True  # until its first claim

    def run(self) -> None:
        print(f"{BANNER}{self.worker.id}", flush=True)
        supervisor.adopt_orphans()
        self.store.record(self.worker)
        leaving.mark(self.store.folder, self.worker, at_work=True)
        while not self._folder_is_gone():
            try:
                if self._step():
                    return
            except OSError as error:
                if error.errno not in PASSING:
                    raise
                print(f"Waiting for the file system: {error}", flush=True)
                self.wakeup.wait(5 * POLL)

    def _step(self) -> bool:
        """Returns whether the worker has ended."""
        self._check_allocation()
        ended = self._reap()
        with contextlib.suppress(OSError):  # a hiccup of the file system is no reason to kill a long run
            ended += self._watch()
        if ended and not self._signalled:
            self.guard.check([attempt for attempt in ended if attempt.outcome is not Outcome.SUCCEEDED])
        self._fill()
        if not self._is_busy():
            return self._leave()
        if not self.leaving:  # only now, with the card at work again
            with contextlib.suppress(OSError):
                self._follow_the_others(bool(ended))
        self.wakeup.wait(min(POLL, self.claims.searches.prune(self.executions)))
        return False

    def _is_busy(self) -> bool:
        waits = not self.leaving and (self.claims.awaited or self.guard.paused) and self.claims.any_waiting()
        return bool(self.executions or self.trials.running or waits)

    def _folder_is_gone(self) -> bool:
        """If the campaign was deleted, our runs must die before they write into a new one of its name."""
        if time.monotonic() - self._watched < POLL / 2:  # as often as it reads the orders
            return False
        try:
            self.store.journal.path.stat()
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def _check_allocation(self) -> None:
        """Notice that the allocation is ending, and have the runs save their work."""
        left = self.allocation.left(confirm=not self.leaving)
        if not self._signalled and (self.wakeup.received & STOP_SIGNALS or self.allocation.abandoned):
            reason = self.allocation.why_signalled(self.store.folder)
            self._signalled = True
            self._announce(reason, self.allocation.grace() + SIGNAL_GRACE)
        elif not self.leaving and left < self.allocation.warning:
            self._announce(JobState.TIMEOUT, left - HAND_OVER)
        elif not self.leaving and self.wakeup.received & WARNING_SIGNALS:
            self._announce(JobState.PREEMPTED, SIGNAL_GRACE)
        elif not self.leaving and self._is_misplaced():
            self._announce(JobState.NODE_FAIL, SIGNAL_GRACE)
        if not self._given_up and self.worker.id in self.campaign.gone:
            self._given_up = True  # our runs are about to start elsewhere
            self._announce(self.leaving or JobState.NODE_FAIL, 0)
            for execution in self.executions:
                execution.kill()

    def _is_misplaced(self) -> bool:
        """A node may be excluded for one card, so a worker whose own card works stays."""
        excluded = bool(self.worker.job) and self.worker.node in self.campaign.facts.excluded
        return self.guard.unusable or (excluded and not self.guard.working and not self.executions)

    def _announce(self, reason: JobState, grace: float) -> None:
        self.leaving = reason
        print(f"Leaving: {reason}", flush=True)
        self.trials.abort()
        moment = min(LAST_MOMENTS, grace / 4) if reason is JobState.TIMEOUT and not self._signalled else 0
        until = time.monotonic() + moment
        for execution in self.executions:
            execution.let_finish(until)
            execution.stop(verdict.STOPS.get(reason, verdict.LOST), grace - moment)
        # Recorded at once: we may be killed before the runs have stopped.
        self.store.record(dataclasses.replace(self.worker, reason=reason))
        if reason is JobState.CANCELLED:
            job = self.campaign.jobs.get(self.worker.job) or Job(self.worker.job, self.pool.key)
            self.store.record(
                dataclasses.replace(job, state=reason, ended=time.time(), order=self.campaign.facts.orders)
            )

    def _reap(self) -> list[Attempt]:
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
                supervisor.kill_descendants(
                    [self.trials.pid, self.tender.pid, *(each.pid for each in self.executions)]
                )
            if not self._signalled and execution.seems_signalled():
                until = time.monotonic() + 1
                while not self.wakeup.received & STOP_SIGNALS and time.monotonic() < until:
                    self.wakeup.wait(0.1)
            self._check_allocation()
            ended += execution.finish(
                verdict.STOPS.get(self.leaving, verdict.LOST) if self._signalled else None
            )
        return ended

    def _watch(self) -> list[Attempt]:
        now = time.monotonic()
        if now - self._watched < POLL / 2:
            return []
        self._watched = now
        try:
            self._read_orders(fresh=now - self._heeded > HEED_SECONDS)
        finally:
            ended = [attempt for execution in self.executions for attempt in execution.watch()]
        return ended

    def _read_orders(self, fresh: bool) -> bool:
        """Returns whether the worker may still start runs."""
        now = time.monotonic()
        self.store.read_orders(fresh)
        if fresh:
            self._heeded = now
        if self._asked != self.campaign.facts.asked:  # it may start runs whose attempts we have not heard of
            self.store.refresh()
            self._asked = self.campaign.facts.asked
        self._check_allocation()
        return not self.leaving

    def _follow_the_others(self, between_runs: bool) -> None:
        self.tender.reap()
        now = time.monotonic()
        if now - self._read > READ_JOURNALS:
            crowd = sum(not each.ended for each in self.campaign.workers.values())
            self._read = now + max(0, crowd - READ_JOURNALS)
            if not self.worker.job or not self.executions or self.campaign.is_staged():
                self.store.refresh()
        if self.tender.is_due(between_runs or not self.executions):
            self.tender.start(always=self.campaign.is_staged())

    def _fill(self) -> None:
        now = time.monotonic()
        # A start within the first twentieth counts as having had the whole allocation.
        whole = self._fresh or now - self._began < (self.allocation.deadline - self._began) / 20
        heed = functools.partial(self._read_orders, fresh=True)
        while len(self.executions) < self.pool.per_gpu and not self.guard.paused:
            if any(each.alone for each in self.executions) or self.trials.running or self.wakeup.received:
                break
            if self.leaving or not (
                claims := self.claims.take(whole, not self.executions, self.trials, heed)
            ):
                break
            self._fresh = False
            launch = files.patiently(functools.partial(self.launcher.runs, claims))
            self.executions.append(
                Execution(self.store, claims, launch, self.worker.memory, self.guard.review)
            )

    def _leave(self) -> bool:
        """End this worker, unless a last look finds work. Returns whether it has ended."""
        self.tender.stop()
        if self._given_up or (self._signalled and not self.allocation.is_held()):
            self._end()
            return True
        asked = self._asked
        is_done = not (self.leaving or self.claims.any_waiting() or self.campaign.is_staged())
        lightly = is_done and leaving.others_go_on(self.store, self.worker)
        hands_on = self.leaving and self.claims.any_waiting()
        if not (lightly or hands_on) and self._finds_work():
            leaving.mark(self.store.folder, self.worker, at_work=True)
            return False
        self._end()
        # Our end is on record, so a later submit will send a new worker. An earlier one must be seen here.
        files.patiently(self.store.read_orders)
        if not lightly or self.campaign.facts.asked != asked:
            files.patiently(self._hand_over)
        return True

    def _finds_work(self) -> bool:
        """Look at everything. Slurm is asked last, since it may be slow."""
        self.guard.check([], thorough=True)
        self.claims.inspect()
        choose_winners(self.store)
        self._fill()
        if not self._is_busy() and self.campaign.open_attempts():
            self.allocation.update((reconcile(self.store).rows or {}).get(self.worker.job))
            self._fill()
        self._check_allocation()
        if self._is_busy() or (self.wakeup.received and not self.leaving):
            return True
        if not self.leaving and self.claims.any_waiting():
            self.leaving = JobState.TIMEOUT  # what is left needs a whole allocation
        return False

    def _hand_over(self) -> None:
        again = self.leaving in (JobState.TIMEOUT, JobState.PREEMPTED) and self.claims.any_waiting()
        if again and self._requeue():
            return
        if self.worker.job:
            self.tender.tend()
        else:
            self.store.refresh()
        notify(self.store)

    def _end(self) -> None:
        leaving.mark(self.store.folder, self.worker, at_work=False)
        shutil.rmtree(self.store.folder.spare(self.worker.id), ignore_errors=True)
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

"""What a worker has been given: a Slurm job, or a share of this machine."""

from __future__ import annotations

import contextlib
import math
import os
import time

from campaign import units
from campaign.scheduling.machine import cards, cores, process_mark
from campaign.scheduling.reconcile import logged_end
from campaign.slurm import client, site
from campaign.slurm.client import Row, SlurmError
from campaign.state.folder import Folder
from campaign.state.records import JobState, Pool, Worker

LONGEST_WARNING = 300


class Allocation:
    """A share of this machine, with no time limit."""

    def __init__(self, pool: Pool, threads: int, parent: int = 0) -> None:
        pid = os.getpid()
        name = f"local-{os.urandom(5).hex()}"
        self.worker = Worker(
            name, pool.key, os.uname().nodename, pid=pid, born=process_mark(pid), started=time.time()
        )
        self.threads = threads
        models = {} if pool.gpus == 0 else cards()
        self.gpu, self.gpus = ", ".join(sorted(set(models.values()))), len(models)
        self.deadline = math.inf  # on the monotonic clock
        self.warning = 0.0  # seconds before it at which runs are asked to stop
        self._parent = parent

    @property
    def abandoned(self) -> bool:
        """Whether the command that started this worker has died."""
        return self._parent not in (0, os.getppid())

    def row(self) -> Row | None:
        return None

    def _runs_us(self, row: Row) -> bool:
        return row.state is JobState.RUNNING and row.restarts == self.worker.restarts

    def update(self, row: Row | None) -> None:
        if row and self._runs_us(row):
            self.deadline = math.inf if row.left is None else time.monotonic() + row.left

    def left(self, confirm: bool) -> float:
        """Seconds to the time limit, which moves when a job is suspended or extended."""
        if confirm and self.deadline - time.monotonic() < self.warning:
            self.update(self.row())
        return self.deadline - time.monotonic()

    def is_held(self) -> bool:
        """Whether this is a job that Slurm has neither ended nor requeued."""
        row = self.row()
        return bool(row and self._runs_us(row) and not row.preempted)

    def why_signalled(self, folder: Folder) -> JobState:
        return JobState.PREEMPTED


class SlurmAllocation(Allocation):
    """A Slurm job."""

    def __init__(self, pool: Pool) -> None:
        env = os.environ
        cpus = int(env.get("SLURM_CPUS_ON_NODE", 1))
        # A node that has fewer cores than it gave out shares them with the other jobs too.
        super().__init__(pool, cpus if cpus <= cores() else 1)
        self.gpus = site.gpu_count(pool.options)
        self.gpu = self.gpu if self.gpus else ""
        worker = self.worker
        worker.job = job_id()
        worker.restarts = int(env.get("SLURM_RESTART_COUNT", 0))
        worker.id = f"{worker.job}.{worker.restarts}.{os.urandom(3).hex()}"  # job ids are reused
        worker.node, worker.born = env.get("SLURMD_NODENAME", worker.node), ""
        worker.memory = int(env.get("SLURM_MEM_PER_NODE", 0)) or int(env.get("SLURM_MEM_PER_CPU", 0)) * cpus
        limit = units.seconds(pool.options.get("time", "")) or math.inf
        self.deadline = time.monotonic() + limit
        if row := self.row():
            worker.born, worker.queued = str(row.submitted), max(0.0, row.started - row.submitted)
            self.update(row)
        left, stated = self.deadline - time.monotonic(), float(pool.settings.get("warning", math.inf))
        # A warning that leaves no time to start a run would have the job requeue itself for ever.
        self.warning = stated if stated < left - 3 else min(left / 4, LONGEST_WARNING)

    def row(self) -> Row | None:
        with contextlib.suppress(SlurmError):
            return client.queue(client.me()).get(self.worker.job)
        return None

    def why_signalled(self, folder: Folder) -> JobState:
        """SIGTERM is the same for a cancel, a requeue and a time limit; the job's state tells them apart."""
        row = self.row()
        if logged := logged_end(folder, self.worker):
            return logged
        if row is None:
            return JobState.GONE
        if row.preempted or row.restarts > self.worker.restarts or row.state is JobState.RUNNING:
            return JobState.PREEMPTED
        if row.reason == "TimeLimit":
            return JobState.TIMEOUT
        return JobState.CANCELLED if row.state is JobState.COMPLETING else row.state


def job_id() -> str:
    env = os.environ
    return (
        f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
        if "SLURM_ARRAY_JOB_ID" in env
        else env["SLURM_JOB_ID"]
    )

"""What a worker has been given: a Slurm job, or a share of this machine."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import subprocess
import tempfile
import time

from campaign import units
from campaign.scheduling.machine import cards, cores, process_mark
from campaign.scheduling.reconcile import logged_end
from campaign.slurm import client, resources
from campaign.slurm.client import Row
from campaign.state.folder import Folder
from campaign.state.records import JobState, Pool, Worker

LONGEST_WARNING = 300
CLOCK_SLACK = 3  # seconds; Slurm's times are whole ones, and a job takes a moment to launch
SENTRY_PAUSE = 60  # seconds between starts of a sentry that keeps ending
SENTRY_STEP = "--overlap", "--nodes=1", "--ntasks=1", "--job-name=sentry", "sleep", "400d"
OVERDUE = 120  # seconds past the end of a GraceTime, by which Slurm has surely ended the job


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
        self.nodes = 1
        self.deadline = math.inf  # on the monotonic clock
        self.warning = 0.0  # seconds before it at which runs are asked to stop
        self._parent = parent

    @property
    def abandoned(self) -> bool:
        """Whether the command that started this worker has died."""
        return self._parent not in (0, os.getppid())

    def update(self, row: Row | None) -> None:
        """Take note of what Slurm says of this job."""

    def left(self, confirm: bool) -> float:
        """Seconds to the time limit. If `confirm`, Slurm is asked before that counts as near."""
        return self.deadline - time.monotonic()

    def grace(self) -> float:
        """Seconds that a preempted job still has before Slurm begins to end it."""
        return 0.0

    def linger(self) -> None:
        """Stay until Slurm ends the job, if it is about to."""

    def is_held(self) -> bool:
        """Whether this is a job that Slurm has neither ended nor requeued."""
        return False

    def why_signalled(self, folder: Folder) -> JobState:
        return JobState.PREEMPTED


class SlurmAllocation(Allocation):
    """A Slurm job.

    The node's clock may be minutes off, so the limit is counted as a length of time from the job's start.
    """

    def __init__(self, pool: Pool, folder: Folder) -> None:
        env = os.environ
        cpus = int(env.get("SLURM_CPUS_ON_NODE", 1))
        # A node that has fewer cores than it gave out shares them with the other jobs too.
        super().__init__(pool, cpus if cpus <= cores() else 1)
        self.nodes = resources.node_count(pool.options)
        self.gpus = self.nodes * resources.gpu_count(pool.options)
        self.gpu = self.gpu if self.gpus else ""
        worker = self.worker
        worker.job = job_id()
        worker.restarts = int(env.get("SLURM_RESTART_COUNT", 0))
        worker.id = f"{worker.job}.{worker.restarts}.{os.urandom(3).hex()}"  # job ids are reused
        worker.node, worker.born = env.get("SLURMD_NODENAME", worker.node), ""
        worker.memory = int(env.get("SLURM_MEM_PER_NODE", 0)) or int(env.get("SLURM_MEM_PER_CPU", 0)) * cpus
        self._sentry = Sentry() if "grace" in pool.settings else None
        self._in_grace = False
        row = client.job(worker.job, client.QUEUE_PATIENCE)
        self._began = time.monotonic() - _age(row, folder)
        self.deadline = self._began + (units.seconds(pool.options.get("time", "")) or math.inf)
        if row:
            worker.born, worker.queued = str(row.submitted), max(0.0, row.started - row.submitted)
            self.update(row)
        left, stated = self.deadline - time.monotonic(), float(pool.settings.get("warning", math.inf))
        # A warning that leaves no time to start a run would have the job requeue itself for ever.
        self.warning = stated if stated < left - 3 else min(left / 4, LONGEST_WARNING)

    def _runs_us(self, row: Row) -> bool:
        return row.state is JobState.RUNNING and row.restarts == self.worker.restarts

    def update(self, row: Row | None) -> None:
        if not row or not self._runs_us(row):
            return
        # The end moves when a job is suspended, extended or preempted.
        self.deadline = self._began + row.ended - row.started if row.ended else math.inf
        if row.preempted and not self._in_grace:
            self._in_grace = True
            signal.raise_signal(signal.SIGTERM)  # Slurm has sent its own only to the job's steps

    def left(self, confirm: bool) -> float:
        alarmed = self._sentry and not self._in_grace and self._sentry.has_ended()
        if alarmed or (confirm and self.deadline - time.monotonic() < self.warning):
            self.update(client.job(self.worker.job))
        return self.deadline - time.monotonic()

    def grace(self) -> float:
        return max(0.0, self.deadline - time.monotonic()) if self._in_grace else 0.0

    def linger(self) -> None:
        # Since Slurm 24.05, a job that exits within its GraceTime counts towards MaxBatchRequeue.
        if self._in_grace:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            if (row := client.job(self.worker.job)) is None or self._runs_us(row):
                signal.sigtimedwait([signal.SIGTERM], self.grace() + OVERDUE)

    def is_held(self) -> bool:
        row = client.job(self.worker.job, client.QUEUE_PATIENCE)
        self.update(row)
        return bool(row and self._runs_us(row) and not row.preempted)

    def why_signalled(self, folder: Folder) -> JobState:
        """SIGTERM is the same for a cancel, a requeue and a time limit; the job's state tells them apart."""
        if self._in_grace:
            return JobState.PREEMPTED
        row = client.job(self.worker.job)
        if logged := logged_end(folder, self.worker):
            return logged
        if row is None:
            return JobState.GONE
        if row.preempted or row.restarts > self.worker.restarts or row.state is JobState.RUNNING:
            return JobState.PREEMPTED
        if row.reason == "TimeLimit":
            return JobState.TIMEOUT
        return JobState.CANCELLED if row.state is JobState.COMPLETING else row.state


class Sentry:
    """An idle job step. Only steps are told when a GraceTime begins, so this saves asking all the time."""

    def __init__(self) -> None:
        self._step: subprocess.Popen[bytes] | None = None
        self._next = 0.0

    def has_ended(self) -> bool:
        """Whether the step has ended since the last look. It is started again after a while."""
        if self._step and self._step.poll() is not None:
            self._step = None
            return True
        if not self._step and time.monotonic() >= self._next:
            self._next = time.monotonic() + SENTRY_PAUSE
            job, quiet = f"--jobid={os.environ['SLURM_JOB_ID']}", subprocess.DEVNULL
            command = ["srun", job, *SENTRY_STEP]
            with contextlib.suppress(OSError):
                self._step = subprocess.Popen(
                    command, env=client.environment(), stdin=quiet, stdout=quiet, stderr=quiet
                )
        return False


def _age(row: Row | None, folder: Folder) -> float:
    """Seconds since the job began: at least as long as its script has run, set-up included."""
    script = process_mark(os.getpgid(0)) or process_mark(os.getpid())
    age = max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - float(script))
    if not row or abs(time.time() - row.started - age) < CLOCK_SLACK:
        return age
    # Either the prolog was slow or this node's clock is off. The file server's clock tells which.
    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder.slurm) as file:
        now = os.fstat(file.fileno()).st_mtime
        if row.started + age < now < row.ended:
            return now - row.started
    return age


def job_id() -> str:
    env = os.environ
    return (
        f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
        if "SLURM_ARRAY_JOB_ID" in env
        else env["SLURM_JOB_ID"]
    )

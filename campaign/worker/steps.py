"""The job steps that a run starts with srun.

Their tasks are Slurm's children, not ours. A signal to srun does not pass the warning on: it kills them.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Iterable

import psutil

from campaign.scheduling.machine import process_mark
from campaign.slurm import client
from campaign.worker.allocation import job_id

LONGEST_END = 30  # seconds for Slurm to kill a step's tasks


def is_srun(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return "SLURM_JOB_ID" in os.environ and process.name() == "srun"
    return False


def were_preempted() -> bool:
    """Whether Slurm has sent SIGTERM to the job's steps, as it does when a GraceTime begins."""
    row = client.job(job_id())
    return bool(row and row.preempted)


def warn(srun: int, number: int) -> None:
    """Send a signal to the tasks of an srun process, unless Slurm has just done so."""
    if not (number == signal.SIGTERM and were_preempted()):
        with contextlib.suppress(client.SlurmError):  # the stop file must do
            client.signal_steps(os.environ["SLURM_JOB_ID"], srun, number)


def end(processes: Iterable[psutil.Process]) -> None:
    """Have each srun among them kill its tasks, and wait for that. They would outlive one that is killed."""
    sruns = list(filter(is_srun, processes))
    for srun in sruns:
        with contextlib.suppress(psutil.Error):
            srun.terminate()
    until = time.monotonic() + LONGEST_END
    while any(process_mark(srun.pid) for srun in sruns) and time.monotonic() < until:
        time.sleep(0.05)

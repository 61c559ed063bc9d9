"""What a job or child process of ours does when it starts."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import time
from pathlib import Path

from campaign import files
from campaign.scheduling import queue
from campaign.scheduling.lease import lease
from campaign.scheduling.notifying import notify
from campaign.scheduling.reconcile import reconcile
from campaign.slurm import client
from campaign.slurm.client import SlurmError
from campaign.state.folder import Folder
from campaign.state.records import Role
from campaign.state.store import Writer
from campaign.worker import loop, supervisor
from campaign.worker.allocation import Allocation, SlurmAllocation, job_id

FOLLOW_UP_TRIES, FOLLOW_UP_PAUSE, FOLLOW_UP_REQUEUES = 6, 5, 200


class Log(io.TextIOBase):
    """A job's own output. What a full disk refuses is dropped, since it must not end the job."""

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError):
            os.write(1, text.encode(errors="replace"))
        return len(text)


def main(role: str, path: str, pool: str, threads: str = "1", parent: str = "0") -> None:
    sys.stdout = Log()
    wakeup = supervisor.Wakeup(loop.STOP_SIGNALS | loop.WARNING_SIGNALS)
    store = Writer(Folder(Path(path)))
    store.patient = True
    files.patiently(store.refresh)
    if role == Role.FOLLOW_UP:
        follow_up(store, wakeup)
    else:
        allocation = (
            Allocation(store.campaign.pools[pool], int(threads), int(parent))
            if role == Role.LOCAL
            else SlurmAllocation(store.campaign.pools[pool], store.folder)
        )
        store.begin(allocation.worker.id)
        loop.Loop(store, store.campaign.pools[pool], allocation, wakeup).run()
        allocation.linger()
    store.close()


def follow_up(store: Writer, wakeup: supervisor.Wakeup) -> None:
    """Every worker has ended. Send new ones if there is work left."""
    store.begin(f"follow-up-{job_id()}.{os.urandom(3).hex()}")
    for _ in range(FOLLOW_UP_TRIES):
        if wakeup.received:
            return
        hopeless = False
        try:
            with lease(store.folder):
                decision = queue.tend(store, view := reconcile(store))
            problem = decision.blocked or "\n".join(decision.refused.values())
            if view.late:
                problem = problem or "a job has ended, and what it wrote is not yet to be seen"
            hopeless = decision.hopeless
            if not problem:
                notify(store)
                return
        except (SlurmError, OSError) as error:
            problem = str(error)
        print(f"Workers are missing: {problem}", flush=True)
        if hopeless:
            notify(store, problem)
            return
        time.sleep(FOLLOW_UP_PAUSE)
    # The queue is full or Slurm is down. Wait in the queue, where it costs nothing.
    if not wakeup.received and int(os.environ.get("SLURM_RESTART_COUNT", 0)) < FOLLOW_UP_REQUEUES:
        client.requeue(job_id())

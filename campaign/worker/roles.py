"""What a job or child process of ours does when it starts."""

from __future__ import annotations

import os
import time
from pathlib import Path

from campaign.scheduling import queue
from campaign.scheduling.lease import turn
from campaign.scheduling.reconcile import settle
from campaign.slurm import client
from campaign.slurm.client import SlurmError
from campaign.state.folder import Folder
from campaign.state.index import Index
from campaign.worker import loop, supervisor
from campaign.worker.allocation import Allocation, SlurmAllocation, job_id

LAG = 120  # seconds for which a new file may be invisible from another node
FOLLOW_UP_TRIES, FOLLOW_UP_PAUSE, FOLLOW_UP_REQUEUES = 6, 5, 200


def main(role: str, path: str, pool: str, threads: str = "1", parent: str = "0") -> None:
    wakeup = supervisor.Wakeup(loop.STOP_SIGNALS | loop.WARNING_SIGNALS)
    index = Index(Folder(Path(path)))
    until = time.monotonic() + LAG
    index.refresh()
    while pool not in index.pools and time.monotonic() < until:
        time.sleep(1)
        index.refresh()
    if role == "follow-up":
        follow_up(index, wakeup)
        return
    allocation = (
        Allocation(index.pools[pool], int(threads), int(parent))
        if role == "local"
        else SlurmAllocation(index.pools[pool])
    )
    index.writer = allocation.worker.id
    loop.Loop(index, index.pools[pool], allocation, wakeup).run()


def follow_up(index: Index, wakeup: supervisor.Wakeup) -> None:
    """Every worker has ended. Send new ones if there is work left."""
    index.writer = f"follow-up-{job_id()}.{os.urandom(3).hex()}"
    for _ in range(FOLLOW_UP_TRIES):
        if wakeup.received:
            return
        try:
            with turn(index.folder):
                decision = queue.tend(index, settle(index))
            problem = decision.blocked or "\n".join(decision.refused.values())
            if not problem:
                return
        except (SlurmError, OSError) as error:
            problem = str(error)
        print(f"Workers are missing: {problem}", flush=True)
        if problem == queue.BARREN:
            return
        time.sleep(FOLLOW_UP_PAUSE)
    # The queue is full or Slurm is down. Wait in the queue, where it costs nothing.
    if not wakeup.received and int(os.environ.get("SLURM_RESTART_COUNT", 0)) < FOLLOW_UP_REQUEUES:
        client.requeue(job_id())

"""Leaving a large campaign without reading every other worker's journal.

Each worker keeps a marker while it is at work. One with nothing to claim removes its own, and may simply go
if it then sees those of a few others: the last of them will look at everything.
"""

from __future__ import annotations

import contextlib
import os

from campaign.scheduling.reconcile import look
from campaign.slurm.client import SlurmError
from campaign.state.folder import Folder
from campaign.state.records import JobState, State, Worker
from campaign.state.store import Reader

WITNESSES = 3


def mark(folder: Folder, me: Worker, at_work: bool) -> None:
    with contextlib.suppress(OSError):  # without it, more workers take the long way
        if not at_work:
            (folder.at_work / me.id).unlink()
        elif me.job:
            folder.at_work.mkdir(exist_ok=True)
            (folder.at_work / me.id).write_bytes(b"")


def others_go_on(store: Reader, me: Worker) -> bool:
    """Whether enough workers of our pool are at work, and the queue needs no care. Our marker goes."""
    campaign = store.campaign
    if sum(job.pool == me.pool and not job.ended for job in campaign.jobs.values()) <= WITNESSES:
        return False
    try:
        own = look(campaign).own
        (store.folder.at_work / me.id).unlink()
        markers = os.listdir(store.folder.at_work)
    except (SlurmError, OSError):
        return False
    ours = own.get(me.pool, [])
    if any(row.waiting for row in ours) or campaign.tally(State.PENDING).keys() - own.keys():
        return False
    lives = {f"{row.id}.{row.restarts}" for row in ours if row.state is JobState.RUNNING}
    return sum(id.rpartition(".")[0] in lives for id in markers) >= WITNESSES

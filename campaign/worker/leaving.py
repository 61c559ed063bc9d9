"""Leaving a large campaign without reading every other worker's journal.

A worker with nothing to claim may simply go while a few others are seen at work, as the last of those will
look at everything.
"""

from __future__ import annotations

import itertools
import os
import random

from campaign.scheduling.reconcile import look
from campaign.slurm.client import SlurmError
from campaign.state.records import JobState, State, Worker
from campaign.state.store import Reader

WITNESSES = 3


def witnesses(store: Reader, me: Worker) -> list[str]:
    """Three other workers of our pool that are at work. None if there are fewer, or the queue needs care."""
    campaign = store.campaign
    if (
        not me.job
        or sum(job.pool == me.pool and not job.ended for job in campaign.jobs.values()) <= WITNESSES
    ):
        return []
    try:
        own = look(campaign).own
    except SlurmError:
        return []
    ours = own.get(me.pool, [])
    if any(row.waiting for row in ours) or campaign.tally(State.PENDING).keys() - own.keys():
        return []
    lives = {f"{row.id}.{row.restarts}" for row in ours if row.state is JobState.RUNNING and row.id != me.job}
    ids = [name.removesuffix(".jsonl") for name in os.listdir(store.folder.journals)]
    ids = [id for id in ids if id.rpartition(".")[0] in lives]
    random.shuffle(ids)
    found = list(itertools.islice((id for id in ids if is_at_work(store, id)), WITNESSES))
    return found if len(found) == WITNESSES else []


def is_at_work(store: Reader, id: str) -> bool:
    store.read_journal(f"{id}.jsonl")
    return id in store.campaign.workers and not store.campaign.workers[id].reason

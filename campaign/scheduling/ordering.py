"""The steps that `submit`, `retry`, `rerun` and `doctor --job` share: give an order, and send its workers."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

import click

from campaign import units
from campaign.errors import CampaignError
from campaign.scheduling import queue
from campaign.scheduling.lease import turn
from campaign.scheduling.planning import Proposal
from campaign.scheduling.reconcile import View, is_gone, settle
from campaign.slurm import client, limits
from campaign.slurm.client import SlurmError
from campaign.state.index import Index
from campaign.state.records import State

SETTLING = 15  # seconds to wait for jobs that are just ending, as after an scancel


def served(index: Index, view: View) -> set[str]:
    """The pools that have a worker, running or queued."""
    local = [each for each in index.workers.values() if not each.job and not each.reason]
    queued = {pool for pool, rows in view.own.items() if any(queue.serving(index, row) for row in rows)}
    if queued:  # a pool that has had no job yet is waiting for a slot that these will free
        queued |= {key for key, pool in index.pools.items() if pool.site} - {
            job.pool for job in index.jobs.values()
        }
    return queued | {worker.pool for worker in local if not is_gone(worker, None)}


def settled(index: Index, assume_gone: bool = False) -> View:
    until = time.monotonic() + SETTLING
    while True:
        view = settle(index, assume_gone)
        ending = any(row.state == "COMPLETING" for row in view.own_rows())
        if index.read_only or not ending or time.monotonic() > until:
            return view
        time.sleep(0.5)


def give(
    index: Index, propose: Callable[[View], Proposal], facts: dict[str, Any], local: bool
) -> tuple[View, list[str]]:
    """Give the order that `propose` makes of the current state, and return the queue and what to say."""
    while True:
        view = settled(index)
        if view.unanswered and not index.read_only and not local:
            raise SlurmError(f"{view.warning}\nNothing was submitted.")
        proposal = propose(view)
        known = {"token": index.facts.token or os.urandom(3).hex(), **facts}
        if not local and not index.read_only:
            if view.own_rows() and index.facts.user != client.me():
                raise CampaignError(
                    f"{index.facts.user} has jobs queued for this campaign. Let them end first."
                )
            known |= {"user": client.me(), "cluster": limits.tables().config.get("ClusterName", "")}
            if not view.own_rows():  # a fresh start, perhaps on other nodes, or ones since repaired
                known["excluded"] = []
        if index.order(proposal.order | {"facts": known}):
            return view, proposal.notes


def start(index: Index, propose: Callable[[View], Proposal], facts: dict[str, Any], local: bool) -> None:
    """Give an order and send the workers that it needs."""
    settled(index)  # outside the turn, which the jobs that are ending may need
    with turn(index.folder):
        _, notes = give(index, propose, facts, local)
        for note in notes:
            click.echo(note)
        if local:
            with contextlib.suppress(SlurmError):
                queue.dismiss_idle(index, settle(index))
        else:
            _send(index, settle(index))


def _send(index: Index, view: View) -> None:
    waiting = "The runs are recorded and have used no retry. Submit again when this is put right."
    try:
        decision = queue.tend(index, view)
    except SlurmError as error:
        raise SlurmError(f"Slurm refused the job:\n{error}\n{waiting}") from None
    for array in decision.arrays:
        jobs = ", ".join(dict.fromkeys(id.partition("_")[0] for id in array.sent))
        why = array.why if len(array.sent) == array.workers else "Slurm refused more"
        click.echo(f"Sent {units.count(len(array.sent), 'worker')} as job {jobs}: {why}.")
    if decision.refused:
        groups = ", ".join(
            dict.fromkeys(run.group for run in index.current() if index.pool_of(run).key in decision.refused)
        )
        said = "\n".join(dict.fromkeys(decision.refused.values()))
        raise SlurmError(f"Slurm refused the job for {groups}:\n{said}\n{waiting}")
    if decision.blocked:
        raise CampaignError(f"No worker was sent: {decision.blocked}. {waiting}")
    if view.own_rows() and not view.own.get("") and index.tally(State.PENDING):
        click.echo("There was no room for the follow-up job. If the last worker is killed, submit again.")

"""Giving an order and sending the workers that it needs, for every command that starts runs."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable

from campaign import units
from campaign.errors import CampaignError
from campaign.scheduling import queue
from campaign.scheduling.lease import lease
from campaign.scheduling.planning import Proposal
from campaign.scheduling.reconcile import View, reconcile
from campaign.slurm import client, limits
from campaign.slurm.client import SlurmError
from campaign.state.records import FOLLOW_UP, JobState, State
from campaign.state.store import Writer

ENDING_SECONDS = 15  # to wait for jobs that are just ending, as after an scancel
NOTHING_LOST = "The runs are recorded and have used no retry. Submit again when this is put right."


def steady_view(store: Writer, assume_gone: bool = False) -> View:
    """The queue, once none of our jobs is in the middle of ending."""
    until = time.monotonic() + ENDING_SECONDS
    while True:
        view = reconcile(store, assume_gone)
        if all(row.state is not JobState.COMPLETING for row in view.own_rows()) or time.monotonic() > until:
            return view
        time.sleep(0.5)


def start(store: Writer, propose: Callable[[View], Proposal], local: bool) -> None:
    """Give the order that `propose` makes of the current state. Unless `local`, send its workers too."""
    steady_view(store)  # before the lease, which the jobs that are ending may need
    with lease(store.folder):
        for note in _give(store, propose, local).notes:
            print(note, flush=True)
        view = reconcile(store)
        if local:
            with contextlib.suppress(SlurmError):
                queue.dismiss_idle(store, view)
        else:
            _send(store, view)


def _give(store: Writer, propose: Callable[[View], Proposal], local: bool) -> Proposal:
    known = store.campaign.facts
    while True:
        view = steady_view(store)
        if view.unanswered and not local:
            raise SlurmError(f"{view.warning}\nNothing was submitted.")
        proposal = propose(view)
        facts = proposal.order.facts
        facts["token"] = known.token or os.urandom(3).hex()
        if not local:
            if view.own_rows() and known.user != client.me():
                raise CampaignError(f"{known.user} has jobs queued for this campaign. Let them end first.")
            facts |= {"user": client.me(), "cluster": limits.tables().config.get("ClusterName", "")}
            if not view.own_rows():  # a fresh start, perhaps on other nodes, or ones since repaired
                facts["excluded"] = []
        if store.order(proposal.order):
            return proposal


def _send(store: Writer, view: View) -> None:
    campaign = store.campaign
    try:
        decision = queue.tend(store, view)
    except SlurmError as error:
        raise SlurmError(f"Slurm refused the job:\n{error}\n{NOTHING_LOST}") from None
    for array in decision.arrays:
        jobs = ", ".join(dict.fromkeys(id.partition("_")[0] for id in array.sent))
        why = array.why if len(array.sent) == array.workers else "Slurm refused more"
        print(f"Sent {units.count(len(array.sent), 'worker')} as job {jobs}: {why}.", flush=True)
    if decision.refused:
        groups = {run.group for run in campaign.current() if campaign.pool_of(run).key in decision.refused}
        said = "\n".join(dict.fromkeys(decision.refused.values()))
        raise SlurmError(f"Slurm refused the job for {', '.join(sorted(groups))}:\n{said}\n{NOTHING_LOST}")
    if decision.blocked:
        raise CampaignError(f"No worker was sent: {decision.blocked}. {NOTHING_LOST}")
    if view.own_rows() and not view.own.get(FOLLOW_UP) and campaign.tally(State.PENDING):
        print("There was no room for the follow-up job. If the last worker is killed, submit again.")

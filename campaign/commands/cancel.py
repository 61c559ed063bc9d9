from __future__ import annotations

import click

from campaign import units
from campaign.commands import options
from campaign.scheduling import queue
from campaign.scheduling.lease import lease
from campaign.scheduling.reconcile import reconcile
from campaign.slurm import client
from campaign.slurm.client import SlurmError
from campaign.state import selection
from campaign.state.folder import find
from campaign.state.ledger import writing
from campaign.state.orders import Order
from campaign.state.records import State
from campaign.state.store import Writer


@click.command("cancel")
@options.name
@options.only
def command(name: str | None, only: tuple[str, ...]) -> None:
    """Stop a campaign's unfinished runs.

    Results and checkpoints are kept, and your other jobs are not touched. `campaign retry` goes on from here.

    \b
    Example:
      campaign cancel full --only model=clcrn
    """
    with writing(find(name)) as store:
        _cancel(store, only)


def _cancel(store: Writer, only: tuple[str, ...]) -> None:
    chosen = selection.select(store.campaign.current(), only) if only else list(store.campaign.runs.values())
    # The order goes first, so that whatever is killed, nothing is started again.
    while True:
        runs = [
            run
            for run in chosen
            if run.state is State.RUNNING or (run.state is State.PENDING and run.position is not None)
        ]
        if not runs or store.order(Order(cancel=[run.id for run in runs], reason="cancelled")):
            break
    click.echo(f"{store.folder.name}: cancelled {units.count(len(runs), 'run')}.")
    with lease(store.folder):
        view = reconcile(store)
        if view.unanswered:
            raise SlurmError(f"{view.warning}\nIts jobs will end by themselves, having nothing to do.")
        if view.own_rows() and (owner := store.campaign.facts.user) != client.me():
            click.echo(f"Its jobs are {owner}'s, so they stay queued. Each ends when it finds nothing to do.")
        elif store.campaign.tally(State.PENDING) or any(
            run.state is State.RUNNING for run in store.campaign.runs.values()
        ):
            queue.dismiss_idle(store, view)
        else:
            queue.dismiss(store, view.own_rows(), pending_only=False)

from __future__ import annotations

import click

from campaign import units
from campaign.commands import options
from campaign.scheduling import queue
from campaign.scheduling.lease import turn
from campaign.scheduling.reconcile import settle
from campaign.slurm.client import SlurmError
from campaign.state import selection
from campaign.state.folder import find
from campaign.state.ledger import Ledger
from campaign.state.records import State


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
    ledger = Ledger(find(name))
    index = ledger.index
    chosen = selection.select(index.current(), only) if only else list(index.runs.values())
    # The order goes first, so that whatever is killed, nothing is started again.
    while True:
        runs = [
            run
            for run in chosen
            if run.state is State.RUNNING or (run.state is State.PENDING and run.position is not None)
        ]
        if not runs or index.order({"cancel": [run.id for run in runs], "reason": "cancelled"}):
            break
    click.echo(f"{index.folder.name}: cancelled {units.count(len(runs), 'run')}.")
    with turn(index.folder):
        view = settle(index)
        if view.unanswered:
            raise SlurmError(f"{view.warning}\nIts jobs will end by themselves, having nothing to do.")
        if index.tally(State.PENDING) or any(run.state is State.RUNNING for run in index.runs.values()):
            queue.dismiss_idle(index, view)
        else:
            queue.dismiss(index, view.own_rows(), pending_only=False)
    ledger.save()

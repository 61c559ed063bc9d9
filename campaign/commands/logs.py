from __future__ import annotations

import contextlib
import shutil
import sys
import time

import click

from campaign import units
from campaign.commands import options
from campaign.commands.lookup import find_run
from campaign.scheduling.reconcile import settle
from campaign.state import selection
from campaign.state.records import UNFINISHED, Attempt

ASK_SLURM = 60  # seconds


def _ending(attempt: Attempt) -> str:
    detail = f": {selection.printable(attempt.detail)}" if attempt.cause else ""
    return f"--- {attempt.cause or attempt.outcome} after {units.span(attempt.seconds)}{detail}"


@click.command("logs")
@click.argument("run", nargs=-1, required=True)
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends.")
@options.campaign
def command(run: tuple[str, ...], follow: bool, name: str | None) -> None:
    """Print what a run printed, attempt by attempt.

    RUN is the start of an id, or KEY=VALUE terms that leave one run.

    \b
    Examples:
      campaign logs 3fa2c1
      campaign logs model=agcrn target=pressure seed=42 --follow
    """
    index, record = find_run(name, run)
    click.echo(f"{record.id}  {selection.describe(record, index.groups.get(record.group))}", err=True)
    if not record.attempts:
        click.echo(
            f"It has not started: {selection.printable(record.stopped) or 'it is waiting for a worker'}.",
            err=True,
        )
    shown, offset, announced, asked = 0, 0, False, time.monotonic()
    while True:
        for attempt in record.attempts[shown:]:
            if not announced:
                job = f", job {attempt.job}" if attempt.job else ""
                click.echo(f"--- attempt {attempt.number} on {attempt.node}{job}", err=True)
            with (
                contextlib.suppress(FileNotFoundError),
                index.folder.log(record.id, attempt.number).open("rb") as log,
            ):
                log.seek(offset)
                shutil.copyfileobj(log, sys.stdout.buffer)
                offset = log.tell()
            sys.stdout.flush()
            announced = attempt.outcome is None and attempt is record.attempts[-1]
            if announced:
                break
            click.echo(_ending(attempt), err=True)
            shown, offset = shown + 1, 0
        if not follow or record.state not in UNFINISHED:
            return
        time.sleep(1)
        index.refresh()
        if time.monotonic() - asked > ASK_SLURM:
            settle(index)
            asked = time.monotonic()

from __future__ import annotations

import contextlib
import shlex
import shutil
import sys
from dataclasses import dataclass

import click

from campaign import units
from campaign.commands import options
from campaign.commands.lookup import find_run
from campaign.state import selection, verdict
from campaign.state.folder import Folder
from campaign.state.records import UNFINISHED, RunRecord


@dataclass
class Printer:
    """Prints a run's logs, and remembers how far it has come."""

    folder: Folder
    run: RunRecord
    finished: int = 0  # attempts that were printed to their end
    offset: int | None = None  # in the log of the next, once its heading is printed

    def catch_up(self) -> None:
        for attempt in self.run.attempts[self.finished :]:
            if self.offset is None:
                job = f", job {attempt.job}" if attempt.job else ""
                click.echo(f"--- attempt {attempt.number} on {attempt.node}{job}", err=True)
                if argv := verdict.read_record(self.folder, attempt).argv:
                    click.echo(f"--- $ {selection.printable(shlex.join(argv))}", err=True)
                self.offset = 0
            path = self.folder.log(attempt.run, attempt.number)
            with contextlib.suppress(FileNotFoundError), path.open("rb") as log:
                log.seek(self.offset)
                shutil.copyfileobj(log, sys.stdout.buffer)
                self.offset = log.tell()
            sys.stdout.flush()
            if attempt.outcome is None and attempt is self.run.attempts[-1]:
                return
            detail = f": {selection.printable(attempt.detail)}" if attempt.cause else ""
            took = units.span(attempt.seconds)
            click.echo(f"--- {attempt.cause or attempt.outcome} after {took}{detail}", err=True)
            self.finished, self.offset = self.finished + 1, None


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
    store, record = find_run(name, run)
    click.echo(
        f"{record.id}  {selection.describe(record, store.campaign.groups.get(record.group))}", err=True
    )
    click.echo(f"Its folder: {store.folder.run_dir(record.id)}", err=True)
    if not record.attempts:
        click.echo(
            f"It has not started: {selection.printable(record.stopped) or 'it is waiting for a worker'}.",
            err=True,
        )
    printer = Printer(store.folder, record)
    printer.catch_up()
    if follow and record.state in UNFINISHED:
        from campaign.terminal.polling import poll

        for _ in poll(store, [record]):
            printer.catch_up()

from __future__ import annotations

import contextlib
import time

import click
from rich.console import Console

from campaign.commands import options
from campaign.scheduling.reconcile import View, settle
from campaign.state.folder import find
from campaign.state.index import Index
from campaign.state.ledger import observe
from campaign.terminal import screen

REDRAW, ASK_SLURM = 2, 30  # seconds


@click.command("status")
@options.name
@click.option("--watch", is_flag=True, help="Keep the screen up to date until the campaign ends.")
@click.option("--json", "as_json", is_flag=True, help="List every run as JSON.")
def command(name: str | None, watch: bool, as_json: bool) -> None:
    """Show progress, failures and what to do next.

    \b
    Example:
      campaign status full --watch
    """
    if watch and as_json:
        raise click.UsageError("Use --watch or --json, not both.")
    index, view = observe(find(name))
    if view.warning:
        click.echo(f"Warning: {view.warning}", err=True)
    if as_json:
        click.echo(screen.as_json(index.folder.name, index.current()))
        return
    console = Console()
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            view = _watch(console, index, view)
    console.print(screen.overview(index, view, console.size))


def _watch(console: Console, index: Index, view: View) -> View:
    from rich.live import Live

    asked, said = time.monotonic(), ""
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while index.has_work():
            if screen.is_stalled(index, view):
                return view
            if console.is_terminal:
                live.update(screen.overview(index, view, console.size), refresh=True)
            elif (line := screen.counts(index.current())) != said:
                click.echo(said := line)
            time.sleep(REDRAW)
            index.refresh()
            if time.monotonic() - asked > ASK_SLURM:
                view, asked = settle(index), time.monotonic()
    return settle(index)

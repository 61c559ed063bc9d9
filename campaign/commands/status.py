from __future__ import annotations

import contextlib

import click

from campaign import api
from campaign.commands import options
from campaign.scheduling.reconcile import is_stalled, reconcile
from campaign.state.folder import find
from campaign.terminal import screen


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
    store, view = api.observe(find(name))
    if view.warning:
        click.echo(f"Warning: {view.warning}", err=True)
    if as_json:
        click.echo(screen.as_json(store.folder.name, store.campaign.current()))
        return
    if watch and store.campaign.has_work() and not is_stalled(store.campaign, view):
        from campaign.terminal import polling

        with contextlib.suppress(KeyboardInterrupt):
            polling.watch(store, store.campaign.current())
        view = reconcile(store)
    screen.show(store, view)

from __future__ import annotations

import time

import click

from campaign.api import observe
from campaign.state.folder import campaigns, home
from campaign.state.selection import counts


@click.command("list")
def command() -> None:
    """List your campaigns, the latest first.

    \b
    Example:
      CAMPAIGN_DIR=/scratch/$USER/runs campaign list
    """
    found = sorted(
        ((folder.orders.stat().st_mtime, folder) for folder in campaigns()), key=lambda pair: -pair[0]
    )
    if not found:
        click.echo(f"No campaigns in {home()}. Start with: campaign init")
    width = max((len(folder.name) for _, folder in found), default=0)
    for changed, folder in found:
        day = time.strftime("%Y-%m-%d %H:%M", time.localtime(changed))
        click.echo(f"{folder.name:{width}}  {day}  {counts(observe(folder)[0].campaign.current())}")

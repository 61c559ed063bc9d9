from __future__ import annotations

from typing import Any

import click

from campaign import api
from campaign.commands import options


@click.command("redo")
@options.name
@options.only
@options.sets
@options.site
@options.local
@options.wait
def command(name: str | None, **given: Any) -> None:
    """Run again from scratch, with today's code.

    This goes for finished and unfinished runs alike. Their old results and checkpoints are kept aside, and
    no longer count. The runs go where the last submit sent them, unless --site or --local says otherwise.

    \b
    Examples:
      campaign redo
      campaign redo full --only model=clcrn
    """
    options.leave(api.restart(name, redo=True, **given))

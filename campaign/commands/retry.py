from __future__ import annotations

from typing import Any

import click

from campaign import api
from campaign.commands import options


@click.command("retry")
@options.name
@options.only
@options.sets
@options.site
@options.local
@options.wait
@click.option(
    "--assume-gone", is_flag=True, help="Vouch that workers on a machine that cannot be asked have ended."
)
def command(name: str | None, **given: Any) -> None:
    """Start failed and cancelled runs again.

    They go on from their checkpoints, with the code, site and resources as these are now, and all of their
    retries. A diverged run is a result, and is started again only when --only picks it.

    \b
    Examples:
      campaign retry
      campaign retry full --only model=stgode --set resources.memory=64G
    """
    options.leave(api.restart(name, redo=False, **given))

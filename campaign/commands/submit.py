from __future__ import annotations

from typing import Any

import click

from campaign import api
from campaign.commands import options


@click.command("submit")
@click.argument("manifest")
@click.option("--dry-run", is_flag=True, help="Show the runs, arrays and sbatch script, and write nothing.")
@click.option("--json", "as_json", is_flag=True, help="With --dry-run, list every run as JSON.")
@click.option("--keep", is_flag=True, help="Let earlier results stand, although the code has changed.")
@click.option("--redo", is_flag=True, help="Run again from scratch the runs whose code has changed.")
@click.option("--replace", is_flag=True, help="Withdraw queued runs that this manifest no longer names.")
@options.local
@options.wait
@options.site
@options.sets
@options.only
@options.workers
def command(manifest: str, as_json: bool, **given: Any) -> None:
    """Check a manifest and queue its runs.

    Submitting again is safe: finished, running and queued runs are left alone.

    \b
    Examples:
      campaign submit sweep.yaml --dry-run
      campaign submit sweep.yaml --set seeds=1..10 --only model=small
      campaign submit demo --local
    """
    if as_json and not given["dry_run"]:
        raise click.UsageError(
            "--json goes with --dry-run. For a submitted campaign, use: campaign status --json"
        )
    submitted = api.submit(manifest, quiet=as_json, **given)
    if as_json:
        from campaign.terminal import screen

        click.echo(screen.as_json(submitted.path.name, submitted.runs))
    elif not given["dry_run"]:
        options.leave(submitted)

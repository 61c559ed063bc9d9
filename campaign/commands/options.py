"""The arguments that several commands take, and how those that start runs end."""

import sys

import click

from campaign.api import Submitted

name = click.argument("name", required=False)
only = click.option(
    "--only",
    multiple=True,
    metavar="KEY=VALUE",
    help="Keep the runs with this group, seed or parameter value.",
)
sets = click.option(
    "--set", "sets", multiple=True, metavar="KEY=VALUE", help="Change a dotted path of the manifest."
)
site = click.option("--site", metavar="SITE", help="A shipped site's name, or an .sbatch file.")
local = click.option("--local", is_flag=True, help="Run on this machine, without Slurm, and wait.")
wait = click.option("--wait", is_flag=True, help="Wait for the end. Exits 0 only if every run succeeded.")
workers = click.option(
    "--workers", type=click.IntRange(1, 10_000), metavar="N", help="Use at most this many workers."
)
campaign = click.option("--name", help="The campaign. The default is the last one that has such a run.")


def leave(submitted: Submitted) -> None:
    if submitted.succeeded is None:
        click.echo(f"Next: campaign status {submitted.path.name}")
    sys.exit(1 if submitted.succeeded is False else 0)

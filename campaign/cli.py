"""The `campaign` command. Subcommands load on use, so that `status` pays for nothing but itself."""

from __future__ import annotations

import gc
import importlib
import io
import sys
from typing import Any

import click

from campaign.errors import CampaignError, suggest

BUILT_IN = ("init", "doctor", "submit", "status", "logs", "collect", "retry", "cancel", "rerun", "list")


def _registered() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="campaign.commands")}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*BUILT_IN, *sorted(_registered())]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name in BUILT_IN:
            command: click.Command = importlib.import_module(f"campaign.commands.{cmd_name}").command
        elif entry := _registered().get(cmd_name):
            command = entry.load()
        else:
            ctx.fail(f"No command '{cmd_name}'. {suggest(cmd_name, self.list_commands(ctx))}")
        return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="campaign")
def cli() -> None:
    """Run a multi-seed study on Slurm, from one manifest to a report.

    \b
    Example:
      campaign init
      campaign submit sweep.yaml
      campaign status
      campaign collect
    """


def main() -> None:
    gc.set_threshold(200_000)  # commands build many objects and few cycles
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a login node's locale may not be UTF-8
    try:
        cli(prog_name="campaign")
    except (CampaignError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(getattr(error, "exit_code", 1))
    finally:
        gc.freeze()  # spares the collection at exit, a tenth of the time of `status`

"""The `campaign` command. Subcommands load on use, so that `status` pays for nothing but itself."""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from campaign.errors import CampaignError, suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

BUILT_IN = (
    "init", "doctor", "submit", "status", "top", "logs", "collect", "retry", "redo", "cancel", "rerun",
    "diff", "clean", "list",
)  # fmt: skip


def _registered() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="campaign.commands")}


def _unavailable(name: str, error: ModuleNotFoundError) -> click.Command:
    """Stands in for a command whose libraries are not installed, so that `--help` can still list it."""

    def refuse(arguments: tuple[str, ...]) -> None:
        raise error

    return click.Command(
        name,
        {"ignore_unknown_options": True},
        refuse,
        [click.Argument(["arguments"], nargs=-1)],
        help=f"Needs {error.name}, which is not installed.",
        add_help_option=False,
    )


class Commands(click.Group):
    """Our own commands, and those that installed packages register."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)
        except ModuleNotFoundError:
            if entry := _registered().get(ctx.invoked_subcommand or ""):
                from campaign.manifest.tasks import require_extras

                require_extras(entry)
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*BUILT_IN, *sorted(_registered())]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name in BUILT_IN:
            command: click.Command = importlib.import_module(f"campaign.commands.{cmd_name}").command
        elif entry := _registered().get(cmd_name):
            try:
                command = entry.load()
            except ModuleNotFoundError as error:
                command = _unavailable(cmd_name, error)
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


def _whose(error: Exception) -> str:
    """For a write that was refused in another user's folder, what to do about it."""
    if isinstance(error, PermissionError) and error.filename:
        with contextlib.suppress(OSError, KeyError):
            folder = Path(error.filename).parent
            if folder.stat().st_uid != os.getuid() and not os.access(folder, os.W_OK):
                return (
                    f"{error}\n{folder} belongs to {folder.owner()}, and you may not write there. To share a "
                    "campaign, its owner runs `chmod -R g+w` on the state folder, and both use `umask 002`."
                )
    return ""


def main() -> None:
    gc.set_threshold(200_000)  # commands build many objects and few cycles
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that local runs are saved
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a login node's locale may not be UTF-8
    try:
        cli(prog_name="campaign")
    except (CampaignError, OSError) as error:
        click.echo(f"Error: {_whose(error) or error}", err=True)
        sys.exit(getattr(error, "exit_code", 1))
    finally:
        gc.freeze()  # spares the collection at exit, a tenth of the time of `status`

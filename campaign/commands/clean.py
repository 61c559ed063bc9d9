from __future__ import annotations

import re
import shutil
from pathlib import Path

import click

from campaign import api, files, units
from campaign.commands import options
from campaign.errors import InputError
from campaign.state import scores, selection, space
from campaign.state.folder import Folder, campaigns, find
from campaign.state.grouping import grouped
from campaign.state.selection import printable

LISTED_NAMES = 8


@click.command("clean")
@options.name
@click.option(
    "--files", "patterns", multiple=True, metavar="GLOB", help="Delete these files of runs that succeeded."
)
@options.only
@click.option("--aside", is_flag=True, help="Delete the folders that `redo` has set aside.")
@click.option("--cache", is_flag=True, help="Delete the prepared data that all campaigns share.")
def command(
    name: str | None, patterns: tuple[str, ...], only: tuple[str, ...], aside: bool, cache: bool
) -> None:
    """Show what takes the space, and free some of it.

    With no option, nothing is deleted. Scores are never deleted, nor the files that `metrics` names, nor
    those of a run that is unfinished or that another run still needs. A model whose weights are deleted can
    no longer forecast.

    \b
    Examples:
      campaign clean
      campaign clean full --files 'last.pt' --only group=tune
    """
    store, _ = api.observe(find(name))
    folder, campaign = store.folder, store.campaign
    runs = selection.select(list(campaign.runs.values()), only)
    spare = list(space.spare_files(folder, campaign, runs))
    if not (patterns or aside or cache):
        _show(folder, spare)
        return
    for other in campaigns(folder.path.parent) if cache else []:
        if api.observe(other)[0].campaign.has_work():
            raise InputError(f"Nothing was deleted: {other.name} is unfinished, and may be using the cache.")
    doomed = [path for path in spare if any(scores.matches(path, pattern) for pattern in patterns)]
    trees = [
        *(space.set_aside(folder) if aside else []),
        *([folder.cache] if cache and folder.cache.exists() else []),
    ]
    inside = list(files.under(*trees))
    freed = space.size([*doomed, *inside])
    for path in doomed:
        path.unlink()
    for tree in trees:
        shutil.rmtree(tree)
    click.echo(f"Freed {units.size(freed)} in {units.count(len(doomed) + len(inside), 'file')}.")


def _show(folder: Folder, spare: list[Path]) -> None:
    # epoch=3.ckpt and epoch=4.ckpt are one kind.
    by_pattern = grouped(spare, lambda path: re.sub(r"[0-9]+", "*", re.sub(r"[][*?]", "?", path.name)))
    sizes = {pattern: space.size(paths) for pattern, paths in by_pattern.items()}
    rows = [
        (
            sizes[pattern],
            units.count(len(by_pattern[pattern]), "file") + " of finished runs",
            f"--files {pattern!r}",
        )
        for pattern in sorted(sizes, key=lambda pattern: -sizes[pattern])[:LISTED_NAMES]
    ]
    rows.append((space.size(files.under(*space.set_aside(folder))), "folders that were set aside", "--aside"))
    total = space.size(files.under(folder.path))
    rows.append((total - sum(row[0] for row in rows), "scores, logs, frozen code and all else", ""))
    rows.append((space.size(files.under(folder.cache)), "the cache, beside all campaigns", "--cache"))
    click.echo(f"{folder.path} takes {units.size(total)}.")
    for size, what, option in rows:
        if size:
            click.echo(printable(f"{units.size(size):>9}  {what:40} {option}".rstrip()))
    click.echo(f"Nothing was deleted. To free some: campaign clean {folder.name} OPTION")

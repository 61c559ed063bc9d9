from __future__ import annotations

import json
from typing import Any

import click

from campaign import api, units
from campaign.commands import options
from campaign.state import ranking
from campaign.state.folder import find
from campaign.state.selection import printable


@click.command("top")
@options.name
@click.option(
    "--count", "-n", type=click.IntRange(1), default=5, help="How many cells of each group to show."
)
@click.option("--json", "as_json", is_flag=True, help="List them as JSON.")
def command(name: str | None, count: int, as_json: bool) -> None:
    """Show the best cells so far, and their folders.

    A cell's score is the mean over its seeds, and over the axes under `average_over`. A cell with a failed,
    pruned or non-finite run is left out.

    \b
    Example:
      campaign top sweep
    """
    store, _ = api.observe(find(name))
    runs = store.campaign.current()
    cells: list[dict[str, Any]] = []
    for group in store.campaign.groups.values():
        metric, goal = ranking.criterion(group)
        best = ranking.ranked(group, [run for run in runs if run.group == group.name])[:count]
        if best and not as_json:
            click.secho(
                printable(f"{group.name}, by {metric} ({'higher' if goal == 'max' else 'lower'} is better)"),
                bold=True,
            )
        for rank, each in enumerate(best, 1):
            folders = [str(store.folder.run_dir(run.id)) for run in each.done]
            cells.append(
                {
                    "group": group.name,
                    "rank": rank,
                    "params": each.point,
                    "metric": metric,
                    "score": each.score,
                }
                | {"n": len(folders), "expected": len(each.runs), "dirs": folders}
            )
            if not as_json:
                seeds = f"{len(folders)} of {units.count(len(each.runs), 'run')}"
                click.echo(
                    printable(f"{rank:3}. {each.score:<11.5g} {units.cell_name(each.point, ' ')}  ({seeds})")
                )
                click.echo(f"     {units.some(folders, 1)}")
    if as_json:
        click.echo(json.dumps({"name": store.campaign.name, "cells": cells}))
    elif not cells:
        click.echo("No cell has a score yet. A group needs `metric` or `select`, and a finished run.")

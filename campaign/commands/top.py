from __future__ import annotations

import json
from typing import Any

import click

from campaign import api, units
from campaign.commands import options
from campaign.state import ranking
from campaign.state.folder import Folder, find
from campaign.state.grouping import by_group
from campaign.state.records import Group
from campaign.state.selection import printable


@click.command("top")
@options.name
@click.option(
    "--count", "-n", type=click.IntRange(1), default=5, help="How many cells of each ranking to show."
)
@click.option("--json", "as_json", is_flag=True, help="List them as JSON.")
def command(name: str | None, count: int, as_json: bool) -> None:
    """Show the best cells so far, and their folders.

    A cell's score is the mean over its seeds, and over the axes under `average_over`. A cell with a failed,
    pruned or non-finite run is left out. With `compare`, each point of the other axes has its own ranking.

    \b
    Example:
      campaign top sweep
    """
    store, _ = api.observe(find(name))
    groups, runs = store.campaign.groups, by_group(store.campaign.current())
    cells: list[dict[str, Any]] = []
    for group in groups.values():
        for where, best in ranking.rankings(groups, group.name, runs[group.name]):
            rows = [_row(store.folder, group, rank, each) for rank, each in enumerate(best[:count], 1)]
            cells += rows
            if not as_json:
                _show(group, where, rows)
    if as_json:
        click.echo(json.dumps({"name": store.campaign.name, "cells": cells}))
    elif not cells:
        click.echo("No cell has a score yet. A group needs `metric` or `select`, and a finished run.")


def _row(folder: Folder, group: Group, rank: int, cell: ranking.Scored) -> dict[str, Any]:
    return {
        "group": group.name,
        "rank": rank,
        "params": cell.point,
        "metric": ranking.criterion(group)[0],
        "score": cell.score,
        "n": len(cell.done),
        "expected": len(cell.runs),
        "dirs": [str(folder.run_dir(run.id)) for run in cell.done],
    }


def _show(group: Group, where: str, rows: list[dict[str, Any]]) -> None:
    metric, goal = ranking.criterion(group)
    better = "higher" if goal == "max" else "lower"
    title = ", ".join(filter(None, [group.name, where, f"by {metric} ({better} is better)"]))
    click.secho(printable(title), bold=True)
    for row in rows:
        name, runs = units.cell_name(row["params"], " "), units.count(row["expected"], "run")
        click.echo(printable(f"{row['rank']:3}. {row['score']:<11.5g} {name}  ({row['n']} of {runs})"))
        click.echo(f"     {units.some(row['dirs'], 1)}")

from __future__ import annotations

from collections import Counter

import click

from campaign import units
from campaign.commands import options
from campaign.state import versions
from campaign.state.folder import find
from campaign.state.ledger import replay
from campaign.state.selection import printable


@click.command("diff")
@options.name
def command(name: str | None) -> None:
    """List the versions of the code, and what differs.

    Each version comes with its git commit and its folder, so that `diff -r` can show the lines.

    \b
    Example:
      campaign diff full
    """
    store = replay(find(name))
    campaign = store.campaign
    results = Counter(run.attempts[-1].code for run in campaign.current() if run.metrics)
    recipes = {recipe.code: recipe for recipe in campaign.recipes.values()}
    sources = [versions.source(store.folder, campaign.sources, version) for version in recipes]
    for earlier, source in zip([None, *sources], sources, strict=False):
        commit = recipes[source.version].commit
        parts = [
            units.count(results[source.version], "result"),
            *([f"commit {commit[:10]}"] if commit else []),
        ]
        click.echo(f"{source.version}  {', '.join(parts)}  {store.folder.code(source.version)}")
        if earlier:
            changes = {
                "changed": versions.differing(earlier, source, source.files),
                "added": sorted(source.files.keys() - earlier.files.keys()),
                "removed": sorted(earlier.files.keys() - source.files.keys()),
            }
            for kind, names in changes.items():
                if names:
                    click.echo(f"  {kind}: {printable(units.some(names, 50))}")

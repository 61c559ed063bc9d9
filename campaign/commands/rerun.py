from __future__ import annotations

import dataclasses
import itertools
import math
import os
import re
import shlex
import sys

import click

from campaign.commands import options
from campaign.commands.lookup import find_run
from campaign.errors import CampaignError, InputError
from campaign.scheduling import ordering, planning
from campaign.slurm import client
from campaign.state import selection
from campaign.state.folder import Folder
from campaign.state.moving import Move
from campaign.state.orders import Order
from campaign.state.records import Attempt, Group, State
from campaign.state.store import Writer
from campaign.terminal import polling

TIMING = re.compile(r"(^|[_.])(ms|seconds|secs?|time|elapsed|duration|runtime)($|[_.])")


def differences(first: Attempt, second: Attempt) -> list[str]:
    """How two results differ. Timings always do, so they are left out."""
    found = []
    if (first.outcome, first.cause) != (second.outcome, second.cause):
        return [f"it ended as {second.cause or second.outcome}, not {first.cause or first.outcome}"]
    for name in sorted(first.metrics.keys() | second.metrics.keys()):
        old, new = first.metrics.get(name), second.metrics.get(name)
        both_nan = old is not None and new is not None and math.isnan(old) and math.isnan(new)
        if old != new and not both_nan and not TIMING.search(name):
            found.append(f"{selection.printable(name)}: {old!r} then, {new!r} now")
    return found


def _folder(original: Folder, run: str) -> Folder:
    """A small campaign inside the original. One whose verdict was never given is taken up again."""
    paths = (original.path / "reruns" / f"{run}.{number}" for number in itertools.count(1))
    folder = Folder(next(path for path in paths if not (path / "verdict.txt").exists()))
    folder.make()
    for link, target in ((folder.path / "code", "../../code"), (folder.cache, "../../.cache")):
        if not link.is_symlink():
            link.symlink_to(target)
    original.cache.mkdir(exist_ok=True)
    return folder


@click.command("rerun")
@click.argument("run", nargs=-1, required=True)
@options.campaign
@options.local
def command(run: tuple[str, ...], name: str | None, local: bool) -> None:
    """Execute a run again, and say whether its result is identical.

    It uses the original's frozen code and site, and changes nothing in the campaign. Exits 1 if the results
    differ. If you stop waiting, the same command picks the rerun up again.

    \b
    Example:
      campaign rerun model=clcrn target=temperature seed=50
    """
    original, record = find_run(name, run)
    if record.state not in (State.SUCCEEDED, State.FAILED):
        raise InputError(f"Run {record.id} is {record.state}, so there is no result to compare with.")
    if record.pruned:
        raise InputError(f"Run {record.id} was pruned, so there is no result to compare with.")
    first = record.attempts[-1]
    recipe = original.campaign.recipes[first.recipe]
    pool = original.campaign.pools[recipe.pool]
    move = Move.of(original.folder, recipe.cwd, recipe.home)
    recipe = dataclasses.replace(recipe, cwd=move.apply(recipe.cwd), root=move.apply(recipe.root))
    recipe.needs = original.folder.needed(record)
    moved = {key: move.apply(record.params[key]) for key in recipe.inputs if key in record.params}
    record = dataclasses.replace(record, params=record.params | moved)
    python = pool.python if os.path.exists(pool.python) else sys.executable
    setup = pool.setup and [f"cd {shlex.quote(recipe.cwd)}", *pool.setup[1:]]
    pool = dataclasses.replace(pool, python=python, setup=setup)
    if local:
        nodes = {key: value for key, value in pool.options.items() if key == "nodes"}
        pool = dataclasses.replace(pool, site=None, options=nodes, setup=[], settings={})
    elif pool.site:
        client.require()
    store = Writer(_folder(original.folder, record.id))
    group = original.campaign.groups.get(record.group) or Group(record.group, "", {})

    def propose(view: object) -> planning.Proposal:
        ended = store.campaign.runs and store.campaign.runs[record.id].state is not State.CANCELLED
        order = Order(start={}) if ended else planning.alone(store.campaign, record, group, recipe, pool)
        return planning.Proposal(
            order, [f"Running {selection.describe(record, group)} again in {store.folder.path}"]
        )

    ordering.start(store, propose, local=pool.site is None)
    again = store.campaign.runs[record.id]
    polling.wait(store, [again], local=pool.site is None)
    if again.state not in (State.SUCCEEDED, State.FAILED):
        raise CampaignError(f"The rerun is {again.state}. See: campaign status {store.folder.path}")
    second = again.attempts[-1]
    changed = differences(first, second)
    lines = [f"Identical: {second.cause or 'every metric but timings is the same, to the last bit'}."]
    if changed:
        facts = {"the data": "data", "the GPU model": "gpu", "the package versions": "packages"}
        causes = [words for words, field in facts.items() if getattr(first, field) != getattr(second, field)]
        lines = [
            "Different:",
            *(f"  {line}" for line in changed),
            *(f"Also changed: {words}." for words in causes),
        ]
    (store.folder.path / "verdict.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    click.echo("\n".join(lines))
    sys.exit(1 if changed else 0)

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import sys
import threading
from typing import TYPE_CHECKING

import click

from campaign.commands import options
from campaign.slurm import client, limits

if TYPE_CHECKING:
    from campaign.scheduling.reconcile import View
    from campaign.state.index import Index
    from campaign.state.records import RunRecord

LISTED_RUNS = 20


def _ask_for_limits() -> None:
    with contextlib.suppress(client.SlurmError):  # it is asked again, where an error can be shown
        limits.tables()


@click.command("submit")
@click.argument("manifest")
@click.option("--dry-run", is_flag=True, help="Show the runs, arrays and sbatch script, and write nothing.")
@click.option("--json", "as_json", is_flag=True, help="With --dry-run, list every run as JSON.")
@options.local
@options.wait
@options.site
@options.sets
@options.only
@options.workers
def command(
    manifest: str,
    dry_run: bool,
    as_json: bool,
    local: bool,
    wait: bool,
    site: str | None,
    sets: tuple[str, ...],
    only: tuple[str, ...],
    workers: int | None,
) -> None:
    """Check a manifest and queue its runs.

    Submitting again is safe: finished, running and queued runs are left alone.

    \b
    Examples:
      campaign submit sweep.yaml --dry-run
      campaign submit sweep.yaml --set seeds=1..10 --only model=small
      campaign submit demo --local
    """
    if as_json and not dry_run:
        raise click.UsageError(
            "--json goes with --dry-run. For a submitted campaign, use: campaign status --json"
        )
    has_slurm = not local and not as_json and bool(shutil.which("sbatch"))
    asking = threading.Thread(target=_ask_for_limits if has_slurm else None, daemon=True)
    asking.start()  # Slurm answers while we load the libraries and read the manifest

    from campaign import files
    from campaign.manifest.request import Prepared, Request
    from campaign.scheduling import ordering, planning
    from campaign.state import selection
    from campaign.state.folder import Folder, home
    from campaign.state.ledger import Ledger

    request = Request(manifest, os.getcwd(), list(sets), site, local)
    prepared = Prepared(request)
    plan = prepared.plan
    selected = {run.id for run in selection.select(plan.runs, only)}
    if not local and not dry_run:
        from campaign.slurm.script import check_folder

        client.require()
        check_folder(home())
    prepared.freeze()
    asking.join()
    tables = None
    with contextlib.suppress(client.SlurmError) if dry_run else contextlib.nullcontext():
        tables = limits.tables() if has_slurm else None
    pools = {name: prepared.pool(name, tables) for name in plan.groups}
    recipes = {
        name: prepared.recipe(name, pools[name], sorted(plan.inputs[name]), plan.groups[name].metric)
        for name in pools
    }

    folder = Folder(home() / prepared.manifest.name)
    ledger = Ledger(folder, read_only=dry_run)
    index = ledger.index
    facts = {"note": prepared.manifest.note, "request": dataclasses.asdict(request), "workers": workers}

    def propose(view: View) -> planning.Proposal:
        served = ordering.served(index, view)
        proposal = planning.submit(index, plan.groups, plan.runs, selected, recipes, pools.values(), served)
        return planning.Proposal(proposal.order, proposal.notes + prepared.notes)

    if dry_run:
        view, notes = ordering.give(index, propose, facts, local)
        runs = [run for run in index.current() if run.id in selected]
        if as_json:
            from campaign.terminal import screen

            click.echo(screen.as_json(folder.name, runs))
        else:
            _preview(index, view, runs, notes, tables)
        return

    folder.make()
    prepared.save_code(folder)
    with files.replacing(home() / ".last") as last:
        last.write_text(folder.name, encoding="utf-8")
    try:
        ordering.start(index, propose, facts, local)
        if not (wait or local):
            click.echo(f"Next: campaign status {folder.name}")
            return
        from campaign.terminal import polling

        sys.exit(0 if polling.wait(index, [index.runs[id] for id in selected], local) else 1)
    finally:
        ledger.save()


def _preview(
    index: Index, view: View, runs: list[RunRecord], notes: list[str], tables: limits.Tables | None
) -> None:
    from campaign import units
    from campaign.scheduling import queue
    from campaign.scheduling.reconcile import View, look
    from campaign.state import selection
    from campaign.state.records import State
    from campaign.terminal import estimate

    click.echo("\n".join(notes))
    for name, group in index.groups.items():
        if members := [run for run in runs if run.group == name]:
            axes = [f"{len(values)} {selection.printable(axis)}" for axis, values in group.grid.items()]
            shape = " x ".join([*axes, units.count(len({run.seed for run in members}), "seed")])
            click.echo(f"  {name}: {units.count(len(members), 'run')} of {shape}")
    click.echo("In this order:")
    for run in runs[:LISTED_RUNS]:
        click.echo(f"  {run.id}  {run.state:9}  {selection.describe(run, index.groups[run.group])}")
    if len(runs) > LISTED_RUNS:
        click.echo(f"  and {len(runs) - LISTED_RUNS:,} more; --json lists them all")
    if left := estimate.remaining(index, index.current()):
        click.echo(left.sentence(0))
    pools = [index.pools[key] for key in index.tally(State.PENDING) if index.pools[key].site]
    if pools and not tables:
        click.echo("Slurm cannot be asked here, so only the site's own limits are applied.")
    known = {
        pool.key: limits.derive(tables or limits.Tables({}, [], [], []), pool.options, pool.settings)
        for pool in pools
    }
    decision = queue.decide(index, (look(index) if tables else view) if pools else View(), known)
    for array in decision.arrays:
        click.echo(f"\nAn array of {units.count(array.workers, 'worker')}: {array.why}.\n")
        click.echo(queue.script(index, array.pool, array.options).text)
    if decision.blocked:
        click.echo(f"No worker could be sent: {decision.blocked}.")
    click.echo("This was a dry run: nothing was written or queued.")

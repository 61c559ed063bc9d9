"""What `submit --dry-run` prints."""

from __future__ import annotations

import math
import shlex

from campaign import units
from campaign.manifest import marks
from campaign.manifest.project import Project
from campaign.manifest.request import Prepared
from campaign.scheduling import decisions, queue
from campaign.scheduling.reconcile import View, look
from campaign.slurm import limits
from campaign.state.campaign import Campaign
from campaign.state.grouping import by_group, place
from campaign.state.records import RunRecord, State
from campaign.state.selection import describe, printable
from campaign.state.store import Reader
from campaign.terminal import estimate

LISTED_RUNS = 20
LISTED_FILES = 12
SOME_PORT = 29500  # a run's own is chosen when it starts


def preview(store: Reader, prepared: Prepared, runs: list[RunRecord], notes: list[str]) -> None:
    """`store` holds the campaign as it would be after the submit."""
    print("\n".join(notes))
    _runs(store.campaign, runs)
    _commands(store, runs)
    if prepared.uses_project:
        _project(prepared.project)
    _arrays(store, prepared.tables)
    print("This was a dry run: nothing was written or queued.")


def _runs(campaign: Campaign, runs: list[RunRecord]) -> None:
    members_of = by_group(runs)
    for name, group in campaign.groups.items():
        if members := members_of[name]:
            axes = [f"{len(values)} {printable(axis)}" for axis, values in group.grid.items()]
            seeds, whole = len({run.seed for run in members}), math.prod(map(len, group.grid.values()))
            trials = group.search["trials"] if group.search else 1
            if len(members) < whole * seeds * trials:
                cells = len({place(run, group.grid) for run in members})
                axes = [units.count(cells, "cell")] if cells < whole else axes
            axes += [units.count(trials, "trial")] if group.search else []
            shape = " x ".join([*axes, units.count(seeds, "seed")])
            print(f"  {name}: {units.count(len(members), 'run')} of {shape}")
    print("In this order:")
    for run in runs[:LISTED_RUNS]:
        print(f"  {run.id}  {run.state:9}  {describe(run, campaign.groups[run.group])}")
    if len(runs) > LISTED_RUNS:
        print(f"  and {len(runs) - LISTED_RUNS:,} more; --json lists them all")
    if left := estimate.remaining(campaign, campaign.current()):
        print(left.sentence(0))


def _commands(store: Reader, runs: list[RunRecord]) -> None:
    """The first run of each group, as it will be started."""
    for run, *_ in by_group(runs).values():
        folder, group = store.folder.run_dir(run.id), store.campaign.groups[run.group]
        print(f"Run {run.id} of {run.group} gets the folder {folder}")
        if command := group.command:
            later = {key: f"<{key}>" for key in (group.search["space"] if group.search else group.inherits)}
            values = marks.values(later | run.params, run.seed, folder, SOME_PORT, store.folder.needed(run))
            print(f"  $ {printable(shlex.join(marks.command_line(command, values)))}")


def _project(project: Project) -> None:
    layout = project.layout
    commit = f"git, at commit {project.git.commit[:10]}" if project.git.commit else "git"
    print(f"Each run works in its own copy of {project.root} ({commit if project.in_git else 'no git'}):")
    inside = [name for name in layout.links if not name.startswith("../")]
    kinds = {
        "frozen as code": layout.code,
        "copied when the run starts": layout.copies,
        "live data, linked": sorted({*(f"{name}/" for name in project.data), *layout.large}),
        "also linked": [name for name in inside if name not in project.data],
        "live, around the project": [name for name in layout.links if name not in inside],
    }
    for kind, names in kinds.items():
        if names:
            shallow_first = sorted(names, key=lambda name: name.rstrip("/").count("/"))
            print(f"  {kind}: {printable(units.some(shallow_first, LISTED_FILES))}")


def _arrays(store: Reader, tables: limits.Tables | None) -> None:
    campaign = store.campaign
    pools = [campaign.pools[key] for key in campaign.tally(State.PENDING) if campaign.pools[key].site]
    if pools and not tables:
        print("Slurm cannot be asked here, so only the site's own limits are applied.")
    known = {pool.key: limits.of(pool, tables or limits.Tables({}, [], [], [])) for pool in pools}
    decision = decisions.decide(campaign, look(campaign) if pools and tables else View(), known)
    for array in decision.arrays:
        print(f"\nAn array of {units.count(array.workers, 'worker')}: {array.why}.\n")
        print(queue.script(store, array.pool, array.options).text)
    for why in dict.fromkeys(decision.refused.values()):
        print(f"A job would not be sent: {why}.")
    if decision.blocked:
        print(f"No worker could be sent: {decision.blocked}.")

"""What `submit --dry-run` prints."""

from __future__ import annotations

from campaign import units
from campaign.scheduling import decisions, queue
from campaign.scheduling.reconcile import View, look
from campaign.slurm import limits
from campaign.state.campaign import Campaign
from campaign.state.records import RunRecord, State
from campaign.state.selection import describe, printable
from campaign.state.store import Reader
from campaign.terminal import estimate

LISTED_RUNS = 20


def preview(store: Reader, runs: list[RunRecord], notes: list[str], tables: limits.Tables | None) -> None:
    """`store` holds the campaign as it would be after the submit."""
    print("\n".join(notes))
    _runs(store.campaign, runs)
    _arrays(store, tables)
    print("This was a dry run: nothing was written or queued.")


def _runs(campaign: Campaign, runs: list[RunRecord]) -> None:
    for name, group in campaign.groups.items():
        if members := [run for run in runs if run.group == name]:
            axes = [f"{len(values)} {printable(axis)}" for axis, values in group.grid.items()]
            shape = " x ".join([*axes, units.count(len({run.seed for run in members}), "seed")])
            print(f"  {name}: {units.count(len(members), 'run')} of {shape}")
    print("In this order:")
    for run in runs[:LISTED_RUNS]:
        print(f"  {run.id}  {run.state:9}  {describe(run, campaign.groups[run.group])}")
    if len(runs) > LISTED_RUNS:
        print(f"  and {len(runs) - LISTED_RUNS:,} more; --json lists them all")
    if left := estimate.remaining(campaign, campaign.current()):
        print(left.sentence(0))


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
    if decision.blocked:
        print(f"No worker could be sent: {decision.blocked}.")

"""Which workers the queue lacks, and which it does not need. Pure functions."""

from __future__ import annotations

from dataclasses import dataclass, field

from campaign.scheduling import sizing
from campaign.scheduling.reconcile import View, is_gone
from campaign.scheduling.sizing import Room, Size
from campaign.slurm.client import Row
from campaign.slurm.limits import Limits
from campaign.state.campaign import Campaign
from campaign.state.records import FOLLOW_UP, JobState, Pool, State

FRUITLESS_ROUNDS = 3  # workers are sent this often without one attempt coming of it
FRUITLESS = "workers keep ending before they start a run"


@dataclass
class Array:
    """Workers of one pool that should be sent together."""

    pool: Pool
    workers: int
    why: str  # this many
    sent: list[str] = field(default_factory=list)  # the ids that Slurm gave them

    @property
    def options(self) -> dict[str, str]:
        return self.pool.options | {"array": f"0-{self.workers - 1}"}


@dataclass
class Decision:
    """What to send, and what stands in the way."""

    arrays: list[Array] = field(default_factory=list)
    blocked: str = ""  # why some runs are left with no worker at all
    hopeless: bool = False  # whether waiting would not help them
    refused: dict[str, str] = field(default_factory=dict)  # Slurm's words, by pool


def serving(campaign: Campaign, row: Row) -> bool:
    """Whether a live job will still take runs, now or when it starts."""
    if row.stuck:
        return False
    lives = [
        each
        for each in campaign.workers.values()
        # Ids are reused, so the time of submission must agree too.
        if (each.job, each.restarts) == (row.id, row.restarts) and each.born in ("", str(row.submitted))
    ]
    if row.state is JobState.COMPLETING:
        return row.restarts > 0 and not lives  # it is being requeued
    return row.waiting or not any(worker.reason for worker in lives)


def served(campaign: Campaign, view: View) -> set[str]:
    """The pools that have a worker, running or queued."""
    local = [each for each in campaign.workers.values() if not each.job and not each.reason]
    queued = {pool for pool, rows in view.own.items() if any(serving(campaign, row) for row in rows)}
    if queued:  # a pool that has had no job yet is waiting for a slot that these will free
        had_jobs = {job.pool for job in campaign.jobs.values()}
        queued |= {key for key, pool in campaign.pools.items() if pool.site and key not in had_jobs}
    return queued | {worker.pool for worker in local if not is_gone(worker, None)}


def _is_fruitless(campaign: Campaign, pool: str) -> bool:
    attempts = campaign.attempt_count()
    return len({job.sent for job in campaign.sent(pool) if job.seen == attempts}) >= FRUITLESS_ROUNDS


def refusals(campaign: Campaign, pool: str) -> list[str]:
    """Why jobs of a pool were withdrawn that Slurm had accepted and would never have started."""
    return [job.detail for job in campaign.sent(pool, JobState.DISMISSED) if job.detail]


def _wanted(campaign: Campaign, pool: Pool, runs: int, limits: Limits) -> Size:
    if cancelled := campaign.sent(pool.key, JobState.CANCELLED):  # by the user, so it is not replaced
        return Size(int(len(campaign.sent(pool.key)) > len(cancelled)), "the others were cancelled")
    return sizing.useful(runs, pool.per_gpu * pool.per_process, pool.options, limits, campaign.facts.workers)


def _throttle(campaign: Campaign, sizes: dict[str, Size], have: dict[str, int]) -> None:
    """Apply the %N of a header's --array. It holds for all workers of that site, in however many arrays."""
    pools = campaign.pools
    for site, most in {pools[key].site: pools[key].settings.get("at-once") for key in sizes}.items():
        if most:
            alike = [key for key in pools if pools[key].site == site]
            wanted = {key: sizes[key].workers for key in alike if key in sizes}
            more = sizing.share(wanted, have, int(most) - sum(have[key] for key in alike))
            for key in wanted:
                if have[key] + more[key] < wanted[key]:
                    sizes[key] = Size(have[key] + more[key], f"the site's --array allows {most} at once")


def _tightest_room(view: View, limits: list[Limits]) -> Room | None:
    own = {row.id for row in view.own_rows()}
    rooms = (sizing.room(each, (view.rows or {}).values(), own) for each in limits)
    return min(filter(None, rooms), key=lambda room: room.free, default=None)


def decide(campaign: Campaign, view: View, limits: dict[str, Limits]) -> Decision:
    """The arrays that are missing, for the pools whose limits are given."""
    pending, running = campaign.tally(State.PENDING), campaign.tally(State.RUNNING)
    have = {key: sum(serving(campaign, row) for row in view.own.get(key, [])) for key in campaign.pools}
    decision, sizes = Decision(), {}
    for key, pool in campaign.pools.items():
        if not pending[key] or key not in limits:
            continue
        if limits[key].never:
            decision.refused[key] = f"it would never start: {limits[key].never}"
        elif refused := refusals(campaign, key):
            decision.refused[key] = refused[-1]
        elif not _is_fruitless(campaign, key):
            sizes[key] = _wanted(campaign, pool, pending[key] + running[key], limits[key])
        elif not have[key]:
            decision.blocked, decision.hopeless = FRUITLESS, True
    decision.hopeless |= bool(decision.refused)
    _throttle(campaign, sizes, have)
    wanted = {key: size.workers for key, size in sizes.items()}
    free = sum(wanted.values())
    if room := _tightest_room(view, [limits[key] for key in sizes]):
        for_follow_up = room.free > 1 and not view.has_follow_up
        free = min(free, room.free - for_follow_up, room.workers - sum(have.values()))
    for key, number in sizing.share(wanted, have, free).items():
        why = room.why if room and have[key] + number < wanted[key] else sizes[key].why
        if number:
            decision.arrays.append(Array(campaign.pools[key], number, why))
        elif not any(have.values()) and not free and wanted[key]:
            decision.blocked, decision.hopeless = f"there is no room in the queue: {why}", False
    return decision


def idle(campaign: Campaign, view: View) -> list[Row]:
    """The waiting jobs that would find nothing to do, or will never start."""
    needed = {*campaign.tally(State.PENDING), *([FOLLOW_UP] if campaign.has_work() else [])}
    rows = [(pool, row) for pool, rows in view.own.items() for row in rows]
    return [row for pool, row in rows if row.stuck or (row.waiting and pool not in needed)]

"""How many workers to ask for, and why. Pure functions."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from campaign import units
from campaign.slurm import resources
from campaign.slurm.client import Row
from campaign.slurm.limits import Limits

MOST_WORKERS = 100  # where nobody states a limit: enough to fill a cluster, few enough to be polite
RESERVED = 2  # queue slots: the follow-up job, and the successor that it or a worker sends


@dataclass(frozen=True)
class Size:
    """A number of workers, and the reason for it."""

    workers: int
    why: str


def useful(runs: int, per_worker: int, options: dict[str, str], limits: Limits, most: int | None) -> Size:
    """The workers that some runs can keep busy."""
    sizes = [Size(math.ceil(runs / per_worker), f"enough for {units.count(runs, 'run')}")]
    if most:
        return min(*sizes, Size(most, "as --workers asks"), key=lambda size: size.workers)
    if not limits.submitted:
        sizes.append(Size(MOST_WORKERS, "the most without --workers"))
    nodes = resources.node_count(options)
    for limit, each, noun in (
        (limits.running, 1, "running job"),
        (limits.gpus, nodes * resources.whole_gpus(options), "GPU"),
        (limits.cpus, nodes * resources.cpu_count(options), "core"),
    ):
        if limit and each:
            # The spare half waits in the queue, and starts the moment that a running worker ends.
            at_once = max(1, limit.value // each)
            allows = f"{limit.source} allows {units.count(limit.value, noun)}"
            sizes.append(Size(2 * at_once, f"{allows}, so {at_once} can run while as many wait"))
    return min(sizes, key=lambda size: size.workers)


@dataclass(frozen=True)
class Room:
    """What a cap on queued jobs leaves for a campaign."""

    free: int  # queue slots now
    workers: int  # that the campaign may have in all
    why: str


def room(limits: Limits, rows: Iterable[Row], own: set[str]) -> Room | None:
    """What the tightest cap on submitted jobs leaves, if there is one."""
    live = [row for row in rows if row.live]
    rooms = []
    for cap in limits.submitted:
        counted = [row for row in live if cap.counts(row)]
        others = sum(row.id not in own for row in counted)
        why = f"{cap.source} allows {units.count(cap.value, 'queued job')}"
        why += f", your other jobs hold {others}" if others else ""
        why += f", and {RESERVED} are kept for carrying on" if cap.value - others > RESERVED else ""
        rooms.append(Room(max(0, cap.value - len(counted)), max(1, cap.value - others - RESERVED), why))
    return min(rooms, key=lambda each: (each.free, each.workers), default=None)


def share(wanted: dict[str, int], have: dict[str, int], slots: int) -> dict[str, int]:
    """Give out slots one at a time, each to the pool with the fewest workers."""
    given = dict.fromkeys(wanted, 0)
    for _ in range(slots):
        short = [pool for pool in wanted if have[pool] + given[pool] < wanted[pool]]
        if not short:
            break
        given[min(short, key=lambda pool: have[pool] + given[pool])] += 1
    return given

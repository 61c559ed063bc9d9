"""Whether the study can run on a network, and what it will have to adapt. Loads no torch."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.stations.climate import POOL, SMALL_POOL, Calendar
from campaign_jobs.stations.network import Floats, Network
from campaign_jobs.stations.protocol import STUDY, Protocol
from campaign_jobs.stations.split import PARTS, Split, split_hours, usable
from campaign_jobs.stations.variables import LABELS, TARGETS


@dataclass(frozen=True)
class Part:
    """One of the three parts of the split."""

    name: str  # training, validation or test
    first: str  # hours, as "2015-01-01 00:00"
    last: str
    hours: int
    windows: int


@dataclass(frozen=True)
class Pools:
    """The sizes of a variable's percentile pools, over the stations that have it."""

    smallest: int
    median: int
    small: float  # the share under 200 values
    empty: float  # the share with none


@dataclass(frozen=True)
class Assessment:
    """What the study can do with a network."""

    problem: str = ""  # why the study cannot run at all; empty if it can
    parts: list[Part] = field(default_factory=list)
    pools: dict[str, Pools] = field(default_factory=dict)
    targets: list[str] = field(default_factory=list)  # the regression targets that can be scored
    labels: list[str] = field(default_factory=list)  # likewise for detection
    notes: list[str] = field(default_factory=list)  # sentences on what the study adapts


def stamp(hour: np.datetime64) -> str:
    return str(hour.astype("datetime64[m]")).replace("T", " ")


def unscorable(values: Floats, split: Split) -> str:
    """The first part in which no window has a value to forecast, or nothing."""
    for part, name in PARTS.items():
        hours: slice = getattr(split, part)
        if np.isnan(values[hours.start + split.protocol.history : hours.stop]).all():
            return name
    return ""


def _pools(sizes: NDArray[np.int64]) -> Pools:
    sizes = sizes[..., sizes.any(axis=(0, 1))]
    return Pools(
        int(sizes.min()),
        int(np.median(sizes)),
        float((sizes < SMALL_POOL).mean()),
        float((sizes == 0).mean()),
    )


def _pool_notes(pools: dict[str, Pools], network: Network, smallest: NDArray[np.int64]) -> list[str]:
    """`smallest` is each station's smallest pool, over the variables that it has."""

    def where(chosen: NDArray[np.bool_]) -> str:
        return "every station" if chosen.all() else network.named(chosen)

    notes = []
    if small := max((pool.small for pool in pools.values()), default=0):
        notes.append(
            f"Up to {small:.1%} of a variable's percentile pools (±{POOL[0]} days, ±{POOL[1]} hour) hold "
            f"under {SMALL_POOL} values, which makes thresholds noisy at {where(smallest < SMALL_POOL)}. "
            f"The smallest holds {smallest.min()}."
        )
    if empty := max((pool.empty for pool in pools.values()), default=0):
        notes.append(
            f"Up to {empty:.1%} are empty, because the training hours do not cover the whole calendar at "
            f"{where(smallest == 0)}. An empty pool takes its station's static threshold, so those labels "
            "follow the seasons."
        )
    return notes


def assess(network: Network, max_missing: float | None = None, protocol: Protocol = STUDY) -> Assessment:
    times = network.times
    parts: list[Part] = []
    try:
        split = split_hours(times, protocol)
        for part, name in PARTS.items():
            hours = times[getattr(split, part)]
            parts.append(Part(name, stamp(hours[0]), stamp(hours[-1]), len(hours), len(split.starts(part))))
        network, notes = usable(network, split, max_missing)
    except InputError as error:
        return Assessment(str(error), parts)

    calendar = Calendar(times, split.train)
    pools, smallest = {}, np.full(len(network.stations), SMALL_POOL)
    for name in dict.fromkeys(TARGETS + LABELS):
        if not (lacking := unscorable(network.values[name], split)):
            sizes = calendar.pool_sizes(network.values[name])
            pools[name] = _pools(sizes)
            np.minimum(smallest, sizes.min(axis=(0, 1)), out=smallest, where=sizes.any(axis=(0, 1)))
        elif lacking != PARTS["train"]:
            notes.append(f"The {lacking} hours hold no {name}, so it is not scored.")
    return Assessment(
        "" if pools else "No variable that the study forecasts has values in all three parts of the split.",
        parts,
        pools,
        [name for name in TARGETS if name in pools],
        [name for name in LABELS if name in pools],
        notes + _pool_notes(pools, network, smallest),
    )

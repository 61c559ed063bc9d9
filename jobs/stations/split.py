"""The cut into training, validation and test hours, and what the training hours allow a study to use."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.stations.network import Network
from campaign_jobs.stations.protocol import STUDY, Protocol

Starts = NDArray[np.int64]

PARTS = {"train": "training", "val": "validation", "test": "test"}  # each with its name in messages
BLOCK_HOURS = 14 * 24  # the report resamples whole blocks, since neighbouring windows share their weather
FEWEST_STATIONS = 4
FEWEST_VALUES = 48  # of one variable at one station in training; fewer give no usable mean and SD


@dataclass(frozen=True)
class Split:
    """Hour indices into a network's values. A window is named by its first input hour, its start."""

    train: slice
    val: slice
    test: slice
    protocol: Protocol = STUDY

    def starts(self, part: str, stride: int = 1) -> Starts:
        """Every `stride`-th window that lies wholly in a part."""
        hours: slice = getattr(self, part)
        return np.arange(hours.start, hours.stop - self.protocol.window + 1, stride)

    def sample(self, part: str, most: int) -> Starts:
        """Up to `most` windows of a part, always the same. Unlike a stride, it favours no hour of the day."""
        return np.sort(np.random.default_rng(0).permutation(self.starts(part))[:most])

    def issued(self, starts: Starts) -> Starts:
        """Each window's last input hour, from which leads count."""
        return starts + self.protocol.history - 1

    def blocks(self, starts: Starts) -> Starts:
        """The number of each window's block of 14 days, counted from the first window."""
        return np.asarray((starts - starts[0]) // BLOCK_HOURS)

    def ahead(self, series: NDArray[Any], starts: Starts) -> NDArray[Any]:
        """[windows, leads, ...]: a series at the hours that each window forecasts."""
        return np.asarray(series[self.issued(starts)[:, None] + np.arange(1, self.protocol.horizon + 1)])


def split_hours(times: NDArray[np.datetime64], protocol: Protocol = STUDY) -> Split:
    """Cut a record into its three parts, at the protocol's dates if it has any."""
    first, second = _given_cuts(times, protocol) if protocol.split else _usual_cuts(times, protocol.window)
    return Split(slice(0, first), slice(first, second), slice(second, len(times)), protocol)


def _given_cuts(times: NDArray[np.datetime64], protocol: Protocol) -> tuple[int, int]:
    days = np.array(protocol.split, dtype="datetime64[D]")
    first, second = times.searchsorted(days).tolist()
    for name, hours in (("training", first), ("validation", second - first), ("test", len(times) - second)):
        if hours < protocol.window:
            raise InputError(
                f"The split at {days[0]} and {days[1]} leaves {hours} {name} hours, and one window takes "
                f"{protocol.window}. The record runs from {times[0]}:00 to {times[-1]}:00."
            )
    return first, second


def _usual_cuts(times: NDArray[np.datetime64], window: int) -> tuple[int, int]:
    """60/20/20 in time order. The cuts move to the nearest year ends where that keeps the shares close."""
    total = len(times)
    if total < 5 * window:
        raise InputError(
            f"The record is {total} hours long. It takes {5 * window} to give validation and test "
            f"one window of {window} hours each."
        )
    first, second = total * 3 // 5, total * 4 // 5
    new_years = np.flatnonzero(times == times.astype("datetime64[Y]"))
    if len(new_years):
        a, b = (int(new_years[np.abs(new_years - cut).argmin()]) for cut in (first, second))
        if a >= 0.49 * total and min(b - a, total - b) >= max(0.1 * total, window):
            return a, b
    return first, second


def usable(network: Network, split: Split, max_missing: float | None = None) -> tuple[Network, list[str]]:
    """The network without what its training hours cannot support, and a sentence on each omission.

    `max_missing` is the share of training values, over the variables that the network has, that a station
    may lack.
    """
    counts = np.array([(~np.isnan(values[split.train])).sum(0) for values in network.values.values()])
    enough = counts >= FEWEST_VALUES  # [variables, stations]
    kept = enough.max(0)
    notes = _note(network, ~kept, f"Left out for having under {FEWEST_VALUES} training values")
    if max_missing is not None and kept.any():
        gappy = kept & (1 - counts[enough.any(1)].mean(0) / split.train.stop > max_missing)
        notes += _note(network, gappy, f"Left out for lacking over {100 * max_missing:g}% of training values")
        kept &= ~gappy
    if kept.sum() < FEWEST_STATIONS:
        raise InputError(
            " ".join([f"The study needs {FEWEST_STATIONS} stations, and {kept.sum()} are usable.", *notes])
        )
    values = {}
    for (name, series), has in zip(network.values.items(), enough, strict=True):
        values[name] = np.where(has, series, np.nan)
        if (has & kept).any():
            notes += _note(network, kept & ~has, f"No {name} to train on, so it is neither read nor scored")
        else:
            notes.append(f"The training hours hold no {name}: it is neither an input nor scored.")
    return replace(network, values=values).keeping(kept), notes


def _note(network: Network, chosen: NDArray[np.bool_], reason: str) -> list[str]:
    return [f"{reason}: {network.named(chosen)}."] if chosen.any() else []

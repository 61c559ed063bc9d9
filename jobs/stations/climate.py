"""What the training hours say about each day and hour of the year: thresholds, labels and means.

A table is [365, 24, stations]. 29 February counts as the 28th. A pool is the training values within some
days and hours of a cell, day and hour wrapping independently.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.metrics import masked_mean, ratio
from campaign_jobs.stations.network import Floats

QUANTILE = 0.95
POOL = (7, 1)  # ± days, ± hours
SMALL_POOL = 200
WET = 0.1  # mm
FEWEST_WET = 30
FEWEST_WET_OVERALL = 20
_SEASON_OF_DAY = np.repeat([0, 1, 2, 3, 0], [59, 92, 92, 91, 31])  # DJF, MAM, JJA, SON, and December

Labels = NDArray[np.int8]  # 1, 0, and -1 where the value is missing


def cells(times: NDArray[np.datetime64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each hour's place in a table: its day of the year, and its hour of the day."""
    years = times.astype("datetime64[Y]")
    day, hour = np.divmod((times - years).astype(np.int64), 24)
    leap = ((years + 1).astype("datetime64[D]") - years).astype(np.int64) == 366
    return day - (leap & (day >= 59)), hour


class Calendar:
    """A record's hours as cells of the year. `train` is the only part that any table reads."""

    def __init__(self, times: NDArray[np.datetime64], train: slice) -> None:
        self.day, self.hour = cells(times)
        self.train = train
        # Each training hour takes the next free slot of its cell.
        cell = (self.day * 24 + self.hour)[train]
        order = np.argsort(cell, kind="stable")
        self._slot = np.empty_like(cell)
        self._slot[order] = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])

    def cube(self, values: Floats) -> Floats:
        """The training part of [hours, ...] as [365, 24, ..., slots], padded with NaN."""
        cube = np.full((365, 24, *values.shape[1:], self._slot.max() + 1), np.nan)
        cube[self.day[self.train], self.hour[self.train], ..., self._slot] = values[self.train]
        return cube

    def along(self, table: NDArray[Any]) -> NDArray[Any]:
        """A table's entries for every hour of the record."""
        return np.asarray(table[self.day, self.hour])

    def pool_sizes(self, values: Floats, pool: tuple[int, int] = POOL) -> NDArray[np.int64]:
        return _pooled((~np.isnan(self.cube(values))).sum(-1), pool)

    def pool_means(self, values: Floats, pool: tuple[int, int] = POOL) -> Floats:
        """NaN where a pool is empty."""
        sums = _pooled(np.nansum(self.cube(values), axis=-1), pool)
        return np.asarray(ratio(sums, self.pool_sizes(values, pool)))

    def station_means(self, values: Floats) -> Floats:
        return np.asarray(masked_mean(values[self.train], ~np.isnan(values[self.train]), axis=0))


def _pooled(table: NDArray[Any], pool: tuple[int, int]) -> NDArray[Any]:
    for axis, reach in enumerate(pool):
        table = np.sum([np.roll(table, shift, axis) for shift in range(-reach, reach + 1)], axis=0)
    return table


def _quantile(pools: Floats) -> Floats:
    """np.nanquantile along the last axis, bit for bit, without its Python loop over the rows."""
    ordered = np.sort(pools, axis=-1)
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=-1, keepdims=True) - 1, 0)
    position = last * QUANTILE
    below = position.astype(np.int64)
    low, high = (np.take_along_axis(ordered, index, -1) for index in (below, np.minimum(below + 1, last)))
    share = position - below
    return np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))[..., 0]


def _pool_quantiles(cube: Floats, pool: tuple[int, int], wanted: NDArray[np.bool_]) -> Floats:
    """For one station's cube, the quantiles of the wanted cells of a [365, 24] mask."""
    day, hour = np.nonzero(wanted)
    days, hours = (np.arange(-reach, reach + 1) for reach in pool)
    by_hour = cube[:, (np.arange(24)[:, None] + hours) % 24].reshape(365, 24, -1)
    pools = by_hour[(day[:, None] + days) % 365, hour[:, None]]
    return _quantile(pools.reshape(len(day), len(days) * by_hour.shape[-1]))


def static_thresholds(calendar: Calendar, values: Floats) -> Floats:
    """Each station's training percentile."""
    return _quantile(values[calendar.train].T)


def relative_thresholds(calendar: Calendar, values: Floats) -> Floats:
    """The table of pool percentiles. Where a short record leaves a pool empty, the static one stands in."""
    filled = calendar.pool_sizes(values) > 0
    table = np.tile(static_thresholds(calendar, values), (365, 24, 1))
    for station in range(values.shape[1]):
        wanted = filled[..., station]
        table[wanted, station] = _pool_quantiles(calendar.cube(values[:, station]), POOL, wanted)
    return table


def _wet(rain: Floats) -> Floats:
    return np.where(rain >= WET, rain, np.nan)


def static_rain_thresholds(calendar: Calendar, rain: Floats) -> Floats:
    wet = _wet(rain)
    enough = (~np.isnan(wet[calendar.train])).sum(0) >= FEWEST_WET_OVERALL
    return np.where(enough, static_thresholds(calendar, wet), WET)


def relative_rain_thresholds(calendar: Calendar, rain: Floats) -> Floats:
    """Percentiles of wet hours, from the narrowest pool that holds enough: each step overrides the last."""
    wet = _wet(rain)
    table = np.tile(static_rain_thresholds(calendar, rain), (365, 24, 1))
    narrow, wide = (calendar.pool_sizes(wet, pool) >= FEWEST_WET for pool in (POOL, (15, 1)))
    month = (np.arange(365)[:, None] + np.arange(-15, 16)) % 365
    for station in range(rain.shape[1]):
        cube = calendar.cube(wet[:, station])
        wider: list[tuple[Any, Floats]] = [
            (season == _SEASON_OF_DAY, cube[season == _SEASON_OF_DAY]) for season in range(4)
        ]
        wider += [(day, cube[month[day]]) for day in np.flatnonzero(~wide[..., station].all(1))]
        for days, pool in wider:
            if len(values := pool[~np.isnan(pool)]) >= FEWEST_WET:
                table[days, :, station] = _quantile(values)
        for reach, wanted in (((15, 1), (wide & ~narrow)[..., station]), (POOL, narrow[..., station])):
            table[wanted, station] = _pool_quantiles(cube, reach, wanted)
    return table


def thresholds(calendar: Calendar, variable: str, values: Floats) -> tuple[Floats, Floats]:
    """A variable's static thresholds [stations] and its relative ones [365, 24, stations]."""
    if variable == "precipitation":
        return static_rain_thresholds(calendar, values), relative_rain_thresholds(calendar, values)
    return static_thresholds(calendar, values), relative_thresholds(calendar, values)


def label(values: Floats, limits: Floats) -> Labels:
    return np.where(np.isnan(values), np.int8(-1), values > limits)


def as_floats(labels: Labels) -> Floats:
    return np.where(labels < 0, np.nan, labels)


def calendar_classifier(calendar: Calendar, labels: Labels) -> Floats:
    """The table of each pool's label frequency. A frequency of 0, or of no values, is the station's rate."""
    values = as_floats(labels)
    frequency = calendar.pool_means(values)
    return np.where(frequency > 0, frequency, calendar.station_means(values))

"""What every batch goes through: times to UTC, and the checks of its values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import tzinfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.stations.data.batch import Batch, Place
from campaign_jobs.stations.data.options import Options
from campaign_jobs.stations.data.units import LIMITS, doubt, doubt_message
from campaign_jobs.stations.variables import UNITS
from campaign_jobs.tables.columns import Floats
from campaign_jobs.tables.times import NO_OFFSET, Minutes, stamp


@dataclass
class Piece:
    """One station's rows of one sheet, in UTC and in the data set's units."""

    sheet: str
    place: Place
    published: bool
    rows: NDArray[np.int32]
    times: Minutes
    values: dict[str, Floats]


@dataclass
class Notes:
    """What the user should know, each thing once."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)

    def add(self, sentence: str) -> None:
        self.counts[sentence] += 0

    def count(self, what: str, number: int, first: str) -> None:
        self.counts[what] += number
        self.firsts.setdefault(what, first)

    def sentences(self) -> list[str]:
        return [
            f"{what}: {number:,}. The first is in {self.firsts[what]}." if number else what
            for what, number in self.counts.items()
        ]


def pieces(batch: Batch, options: Options, notes: Notes) -> Iterator[Piece]:
    # NumPy sorts narrow integers in linear time.
    order = np.argsort(batch.stations.astype(np.min_scalar_type(len(batch.places))), kind="stable")
    ends = np.bincount(batch.stations, minlength=len(batch.places)).cumsum()
    for place, rows in zip(batch.places, np.split(order, ends), strict=False):
        offsets = np.broadcast_to(batch.offsets, len(order))[rows]
        times, kept = batch.times[rows], np.ones(len(rows), bool)
        if (local := offsets == NO_OFFSET).any():
            if options.timezone:
                where = (batch.sheet, batch.rows[rows[local]])
                times[local], kept[local] = _to_utc(times[local], options.timezone, *where, notes)
            else:
                notes.add("Times that state no zone were taken as UTC. --timezone changes that.")
        times -= np.where(local, 0, offsets)
        if options.years:
            first, last = (
                np.datetime64(str(year), "m").astype(np.int64)
                for year in (options.years[0], options.years[-1] + 1)
            )
            kept &= (times >= first) & (times < last)
        if kept.any():
            rows = rows[kept]
            piece = Piece(batch.sheet, place, bool(batch.credit), batch.rows[rows], times[kept], {})
            for name, values in batch.values.items():
                piece.values[name] = _possible(values[rows], name, piece, options, notes)
            yield piece


def _to_utc(
    times: Minutes, zone: tzinfo, sheet: str, rows: NDArray[np.int32], notes: Notes
) -> tuple[Minutes, NDArray[np.bool_]]:
    """The times in UTC, and which are certain. Only its order tells the two passes of autumn's hour apart."""
    index = pd.DatetimeIndex(times.astype("datetime64[m]").astype("datetime64[s]"))
    early, late = (
        index.tz_localize(zone, ambiguous=np.full(len(index), summer), nonexistent="NaT").tz_convert(None)
        for summer in (True, False)
    )
    if (skipped := early.isna()).any():
        at = skipped.argmax()
        raise InputError(
            f"{sheet}, row {rows[at]}: the clocks in {zone} skipped {stamp(times[at])}. If the file keeps "
            "standard time all year, give --timezone an offset, such as +01:00."
        )
    first, second = np.sort(
        [side.to_numpy("datetime64[m]").astype(np.int64) for side in (early, late)], axis=0
    )
    unsure = first != second
    for day in np.unique(times[unsure] // (24 * 60)):
        both = np.flatnonzero(unsure & (times // (24 * 60) == day))
        turns = np.flatnonzero(np.diff(times[both]) <= 0)
        around = times[max(both[0] - 1, 0) : both[-1] + 2]
        if len(turns) == 1 and len(around) <= len(both) + 2 and around[0] < around[-1]:
            first[both[turns[0] + 1 :]] = second[both[turns[0] + 1 :]]
            unsure[both] = False
    if unsure.any():
        what = f"Rows left out because the clocks in {zone} pass their time twice"
        notes.count(what, int(unsure.sum()), f"{sheet}, row {rows[unsure.argmax()]}")
    return first, ~unsure


def _possible(values: Floats, name: str, piece: Piece, options: Options, notes: Notes) -> Floats:
    """Stop at a wrong unit. Otherwise leave out the readings that no weather gives."""
    low, high = LIMITS[name]
    if not piece.published and name not in options.units and (found := doubt(values, name)):
        at, likely = found
        message = doubt_message(name, values[at], piece.place.id, likely)
        raise InputError(f"{piece.sheet}, row {piece.rows[at]}: {message}")
    if (impossible := (values < low) | (values > high)).any():
        at = int(impossible.argmax())
        what = f"Values of {name} left out as impossible (not {low} to {high} {UNITS[name]})"
        notes.count(what, int(impossible.sum()), f"{piece.sheet}, row {piece.rows[at]} ({values[at]:g})")
        values[impossible] = np.nan
    if name == "wind_direction":
        values[values == 360] = 0
    return values

"""One station's pieces as one value an hour."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.stations.data.cleaning import Notes, Piece
from campaign_jobs.stations.data.options import Options
from campaign_jobs.tables.columns import Floats
from campaign_jobs.tables.times import Minutes, stamp


class _Reports:
    """A variable's values from all pieces, in time order, each able to name its row."""

    def __init__(self, pieces: list[Piece], name: str) -> None:
        self.pieces = [piece for piece in pieces if name in piece.values]
        self.times: Minutes = np.concatenate([np.empty(0, np.int64), *(piece.times for piece in self.pieces)])
        self.values: Floats = np.concatenate([np.empty(0), *(piece.values[name] for piece in self.pieces)])
        self.origins = np.arange(len(self.times))
        self.keep(~np.isnan(self.values))
        if (np.diff(self.times) < 0).any():
            self.keep(np.argsort(self.times, kind="stable"))

    def keep(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> None:
        self.times, self.values, self.origins = self.times[chosen], self.values[chosen], self.origins[chosen]

    def where(self, at: int | np.intp) -> str:
        origin = self.origins[at]
        for piece in self.pieces:
            if origin < len(piece.rows):
                break
            origin -= len(piece.rows)
        return f"{piece.sheet}, row {piece.rows[origin]}"


def _firsts(keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)]


def hourly(
    pieces: list[Piece], station: str, name: str, options: Options, notes: Notes
) -> tuple[NDArray[np.int64], Floats]:
    """The hours since 1970 that have a value, and those values."""
    reports = _Reports(pieces, name)
    if not (new := _firsts(reports.times)).all():
        # The slack is for the same reading rounded to float32, or converted from another unit.
        clashes = np.flatnonzero(~new[1:] & (np.abs(np.diff(reports.values)) > 1e-3))
        if len(clashes):
            at = clashes[0]
            one, other = reports.values[at : at + 2]
            if not options.drop_conflicts:
                raise InputError(
                    f"{reports.where(at)} and {reports.where(at + 1)} conflict: station {station} has "
                    f"{name} {one:g} and {other:g} at {stamp(reports.times[at])}. "
                    "Correct one, or give --drop-conflicts to leave such values out. If this is the hour "
                    "that local time repeats each autumn, give --timezone."
                )
            notes.count(
                "Values left out because duplicates conflict",
                len(np.unique(reports.times[clashes])),
                reports.where(at),
            )
            new &= ~np.isin(reports.times, reports.times[clashes])
        reports.keep(new)
    if not (reports.times % 60).any():
        return reports.times // 60, reports.values

    notes.add(
        "Reports between the hours went to the nearest hour, and precipitation to the hour that it ends."
    )
    if name == "precipitation":
        return _rain(reports, options)
    hours = (reports.times + 30) // 60
    order = np.lexsort((np.abs(reports.times - 60 * hours), hours))
    order = order[_firsts(hours[order])]
    return hours[order], reports.values[order]


def _rain(reports: _Reports, options: Options) -> tuple[NDArray[np.int64], Floats]:
    hours = -(-reports.times // 60)
    starts = np.flatnonzero(_firsts(hours))
    last = reports.values[np.append(starts[1:], len(hours)) - 1]
    total = np.add.reduceat(reports.values, starts).round(6)
    rule = "last" if all(piece.published for piece in reports.pieces) else options.rain
    if not rule and (differs := np.abs(total - last) > 1e-5).any():
        at = starts[differs.argmax()]
        raise InputError(
            f"{reports.where(at)}: the hour to {stamp(60 * hours[at])} has several precipitation reports. "
            "Give --rain sum if each is a new amount, or --rain last if each is a running total."
        )
    return hours[starts], total if rule == "sum" else last

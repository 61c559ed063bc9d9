"""One station's pieces as one value an hour."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.stations.data.cleaning import Piece
from campaign_jobs.stations.data.context import Context
from campaign_jobs.tables.columns import Floats
from campaign_jobs.tables.times import DAY, Minutes, stamp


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
        ends = np.cumsum([len(piece.rows) for piece in self.pieces])
        which = np.searchsorted(ends, self.origins[at], "right")
        return f"{self.pieces[which].sheet}, row {self.pieces[which].rows[self.origins[at] - ends[which]]}"


def _firsts(keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)]


def hourly(
    pieces: list[Piece], station: str, name: str, context: Context
) -> tuple[NDArray[np.int64], Floats]:
    """The hours since 1970 that have a value, and those values."""
    reports = _Reports(pieces, name)
    if not (new := _firsts(reports.times)).all():
        # The slack is for the same reading rounded to float32, or converted from another unit.
        clashes = np.flatnonzero(~new[1:] & (np.abs(np.diff(reports.values)) > 1e-3))
        if len(clashes):
            at = clashes[0]
            one, other = reports.values[at : at + 2]
            if not context.drop_conflicts:
                raise InputError(
                    f"{reports.where(at)} and {reports.where(at + 1)} conflict: station {station} has "
                    f"{name} {one:g} and {other:g} at {stamp(reports.times[at])}. "
                    "Correct one, or give --drop-conflicts to leave such values out. If this is the hour "
                    "that local time repeats each autumn, give --timezone."
                )
            what = f"Values of {name} left out because duplicates conflict"
            context.note(what, len(np.unique(reports.times[clashes])), station, reports.where(at))
            new &= ~np.isin(reports.times, reports.times[clashes])
        reports.keep(new)
    if not (reports.times % 60).any():
        return reports.times // 60, reports.values

    context.note("Reports between the hours went to the nearest hour, and rain to the hour that it ends.")
    if name == "precipitation":
        return _rain(reports, context)
    hours = (reports.times + 30) // 60
    order = np.lexsort((np.abs(reports.times - 60 * hours), hours))
    order = order[_firsts(hours[order])]
    return hours[order], reports.values[order]


def _rain(reports: _Reports, context: Context) -> tuple[NDArray[np.int64], Floats]:
    hours = -(-reports.times // 60)
    starts = np.flatnonzero(_firsts(hours))
    total = np.add.reduceat(reports.values, starts).round(6)
    # A running total restarts after the routine report, so later reports belong to the next hour's.
    late = _after_routine(reports.times)
    running = np.maximum.reduceat(np.where(late & ~_firsts(hours), 0, reports.values), starts)
    rules = {piece.layout.rain or context.rain for piece in reports.pieces}
    rule = rules.pop() if len(rules) == 1 else context.rain
    if not rule and (differs := np.abs(total - running) > 1e-5).any():
        at = starts[differs.argmax()]
        raise InputError(
            f"{reports.where(at)}: the hour to {stamp(60 * hours[at])} has several precipitation reports. "
            "Give --rain sum if each is a new amount, or --rain last if each is the hour's total so far."
        )
    return hours[starts], total if rule == "sum" else running


def _after_routine(times: Minutes) -> NDArray[np.bool_]:
    """The reports that come later in the hour than the last minute at which the station reports as a rule."""
    minutes, months = (times - 1) % 60, (times - times[0]) // (30 * DAY)  # the rule can change over the years
    counts = np.bincount(60 * months + minutes, minlength=60 * (months[-1] + 1)).reshape(-1, 60)
    routine = 59 - (2 * counts >= counts.max(1, keepdims=True))[:, ::-1].argmax(1)
    late: NDArray[np.bool_] = minutes > routine[months]
    return late

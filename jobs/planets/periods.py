"""Which steps train, validate and test. Each period becomes a graph of its own."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from campaign import InputError
from campaign_jobs.planets.archive import TOLERANCE, Archive, Array
from campaign_jobs.planets.layout import Layout


@dataclass
class Period:
    """A year, or a share of the record, as stretches of consecutive slices."""

    name: str
    starts: list[int]  # the first step of each stretch without a gap
    lengths: list[int]  # the slices in each stretch
    train: int = 0  # how many of the first slices train; in the first period the rest validate

    @property
    def slices(self) -> int:
        return sum(self.lengths)

    def stretches(self) -> list[range]:
        """The slices of each stretch."""
        return [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(self.lengths)])]

    def reach(self) -> Array:
        """For each slice, the end of its stretch or of training. Its targets must lie before that."""
        reach = np.repeat(np.cumsum(self.lengths, dtype=int), self.lengths)
        reach[: self.train] = np.minimum(reach[: self.train], self.train)  # no training target in validation
        return reach


def _gaps(archive: Archive) -> Array:
    """The steps that a gap follows."""
    return np.flatnonzero(np.diff(archive.time) > archive.step * (1 + TOLERANCE))


def _period(name: str, steps: Array, archive: Archive, window: int) -> Period:
    breaks = np.flatnonzero((np.diff(steps) > 1) | np.isin(steps[:-1], _gaps(archive))) + 1
    whole = [part for part in np.split(steps, breaks) if len(part) >= window]
    return Period(name, [int(part[0]) for part in whole], [len(part) // window for part in whole])


def _by_year(archive: Archive, layout: Layout) -> dict[str, Array]:
    years = archive.series("year")
    steps = {}
    for year in [layout.train_year, *layout.test_years]:
        chosen = np.flatnonzero(years == year)
        if not len(chosen):
            raise InputError(
                f"The data holds no step with {layout.year} = {year}, only "
                f"{', '.join(f'{found:g}' for found in np.unique(years))}. Add its files, change "
                "`train_year` and `test_years`, or set `year: null` to split what there is by time."
            )
        if year == layout.train_year and layout.start_ls is not None:
            season = archive.series("season")[chosen]
            # Rounding can leave a year's first step just under 360°.
            chosen = chosen[np.logical_or.accumulate((season >= layout.start_ls) & (season < 359))]
        steps[f"{layout.year}{year}"] = chosen
    return steps


def _by_fraction(archive: Archive, layout: Layout) -> dict[str, Array]:
    steps = np.arange(len(archive.time))
    cut = _leading(len(steps) // layout.window, layout.test_fraction) * layout.window
    return {"train": steps[:cut], "test": steps[cut:]}


def _leading(slices: int, held_out: float) -> int:
    """How many slices come before the last share `held_out`."""
    return int(slices * (1 - held_out) + 1e-9)


def _refuse_gaps(archive: Archive, used: Array, layout: Layout) -> None:
    gaps = _gaps(archive)
    gaps = gaps[np.isin(gaps, used) | np.isin(gaps + 1, used)]
    if layout.year:  # a year that is not used need not be there
        years = archive.series("year")
        gaps = gaps[years[gaps + 1] - years[gaps] <= 1]
    if len(gaps):
        at = int(gaps[0])
        missing = round((archive.time[at + 1] - archive.time[at]) / archive.step) - 1
        others = f" It is the first of {len(gaps)} gaps." if len(gaps) > 1 else ""
        raise InputError(
            f"There is a gap in time: about {max(missing, 1)} steps are missing between {archive.place(at)} "
            f"and {archive.place(at + 1)}.{others} Add the missing data, or set `allow_gaps: true` to use "
            "the stretches on both sides, with no window, target or edge across the gap."
        )


def _refuse_short(period: Period, part: str, slices: range, layout: Layout) -> None:
    index = np.array(slices, dtype=int)
    if not (index + layout.horizons[-1] < period.reach()[index]).any():
        where = f" in {period.name}" if layout.year else ""
        raise InputError(
            f"The record is too short: {part}{where} gets {len(slices)} slices of {layout.window} steps, and "
            f"horizon {layout.horizons[-1]} needs {layout.horizons[-1] + 1} in a row. Give more data, or "
            "reduce `window` or `horizons`."
        )


def split(archive: Archive, layout: Layout) -> list[Period]:
    """The training period, then the test periods."""
    steps = _by_year(archive, layout) if layout.year else _by_fraction(archive, layout)
    if not layout.allow_gaps:
        _refuse_gaps(archive, np.concatenate(list(steps.values())), layout)
    first, *tests = (_period(name, chosen, archive, layout.window) for name, chosen in steps.items())
    first.train = _leading(first.slices, layout.val_fraction)
    _refuse_short(first, "training", range(first.train), layout)
    _refuse_short(first, "validation", range(first.train, first.slices), layout)
    for period in tests:
        _refuse_short(period, "testing", range(period.slices), layout)
    return [first, *tests]

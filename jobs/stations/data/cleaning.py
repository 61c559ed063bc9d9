"""What every table goes through: a split by station, times to UTC, and the checks of its values."""

from __future__ import annotations

import contextlib
import itertools
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.stations.data.catalogue import described
from campaign_jobs.stations.data.context import Context
from campaign_jobs.stations.data.headings import Headings, Layout
from campaign_jobs.stations.data.places import Place, read_places
from campaign_jobs.stations.data.units import LIMITS, SUSPECT, Claim, read_variables
from campaign_jobs.stations.variables import UNITS
from campaign_jobs.tables.columns import Floats, Mask, Table
from campaign_jobs.tables.times import DAY, NO_OFFSET, Minutes, Offsets, stamp
from campaign_jobs.tables.zones import zone_of


@dataclass
class Piece:
    """One station's rows of one sheet, in UTC and in the data set's units."""

    sheet: str
    place: Place
    layout: Layout
    rows: NDArray[np.int32]
    times: Minutes
    values: dict[str, Floats] = field(default_factory=dict)  # by variable; NaN is missing
    origins: dict[str, str] = field(default_factory=dict)  # each variable's column and unit, in words

    def leave_out(self, name: str, chosen: Mask, why: str, context: Context) -> None:
        if chosen.any():
            value, row = self.values[name][chosen.argmax()], self.rows[chosen.argmax()]
            where = f"{self.sheet}, row {row}" + ("" if np.isnan(value) else f" ({value:g})")
            context.note(f"Values of {name} left out as {why}", int(chosen.sum()), self.place.id, where)
            self.values[name][chosen] = np.nan


def pieces(
    table: Table,
    times: Minutes,
    offsets: Offsets,
    headings: Headings,
    claims: dict[str, Claim],
    context: Context,
) -> list[Piece]:
    sheet, layout = table.first.sheet, headings.layout
    context.progress(sheet)
    if layout.credit:
        context.note(layout.credit)
    places, which = read_places(table)
    if (np.diff(which) < 0).any():  # NumPy sorts narrow integers in linear time
        order = np.argsort(which.astype(np.min_scalar_type(len(places))), kind="stable")
        table, times, offsets = table.taking(order), times[order], offsets[order]
    stations = [slice(*ends) for ends in itertools.pairwise([0, *np.bincount(which).cumsum()])]
    _set_zone(table, times, offsets, stations, context)
    variables = read_variables(table, claims, stations, context)
    flagged = {name: table[name].matches(SUSPECT) for name in variables}
    for name, when, value in (flag for flag in headings.flags if flag[0] in variables):
        # Saving a file again may have turned 5 into 5.0.
        chosen = np.all([table[role].matches(f"({form})([.,]0+)?") for role, form in when.items()], axis=0)
        if value is None:
            flagged[name] |= chosen & ~np.isnan(variables[name][0])
        else:
            variables[name][0][chosen] = value
    running = "report" in table and (layout.rain or context.rain) == "last"
    special = table["report"].matches("(?i)FM-?16.*|SPECI") if running else None

    found = []
    for place, span in zip(places, stations, strict=True):
        utc, kept = times[span] - offsets[span], offsets[span] != NO_OFFSET
        if lost := int((~kept).sum()):
            where = f"{sheet}, row {table.rows[span][kept.argmin()]}"
            context.note("Rows left out because the clocks pass their time twice", lost, place.id, where)
        if context.years:
            kept &= np.isin(utc.astype("M8[m]").astype("M8[Y]").astype(int) + 1970, context.years)
        rows = span if kept.all() else span.start + np.flatnonzero(kept)
        piece = Piece(sheet, described(place, layout.name), layout, table.rows[rows], utc[kept])
        for name, (values, origin) in variables.items():
            series, (low, high) = values[rows], LIMITS[name]
            piece.values[name], piece.origins[name] = series, origin
            piece.leave_out(name, flagged[name][rows], "flagged in the file", context)
            impossible = f"impossible (not {low} to {high} {UNITS[name]})"
            piece.leave_out(name, (series < low) | (series > high), impossible, context)
            if name == "wind_direction":
                series[series == 360] = 0
            if name == "precipitation" and special is not None:
                hours = -(-piece.times // 60)  # a routine report closes the total; a special one counts alone
                series[special[rows] & np.isin(hours, hours[~special[rows] & ~np.isnan(series)])] = np.nan
            if layout.rain == "last":  # an airport can send two reports in one minute
                known = np.flatnonzero(~np.isnan(series))
                series[known[pd.Index(piece.times[known]).duplicated(keep="last")]] = np.nan
        found.append(piece)
    return [piece for piece in found if len(piece.rows)]


def _set_zone(table: Table, times: Minutes, offsets: Offsets, spans: list[slice], context: Context) -> None:
    """Give each row its offset from UTC. NO_OFFSET remains where a local time could be either of two."""
    zones, clock = table.get("zone"), table.get("time") or table.get("year") or table.first
    if (offsets != NO_OFFSET).any():
        context.zones.add("the offset that each time states")
    for code, stated in enumerate(zones.texts.to_pylist() if zones else [""]):
        if not (chosen := (offsets == NO_OFFSET) & (zones.codes == code if zones else True)).any():
            continue
        if zone := zone_of(stated):
            why = "as stated"
        elif context.timezone:
            zone, why = context.timezone, "from --timezone"
            if re.search("(?i)lst|standard", stated):  # it has no summer time
                seasons = (datetime(int(stamp(times[0])[:4]), month, 1) for month in (1, 7))
                zone = timezone(min(zone.utcoffset(season) or timedelta() for season in seasons))
        else:
            zone, why = UTC, "assumed"
            if stated:
                doubt = f"{clock.sheet}: '{clock.name}' is in {stated} time. Give a zone or an offset."
                context.doubts.setdefault(("time", clock.name), (doubt, "--timezone ZONE"))
            else:
                context.note("Times that state no zone were taken as UTC. --timezone changes that.")
        context.zones.add(f"{zone}, {why}")
        if (fixed := zone.utcoffset(None)) is not None:
            offsets[chosen] = fixed // timedelta(minutes=1)
        else:
            for rows in (span.start + np.flatnonzero(chosen[span]) for span in spans):
                offsets[rows] = _offsets(times[rows], zone, clock.sheet, table.rows[rows])


def _offsets(times: Minutes, zone: tzinfo, sheet: str, rows: NDArray[np.int32]) -> Floats:
    """The offsets of one station's local times. Only their order tells autumn's repeated hours apart."""
    local = pd.DatetimeIndex(times.astype("datetime64[m]").astype("datetime64[s]"))
    skipped = local.tz_localize(zone, ambiguous=np.ones(len(local), bool), nonexistent="NaT").isna()
    if skipped.any():
        raise InputError(
            f"{sheet}, row {rows[skipped][0]}: the clocks in {zone} skipped {stamp(times[skipped][0])}. "
            "If the file keeps standard time all year, give --timezone an offset, such as +01:00."
        )
    utc = local.tz_localize(zone, ambiguous="NaT").tz_convert(None).to_numpy(copy=True)
    for day in np.unique(times[np.isnat(utc)] // DAY):
        at = np.flatnonzero(times // DAY == day)
        if times[at[0]] < times[at[-1]] and np.diff(times[at]).min() > -60:
            # It fails if the hour is there only once, with an error whose class differs in pandas 2 and 3.
            with contextlib.suppress(Exception):
                utc[at] = local[at].tz_localize(zone, ambiguous="infer").tz_convert(None)
    return np.nan_to_num((local.to_numpy() - utc) / np.timedelta64(1, "m"), nan=NO_OFFSET)

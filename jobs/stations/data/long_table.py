"""Any table with a row for each station and time, in a publisher's layout or in none."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from textwrap import shorten

import numpy as np

from campaign import InputError
from campaign_jobs.stations.data.cleaning import Piece, pieces
from campaign_jobs.stations.data.context import Context
from campaign_jobs.stations.data.headings import PLAIN, Headings, meanings, read_headings
from campaign_jobs.stations.data.places import EXTRA, PLACE_ROLES, RANGES, Place, read_places
from campaign_jobs.stations.data.surroundings import OTHER_UNITS, facts_above, unit_above, zone_in
from campaign_jobs.stations.data.units import Claim, heading_unit, named_unit, own_unit, remarks, squeezed
from campaign_jobs.stations.variables import VARIABLES
from campaign_jobs.tables.columns import NUMBER, Column, Table
from campaign_jobs.tables.sheets import Sheet, TextSheet
from campaign_jobs.tables.times import DAY, Minutes, read_times

OWN_HEADINGS = (*map(squeezed, VARIABLES), "rain", "winddir")  # the last two as SAWS writes them


class NotWeather(InputError):
    """A sheet holds no hourly observations. It is skipped, unless its file must be read and has no others."""


@dataclass(frozen=True)
class Header:
    """A row of headings, with the rows around it."""

    sheet: Sheet
    names: list[str]
    headings: Headings
    above: list[list[str]]
    below: list[list[str]]  # further rows of headings, such as units
    end: int  # the number of the last row before the data

    def under(self, role: str) -> list[str]:
        return [_cell(cells, self.headings.places[role]) for cells in self.below]

    def dated(self, cells: list[str]) -> bool:
        at = self.headings.places.get("time", self.headings.places.get("year", len(cells)))
        return bool(re.search(r"\d{4}|\d\d?\W\w+\W\d\d", _cell(cells, at)))

    @property
    def body(self) -> list[list[str]]:
        """The first rows of data."""
        return [cells for number, cells in self.sheet.head if number > self.end and sum(map(bool, cells)) > 1]


def _cell(cells: list[str], at: int) -> str:
    return cells[at] if at < len(cells) else ""


def _numeric(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell.replace(",", ".")))


def headers(readings: list[Sheet], context: Context) -> Iterator[Header]:
    """Every row near the top in which a heading has a role, under each separator."""
    for sheet in readings:
        for at, (number, names) in enumerate(sheet.head):
            if not (headings := read_headings(names, context.columns)).places:
                continue
            if headings.layout.encoding and isinstance(sheet, TextSheet) and not context.encoding:
                sheet = TextSheet(sheet.source, sheet.separator, headings.layout.encoding)
            header = Header(sheet, names, headings, [cells for _, cells in sheet.head[:at]], [], number)
            for _, cells in sheet.head[at + 1 : at + 4]:
                if not headings.has_time or header.dated(cells) or any(map(_numeric, cells)):
                    break
                header.below.append(cells)
            yield replace(header, end=number + len(header.below))


def find_header(readings: list[Sheet], earlier: Header | None, context: Context) -> Header:
    """The first row that names a time and a variable, or else the likeliest. Sheets can share `earlier`."""
    others, sheet = [], readings[0]
    for header in headers(readings, context):
        if header.headings.has_time and header.headings.variables:
            return header
        others.append(header)
    if earlier and earlier.headings.variables:
        number, cells = next((row for row in sheet.head if sum(map(bool, row[1])) > 1), (0, []))
        if earlier.dated(cells):
            return replace(earlier, sheet=sheet, end=number - 1)
    if any("\0" in "".join(cells) for _, cells in sheet.head):
        raise NotWeather(f"{sheet.name} is not UTF-8 text or a workbook. If it is text, give --encoding.")
    if not others:
        raise NotWeather(f"{sheet.name}: no row names the columns of a known layout. --column names them.")
    return max(others, key=lambda each: (any(map(each.dated, each.body[:1])), len(each.headings.places)))


def read_station_table(header: Header) -> list[Place]:
    wanted = {role: at for role, at in header.headings.places.items() if role in PLACE_ROLES}
    places = read_places(header.sheet.table((header.end, header.names), wanted))[0]
    # A publisher lists each place that a station has had, the latest last.
    return list({place.id: place for place in places}.values()) if header.headings.layout.certain else places


def read(header: Header, context: Context) -> list[Piece] | list[Place]:
    headings, layout, names = header.headings, header.headings.layout, header.names
    where = f"{header.sheet.name}, row {header.end - len(header.below)}"
    listed = ", ".join(filter(None, names))[:300]
    if headings.lists_stations and not headings.has_time and not headings.variables:
        return read_station_table(header)
    if not headings.has_time:
        raise NotWeather(f"{where}: no column for the time among {listed}. Give --column time=NAME.")
    for role in ("time", *VARIABLES):
        if role in headings.rivals and headings.variables:
            rivals = " and ".join(headings.rivals[role])
            raise InputError(f"{where}: {rivals} could each be {role}. Give --column {role}=NAME.")
    lacking = NotWeather(f"{where}: no column for a variable among {listed}. Give --column VARIABLE=NAME.")
    try:
        table = _table(header)
        times, offsets = read_times(table, context.date_order)
    except InputError as error:
        raise error if headings.variables else lacking from None
    if _is_daily(table, times, layout.certain):
        raise NotWeather(
            f"{where}: this is a daily file, and the study needs hourly values. "
            "Get the hourly product, or give --column hour=NAME if a column holds the time of day."
        )
    if not headings.variables:
        raise lacking
    if not len(times):
        return []
    table = _with_facts(table, header, context)
    if "station" not in table and "name" not in table:
        raise InputError(f"{where}: no station is named. Give --station-per-file or --column station=NAME.")
    unread = [name for at, name in enumerate(names) if name and at not in headings.places.values()]
    if unread and not layout.certain:
        context.note(f"Columns not read: {shorten(', '.join(unread), 300)}. --column gives one a role.")
    context.filled |= {r for r in table if squeezed(table[r].name) == squeezed(context.columns.get(r, ""))}
    if "precipitation" in table and "Tot" in header.under("precipitation"):  # a logger's amount for each row
        headings = replace(headings, layout=replace(layout, rain="sum"))
    return pieces(table, times, offsets, headings, _claims(table, header), context)


def _table(header: Header) -> Table:
    places, ragged = header.headings.places, header.headings.layout.ragged
    unused = {*EXTRA, *(("year", "month", "day") if "time" in places else ())}
    wanted = {role: at for role, at in places.items() if role not in unused}
    if not header.headings.variables:  # some second column, since a row of one cell counts as a remark
        wanted["other"], ragged = len(header.names) - 1, True
    table = header.sheet.table((header.end, header.names), wanted, ragged)
    # Open-Meteo's daily table, with a header of its own, may follow its hourly one.
    time = table.get("time") if ragged and len(table.rows) else None
    if time and (end := time.matches("time").argmax()) and not time.matches(".*:.*")[end:].any():
        table = table.taking(np.arange(end))
    ids, names = table.get("station"), table.get("name")
    keyed = ids and names and squeezed(ids.name) == "id" and len(ids.texts) > 2 * len(names.texts)
    if keyed and not table["name"].matches("").any():
        del table["station"]  # it is a database's key for the row
    return table


def _is_daily(table: Table, times: Minutes, archive: bool) -> bool:
    if not len(times) or np.ptp((times - times[0] + 60) % DAY) > 60:  # summer time moves a day by an hour
        return False
    days = np.unique(times)
    if "hour" in table or (days % DAY).any() or ("time" in table and table["time"].matches(".*:.*").any()):
        # In an archive of hourly reports, a station may send only one a day.
        return len(days) > 2 and np.diff(days).min() >= DAY - 60 and not archive
    return len(days) > 1


def _with_facts(table: Table, header: Header, context: Context) -> Table:
    """The table with a column for each thing that the header, or the rows around it, say of its rows."""
    said, key = facts_above(header.above), table.get("station") or table.get("name")
    ids = key.texts.to_pylist() if key else [""]
    other = "station" in table and said[0].get("station", ids[0]) != ids[0]
    if len(ids) > 1 or len(said) > 1 or other:  # then facts go by id, though one zone may be said of all
        common = {"zone": said[0].get("zone", "")} if len(said) == 1 else {}
        said = [next((facts for facts in said if facts.get("station") == id), common) for id in ids]
    if not key and context.station_per_file:
        said = [said[0] | {"station": "", "name": header.sheet.label}]
    about = [c for role in ("time", "hour") if role in table for c in (table[role].name, *header.under(role))]
    layout = header.headings.layout
    zone = layout.zone if layout.certain else next(filter(None, map(zone_in, about)), "")
    if zone.lower() in ("", "local"):  # then a column, or the rows above, may say which
        said = [facts | {"zone": facts.get("zone") or zone or layout.zone} for facts in said]
    else:
        table.pop("zone", None)
        said = [facts | {"zone": zone} for facts in said]
    which = key.codes if key else np.zeros(len(table.rows), int)
    for role in ("station", "name", *RANGES, "zone"):
        if role not in table and any(cells := [facts.get(role, "") for facts in said]):
            table[role] = Column.of(header.sheet.name, role, cells, table.rows, which)
    return table.with_marks(header.sheet.mark) if header.above else table


def _is_ours(header: Header) -> bool:
    """Whether a table is wholly in our own headings. Only row numbers and columns of text may be added."""
    weather, body = {header.headings.places[name] for name in header.headings.variables}, header.body
    for at, name in enumerate(header.names):
        text = body and "unit" not in name.lower() and not any(_numeric(_cell(row, at)) for row in body)
        harmless = text or meanings(name) or re.fullmatch(r"|unnamed0|index(level0)?", squeezed(name))
        if not (squeezed(name) in OWN_HEADINGS if at in weather else harmless):
            return False
    return header.headings.layout is PLAIN and not OTHER_UNITS.search(" ".join(map(" ".join, header.above)))


def _claims(table: Table, header: Header) -> dict[str, Claim]:
    layout, implied, claims = header.headings.layout, header.headings.units, {}
    pressure = table.get("pressure")
    systems = [u for form, u in layout.units_by_pressure.items() if pressure and pressure.matches(form).any()]
    if len(systems) == 1:
        implied = implied | systems[0]
    for name in header.headings.variables:
        heading, at = table[name].name, header.headings.places[name]
        cells = [*header.under(name), *(cell for row in header.above[-1:] for cell in row[at : at + 1])]
        units = [heading_unit(name, heading), *(named_unit(name, cell) for cell in cells)]
        stated = next(filter(None, units), None) or unit_above(header.above, name, heading)
        certain = layout.certain and name in implied
        remark = "".join(remarks(f"{heading} ({''.join(header.under(name)[:1])})"))
        claims[name] = Claim(None if certain else stated, implied.get(name), certain=certain, remark=remark)
    # A table that speaks of units at all was not made to our defaults.
    if not any(claim.stated or claim.remark for claim in claims.values()) and _is_ours(header):
        return {name: Claim(implied=own_unit(name), ours=True) for name in claims}
    return claims

"""Any table with a row for each station and time. SAWS's long layouts are such tables."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.stations.data.batch import EXTRA, RANGES, Batch, Place, read_places, squeezed
from campaign_jobs.stations.data.headings import Headings, read_headings
from campaign_jobs.stations.data.options import Options
from campaign_jobs.stations.data.units import SCALES, named_unit, read_stated
from campaign_jobs.stations.variables import VARIABLES
from campaign_jobs.tables.columns import Column, Table
from campaign_jobs.tables.sheets import Row, Sheet
from campaign_jobs.tables.times import DAY, NO_OFFSET, Minutes, read_times

_ZONES = {"utc": 0, "gmt": 0, "z": 0, "sast": 120}
_OTHER_ZONE = r"local(time)?|[a-z]{1,3}t|(utc|gmt)\d+"


def _lacking(headings: Headings, options: Options) -> list[str]:
    needs = {
        "time": headings.has_time,
        "station": headings.has_station or options.station_per_file,
        "variable": bool(headings.variables),
    }
    return [need for need, met in needs.items() if not met]


def find_header(sheet: Sheet, options: Options) -> Row | None:
    return next(
        (row for row in sheet.head if not _lacking(read_headings(row[1], options.columns), options)), None
    )


def continued(sheet: Sheet, header: Row, options: Options) -> Row | None:
    """An earlier sheet's header, if this sheet opens with a row that has a date where that header has."""
    number, cells = next((row for row in sheet.head if sum(map(bool, row[1])) > 1), (0, []))
    return (number - 1, header[1]) if _dated(cells, read_headings(header[1], options.columns)) else None


def _dated(cells: list[str], headings: Headings) -> bool:
    at = headings.places["time" if "time" in headings.places else "year"]
    return at < len(cells) and bool(re.search(r"\d{4}|\d\d?\W\w+\W\d\d", cells[at]))


def read(sheet: Sheet, options: Options) -> list[Batch] | None:
    header = find_header(sheet, options)
    return [read_below(sheet, header, options)] if header else None


def read_below(sheet: Sheet, header: Row, options: Options) -> Batch:
    headings = read_headings(header[1], options.columns)
    where = f"{sheet.name}, row {header[0]}"
    for role, rivals in headings.rivals.items():
        if role in (*VARIABLES, "time"):
            raise InputError(
                f"{where}: {' and '.join(rivals)} could each be {role}. Give --column {role}=NAME."
            )
    below = next((row for row in sheet.head if row[0] == header[0] + 1), None)
    if below and (stated := _unit_row(below[1], headings)):
        header, headings.remarks = (below[0], header[1]), headings.remarks | stated
    units = {name: _unit(name, headings.remarks[name], options, where) for name in headings.variables}

    unused = {*EXTRA, *(("year", "month", "day") if "time" in headings.places else ())}
    table = sheet.table(header, {role: at for role, at in headings.places.items() if role not in unused})
    if not headings.has_station:
        table["name"] = Column.of(sheet.name, "name", [sheet.label] * len(table.rows), table.rows)
    if "station" in table and "name" in table and _counts_rows(table["station"], table["name"]):
        del table["station"]
    places, stations = read_places(table)
    if "station" in table and squeezed(table["station"].name) in ("compno", "station", "site"):
        places = [replace(place, by_name=True) for place in places]  # not the number that other files use
    times, offsets = _times(table, headings, options, where)

    batch = Batch(sheet.name, "long table", table.rows, times, offsets, places, stations, {})
    for name, unit in units.items():
        batch.values[name] = read_stated(table[name], name, unit, options, batch.notes)
    if unread := [name for at, name in enumerate(header[1]) if name and at not in headings.places.values()]:
        batch.notes.append(f"Columns not read: {', '.join(unread)}. --column gives one a role.")
    batch.columns = {
        role
        for role, name in options.columns.items()
        if role in table and squeezed(table[role].name) == squeezed(name)
    }
    return batch


def _counts_rows(ids: Column, names: Column) -> bool:
    """Whether a column called "id" is a database's key for the row, and not the station's."""
    return (
        squeezed(ids.name) == "id"
        and len(ids.distinct[0]) > 2 * len(names.distinct[0])
        and all(names.distinct[0])
    )


def _times(
    table: Table, headings: Headings, options: Options, where: str
) -> tuple[Minutes, NDArray[np.int16]]:
    times, offsets = read_times(table, options.date_order)
    dates_alone = "hour" not in table and not ("time" in table and table["time"].matches(".*:.*").any())
    if dates_alone and not (times % DAY).any() and len(np.unique(times)) > 1:
        raise InputError(f"{where}: the dates have no time of day. Is it hourly? Give --column hour=NAME.")
    for role in ("time", "hour"):
        zone = squeezed(headings.remarks.get(role, ""))
        if zone in _ZONES:
            offsets[offsets == NO_OFFSET] = _ZONES[zone]
        elif re.fullmatch(_OTHER_ZONE, zone) and not options.timezone and (offsets == NO_OFFSET).any():
            raise InputError(f"{where}: '{table[role].name}' is not in UTC. Give its zone with --timezone.")
    return times, offsets


def _unit_row(cells: list[str], headings: Headings) -> dict[str, str]:
    """The units in a second line of headings, or nothing if the row is data."""
    found = {name: cells[place] for name, place in headings.places.items() if place < len(cells)}
    units = {name: cell for name, cell in found.items() if name in VARIABLES and cell}
    return {} if _dated(cells, headings) or any(re.match(r"-?\d", unit) for unit in units.values()) else units


def _unit(variable: str, stated: str, options: Options, where: str) -> str | None:
    unit = named_unit(variable, stated) if stated else None
    if stated and not unit and variable not in options.units:
        raise InputError(
            f"{where}: '{stated}' is not a known unit of {variable}. "
            f"Give --unit {variable}=UNIT ({', '.join(SCALES[variable])})."
        )
    return unit


def read_station_table(sheet: Sheet, options: Options, named: bool = False) -> list[Place] | None:
    """The stations in a table of coordinates, or None. Unless `named` as one, it may hold no weather."""
    for header in sheet.head:
        headings = read_headings(header[1], options.columns)
        if headings.has_station and {"latitude", "longitude"} <= set(headings.places):
            if not named and (headings.has_time or headings.variables):
                return None
            roles = ("station", "name", *RANGES, *EXTRA)
            table = sheet.table(
                header, {role: headings.places[role] for role in roles if role in headings.places}
            )
            places, which = read_places(table)
            for row, at in enumerate(which):
                extra = tuple(
                    (role, table[role].cells[row].as_py().strip()) for role in EXTRA if role in table
                )
                places[at] = replace(places[at], extra=extra)
            return places
    return None


def why_not(readings: list[Sheet], options: Options) -> str:
    """What the likeliest header lacks."""
    rows = [(read_headings(row[1], options.columns), row) for sheet in readings for row in sheet.head]
    headings, (number, cells) = max(rows, key=lambda row: len(row[0].places), default=(Headings(), (0, [])))
    if "\0" in "".join(cells):
        return f"{readings[0].name} is not UTF-8 text or a workbook. If it is text, give --encoding."
    if not headings.places:
        return f"{readings[0].name}: no row names the columns of a known layout. --column names them."
    remedies = {
        "time": "--column time=NAME",
        "station": "--column station=NAME (or --station-per-file)",
        "variable": "--column temperature=NAME (or another variable)",
    }
    lacking = _lacking(headings, options)
    return (
        f"{readings[0].name}, row {number}: no column for the {' or the '.join(lacking)} among "
        f"{', '.join(filter(None, cells))[:300]}. Give {' and '.join(remedies[need] for need in lacking)}."
    )

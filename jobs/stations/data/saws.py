"""The South African Weather Service's monthly blocks: a row a day, a column an hour, a sheet a variable."""

from __future__ import annotations

import calendar
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from campaign import InputError
from campaign_jobs.stations.data.batch import RANGES, Batch, Place, find, one_coordinate, squeezed
from campaign_jobs.stations.data.headings import read_headings
from campaign_jobs.stations.data.options import Options
from campaign_jobs.stations.data.units import named_unit, read_stated
from campaign_jobs.tables.columns import Column
from campaign_jobs.tables.sheets import Sheet
from campaign_jobs.tables.times import DAY, NO_OFFSET

Kind = tuple[str, str | None]  # a variable, and its unit where the title states one

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TITLE = re.compile(rf"(?is)hourly\s+data\s*:(.*)[-–—]\s*({'|'.join(MONTHS)})[a-z]*\s*(\d{{4}})")
_STATION = re.compile(r"(?is)(.*?)[\s–—-]*climate\s+number\s*:\s*(.*?)\s*(?:lat\w*\s*:|\(|$)")
_POSITION = {"latitude": "lat", "longitude": "lon", "elevation": "height"}
_HOURS = {str(hour): f"h{hour + 1:02}" for hour in range(24)}


@dataclass
class _Days:
    """The rows of one variable in one unit."""

    rows: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)  # in days since 1970
    stations: list[int] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)  # 24 a row


@dataclass
class _Block:
    title: str
    year: int
    month: int
    place: Place | None = None
    hours: list[int] = field(default_factory=list)  # the places of h01 to h24
    day: int = 0  # the place of DD
    days: list[tuple[int, int, list[str]]] = field(default_factory=list)  # row, day of the month, cells


def read(sheet: Sheet, options: Options) -> list[Batch | str] | None:
    if not any(_TITLE.search(" ".join(cells)) for _, cells in sheet.head):
        return None
    if not any("climatenumber" in squeezed(" ".join(cells)) for _, cells in sheet.head):
        return None
    places: dict[Place, int] = {}
    found: dict[Kind, _Days] = defaultdict(_Days)
    unread = set()
    for block in _blocks(sheet):
        if not block.place or not block.days:
            continue
        if not (kind := _variable(sheet, block.title, options)):
            unread.add(f"Skipped SAWS blocks of '{block.title}'. --column VARIABLE=TITLE reads them.")
            continue
        days, length = found[kind], calendar.monthrange(block.year, block.month)[1]
        start = int(np.datetime64(f"{block.year}-{block.month:02}-01").astype(np.int64))
        station = places.setdefault(block.place, len(places))
        for number, day, cells in block.days:
            if 1 <= day <= length:
                days.rows.append(number)
                days.starts.append(start + day - 1)
                days.stations.append(station)
                days.cells += cells
            elif re.search("[1-9]", "".join(cells)):  # a short month may be padded with empty days
                raise InputError(
                    f"{sheet.name}, row {number}: {block.year}-{block.month:02} has no day {day}."
                )
    return [
        *(_batch(sheet, kind, days, list(places), options) for kind, days in found.items()),
        *sorted(unread),
    ]


def _blocks(sheet: Sheet) -> Iterator[_Block]:
    block = None
    known: dict[tuple[str, ...], Place] = {}
    for number, cells in sheet.rows():
        first = next(filter(None, cells), "")
        if block and block.hours and (day := "".join(cells[block.day : block.day + 1])).isdecimal():
            cells += [""] * (max(block.hours) + 1 - len(cells))
            block.days.append((number, int(day), [cells[place] for place in block.hours]))
        elif title := _TITLE.search(line := " ".join(cells)):
            if block:
                yield block
            block = _Block(title[1].strip(), int(title[3]), MONTHS.index(title[2].lower()) + 1)
        elif block and "climate" in line.lower() and (station := _STATION.match(line)):
            if block.place:
                raise InputError(
                    f"{sheet.name}, row {number}: no 'HOURLY DATA' line gives this block's month."
                )
            block.place = _place(sheet, number, station, known)
        elif first.upper() == "DD" and len(hours := find(cells, _HOURS)) > 0:
            if not block or not block.place or block.days or len(hours) < 24:
                raise InputError(
                    f"{sheet.name}, row {number}: a block needs its 'HOURLY DATA' line, its 'Climate Number' "
                    "line, and the columns h01 to h24."
                )
            block.hours, block.day = list(hours.values()), cells.index(first)
        elif block and first.isdecimal() and sum(map(bool, cells)) > 2:
            raise InputError(
                f"{sheet.name}, row {number}: a day's values stand under no 'DD, h01, …' header."
            )
    if block:
        yield block


def _place(sheet: Sheet, number: int, station: re.Match[str], known: dict[tuple[str, ...], Place]) -> Place:
    rest = station.string[station.end(2) :]
    found = (re.search(rf"(?i)\b{_POSITION[role]}\w*\s*:\s*([-+]?[\d.,]*\d)", rest) for role in RANGES)
    position = [text[1] if text else "" for text in found]
    name, id = (" ".join(part.split()) for part in station.groups())
    if (key := (id, name, *position)) not in known:  # a station has a block for every month
        latitude, longitude, elevation = (
            one_coordinate(sheet.name, number, role, text)
            for role, text in zip(RANGES, position, strict=True)
        )
        known[key] = Place(id or name, name, latitude, longitude, elevation, by_name=not id)
    return known[key]


def _variable(sheet: Sheet, title: str, options: Options) -> Kind | None:
    """A block's title decides its variable, or else the sheet's name."""
    for heading in (re.sub(r"(?i)^(average|mean|hourly|surface)\s+", "", title), sheet.title):
        for name in read_headings([heading], options.columns).variables:
            stated = re.search(r"\((.*)\)", title)
            return name, stated and named_unit(name, stated[1])
    return None


def _batch(sheet: Sheet, kind: Kind, days: _Days, places: list[Place], options: Options) -> Batch:
    name, unit = kind
    rows, stations = (np.repeat(np.array(each, np.int32), 24) for each in (days.rows, days.stations))
    times = np.array(days.starts, np.int64)[:, None] * DAY + 60 * (np.arange(24) + options.first_hour)
    batch = Batch(sheet.name, "SAWS blocks", rows, times.ravel(), NO_OFFSET, places, stations, {})
    column = Column.of(sheet.name, name, days.cells, rows)
    batch.values[name] = read_stated(column, name, unit, options, batch.notes)
    if name == "precipitation":
        batch.values[name][column.matches("")] = 0  # a dry hour is left blank
    batch.columns = {name}
    batch.notes.append(f"SAWS's column h01 was read as 0{options.first_hour}:00. --h01 changes that.")
    return batch

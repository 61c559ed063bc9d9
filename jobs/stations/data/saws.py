"""The South African Weather Service's monthly blocks: a row a day, a column an hour, a sheet a variable."""

from __future__ import annotations

import calendar
import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from campaign import InputError
from campaign_jobs.stations.data.cleaning import Piece, pieces
from campaign_jobs.stations.data.context import Context
from campaign_jobs.stations.data.headings import Headings, Layout, read_headings
from campaign_jobs.stations.data.units import Claim, heading_unit, own_unit, remarks, squeezed
from campaign_jobs.tables.columns import Column, Table
from campaign_jobs.tables.sheets import Sheet
from campaign_jobs.tables.times import NO_OFFSET

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TITLE = re.compile(rf"(?is)hourly\s+data\s*:(.*)[-–—]\s*({'|'.join(MONTHS)})[a-z]*\s*(\d{{4}})")
_STATION = re.compile(r"(?is)(.*?)[\s–—-]*climate\s+number\s*:\s*(.*?)\s*(?:lat\w*\s*:|\(|$)")
_POSITION = {"latitude": "lat", "longitude": "lon", "elevation": "height"}
_LAYOUT = Headings(Layout("SAWS blocks"))
_HOURS = [f"h{hour:02}" for hour in range(1, 25)]


@dataclass
class _Block:
    """One station's month of one variable."""

    title: str
    year: int
    month: int
    station: dict[str, str] = field(default_factory=dict)  # its id, name and position, by role
    places: list[int] = field(default_factory=list)  # of DD, and of h01 to h24
    days: list[tuple[int, str, list[str]]] = field(default_factory=list)  # row, date, 24 cells


def has_blocks(sheet: Sheet) -> bool:
    lines = [" ".join(cells) for _, cells in sheet.head]
    return any(map(_TITLE.search, lines)) and any("climatenumber" in squeezed(line) for line in lines)


def read(sheet: Sheet, context: Context) -> list[Piece]:
    titled: dict[str, list[_Block]] = defaultdict(list)
    for block in _blocks(sheet):
        titled[block.title] += [block] if block.days else []
    context.note(f"SAWS's column h01 was read as {context.h01}. --h01 changes that.")
    return [piece for blocks in titled.values() if blocks for piece in _pieces(sheet, blocks, context)]


def _blocks(sheet: Sheet) -> list[_Block]:
    blocks: list[_Block] = []
    for number, cells in sheet.rows():
        block, first, fault = blocks[-1] if blocks else None, next(filter(None, cells), ""), ""
        if block and block.places and (day := "".join(cells[block.places[0] :][:1])).isdecimal():
            hours = [cells[place] if place < len(cells) else "" for place in block.places[1:]]
            if 1 <= int(day) <= calendar.monthrange(block.year, block.month)[1]:
                block.days.append((number, f"{block.year}-{block.month:02}-{int(day):02}", hours))
            elif re.search("[1-9]", "".join(hours)):  # a short month may be padded with empty days
                fault = f"{block.year}-{block.month:02} has no day {day}."
        elif title := _TITLE.search(line := " ".join(cells)):
            blocks.append(_Block(title[1].strip(), int(title[3]), MONTHS.index(title[2].lower()) + 1))
        elif block and "climate" in line.lower() and (station := _STATION.match(line)):
            fault = "no 'HOURLY DATA' line gives this block's month." if block.station else ""
            block.station = {"station": station[2], "name": station[1]}
            for role, label in _POSITION.items():
                found = re.search(rf"(?i)\b{label}\w*\s*:\s*([-+]?[\d.,]*\d)", line[station.end(2) :])
                block.station[role] = found[1] if found else ""
        elif first.upper() == "DD" and set(_HOURS) & set(names := [squeezed(cell) for cell in cells]):
            if block and block.station and not block.days and set(_HOURS) <= set(names):
                block.places = [names.index(name) for name in ("dd", *_HOURS)]
            else:
                fault = "a block needs its 'HOURLY DATA' and 'Climate Number' lines, and columns h01 to h24."
        elif block and first.isdecimal() and sum(map(bool, cells)) > 2:
            fault = "a day's values stand under no 'DD, h01, …' header."
        if fault:
            raise InputError(f"{sheet.name}, row {number}: {fault}")
    return blocks


def _pieces(sheet: Sheet, blocks: list[_Block], context: Context) -> list[Piece]:
    """The blocks' title decides their variable, or else the sheet's name."""
    title = blocks[0].title
    headings = (re.sub(r"(?i)^(average|mean|hourly|surface)\s+", "", title), sheet.title)
    if not (name := next((v for h in headings for v in read_headings([h], context.columns).variables), "")):
        context.note(f"Skipped SAWS blocks of '{title}'. --column VARIABLE=TITLE reads them.")
        return []
    context.filled.add(name)
    numbers, days, hours = zip(*(day for block in blocks for day in block.days), strict=True)
    rows, blank = np.repeat(numbers, 24), "0" if name == "precipitation" else ""  # a dry hour is left blank
    cells = [cell or blank for day in hours for cell in day]
    table = Table({name: Column.of(sheet.name, title, cells, rows)})
    which = np.repeat(np.arange(len(blocks)), [24 * len(block.days) for block in blocks])
    for role in blocks[0].station:
        table[role] = Column.of(sheet.name, f"the {role}", [b.station[role] for b in blocks], rows, which)
    minutes = 60 * (np.arange(24) + int(context.h01[:2]))
    times = (np.array(days, "datetime64[m]").astype(np.int64)[:, None] + minutes).ravel()
    offsets = np.full(len(times), NO_OFFSET, np.int16)
    claim = Claim(heading_unit(name, title), None if remarks(title) else own_unit(name), ours=True)
    return pieces(table.with_marks(sheet.mark), times, offsets, _LAYOUT, {name: claim}, context)

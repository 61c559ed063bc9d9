"""KNMI's hourly files ("uurgegevens"): the archives by decade, and the selections that its web form gives."""

from __future__ import annotations

import re

import numpy as np

from campaign_jobs.stations.data.batch import Batch, Place, find, read_places
from campaign_jobs.stations.data.catalogue import KNMI_STATIONS, coast
from campaign_jobs.stations.data.options import Options
from campaign_jobs.stations.variables import VARIABLES
from campaign_jobs.tables.sheets import Sheet
from campaign_jobs.tables.times import read_times

CREDIT = "Source: Royal Netherlands Meteorological Institute (KNMI). Its pressure is reduced to sea level."
COLUMNS = {
    "station": "STN",
    "time": "YYYYMMDD",
    "hour": "HH",  # 1 to 24, in UTC
    "temperature": "T",
    "pressure": "P",
    "humidity": "U",
    "wind_speed": "FF",
    "wind_direction": "DD",
    "precipitation": "RH",
}
TENTHS = ("temperature", "pressure", "wind_speed", "precipitation")
# A selection lists its stations above the header: number, longitude, latitude, elevation and name.
_LISTED = re.compile(r"#?\s*(\d{3}):?\s+(-?\d+\.\d+)\s+(\d+\.\d+)\s+(-?\d+\.\d+)\s+(\S.*)")


def read(sheet: Sheet, options: Options) -> list[Batch] | None:
    listed = {}
    for header in sheet.head:
        if parts := _LISTED.fullmatch(" ".join(header[1]).strip()):
            listed[parts[1]] = (parts[5], float(parts[3]), float(parts[2]), float(parts[4]))
        wanted = find(header[1], {"hour": "H"}) | find(header[1], COLUMNS)
        if {"station", "time", "hour"} < set(wanted):
            break
    else:
        return None

    table = sheet.table(header, wanted)
    values = {
        name: table[name].numbers(missing=("-9999", *options.missing_in(name)))
        for name in VARIABLES
        if name in table
    }
    if "precipitation" in values:
        values["precipitation"][values["precipitation"] == -1] = 0  # under 0.05 mm
    if "wind_direction" in values:
        values["wind_direction"][np.isin(values["wind_direction"], (0, 990))] = np.nan  # calm, variable
    values = {name: series / 10 if name in TENTHS else series for name, series in values.items()}

    known = listed | KNMI_STATIONS
    places, stations = read_places(table)
    for at, place in enumerate(places):
        if place.id in known:
            name, latitude, longitude, elevation = known[place.id]
            places[at] = Place(place.id, name, latitude, longitude, elevation, coast(place.id))
    times = read_times(table, options.date_order)[0]
    return [Batch(sheet.name, "KNMI", table.rows, times, 0, places, stations, values, credit=CREDIT)]

"""The hourly files of INMET's automatic stations in Brazil: the yearly archives, and BDMEP's exports."""

from __future__ import annotations

import re

import numpy as np

from campaign import InputError
from campaign_jobs.stations.data.batch import RANGES, Batch, Place, one_coordinate
from campaign_jobs.stations.data.options import Options
from campaign_jobs.stations.data.units import read_values
from campaign_jobs.stations.variables import VARIABLES
from campaign_jobs.tables.sheets import Row, Sheet, TextSheet
from campaign_jobs.tables.times import read_times

CREDIT = "Source: Instituto Nacional de Meteorologia (INMET), Brazil."
ENCODING = "latin-1"
# The patterns pass over accented letters, which INMET writes, drops or garbles by the year.
COLUMNS = {
    "time": r"data\b",
    "hour": r"hora\b",
    "precipitation": r"precipita.{1,6}o total",
    "pressure": r"press.{1,3}o atmosf.{1,3}rica ao n.{1,3}vel da esta",
    "temperature": r"temperatura do ar\W+bulbo seco",
    "humidity": r"umidade relativa do ar",
    "wind_direction": r"vento\W+dire",
    "wind_speed": r"vento\W+velocidade",
}
DETAILS = {
    "id": r"c.{1,3}digo",
    "name": r"esta.{1,6}o\b|nome",
    "latitude": "latitude",
    "longitude": "longitude",
    "elevation": "altitude",
}


def _label(role: str) -> str:
    return rf"[^a-z]*({DETAILS[role]})"


def _header(sheet: Sheet) -> tuple[Row, dict[str, int]] | None:
    for row in sheet.head:
        cells = [cell.lower().replace("_", " ") for cell in row[1]]
        if any(cell.startswith("hora") for cell in cells):
            wanted = {
                role: at for at, cell in enumerate(cells) for role in COLUMNS if re.match(COLUMNS[role], cell)
            }
            if {"time", "hour"} < set(wanted):
                return row, wanted
    return None


def read(sheet: Sheet, options: Options) -> list[Batch] | None:
    if not (found := _header(sheet)):
        return None
    if not any(
        re.match(_label("id"), cell.lower()) for _, cells in sheet.head[: found[0][0] - 1] for cell in cells
    ):
        return None  # someone's own table in Portuguese
    if isinstance(sheet, TextSheet):
        sheet = TextSheet(sheet.source, sheet.separator, options.encoding or ENCODING)
    table = sheet.table(*found)
    values = {name: read_values(table[name], name, options) for name in VARIABLES if name in table}
    times = read_times(table, options.date_order)[0]
    places, stations = [_place(sheet, found[0][0])], np.zeros(len(times), np.int32)
    return [Batch(sheet.name, "INMET", table.rows, times, 0, places, stations, values, credit=CREDIT)]


def _place(sheet: Sheet, header: int) -> Place:
    """The station in the lines above the header, which read "LATITUDE:;-23,48" or "Latitude: -23.48"."""
    details = {}
    for number, cells in sheet.head[: header - 1]:
        label, _, value = ",".join(filter(None, cells)).partition(":")
        for role in DETAILS:
            if re.match(_label(role), label.lower()):
                details[role] = (value.removeprefix(",").strip(), number)
    if not details.get("id", ("", 0))[0]:
        raise InputError(f"{sheet.name}: no line 'CODIGO (WMO):' above the header names the INMET station.")

    def position(role: str) -> float:
        text, number = details.get(role, ("", 0))
        # Some years have a letter in place of a station's altitude.
        text = "" if role == "elevation" and text.isalpha() else text
        return one_coordinate(sheet.name, number, role, text)

    latitude, longitude, elevation = map(position, RANGES)
    return Place(details["id"][0], details.get("name", ("", 0))[0], latitude, longitude, elevation)

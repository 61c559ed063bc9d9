"""NOAA's Global Historical Climatology Network hourly (GHCNh), in its current and its older layout."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.stations.data.batch import RANGES, Batch, find, read_places
from campaign_jobs.stations.data.catalogue import coast
from campaign_jobs.stations.data.options import Options
from campaign_jobs.stations.data.units import read_values
from campaign_jobs.tables.columns import Floats, Table
from campaign_jobs.tables.sheets import Sheet
from campaign_jobs.tables.times import read_times

CREDIT = (
    "Source: NOAA National Centers for Environmental Information, GHCNh. Records from outside the US are "
    "for research and education, and should not be passed on (WMO Resolution 40)."
)
ELEMENTS = {
    "temperature": "temperature",
    "pressure": "station_level_pressure",
    "humidity": "relative_humidity",
    "wind_speed": "wind_speed",
    "wind_direction": "wind_direction",
    "precipitation": "precipitation",
}
COLUMNS = {
    "station": "STATION",
    "name": "Station_name",
    **{role: role for role in ("year", "month", "day", "hour", "minute", *RANGES)},
    **ELEMENTS,
    **{f"{name} quality": f"{element}_Quality_Code" for name, element in ELEMENTS.items()},
    **{f"{name} source": f"{element}_Source_Code" for name, element in ELEMENTS.items()},
    "trace": "precipitation_Measurement_Code",
    "report": "precipitation_Report_Type",
}


def read(sheet: Sheet, options: Options) -> list[Batch] | None:
    for header in sheet.head:
        wanted = find(header[1], {"station": "Station_ID"}) | find(header[1], COLUMNS)
        if "minute" not in wanted:
            wanted |= find(header[1], {"time": "DATE"})
        dated = "time" in wanted or {"year", "month", "day"} <= set(wanted)
        if dated and "station" in wanted and any(f"{name} quality" in wanted for name in ELEMENTS):
            break
    else:
        return None

    table = sheet.table(header, wanted, loose=True)
    places, stations = read_places(table)
    times = read_times(table, options.date_order)[0]
    values = {name: _checked(table, name, options) for name in ELEMENTS if name in table}
    ids = np.unique([place.id for place in places], return_inverse=True)[1][stations]  # a station can move
    for name, series in values.items():
        if name == "precipitation":
            # It is a running total, which each routine report closes. A special report counts only alone.
            routine = ~table["report"].matches("FM-?16.*") if "report" in table else np.ones(len(times), bool)
            _keep_last(series, ids, -(-times // 60), times + 60 * routine)
        else:
            _keep_last(series, ids, times, times)  # two kinds of report can share a minute
    places = [replace(place, extra=coast(place.id)) for place in places]
    return [Batch(sheet.name, "NOAA GHCNh", table.rows, times, 0, places, stations, values, credit=CREDIT)]


def _checked(table: Table, name: str, options: Options) -> Floats:
    values = read_values(table[name], name, options)
    if name == "precipitation" and "trace" in table:
        values[table["trace"].matches("T|2-Trace")] = 0
    if name == "wind_direction":
        values[values == 0] = np.nan  # calm; north is 360
    if quality := table.get(f"{name} quality"):
        failed = quality.matches(r"[23](\.0)?|[a-z].*")
        if source := table.get(f"{name} source"):
            failed |= quality.matches(r"[67](\.0)?") & source.matches(r"3\d\d(\.0)?")
        values[failed] = np.nan
    return values


def _keep_last(
    values: Floats, stations: NDArray[np.intp], slots: NDArray[np.int64], ranks: NDArray[np.int64]
) -> None:
    """Of a station's values in one slot, blank all but that of the highest rank, or else the last."""
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[np.lexsort((ranks[rows], slots[rows], stations[rows]))]
    values[rows[:-1][(np.diff(stations[rows]) == 0) & (np.diff(slots[rows]) == 0)]] = np.nan

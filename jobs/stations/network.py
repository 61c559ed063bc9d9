"""A station data set in memory, and how it is read from `observations.parquet` and `stations.csv`."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.formats import check_format
from campaign_jobs.stations.variables import FILES, HOW_TO_GET_DATA, VARIABLES

if TYPE_CHECKING:
    import pyarrow as pa

    from campaign_jobs.tables.columns import Table

Floats = NDArray[np.float64]

FORMAT = "1"
FORMAT_KEY = b"campaign.format"
MOST_STATION_HOURS = 100_000_000
COASTAL_KM = 20
_FORMULA = r"[=+\-@＝＋－＠]"
_COLUMNS = ("id", "latitude", "longitude", "name", "coastal", "coast_km")
_YES, _NO = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0")
_ANSWERS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)


@dataclass(frozen=True)
class Station:
    """A row of stations.csv."""

    id: str
    name: str
    latitude: float
    longitude: float
    coastal: bool | None = None  # None where the data set does not say


@dataclass(frozen=True)
class Network:
    """Every station's observations on one hourly axis."""

    stations: tuple[Station, ...]
    start: np.datetime64  # the first hour, UTC
    values: dict[str, Floats]  # [hours, stations] for each of the six variables; NaN is missing

    @property
    def times(self) -> NDArray[np.datetime64]:
        return self.start + np.arange(len(self.values[VARIABLES[0]]), dtype="timedelta64[h]")

    def named(self, chosen: NDArray[np.bool_]) -> str:
        """The chosen stations for a message, as in "stations A, B"."""
        ids = [station.id for station in itertools.compress(self.stations, chosen)]
        return f"{'stations' if len(ids) > 1 else 'station'} {', '.join(ids)}"

    def keeping(self, kept: NDArray[np.bool_]) -> Network:
        values = {name: np.compress(kept, series, axis=1) for name, series in self.values.items()}
        return Network(tuple(itertools.compress(self.stations, kept)), self.start, values)


def read_network(folder: Path) -> Network:
    """Put a data set on one hourly axis. A variable with no column is all NaN."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for name in FILES:
        if not (folder / name).is_file():
            raise InputError(f"{folder} is not a station data set: it has no {name}. {HOW_TO_GET_DATA}")
    path = folder / FILES[0]
    stations = _read_stations(folder / FILES[1])
    table = _read_table(path)
    hours = _hours(table["time"], path)
    ids = pc.cast(table["station"], pa.string())
    found = pc.index_in(ids, value_set=pa.array([station.id for station in stations], pa.string()))
    if found.null_count:
        unknown = ", ".join(map(str, pc.unique(ids.filter(found.is_null())).to_pylist()[:5]))
        raise InputError(f"{path} holds stations that {FILES[1]} does not list: {unknown}. Add their rows.")

    start = hours.min()
    shape = (int((hours.max() - start).astype(int)) + 1, len(stations))
    if shape[0] * shape[1] > MOST_STATION_HOURS:
        raise InputError(
            f"{path} spans {start} to {hours.max()} at {shape[1]} stations, over the limit of "
            f"{MOST_STATION_HOURS:,} station-hours. Check the dates, or use fewer years or stations."
        )
    cells = (hours - start).astype(np.int64) * shape[1] + found.to_numpy()
    if (repeats := np.bincount(cells)).max() > 1:
        hour, index = divmod(int(repeats.argmax()), shape[1])
        raise InputError(
            f"{path} has {repeats.max()} rows for station {stations[index].id} at {start + hour}:00. "
            "`campaign data import` merges repeated rows."
        )
    values = {name: np.full(shape, np.nan) for name in VARIABLES}
    for name in set(VARIABLES) & set(table.column_names):
        values[name].ravel()[cells] = _numbers(table[name], f"{path}: column '{name}'")
    return Network(stations, start, values)


def _read_table(path: Path) -> pa.Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            version = (schema.metadata or {}).get(FORMAT_KEY, b"1").decode(errors="replace")
            check_format(path, version, int(FORMAT))
            if not {"time", "station"} <= set(schema.names) or not set(VARIABLES) & set(schema.names):
                raise InputError(
                    f"{path} needs the columns time, station and some of {', '.join(VARIABLES)}. "
                    f"It has {', '.join(schema.names)}. `campaign data import` converts other layouts."
                )
            table = file.read([name for name in ("time", "station", *VARIABLES) if name in schema.names])
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    if not table.num_rows:
        raise InputError(f"{path} has no rows.")
    return table


def _hours(column: pa.ChunkedArray, path: Path) -> NDArray[np.datetime64]:
    import pyarrow as pa

    if not pa.types.is_timestamp(column.type) or column.null_count:
        raise InputError(f"{path}: column 'time' must hold a timestamp in every row.")
    times = column.to_numpy()
    hours: NDArray[np.datetime64] = times.astype("datetime64[h]")
    if (off := times != hours).any():
        raise InputError(
            f"{path}: the time {times[off][0]} is not a whole UTC hour. "
            "`campaign data import` makes hourly rows."
        )
    return hours


def _numbers(column: pa.ChunkedArray, where: str) -> Floats:
    import pyarrow as pa

    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null)
    if not any(kind(column.type) for kind in kinds):
        raise InputError(f"{where} holds {column.type}, not numbers. `campaign data import` converts text.")
    values: Floats = column.cast(pa.float64()).to_numpy()
    if np.isinf(values).any():
        raise InputError(f"{where} holds an infinite value. A gap must be null.")
    # Widening turns 0.1 into 0.10000000149, which would exceed a threshold of 0.1.
    return values.round(4) if pa.types.is_float32(column.type) else values


def shielded(text: str) -> str:
    """A cell for stations.csv. An apostrophe keeps a spreadsheet from running it as a formula."""
    return f"'{text}" if re.match(_FORMULA, text) else text


def _station_table(path: Path) -> Table:
    """Users edit stations.csv in spreadsheets, so it is read as tolerantly as an imported table."""
    from campaign_jobs.tables.sheets import sheets
    from campaign_jobs.tables.sources import sources

    for sheet in (sheet for source in sources(path) for readings in sheets(source) for sheet in readings):
        for row in sheet.head:
            places = {cell.strip().lower(): place for place, cell in enumerate(row[1])}
            if places.keys() >= set(_COLUMNS[:3]):
                return sheet.table(row, {name: places[name] for name in _COLUMNS if name in places})
    raise InputError(f"{path} has no header with the columns id, latitude and longitude.")


def _read_stations(path: Path) -> tuple[Station, ...]:
    table = _station_table(path)

    def texts(name: str) -> list[str]:
        if name not in table:
            return [""] * len(table.rows)
        cells = table[name].written.take(table[name].codes).to_pylist()
        return [re.sub(f"^'(?={_FORMULA})", "", cell.strip()) for cell in cells]

    def degrees(name: str, low: int, high: int) -> Floats:
        values = table[name].numbers((low, high))
        if (bad := ~((low <= values) & (values <= high))).any():
            table[name].fail(bad.argmax(), f"is not a number from {low} to {high}.")
        return values

    ids, names = texts("id"), texts("name")
    latitudes, longitudes = degrees("latitude", -90, 90), degrees("longitude", -180, 360)
    longitudes -= 360 * (longitudes > 180)
    distances = table["coast_km"].numbers((0, 20_000)) if "coast_km" in table else np.full(len(ids), np.nan)
    stations: dict[str, Station] = {}
    for at, (id, word) in enumerate(zip(ids, map(str.lower, texts("coastal")), strict=True)):
        if id in stations:
            table["id"].fail(at, "is listed twice.")
        if word and word not in _ANSWERS:
            table["coastal"].fail(at, "must be true, false or blank.")
        near = None if np.isnan(distances[at]) else bool(distances[at] <= COASTAL_KM)
        stations[id] = Station(
            id, names[at] or id, float(latitudes[at]), float(longitudes[at]), _ANSWERS.get(word, near)
        )
    return tuple(stations.values())

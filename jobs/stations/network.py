"""A station data set in memory, and how it is read from `observations.parquet` and `stations.csv`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.stations.variables import FILES, HOW_TO_GET_DATA, VARIABLES

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Floats = NDArray[np.float64]

FORMAT = "1"
FORMAT_KEY = b"campaign.format"
MOST_STATION_HOURS = 100_000_000
COASTAL_KM = 20
_ANSWERS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(
    ("false", "no", "0", "0.0"), False
)


@dataclass(frozen=True)
class Station:
    id: str
    name: str
    latitude: float
    longitude: float
    coastal: bool | None = None  # None where the data set does not say


@dataclass(frozen=True)
class Network:
    stations: tuple[Station, ...]
    start: np.datetime64  # the first hour, UTC
    values: dict[str, Floats]  # [hours, stations] for each of the six variables; NaN is missing

    @property
    def times(self) -> NDArray[np.datetime64]:
        return self.start + np.arange(len(self.values[VARIABLES[0]]), dtype="timedelta64[h]")

    def keeping(self, kept: NDArray[np.bool_]) -> Network:
        return replace(
            self,
            stations=tuple(station for station, keep in zip(self.stations, kept, strict=True) if keep),
            values={name: np.compress(kept, values, axis=1) for name, values in self.values.items()},
        )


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
            if version != FORMAT:
                raise InputError(f"{path} has format {version}, and this release reads {FORMAT}. Upgrade it.")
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


def _read_stations(path: Path) -> tuple[Station, ...]:
    import pandas as pd

    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig", index_col=False)
    except (ValueError, OSError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 CSV: {error}") from None
    table = table.rename(columns=lambda name: name.strip().lower()).map(str.strip)
    if missing := [name for name in ("id", "latitude", "longitude") if name not in table]:
        raise InputError(
            f"{path} has no column {', '.join(missing)}. Its first line must be a comma-separated header."
        )
    table = table[(table != "").any(axis=1)]
    if (repeated := table["id"].duplicated()).any():
        raise InputError(f"{path} lists station {table['id'][repeated].iloc[0]} twice.")
    return tuple(_station(row, f"{path}: station {row['id']}") for _, row in table.iterrows())


def _station(row: pd.Series[Any], where: str) -> Station:
    def number(name: str, low: float, high: float) -> float:
        try:
            if low <= (value := float(row[name])) <= high:
                return value
        except ValueError:
            pass
        raise InputError(f"{where} has {name} '{row[name]}', which is not a number from {low} to {high}.")

    coastal = None
    if word := row.get("coastal", "").lower():
        if word not in _ANSWERS:
            raise InputError(
                f"{where} has coastal '{row['coastal']}'. Write true or false, or leave it blank."
            )
        coastal = _ANSWERS[word]
    elif row.get("coast_km"):
        coastal = number("coast_km", 0, 20_000) <= COASTAL_KM
    longitude = number("longitude", -180, 360)
    longitude -= 360 * (longitude > 180)
    return Station(row["id"], row.get("name") or row["id"], number("latitude", -90, 90), longitude, coastal)

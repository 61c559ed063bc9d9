"""Forecasts as a CSV or Parquet file, written a batch at a time, since a test period has millions of rows."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from campaign import replacing
from campaign.report import csv_cell
from campaign_jobs.stations import climate
from campaign_jobs.stations.forecast.ensembles import Forecast
from campaign_jobs.stations.network import Network

DECIMALS = 4
_TEXTS, _TIMES, _NUMBERS = ("model", "station", "variable"), ("issued", "time"), ("mean", "low", "high")


def _rows(forecast: Forecast, network: Network, schema: pa.Schema, for_spreadsheet: bool) -> pa.Table:
    windows, stations, leads = np.nonzero(~np.isnan(forecast.values[0]).transpose(0, 2, 1))
    hours = forecast.hours[windows, leads]
    numbers = list(forecast.values[:, windows, leads, stations].round(DECIMALS))
    if "observed" in schema.names:
        observed = network.values[forecast.variable][hours, stations]
        limits = forecast.threshold[windows, leads, stations]
        numbers.append(climate.as_floats(climate.label(observed, limits)) if forecast.extreme else observed)

    def texts(choices: list[str]) -> pa.Array:
        return pa.array(map(csv_cell, choices) if for_spreadsheet else choices, pa.string())

    start = network.start.astype("datetime64[s]")
    columns = [
        texts([forecast.model]).take(np.zeros_like(hours)),
        texts([station.id for station in network.stations]).take(stations),
        texts([forecast.name]).take(np.zeros_like(hours)),
        *(start + each.astype("timedelta64[h]") for each in (forecast.issued[windows], hours)),
        leads + 1,
        *(pa.array(each, from_pandas=True) for each in numbers),  # NaN becomes a blank
    ]
    return pa.table(columns, schema=schema)


def write(path: Path, forecasts: Iterable[tuple[Forecast, Network]], observed: bool) -> int:
    """Write the file, or leave an earlier one as it is if anything fails. Returns the number of rows."""
    schema = pa.schema(
        [
            *((name, pa.string()) for name in _TEXTS),
            *((name, pa.timestamp("s", "UTC")) for name in _TIMES),
            ("lead", pa.int64()),
            *((name, pa.float64()) for name in ((*_NUMBERS, "observed") if observed else _NUMBERS)),
        ]
    )
    is_csv = path.suffix.lower() == ".csv"
    kind = pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter
    count = 0
    with replacing(path) as temporary, kind(str(temporary), schema) as writer:
        for forecast, network in forecasts:
            rows = _rows(forecast, network, schema, is_csv)
            writer.write_table(rows)
            count += len(rows)
    return count

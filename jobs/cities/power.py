"""NASA POWER daily CSV files, as downloaded or as a spreadsheet saves them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.tables.columns import Floats, Table
from campaign_jobs.tables.sheets import Row, Sheet, sheets
from campaign_jobs.tables.sources import sources
from campaign_jobs.tables.times import DAY, read_times

DATES = (
    {"year": "YEAR", "month": "MO", "day": "DY"},
    {"year": "YEAR", "day_of_year": "DOY"},  # as POWER's agroclimatology community writes them
    {"time": "DATE"},
)
FILL = ("-999", "-99")  # POWER's codes for a missing value; older downloads use -99
OLDER_NAMES = {"PRECTOT": "PRECTOTCORR"}


@dataclass(frozen=True)
class Daily:
    """One city's daily record."""

    file: Path
    columns: tuple[str, ...]
    days: NDArray[np.datetime64]  # every day from the first to the last
    values: Floats  # [days, columns]; NaN where a value or the whole day is missing


def _header(path: Path) -> tuple[Sheet, Row, dict[str, str]]:
    for source in sources(path):
        for sheet in next(sheets(source), []):
            for row in sheet.head:
                names = {name.upper() for name in row[1]}
                if dates := next((dates for dates in DATES if names >= set(dates.values())), None):
                    return sheet, row, dates
    raise InputError(
        f"{path} is not a NASA POWER daily file in UTF-8: no row names the columns YEAR, MO, DY or YEAR, DOY."
    )


def _table(path: Path, columns: Sequence[str]) -> Table:
    sheet, header, dates = _header(path)
    names = [OLDER_NAMES.get(name.upper(), name.upper()) for name in header[1]]
    if "HR" in names:
        raise InputError(f"{path} is hourly. Download POWER's daily product.")
    if lacking := [name for name in columns if name not in names]:
        raise InputError(
            f"{path} has no column {', '.join(lacking)}. Download it again with these parameters, "
            f"or list the columns to use in params.inputs. It has {', '.join(names)}."
        )
    wanted = dates | {name: name for name in columns}
    if twice := [name for name in wanted.values() if names.count(name) > 1]:
        raise InputError(f"{path} has the column {twice[0]} twice.")
    return sheet.table(header, {role: names.index(name) for role, name in wanted.items()})


def read_power(path: Path, columns: Sequence[str]) -> Daily:
    table = _table(path, columns)
    if not len(table.rows):
        raise InputError(f"{path} has a header but no days.")
    days = read_times(table)[0] // DAY
    read = np.stack([table[name].numbers(missing=FILL) for name in columns], axis=1)
    read[read < -999] = np.nan  # other codes for a missing value, such as -9999

    _, first, which = np.unique(days, return_index=True, return_inverse=True)
    earlier = first[which]
    if (clash := ~np.isclose(read, read[earlier], equal_nan=True).all(1)).any():
        row = clash.argmax()
        raise InputError(
            f"{path}, rows {table.rows[earlier[row]]} and {table.rows[row]}: two sets of values for "
            f"{days[row].astype('datetime64[D]')}. A file must hold one place."
        )
    axis = np.arange(days.min(), days.max() + 1)
    values = np.full((len(axis), len(columns)), np.nan)
    values[days - axis[0]] = read
    return Daily(path, tuple(columns), axis.astype("datetime64[D]"), values)

"""What a reader hands on: one sheet's observations."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.tables.columns import Column, Floats, Table
from campaign_jobs.tables.times import Minutes

EXTRA = ("coastal", "coast_km")  # what else a station table may give
MOST_PLACES = 50_000  # in one table
RANGES = {"latitude": (-90, 90), "longitude": (-180, 360), "elevation": (-500, 8850)}


@dataclass(frozen=True)
class Place:
    """A station as one file describes it."""

    id: str
    name: str = ""
    latitude: float = math.nan
    longitude: float = math.nan
    elevation: float = math.nan
    extra: tuple[tuple[str, str], ...] = ()  # further columns for stations.csv
    by_name: bool = (
        False  # whether it has no id of its own, and so may be another file's station of this name
    )


@dataclass
class Batch:
    sheet: str
    layout: str  # for the summary
    rows: NDArray[np.int32]
    times: Minutes
    offsets: NDArray[np.int16] | int  # from UTC
    places: list[Place]
    stations: NDArray[Any]  # each row's place
    values: dict[str, Floats]  # by variable, in the data set's units; NaN is missing
    credit: str = ""  # of a publisher, whose units are beyond doubt
    notes: list[str] = field(default_factory=list)
    columns: set[str] = field(default_factory=set)  # the roles that --column filled


@lru_cache(maxsize=1 << 14)
def words(text: str) -> tuple[str, ...]:
    """A heading without case, accents and punctuation."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return tuple(re.findall(r"[^\W_]+", plain.casefold()))


def squeezed(text: str) -> str:
    return "".join(words(text))


def find(header: list[str], names: Mapping[str, str]) -> dict[str, int]:
    """The place of each role whose name is in a header, however it is spaced or cased."""
    places = {squeezed(name): place for place, name in enumerate(header)}
    return {role: places[squeezed(name)] for role, name in names.items() if squeezed(name) in places}


def _coordinates(column: Column, role: str) -> Floats:
    low, high = RANGES[role]
    values = column.numbers((low, high), remedy="Write it in decimal degrees." * (role != "elevation"))
    if (bad := (values < low) | (values > high)).any():
        column.fail(bad.argmax(), f"is not between {low} and {high}.")
    return values


def one_coordinate(sheet: str, row: int, role: str, text: str) -> float:
    return float(_coordinates(Column.of(sheet, role, [text], [row]), role)[0])


def read_places(table: Table) -> tuple[list[Place], NDArray[np.int32]]:
    """The distinct stations in the roles `station`, `name` and the coordinates, and each row's."""
    roles = [role for role in ("station", "name", *RANGES) if role in table]
    which = table[roles[0]].distinct[1]
    for role in roles[1:]:
        texts, codes = table[role].distinct
        which = _renumbered(which.astype(np.int64) * len(texts) + codes)
    if (count := which.max(initial=-1) + 1) > MOST_PLACES:
        raise InputError(
            f"{table[roles[0]].sheet}: the columns {', '.join(table[role].name for role in roles)} describe "
            f"{count:,} stations, over the limit of {MOST_PLACES:,}. Is --column station=NAME needed?"
        )
    firsts = np.zeros(count, np.int64)
    firsts[which[::-1]] = np.arange(len(which))[::-1]

    columns, fields = {}, {}
    for role in roles:
        texts, codes = table[role].distinct
        fields[role] = [_tidy(texts[code]) for code in codes[firsts]]
        columns[role] = Column.of(table[role].sheet, table[role].name, fields[role], table.rows[firsts])
    numbers = {role: _coordinates(columns[role], role) for role in RANGES if role in table}
    places = []
    for at in range(len(firsts)):
        id, name = (fields[role][at] if role in fields else "" for role in ("station", "name"))
        if not (id or name):
            columns[roles[0]].fail(at, "is empty. Every row must name its station.")
        if "\ufffd" in id + name:
            column = columns["station" if "\ufffd" in id else "name"]
            column.fail(at, "is not UTF-8. Name the file's encoding, as in --encoding cp1252.")
        position = (float(numbers[role][at]) if role in numbers else math.nan for role in RANGES)
        latitude, longitude, elevation = position
        id = re.sub(r"^(\d+)\.0$", r"\1", id)  # a whole number that passed through a float
        places.append(Place(id or name, name, latitude, longitude, elevation, by_name=not id))
    return places, which


def _tidy(text: str) -> str:
    """One spelling of what looks the same: single spaces, composed accents, no control characters."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f\u200b]", " ", unicodedata.normalize("NFC", text)).split())


def _renumbered(keys: NDArray[np.int64]) -> NDArray[np.int32]:
    codes: NDArray[np.int32] = pa.array(keys).dictionary_encode().indices.to_numpy()
    return codes

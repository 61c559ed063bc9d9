"""Stations as a table describes them."""

from __future__ import annotations

import math
import re
import unicodedata
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.stations.data.units import squeezed, words
from campaign_jobs.tables.columns import Column, Floats, Table

EXTRA = ("coastal", "coast_km")  # what else a station table may give
MOST_PLACES = 50_000  # in one table
RANGES = {"latitude": (-90, 90), "longitude": (-180, 360), "elevation": (-500, 8850)}
PLACE_ROLES = ("station", "name", *RANGES, *EXTRA)
FOOT = 0.3048


@dataclass(frozen=True)
class Place:
    """A station as one file describes it."""

    id: str
    name: str = ""
    latitude: float = math.nan
    longitude: float = math.nan
    elevation: float = math.nan
    extra: tuple[tuple[str, str], ...] = ()  # further columns for stations.csv
    by_name: bool = False  # True if it has no id, and so may be another file's station of this name


def _coordinates(column: Column, role: str) -> Floats:
    """Degrees north or east, or metres. A cell or its heading may say S, W or feet."""
    bare = pc.replace_substring_regex(column.texts, r"(?i)(\d) ?°? ?([NSEW]|m|f(ee)?t)?$", r"\1")
    low, high = RANGES[role]
    remedy = "" if role == "elevation" else "Write it in decimal degrees."
    values = replace(column, written=bare).numbers((low, high), remedy=remedy)
    unit = {"latitude": "s|south", "longitude": "w|west", "elevation": "ft|feet"}[role]
    other = column.matches(f"(?i).*[^a-z]({unit})") | ("".join(words(column.name)[-1:]) in unit.split("|"))
    values = np.where(other, (FOOT * values).round(2) if role == "elevation" else -np.abs(values), values)
    if (bad := (values < low) | (values > high)).any():
        column.fail(bad.argmax(), f"is not between {low} and {high}.")
    return values


def read_places(table: Table) -> tuple[list[Place], NDArray[np.int32]]:
    """The distinct stations in the roles `station`, `name` and the coordinates, and each row's."""
    table = Table({role: table[role] for role in PLACE_ROLES if role in table})
    first, *others = table.values()
    which = first.codes
    for column in (column for column in others if len(column.written) > 1):
        which = pd.factorize(which.astype(np.int64) * len(column.written) + column.codes)[0].astype(np.int32)
    if (count := which.max(initial=-1) + 1) > MOST_PLACES:
        raise InputError(
            f"{first.sheet}: the columns {', '.join(column.name for column in table.values())} describe "
            f"{count:,} stations, over the limit of {MOST_PLACES:,}. Is --column station=NAME needed?"
        )
    firsts = np.zeros(count, np.int64)
    firsts[which[::-1]] = np.arange(len(which))[::-1]
    table = table.taking(firsts)

    texts = {role: list(map(_tidy, c.texts.take(c.codes).to_pylist())) for role, c in table.items()}
    numbers = {role: _coordinates(table[role], role).tolist() for role in RANGES if role in table}
    # Under these headings, the station may not go by the number that other files use.
    by_name = squeezed(first.name) in ("compno", "station", "site")
    places = []
    for at in range(count):
        id, name = (texts[role][at] if role in texts else "" for role in ("station", "name"))
        if not (id or name):
            table.first.fail(at, "is empty. Every row must name its station.")
        if "\ufffd" in id + name:
            column = table["station" if "\ufffd" in id else "name"]
            column.fail(at, "is not UTF-8. Name the file's encoding, as in --encoding cp1252.")
        if re.fullmatch(r"\d+\.0|[1-9]\d{0,2}(,\d{3})+|[1-9]\d{0,2}([ .]\d{3}){2,}", id):
            id = re.sub(r"\.0$|\D", "", id)  # a whole number that a spreadsheet has formatted
        extra = tuple((role, texts[role][at]) for role in EXTRA if role in texts)
        position = {role: values[at] for role, values in numbers.items()}
        places.append(Place(id or name, name, **position, extra=extra, by_name=by_name or not id))
    return places, which


def _tidy(text: str) -> str:
    """One spelling of what looks the same: single spaces, composed accents, no control characters."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f\u200b]", " ", unicodedata.normalize("NFC", text)).split())

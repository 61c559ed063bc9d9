"""Dates and times of day, as minutes since 1970. A spelling that could mean two dates is refused."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from campaign_jobs.tables.columns import Column, Floats, Table
from campaign_jobs.tables.zones import zone_of

Minutes = NDArray[np.int64]
Offsets = NDArray[np.int16]  # minutes east of UTC

DAY = 24 * 60
YEARS = (1800, 2199)
NO_OFFSET = 9999  # in place of an offset, where a time states none
# The formats that pandas tries, once punctuation has become spaces. Those of ORDERS can be confused.
DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%d %B %y", "%Y %b %d")
ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
CLOCKS = ("%H:%M:%S", "%H:%M", "%H", "%H%M", "%H%M%S", "%H:%M:%S:%f")
AM_PM = ("%I:%M:%S%p", "%I:%M%p", "%I%p", "%H:%M:%S%p", "%H:%M%p")
_SPREADSHEET_EPOCH = -25569  # 30 December 1899, in days since 1970
# Where a date ends and its time of day begins, the usual spelling first. After digits, a time needs no colon.
_STAMPS = (
    r"^(?P<date>\d{4}-\d\d-\d\d)[T ](?P<clock>\d\d:\d\d.*)$",
    r"(?i)^(?P<date>\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})[t ]"
    r"\s*(?P<clock>\d\d?(?:\.\d\d){0,2}z?|\d{4}(?:\d\d)?\s*(?:z|utc)?)$",
    r"(?i)^(?P<date>(?:18|19|20)\d{6})[t _]?(?P<clock>(?:\d\d){1,3}\s*(?:z|utc)?)$",
    r"(?i)^(?P<date>.*?)(?:(?:t|,?\s+(?:at )?|_)(?P<clock>\d\d?(?:[:h]\d\d.*|h|\s*[ap]\.?m.*)))?$",
)


def stamp(minutes: float | np.integer[Any]) -> str:
    return str(np.datetime64(int(minutes), "m")).replace("T", " ")


@lru_cache(maxsize=32)  # the files of one import mostly share their dates and hours
def _parsed(texts: tuple[str, ...], formats: tuple[str, ...]) -> Floats:
    """Minutes since 1970 by the first format that fits each text, or NaN. Do not write to the result."""
    cells, minutes = np.array(texts, object), np.full(len(texts), np.nan)
    for form in formats:
        if (left := np.isnan(minutes)).any():
            found = pd.to_datetime(cells[left], format=form, errors="coerce")
            found = found.where((found.year >= YEARS[0]) & (found.year <= YEARS[1]))
            minutes[left] = (found.to_numpy("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "m")
    return minutes


@lru_cache(maxsize=1 << 16)
def _spaced(date: str) -> str:
    date = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|(?<=sep)t\b", "", date)
    return " ".join(re.findall(r"\d+|[a-z]+", re.sub(r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1 \2 \3", date)))


def _dates(column: Column, dates: pa.DictionaryArray, order: str | None) -> Minutes:
    """When the date in each of a column's distinct texts starts. One order of day and month must fit all."""
    texts, which = dates.dictionary.to_pylist(), dates.indices.to_numpy()
    spaced = tuple(_spaced(text.lower()) if re.search(r"\d", text) else "" for text in texts)  # not "today"
    days = _parsed(spaced, DATES).copy()
    for at in np.flatnonzero(np.isnan(days)):
        if re.fullmatch(r"[2-6]\d{4}([.,]\d+)?", text := texts[at]):  # a spreadsheet's count of days
            days[at] = round((float(text.replace(",", ".")) + _SPREADSHEET_EPOCH) * DAY)
    if np.isnan(days).any():
        read = {name: np.where(np.isnan(days), _parsed(spaced, ORDERS[name]), days) for name in ORDERS}
        column.refuse(np.isnan(np.fmin.reduce(list(read.values())))[which], "is not a date.")
        # How far down the column each order holds. If none holds to the end, the longest is taken as meant.
        reach = {n: np.append(np.isnan(read[n]), True).argmax() for n in ([order] if order else read)}
        orders = [name for name in reach if reach[name] == max(reach.values())]
        days = read[orders[0]]
        column.refuse(np.isnan(days)[which], f"is not a date in the order {' or '.join(orders)}.")
        differ = np.any([read[name] != days for name in orders], axis=0)
        meant = {stamp(read[name][differ.argmax()])[:10]: name for name in orders}
        column.refuse(
            differ[which],
            f"is ambiguous: no row settles the order of day and month. It could be {' or '.join(meant)}. "
            f"Give --date-order {' or '.join(meant.values())}, or write dates as YYYY-MM-DD.",
        )
    return np.asarray(days[which], np.int64)


def _clocks(column: Column, cells: pa.DictionaryArray) -> tuple[Minutes, Offsets]:
    """Minutes since midnight and the stated offset, for each distinct text. 24:00 is the next midnight."""
    texts = ["".join(text.lower().split()) or "0" for text in cells.dictionary.to_pylist()]
    width = 4 if any(re.fullmatch(r"\d{3,4}", text) for text in texts) else 0  # HHMM may have lost its zeros
    clocks, offsets, which = [], [], cells.indices.to_numpy()
    for text in texts:
        clock, zone = re.split(r"(?=utc|gmt|z|[-+]|$)", text, maxsplit=1)
        clock = re.sub(r"(?<=[ap])\.m\.?$", "m", re.sub(r"^(\d+)(\.0|h)$", r"\1", clock).zfill(width))
        clocks.append(re.sub(r"[h.](?=\d\d)|(?<=:\d\d:\d\d)[.,]", ":", clock))
        offset = stated.utcoffset(None) if (stated := zone_of(zone)) else None
        offsets.append(offset.total_seconds() / 60 if offset is not None else np.nan if zone else NO_OFFSET)
    minutes = np.floor(_parsed(tuple(clocks), CLOCKS + AM_PM) % DAY + 0.5)
    minutes[[bool(re.fullmatch(r"24(:?00)*", clock)) for clock in clocks]] = DAY
    remedy = "Write it as 13:00, 13:00Z or 13:00+02:00."
    column.refuse(np.isnan(minutes + offsets)[which], f"has no readable time of day. {remedy}")
    return minutes.astype(np.int64)[which], np.array(offsets, np.int16)[which]


def _stamps(column: Column, order: str | None) -> tuple[Minutes, Offsets]:
    texts, which = column.texts, column.codes
    if pc.all(pc.match_substring_regex(texts, r"^(\d{9}|1[0-8]\d{8})(000)?$")).as_py():  # Unix time
        seconds = np.array([int(t) // 1000 if len(t) > 10 else int(t) for t in texts.to_pylist()])
        return ((seconds + 30) // 60)[which], np.zeros(len(which), np.int16)
    parts = pc.extract_regex(texts, _STAMPS[0])
    if parts.null_count:
        parts = pc.coalesce(parts, *(pc.extract_regex(texts, pattern) for pattern in _STAMPS[1:]))
    dates, clocks = (pc.struct_field(parts, at).fill_null("").dictionary_encode() for at in range(2))
    start, (minutes, offsets) = _dates(column, dates, order), _clocks(column, clocks)
    return (start + minutes)[which], offsets[which]


def _assembled(table: Table) -> Minutes:
    start = (table["year"].integers(*YEARS) - 1970).astype("datetime64[Y]")
    role = "day_of_year"
    if "month" in table and "day" in table:
        start, role = start.astype("datetime64[M]") + table["month"].integers(1, 12) - 1, "day"
    days = start.astype("datetime64[D]") + table[role].integers(1, 366) - 1
    if (late := days.astype(start.dtype) != start).any():
        table[role].fail(late.argmax(), f"does not exist in {start[late.argmax()]}.")
    minutes: Minutes = days.astype(np.int64) * DAY
    return minutes


def read_times(table: Table, order: str | None = None) -> tuple[Minutes, Offsets]:
    """Each row's time as written, and its offset from UTC in minutes, or NO_OFFSET.

    The date is in the role `time`, or in `year` with `month` and `day` or with `day_of_year`. The roles
    `hour` and `minute` are added to it, unless `time` holds times of day.
    """
    if "time" in table:
        minutes, offsets = _stamps(table["time"], order)
        if (minutes % DAY).any():
            return minutes, offsets
    else:
        minutes, offsets = _assembled(table), np.full(len(table.rows), NO_OFFSET, np.int16)
    if hours := table.get("hour"):
        hours.refuse(np.array(pc.equal(hours.texts, "")), "is empty.")
        clock, stated = (each[hours.codes] for each in _clocks(hours, hours.texts.dictionary_encode()))
        minutes, offsets = minutes + clock, np.where(stated == NO_OFFSET, offsets, stated)
    if "minute" in table:
        minutes = minutes + table["minute"].integers(0, 59)
    return minutes, offsets

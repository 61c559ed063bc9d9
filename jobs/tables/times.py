"""Dates and times of day, as minutes since 1970. A spelling that could mean two dates is refused."""

from __future__ import annotations

import contextlib
import re
from datetime import date, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from campaign_jobs.tables.columns import Column, Table

Minutes = NDArray[np.int64]

DAY = 24 * 60
YEARS = (1800, 2199)
NO_OFFSET = 9999  # in place of an offset from UTC, where a time states none
ORDERS = {"dmy": "%d %m {}", "mdy": "%m %d {}", "ymd": "{} %m %d"}
_SPREADSHEET_EPOCH = (date(1899, 12, 30) - date(1970, 1, 1)).days
_STAMP = (
    r"(?i)^(?P<date>.*?)(?:(?:t|,?\s+(?:at )?|_)"
    r"(?P<clock>\d{1,2}(?:[:h]\d\d.*|h|\s*[ap]\.?m.*)))?$"
)
# After a date in digits, a time of day needs no colon.
_TERSE = (
    r"(?i)^(?P<date>\d{4}[-/.]\d\d?[-/.]\d\d?[t ]|\d\d?[-/.]\d\d?[-/.]\d{4}[t ]|(?:19|20)\d{6}[t _]?)"
    r"\s*(?P<clock>\d\d?(?:\.\d\d){0,2}z?|\d{4}(?:\d\d)?\s*(?:z|utc)?)$"
)
_CLOCK = re.compile(
    r"(\d{1,2}?)(?:[:h.]?(\d\d)(?:[:.]?(\d\d(?:[.,]\d+)?))?|h|\.0)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(z|utc|gmt)?\s*(?:([-+])(\d\d?):?(\d\d)?)?",
    re.IGNORECASE,
)


def stamp(minutes: int | np.integer) -> str:
    return str(np.datetime64(int(minutes), "m")).replace("T", " ")


def _since_1970(moment: datetime) -> int:
    if not YEARS[0] <= moment.year <= YEARS[1]:
        raise ValueError(moment)
    return (moment.date() - date(1970, 1, 1)).days * DAY


@lru_cache(maxsize=1 << 17)
def _readings(text: str) -> dict[str, int]:
    """The minute at which a date starts, under each order of day, month and year that it allows."""
    found = {}
    with contextlib.suppress(ValueError, OverflowError):
        if parts := re.fullmatch(r"(\d{4})[-/. ](\d\d?)[-/. ](\d\d?)|(\d{4})(\d\d)(\d\d)(?:\.0)?", text):
            year, month, day = map(int, filter(None, parts.groups()))
            return dict.fromkeys(ORDERS, _since_1970(datetime(year, month, day)))
        if parts := re.fullmatch(r"(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d\d(\d\d)?)", text):
            for order, form in ORDERS.items():
                with contextlib.suppress(ValueError):
                    form = form.format("%Y" if parts[4] else "%y")
                    found[order] = _since_1970(datetime.strptime(" ".join(parts.groups()[:3]), form))
        elif re.fullmatch(r"[2-6]\d{4}(\.\d+)?", text):  # a spreadsheet's count of days
            return dict.fromkeys(ORDERS, round((float(text) + _SPREADSHEET_EPOCH) * DAY))
        elif re.fullmatch(r"\D*\d{1,4}\D+\d{1,4}\D*", text):  # with a month's name
            # Whatever the text leaves out would come from the default, so two defaults must agree.
            one, other = (parser.parse(text, default=datetime(2000 + n, n, n), dayfirst=True) for n in (1, 3))
            if one == other:
                return dict.fromkeys(ORDERS, _since_1970(one))
    return found


@lru_cache(maxsize=1 << 17)
def _clock(text: str) -> tuple[int, int] | None:
    """Minutes since midnight, and the stated offset from UTC. 24:00 is the next midnight."""
    if not (parts := _CLOCK.fullmatch(text or "0")):
        return None
    hours, minutes, seconds, half, utc, sign, zone_hours, zone_minutes = parts.groups(default="")
    hour, minute = int(hours), int(minutes or 0)
    if half and 1 <= hour <= 12:
        hour = hour % 12 + 12 * (half.lower() == "p")
    if minute > 59 or 60 * hour + minute > DAY:
        return None
    offset = 0 if utc else NO_OFFSET
    if sign:
        offset = int(f"{sign}1") * (60 * int(zone_hours) + int(zone_minutes or 0))
    return 60 * hour + minute + (seconds >= "30"), offset


def _dates(column: Column, texts: list[str], which: NDArray[np.int32], order: str | None) -> Minutes:
    """`texts[which]` is the date in each of the column's distinct cells. One order must fit them all."""
    readings = [_readings(text.rstrip("Tt _")) for text in texts]
    possible = [order] if order else list(ORDERS)
    for code, reading in enumerate(readings):
        if not (fitting := [name for name in possible if name in reading]):
            cause = f"is not a date in the order {' or '.join(possible)}, as the others are."
            column.fail_text(np.argmax(which == code), cause if reading else "is not a date.")
        possible = fitting
    for code, reading in enumerate(readings):
        if len(days := {stamp(reading[name])[:10]: name for name in possible}) > 1:
            column.fail_text(
                np.argmax(which == code),
                f"is ambiguous: no row settles the order of day and month. It could be {' or '.join(days)}. "
                f"Give --date-order {' or '.join(days.values())}, or write dates as YYYY-MM-DD.",
            )
    return np.array([reading[possible[0]] for reading in readings], np.int64)[which]


def _clocks(column: Column, texts: list[str], which: NDArray[np.intp]) -> tuple[Minutes, NDArray[np.int16]]:
    clocks = [_clock(text) for text in texts]
    if None in clocks:
        column.fail_text(
            np.argmax(which == clocks.index(None)),
            "has no readable time of day. Write it as 13:00, 13:00Z or 13:00+02:00.",
        )
    minutes, offsets = np.array(clocks, np.int64).reshape(-1, 2)[which].T
    return minutes, offsets.astype(np.int16)


def _stamps(column: Column, order: str | None) -> tuple[Minutes, NDArray[np.int16]]:
    texts, which = column.distinct
    text = pa.array(texts, pa.string())
    if pc.all(pc.match_substring_regex(text, r"^(\d{9}|1[0-8]\d{8})(000)?$")).as_py():  # Unix time
        seconds = np.array([int(t) // 1000 if len(t) > 10 else int(t) for t in texts])
        return ((seconds + 30) // 60)[which], np.zeros(len(which), np.int16)
    parts = pc.coalesce(pc.extract_regex(text, _TERSE), pc.extract_regex(text, _STAMP))
    days, clocks = (
        pc.struct_field(parts, name).fill_null("").dictionary_encode() for name in ("date", "clock")
    )
    start = _dates(column, days.dictionary.to_pylist(), days.indices.to_numpy(), order)
    minutes, offsets = _clocks(column, clocks.dictionary.to_pylist(), clocks.indices.to_numpy())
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


def read_times(table: Table, order: str | None = None) -> tuple[Minutes, NDArray[np.int16]]:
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
    if "hour" in table:
        texts, which = table["hour"].distinct
        if "" in texts:
            table["hour"].fail_text(texts.index(""), "is empty.")
        if any(re.fullmatch(r"\d{3,4}", text) for text in texts):  # HHMM that lost its leading zeros
            texts = [text.zfill(4) for text in texts]
        clock, stated = _clocks(table["hour"], texts, np.arange(len(texts)))
        minutes, offsets = (
            minutes + clock[which],
            np.where(stated[which] == NO_OFFSET, offsets, stated[which]),
        )
    if "minute" in table:
        minutes = minutes + table["minute"].integers(0, 59)
    return minutes, offsets

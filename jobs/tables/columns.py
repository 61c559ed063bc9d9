"""Columns of text that know where they came from, and how their cells become numbers."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from campaign import InputError

Floats = NDArray[np.float64]
Limits = tuple[float, float]

ANYTHING = (-math.inf, math.inf)
# Words and signs that stand for a missing value, in lower case.
MISSING = (
    r"^([-*=.?/–—]*|m|n\.?/?[ad]\.?|#(n/a|value!|div/0!|num!)|<na>|nan|null|none|nil|missing|no data|\\n)$"
)
# Numbers that do so too, where the quantity cannot take them.
NINES = [
    float(f"{sign}{'9' * whole}.{'9' * part}") for sign in "+-" for whole in range(2, 7) for part in range(3)
]
TOTALS = r"(grand )?totals?|sum|mean|average|avg"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?$"
_PADDING = " \t\u00a0\ufeff\"'"


def _matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)
    return found


def within(values: Floats, limits: Limits) -> NDArray[np.bool_]:
    return (values >= limits[0]) & (values <= limits[1])


def parse_numbers(
    text: pa.Array, limits: Limits = ANYTHING, words: Mapping[str, float] | None = None
) -> tuple[Floats, NDArray[np.bool_]]:
    """The numbers in `text`, NaN where missing, and which cells are neither.

    `limits` are what the quantity can be. They tell a missing-value code from a reading, and 1,013 hPa from
    1,013 mm. `words` gives the value of other cells, by their lower-case text.
    """
    text = pc.utf8_trim(text, _PADDING)
    try:
        values = (
            pc.if_else(pc.equal(text, ""), "nan", pc.replace_substring(text, ",", "."))
            .cast(pa.float64())
            .to_numpy()
            .copy()
        )
        unreadable = np.isinf(values)
    except pa.ArrowInvalid:
        values, unreadable = _spelled_numbers(pc.utf8_lower(text), words or {})
    outside = ~within(values, limits) & ~np.isnan(values)
    if outside.any() or (values == -9.999).any():
        grouped, thousands = _matches(text, r"^-?[1-9]\d{0,2}[.,]\d{3}$"), np.round(values * 1000)
        better = grouped & outside & within(thousands, limits)
        code = grouped & (thousands == -9999) & (limits != ANYTHING)
        if not (grouped & ~better & ~code).any():  # else three decimals are this column's habit
            better |= code
        values[better] = thousands[better]
    values[np.isin(values, NINES) & ~within(values, limits)] = np.nan
    return values, unreadable


def _spelled_numbers(text: pa.Array, words: Mapping[str, float]) -> tuple[Floats, NDArray[np.bool_]]:
    plain = pc.replace_substring(text, "−", "-")
    # With both marks, or spaces, the thousands are beyond doubt.
    plain = pc.replace_substring_regex(plain, "^(-?\\d{1,3})[ '\u00a0\u202f](\\d{3}([.,]\\d+)?)$", r"\1\2")
    plain = pc.replace_substring_regex(plain, r"^(-?\d{1,3}),(\d{3}\.\d+)$", r"\1\2")
    plain = pc.replace_substring_regex(plain, r"^(-?\d{1,3})\.(\d{3},\d+)$", r"\1\2")
    plain = pc.replace_substring(plain, ",", ".")
    number = _matches(plain, _NUMBER)
    values = pc.if_else(number, plain, "nan").cast(pa.float64()).to_numpy().copy()
    unreadable = ~number & ~_matches(text, MISSING)
    for place in np.flatnonzero(~number):
        if (word := text[int(place)].as_py()) in words:
            values[place], unreadable[place] = words[word], False
    return values, unreadable


@dataclass(frozen=True)
class Column:
    sheet: str
    name: str
    cells: pa.ChunkedArray  # of dictionary arrays
    rows: NDArray[np.int32]  # each cell's row in the sheet

    @classmethod
    def of(cls, sheet: str, name: str, cells: list[str], rows: Any) -> Column:
        coded = pa.chunked_array([pa.array(cells, pa.string()).dictionary_encode()])
        return cls(sheet, name, coded, np.asarray(rows, np.int32))

    def fail(self, place: int | np.integer[Any], cause: str) -> NoReturn:
        text = self.cells[int(place)].as_py().strip()
        raise InputError(f"{self.sheet}, row {self.rows[place]}: {self.name} {text[:60]!r} {cause}")

    @cached_property
    def distinct(self) -> tuple[list[str], NDArray[np.int32]]:
        """The texts that occur, and which of them each cell holds."""
        coded = self.cells.combine_chunks()
        codes = coded.indices.to_numpy()
        used = np.zeros(len(coded.dictionary), bool)
        used[codes] = True
        texts = pc.utf8_trim(coded.dictionary.filter(used), _PADDING).to_pylist()
        return texts, codes if used.all() else (used.cumsum(dtype=np.int32) - 1)[codes]

    def fail_text(self, code: int | np.integer[Any], cause: str) -> NoReturn:
        """Fail at the first cell that holds one of the distinct texts."""
        self.fail(np.argmax(self.distinct[1] == code), cause)

    def matches(self, pattern: str) -> NDArray[np.bool_]:
        found = [
            _matches(pc.utf8_trim(chunk.dictionary, _PADDING), f"^(?:{pattern})$")[chunk.indices.to_numpy()]
            for chunk in self.cells.chunks
        ]
        return np.concatenate([np.empty(0, bool), *found])

    def numbers(
        self,
        limits: Limits = ANYTHING,
        words: Mapping[str, float] | None = None,
        missing: Collection[str] = (),
        remedy: str = "",
    ) -> Floats:
        """See `parse_numbers`. `missing` are further codes, be they words or numbers."""
        words = {**(words or {}), **{code.strip().lower(): math.nan for code in missing}}
        codes = parse_numbers(pa.array(missing, pa.string()))[0] if missing else np.empty(0)
        numbers, first = np.empty(len(self.rows)), 0
        for chunk in self.cells.chunks:
            values, unreadable = parse_numbers(chunk.dictionary, limits, words)
            values[np.isin(values, codes)] = np.nan
            which = chunk.indices.to_numpy()
            if unreadable.any() and (bad := unreadable[which]).any():
                self.fail(first + bad.argmax(), f"is not a number. {remedy}".strip())
            numbers[first : first + len(which)] = values[which]
            first += len(which)
        return numbers

    def integers(self, low: int, high: int) -> NDArray[np.int64]:
        values = self.numbers()
        if (bad := ~within(values, (low, high)) | (values != np.round(values))).any():
            self.fail(bad.argmax(), f"is not a whole number from {low} to {high}.")
        return values.astype(np.int64)


class Table(dict[str, Column]):
    """Columns of equal length, by the role that a reader gave them."""

    @property
    def rows(self) -> NDArray[np.int32]:
        return next(iter(self.values())).rows

    def keeping(self, kept: NDArray[np.bool_]) -> Table:
        if kept.all():
            return self
        rows, mask = self.rows[kept], pa.array(kept)
        return Table({role: replace(c, cells=c.cells.filter(mask), rows=rows) for role, c in self.items()})

    def without_notes(self) -> Table:
        """Drop empty rows, remarks in a single cell, comments, totals and repeats of the header."""
        columns = list(self.values())
        filled, repeats = np.zeros(len(self.rows), np.int16), np.ones(len(self.rows), bool)
        for column in columns:
            if (filled < 2).any():
                filled += column.matches("(?s).+")
            if repeats.any():
                repeats &= column.matches("(?i)" + re.escape(column.name.strip(_PADDING)))
        summary = next(iter(self.values())).matches(f"(?i)#( .*)?|({TOTALS}):?")
        if summary.any() and (dates := self.get("time") or self.get("year")):
            summary &= ~dates.matches(r"[^#]*\d.*")  # a station may be called SUM
        return self.keeping((filled > 1) & ~repeats & ~summary)

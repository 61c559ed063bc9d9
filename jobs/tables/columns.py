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
Mask = NDArray[np.bool_]
Limits = tuple[float, float]

ANYTHING = (-math.inf, math.inf)
# Words and signs that stand for a missing value, in lower case.
MISSING = r"[-*=.?/–—]*|m|n\.?/?[ad]\.?|#(n/a|value!|div/0!|num!)|<na>|nan|null|none|nil|missing|no data|\\n"
# Numbers that do so too, where the quantity cannot take them.
NINES = [float(f"{sign}{'9' * n}.{'9' * part}") for sign in "+-" for n in range(2, 7) for part in range(3)]
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"
_EITHER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # as 1,250, whose mark may set off decimals or thousands
_GROUPED = re.compile(r"([-+]?\d{1,3})(?:[ '\u00a0\u202f](\d{3})|[.,](\d{3})(?=[.,]))([.,]\d+)?")
_NOTE = r"(?i)#( .*)?|((grand )?totals?|sum|mean|average|avg):?"
_PADDING = " \t\u00a0\ufeff\"'"


def _matches(texts: pa.Array, pattern: str) -> Mask:
    found: Mask = pc.match_substring_regex(texts, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)
    return found


def within(values: Floats, limits: Limits) -> Mask:
    return (values >= limits[0]) & (values <= limits[1])


@dataclass(frozen=True)
class Column:
    """Cells repeat, so a column keeps each distinct text once and parses it once."""

    sheet: str
    name: str
    written: pa.Array  # the distinct texts, as the file has them
    codes: NDArray[np.int32]  # which of them each cell holds
    rows: NDArray[np.int32]  # each cell's row in the sheet
    marks: str = ""  # the decimal marks that the file is seen to use

    @classmethod
    def of(cls, sheet: str, name: str, cells: Any, rows: Any, which: Any = slice(None)) -> Column:
        """`cells` is a list of texts or an Arrow dictionary array. `which` may pick one for each row."""
        coded = pa.array(cells, pa.string()).dictionary_encode() if isinstance(cells, list) else cells
        coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
        return cls(sheet, name, coded.dictionary, coded.indices.to_numpy()[which], np.asarray(rows, np.int32))

    @cached_property
    def texts(self) -> pa.Array:
        return pc.utf8_trim(self.written, _PADDING)

    def fail(self, place: int | np.integer[Any], cause: str) -> NoReturn:
        text = self.texts[self.codes[place]].as_py()
        raise InputError(f"{self.sheet}, row {self.rows[place]}: {self.name} {text[:60]!r} {cause}")

    def refuse(self, bad: Mask, cause: str) -> None:
        """Fail at the first cell whose distinct text is `bad`, if there is one."""
        if bad.any():
            self.fail(bad[self.codes].argmax(), cause)

    def matches(self, pattern: str) -> Mask:
        found = _matches(self.texts, pattern)
        return found[self.codes] if found.any() else np.zeros(len(self.codes), bool)

    def numbers(
        self,
        limits: Limits = ANYTHING,
        words: Mapping[str, float] | None = None,
        missing: Collection[str] = (),
        remedy: str = "",
    ) -> Floats:
        """The cells as numbers, NaN where missing.

        `limits` are what the quantity can be, and tell a run of nines from a reading. `words` gives the value
        of other cells by their lower-case text. `missing` are further codes, be they words or numbers.
        """
        known = {**(words or {}), **{code.strip().lower().replace(",", "."): math.nan for code in missing}}
        plain = pc.replace_substring(pc.replace_substring(self.texts, "−", "-"), ",", ".")
        number = _matches(plain, NUMBER)
        values: Floats = pc.if_else(number, plain, "nan").cast(pa.float64()).to_numpy().copy()
        for at in np.flatnonzero(~number):
            if (text := plain[at].as_py().lower()) in known:
                values[at] = known[text]
            elif parts := _GROUPED.fullmatch(text):
                values[at] = float("".join(parts.groups(default="")))
            elif not re.fullmatch(MISSING, text):
                self.fail(np.argmax(self.codes == at), f"is not a number. {remedy}".strip())
        if (either := _matches(self.texts, _EITHER)).any():
            for mark in ".,":
                chosen = either & _matches(self.texts, f".*[{mark}].*")
                if chosen.any() and self._sets_off_thousands(mark, chosen, values[chosen], limits):
                    values[chosen] = np.round(1000 * values[chosen])
        values[np.isin(values, NINES) & ~within(values, limits)] = np.nan
        values[np.isin(values, [float(code) for code in known if re.fullmatch(NUMBER, code)])] = np.nan
        return values[self.codes]

    def _sets_off_thousands(self, mark: str, cells: Mask, decimals: Floats, limits: Limits) -> bool:
        if len(self.marks) == 1:
            return mark != self.marks
        # The file shows both marks or neither, so only what the quantity can be is left to tell.
        large = bool((within(1000 * decimals, limits) | (decimals == -9.999)).any())
        if large and within(decimals, limits).any():
            self.refuse(cells, f"is ambiguous: '{mark}' may mark thousands. Drop it if so, or else add a 0.")
        return large

    def integers(self, low: int, high: int) -> NDArray[np.int64]:
        values = self.numbers((low, high))
        if (bad := ~within(values, (low, high)) | (values != np.round(values))).any():
            self.fail(bad.argmax(), f"is not a whole number from {low} to {high}.")
        return values.astype(np.int64)


class Table(dict[str, Column]):
    """Columns of equal length, by the role that a reader gave them."""

    @property
    def first(self) -> Column:
        return next(iter(self.values()))

    @property
    def rows(self) -> NDArray[np.int32]:
        return self.first.rows

    def taking(self, chosen: Mask | NDArray[np.intp]) -> Table:
        if chosen.dtype == bool and chosen.all():
            return self
        rows, taken = self.rows[chosen], Table()
        for role, column in self.items():
            codes, used = column.codes[chosen], np.zeros(len(column.written), bool)
            used[codes] = True
            codes = (used.cumsum(dtype=np.int32) - 1)[codes]
            taken[role] = replace(column, written=column.written.filter(used), codes=codes, rows=rows)
        return taken

    def with_marks(self, known: str = "") -> Table:
        """Settle the decimal mark for all columns at once, from the numbers that leave no doubt of it."""
        cells = [c.texts for role, c in self.items() if role not in ("time", "hour", "station", "name")]
        for mark in ".,":
            form = rf"[-+]?(\d*|\d{{1,3}}[^\d{mark}]\d{{3}})[{mark}]\d+"
            marked = (texts.filter(pc.match_substring(texts, mark)) for texts in cells)
            if mark not in known and any((_matches(c, form) & ~_matches(c, _EITHER)).any() for c in marked):
                known += mark
        return Table({role: replace(column, marks=known) for role, column in self.items()})

    def without_notes(self) -> Table:
        """Drop empty rows, remarks in a single cell, comments, totals and repeats of the header."""
        filled, repeats = np.zeros(len(self.rows), np.int16), np.ones(len(self.rows), bool)
        for column in self.values():
            if (filled < 2).any():
                filled += column.matches("(?s).+")
            if repeats.any():
                repeats &= column.matches("(?i)" + re.escape(column.name.strip(_PADDING)))
        notes = self.first.matches(_NOTE)
        # A station may be called SUM. Unlike a total, its row has a date or a position.
        if notes.any() and (proof := self.get("time") or self.get("year") or self.get("latitude")):
            notes &= ~proof.matches(r"[^#]*\d.*")
        return self.taking((filled > 1) & ~repeats & ~notes)

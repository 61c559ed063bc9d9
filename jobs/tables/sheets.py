"""CSV files, workbook sheets and Parquet files as one thing: numbered rows of text."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import cached_property, lru_cache
from typing import Any, BinaryIO, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pv
import pyarrow.parquet as pq
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineWorkbook

from campaign import InputError
from campaign_jobs.tables.columns import Column, Table
from campaign_jobs.tables.sources import Source

Row = tuple[int, list[str]]  # its number, from 1, and its cells
Body = tuple[NDArray[Any], list[Any]]  # the numbers of the rows, and the cells of each wanted column

HEAD = 100  # a header must lie within this many rows
BLOCK = 1 << 23  # bytes
LONGEST_LINE = 1 << 17
MOST_ROWS = 100_000_000
SEPARATORS = ",;\t|"
CODED = pa.dictionary(pa.int32(), pa.string())
_SHIFTED = "The row is cut short, a quote is not closed, or a cell holds the separator without quotes."


class Sheet(ABC):
    """One table's worth of rows, whatever kind of file holds them."""

    name: str  # for messages
    title = ""  # the tab's name in a workbook
    label: str  # the title in a workbook of several tabs, or else the file's name without its suffix
    mark = "."  # a decimal mark that the kind of file implies

    @abstractmethod
    def rows(self) -> Iterator[Row]: ...

    @cached_property
    def head(self) -> list[Row]:
        return list(itertools.islice(self.rows(), HEAD))

    def table(self, header: Row, wanted: Mapping[str, int], ragged: bool = False) -> Table:
        """The columns at the `wanted` places, below `header`. If `ragged`, rows may have any length."""
        roles = sorted(wanted, key=wanted.__getitem__)
        rows, cells = self._body(header, [wanted[role] for role in roles], ragged)
        if len(rows) > MOST_ROWS:
            raise InputError(f"{self.name} has over {MOST_ROWS:,} rows, which is the limit.")
        rows = rows.astype(np.int32)
        table = Table({r: Column.of(self.name, header[1][wanted[r]], cells.pop(0), rows) for r in roles})
        table = table.taking(np.argsort(rows)) if (np.diff(rows) < 0).any() else table
        return table.without_notes().with_marks(self.mark)

    def _body(self, header: Row, places: list[int], ragged: bool) -> Body:
        return _picked([row for row in self.rows() if row[0] > header[0]], places)


def _picked(rows: list[Row], places: list[int]) -> Body:
    columns = [[cells[place] if place < len(cells) else "" for _, cells in rows] for place in places]
    return np.array([number for number, _ in rows], int), columns


class TextSheet(Sheet):
    """A text file, read with one separator."""

    def __init__(self, source: Source, separator: str, encoding: str) -> None:
        self.name, self.source, self.separator, self.encoding = source.name, source, separator, encoding
        self.label, self.mark = source.path.stem, "." if separator == "," else ""

    def _split(self, line: str) -> list[str]:
        return [c.strip() for c in next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))]

    def rows(self) -> Iterator[Row]:
        # Line by line, so that a stray quote in a title cannot swallow the header.
        with self.source.open() as stream:
            text = io.TextIOWrapper(stream, self.encoding, errors="replace")
            try:
                yield from enumerate(map(self._split, iter(lambda: text.readline(LONGEST_LINE), "")), 1)
            except UnicodeError as error:
                raise InputError(f"{self.name} is not {self.encoding} text: {error}.") from None

    def _body(self, header: Row, places: list[int], ragged: bool) -> Body:
        start, names = header
        if not any(number > start for number, _ in self.rows()):
            return _picked([], places)
        named = max(place for place, name in enumerate(names) if name) + 1

        def aligned(cells: list[str]) -> bool:  # spare separators at the end of a row do no harm
            return len(cells) >= named and not any(cells[len(names) :])

        width = statistics.mode([len(c) for n, c in self.head if n > start and aligned(c)] or [len(names)])
        odd: list[Row] = []  # the rows of another width, which pyarrow leaves to us
        fault = ": a quote is not closed, or a row is too long."

        def set_aside(row: Any) -> str:
            nonlocal fault
            whole = len(row.text) < LONGEST_LINE and not re.search("[\r\n]", row.text)
            cells = self._split(row.text) if whole else []
            if whole and (ragged or aligned(cells) or _is_note(cells)):
                odd.append((row.number, cells if ragged or aligned(cells) else []))
                return "skip"
            fault = f", row {row.number}: {row.actual_columns} cells where the header has {named}. {_SHIFTED}"
            return "error"

        # Ragged rows between pipes end in free text, where a quote means nothing.
        quote = "" if ragged and self.separator == "|" and not self.source.start().startswith(b'"') else '"'
        keys = [str(place) for place in range(width)]
        reading = pv.ReadOptions(use_threads=False, block_size=BLOCK, skip_rows=start, column_names=keys)
        parsing = pv.ParseOptions(delimiter=self.separator, quote_char=quote or False)
        parsing.newlines_in_values, parsing.ignore_empty_lines = True, False
        parsing.invalid_row_handler = set_aside
        converting = pv.ConvertOptions(column_types=dict.fromkeys(keys, CODED))
        converting.include_columns = keys if quote else [keys[place] for place in set(places)]
        try:
            with self.source.open() as stream:
                text = codecs.EncodedFile(cast(BinaryIO, stream), "utf-8", self.encoding, "replace")
                table = pv.read_csv(text, reading, parsing, converting)
        except pa.ArrowInvalid:
            raise InputError(self.name + fault) from None
        numbers, cells = _picked(odd, places)
        rows = np.delete(np.arange(len(table) + len(odd)), numbers - start - 1) + start + 1
        # A quote that is left open swallows whole rows into one cell.
        for key, column in zip(table.column_names, table.columns, strict=True):
            swallowed = rf"[\r\n]([^\r\n{self.separator}]*[{self.separator}]){{{min(int(key), 50)}}}"
            if any(pc.any(pc.match_substring_regex(c.dictionary, swallowed)).as_py() for c in column.chunks):
                at = pc.index(pc.match_substring_regex(column.cast(pa.string()), swallowed), True).as_py()
                raise InputError(f"{self.name}, row {rows[at]}: a quote is not closed.")
        columns = [[*table[keys[p]].chunks, pa.array(c, CODED)] for p, c in zip(places, cells, strict=True)]
        return np.concatenate([rows, numbers]), [pa.chunked_array(chunks) for chunks in columns]


def _is_note(cells: list[str]) -> bool:
    """Whether a row is a comment or a remark, and not data with another separator."""
    if not re.search(r"\d", "".join(cells)) or cells[0].startswith("#"):
        return True
    return not any(cells[1:]) and not re.search(rf"\d[{SEPARATORS}]\S*[{SEPARATORS}]", cells[0])


@lru_cache(maxsize=1 << 16, typed=True)
def _spelled(cell: object) -> str:
    if isinstance(cell, timedelta):  # 24:00 is a duration to a spreadsheet
        return "{}:{:02}".format(*divmod(round(cell.total_seconds() / 60), 60))
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()


class ExcelSheet(Sheet):
    """One tab of a workbook."""

    def __init__(self, source: Source, title: str, cells: list[list[Any]], alone: bool) -> None:
        self.name, self.title, self.cells = f"{source.name}, sheet '{title}'", title, cells
        self.label = source.path.stem if alone else title

    def rows(self) -> Iterator[Row]:
        return enumerate((list(map(_spelled, cells)) for cells in self.cells), 1)


class ParquetSheet(Sheet):
    """A Parquet file. Its header counts as row 0, and is all that `rows` gives."""

    def __init__(self, source: Source) -> None:
        self.name, self.label = source.name, source.path.stem
        self.file = pq.ParquetFile(pa.py_buffer(source.whole()))

    def rows(self) -> Iterator[Row]:
        yield 0, self.file.schema_arrow.names

    def _body(self, header: Row, places: list[int], ragged: bool) -> Body:
        try:
            columns = [_coded(self.file.read([header[1][p]], use_threads=False)[0]) for p in places]
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.name} cannot be read as Parquet: {error}") from None
        return np.arange(self.file.metadata.num_rows) + 1, columns


def _coded(column: pa.ChunkedArray) -> pa.DictionaryArray:
    if pa.types.is_dictionary(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.string())
    coded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return pa.DictionaryArray.from_arrays(coded.indices, coded.dictionary.cast(pa.string()).fill_null(""))


def sheets(source: Source, encoding: str | None = None) -> Iterator[list[Sheet]]:
    """For each sheet, the ways to read it, likeliest first: the right separator gives a header.

    The kind of file is taken from its first bytes, since names mislead.
    """
    start = source.start(1 << 14)
    try:
        if start.startswith(b"PAR1"):
            yield [ParquetSheet(source)]
        elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            book = CalamineWorkbook.from_filelike(io.BytesIO(source.whole()))
            for title in book.sheet_names:
                tab = book.get_sheet_by_name(title, load_merged_cells=False)
                yield [ExcelSheet(source, title, tab.to_python(False), alone=len(book.sheet_names) == 1)]
        else:
            order = sorted(SEPARATORS, key=lambda separator: -start.count(separator.encode()))
            yield [TextSheet(source, separator, encoding or "utf-8-sig") for separator in order]
    except (CalamineError, pa.ArrowException, OSError) as error:
        kind = "Parquet" if start.startswith(b"PAR1") else "a workbook"
        raise InputError(f"{source.name} cannot be read as {kind}: {error}") from None

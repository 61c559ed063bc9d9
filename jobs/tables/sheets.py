"""CSV files, workbook sheets and Parquet files as one thing: numbered rows of text."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineWorkbook

from campaign import InputError
from campaign_jobs.tables.columns import Column, Table
from campaign_jobs.tables.sources import Source

Row = tuple[int, list[str]]  # its number, from 1, and its cells
Chunk = tuple[NDArray[Any], list[pa.DictionaryArray]]  # row numbers, and the wanted columns

HEAD = 100  # a header must lie within this many rows
CHUNK_CHARACTERS = 1 << 23
CHUNK_ROWS = 1 << 17
LONGEST_LINE = 1 << 17
MOST_ROWS = 100_000_000
SEPARATORS = ",;\t|"
CODED = pa.dictionary(pa.int32(), pa.string())  # cells repeat, so each distinct text is parsed once


class Sheet(ABC):
    name: str  # for messages
    title = ""  # the tab's name in a workbook
    label: str  # the title in a workbook of several tabs, or else the file's name without its suffix

    @abstractmethod
    def rows(self) -> Iterator[Row]: ...

    @cached_property
    def head(self) -> list[Row]:
        return list(itertools.islice(self.rows(), HEAD))

    def table(self, header: Row, wanted: Mapping[str, int], loose: bool = False) -> Table:
        """The columns at the `wanted` places, below `header`.

        `loose` is for formats whose rows end in free text: quotes and the length of a row mean nothing.
        """
        places = sorted(set(wanted.values()))
        numbers: list[NDArray[np.int32]] = [np.empty(0, np.int32)]
        chunks: list[list[pa.DictionaryArray]] = []
        for rows, columns in self._chunks(header, places, loose):
            if len(rows) and rows[-1] > MOST_ROWS:
                raise InputError(f"{self.name} has over {MOST_ROWS:,} rows, which is the limit.")
            numbers.append(rows.astype(np.int32))
            chunks.append(columns)
        rows = np.concatenate(numbers)
        found = {}
        for role, place in sorted(wanted.items(), key=lambda item: item[1]):
            cells = pa.chunked_array([chunk[places.index(place)] for chunk in chunks], CODED)
            found[role] = Column(self.name, header[1][place], cells, rows)
        return Table(found).without_notes()

    def _chunks(self, header: Row, places: list[int], loose: bool) -> Iterator[Chunk]:
        rows = (row for row in self.rows() if row[0] > header[0])
        while batch := list(itertools.islice(rows, CHUNK_ROWS)):
            yield _chunk(batch, places)


def _chunk(rows: Sequence[Row], places: list[int]) -> Chunk:
    columns = ([cells[place] if place < len(cells) else "" for _, cells in rows] for place in places)
    return np.array([number for number, _ in rows]), [pa.array(column, CODED) for column in columns]


class TextSheet(Sheet):
    def __init__(self, source: Source, separator: str, encoding: str) -> None:
        self.name, self.source, self.separator, self.encoding = source.name, source, separator, encoding
        self.label = source.path.stem

    @contextlib.contextmanager
    def _text(self) -> Iterator[io.TextIOWrapper]:
        # A bad byte matters only in a cell that is used, where it shows as U+FFFD.
        with self.source.open() as stream:
            try:
                yield io.TextIOWrapper(stream, self.encoding, errors="replace")
            except UnicodeError as error:
                raise InputError(f"{self.name} is not {self.encoding} text: {error}.") from None

    def lines(self) -> Iterator[str]:
        with self._text() as text:
            yield from iter(lambda: text.readline(LONGEST_LINE), "")

    def rows(self) -> Iterator[Row]:
        # Line by line, so that a stray quote in a title cannot swallow the header.
        for number, line in enumerate(self.lines(), 1):
            cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
            yield number, [cell.strip() for cell in cells]

    def _chunks(self, header: Row, places: list[int], loose: bool) -> Iterator[Chunk]:
        with self._text() as text:
            above = [text.readline(LONGEST_LINE) for _ in range(header[0])]
            quoted = not loose or self.separator != "|" or '"' in above[-1]
            first = header[0] + 1
            while block := text.read(CHUNK_CHARACTERS):
                block += text.readline(LONGEST_LINE)
                if quoted and '"' in block and block.count('"') % 2:  # do not cut a cell of several lines
                    for line in itertools.islice(iter(lambda: text.readline(LONGEST_LINE), ""), HEAD):
                        block += line
                        if line.count('"') % 2:
                            break
                count = block.count("\n") + (not block.endswith("\n"))
                columns = self._regular(block, len(header[1]), places, quoted)
                if columns and len(columns[0]) == count:
                    yield np.arange(first, first + count), columns
                else:
                    rows = self._irregular(block, first, quoted)
                    yield _chunk(list(rows if loose else self._aligned(rows, header[1])), places)
                first += count

    def _regular(self, block: str, width: int, places: list[int], quoted: bool) -> list[pa.DictionaryArray]:
        """The fast way, or nothing unless every row is as long as the header."""
        content, names = block.encode(), [str(place) for place in places]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(content),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(width))), use_threads=False, block_size=len(content) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, quote_char=quoted and '"', ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, CODED)),
            )
        except pa.ArrowInvalid:
            return []
        return [column.combine_chunks() for column in table.columns]

    def _irregular(self, block: str, first: int, quoted: bool) -> Iterator[Row]:
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(
            io.StringIO(block), delimiter=self.separator, quoting=quoting, skipinitialspace=True, strict=True
        )
        number = first
        try:
            for cells in reader:
                yield number, cells
                number = first + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{self.name}, row {number}: a quote or a cell does not end ({error})."
            ) from None

    def _aligned(self, rows: Iterable[Row], header: list[str]) -> Iterator[Row]:
        """Refuse a row whose cells may have shifted. Notes and spare separators at the end do no harm."""
        named = max(place for place, name in enumerate(header) if name) + 1
        for number, cells in rows:
            if len(cells) >= named and not "".join(cells[len(header) :]).strip():
                yield number, cells
            elif cells and not _is_note(cells):
                raise InputError(
                    f"{self.name}, row {number}: {len(cells)} cells where the header has {named}. "
                    f"The row is cut short, or a cell holds '{self.separator}' without quotes."
                )


def _is_note(cells: list[str]) -> bool:
    """Whether a row is a comment or a remark, and not data with another separator."""
    if cells[0].startswith("#") or not re.search(r"\d", "".join(cells)):
        return True
    return not "".join(cells[1:]).strip() and not re.search(rf"\d[{SEPARATORS}]\S*[{SEPARATORS}]", cells[0])


@lru_cache(maxsize=1 << 16, typed=True)
def _spelled(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"
    if isinstance(cell, timedelta):  # 24:00 is a duration to a spreadsheet
        return "{}:{:02}".format(*divmod(round(cell.total_seconds() / 60), 60))
    return str(cell).strip()


class ExcelSheet(Sheet):
    def __init__(self, source: Source, title: str, cells: list[list[Any]], alone: bool) -> None:
        self.name, self.title, self.cells = f"{source.name}, sheet '{title}'", title, cells
        self.label = source.path.stem if alone else title

    def rows(self) -> Iterator[Row]:
        for number, cells in enumerate(self.cells, 1):
            yield number, list(map(_spelled, cells))


class ParquetSheet(Sheet):
    """Its header counts as row 0, and is all that `rows` gives."""

    def __init__(self, source: Source) -> None:
        self.name, self.label = source.name, source.path.stem
        with self._reading():
            self.file = pyarrow.parquet.ParquetFile(pa.py_buffer(source.whole()))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.name} cannot be read as Parquet: {error}") from None

    def rows(self) -> Iterator[Row]:
        yield 0, self.file.schema_arrow.names

    def _chunks(self, header: Row, places: list[int], loose: bool) -> Iterator[Chunk]:
        names, first = [header[1][place] for place in places], 1
        with self._reading():
            for batch in self.file.iter_batches(8 * CHUNK_ROWS, columns=names, use_threads=False):
                yield np.arange(first, first + len(batch)), [_coded(batch[name]) for name in names]
                first += len(batch)


def _coded(column: pa.Array) -> pa.DictionaryArray:
    if pa.types.is_dictionary(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.string())
    coded = column.dictionary_encode(null_encoding="encode")
    return pa.DictionaryArray.from_arrays(coded.indices, coded.dictionary.cast(pa.string()).fill_null(""))


def sheets(source: Source, encoding: str = "utf-8-sig") -> Iterator[list[Sheet]]:
    """For each sheet, the ways to read it, likeliest first: the right separator gives a header.

    The kind of file is taken from its first bytes, since names mislead.
    """
    start = source.start()
    if start.startswith(b"PAR1"):
        yield [ParquetSheet(source)]
    elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        try:
            book = CalamineWorkbook.from_filelike(io.BytesIO(source.whole()))
            for title in book.sheet_names:
                cells = book.get_sheet_by_name(title, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                yield [ExcelSheet(source, title, cells, alone=len(book.sheet_names) == 1)]
        except CalamineError as error:
            raise InputError(f"{source.name} cannot be read as a workbook: {error}") from None
    else:
        sample = source.start(1 << 14)
        order = sorted(SEPARATORS, key=lambda separator: -sample.count(separator.encode()))
        yield [TextSheet(source, separator, encoding) for separator in order]

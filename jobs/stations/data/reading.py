"""From the user's paths to batches: each sheet goes to the first reader that knows its layout."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from campaign import InputError
from campaign_jobs.stations.data import ghcnh, inmet, knmi, long_table, saws
from campaign_jobs.stations.data.batch import Batch, Place
from campaign_jobs.stations.data.options import Options
from campaign_jobs.tables.sheets import Row, Sheet, sheets
from campaign_jobs.tables.sources import Source, sources

Found = Batch | Place | str  # observations, a row of a station table, or a note
Reader = Callable[[Sheet, Options], Sequence[Found] | None]  # None where the layout is not its own

READERS: tuple[Reader, ...] = (knmi.read, ghcnh.read, inmet.read, saws.read, long_table.read)
# In a folder or an archive, a file of these kinds must be read. Any other may be a manual or a licence.
DATA_SUFFIXES = (".csv", ".tsv", ".psv", ".xls", ".xlsx", ".xlsm", ".xlsb", ".ods", ".parquet")
TRIED_SUFFIXES = (*DATA_SUFFIXES, ".txt", ".dat", ".tab", "")


def _sheets(source: Source, options: Options) -> Iterator[list[Sheet]]:
    return sheets(source, options.encoding or "utf-8-sig")


def read_paths(paths: Sequence[Path], options: Options, out: Path) -> Iterator[Found]:
    for path in paths:
        for source in sources(path, exclude=out):
            named, suffix = source.name == str(path), source.path.suffix.lower()
            if options.stations and Path(source.name).resolve() == options.stations.resolve() and not named:
                continue
            if not named and suffix not in TRIED_SUFFIXES:
                yield f"Skipped {source.name}: not a table."
            else:
                yield from _read_source(source, options, required=named or suffix in DATA_SUFFIXES)


def _read_source(source: Source, options: Options, required: bool) -> Iterator[Found]:
    problems, known = [], False
    header: Row | None = None  # a long table may go on over the following sheets, with no header
    for readings in _sheets(source, options):
        found = _read_sheet(readings, options)
        if found is not None:
            header = long_table.find_header(readings[0], options) if readings[0].title else None
        elif header and (carried := long_table.continued(readings[0], header, options)):
            found = [long_table.read_below(readings[0], carried, options)]
        elif any(any(cells) for _, cells in readings[0].head):
            problems.append(long_table.why_not(readings, options))
        known |= found is not None
        yield from found or ()
    if required and not known:
        raise InputError(problems[0] if problems else f"{source.name} is empty.")
    yield from (f"Skipped {problem}" for problem in problems)


def _read_sheet(readings: list[Sheet], options: Options) -> Sequence[Found] | None:
    for sheet in readings:
        for reader in READERS:
            if (batches := reader(sheet, options)) is not None:
                return batches
        if (places := long_table.read_station_table(sheet, options)) is not None:
            return places
    return None


def read_stations(path: Path, options: Options) -> list[Place]:
    found = []
    for source in sources(path):
        for readings in _sheets(source, options):
            found += next(
                filter(
                    None, (long_table.read_station_table(sheet, options, named=True) for sheet in readings)
                ),
                [],
            )
    if not found:
        raise InputError(
            f"{path} lists no stations. It needs the columns id (or name), latitude and longitude."
        )
    return found

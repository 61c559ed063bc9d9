"""From the user's paths to what their sheets hold: observations, or the rows of a station table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from campaign import InputError
from campaign_jobs.stations.data import long_table, saws
from campaign_jobs.stations.data.cleaning import Piece
from campaign_jobs.stations.data.context import Context
from campaign_jobs.stations.data.places import Place
from campaign_jobs.tables.sheets import sheets
from campaign_jobs.tables.sources import Source, sources

# In a folder or an archive, a file of these kinds must be read. Any other may be a manual or a licence.
DATA_SUFFIXES = (".csv", ".tsv", ".psv", ".xls", ".xlsx", ".xlsm", ".xlsb", ".ods", ".parquet")
TRIED_SUFFIXES = (*DATA_SUFFIXES, ".txt", ".dat", ".tab", "")
_DWD_NOTES = re.compile(r"Metadaten_(?!Geographie.*txt)")  # a dozen come with each of its files


def read_paths(paths: Sequence[Path], out: Path, context: Context) -> Iterator[Piece | Place]:
    listed = context.stations and context.stations.resolve()
    for path in paths:
        for source in sources(path, exclude=out):
            suffix = source.path.suffix.lower()
            if source.name == str(path):
                yield from _read_source(source, context, required=True)
            elif _DWD_NOTES.match(source.path.name) or Path(source.name).resolve() == listed:
                continue
            elif suffix in TRIED_SUFFIXES:
                yield from _read_source(source, context, required=suffix in DATA_SUFFIXES)
            else:
                context.note(f"Skipped {source.name}: not a table.")


def _read_source(source: Source, context: Context, required: bool) -> Iterator[Piece | Place]:
    problems, known, header = [], False, None
    for readings in sheets(source, context.encoding):
        if not any(any(cells) for _, cells in readings[0].head):
            continue
        try:
            if blocks := next(filter(saws.has_blocks, readings), None):
                yield from saws.read(blocks, context)
            else:
                header = long_table.find_header(readings, header, context)
                yield from long_table.read(header, context)
            known = True
        except long_table.NotWeather as problem:
            problems.append(str(problem))
    if required and not known:
        raise InputError(problems[0] if problems else f"{source.name} is empty.")
    for text in problems:
        context.note(f"Skipped {text}")


def read_stations(path: Path, context: Context) -> list[Place]:
    found = []
    for readings in (each for source in sources(path) for each in sheets(source, context.encoding)):
        headers = (each for each in long_table.headers(readings, context) if each.headings.lists_stations)
        if header := next(headers, None):
            found += long_table.read_station_table(header)
    if not found:
        raise InputError(f"{path} lists no stations. It needs id (or name), latitude and longitude.")
    return found

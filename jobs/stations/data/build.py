"""An import from start to end, and the writing of the data set."""

from __future__ import annotations

import contextlib
import filecmp
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from campaign import InputError
from campaign_jobs.stations.data.batch import EXTRA, RANGES, Place
from campaign_jobs.stations.data.cleaning import Notes, Piece, pieces
from campaign_jobs.stations.data.hourly import hourly
from campaign_jobs.stations.data.identity import stations
from campaign_jobs.stations.data.options import Options
from campaign_jobs.stations.data.reading import Found, read_paths, read_stations
from campaign_jobs.stations.network import FORMAT, FORMAT_KEY, MOST_STATION_HOURS
from campaign_jobs.stations.variables import FILES, VARIABLES
from campaign_jobs.tables.times import stamp

NOTES_KEY = b"campaign.notes"
SCHEMA = pa.schema(
    [
        ("time", pa.timestamp("ms", "UTC")),
        ("station", pa.string()),
        *((name, pa.float64()) for name in VARIABLES),
    ],
    metadata={FORMAT_KEY: FORMAT},
)


@dataclass(frozen=True)
class Imported:
    sheets: dict[str, int]  # how many were read in each layout
    stations: int
    first: str
    last: str
    variables: list[str]
    notes: list[str]


def import_data(
    paths: Sequence[Path],
    out: Path,
    options: Options,
    force: bool = False,
    progress: Callable[[str], object] = lambda sheet: None,
) -> Imported:
    """Read `paths` and write the data set to `out`. On any error `out` stays as it was."""
    if any(
        path.resolve() in (out.resolve(), *(out.resolve() / name for name in FILES))
        for path in (*paths, *filter(None, [options.stations]))
    ):
        raise InputError(f"--out {out} would overwrite what is being read. Name another folder.")
    given = read_stations(options.stations, options) if options.stations else []
    notes = Notes()
    found, listed, counts = _gather(read_paths(paths, options, out), options, notes, progress)
    network = stations(_with_values(found, notes, options), [listed, given])
    hours = _span(network)
    with _staged(out, force) as folder:
        variables = _write(folder, network, hours, options, notes)
    return Imported(
        counts, len(network), stamp(60 * hours[0]), stamp(60 * hours[-1]), variables, notes.sentences()
    )


def _gather(
    items: Iterable[Found], options: Options, notes: Notes, progress: Callable[[str], object]
) -> tuple[list[Piece], list[Place], dict[str, int]]:
    """The observations, the rows of station tables, and the number of sheets in each layout."""
    found: list[Piece] = []
    listed, layouts = [], defaultdict(set)
    unused = set(options.columns) - {"name", *RANGES, *EXTRA}  # these may be for a station table
    for item in items:
        if isinstance(item, str):
            notes.add(item)
        elif isinstance(item, Place):
            listed.append(item)
        else:
            progress(item.sheet)
            layouts[item.layout].add(item.sheet)
            unused -= item.columns
            for sentence in filter(None, [item.credit, *item.notes]):
                notes.add(sentence)
            found += pieces(item, options, notes)
    if unused:
        raise InputError(f"--column {min(unused)}: no table has a column '{options.columns[min(unused)]}'.")
    return found, listed, {layout: len(names) for layout, names in layouts.items()}


def _with_values(found: list[Piece], notes: Notes, options: Options) -> list[Piece]:
    """The pieces of the stations that have any value."""
    ids = {p.place.id for p in found if any(not np.isnan(values).all() for values in p.values.values())}
    if not ids:
        years = f" in {options.years[0]} to {options.years[-1]}" if options.years else ""
        raise InputError(" ".join([f"The files hold no observations{years}.", *notes.sentences()[:5]]))
    if empty := sorted({piece.place.id for piece in found} - ids):
        notes.add(f"Stations left out for having no values: {', '.join(empty)}.")
    return [piece for piece in found if piece.place.id in ids]


def _span(network: list[tuple[Place, list[Piece]]]) -> range:
    """The hours since 1970 that a value can go to."""
    found = [piece for _, group in network for piece in group]
    first, last = min(found, key=lambda p: p.times.min()), max(found, key=lambda p: p.times.max())
    ends = [p.times[~np.isnan(p.values["precipitation"])] for p in found if "precipitation" in p.values]
    end = max([last.times.max() + 30, *(times.max() + 59 for times in ends if len(times))])
    hours = range((first.times.min() + 30) // 60, end // 60 + 1)
    if len(hours) * len(network) > MOST_STATION_HOURS:
        raise InputError(
            f"{len(network)} stations from {stamp(first.times.min())} ({first.sheet}, row "
            f"{first.rows[first.times.argmin()]}) to {stamp(last.times.max())} ({last.sheet}, row "
            f"{last.rows[last.times.argmax()]}) are over the limit of {MOST_STATION_HOURS:,} station-hours. "
            "Give --years, or fewer stations."
        )
    return hours


def _write(
    folder: Path, network: list[tuple[Place, list[Piece]]], hours: range, options: Options, notes: Notes
) -> list[str]:
    """Write every hour of every station. Returns the variables that have values."""
    times = pa.array(np.arange(hours.start, hours.stop) * 3_600_000, SCHEMA.field("time").type)
    rows, present = [], set()
    with pq.ParquetWriter(
        folder / FILES[0],
        SCHEMA,
        compression="zstd",
        use_dictionary=["station", *VARIABLES],
        column_encoding={"time": "DELTA_BINARY_PACKED"},
    ) as writer:
        for place, group in network:
            columns = {}
            for name in VARIABLES:
                at, values = hourly(group, place.id, name, options, notes)
                series = np.full(len(hours), np.nan)
                series[at - hours.start] = values
                columns[name] = pa.array(series, from_pandas=True)
            writer.write_table(
                pa.table([times, pa.repeat(place.id, len(hours)), *columns.values()], schema=SCHEMA)
            )
            has = {name for name, column in columns.items() if column.null_count < len(hours)}
            present |= has
            row = {
                name: getattr(place, name) for name in ("id", "name", "latitude", "longitude", "elevation")
            }
            rows.append(row | dict(place.extra) | {"has_pressure": str("pressure" in has).lower()})
        writer.add_key_value_metadata({NOTES_KEY: json.dumps(notes.sentences())})
    pd.DataFrame(rows).to_csv(folder / FILES[1], index=False, lineterminator="\n")
    return [name for name in VARIABLES if name in present]


@contextlib.contextmanager
def _staged(out: Path, force: bool) -> Iterator[Path]:
    """A folder to write in. Its files go to `out` once both are complete."""
    out = out.resolve()
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    with tempfile.TemporaryDirectory(prefix=".importing-", dir=nearest) as temporary:
        staged = Path(temporary, "set")
        staged.mkdir()
        yield staged
        if not out.exists():
            out.parent.mkdir(parents=True, exist_ok=True)
            staged.rename(out)
            return
        changed = [
            name
            for name in FILES
            if (out / name).exists() and not filecmp.cmp(staged / name, out / name, False)
        ]
        if changed and not force:
            raise InputError(f"{out} already holds another {changed[0]}. Give --force to replace it.")
        # The observations go first and come last, so that an interruption leaves no mismatched pair.
        (out / FILES[0]).unlink(missing_ok=True)
        for name in reversed(FILES):
            (staged / name).replace(out / name)

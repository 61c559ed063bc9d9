"""An import from start to end, and the writing of the data set."""

from __future__ import annotations

import contextlib
import filecmp
import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from campaign import InputError
from campaign_jobs.stations.data.cleaning import Piece
from campaign_jobs.stations.data.context import Context
from campaign_jobs.stations.data.hourly import hourly
from campaign_jobs.stations.data.identity import stations
from campaign_jobs.stations.data.places import EXTRA, RANGES, Place
from campaign_jobs.stations.data.reading import read_paths, read_stations
from campaign_jobs.stations.network import FORMAT, FORMAT_KEY, MOST_STATION_HOURS, shielded
from campaign_jobs.stations.variables import FILES, UNITS, VARIABLES
from campaign_jobs.tables.times import stamp

MOST_NOTES = 20
NOTES_KEY = b"campaign.notes"
_KEYS = [("time", pa.timestamp("ms", "UTC")), ("station", pa.string())]
SCHEMA = pa.schema([*_KEYS, *((name, pa.float64()) for name in VARIABLES)], metadata={FORMAT_KEY: FORMAT})


def import_data(paths: Sequence[Path], out: Path, context: Context, force: bool) -> list[str]:
    """Write the data set to `out`, and return lines for the user. On any error `out` stays as it was."""
    written = (out.resolve(), *(out.resolve() / name for name in FILES))
    if any(path and path.resolve() in written for path in (*paths, context.stations)):
        raise InputError(f"--out {out} would overwrite what is being read. Name another folder.")
    given = read_stations(context.stations, context) if context.stations else []
    items = list(read_paths(paths, out, context))
    unused = set(context.columns) - context.filled - {"name", *RANGES, *EXTRA}  # for station tables
    if unused:
        raise InputError(f"--column {min(unused)}: no table has a column '{context.columns[min(unused)]}'.")
    context.stop_if_in_doubt()
    found = _with_values([item for item in items if isinstance(item, Piece)], context)
    network = stations(found, [[item for item in items if isinstance(item, Place)], given])
    hours = _span(network)
    with _staged(out, force) as folder:
        _write(folder, network, hours, context)
    layouts, notes = Counter({piece.sheet: piece.layout.name for piece in found}.values()), context.notes()
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES:] = [f"`campaign data check` shows {len(notes) - MOST_NOTES} more notes."]
    return [
        f"Read {', '.join(f'{count} × {layout}' for layout, count in layouts.items())}.",
        *notes,
        f"Wrote {out}: {len(network)} station{'s' if len(network) > 1 else ''}, "
        f"{stamp(60 * hours[0])} to {stamp(60 * hours[-1])} UTC.",
        f"  {'time':15} {'; '.join(sorted(context.zones))}",
        *_origins(found),
    ]


def _origins(found: list[Piece]) -> Iterator[str]:
    """A line for each column that a variable came from, with its unit and its median once converted."""
    for name in VARIABLES:
        columns = defaultdict(list)
        for piece in found:
            if name in piece.values:
                columns[piece.origins[name]].append(piece.values[name][~np.isnan(piece.values[name])])
        for origin, parts in columns.items():
            if len(values := np.concatenate(parts)):
                yield f"  {name:15} {origin}: median {np.median(values):g} {UNITS[name]}"


def _with_values(found: list[Piece], context: Context) -> list[Piece]:
    """The pieces of the stations that have any value."""
    ids = {p.place.id for p in found if any(not np.isnan(values).all() for values in p.values.values())}
    if not ids:
        years = f" in {context.years[0]} to {context.years[-1]}" if context.years else ""
        raise InputError(" ".join([f"The files hold no observations{years}.", *context.notes()[:5]]))
    if empty := sorted({piece.place.id for piece in found} - ids):
        context.note(f"Stations left out for having no values: {', '.join(empty)}.")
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


def _write(folder: Path, network: list[tuple[Place, list[Piece]]], hours: range, context: Context) -> None:
    """Write every hour of every station."""
    times = pa.array(np.arange(hours.start, hours.stop) * 3_600_000, SCHEMA.field("time").type)
    packing = {"use_dictionary": ["station", *VARIABLES], "column_encoding": {"time": "DELTA_BINARY_PACKED"}}
    rows = []
    with pq.ParquetWriter(folder / FILES[0], SCHEMA, compression="zstd", **packing) as writer:
        for place, group in network:
            columns = {}
            for name in VARIABLES:
                at, values = hourly(group, place.id, name, context)
                series = np.full(len(hours), np.nan)
                series[at - hours.start] = values
                columns[name] = pa.array(series, from_pandas=True)
            ids = pa.repeat(place.id, len(hours))
            writer.write_table(pa.table([times, ids, *columns.values()], schema=SCHEMA))
            row = {"id": shielded(place.id), "name": shielded(place.name)}
            row |= {role: getattr(place, role) for role in RANGES} | {k: shielded(v) for k, v in place.extra}
            rows.append(row | {"has_pressure": str(columns["pressure"].null_count < len(hours)).lower()})
        writer.add_key_value_metadata({NOTES_KEY: json.dumps(context.notes())})
    pd.DataFrame(rows).to_csv(folder / FILES[1], index=False, lineterminator="\n")


def _same(one: Path, other: Path) -> bool:
    """Whether two files hold the same values. Another release may word its notes otherwise."""
    with contextlib.suppress(pa.ArrowException, OSError):
        return filecmp.cmp(one, other, False) or pq.read_table(one).equals(pq.read_table(other))
    return False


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
        changed = [name for name in FILES if not _same(staged / name, out / name)]
        if not changed:
            return  # so that its fingerprint stays, and finished runs stay finished
        if (held := [name for name in changed if (out / name).exists()]) and not force:
            raise InputError(f"{out} already holds another {held[0]}. Give --force to replace it.")
        # The observations go first and come last, so that an interruption leaves no mismatched pair.
        (out / FILES[0]).unlink(missing_ok=True)
        for name in reversed(FILES):
            (staged / name).replace(out / name)

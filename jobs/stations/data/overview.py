"""What `campaign data check` prints."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from campaign_jobs.stations.check import Assessment, stamp
from campaign_jobs.stations.data.build import NOTES_KEY
from campaign_jobs.stations.faults import against_neighbours, implausible, thin_parts
from campaign_jobs.stations.network import Network
from campaign_jobs.stations.variables import FILES, VARIABLES

ALL = slice(None)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        yield "".join(f"  {cell:{'<' if at < left else '>'}{widths[at]}}" for at, cell in enumerate(row))


def _share(share: float) -> str:
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}" if share else "-"


def _shares(network: Network, hours: Any, stations: Any) -> list[str]:
    return [_share(1 - np.isnan(network.values[name][hours][:, stations]).mean()) for name in VARIABLES]


def _section(title: str, lines: Iterable[str]) -> Iterator[str]:
    yield f"\n{title}"
    yield from (f"  {line}" for line in list(lines) or ["None."])


def overview(folder: Path, network: Network, assessment: Assessment) -> Iterator[str]:
    times = network.times
    yield f"{folder}: {len(network.stations)} stations, {len(times):,} hours"
    yield f"Period: {stamp(times[0])} to {stamp(times[-1])} UTC"
    yield "\nCoverage (share of hours with a value)"
    names = [[station.id, "" if station.name == station.id else station.name] for station in network.stations]
    rows = [[*name, *_shares(network, ALL, at)] for at, name in enumerate(names)]
    yield from _table(["station", "name", *VARIABLES], [*rows, ["all", "", *_shares(network, ALL, ALL)]], 2)
    yield from _section("Implausible values", implausible(network))
    yield from _section("Stations at odds with their neighbours", against_neighbours(network))
    if notes := json.loads((pq.read_metadata(folder / FILES[0]).metadata or {}).get(NOTES_KEY, "[]")):
        yield from _section("From the import", notes)
    if assessment.parts:
        yield "\nSplit"
        rows = [[p.name, p.first, p.last, f"{p.hours:,}", f"{p.windows:,}"] for p in assessment.parts]
        yield from _table(["part", "first", "last", "hours", "windows"], rows, left=3)
        starts = [int(np.searchsorted(times, np.datetime64(part.first))) for part in assessment.parts]
        parts = {p.name: slice(at, at + p.hours) for p, at in zip(assessment.parts, starts, strict=True)}
        yield "\nCoverage by part"
        yield from _table(["part", *VARIABLES], [[p, *_shares(network, parts[p], ALL)] for p in parts])
        yield from (f"  {line}" for line in thin_parts(network, parts))
    if assessment.pools:
        yield "\nPercentile pools (training values for a station, day and hour)"
        rows = [
            [name, str(pools.smallest), str(pools.median), _share(pools.small), _share(pools.empty)]
            for name, pools in assessment.pools.items()
        ]
        yield from _table(["variable", "smallest", "median", "under 200", "empty"], rows)
    yield ""
    yield from assessment.notes
    if assessment.problem:
        yield f"The study cannot run on this data set. {assessment.problem}"
    else:
        yield (
            f"The study can run on this data set. Regression: {', '.join(assessment.targets) or 'nothing'}. "
            f"Detection: {', '.join(assessment.labels) or 'nothing'}."
        )

"""What `campaign data check` prints."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from campaign_jobs.stations.check import Assessment, stamp
from campaign_jobs.stations.data.build import NOTES_KEY
from campaign_jobs.stations.data.units import LIMITS, doubt
from campaign_jobs.stations.network import Network
from campaign_jobs.stations.variables import FILES, UNITS, VARIABLES

PLAUSIBLE = LIMITS | {"humidity": (0, 100)}
LARGEST_STEP = {"temperature": 15, "pressure": 15}  # from one hour to the next
LONGEST_CONSTANT = {"temperature": 48, "pressure": 48}  # hours


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = (
            cell.ljust(w) if at < left else cell.rjust(w)
            for at, (cell, w) in enumerate(zip(row, widths, strict=True))
        )
        yield "  " + "  ".join(cells)


def _share(share: float) -> str:
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}" if share else "-"


def _coverage(network: Network) -> Iterator[str]:
    shares = np.array([(~np.isnan(network.values[name])).mean(0) for name in VARIABLES]).T
    rows = [
        [s.id, s.name * (s.name != s.id), *map(_share, row)]
        for s, row in zip(network.stations, shares, strict=True)
    ]
    yield from _table(
        ["station", "name", *VARIABLES], [*rows, ["all", "", *map(_share, shares.mean(0))]], left=2
    )


def implausible(network: Network) -> Iterator[str]:
    times = network.times
    for name, values in network.values.items():
        (low, high), unit = PLAUSIBLE[name], UNITS[name]
        signs = {f"outside {low} to {high} {unit}": (values < low) | (values > high)}
        if name in LARGEST_STEP:
            steps, hours = np.abs(np.diff(values, axis=0, prepend=np.nan)), LONGEST_CONSTANT[name]
            signs[f"over {LARGEST_STEP[name]} {unit} from the hour before"] = steps > LARGEST_STEP[name]
            changes = np.cumsum(steps != 0, axis=0, dtype=np.int32)
            stuck = np.zeros(values.shape, bool)
            stuck[hours:] = changes[hours:] == changes[:-hours]
            signs[f"unchanged for {hours} hours"] = stuck
        for sign, found in signs.items():
            if count := int(found.sum()):
                hour, station = np.unravel_index(found.argmax(), found.shape)
                yield (
                    f"{name}: {count:,} {sign}. The first is {values[hour, station]:g}, at station "
                    f"{network.stations[station].id} on {stamp(times[hour])}."
                )
        doubts = {s.id: doubt(series, name) for s, series in zip(network.stations, values.T, strict=True)}
        if odd := [f"{id} ({found[1]}?)" for id, found in doubts.items() if found and found[1]]:
            yield f"{name}: the unit does not look like {unit} at station {', '.join(odd)}."


def overview(folder: Path, network: Network, assessment: Assessment) -> Iterator[str]:
    times = network.times
    yield f"{folder}: {len(network.stations)} stations, {len(times):,} hours"
    yield f"Period: {stamp(times[0])} to {stamp(times[-1])} UTC"
    yield "\nCoverage (share of hours with a value)"
    yield from _coverage(network)
    yield "\nImplausible values"
    yield from (f"  {line}" for line in list(implausible(network)) or ["None."])
    if notes := json.loads((pq.read_metadata(folder / FILES[0]).metadata or {}).get(NOTES_KEY, "[]")):
        yield "\nFrom the import"
        yield from (f"  {note}" for note in notes)
    if assessment.parts:
        yield "\nSplit"
        rows = [[p.name, p.first, p.last, f"{p.hours:,}", f"{p.windows:,}"] for p in assessment.parts]
        yield from _table(["part", "first", "last", "hours", "windows"], rows, left=3)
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

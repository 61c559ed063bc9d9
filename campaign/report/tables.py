"""The tables that programs read: runs.csv, cells.csv and failures.csv."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from campaign.results import Results

RUNS = ["id", "group", "seed", "state", "attempts", "flag"]


def headings(names: Iterable[str], taken: Iterable[str], prefix: str) -> dict[str, str]:
    """A column for each of the user's names. One that is taken gets a prefix, as in `param.state`."""
    found = {name: name for name in names}
    reserved = set(taken)
    for name in [name for name in found if name in reserved]:
        heading = name
        while heading in reserved or heading in found:
            heading = f"{prefix}.{heading}"
        found[name] = heading
        reserved.add(heading)
    return found


def _column(values: list[Any]) -> pd.Series[Any]:
    """Values as they were given: pandas would turn 32 into 32.0 beside a gap or a fraction."""
    kinds = set(map(type, values))
    plain = len(kinds) == 1 or kinds <= {float, str, type(None)}
    return pd.Series(values, dtype=None if plain and not kinds & {list, dict} else object)


def frame(
    axes: Sequence[str], columns: Sequence[str], rows: Sequence[tuple[Mapping[str, Any], Sequence[Any]]]
) -> pd.DataFrame:
    """A table from rows of (a point of the grid, a value for each of our columns)."""
    data = {
        heading: _column([point.get(axis) for point, _ in rows])
        for axis, heading in headings(axes, [*columns, "group", "metric"], "param").items()
    }
    for place, column in enumerate(columns):
        values = [row[place] for _, row in rows]
        data[column] = (
            pd.Series(values) if all(isinstance(each, float) for each in values) else _column(values)
        )
    return pd.DataFrame(data)


def runs_table(results: Results) -> pd.DataFrame:
    """A row for each run, with its parameters and metrics."""
    runs = results.runs
    rows = [
        [run.id, run.group, run.seed, run.state.value, len(run.attempts), "; ".join(run.flags)]
        for run in runs
    ]
    data = {name: _column([row[place] for row in rows]) for place, name in enumerate(RUNS)}
    for name, heading in headings((name for run in runs for name in run.params), data, "param").items():
        data[heading] = _column([run.params.get(name) for run in runs])
    metrics = [run.metrics for run in runs]
    headlines = [group.metric for group in results.groups.values() if group.metric]
    for name, heading in headings(
        [*headlines, *(name for each in metrics for name in each)], data, "metric"
    ).items():
        data[heading] = pd.Series([each.get(name, math.nan) for each in metrics], dtype=float)
    return pd.DataFrame(data)

"""Data frames in which the user's names and values stand beside ours."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from campaign.units import label

Row = tuple[Mapping[str, Any], Sequence[Any]]  # a point of a grid, and a value for each of our columns
Reading = Callable[[Mapping[str, Any], str], Any]  # of a point on an axis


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


def column(values: list[Any]) -> pd.Series[Any]:
    """Values as they were given: pandas would turn 32 into 32.0 beside a fraction, and None into NaN."""
    kinds = set(map(type, values))
    if all(issubclass(kind, float) for kind in kinds):
        return pd.Series(values, dtype=float)
    return pd.Series(values, dtype=None if kinds in ({int}, {bool}, {str}) else object)


def column_with_gaps(values: list[Any]) -> pd.Series[Any]:
    """As `column`, but None is a gap, which does not keep a column from being numeric."""
    kinds = set(map(type, values))
    if kinds == {int, type(None)} and all(abs(value or 0) < 2**63 for value in values):
        return pd.Series(values, dtype="Int64")
    return pd.Series(values) if kinds in ({float, type(None)}, {str, type(None)}) else column(values)


def frame(axes: Iterable[str], columns: Sequence[str], rows: Sequence[Row]) -> pd.DataFrame:
    """A table with a column for each axis, followed by our columns."""
    return _frame(axes, columns, rows, lambda point, axis: point.get(axis))


def spelt(axes: Iterable[str], columns: Sequence[str], rows: Sequence[Row]) -> pd.DataFrame:
    """`frame` for people: a parameter is spelt as in the manifest, never rounded."""
    return _frame(axes, columns, rows, lambda point, axis: label(point[axis]) if axis in point else None)


def _frame(axes: Iterable[str], columns: Sequence[str], rows: Sequence[Row], value: Reading) -> pd.DataFrame:
    data = {
        heading: column([value(point, axis) for point, _ in rows])
        for axis, heading in headings(axes, [*columns, "group", "metric"], "param").items()
    }
    data |= {name: column([row[place] for _, row in rows]) for place, name in enumerate(columns)}
    return pd.DataFrame(data)

"""The faults in a data set that would spoil a study, as sentences that name the station."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from campaign_jobs.stations.check import stamp
from campaign_jobs.stations.data.units import LIMITS, misfit
from campaign_jobs.stations.network import Floats, Network
from campaign_jobs.stations.variables import UNITS

PLAUSIBLE = LIMITS | {"humidity": (0, 100)}
LARGEST_JUMP = {"temperature": 15, "pressure": 15}  # from one hour to the next
LONGEST_CONSTANT = 48  # hours, for the same two variables
NEIGHBOURS = 5
# The smallest lasting step that is reported. That of wind is the logarithm of a ratio.
SMALLEST_STEP = {"temperature": 2.0, "pressure": 2.0, "humidity": 12.0, "wind_speed": float(np.log(1.4))}
# What a variable's scale is measured by, and by what factor it may differ from the neighbours'.
SCALES = {
    "temperature": ("spread", 1.6),
    "pressure": ("spread", 1.5),
    "humidity": ("mean", 1.5),
    "wind_speed": ("mean", 1.7),
    "wind_direction": ("spread", 3.0),
    "precipitation": ("mean", 3.0),
}
THIN = 2 / 3  # of the coverage in a station's best part


def implausible(network: Network) -> Iterator[str]:
    times = network.times
    for name, values in network.values.items():
        (low, high), unit = PLAUSIBLE[name], UNITS[name]
        signs = {f"outside {low} to {high} {unit}": (values < low) | (values > high)}
        if name in LARGEST_JUMP:
            jumps = np.abs(np.diff(values, axis=0, prepend=np.nan))
            signs[f"over {LARGEST_JUMP[name]} {unit} from the hour before"] = jumps > LARGEST_JUMP[name]
            changes = np.cumsum(jumps != 0, axis=0, dtype=np.int32)
            stuck = signs[f"unchanged for {LONGEST_CONSTANT} hours"] = np.zeros(values.shape, bool)
            stuck[LONGEST_CONSTANT:] = changes[LONGEST_CONSTANT:] == changes[:-LONGEST_CONSTANT]
        for at, station in enumerate(network.stations):
            for sign, found in signs.items():
                if count := int(found[:, at].sum()):
                    hour = found[:, at].argmax()
                    yield (
                        f"{name}: {count:,} {sign}. The first is {values[hour, at]:g}, at station "
                        f"{station.id} on {stamp(times[hour])}."
                    )
            own = values[:, at]
            if misfit(own, name) is not None:
                yield f"{name}: the unit does not look like {unit} at station {station.id}."
            if name == "precipitation" and (own == 0).sum() > 8760 and not (own > 0).any():
                yield f"{name}: always 0 at station {station.id}, which may have no gauge."


def against_neighbours(network: Network) -> Iterator[str]:
    """Compare each station with the median of its nearest ones, so that one bad neighbour does not count."""
    north, east = np.radians([(station.latitude, station.longitude) for station in network.stations]).T
    points = np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    for name, values in network.values.items():
        having = np.flatnonzero(~np.isnan(values).all(0))
        if len(having) < 3:  # of two that disagree, either may be at fault
            continue
        series = np.ascontiguousarray(values[:, having].T)
        nearest = KDTree(points[having]).query(points[having], min(NEIGHBOURS + 1, len(having)))[1]
        for own, near in enumerate(nearest):
            others = series[near[near != own][:NEIGHBOURS]]
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of days without values
                faults = [_scale(series[own], others, name), _step(series[own], others, name, network.start)]
            for fault in filter(None, faults):
                yield f"{name} at station {network.stations[having[own]].id}: {fault}"


def _scale(own: Floats, others: Floats, name: str) -> str:
    """`own` is [hours] and `others` is [neighbours, hours]. A pair is compared over the hours it shares."""
    kind, factor = SCALES[name]
    measure, ratios = np.mean if kind == "mean" else np.std, []
    for other in others:
        shared = ~np.isnan(own + other)
        # Showers are local, so rain says little until the neighbour has had many wet hours.
        if np.count_nonzero(other[shared]) >= 100:
            ratios.append(measure(own[shared]) / measure(other[shared]))
    if len(ratios) < 2:
        return ""
    ratio = np.median(ratios if len(ratios) > 2 else [*ratios, 1])  # of two neighbours, both must disagree
    if ratio > factor or ratio < 1 / factor:
        return f"its {kind} is {ratio:.2g} times its neighbours'. Check its unit and its sensor."
    return ""


def _step(own: Floats, others: Floats, name: str, start: np.datetime64) -> str:
    """The largest change against the neighbours that is sudden and also lasts, as a season's does not."""
    days = len(own) // 24
    if name not in SMALLEST_STEP or days < 12:
        return ""
    own, others = own[: 24 * days].reshape(days, 24), others[:, : 24 * days].reshape(-1, days, 24)
    shared = ~np.isnan(own + others)
    ours, theirs = (np.where(shared, hours, 0).sum(2) / shared.sum(2) for hours in (own, others))
    gaps = np.log((ours + 0.1) / (theirs + 0.1)) if name == "wind_speed" else ours - theirs
    # Days without a comparison are closed up, since a station that moves often pauses.
    daily = pd.DataFrame(gaps.T, index=start + np.arange(days, dtype="timedelta64[D]")).dropna(how="all")
    month = min(30, len(daily) // 4)
    if month < 3:
        return ""

    def change(window: int, statistic: Literal["mean", "median"]) -> pd.Series[float]:
        before, after = (
            rows.rolling(window, (month + 1) // 2).agg(statistic) for rows in (daily, daily[::-1])
        )
        changes = after[::-1] - before.shift(1)
        changes["none"] = np.where(changes.count(axis=1) > 2, np.nan, 0)  # two neighbours must both agree
        return changes.median(axis=1)

    sudden, lasting = change(month, "median"), change(365, "median")
    noise = daily.diff().abs().median().median()
    least = max(SMALLEST_STEP[name], 15 * noise / np.sqrt(month))  # a short record owes more to weather
    found = (sudden.abs() > least) & (lasting.abs() > least) & (sudden * lasting > 0)
    if not found.any():
        return ""
    day: Any = change(month, "mean").abs()[found].idxmax()
    size = (
        f"a factor of {np.exp(lasting[day]):.2g}"
        if name == "wind_speed"
        else f"{lasting[day]:+.1f} {UNITS[name]}"
    )
    return (
        f"a lasting step of {size} around {str(day)[:10]}. It may have moved, or changed its sensor or unit."
    )


def thin_parts(network: Network, parts: Mapping[str, slice]) -> Iterator[str]:
    """The stations whose coverage in one part of the split is well below that in another."""
    shares = {
        name: np.array([1 - np.isnan(values[hours]).mean(0) for hours in parts.values()])
        for name, values in network.values.items()
    }
    for at, station in enumerate(network.stations):
        names = defaultdict(list)
        for name, share in shares.items():
            if share[:, at].min() < THIN * share[:, at].max():
                text = ", ".join(f"{s:.0%} in {part}" for part, s in zip(parts, share[:, at], strict=True))
                names[text].append(name)
        yield from (f"Station {station.id} has {text}: {', '.join(found)}." for text, found in names.items())

"""Which windows to forecast from: one hour of issue, or the test period."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from campaign import InputError
from campaign.report import listed
from campaign_jobs.stations.check import stamp
from campaign_jobs.stations.forecast.ensembles import Ensemble, Forecast, Note
from campaign_jobs.stations.inputs import OLDEST
from campaign_jobs.stations.network import Network

HOUR = np.timedelta64(1, "h")


def _observed(network: Network) -> NDArray[np.bool_]:
    """[hours, stations]: where anything was observed."""
    return np.asarray(np.logical_or.reduce([~np.isnan(values) for values in network.values.values()]))


def _part(network: Network, first: int, stop: int) -> Network:
    values = {name: series[first:stop] for name, series in network.values.items()}
    return Network(network.stations, network.start + first * HOUR, values)


def _index(network: Network, hour: np.datetime64) -> int:
    return int((hour - network.start) // HOUR)


def _span(network: Network) -> str:
    return f"The data runs from {stamp(network.start)} to {stamp(network.times[-1])} UTC."


def parse_hour(text: str) -> np.datetime64:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"--at {text}: write a time as 2024-06-01T12:00 (UTC) or 2024-06-01T14:00+02:00."
        ) from None
    if time.tzinfo:
        time = time.astimezone(UTC).replace(tzinfo=None)
    if time.minute or time.second or time.microsecond:
        raise InputError(f"--at {text} is not a whole hour in UTC.")
    return np.datetime64(time, "h")


def last_hour(network: Network) -> np.datetime64:
    """The last hour with an observation."""
    if not len(hours := network.times[_observed(network).any(1)]):
        raise InputError("The data holds no observation.")
    return np.datetime64(hours[-1], "h")


def _check_gaps(observed: NDArray[np.bool_], times: NDArray[np.datetime64]) -> None:
    """Refuse hours that nothing can fill. A model would read them as average weather, and see a trend."""
    for before, after in itertools.pairwise([-1, *np.flatnonzero(observed.any(1)), len(times)]):
        if after - before - 1 > OLDEST:
            raise InputError(
                f"No station has an observation from {stamp(times[before + 1])} to {stamp(times[after - 1])} "
                f"UTC, and a forecast can bridge {OLDEST} hours. Add them, or choose an hour with --at."
            )


def at_hour(ensemble: Ensemble, network: Network, hour: np.datetime64, note: Note) -> Iterator[Forecast]:
    """Forecast from the `history` hours that end at `hour`. No other hour is read, even to fill a gap."""
    now, history = _index(network, hour), ensemble.history
    if not history - 1 <= now < len(network.times):
        first = stamp(hour - (history - 1) * HOUR)
        raise InputError(
            f"{ensemble.name} needs the {history} hours from {first} to {stamp(hour)}. {_span(network)}"
        )
    recent = _part(network, now + 1 - history, now + 1)
    member = ensemble.members[0]
    own = member.own_stations(recent)
    during = f"in the {history} hours to {stamp(hour)}"
    if not (reporting := _observed(own)).any():
        raise InputError(f"The data holds no observation {during}.")
    _check_gaps(reporting, own.times)
    if silent := [station.id for station, seen in zip(own.stations, reporting[-1], strict=True) if not seen]:
        note(f"No observation at {stamp(hour)} from {listed(silent)}. Neighbours and earlier hours stand in.")
    absent = [
        name
        for name, values in own.values.items()
        if np.isnan(values).all() and not np.isnan(member.saved.scalers.moments[name]).all()
    ]
    if absent:
        note(
            f"No station has {listed(absent)} {during}. What is absent is not forecast, and the other "
            "forecasts are less certain than their intervals say."
        )
    if hour < np.datetime64(member.saved.description.test[0]):
        note(f"{stamp(hour)} is before the test period, so the models were trained or chosen on such hours.")
    for forecast in ensemble.forecasts(recent, np.array([history - 1])):
        if forecast.variable not in absent:
            yield replace(forecast, issued=np.array([now]))


def over_test_period(ensemble: Ensemble, network: Network, every: int) -> Iterator[Forecast]:
    """Forecast from the windows of the models' test period that a `test_stride` of `every` scores."""
    period = [np.datetime64(hour, "h") for hour in ensemble.members[0].saved.description.test]
    first, last = (_index(network, hour) for hour in period)
    if first < 0 or last >= len(network.times):
        raise InputError(
            f"The test period runs from {stamp(period[0])} to {stamp(period[1])}. {_span(network)}"
        )
    skipped = max(0, first - OLDEST)  # earlier hours fill no gap of the period
    issued = np.arange(first + ensemble.history - 1, last + 1 - ensemble.horizon, every)
    for forecast in ensemble.forecasts(_part(network, skipped, last + 1), issued - skipped):
        yield replace(forecast, issued=forecast.issued + skipped)

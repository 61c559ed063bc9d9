"""Choosing the extreme event that the report plots, from the labels alone."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.stations.check import stamp
from campaign_jobs.stations.climate import Labels
from campaign_jobs.stations.network import Floats
from campaign_jobs.stations.split import Split, Starts
from campaign_jobs.stations.summary import EVENT_LEAD, Event

FEWEST_HOURS = 3
FEWEST_STATIONS = 5
LONGEST_GAP = 6
MARGIN = 18  # hours shown on each side
MOST_SHOWN = 120


def largest_event(
    times: NDArray[np.datetime64], split: Split, values: Floats, limits: Floats, labels: Labels
) -> Event | None:
    """The event with the most labelled station-hours, among the test hours that have a forecast."""
    test, lead = split.test, min(EVENT_LEAD, split.protocol.horizon)
    forecast = split.issued(split.starts("test")) + lead
    first, stop = int(forecast[0]), int(forecast[-1]) + 1
    counts = (labels == 1).sum(1)
    reporting = int((labels[test] >= 0).any(0).sum())
    hours = first + np.flatnonzero(counts[first:stop] >= min(FEWEST_STATIONS, max(1, (reporting + 1) // 2)))
    spells = np.split(hours, np.flatnonzero(np.diff(hours) > LONGEST_GAP + 1) + 1)
    spans = [slice(spell[0], spell[-1] + 1) for spell in spells if len(spell) >= FEWEST_HOURS]
    if not spans:
        return None
    span = max(spans, key=lambda span: counts[span].sum())
    station = int((labels[span] == 1).sum(0).argmax())
    start = max(first, span.start - MARGIN)
    shown = slice(start, min(stop, span.stop + MARGIN, start + MOST_SHOWN))
    return Event(
        station=station,
        lead=lead,
        start=start,
        first=stamp(times[start]),
        begins=span.start - start,
        ends=span.stop - 1 - start,
        most_stations=counts[span].max(),
        station_hours=counts[span].sum(),
        observed=values[shown, station].tolist(),
        threshold=limits[shown, station].tolist(),
    )


def event_starts(event: Event, history: int) -> Starts:
    """The windows that forecast an event's hours at its lead."""
    return event.start - (history - 1 + event.lead) + np.arange(len(event.observed))

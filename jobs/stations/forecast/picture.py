"""A picture of one station's forecasts, beside what was observed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from campaign import InputError, replacing
from campaign.report import listed, panels
from campaign_jobs.stations.check import stamp
from campaign_jobs.stations.forecast.ensembles import Forecast
from campaign_jobs.stations.inputs import positions
from campaign_jobs.stations.network import Network, Station
from campaign_jobs.stations.report.drawing import legend_below
from campaign_jobs.stations.variables import UNITS
from campaign_models.graphs import great_circle

PAST_HOURS = 24
MOST_MODELS = 10  # as many as there are colours

Issued = Sequence[tuple[Forecast, Network]]


def _place(network: Network, station: Station) -> int | None:
    return next((at for at, each in enumerate(network.stations) if each.id == station.id), None)


def _has(forecast: Forecast, network: Network, station: Station) -> bool:
    at = _place(network, station)
    return at is not None and bool(forecast.stations[at])


def choose_station(issued: Issued, id: str | None) -> Station:
    """The station with this id, or else the most central of those with the most forecasts."""
    stations = issued[0][1].stations
    counts = np.array([sum(_has(*pair, station) for pair in issued) for station in stations])
    ids = [station.id for station, count in zip(stations, counts, strict=True) if count]
    if id is None:
        return stations[int(np.lexsort([great_circle(positions(stations)).sum(1), -counts])[0])]
    if id not in ids:
        raise InputError(f"--station {id}: there are forecasts for {listed(ids, most=40)}.")
    return next(station for station in stations if station.id == id)


def _panel(axes: Axes, issued: Issued, station: Station, colours: dict[str, str]) -> None:
    for forecast, network in issued:
        at, times = _place(network, station), network.start + forecast.hours[0].astype("timedelta64[h]")
        mean, low, high = forecast.values[:, 0, :, at] * (100 if forecast.extreme else 1)
        axes.plot(times, mean, color=colours[forecast.model], label=forecast.model)
        if not forecast.extreme:
            axes.fill_between(
                times, low, high, color=colours[forecast.model], alpha=0.4 / (1 + len(issued)), lw=0
            )
    words, now = forecast.variable.replace("_", " "), forecast.issued[0]
    if forecast.extreme:
        axes.set(title=f"Chance of extreme {words} (%)", ylim=(0, None))
    else:
        shown = slice(max(0, now + 1 - PAST_HOURS), forecast.hours[0, -1] + 1)
        axes.plot(
            network.times[shown], network.values[forecast.variable][shown, at], "k.", ms=3, label="observed"
        )
        axes.plot(times, forecast.threshold[0, :, at], ":", color="grey", label="extreme above")
        axes.axvline(network.times[now], color="grey", lw=0.5)
        axes.set(title=f"{words.capitalize()} ({UNITS[forecast.variable]})")
    locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))  # type: ignore[no-untyped-call]
    axes.spines[["top", "right"]].set_visible(False)


@mpl.rc_context({"text.parse_math": False, "font.size": 9, "timezone": "UTC"})  # a name may hold dollar signs
def draw(path: Path, issued: Issued, station: Station, synthetic: bool) -> None:
    """A panel for each variable, and a line for each of the first MOST_MODELS models."""
    models = list(dict.fromkeys(forecast.model for forecast, _ in issued))
    colours = {model: f"C{number}" for number, model in enumerate(models[:MOST_MODELS])}
    by_name = defaultdict(list)
    for forecast, network in sorted(issued, key=lambda pair: pair[0].extreme):
        if forecast.model in colours and _has(forecast, network, station):
            by_name[forecast.name].append((forecast, network))
    rows = math.ceil(len(by_name) / 2)
    figure = Figure(figsize=(10, 1.2 + 2.1 * rows), layout="constrained")
    for axes, pairs in zip(panels(figure, len(by_name), columns=2), by_name.values(), strict=True):
        _panel(axes, pairs, station, colours)
    forecast, network = issued[0]
    figure.suptitle(
        f"{'Synthetic data. ' if synthetic else ''}{station.name} ({station.id}), issued "
        f"{stamp(network.times[forecast.issued[0]])} UTC. Bands are 90% intervals."
        + (f" The first {MOST_MODELS} of {len(models)} models." if len(models) > MOST_MODELS else "")
    )
    legend_below(figure, columns=4)
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=130)

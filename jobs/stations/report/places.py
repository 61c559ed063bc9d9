"""Errors station by station: the map, the models' agreement, and coast against inland."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from campaign.report import Figure, Finding, Section, Table, Text, holm, listed, mann_whitney, panels
from campaign_jobs.stations.inputs import positions
from campaign_jobs.stations.network import Floats
from campaign_jobs.stations.report.contests import Contest, best, mean
from campaign_jobs.stations.report.drawing import MOST_DRAWN, figure_size, legend_below
from campaign_jobs.stations.variables import UNITS

if TYPE_CHECKING:
    import matplotlib.figure

KINDS = {True: ("coastal", "s"), False: ("inland", "o"), None: ("station", "o")}


def _errors(contest: Contest) -> dict[str, Floats]:
    return {entry.name: mean(errors.station_mae for errors in entry.errors) for entry in contest.entries}


def section(contests: Sequence[Contest]) -> Section:
    figure = Figure(
        "station-map",
        "Test MAE by station of the model with the lowest mean MAE. A cross is a station with no score.",
        lambda figure: _draw_map(figure, contests[:MOST_DRAWN]),
        *(figure_size(len(contests), 2.6) if len(contests) > 1 else (3.6, 3.0)),
    )
    tables = [*map(_by_station, contests), *_agreement(contests), *_coast(contests)]
    return Section("Stations", [figure, *tables], contests[0].group)


def _by_station(contest: Contest) -> Table:
    errors = _errors(contest)
    rows = [(station.id, station.name, station.coastal) for station in contest.dataset.stations]
    frame = pd.DataFrame(rows, columns=["station", "name", "coastal"]).astype({"coastal": "boolean"})
    return Table(
        f"stations-{contest.title.replace(' ', '-')}",
        f"Test MAE of {contest.heading} by station, as the mean over seeds; blank without observations.",
        frame.assign(**errors),
        dict.fromkeys(errors, ".3f"),
        folded=True,
    )


def _draw_map(figure: matplotlib.figure.Figure, contests: Sequence[Contest]) -> None:
    from matplotlib.colors import Normalize

    for axes, contest in zip(panels(figure, len(contests)), contests, strict=True):
        maes = {entry.name: mean(errors.mae for errors in entry.errors) for entry in contest.entries}
        leader = best(maes)[0]
        errors, stations = _errors(contest)[leader], contest.dataset.stations
        places = positions(stations)
        scale = Normalize(np.nanmin(errors), np.nanmax(errors))
        for coastal, (kind, marker) in KINDS.items():
            if (these := ~np.isnan(errors) & [station.coastal is coastal for station in stations]).any():
                x, y = places[these].T
                dots = axes.scatter(
                    x, y, 28, errors[these], marker=marker, norm=scale, edgecolor="0.2", lw=0.4
                )
                axes.plot([], [], marker, color="0.5", markersize=5, label=kind)
        axes.plot(*places[np.isnan(errors)].T, "x", color="0.5", markersize=4)
        axes.set_aspect(1 / max(0.1, math.cos(math.radians(places[:, 1].mean()))), adjustable="datalim")
        axes.set(title=contest.title, xlabel="longitude (°)")
        axes.margins(0.08)
        axes.locator_params(nbins=4)
        unit = UNITS[contest.target]
        bar = figure.colorbar(dots, ax=axes, location="bottom", label=f"MAE of {leader} ({unit})", aspect=25)
        bar.ax.locator_params(nbins=3)
    figure.axes[0].set_ylabel("latitude (°)")
    legend_below(figure)


def _spearman(a: Floats, b: Floats) -> float:
    from scipy.stats import spearmanr

    both = ~np.isnan(a + b)
    if both.sum() < 3 or not (np.ptp(a[both]) and np.ptp(b[both])):
        return math.nan
    return float(spearmanr(a[both], b[both]).statistic)


def _agreement(contests: Sequence[Contest]) -> list[Table]:
    columns: dict[str, dict[str, float]] = {}
    for contest in contests:
        for (a, first), (b, second) in itertools.combinations(list(_errors(contest).items())[:MOST_DRAWN], 2):
            columns.setdefault(contest.title, {})[f"{a} and {b}"] = _spearman(first, second)
    if not columns:
        return []
    frame = pd.DataFrame(columns).rename_axis("models").reset_index()
    caption = "Whether the models find the same stations hard: Spearman correlation of their MAEs by station."
    if frame.isna().any(axis=None):
        caption += " A blank pair lacks a finished run, or three stations with different errors."
    return [Table("station-correlations", caption, frame, dict.fromkeys(columns, ".2f"))]


def _coast(contests: Sequence[Contest]) -> list[Finding | Text | Table]:
    if all(station.coastal is None for contest in contests for station in contest.dataset.stations):
        return [Text("There is no coastal-inland test: stations.csv has no column coastal or coast_km.")]
    rows = []
    for contest in contests:
        for name, errors in _errors(contest).items():
            sides = [
                errors[~np.isnan(errors) & [station.coastal is side for station in contest.dataset.stations]]
                for side in (True, False)
            ]
            middles = [np.median(side) if len(side) else math.nan for side in sides]
            rows.append((contest.heading, name, *map(len, sides), *middles, mann_whitney(*sides)))
    medians = ["median, coastal", "median, inland"]
    frame = pd.DataFrame(rows, columns=["target", "model", "n, coastal", "n, inland", *medians, "p"])
    frame["p, Holm"] = frame.groupby("model")["p"].transform(holm)
    caption = (
        "Stations' MAE at the coast and inland: the counts, the medians, and the two-sided Mann–Whitney p, "
        "with Holm's correction over each model's targets. Neighbouring stations are not independent, so p "
        "is optimistic."
    )
    if frame["p"].isna().any():
        caption += " A test needs two stations on each side."
    formats = dict.fromkeys(medians, ".3f") | dict.fromkeys(["p", "p, Holm"], ".2g")
    blocks: list[Finding | Text | Table] = [Table("coast", caption, frame, formats)]
    agreed = []
    for contest in contests:
        own = frame[frame["target"] == contest.heading]
        signs = set(np.sign(own[medians[0]] - own[medians[1]]))
        if (own["p, Holm"] < 0.05).all() and signs in ({1}, {-1}):
            agreed.append(f"{'larger' if signs == {1} else 'smaller'} for {contest.title}")
    if agreed:
        blocks.append(Finding(f"For every model, errors at the coast are {listed(agreed)} (Holm p < 0.05)."))
    return blocks

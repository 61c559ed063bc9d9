"""The figure of one extreme event, with each model's forecast and detection score."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from campaign.report import Figure, Text
from campaign_jobs.stations.report.contests import Contest, words
from campaign_jobs.stations.report.drawing import MOST_DRAWN, legend_below
from campaign_jobs.stations.summary import Summary
from campaign_jobs.stations.variables import UNITS

if TYPE_CHECKING:
    import matplotlib.figure


def _mae(summary: Summary) -> float:
    return summary.errors.mae if summary.errors else np.nan


def figure(regressions: list[Contest], detector: Contest | None, key: str) -> Figure | Text:
    """The event of the first target that has one, or else of the first label."""
    dataset = (regressions[0] if detector is None else detector).dataset
    labels = list(detector.reference.labels) if detector else []
    variable = next(
        (name for name in [c.target for c in regressions] + labels if name in dataset.events), None
    )
    if variable is None:
        return Text("The test period has no event: no three hours in which enough stations were extreme.")
    event = dataset.events[variable]
    forecasts = next((contest.entries for contest in regressions if contest.target == variable), [])
    detections = detector.entries if detector and variable in labels else []
    hours = np.arange(len(event.observed))

    def draw(figure: matplotlib.figure.Figure) -> None:
        heights = [2, 1] if detections else [1]
        rows = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
        rows[0].plot(hours, event.observed, color="black", linewidth=1.6, label="observed", zorder=4)
        rows[0].plot(hours, event.threshold, color="0.45", linestyle="--", linewidth=0.9, label="threshold")
        for entry in forecasts[:MOST_DRAWN]:
            rows[0].plot(hours, entry.median(_mae)[1].events[variable], color=entry.colour, label=entry.name)
        rows[0].set_ylabel(f"{words(variable)} ({UNITS[variable]})")
        for entry in detections[:MOST_DRAWN]:
            _, run = entry.median(lambda summary: summary.labels[variable].pooled.pr_auc)
            rows[1].plot(hours, run.events[variable], color=entry.colour, label=entry.name)
            rows[1].axhline(run.labels[variable].threshold, color=entry.colour, linestyle=":", linewidth=0.9)
            rows[1].set(ylabel="detection score", ylim=(0, 1))
        extreme = np.repeat(np.greater(event.observed, event.threshold), 2)
        edges = np.repeat(hours, 2) + np.tile([-0.5, 0.5], len(hours))
        for axes in rows:
            axes.fill_between(
                edges, 0, 1, extreme, color="#fdeee3", lw=0, transform=axes.get_xaxis_transform()
            )
        rows[-1].set(xlabel=f"hours after {event.first} UTC", xlim=(0, hours[-1]), xticks=hours[::12])
        legend_below(figure, columns=6)

    station = dataset.stations[event.station]
    cut = " (its start is shown)" if event.ends >= len(hours) else ""
    caption = (
        f"The largest {words(variable)} event of the test period, at {station.name}. It lasted "
        f"{event.ends - event.begins + 1} hours{cut}, with up to "
        f"{event.most_stations} stations extreme at once. Each line is a model's median seed, {event.lead} "
        "hours ahead. Shading marks the station's extreme hours."
    )
    if detections:
        caption += " A dotted line is a run's frozen threshold."
    return Figure(f"event{key}", caption, draw, 4.0 if detections else 2.9)

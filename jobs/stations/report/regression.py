"""Errors against the baselines, by lead and on extremes, and the valid horizon."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from campaign import Results
from campaign.report import Figure, Finding, Section, Table, Text, listed, over_seeds, panels
from campaign_jobs.metrics import ratio
from campaign_jobs.stations.regression import valid_horizon
from campaign_jobs.stations.report.contests import (
    Contest,
    bold_best,
    by_lead,
    mean,
    pairs_table,
    with_flags,
    words,
)
from campaign_jobs.stations.report.drawing import MOST_DRAWN, draw_baseline, figure_size, legend_below

if TYPE_CHECKING:
    import matplotlib.figure

HORIZON_LIMITS = (0.3, 0.5)
STUDY_MODELS = {"agcrn", "clcrn", "mtgode", "stgode"}
NOT_CONTROLLED = (
    "The four models differ in more than their graph and their treatment of time: only CLCRN decodes step by "
    "step, for one. A factorial effect describes these four programs, and does not isolate a mechanism."
)
BASELINES = {
    "persistence": "Persistence repeats the last input hour.",
    "seasonal_naive": "Seasonal naive repeats the last 24 hours, however short the models' history.",
    "training_mean": "The training mean is the station's.",
    "calendar_mean": "The calendar mean is the station's within ±7 days and ±1 hour.",
    "damped_anomaly": "Damped anomaly adds to it a share of the last departure, fitted for each lead.",
    "ridge": "Ridge is a linear fit to the networks' inputs, with the hour and the season.",
    "dry": "Dry never forecasts rain.",
}


def sections(results: Results, contests: Sequence[Contest]) -> Iterator[Section]:
    group = contests[0].group
    if results.groups[group].factorial and {entry.name for entry in contests[0].entries} == STUDY_MODELS:
        yield Section("What the factorial can show", [Text(NOT_CONTROLLED)], group)
    yield Section("Against the baselines", _baselines(contests), group)
    yield Section("Error by lead", _leads(contests), group)
    pairs = pairs_table(results, group, "extreme-pairs", "extreme MAE", {"": "test_extreme_mae"}, "min")
    yield Section("Extreme hours", [*_extremes(contests), *pairs], group)
    yield Section("Valid horizon", _horizons(contests), group)


def _baselines(contests: Sequence[Contest]) -> list[Text | Table]:
    rows = []
    for contest in contests:
        reference = contest.reference
        bases = [
            min(errors.mae for errors in reference.baselines.values()),
            reference.baselines["persistence"].mae,
        ]
        for name, runs in contest.forecasters.items():
            for errors in runs:
                gains = (100 * (1 - ratio(errors.mae, base)) for base in bases)
                scaled = ratio(errors.mae, reference.train_range or 0)
                rows.append((contest.heading, name, errors.mae, errors.rmse, *gains, scaled))
    keys = ["target", "forecaster"]
    scores = ["MAE", "RMSE", "gain on the best baseline, %", "gain on persistence, %", "MAE ÷ range"]
    used = dict.fromkeys(name for contest in contests for name in contest.reference.baselines)
    text = " ".join(BASELINES.get(name, "") for name in used)
    text += (
        " All are scored on the models' windows; the first two skip a forecast whose source hour is missing."
    )
    if chosen := [
        f"{words(c.reference.best_baseline)} for {c.title}" for c in contests if c.reference.best_baseline
    ]:
        text += f" The best on validation is {listed(chosen)}."
    caption = (
        "Test error over all leads. The range is the network's largest training value less its smallest."
    )
    frame = pd.DataFrame(rows, columns=[*keys, *scores])
    goals = {"MAE": "min", "RMSE": "min"}
    return [Text(text), over_seeds("baselines", caption + with_flags(contests), frame, keys, goals)]


def _draw_leads(figure: matplotlib.figure.Figure, contests: Sequence[Contest]) -> None:
    for axes, contest in zip(panels(figure, len(contests)), contests, strict=True):
        for entry in contest.entries[:MOST_DRAWN]:
            curve = mean(errors.mae_at for errors in entry.errors)
            axes.plot(contest.hours, curve, color=entry.colour, label=entry.name, zorder=3)
        for name, errors in contest.reference.baselines.items():
            draw_baseline(axes, contest.hours, errors.mae_at, name)
        axes.set(
            title=contest.heading,
            xlabel="lead (h)",
            xticks=np.linspace(0, contest.hours[-1], 5),
            ylim=(0, None),
        )
    figure.axes[0].set_ylabel("MAE at the lead")
    legend_below(figure)


def _leads(contests: Sequence[Contest]) -> list[Figure | Table]:
    curves, spreads = [], []
    for contest in contests:
        for name, runs in contest.forecasters.items():
            values = mean((e.mae_at, e.mae_up_to, e.rmse_at, e.nrmse_at) for e in runs)
            curves += [(contest.heading, name, *row) for row in zip(contest.hours, *values, strict=True)]
        if len(contest.entries) > 1:
            models = np.array([mean(errors.mae_at for errors in entry.errors) for entry in contest.entries])
            apart = ratio(np.ptp(models, axis=0), models.mean(0))
            spreads.append(
                {"target": contest.title} | {f"{lead} h": apart[lead - 1] for lead in contest.leads}
            )
    data = pd.DataFrame(
        curves, columns=["target", "forecaster", "lead", "at", "up to", "rmse at", "nrmse at"]
    )
    leads = sorted({lead for contest in contests for lead in contest.leads})

    def table(form: str, folded: bool) -> Table:
        caption = f"Test MAE {form} each lead, as the mean over seeds. The CSV has all leads."
        return by_lead(f"error-{form.replace(' ', '-')}-lead", caption, data, form, leads, folded=folded)

    blocks: list[Figure | Table] = [
        Figure(
            "error-by-lead",
            "Test MAE at each lead: the models as means over seeds, and the baselines in grey."
            + with_flags(contests),
            lambda figure: _draw_leads(figure, contests[:MOST_DRAWN]),
            *figure_size(len(contests), 2.3),
        ),
        table("at", folded=len(contests) > 1),
        table("up to", folded=True),
    ]
    if spreads:
        caption = "How far the models lie apart at each lead: (largest − smallest) ÷ mean of their MAEs."
        frame = pd.DataFrame(spreads)
        blocks.append(
            Table("spread-by-lead", caption, frame, dict.fromkeys(frame.columns[1:], ".1%"), folded=True)
        )
    return blocks


def _extremes(contests: Sequence[Contest]) -> list[Finding | Text | Table]:
    rows, phrases, blank = [], [], []
    for contest in contests:
        factors = []
        for name, runs in contest.forecasters.items():
            for e in runs:
                # Earlier releases stored only a pooled bias, which cannot stand beside MAEs by station.
                bias = np.nan if e.extreme_station_bias is None else e.extreme_station_bias
                factor = ratio(e.extreme_mae, e.other_mae)
                rows.append((contest.heading, name, e.extreme_mae, e.other_mae, factor, bias, e.peak_error))
            factors.append(mean(row[4] for row in rows[-len(runs) :]))
        if np.isnan(models := factors[: len(contest.entries)]).any():
            blank.append(contest.title)
        else:
            span = dict.fromkeys(f"{value:.1f}" for value in (min(models), max(models)))
            phrases.append(f"{' to '.join(span)} for {contest.title}")
    scores = ["extreme MAE", "other MAE", "extreme ÷ other", "bias on extremes", "peak error"]
    frame = pd.DataFrame(rows, columns=["target", "forecaster", *scores])
    blocks: list[Finding | Text | Table] = [
        Text(
            "An hour is extreme if it lies above its station's 95th training percentile. Errors and bias are "
            "taken by station and then averaged. A negative bias means flattened peaks. Peak error is "
            "|highest forecast − highest observation| over all leads, where a window holds an extreme at "
            "that station."
        ),
        over_seeds(
            "extremes",
            "Error on extreme and on other hours, and the amplitude of the tail." + with_flags(contests),
            frame,
            ["target", "forecaster"],
            dict.fromkeys(["extreme MAE", "other MAE", "peak error"], "min"),
        ),
    ]
    if phrases:
        blocks.append(Finding(f"Extreme hours multiply the models' error by {listed(phrases)}."))
    if blank:
        blocks.append(
            Text(f"Blank for {listed(blank)}: the test windows hold no extreme hour, or nothing else.")
        )
    return blocks


def _horizon_table(contests: Sequence[Contest], limit: float) -> Table | Text:
    columns = {
        contest.title: {
            name: mean(valid_horizon(errors.nrmse_at, limit) for errors in runs)
            for name, runs in contest.forecasters.items()
        }
        for contest in contests
    }
    never = [title for title, hours in columns.items() if not any(hours.values())]
    zeros = (
        f"For {listed(never)}, every forecaster exceeds the limit {limit} at the first lead." if never else ""
    )
    if not (columns := {title: hours for title, hours in columns.items() if title not in never}):
        return Text(zeros)
    frame = pd.DataFrame(columns).rename_axis("forecaster").reset_index()
    caption = f"Valid horizon in hours at the limit {limit}, taken for each seed and then averaged. {zeros}"
    if frame.isna().any(axis=None):
        caption += " A blank is a cell with no finished run, or a lead with no observation."
    bold = bold_best(frame, list(columns), highest=True)
    return Table(f"valid-horizon-{limit}", caption, frame, dict.fromkeys(columns, ".1f"), bold)


def _horizons(contests: Sequence[Contest]) -> list[Text | Table]:
    meaning = Text(
        "The valid horizon counts the leads before the RMSE, in units of each station's training SD, first "
        "exceeds a limit. A later dip does not count. The study fixed 0.3 in advance, and added 0.5."
    )
    return [meaning, *(_horizon_table(contests, limit) for limit in HORIZON_LIMITS)]

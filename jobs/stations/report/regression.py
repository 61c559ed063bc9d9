"""Errors against the baselines, by lead and on extremes, and the valid horizon."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from campaign import Results
from campaign.report import Figure, Finding, Section, Table, Text, listed, number, panels
from campaign_jobs.metrics import ratio
from campaign_jobs.stations.regression import valid_horizon
from campaign_jobs.stations.report.contests import (
    Contest,
    best,
    bold_best,
    mean,
    pairs_table,
    with_flags,
    words,
)
from campaign_jobs.stations.report.drawing import MOST_DRAWN, draw_baseline, figure_size, legend_below
from campaign_jobs.stations.variables import HOURS_OUT, LEADS, UNITS

if TYPE_CHECKING:
    import matplotlib.figure

HORIZON_LIMITS = (0.3, 0.5)
HOURS = np.arange(1, HOURS_OUT + 1)
NOT_CONTROLLED = (
    "The four models differ in more than their graph and their treatment of time. Only CLCRN decodes step by "
    "step, STGODE takes a single Euler step, and only the two continuous models had their settings tuned. A "
    "factorial effect describes these four programs, and does not isolate a mechanism."
)


def sections(results: Results, contests: Sequence[Contest]) -> Iterator[Section]:
    group = contests[0].group
    if results.groups[group].factorial:
        yield Section("What the factorial can show", [Text(NOT_CONTROLLED)], group)
    yield Section("Against the baselines", _baselines(contests), group)
    yield Section("Error by lead", _leads(contests), group)
    pairs = pairs_table(results, group, "extreme-pairs", "extreme MAE", {"": "test_extreme_mae"}, "min")
    yield Section("Extreme hours", [*_extremes(contests), *pairs], group)
    yield Section("Valid horizon", _horizons(contests), group)


def _verdict(contest: Contest) -> str:
    baselines = {words(name): errors.mae for name, errors in contest.reference.baselines.items()}
    models = contest.means(lambda errors: errors.mae)
    rival, leader = best(baselines)[0], best(models)[0]
    beating = sum(value < baselines[rival] for value in models.values())
    unit = UNITS[contest.target]
    return (
        f"For {contest.title}, the best baseline is {rival} (MAE {number(baselines[rival], 3)} {unit}). "
        + (f"It is beaten by {beating} of {len(models)} models; " if beating else "No model beats it; ")
        + f"{leader} has {number(models[leader], 3)}."
    )


def _baselines(contests: Sequence[Contest]) -> list[Finding | Text | Table]:
    rows = []
    for contest in contests:
        persistence = contest.reference.baselines["persistence"].mae
        seeds = {entry.name: len(entry.runs) for entry in contest.entries}
        for name, runs in contest.forecasters.items():
            mae, rmse = mean((errors.mae, errors.rmse) for errors in runs)
            scaled = ratio(mae, contest.reference.train_range or 0)
            rows.append(
                (contest.heading, name, seeds.get(name), mae, rmse, 1 - ratio(mae, persistence), scaled)
            )
    columns = ["target", "forecaster", "seeds", "MAE", "RMSE", "gain on persistence", "MAE ÷ range"]
    frame = pd.DataFrame(rows, columns=columns).astype({"seeds": "Int64"})
    return [
        *(Finding(_verdict(contest)) for contest in contests[:4]),
        Text(
            "Persistence repeats the last input hour. Seasonal naive repeats the last 24 hours, and so sees "
            "further back than the models do. The training mean is the station's, and the calendar mean is "
            "the station's within ±7 days and ±1 hour. All are scored on the same windows as the models; "
            "the first two skip a forecast whose source hour is missing."
        ),
        Table(
            "baselines",
            "Test error over all 48 leads, as the mean over seeds. Baselines have no seeds. The range is the "
            "network's largest training value less its smallest." + with_flags(contests),
            frame,
            {"MAE": ".3f", "RMSE": ".3f", "gain on persistence": "+.1%", "MAE ÷ range": ".4f"},
            bold_best(frame, ["MAE", "RMSE"], "target"),
        ),
    ]


def _draw_leads(figure: matplotlib.figure.Figure, contests: Sequence[Contest]) -> None:
    for axes, contest in zip(panels(figure, len(contests)), contests, strict=True):
        for entry in contest.entries[:MOST_DRAWN]:
            curve = mean(errors.mae_at for errors in entry.errors)
            axes.plot(HOURS, curve, color=entry.colour, label=entry.name, zorder=3)
        for name, errors in contest.reference.baselines.items():
            draw_baseline(axes, HOURS, errors.mae_at, name)
        axes.set(title=contest.heading, xlabel="lead (h)", xticks=range(0, 49, 12), ylim=(0, None))
    figure.axes[0].set_ylabel("MAE at the lead")
    legend_below(figure)


def _leads(contests: Sequence[Contest]) -> list[Figure | Table]:
    curves, spreads = [], []
    for contest in contests:
        for name, runs in contest.forecasters.items():
            values = mean((e.mae_at, e.mae_up_to, e.rmse_at, e.nrmse_at) for e in runs)
            curves += [(contest.heading, name, *row) for row in zip(HOURS, *values, strict=True)]
        if len(contest.entries) > 1:
            models = np.array([mean(errors.mae_at for errors in entry.errors) for entry in contest.entries])
            spreads.append(
                (contest.title, *ratio(np.ptp(models, axis=0), models.mean(0))[np.array(LEADS) - 1])
            )
    data = pd.DataFrame(
        curves, columns=["target", "forecaster", "lead", "at", "up to", "rmse at", "nrmse at"]
    )
    hours = [f"{lead} h" for lead in LEADS]

    def table(form: str, folded: bool) -> Table:
        frame = data.loc[data["lead"] == 1, ["target", "forecaster"]].reset_index(drop=True)
        frame[hours] = data[form].to_numpy().reshape(-1, HOURS_OUT)[:, np.array(LEADS) - 1]
        caption = f"Test MAE {form} each lead, as the mean over seeds. The CSV has all 48 leads."
        name = f"error-{form.replace(' ', '-')}-lead"
        formats, bold = dict.fromkeys(hours, ".3f"), bold_best(frame, hours, "target")
        return Table(name, caption, frame, formats, bold, data, folded)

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
        frame = pd.DataFrame(spreads, columns=["target", *hours])
        blocks.append(Table("spread-by-lead", caption, frame, dict.fromkeys(hours, ".1%")))
    return blocks


def _extremes(contests: Sequence[Contest]) -> list[Finding | Text | Table]:
    rows, phrases, blank = [], [], []
    for contest in contests:
        factors = []
        for name, runs in contest.forecasters.items():
            extreme, other, *tail = mean(
                (e.extreme_mae, e.other_mae, e.extreme_bias, e.peak_error) for e in runs
            )
            factors.append(ratio(extreme, other))
            rows.append((contest.heading, name, extreme, other, factors[-1], *tail))
        if np.isnan(models := factors[: len(contest.entries)]).any():
            blank.append(contest.title)
        else:
            span = dict.fromkeys(f"{value:.1f}" for value in (min(models), max(models)))
            phrases.append(f"{' to '.join(span)} for {contest.title}")
    scores = ["extreme MAE", "other MAE", "extreme ÷ other", "bias on extremes", "peak error"]
    frame = pd.DataFrame(rows, columns=["target", "forecaster", *scores])
    blocks: list[Finding | Text | Table] = [
        Text(
            "An hour is extreme if it lies above its station's 95th training percentile. Both MAEs are "
            "taken by station and then averaged. A negative bias means flattened peaks. Peak error is "
            "|highest forecast − highest observation| over the 48 leads, where a window holds an extreme at "
            "that station."
        ),
        Table(
            "extremes",
            "Error on extreme and on other hours, and the amplitude of the tail, as means over seeds."
            + with_flags(contests),
            frame,
            dict(zip(scores, [".3f", ".3f", ".2f", "+.3f", ".3f"], strict=True)),
            bold_best(frame, ["extreme MAE", "other MAE", "peak error"], "target"),
        ),
    ]
    if phrases:
        blocks.append(Finding(f"Extreme hours multiply the models' error by {listed(phrases)}."))
    if blank:
        blocks.append(
            Text(f"Blank for {listed(blank)}: the test windows hold no extreme hour, or nothing else.")
        )
    return blocks


def _horizon_table(contests: Sequence[Contest], limit: float) -> Table:
    columns = {
        contest.title: {
            name: mean(valid_horizon(errors.nrmse_at, limit) for errors in runs)
            for name, runs in contest.forecasters.items()
        }
        for contest in contests
    }
    frame = pd.DataFrame(columns).rename_axis("forecaster").reset_index()
    caption = f"Valid horizon in hours at the limit {limit}, taken for each seed and then averaged."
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

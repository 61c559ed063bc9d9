"""The WeatherFLOW study's figures beside ours, where a campaign ran on South African stations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pandas as pd

from campaign import InputError
from campaign.report import Section, Table, Text, win_probability
from campaign_jobs.stations.regression import valid_horizon
from campaign_jobs.stations.report.contests import Contest, mean, words
from campaign_jobs.stations.report.quoted import Key, quoted
from campaign_jobs.stations.report.regression import HORIZON_LIMITS
from campaign_jobs.stations.variables import HOURS_IN, HOURS_OUT

CAPTIONS = {
    "mae": "MAE over all 48 leads",
    "mae_extreme": "MAE on extreme hours",
    "mae_other": "MAE on other hours",
    "valid_horizon": "Valid horizon in hours, by limit",
    "mae_at_lead": "MAE at each lead",
    "win_probability": "Probability that a run beats the opponent's",
    "pr_auc": "PR-AUC",
    "roc_auc": "ROC-AUC",
    "lift": "The calendar classifier's lift",
}
KEYS = {"valid_horizon": "limit", "mae_at_lead": "lead", "win_probability": "opponent", "lift": "thresholds"}


def _ours(contest: Contest) -> Iterator[tuple[Key, float]]:
    target = contest.target
    models = {entry.name: entry.errors for entry in contest.entries if entry.errors}
    for name, runs in (models | {name: [it] for name, it in contest.reference.baselines.items()}).items():
        yield ("mae", target, name, ""), mean(errors.mae for errors in runs)
        yield ("mae_extreme", target, name, ""), mean(errors.extreme_mae for errors in runs)
        yield ("mae_other", target, name, ""), mean(errors.other_mae for errors in runs)
        for lead in contest.leads:
            yield ("mae_at_lead", target, name, str(lead)), mean(errors.mae_at[lead - 1] for errors in runs)
        for limit in HORIZON_LIMITS:
            horizon = mean(valid_horizon(errors.nrmse_at, limit) for errors in runs)
            yield ("valid_horizon", target, name, str(limit)), horizon
        for opponent in models.keys() - {name} if name in models else ():
            a, b = ([errors.mae for errors in models[side]] for side in (name, opponent))
            yield ("win_probability", target, name, opponent), win_probability(a, b, "min").p
    for label, about in contest.reference.labels.items():
        yield ("lift", label, "calendar", "static"), about.static_lift
        yield ("lift", label, "calendar", "relative"), about.relative_lift
        detectors = {
            entry.name: [run.labels[label] for run in entry.runs.values()] for entry in contest.entries
        }
        for name, scores in (detectors | {name: [it] for name, it in about.baselines.items()}).items():
            yield ("pr_auc", label, name, ""), mean(score.pooled.pr_auc for score in scores)
            yield ("roc_auc", label, name, ""), mean(score.pooled.roc_auc for score in scores)


def section(contests: Sequence[Contest], key: str) -> Section | None:
    title = "Beside the published study"
    if (contests[0].reference.history, contests[0].reference.horizon) != (HOURS_IN, HOURS_OUT):
        return None
    try:
        figures, likeness = quoted(contests[0].dataset.stations)
    except InputError as error:
        return Section(title, [Text(str(error), warning=True)])
    ours = dict(item for contest in reversed(contests) for item in _ours(contest)) if figures else {}
    if not (rows := [(*place, value, ours[place]) for place, value in figures.items() if place in ours]):
        return None
    frame = pd.DataFrame(rows, columns=["metric", "variable", "forecaster", "key", "published", "ours"])
    frame["difference"] = frame["ours"] - frame["published"]
    frame[["variable", "forecaster"]] = frame[["variable", "forecaster"]].map(words)
    blocks: list[Text | Table] = [
        Text(
            "The published figures are the ten-seed means of the WeatherFLOW study (Jaravani, 2026). "
            f"{likeness} Expect differences even on the same record: unlike these runs, the study scored "
            "filled values as truth, filled raw pressure across altitudes, and clipped its targets."
        )
    ]
    for metric, caption in CAPTIONS.items():
        if len(part := frame[frame["metric"] == metric].reset_index(drop=True)):
            part = part.rename(columns={"key": KEYS[metric]}) if metric in KEYS else part.drop(columns="key")
            blocks.append(
                Table(
                    f"published-{metric.replace('_', '-')}{key}",
                    f"{caption}: published, and ours.",
                    part.drop(columns="metric"),
                    {"published": ".3f", "ours": ".3f", "difference": "+.3f"},
                    folded=metric not in ("mae", "pr_auc"),
                )
            )
    return Section(title, blocks)

"""The WeatherFLOW study's figures beside ours, where a campaign ran on that study's stations.

published.csv quotes the result tables of github.com/praise-jaravani/weatherflow-website, and
published_stations.csv the station list of github.com/praise-jaravani/WeatherFLOW (Jaravani, 2026).
"""

from __future__ import annotations

import csv
import math
from collections.abc import Iterator, Sequence
from importlib.resources import files

import pandas as pd

from campaign.report import Section, Table, Text, win_probability
from campaign_jobs.stations.network import Station
from campaign_jobs.stations.regression import valid_horizon
from campaign_jobs.stations.report.contests import Contest, mean, words
from campaign_jobs.stations.report.regression import HORIZON_LIMITS
from campaign_jobs.stations.variables import LEADS

SAME_PLACE = 0.002  # degrees; the list gives three decimals
STUDY_STATIONS = 32
CAPTIONS = {
    "mae": "MAE over all 48 leads",
    "mae_extreme": "MAE on extreme hours",
    "mae_other": "MAE on other hours",
    "valid_horizon": "Valid horizon in hours, by limit",
    "mae_at_lead": "MAE at each lead",
    "win_probability": "Probability that a run beats the opponent's",
    "pr_auc": "PR-AUC",
    "roc_auc": "ROC-AUC",
}
KEYS = {"valid_horizon": "limit", "mae_at_lead": "lead", "win_probability": "opponent"}

Key = tuple[str, str, str, str]  # metric, variable, model, and the lead, limit or opponent


def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(files(__package__).joinpath(name).read_text(encoding="utf-8").splitlines()))


def study_stations(stations: Sequence[Station]) -> int:
    """How many of the study's stations are among these, by climate number or by position."""

    def same(ours: Station, theirs: dict[str, str]) -> bool:
        apart = math.dist(
            (ours.latitude, ours.longitude), (float(theirs["latitude"]), float(theirs["longitude"]))
        )
        return apart <= SAME_PLACE or ours.id.replace(" ", "") == theirs["climate_number"].replace(" ", "")

    return sum(any(same(ours, theirs) for ours in stations) for theirs in _rows("published_stations.csv"))


def _ours(contest: Contest) -> Iterator[tuple[Key, float]]:
    target = contest.target
    models = {entry.name: entry.errors for entry in contest.entries if entry.errors}
    for name, runs in (models | {name: [it] for name, it in contest.reference.baselines.items()}).items():
        yield ("mae", target, name, ""), mean(errors.mae for errors in runs)
        yield ("mae_extreme", target, name, ""), mean(errors.extreme_mae for errors in runs)
        yield ("mae_other", target, name, ""), mean(errors.other_mae for errors in runs)
        for lead in LEADS:
            yield ("mae_at_lead", target, name, str(lead)), mean(errors.mae_at[lead - 1] for errors in runs)
        for limit in HORIZON_LIMITS:
            horizon = mean(valid_horizon(errors.nrmse_at, limit) for errors in runs)
            yield ("valid_horizon", target, name, str(limit)), horizon
        for opponent in models.keys() - {name} if name in models else ():
            a, b = ([errors.mae for errors in models[side]] for side in (name, opponent))
            yield ("win_probability", target, name, opponent), win_probability(a, b, "min").p
    for label, about in contest.reference.labels.items():
        detectors = {
            entry.name: [run.labels[label] for run in entry.runs.values()] for entry in contest.entries
        }
        for name, scores in (detectors | {name: [it] for name, it in about.baselines.items()}).items():
            yield ("pr_auc", label, name, ""), mean(score.pooled.pr_auc for score in scores)
            yield ("roc_auc", label, name, ""), mean(score.pooled.roc_auc for score in scores)


def section(contests: Sequence[Contest], key: str) -> Section | None:
    """Only where the study's stations are most of the network, or the network holds most of them."""
    stations = contests[0].dataset.stations
    shared = study_stations(stations)
    if 2 * shared <= min(len(stations), STUDY_STATIONS):
        return None
    ours = dict(item for contest in reversed(contests) for item in _ours(contest))
    rows = [
        (*place, float(row["value"]), ours[place])
        for row in _rows("published.csv")
        if (place := (row["metric"], row["variable"], row["model"], row["key"])) in ours
    ]
    frame = pd.DataFrame(rows, columns=["metric", "variable", "forecaster", "key", "published", "ours"])
    frame["difference"] = frame["ours"] - frame["published"]
    frame[["variable", "forecaster"]] = frame[["variable", "forecaster"]].map(words)
    blocks: list[Text | Table] = [
        Text(
            f"This network's {len(stations)} stations include {shared} of the {STUDY_STATIONS} of the "
            "WeatherFLOW study (Jaravani, 2026), whose ten-seed means are quoted here. Expect differences "
            "even on the same record: the study scored filled values as truth, filled raw pressure across "
            "altitudes, clipped its targets and read wind direction in plain degrees. These runs do none of "
            "the first three."
        )
    ]
    for metric, caption in CAPTIONS.items():
        if len(part := frame[frame["metric"] == metric].reset_index(drop=True)):
            part = part.drop(columns=["metric", *["key"] * (metric not in KEYS)])
            blocks.append(
                Table(
                    f"published-{metric.replace('_', '-')}{key}",
                    f"{caption}: published, and ours.",
                    part.rename(columns={"key": KEYS.get(metric, "")}),
                    {"published": ".3f", "ours": ".3f", "difference": "+.3f"},
                    folded=metric not in ("mae", "pr_auc"),
                )
            )
    return Section("Beside the published study", blocks)

"""The two small files that a run leaves for the report, in place of its predictions.

`summary.json` scores the run. `reference.json` holds what every run on the same test windows shares: the
data set's description and the baselines. Lists by lead start at lead 1; lists by station follow
`Dataset.stations`.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from campaign import InputError, replacing
from campaign_jobs.stations.check import Assessment
from campaign_jobs.stations.network import Station

FORMAT = 1
SUMMARY = "summary.json"
REFERENCE = "reference.json"
EVENT_LEAD = 24
RECALLS = [0.002, 0.005, *(step / 100 for step in range(1, 101))]  # where the PR curve is kept


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class Stored(Record):
    format: int = FORMAT

    def write(self, path: Path) -> None:
        with replacing(path) as temporary:
            temporary.write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Self:
        content = json.loads(path.read_bytes())
        if content.get("format") != FORMAT:
            raise InputError(f"{path} has format {content.get('format')}, and this release reads {FORMAT}.")
        return cls.model_validate(content)


class Event(Record):
    """The test period's largest extreme event of one variable, at the station where it lasted longest."""

    station: int
    start: int  # the first hour that is shown, as an index into the record
    first: str  # that hour in UTC
    begins: int  # hours after `start`
    ends: int  # inclusive
    most_stations: int
    station_hours: int
    observed: list[float]
    threshold: list[float]


class Dataset(Stored):
    synthetic: bool
    stations: list[Station]
    assessment: Assessment
    events: dict[str, Event]
    ties: dict[
        str, tuple[int, int]
    ]  # the values equal to their threshold, and how many of them are labelled 1


class Errors(Record):
    """One forecaster's errors, in the target's unit."""

    mae: float
    rmse: float
    mae_at: list[float]
    mae_up_to: list[float]
    rmse_at: list[float]
    nrmse_at: list[float]
    station_mae: list[float]
    extreme_mae: float
    other_mae: float
    extreme_bias: float
    peak_error: float


@dataclass(frozen=True, slots=True)  # a report holds about 200 of these for each run
class Skill:
    """Detection scores. The last four are at a threshold that was frozen on validation."""

    prevalence: float
    pr_auc: float
    roc_auc: float
    precision: float
    recall: float
    f1: float
    csi: float


class Detection(Record):
    """One forecaster on one label."""

    threshold: float
    pooled: Skill
    by_lead: list[Skill]
    curve: list[float]  # precision at RECALLS


class Label(Record):
    train_rate: float
    static_lift: float  # of the calendar classifier, each test station-hour counted once
    relative_lift: float
    baselines: dict[str, Detection]


class Reference(Stored):
    dataset: Dataset
    stride: int
    windows: int
    train_range: float | None = None  # regression: the network's largest training value less its smallest
    baselines: dict[str, Errors] = {}  # regression
    labels: dict[str, Label] = {}  # detection


class Summary(Stored):
    parameters: int
    device: str
    inference_ms: float  # wall time for one test window, in batches
    events: dict[str, list[float]]  # forecasts or scores at EVENT_LEAD for the hours of each Event
    errors: Errors | None = None  # regression
    labels: dict[str, Detection] = {}  # detection

"""The two small files that a run leaves for the report, in place of its predictions.

`summary.json` scores the run. `reference.json` holds what every run on the same test windows shares: the
data set's description and the baselines. Lists by lead start at lead 1; lists by station follow
`Dataset.stations`. A field with a default may be absent from the files of earlier releases.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from campaign import replacing
from campaign_jobs.formats import check_format
from campaign_jobs.stations.check import Assessment
from campaign_jobs.stations.network import Station
from campaign_jobs.stations.variables import HOURS_IN, HOURS_OUT

FORMAT = 1
SUMMARY = "summary.json"
REFERENCE = "reference.json"
EVENT_LEAD = 24
RECALLS = [0.002, 0.005, *(step / 100 for step in range(1, 101))]  # where the PR curve is kept


class Record(BaseModel):
    """Data whose JSON keeps NaN and infinity, as strings."""

    model_config = ConfigDict(ser_json_inf_nan="strings")


class Stored(Record):
    """A record that is a JSON file of its own, with a format version."""

    format: int = FORMAT

    def write(self, path: Path) -> None:
        with replacing(path) as temporary:
            temporary.write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Self:
        content = json.loads(path.read_bytes())
        check_format(path, content.get("format"), FORMAT)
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
    lead: int = EVENT_LEAD  # of the forecasts that are shown; less where the horizon is shorter


class Dataset(Stored):
    """The description of a prepared data set."""

    synthetic: bool
    stations: list[Station]
    assessment: Assessment
    events: dict[str, Event]
    # The values equal to their threshold, and how many of them are labelled 1.
    ties: dict[str, tuple[int, int]]
    left_out: list[str] = []  # the ids of stations that are listed, but not usable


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
    extreme_station_bias: float | None = None  # by station and then averaged, as extreme_mae is
    block_error: list[float] = []  # the sum of absolute errors in each block of 14 days of windows
    block_count: list[float] = []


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
    pr_auc_without_block: list[float] = []  # from binned scores, with each block left out in turn


class Label(Record):
    """How common one label is, how far the calendar predicts it, and its baselines' scores."""

    train_rate: float
    static_lift: float  # of the calendar classifier, each test station-hour counted once
    relative_lift: float
    baselines: dict[str, Detection]

    @property
    def test_rate(self) -> float:
        return self.baselines["calendar"].pooled.prevalence


class Reference(Stored):
    """`reference.json`: the data set, the test windows and the baselines' scores on them."""

    dataset: Dataset
    stride: int
    windows: int
    train_range: float | None = None  # regression: the network's largest training value less its smallest
    baselines: dict[str, Errors] = {}  # regression
    labels: dict[str, Label] = {}  # detection
    history: int = HOURS_IN
    horizon: int = HOURS_OUT
    validation: dict[str, float] = {}  # each baseline's MAE, or its mean PR-AUC, on validation windows
    best_baseline: str | None = None  # by that score


class Summary(Stored):
    """`summary.json`: one run's test scores, and its model's size and speed."""

    parameters: int
    device: str
    inference_ms: float  # wall time for one test window, in batches
    events: dict[str, list[float]]  # forecasts or scores for the hours of each Event, at its lead
    errors: Errors | None = None  # regression
    labels: dict[str, Detection] = {}  # detection
    edges: dict[str, int] = {}  # of each fixed graph

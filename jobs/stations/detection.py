"""Scoring forecasts of one label, and the baselines that they are set against."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.metrics import Ranking, ratio
from campaign_jobs.stations import climate
from campaign_jobs.stations.prepare import Prepared
from campaign_jobs.stations.summary import RECALLS, Detection, Label, Reference, Skill
from campaign_jobs.stations.variables import HOURS_IN, HOURS_OUT

Starts = NDArray[np.int64]
Scores = NDArray[np.floating[Any]]  # [windows, leads, stations]

CANDIDATES = np.arange(5, 96) / 100


def ahead(series: NDArray[Any], starts: Starts) -> NDArray[Any]:
    """[windows, leads, stations]: the hours that each window forecasts."""
    return np.asarray(series[starts[:, None] + HOURS_IN + np.arange(HOURS_OUT)])


def train_rate(data: Prepared, label: str) -> float:
    labels = data.labels(label)[data.split.train]
    return float(ratio(np.count_nonzero(labels == 1), np.count_nonzero(labels >= 0)))


def _skill(ranking: Ranking, threshold: float) -> Skill:
    counts = ranking.at(threshold)
    return Skill(
        prevalence=ranking.prevalence,
        pr_auc=ranking.pr_auc,
        roc_auc=ranking.roc_auc,
        precision=counts.precision,
        recall=counts.recall,
        f1=counts.f1,
        csi=counts.csi,
    )


def detection(scores: Scores, labels: climate.Labels, threshold: float) -> Detection:
    pooled = Ranking(scores, labels)
    return Detection(
        threshold=threshold,
        pooled=_skill(pooled, threshold),
        by_lead=[_skill(Ranking(scores[:, lead], labels[:, lead]), threshold) for lead in range(HOURS_OUT)],
        curve=pooled.precision_at(RECALLS).tolist(),
    )


def _calendar_scores(data: Prepared, labels: climate.Labels) -> NDArray[np.float32]:
    return data.calendar.along(climate.calendar_classifier(data.calendar, labels).astype(np.float32))


def calendar_lift(data: Prepared, labels: climate.Labels) -> float:
    """The calendar classifier's PR-AUC ÷ prevalence, over the test hours."""
    ranking = Ranking(_calendar_scores(data, labels)[data.split.test], labels[data.split.test])
    return float(ratio(ranking.pr_auc, ranking.prevalence))


def baselines(data: Prepared, label: str) -> dict[str, Callable[[Starts], Scores]]:
    labels = data.labels(label)
    values = climate.as_floats(labels)
    rate = data.calendar.station_means(values).astype(np.float32)
    calendar = _calendar_scores(data, labels)
    return {
        "persistence": lambda starts: values[starts + HOURS_IN - 1, None].astype(np.float32),
        "base_rate": lambda starts: rate,
        "calendar": lambda starts: ahead(calendar, starts),
    }


def _label(data: Prepared, label: str, stride: int) -> Label:
    def pairs(forecast: Callable[[Starts], Scores], part: str) -> tuple[Scores, climate.Labels]:
        starts = data.split.starts(part, stride)
        truth = ahead(data.labels(label), starts)
        scores = np.broadcast_to(forecast(starts), truth.shape)
        return scores, np.where(np.isnan(scores), np.int8(-1), truth)

    return Label(
        train_rate=train_rate(data, label),
        static_lift=calendar_lift(data, climate.label(data.values(label), data.static(label))),
        relative_lift=calendar_lift(data, data.labels(label)),
        baselines={
            name: detection(*pairs(forecast, "test"), Ranking(*pairs(forecast, "val")).best_threshold())
            for name, forecast in baselines(data, label).items()
        },
    )


def reference(data: Prepared, stride: int) -> Reference:
    return Reference(
        dataset=data.dataset,
        stride=stride,
        windows=len(data.split.starts("test", stride)),
        labels={label: _label(data, label, stride) for label in data.dataset.assessment.labels},
    )

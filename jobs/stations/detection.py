"""Scoring forecasts of one label, and the baselines that they are set against."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.metrics import Ranking, ratio
from campaign_jobs.stations import climate, linear
from campaign_jobs.stations.prepare import Prepared
from campaign_jobs.stations.split import Starts
from campaign_jobs.stations.summary import RECALLS, Detection, Label, Reference, Skill

Scores = NDArray[np.floating[Any]]  # [windows, leads, stations]

CANDIDATES = np.arange(5, 96) / 100
CURVE_POINTS = 256


def defined_mean(values: Iterable[float]) -> float:
    """The mean over the labels that have a score."""
    defined = [value for value in values if not math.isnan(value)]
    return sum(defined) / len(defined) if defined else math.nan


def train_rate(data: Prepared, label: str) -> float:
    labels = data.labels(label)[data.split.train]
    return float(ratio(np.count_nonzero(labels == 1), np.count_nonzero(labels >= 0)))


def positive_weight(data: Prepared, label: str) -> float:
    """What a positive counts for in the loss, so that both classes weigh the same."""
    rate = train_rate(data, label)
    return (1 - rate) / rate if rate else 1.0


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


def pr_auc_without_block(scores: Scores, labels: climate.Labels, blocks: Starts) -> list[float]:
    """The PR-AUC with each block of windows left out in turn, on a curve of at most CURVE_POINTS steps."""
    if not len(positives := scores[labels == 1]):
        return [math.nan] * (int(blocks[-1]) + 1)
    cuts = np.unique(np.quantile(positives, np.arange(CURVE_POINTS) / CURVE_POINTS, method="lower"))
    borders = np.searchsorted(blocks, np.arange(blocks[-1] + 2))
    counts = [Ranking(scores[a:b], labels[a:b]).at(cuts) for a, b in itertools.pairwise(borders)]
    tp, fp = (np.sum(each, axis=0) - each for each in ([c.tp for c in counts], [c.fp for c in counts]))
    gained = -np.diff(tp, append=0)
    return list(ratio(np.nansum(gained * ratio(tp, tp + fp), axis=1), tp[:, 0]).tolist())


def detection(scores: Scores, labels: climate.Labels, threshold: float, blocks: Starts) -> Detection:
    pooled = Ranking(scores, labels)
    leads = range(labels.shape[1])
    return Detection(
        threshold=threshold,
        pooled=_skill(pooled, threshold),
        by_lead=[_skill(Ranking(scores[:, lead], labels[:, lead]), threshold) for lead in leads],
        curve=pooled.precision_at(RECALLS).tolist(),
        pr_auc_without_block=pr_auc_without_block(scores, labels, blocks),
    )


def _calendar_scores(data: Prepared, labels: climate.Labels) -> NDArray[np.float32]:
    return data.calendar.along(climate.calendar_classifier(data.calendar, labels).astype(np.float32))


def calendar_lift(data: Prepared, labels: climate.Labels) -> float:
    """The calendar classifier's PR-AUC ÷ prevalence, over the test hours."""
    ranking = Ranking(_calendar_scores(data, labels)[data.split.test], labels[data.split.test])
    return float(ratio(ranking.pr_auc, ranking.prevalence))


def baselines(data: Prepared, label: str) -> dict[str, Callable[[Starts], Scores]]:
    labels, split = data.labels(label), data.split
    values = climate.as_floats(labels)
    rate = data.calendar.station_means(values).astype(np.float32)
    calendar = _calendar_scores(data, labels)
    fitted = linear.Linear(data, label)
    return {
        "persistence": lambda starts: values[split.issued(starts), None].astype(np.float32),
        "base_rate": lambda starts: rate,
        "calendar": lambda starts: split.ahead(calendar, starts),
        **{name: partial(fitted.chances, name) for name in linear.NAMES},
    }


def _label(data: Prepared, label: str, stride: int) -> tuple[Label, dict[str, float]]:
    """A label's baselines, and the validation PR-AUC of each."""
    val, test = (data.split.starts(part, stride) for part in ("val", "test"))

    def pairs(forecast: Callable[[Starts], Scores], starts: Starts) -> tuple[Scores, climate.Labels]:
        truth = data.split.ahead(data.labels(label), starts)
        scores = np.broadcast_to(forecast(starts), truth.shape)
        return scores, np.where(np.isnan(scores), np.int8(-1), truth)

    tests, validation = {}, {}
    for name, forecast in baselines(data, label).items():
        ranking = Ranking(*pairs(forecast, val))
        validation[name] = ranking.pr_auc
        tests[name] = detection(*pairs(forecast, test), ranking.best_threshold(), data.split.blocks(test))
    return Label(
        train_rate=train_rate(data, label),
        static_lift=calendar_lift(data, climate.label(data.values(label), data.static(label))),
        relative_lift=calendar_lift(data, data.labels(label)),
        baselines=tests,
    ), validation


def reference(data: Prepared, stride: int) -> Reference:
    labels, areas = {}, defaultdict(list)
    for label in data.dataset.assessment.labels:
        labels[label], by_baseline = _label(data, label, stride)
        for name, area in by_baseline.items():
            areas[name].append(area)
    validation = {name: defined_mean(values) for name, values in areas.items()}
    return Reference(
        dataset=data.dataset,
        history=data.protocol.history,
        horizon=data.protocol.horizon,
        stride=stride,
        windows=len(data.split.starts("test", stride)),
        labels=labels,
        validation=validation,
        best_baseline=max(validation, key=lambda name: np.nan_to_num(validation[name], nan=-np.inf)),
    )

"""Score one period's forecasts. A run keeps the scores of all its periods in `scores.json`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from campaign import Diverged
from campaign_jobs import metrics
from campaign_jobs.planets import baselines
from campaign_jobs.planets.archive import Array
from campaign_jobs.planets.graph import Graph
from campaign_jobs.planets.periods import Period
from campaign_jobs.planets.task import PERSISTENCE

SCORES = {"mae": metrics.mae, "rmse": metrics.rmse, "r2": metrics.r2}


@dataclass
class Forecasts:
    """What a model says of one period: T slices, N nodes, H horizons, O outputs."""

    values: Array  # [T, N, H, O], scaled
    logit: Array | None = None  # [T, N], of the regime
    without: dict[str, Array] = field(default_factory=dict)  # the values with one part of the model removed


def _mean(values: Any) -> float:
    """The mean of the scores that are defined. A target that never varies has no R²."""
    return float(metrics.masked_mean(values, ~np.isnan(values)))


def _without_negative_dust(values: Array, graph: Graph) -> Array:
    """Scaled forecasts [..., O], with the dust raised to 0 where it is below."""
    if not graph.layout.dust:
        return values
    at, scale = graph.layout.outputs.index(graph.layout.dust), graph.statistics.targets
    # Rounded up, so that it is not just below 0 again in the files' units.
    zero = np.nextafter(np.float32(-scale.mean[at] / scale.std[at]), np.float32(np.inf))
    values = values.copy()
    values[..., at] = np.maximum(values[..., at], zero)
    return values


def _by_slice(values: Array, targets: Array) -> list[list[float]]:
    """[H][T] from [T, N, H]: each slice's mean squared error, to six digits to keep the file small."""
    return [[float(f"{mse:.6g}") for mse in row] for row in metrics.mse(values, targets, axis=1).T]


def _persistence(graph: Graph, period: Period, at: int) -> dict[str, Any]:
    """The scores of output `at` that a run's skill is measured against."""
    slices, found = graph.slices(period), {}
    targets = slices["targets"][..., at]
    for name in PERSISTENCE:
        values = _without_negative_dust(baselines.persistence(graph, name)(slices), graph)[..., at]
        r2 = metrics.r2(values, targets, axis=(0, 1))
        found[name] = {"r2": r2.tolist(), "by_slice": _by_slice(values, targets)}
    return found


def _overall(values: Array, targets: Array) -> dict[str, float]:
    whole = ~np.isnan(targets[:, 0, -1, 0])  # the slices with every target
    values, targets = values[whole], targets[whole]
    r2 = _mean(metrics.r2(values, targets, axis=(0, 1)))
    return {"mae": metrics.mae(values, targets), "rmse": metrics.rmse(values, targets), "r2": r2}


def _regime(logit: Array, flag: Array) -> dict[str, float]:
    ranking = metrics.Ranking(logit, flag)
    counts = ranking.at(0.0)  # a probability of 0.5
    found = {name: float(getattr(counts, name)) for name in ("accuracy", "precision", "recall", "f1")}
    return {**found, "roc_auc": ranking.roc_auc}


def _patches(values: Array, targets: Array, time: Array, mean: float, std: float) -> dict[str, Any]:
    """The skill at each patch, and the series of three. `values` and `targets` are [T, N], scaled."""
    r2 = metrics.r2(values, targets, axis=0)
    ranked = np.argsort(-r2, kind="stable")[: np.count_nonzero(~np.isnan(r2))].tolist()
    chosen = {"best": ranked[0], "median": ranked[len(ranked) // 2], "worst": ranked[-1]} if ranked else {}
    examples = {
        name: {
            "node": node,
            "forecast": (values[:, node].astype(float) * std + mean).tolist(),
            "observed": (targets[:, node].astype(float) * std + mean).tolist(),
        }
        for name, node in chosen.items()
    }
    return {"r2": r2.tolist(), "time": time.tolist(), "examples": examples}


def score(graph: Graph, period: Period, forecasts: Forecasts, primary: str) -> dict[str, Any]:
    """Errors are in scaled units: a physical error is that times the target's standard deviation."""
    if not np.isfinite(forecasts.values).all():
        raise Diverged(f"The forecasts for {period.name} are not finite.")
    slices, scale = graph.slices(period), graph.statistics.targets
    values, targets = _without_negative_dust(forecasts.values, graph), np.array(slices["targets"])
    at = graph.layout.outputs.index(primary)
    middle = np.s_[:, :, len(graph.layout.horizons) // 2, at]
    found: dict[str, Any] = {
        name: np.asarray(function(values, targets, axis=(0, 1))).tolist()  # [H][O]
        for name, function in SCORES.items()
    }
    found["overall"] = _overall(values, targets)
    found["by_slice"] = _by_slice(values[..., at], targets[..., at])
    found["persistence"] = _persistence(graph, period, at)
    found["patches"] = _patches(
        values[middle], targets[middle], slices["time"], scale.mean[at], scale.std[at]
    )
    if forecasts.logit is not None:
        found["regime"] = _regime(forecasts.logit, slices["flag"])
    if forecasts.without:
        found["without"] = {}
        for part, raw in {"nothing": values, **forecasts.without}.items():
            reduced = _without_negative_dust(raw, graph)
            found["without"][part] = {
                "overall": _overall(reduced, targets)["r2"],
                "primary": metrics.r2(reduced[middle], targets[middle]),
            }
    return found


def headline(graph: Graph, scores: dict[str, dict[str, Any]], primary: str) -> dict[str, float]:
    """A run's metrics: means over the test periods."""
    by_horizon = np.array([one["r2"] for one in scores.values()])[..., graph.layout.outputs.index(primary)]
    found = {"primary_r2": _mean(by_horizon)}
    found |= {f"primary_r2_h{h}": _mean(by_horizon[:, at]) for at, h in enumerate(graph.layout.horizons)}
    return found | {
        f"test_{name}": _mean([one["overall"][name] for one in scores.values()]) for name in SCORES
    }

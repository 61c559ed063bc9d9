"""The forecasts that need no network. Each maps a period's slices to scaled forecasts [T, N, H, O]."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from campaign_jobs.planets.archive import Array
from campaign_jobs.planets.graph import Graph
from campaign_jobs.planets.task import ForecastParams

Forecaster = Callable[[Array], Array]

RIDGE = 1e-3
FOREST_ROWS = 100_000
TREES_AT_ONCE = 10  # grown between two checks for a request to stop


def persistence(graph: Graph, kind: str) -> Forecaster:
    """The `last_value` or the `window_mean` at every horizon, and an uplift of 0."""
    count, window = len(graph.layout.variables), graph.layout.window

    def forecast(slices: Array) -> Array:
        physical = np.zeros(slices["targets"].shape, np.float32)
        for features, values in zip(slices["features"], physical, strict=True):
            history = graph.statistics.features.undo(features)[:, : count * window].reshape(-1, count, window)
            held = history.mean(axis=-1) if kind == "window_mean" else history[..., -1]
            values[..., :count] = held[:, None]
        return graph.statistics.targets.apply(physical)

    return forecast


def _rows(field: Array) -> Array:
    return field.reshape(field.shape[0] * field.shape[1], -1)


def _training_rows(graph: Graph) -> tuple[Array, Array]:
    """The features and targets of the training nodes that have every target."""
    period = graph.periods[0]
    slices = graph.slices(period)[: period.train]
    whole = ~np.isnan(slices["targets"][:, 0, -1, 0])
    return _rows(slices["features"][whole]), _rows(slices["targets"][whole])


def _regression(predict: Callable[[Array], Array]) -> Forecaster:
    return lambda slices: predict(_rows(slices["features"])).reshape(slices["targets"].shape)


def linear(graph: Graph) -> Forecaster:
    from sklearn.linear_model import Ridge

    # In single precision the small ridge would be lost beside the collinear columns.
    features, targets = (rows.astype(np.float64) for rows in _training_rows(graph))
    return _regression(Ridge(RIDGE, copy_X=False).fit(features, targets).predict)


def forest(graph: Graph, params: ForecastParams, seed: int, check: Callable[[], None]) -> Forecaster:
    from sklearn.ensemble import RandomForestRegressor

    features, targets = _training_rows(graph)
    random = np.random.default_rng(seed)
    rows = random.permutation(len(features))[:FOREST_ROWS]
    features, targets = features[rows], targets[rows].squeeze()
    model = RandomForestRegressor(
        max_depth=16,
        min_samples_leaf=5,
        n_jobs=params.threads,
        warm_start=True,
        random_state=int(random.integers(2**32)),
    )
    step = max(TREES_AT_ONCE, params.threads)
    for grown in range(0, params.trees, step):
        check()
        model.set_params(n_estimators=min(grown + step, params.trees)).fit(features, targets)
    return _regression(model.set_params(n_jobs=1).predict)  # threads would add up the trees in any order

"""The task `planets.forecast`: prepare the graph, fit one model, and score it on each test period."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Generator
from typing import Any

from campaign import Run
from campaign_jobs.planets import baselines, summary
from campaign_jobs.planets.build import Stopped, prepare
from campaign_jobs.planets.graph import Graph
from campaign_jobs.planets.periods import Period
from campaign_jobs.planets.scores import Forecasts, headline, score
from campaign_jobs.planets.task import PERSISTENCE, ForecastParams


def _baseline(
    graph: Graph, params: ForecastParams, seed: int, check: Callable[[], None]
) -> baselines.Forecaster:
    if params.model in PERSISTENCE:
        return baselines.persistence(graph, params.model)
    if params.model == "linear":
        return baselines.linear(graph)
    return baselines.forest(graph, params, seed, check)


def _describe(graph: Graph, period: Period) -> dict[str, Any]:
    flag = graph.slices(period)["flag"]
    return {**dataclasses.asdict(period), "nodes": flag.size, "flagged": int(flag.sum())}


def _run(run: Run, params: ForecastParams) -> Generator[None, None, dict[str, float]]:
    def check() -> None:
        if run.stopping:
            raise Stopped

    graph = prepare(params.data, params, run.cache, check)
    scores, training = {}, {}
    if params.model in (*PERSISTENCE, "linear", "forest"):
        predict = _baseline(graph, params, run.seed, check)
        for period in graph.periods[1:]:
            forecasts = Forecasts(predict(graph.slices(period)))
            scores[period.name] = score(graph, period, forecasts, params.primary)
    else:
        # Imported here, since the other baselines finish in less time than torch takes to load.
        from campaign_jobs.planets.networks import Network
        from campaign_jobs.training.trainer import Trainer

        network = Network(graph, params, Trainer(run, params))
        fit = yield from network.fit()
        training = {"val_loss": fit.val_loss, "epochs": fit.epochs, "best_epoch": fit.best_epoch}
        for period in graph.periods[1:]:
            scores[period.name] = score(graph, period, (yield from network.forecast(period)), params.primary)
    content = {
        "horizons": graph.layout.horizons,
        "outputs": graph.layout.outputs,
        "lat": graph.lat,
        "lon": graph.lon,
        "periods": [_describe(graph, period) for period in graph.periods],
        "statistics": dataclasses.asdict(graph.statistics),  # with best.pt, all that a forecast needs
        "scores": scores,
    }
    summary.write(run.dir, content)
    return headline(graph, scores, params.primary) | training


def forecast(run: Run) -> Generator[None, None, dict[str, float]]:
    try:
        return (yield from _run(run, ForecastParams.model_validate(run.params)))
    except Stopped:
        return {}

"""One run of the city study: fit a model, and score it in physical units."""

from __future__ import annotations

from collections.abc import Generator

from campaign import Run
from campaign_jobs import metrics
from campaign_jobs.cities.forecasts import Forecasts
from campaign_jobs.cities.power import read_power
from campaign_jobs.cities.samples import make_samples, ridge
from campaign_jobs.cities.task import SAME_DAY, TARGETS, CityParams, ForecastParams, SameDayParams

Steps = Generator[None, None, dict[str, float]]

# A temperature forecast above both is flagged. Where seasons are strong, persistence alone reaches this R².
LEAK_R2, LEAK_SKILL = 0.92, 0.5


def forecast(run: Run) -> Steps:
    return (yield from _score(run, ForecastParams.model_validate(run.params)))


def same_day(run: Run) -> Steps:
    """Not a forecast: the model reads the other variables of the day that it estimates."""
    return (yield from _score(run, SameDayParams.model_validate(run.params)))


def _score(run: Run, params: CityParams) -> Steps:
    samples = make_samples(read_power(params.data, params.inputs), params.window)
    column = params.inputs.index(TARGETS[params.target])
    series, low, span = samples.daily.values[:, column], samples.low[column], samples.span[column]
    observed, persistence = series[samples.test], series[samples.test - 1]

    training: dict[str, float] = {}
    if params.model == "persistence":
        predicted = persistence
    elif params.model == "ridge":
        predicted = low + span * ridge(samples, column, samples.test)
    else:
        from campaign_jobs.cities.networks import fit_network  # the baselines need no torch

        if (fitted := (yield from fit_network(run, params, samples, column))) is None:
            return {}
        scaled, fit = fitted
        predicted = low + span * scaled
        training = {"val_loss": fit.val_loss, "epochs": fit.epochs, "best_epoch": fit.best_epoch}

    Forecasts(samples.daily.days[samples.test], observed, predicted).write(run.dir)
    scores = {
        f"test_{score.__name__}": float(score(predicted, observed))
        for score in (metrics.r2, metrics.mse, metrics.rmse, metrics.mae, metrics.mape)
    }
    scores["test_mape_dropped"] = int((observed == 0).sum())
    if params.model != SAME_DAY:
        scores["test_skill"] = 1 - metrics.ratio(scores["test_mse"], metrics.mse(persistence, observed))
        too_good = scores["test_r2"] > LEAK_R2 and scores["test_skill"] > LEAK_SKILL
        if too_good and params.target == "temperature":
            run.flag("suspected_leak", f"R² {scores['test_r2']:.3f} is too good for a next-day forecast")
    return scores | {"test_days": len(observed), "masked_samples": samples.masked} | training

import itertools

import numpy as np
import pandas as pd
import pytest

from campaign import Run
from campaign_jobs.cities import train
from campaign_jobs.cities.forecasts import Forecasts
from campaign_jobs.cities.task import COLUMNS, SAME_DAY
from campaign_jobs.training.trainer import finish


@pytest.fixture
def city():
    """300 made-up days in POWER's columns. Rows 216 and 240 start validation and test."""
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=300)
    values = 20 + np.sin(np.arange(300)[:, None] / np.arange(3, 13)) + rng.normal(0, 0.2, (300, 10))
    frame = pd.DataFrame({"YEAR": days.year, "MO": days.month, "DY": days.day})
    return frame.assign(**dict(zip(COLUMNS, values.round(2).T, strict=True)))


@pytest.fixture
def score(tmp_path):
    """Run one model on a table, or on a folder of cities. Gives the metrics and the forecasts."""
    numbers = itertools.count()

    def run(data, model, seed=0, **params):
        folder = tmp_path / f"run{next(numbers)}"
        if isinstance(data, pd.DataFrame):
            data.to_csv(data := tmp_path / "Town.csv", index=False)
        params = {"data": str(data), "city": "town", "model": model, "max_epochs": 1, "hidden": 8} | params
        if model == SAME_DAY:
            del params["hidden"]
        task = train.same_day if model == SAME_DAY else train.forecast
        return finish(task(Run(params, seed, folder))), Forecasts.read(folder)

    return run

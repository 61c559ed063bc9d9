"""Made-up station data sets, and runs of the station tasks on them."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from campaign import Run
from campaign_jobs.stations import task
from campaign_jobs.stations.synthetic import synthetic_network

SMALL = {
    "agcrn": {"width": 8, "layers": 1},
    "clcrn": {"width": 4, "layers": 1},
    "mtgode": {"width": 8, "head_width": 16},
    "stgode": {"width": 8, "middle": 4, "head_width": 16},
}


def network(stations=4, hours=1500, **changes):
    """The synthetic network, with `variable=function` applied to copies of its values."""
    made = synthetic_network(stations, hours)
    values = made.values | {name: change(made.values[name].copy()) for name, change in changes.items()}
    return replace(made, values=values)


def absent(values):
    return values * np.nan


def observations(made):
    ids = [station.id for station in made.stations]
    times = pd.DatetimeIndex(np.tile(made.times.astype("datetime64[ms]"), len(ids)), tz="UTC")
    columns = {name: values.T.ravel() for name, values in made.values.items()}
    return pd.DataFrame({"time": times, "station": np.repeat(ids, len(made.times)), **columns})


def write(folder, made, edit=lambda frame: frame):
    folder.mkdir(parents=True, exist_ok=True)
    edit(observations(made)).to_parquet(folder / "observations.parquet")
    pd.DataFrame(map(asdict, made.stations)).to_csv(folder / "stations.csv", index=False)
    return folder


def execute(kind, folder, seed=42, cache=None, **given):
    """A short run of a narrow model. Returns the run and its metrics."""
    from campaign_jobs.stations import train
    from campaign_jobs.training.trainer import finish

    given = {"stride": 7, "max_epochs": 1, "batch_size": 32} | SMALL.get(given["model"], {}) | given
    params = getattr(task, kind).params.model_validate(given).model_dump(mode="json")
    run = Run(params, seed, folder, cache=cache)
    return run, finish(getattr(train, kind)(run))

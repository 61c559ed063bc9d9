"""A synthetic atmosphere with OpenMARS's names: travelling waves and noise. It is not Mars."""

import numpy as np
import xarray as xr

FIELDS = {  # mean and amplitude
    "ps": (600, 80),
    "tsurf": (210, 30),
    "dustcol": (0.3, 0.12),
    "u": (10, 20),
    "v": (0, 8),
    "temp": (180, 15),
}


def atmosphere(steps, lat=4, lon=8, levels=5, seed=0, steps_a_year=10_000):
    random = np.random.default_rng(seed)
    step = np.arange(steps)
    coords = {
        "time": (2671 + (step + 1) / 12).astype(np.float32),
        "lev": np.geomspace(0.9995, 0.01, levels),
        "lat": 90 - 180 * (np.arange(lat) + 0.5) / lat,
        "lon": -180 + 360 * np.arange(lon) / lon,
    }
    data = {"MY": ("time", 28 + step // steps_a_year), "Ls": ("time", 360 * (step / steps_a_year % 1))}
    for name, (mean, amplitude) in FIELDS.items():
        phase = random.uniform(0, 6, (lat, 1)) + np.radians(coords["lon"])
        wave = np.sin(phase + random.uniform(0.1, 0.3) * step[:, None, None]).astype(np.float32)
        dims = ("time", "lat", "lon")
        if name in ("u", "v", "temp"):
            wave = wave[:, None] + np.linspace(1, -1, levels, dtype=np.float32)[:, None, None]
            dims = ("time", "lev", "lat", "lon")
        data[name] = (dims, mean + amplitude * (wave + 0.1 * random.standard_normal(wave.shape, np.float32)))
    return xr.Dataset(data, coords)


# With 120 steps: 36 slices train, 12 validate and 12 test, of 2 × 4 patches each.
SMALL = {"year": None, "patch": 2, "window": 2, "val_fraction": 0.25}


def saved(data, folder, cuts=(), **options):
    """Write `data` into a new folder, cut at the given steps, under names that are in the wrong order."""
    folder.mkdir(parents=True)
    ends = [0, *cuts, data.sizes["time"]]
    for number in range(len(ends) - 1):
        data.isel(time=slice(*ends[number : number + 2])).to_netcdf(folder / f"{99 - number}.nc", **options)
    return folder


def graph_of(data, folder, cuts=(), **settings):
    from campaign_jobs.planets.build import prepare
    from campaign_jobs.planets.layout import Layout

    return prepare(saved(data, folder / "data", cuts), Layout(**SMALL | settings), folder / "cache")


def network_on(graph, **settings):
    """An untrained network."""
    from campaign import Run
    from campaign_jobs.planets.networks import Network
    from campaign_jobs.planets.task import ForecastParams
    from campaign_jobs.training.trainer import Trainer

    home = graph.folder.parents[1]
    given = graph.layout.model_dump() | {"data": home / "data", "width": 8, "device": "cpu"} | settings
    params = ForecastParams(**given)
    return Network(graph, params, Trainer(Run({}, 0, home / "run"), params))

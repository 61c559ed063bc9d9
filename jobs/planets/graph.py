"""The cached graph: a NumPy file of scaled slices for each period, and their description in `graph.json`."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from campaign import replacing
from campaign_jobs.planets.archive import Array
from campaign_jobs.planets.features import Climate
from campaign_jobs.planets.layout import Layout
from campaign_jobs.planets.periods import Period
from campaign_jobs.planets.scaling import Scale

INDEX = "graph.json"


@dataclass
class Statistics:
    """Everything that is fitted on the training slices."""

    climate: Climate
    features: Scale
    column: Scale
    targets: Scale


@dataclass
class Graph:
    """A data set as the models read it: periods of slices, each slice a grid of patches."""

    folder: Path
    layout: Layout
    lat: list[float]  # of the patches' centres
    lon: list[float]
    periods: list[Period]  # the first trains and validates; the others test
    statistics: Statistics

    def path(self, period: Period) -> Path:
        return self.folder / f"period-{self.periods.index(period)}.npy"

    def slices(self, period: Period) -> Array:
        """A record for each slice, mapped from disk. Its fields are scaled:

        features [N, F], column [C, Z, N], targets [N, H, O] (NaN if masked), flag [N], similar [N, K], time.
        """
        slices: Array = np.load(self.path(period), mmap_mode="r")
        return slices

    def last_value(self) -> tuple[Array, Array]:
        """[V], [V]: the gain and shift that take last values from the features' scale to the targets'."""
        window, count = self.layout.window, len(self.layout.variables)
        last = slice(window - 1, count * window, window)
        features, targets = self.statistics.features, self.statistics.targets
        gain = np.divide(features.std[last], targets.std[:count])
        shift = np.subtract(features.mean[last], targets.mean[:count]) / targets.std[:count]
        return gain, shift

    def save(self) -> None:
        index = {**dataclasses.asdict(self), "layout": self.layout.model_dump()}
        del index["folder"]
        with replacing(self.folder / INDEX) as path:
            path.write_text(json.dumps(index), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Graph:
        index = json.loads((folder / INDEX).read_text(encoding="utf-8"))
        fitted = index["statistics"]
        scales = (Scale(**fitted[key]) for key in ("features", "column", "targets"))
        statistics = Statistics(Climate(**fitted["climate"]), *scales)
        periods = [Period(**period) for period in index["periods"]]
        graph = cls(folder, Layout(**index["layout"]), index["lat"], index["lon"], periods, statistics)
        for period in periods:
            graph.slices(period)  # raises if the file is missing or cut short
        return graph

"""The test days that a run leaves in its folder, for the report and for notebooks."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from campaign import replacing
from campaign_jobs.formats import check_format

FILE = "forecasts.npz"
FORMAT = 1


@dataclass(frozen=True)
class Forecasts:
    """One value a test day, in physical units."""

    days: NDArray[np.datetime64]
    observed: NDArray[np.float64]
    forecast: NDArray[np.float64]

    def write(self, folder: Path) -> None:
        with replacing(folder / FILE) as path:
            np.savez_compressed(path, format=FORMAT, **vars(self))

    @classmethod
    def read(cls, folder: Path) -> Forecasts:
        with np.load(folder / FILE) as saved:
            check_format(folder / FILE, saved.get("format"), FORMAT)
            return cls(saved["days"], saved["observed"], saved["forecast"])

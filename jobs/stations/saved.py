"""`model.npz`: all that a run's weights in `best.pt` need to forecast without their training data."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from campaign_jobs.formats import check_format
from campaign_jobs.stations.inputs import Scalers
from campaign_jobs.stations.network import Floats, Station
from campaign_jobs.stations.prepare import read_arrays, write_arrays
from campaign_jobs.stations.summary import Record

FORMAT = 1
SAVED = "model.npz"


class Description(Record):
    """What a saved model forecasts, and where."""

    format: int = FORMAT
    variables: list[str]  # of its output channels
    labels: bool  # whether they are the logits of extremes, or else z-scores
    features: int  # input channels
    stations: list[Station]  # in the order of every array
    left_out: list[str]  # the ids of the data set's other stations
    test: tuple[str, str]  # the first and last hour of the test period


@dataclass(frozen=True)
class Saved:
    """A run's saved model, less its weights.

    In regression, `calibration` is [2, leads, stations]: what to add to a forecast z-score for the two ends
    of its interval. In detection it is [2, labels]: the slope and intercept that calibrate a logit.
    """

    description: Description
    scalers: Scalers
    calibration: Floats

    def write(self, folder: Path) -> None:
        own = {"description": np.array(self.description.model_dump_json()), "calibration": self.calibration}
        write_arrays(folder / SAVED, own | self.scalers.arrays())

    @classmethod
    def read(cls, folder: Path) -> Saved:
        arrays = read_arrays(folder / SAVED)
        description = json.loads(str(arrays["description"]))
        check_format(folder / SAVED, description.get("format"), FORMAT)
        return cls(
            Description.model_validate(description), Scalers.from_arrays(arrays), arrays["calibration"]
        )

"""The city study's tasks and their parameters. `submit` imports this, so it loads neither torch nor NumPy."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from campaign import DataPath, Task
from campaign_jobs.training.params import TRIAL, TrainingParams

COLUMNS = (
    *("ALLSKY_SFC_SW_DWN", "CLRSKY_SFC_SW_DWN", "ALLSKY_SFC_LW_DWN"),
    *("T2M", "T2MDEW", "T2MWET", "QV2M", "RH2M", "PRECTOTCORR", "PS"),
)
TARGETS = {"temperature": "T2M", "pressure": "PS", "precipitation": "PRECTOTCORR"}
UNITS = {"temperature": "°C", "pressure": "kPa", "precipitation": "mm/day"}
BASELINES = ("persistence", "ridge")
SAME_DAY = "kan-same-day"


def city_file(data: Path, city: str) -> Path:
    """The CSV file, at or in `data`, whose name is the city's or has it as a word."""

    def words(text: str) -> str:
        return " {} ".format(" ".join(re.findall(r"[^\W_]+", text.casefold())))

    files = sorted(data.iterdir()) if data.is_dir() else [data]
    files = [file for file in files if file.suffix.lower() == ".csv" and not file.name.startswith(".")]
    found = [file for file in files if words(file.stem) in (words(city), words(f"{city} data"))]
    found = found or [file for file in files if words(city) in words(file.stem)]
    if len(found) != 1:
        names = ", ".join(file.name for file in (found or files)[:12]) or "none"
        raise ValueError(
            f"{data} has {len(found) or 'no'} CSV files named after the city '{city}' (it has {names}). "
            f"Name its NASA POWER daily file {city}.csv"
        )
    return found[0]


class CityParams(TrainingParams):
    """What the two tasks share. docs/cities.md describes each parameter."""

    data: DataPath  # a folder; it resolves to the city's file, so that adding a city repeats no run
    city: str
    target: Literal["temperature", "pressure", "precipitation"] = "temperature"
    model: str
    inputs: list[str] = Field(list(COLUMNS), min_length=1)  # POWER's names
    window: PositiveInt = 14  # days
    patience: PositiveInt = 50
    eval_batch_size: PositiveInt | None = 512

    @field_validator("data", mode="before")
    @classmethod
    def _data_exists(cls, data: Any) -> Any:
        if isinstance(data, str) and not Path(data).expanduser().exists():
            raise ValueError(
                f"{data} does not exist. Put each city's NASA POWER daily CSV there, as in Kigali.csv, or "
                "name their folder with --set params.data=FOLDER. docs/cities.md says how to get them"
            )
        return data

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        self.data = city_file(self.data, self.city)
        self.inputs = list(dict.fromkeys(name.upper() for name in self.inputs))
        if TARGETS[self.target] not in self.inputs:
            raise ValueError(f"inputs must include {TARGETS[self.target]}, the column of {self.target}")
        if self.model == SAME_DAY and len(self.inputs) < 2:
            raise ValueError(f"{SAME_DAY} needs an input besides the target")
        if "kan" in self.model and self.precision == "bf16":
            raise ValueError(f"{self.model} needs precision fp32 or tf32: bf16 is too coarse for its splines")
        return self


class ForecastParams(CityParams):
    """A forecast of the next day from the days before it."""

    model: Literal[
        "persistence", "ridge", "lstm", "gru", "bilstm", "bigru", "ensemble",
        "kan", "kan-lag1", "tkan", "tkan-silu", "tkan-gelu", "tkan-mish",
    ]  # fmt: skip
    hidden: PositiveInt = 94  # of the recurrent family
    units: PositiveInt = 1  # of TKAN


class SameDayParams(CityParams):
    """The paper's KAN, which reads the other variables of the day that it estimates."""

    model: Literal["kan-same-day"] = "kan-same-day"


forecast = Task(
    "campaign_jobs.cities.train:forecast",
    params=ForecastParams,
    metric="test_r2",
    goal="max",
    trial=TRIAL,
    conditions=("city", "target"),
)
# A task of its own, so that no group can rank it with forecasts.
same_day = Task(
    "campaign_jobs.cities.train:same_day", SameDayParams, "test_r2", "max", TRIAL, forecast.conditions
)

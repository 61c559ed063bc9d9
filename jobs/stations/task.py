"""The study's two tasks and their parameters. `submit` imports this, so it loads neither torch nor NumPy."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from campaign import Task
from campaign_jobs.stations.variables import FILES, HOW_TO_GET_DATA, SYNTHETIC
from campaign_jobs.training.params import TrainingParams

# Each model's options, at the study's values.
OPTIONS: dict[str, dict[str, Any]] = {
    "agcrn": {"width": 64, "layers": 2, "embedding": 10, "supports": 2},
    "clcrn": {
        "width": 32,
        "layers": 2,
        "embedding": 16,
        "powers": 2,
        "neighbours": 25,
        "kernel": "published",
        "local_map": "plain",
        "batch_statistics": False,
    },
    "mtgode": {
        "width": 64,
        "head_width": 128,
        "embedding": 40,
        "neighbours": 20,
        "dropout": 0.1,
        "time_steps": 4,
        "solver": "euler",
    },
    "stgode": {
        "width": 64,
        "middle": 32,
        "head_width": 1536,
        "tau": 12.0,
        "dropout": 0.2,
        "true_gradient": False,
        "solver": "euler",
        "sigma_km": 500.0,
        "cutoff_km": 500.0,
        "epsilon": 0.8,
    },
}
TRAINING: dict[str, dict[str, Any]] = {
    "agcrn": {"lr": 0.003, "batch_size": 64, "max_epochs": 40},
    "clcrn": {
        "lr": 0.01,
        "batch_size": 32,
        "max_epochs": 40,
        "lr_milestones": [10, 20, 30],
        "lr_factor": 0.05,
    },
    "mtgode": {"lr": 0.006, "batch_size": 128, "max_epochs": 200, "lr_milestones": [100]},
    "stgode": {"lr": 0.006, "batch_size": 8, "max_epochs": 200},
}
Plural = Annotated[int, Field(ge=2)]


class StationParams(TrainingParams):
    """What is left out takes the study's value for the model. docs/stations.md describes each."""

    data: Literal["builtin:synthetic"] | Path = Path("data/stations")
    model: Literal["mtgode", "stgode", "agcrn", "clcrn"]
    stride: PositiveInt = 1
    test_stride: PositiveInt | None = None
    max_missing: Annotated[float, Field(ge=0, le=1)] | None = None
    wind_direction: Literal["vector", "degrees"] = "vector"
    channels: PositiveInt | None = None
    clip: PositiveFloat | None = 5.0
    eval_batch_size: PositiveInt | None = 128

    width: PositiveInt | None = None
    layers: PositiveInt | None = None
    embedding: PositiveInt | None = None
    supports: Plural | None = None
    powers: PositiveInt | None = None
    neighbours: Plural | None = None
    kernel: Literal["published", "intended"] | None = None
    local_map: Literal["plain", "horizon"] | None = None
    batch_statistics: bool | None = None
    head_width: Plural | None = None
    middle: PositiveInt | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    time_steps: Plural | None = None
    solver: Literal["euler", "rk4", "dopri5"] | None = None
    tau: PositiveFloat | None = None
    true_gradient: bool | None = None
    sigma_km: PositiveFloat | None = None
    cutoff_km: PositiveFloat | None = None
    epsilon: PositiveFloat | None = None

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        model = str(given.get("model"))
        defaults = TRAINING.get(model, {}) | OPTIONS.get(model, {})
        return given | {name: value for name, value in defaults.items() if given.get(name) is None}

    @field_validator("data", mode="before")
    @classmethod
    def _data_set(cls, given: object) -> str | Path:
        if given == SYNTHETIC:
            return SYNTHETIC
        folder = Path(str(given)).expanduser().absolute()
        if not folder.exists():
            raise ValueError(f"there is no station data at {folder}. {HOW_TO_GET_DATA}")
        if not all((folder / name).is_file() for name in FILES):
            raise ValueError(f"{folder} is not a folder with {' and '.join(FILES)}. {HOW_TO_GET_DATA}")
        return folder

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name, value in self:
            owners = [model for model, options in OPTIONS.items() if name in options]
            if value is not None and owners and self.model not in owners:
                raise ValueError(
                    f"{name} is an option of {', '.join(owners)}, not of {self.model}. "
                    f"Set it under overrides, as {{when: {{model: {owners[0]}}}, set: {{{name}: {value}}}}}."
                )
        if self.model == "mtgode" and (self.options["width"] % 4 or self.options["head_width"] % 2):
            raise ValueError("mtgode needs a width that is a multiple of 4, and an even head_width.")
        if self.solver not in (None, "euler") and self.cuda_graphs:
            raise ValueError(f"{self.solver} is steered from the host, so it cannot run with cuda_graphs.")
        self.test_stride = self.test_stride or self.stride
        return self

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OPTIONS[self.model]}


class RegressionParams(StationParams):
    target: Literal["temperature", "pressure", "humidity", "wind_speed"] = "temperature"


regression = Task("campaign_jobs.stations.train:regression", RegressionParams, "test_mae")
detection = Task("campaign_jobs.stations.train:detection", StationParams, "test_pr_auc", "max")

"""The study's two tasks and their parameters. `submit` imports this, so it loads neither torch nor NumPy."""

from __future__ import annotations

import math
from datetime import date
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt, field_validator, model_validator

from campaign import Task, Trial
from campaign_jobs.stations.protocol import Protocol
from campaign_jobs.stations.variables import FILES, HOURS_IN, HOURS_OUT, HOW_TO_GET_DATA, SYNTHETIC
from campaign_jobs.training import trial as trials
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
# What `variant: corrected` changes in them. A scale of None is taken from the network.
CORRECTED: dict[str, dict[str, Any]] = {
    "clcrn": {"kernel": "intended", "batch_statistics": True},
    "stgode": {"true_gradient": True, "sigma_km": None, "cutoff_km": None, "epsilon": None},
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
MTGODE_REACH = 6  # the hours that each of its time steps looks back
SIZES = ("stations", "features", "history", "horizon", "outputs")  # what a user's model is built with

Plural = Annotated[int, Field(ge=2)]
Hours = Annotated[int, Field(ge=1, le=720)]
Feature = Literal["calendar", "anomaly", "threshold"]
FEATURES = get_args(Feature)


class StationParams(TrainingParams):
    """What is left out takes the study's value for the model. docs/stations.md describes each."""

    defaults_before: ClassVar[dict[str, Any]] = {
        "model_options": {},
        "variant": "published",
        "history": HOURS_IN,
        "horizon": HOURS_OUT,
        "split": None,
        "features": [],
        "predict": "value",
    }

    data: Literal["builtin:synthetic"] | Path = Path("data/stations")
    model: str
    model_options: dict[str, JsonValue] = {}  # noqa: RUF012  (pydantic copies defaults)
    variant: Literal["corrected", "published"] = "corrected"
    history: Hours = HOURS_IN
    horizon: Hours = HOURS_OUT
    split: tuple[date, date] | None = None
    features: list[Feature] = []  # noqa: RUF012
    predict: Literal["value", "anomaly"] = "value"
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
        # Only a stored run lists the options of all four models. If it lacks a parameter, it is older.
        if all(options.keys() <= given.keys() for options in OPTIONS.values()):
            given = cls.defaults_before | given
        model = str(given.get("model"))
        defaults = TRAINING.get(model, {}) | OPTIONS.get(model, {})
        if given.get("variant") != "published":
            defaults |= CORRECTED.get(model, {})
        return given | {name: value for name, value in defaults.items() if given.get(name) is None}

    @field_validator("model")
    @classmethod
    def _model(cls, given: str) -> str:
        module, _, name = given.partition(":")
        parts = [*module.split("."), name]
        is_path = all(part.isidentifier() for part in parts) and not module.endswith(".py")
        if given not in OPTIONS and not is_path:
            raise ValueError(
                f"{given!r} is not one of {', '.join(OPTIONS)}. Name your own nn.Module as "
                "package.module:Class, such as my_model:Net for the class Net in my_model.py."
            )
        return given

    @field_validator("features", mode="before")
    @classmethod
    def _listed(cls, given: object) -> object:
        return [] if given in (None, "none") else [given] if isinstance(given, str) else given

    @field_validator("features")
    @classmethod
    def _in_order(cls, given: list[Feature]) -> list[Feature]:
        return [name for name in FEATURES if name in given]

    @field_validator("split")
    @classmethod
    def _in_time_order(cls, given: tuple[date, date] | None) -> tuple[date, date] | None:
        if given and given[0] >= given[1]:
            raise ValueError(f"validation begins on {given[0]}, so the test must begin later than that.")
        return given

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
                    + (" Your own model's go in model_options." if self.imports() else "")
                )
        if self.model_options and not self.imports():
            raise ValueError(f"model_options are for your own model. {self.model}'s are plain parameters.")
        if taken := [name for name in SIZES if name in self.model_options]:
            raise ValueError(f"model_options cannot set {taken[0]}: the task gives it to the model.")
        if self.model == "mtgode":
            needed = math.ceil((self.history - 1) / MTGODE_REACH)
            if self.options["time_steps"] < needed:
                raise ValueError(f"mtgode needs time_steps of {needed} or more to see {self.history} hours.")
            if self.options["width"] % 4 or self.options["head_width"] % 2:
                raise ValueError("mtgode needs a width that is a multiple of 4, and an even head_width.")
        if self.solver not in (None, "euler") and self.cuda_graphs:
            raise ValueError(f"{self.solver} is steered from the host, so it cannot run with cuda_graphs.")
        self.test_stride = self.test_stride or self.stride
        return self

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that the model is built with, beside its sizes."""
        if self.imports():
            return dict(self.model_options)
        return {name: getattr(self, name) for name in OPTIONS[self.model]}

    @property
    def protocol(self) -> Protocol:
        return Protocol(self.history, self.horizon, self.split)

    def imports(self) -> list[str]:
        return [] if self.model in OPTIONS else [self.model]

    def identity(self) -> dict[str, Any]:
        """Without the newer parameters where they change nothing, so that such runs keep their first ids."""
        own = super().identity()
        if self.model not in CORRECTED:
            own["variant"] = "published"
        return {
            name: value for name, value in own.items() if (name, value) not in self.defaults_before.items()
        }


class RegressionParams(StationParams):
    """The parameters of both tasks, and what to forecast."""

    target: Literal["temperature", "pressure", "humidity", "wind_speed", "precipitation"] = "temperature"


def trial(run: Trial) -> dict[str, Any]:
    """Every target trains with the same kernels, so one trial serves them all."""
    return trials.trial(run, alike=["target"])


_TRAIN, _TRIAL = "campaign_jobs.stations.train", f"{__name__}:trial"
regression = Task(
    f"{_TRAIN}:regression", RegressionParams, "test_mae", trial=_TRIAL, conditions=("data", "target")
)
detection = Task(
    f"{_TRAIN}:detection", StationParams, "test_pr_auc", "max", trial=_TRIAL, conditions=("data",)
)
TASK_NAMES = ("stations.regression", "stations.detection")

"""The parameters of `planets.forecast`. `submit` imports this, so it loads neither torch nor NumPy."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from campaign import DataPath, Task
from campaign_jobs.planets.layout import UPLIFT, Layout, netcdf_files
from campaign_jobs.training.params import TrainingParams

PERSISTENCE = ("last_value", "window_mean")
# What can be taken out of MaGMA: an input, which becomes zero, or a kind of edge.
Part = Literal[
    "nothing", "history", "static", "column", "edges", "temporal edges", "spatial edges", "similarity edges"
]


class ForecastParams(TrainingParams, Layout):
    """The graph's layout, the model and its training. The defaults are the paper's."""

    data: DataPath  # a NetCDF file, or a folder of them
    model: Literal["magma", "linear", "forest", "lstm", "gru", "tcn", "last_value", "window_mean"] = "magma"
    primary: str = ""  # the variable whose R² is the headline: the dust, or else the first
    weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)  # in the loss; 1 where not given

    width: Annotated[int, Field(gt=0, multiple_of=8)] = 256
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.05
    storm_share: Annotated[float, Field(ge=0, lt=1)] = 0.25
    without: Part = "nothing"  # an ablation: MaGMA is trained and tested without this part
    trees: PositiveInt = 100

    lr: PositiveFloat = 0.002
    weight_decay: NonNegativeFloat = 1e-4
    clip: PositiveFloat | None = 1.0
    batch_size: PositiveInt = 8  # slices
    eval_batch_size: PositiveInt | None = 32
    accumulate: PositiveInt = 2
    max_epochs: PositiveInt = 150
    patience: PositiveInt = 25
    min_gain: NonNegativeFloat = 1e-4
    diverge_after: PositiveInt = 1

    @field_validator("data", mode="before")
    @classmethod
    def _holds_netcdf(cls, value: object) -> object:
        if isinstance(value, str | Path):
            path = Path(value).expanduser()
            if not path.exists():
                raise ValueError(
                    f"{path.absolute()} does not exist. Name a NetCDF file or a folder of them with "
                    "--set params.data=PATH; docs/planets.md says where to get the data"
                )
            if not netcdf_files(path):
                raise ValueError(f"{path.absolute()} holds no NetCDF files. Unpack any archives in it")
        return value

    @model_validator(mode="after")
    def _resolve_forecast(self) -> Self:
        self.primary = self.primary or self.dust or self.variables[0]
        usual = {self.dust: 4.0, UPLIFT: 5.0}
        for name in (self.primary, *self.weights):
            if name not in self.outputs:
                raise ValueError(f"'{name}' is in primary or weights, but is not one of {self.outputs}")
        self.weights = {name: self.weights.get(name, usual.get(name, 1.0)) for name in self.outputs}
        if self.without != "nothing" and self.model != "magma":
            raise ValueError(
                f"`without` is an ablation of magma, not of {self.model}. Give it a group of its own"
            )
        if self.without == "column" and not self.column:
            raise ValueError("`without: column` removes nothing, since `column` lists no variable")
        if self.cuda_graphs or self.compile:
            raise ValueError("cuda_graphs and compile do not apply: this study reads each batch from disk")
        return self


forecast = Task("campaign_jobs.planets.forecast:forecast", ForecastParams, metric="primary_r2", goal="max")

"""How a gridded atmosphere becomes a graph. The defaults describe OpenMARS.

`submit` imports this, so it loads neither torch nor NumPy.
"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from campaign import Params

MARS = ["ps", "tsurf", "dustcol", "u", "v", "temp"]
MARS_COLUMN = ["temp", "u", "v", "dustcol", "ps"]
UPLIFT = "uplift"
SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")

Fraction = Annotated[float, Field(gt=0, lt=1)]


def signature(path: Path) -> bytes:
    """The first bytes of a file, which name its format."""
    with path.open("rb") as file:
        return file.read(4)


def netcdf_files(data: Path) -> list[Path]:
    """The file itself, or the NetCDF files under a folder. Downloads may be named by a bare number."""
    if not data.is_dir():
        return [data]
    return [
        path
        for path in sorted(data.rglob("*"))
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(data).parts)
        and (path.suffix.lower() in (".nc", ".nc4") or signature(path) in SIGNATURES)
    ]


class Layout(Params):
    """Everything that the cached graph depends on, apart from the data."""

    # Names in the files.
    variables: Annotated[list[str], Field(min_length=1)] = MARS
    time: str = "time"
    lat: str = "lat"
    lon: str = "lon"
    level: str | None = "lev"
    year: str | None = "MY"  # null: split the one record by `test_fraction`
    season: str | None = None  # solar longitude in degrees

    ground: Literal["largest", "smallest", "first", "last"] = "largest"  # which level is the lowest
    at_level: dict[str, float] = Field(default_factory=dict)  # the nearest level, not the mean of all
    patch: PositiveInt = 3
    wrap: bool = True
    window: Annotated[int, Field(ge=2)] = 8
    horizons: Annotated[list[PositiveInt], Field(min_length=1)] = [1, 3, 6]  # noqa: RUF012

    # Which variable plays which role. By default the one with the OpenMARS name does, if it is listed.
    dust: str | None = None
    temperature: str | None = None
    pressure: str | None = None
    wind: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None
    column: list[str] = Field(default_factory=list)
    regime: str | None = None
    regime_threshold: float | None = None
    regime_quantile: Fraction | None = None
    uplift: bool = False
    seasonal: bool = False
    day: PositiveFloat = 1.0  # a solar day in the units of `time`, for `seasonal`

    train_year: int = 28
    start_ls: Annotated[float, Field(ge=0, lt=359)] | None = None
    test_years: Annotated[list[int], Field(min_length=1)] = [29, 30, 31, 32, 34]  # noqa: RUF012
    val_fraction: Fraction = 0.2
    test_fraction: Fraction = 0.2
    allow_gaps: bool = False

    @model_validator(mode="after")
    def _resolve_layout(self) -> Self:
        self._fill_roles()
        self._check_roles()
        for key in ("variables", "column", "horizons", "test_years"):
            if len(set(getattr(self, key))) < len(getattr(self, key)):
                raise ValueError(f"{key} lists a value twice")
        self.horizons, self.test_years = sorted(self.horizons), sorted(self.test_years)
        if self.year and self.train_year in self.test_years:
            raise ValueError(f"train_year {self.train_year} is also in test_years")
        if not self.year and (given := {"train_year", "test_years"} & self._changed()):
            raise ValueError(f"{min(given)} needs `year`, the variable that holds each step's year")
        if self.year and "test_fraction" in self._changed():
            raise ValueError("test_fraction applies only with `year: null`; otherwise test_years are tested")
        return self

    def _changed(self) -> set[str]:
        return {key for key, field in Layout.model_fields.items() if getattr(self, key) != field.default}

    def _default(self, key: str, value: Any) -> None:
        if key not in self.model_fields_set:
            setattr(self, key, value)

    def _fill_roles(self) -> None:
        listed = set(self.variables)
        for role, name in {"dust": "dustcol", "temperature": "temp", "pressure": "ps"}.items():
            self._default(role, name if name in listed else None)
        self._default("wind", ["u", "v"] if {"u", "v"} <= listed else None)
        column = MARS_COLUMN if listed == set(MARS) else self.variables
        self._default("column", list(column) if self.level else [])
        self._default("regime", self.dust)
        if self.regime and self.regime == self.dust and self.regime_quantile is None:
            self._default("regime_threshold", 0.4)
        self._default("uplift", bool(self.dust and self.wind and self.temperature))
        self._default("start_ls", 110.0 if (self.year, self.train_year) == ("MY", 28) else None)
        self._default("season", "Ls" if self.seasonal or self.start_ls is not None else None)

    def _check_roles(self) -> None:
        for key in ("dust", "temperature", "pressure", "regime", "wind", "column", "at_level"):
            value = getattr(self, key) or []
            for name in [value] if isinstance(value, str) else value:
                if name not in self.variables:
                    raise ValueError(f"{key} names '{name}', which is not in variables {self.variables}")
        if not self.level and (self.column or self.at_level):
            raise ValueError("column and at_level need `level`, the name of the vertical dimension")
        if self.regime and (self.regime_threshold is None) == (self.regime_quantile is None):
            raise ValueError("regime needs one of regime_threshold and regime_quantile")
        if not self.regime and (self.regime_threshold, self.regime_quantile) != (None, None):
            raise ValueError("regime_threshold and regime_quantile need `regime`, a variable's name")
        if self.uplift and not (self.dust and self.wind and self.temperature):
            raise ValueError("uplift needs dust, wind and temperature")
        if self.uplift and UPLIFT in self.variables:
            raise ValueError(f"a variable is itself called {UPLIFT}: set `uplift: false`")
        if not self.season and self.start_ls is not None:
            raise ValueError("start_ls needs `season`, the variable that holds the solar longitude")
        if not self.year and self.start_ls is not None:
            raise ValueError("start_ls needs `year`, the variable that holds each step's year")

    @property
    def outputs(self) -> list[str]:
        """What is forecast at each horizon."""
        return [*self.variables, UPLIFT] if self.uplift else self.variables

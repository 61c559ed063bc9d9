"""A set of NetCDF files as one record in time order. Scanning reads coordinates only."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.planets.layout import Layout, netcdf_files, signature

try:
    import netCDF4
    import xarray as xr
except ImportError as error:  # `submit` checks too, but a container may hold other packages
    raise InputError(
        f"Reading NetCDF needs xarray and netCDF4 ({error}). Install campaign's `planets` extra."
    ) from error

Array = NDArray[Any]

# The share by which a time step may differ from the usual one: times are often float32, and months vary.
TOLERANCE = 0.25


@dataclass
class File:
    """One NetCDF file's coordinates, without its fields."""

    path: Path
    time: Array
    units: tuple[str, str]  # of time, with its calendar
    series: dict[str, Array]  # the year and season of each step
    axes: dict[str, Array]  # latitudes, longitudes and levels
    layered: list[str]  # the variables that have levels


@dataclass
class Archive:
    """The files in time order. A step is an index into their joined times."""

    files: list[File]
    starts: Array  # each file's first step, then the total
    time: Array
    step: float  # the usual time between two steps

    def series(self, name: str) -> Array:
        return np.concatenate([file.series[name] for file in self.files])

    def place(self, step: int) -> str:
        """A step, in words that let the user find it."""
        file = self.files[np.searchsorted(self.starts, step, side="right") - 1]
        return f"time {self.time[step]:.10g} ({file.path.name})"


@contextlib.contextmanager
def opened(path: Path) -> Iterator[xr.Dataset]:
    """Open a file lazily. Damage is an InputError, also if it is only met while reading."""
    # The netCDF library reads the missing end of a classic file as zeros. SciPy's reader notices.
    kind = signature(path)
    engine = "scipy" if kind in (b"CDF\x01", b"CDF\x02") else "netcdf4"
    damaged = f"{path} is truncated, damaged or not NetCDF. Download or copy it again."
    try:
        data = xr.open_dataset(path, engine=engine, decode_times=False, decode_timedelta=False, cache=False)
    except (OSError, ValueError, TypeError, IndexError, KeyError) as error:
        raise InputError(f"{damaged} ({error})") from error
    with data:
        if kind == b"CDF\x05":  # SciPy cannot read CDF-5, so compare the file's size with its content's
            stored = sum(v.size * np.dtype(v.encoding["dtype"]).itemsize for v in data.variables.values())
            if not 0 < stored < path.stat().st_size:
                raise InputError(damaged)
        try:
            yield data
        except RuntimeError as error:
            raise InputError(f"{damaged} ({error})") from error


def _variable(data: xr.Dataset, name: str, key: str, path: Path) -> xr.Variable:
    if name not in data.variables:
        found = ", ".join(map(str, data.variables))
        none = ", or set it to null" if key in ("level", "year", "season") else ""
        raise InputError(f"{path} has no variable '{name}'. It has: {found}. Correct `{key}`{none}.")
    return data.variables[name]


def _along(data: xr.Dataset, name: str, dimension: str, key: str, path: Path) -> Array:
    variable = _variable(data, name, key, path)
    if variable.dims != (dimension,) or variable.dtype.kind not in "iuf":
        raise InputError(f"{path}: '{name}' must hold numbers along the one dimension '{dimension}'.")
    values = variable.values.astype(np.float64)
    if not np.isfinite(values).all():
        raise InputError(f"{path}: '{name}' has missing values.")
    return values


def _scan_file(path: Path, layout: Layout) -> File:
    with opened(path) as data:
        fields = {name: _variable(data, name, "variables", path) for name in layout.variables}
        time = _along(data, layout.time, layout.time, "time", path)
        grid = {"lat": layout.lat, "lon": layout.lon}
        axes = {key: _along(data, name, name, key, path) for key, name in grid.items()}
        if layout.level in data.dims and layout.level not in data.variables:
            if layout.ground not in ("first", "last") or layout.at_level:
                raise InputError(
                    f"{path} gives no values for the levels '{layout.level}'. "
                    "Set `ground` to first or last, and leave out `at_level`."
                )
            axes["level"] = np.arange(data.sizes[layout.level], dtype=np.float64)
        elif layout.level:
            axes["level"] = _along(data, layout.level, layout.level, "level", path)
        needed = {layout.time, layout.lat, layout.lon}
        for name, field in fields.items():
            extra = {dim for dim, size in field.sizes.items() if size > 1} - needed - {layout.level}
            if extra or not needed <= set(field.dims):
                raise InputError(
                    f"{path}: '{name}' has the dimensions {field.dims}. It needs {layout.time}, {layout.lat} "
                    f"and {layout.lon}, and may have the one that `level` names ({layout.level or 'null'})."
                )
        layered = [name for name, field in fields.items() if layout.level in field.dims]
        if flat := [name for name in layout.at_level if name not in layered]:
            raise InputError(f"{path}: '{flat[0]}' has no levels. Take it out of `at_level`.")
        names = {"year": layout.year, "season": layout.season}
        series = {key: _along(data, name, layout.time, key, path) for key, name in names.items() if name}
        attributes = data.variables[layout.time].attrs
        units = str(attributes.get("units", "")), str(attributes.get("calendar", "standard"))
    if not len(time):
        raise InputError(f"{path} holds no time steps.")
    return File(path, time, units, series, axes, layered)


def _share_time_units(files: list[File]) -> None:
    """Count every file's dates from the first file's origin. Times that are not dates, such as sols, stay."""
    for file in files[1:]:
        if file.units != files[0].units:
            with contextlib.suppress(ValueError):
                dates = netCDF4.num2date(file.time, *file.units)
                file.time = np.asarray(netCDF4.date2num(dates, *files[0].units), dtype=np.float64)


def _check_same_grid(first: File, other: File) -> None:
    for key, axis in first.axes.items():
        theirs = other.axes[key]
        if axis.shape != theirs.shape or not np.allclose(axis, theirs, rtol=1e-4, atol=1e-5):
            raise InputError(f"{first.path} and {other.path} are on different grids: `{key}` differs.")
    if first.layered != other.layered:
        raise InputError(f"{first.path} and {other.path} differ in which variables have levels.")


def scan(data: Path, layout: Layout) -> Archive:
    """Check every file's header, and order the files by their times, never by their names."""
    files = [_scan_file(path, layout) for path in netcdf_files(data)]
    if not files:
        raise InputError(f"{data} holds no NetCDF files.")
    _share_time_units(files)
    files.sort(key=lambda file: file.time[0])
    for first, other in itertools.pairwise(files):
        _check_same_grid(first, other)
    time = np.concatenate([file.time for file in files])
    if len(time) < 2:
        raise InputError(f"The record is too short: {data} holds one time step.")
    steps = np.diff(time)
    starts = np.cumsum([0, *(len(file.time) for file in files)])
    archive = Archive(files, starts, time, float(np.quantile(steps, 0.5, method="lower")))
    if (steps <= 0).any():
        at = int(np.argmax(steps <= 0))
        raise InputError(
            f"Time repeats or runs backwards: {archive.place(at)} is followed by {archive.place(at + 1)}. "
            "Remove the overlap, or the second copy of a file."
        )
    if (short := steps < archive.step * (1 - TOLERANCE)).any():
        at = int(np.argmax(short))
        raise InputError(
            f"Time steps are uneven: most are {archive.step:.4g} long, but {archive.place(at)} "
            f"is followed by {archive.place(at + 1)}."
        )
    return archive

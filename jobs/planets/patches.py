"""Stream fields from the files, a few steps at a time, and reduce them to slices of patch means."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from campaign import InputError
from campaign_jobs.planets.archive import Archive, Array, File, opened
from campaign_jobs.planets.layout import Layout

if TYPE_CHECKING:
    import xarray as xr

BLOCK_VALUES = 1 << 22  # values of one variable in one read
SPAN_VALUES = 1 << 25  # values read from one variable before turning to the next: a whole OpenMARS file
MOST_NODES = 5_000  # in a slice: the similarity search is quadratic in them
UNWRITTEN = 1e30  # NetCDF fills what was never written with 1e37, which stays above this in any mean


def overlap(jobs: Iterable[Callable[[], None]]) -> None:
    """Run each job on a second thread while the data of the next is being read."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lambda: None)
        for job in jobs:
            running.result()
            running = pool.submit(job)
        running.result()


def _pooling(order: Array, size: int, patch: int) -> Array:
    """[patches, size]: the matrix that averages the cells in `order`, `patch` at a time."""
    matrix = np.zeros((-(-len(order) // patch), size))
    matrix[np.arange(len(order)) // patch, order] = 1
    pooling: Array = matrix / matrix.sum(axis=1, keepdims=True)
    return pooling


def _ascending(values: Array, name: str) -> Array:
    order = np.arange(len(values))
    if (np.diff(values) > 0).all():
        return order
    if (np.diff(values) < 0).all():
        return order[::-1]
    raise InputError(f"The values of '{name}' neither rise nor fall steadily.")


def _level_mean(field: Array) -> Array:
    """The mean over levels, as a matrix product, which is faster than `mean`."""
    steps, levels, *grid = field.shape
    mean: Array = np.full(levels, 1 / levels, np.float32) @ field.reshape(steps, levels, -1)
    return mean.reshape(steps, *grid)


def _require_complete(means: Array, name: str, file: File, steps: Array | range) -> None:
    sound = np.abs(means) < UNWRITTEN
    if not sound.all():
        at = file.time[steps[np.argwhere(~sound)[0, 0]]]
        raise InputError(
            f"{file.path}: '{name}' has missing values at time {at:.10g}. Fields must be complete."
        )


class Patches:
    """The grid of patches, from the north-west, and the order of the levels, from the ground."""

    def __init__(self, archive: Archive, layout: Layout) -> None:
        self.archive, self.layout = archive, layout
        axes, self.layered = archive.files[0].axes, archive.files[0].layered
        lat, lon = axes["lat"], np.unwrap(axes["lon"], period=360)
        eastward = _ascending(lon, layout.lon)
        if layout.wrap:
            eastward = self._round_the_planet(lon, eastward)
        down = _pooling(_ascending(lat, layout.lat)[::-1], len(lat), layout.patch)
        across = _pooling(eastward, len(lon), layout.patch)
        self.lat, self.lon = down @ lat, across @ lon
        self.down, self.across = down.astype(np.float32), np.ascontiguousarray(across.T, np.float32)
        self.nodes = len(self.lat) * len(self.lon)
        if self.nodes > MOST_NODES:
            raise InputError(
                f"A slice would have {self.nodes:,} nodes; the limit is {MOST_NODES:,}. Raise `patch`."
            )
        levels = axes.get("level", np.zeros(0))
        by_value = layout.level and layout.ground in ("largest", "smallest")
        upward = _ascending(levels, str(layout.level)) if by_value else np.arange(len(levels))
        self.upward = upward[::-1] if layout.ground in ("largest", "last") else upward
        self.chosen = {name: int(np.abs(levels - at).argmin()) for name, at in layout.at_level.items()}
        self.record = np.dtype(
            [
                ("history", "<f4", (self.nodes, len(layout.variables), layout.window)),
                ("profiles", "<f4", (len(self.layered), len(levels), self.nodes)),  # at the last step
                ("time", "<f8"),
                ("season", "<f8"),
            ]
        )

    def _round_the_planet(self, lon: Array, eastward: Array) -> Array:
        """Check that the longitudes close a circle, and drop the last if it repeats the first."""
        span = float(np.ptp(lon))
        spacing = span / max(len(lon) - 1, 1)
        if abs(span - 360) < spacing / 4:  # some models store the seam twice
            eastward = eastward[:-1]
        elif abs(span + spacing - 360) > spacing / 4:
            raise InputError(
                f"'{self.layout.lon}' spans {span:g}°, so it does not go round the planet. Set `wrap: false`."
            )
        if len(eastward) <= 2 * self.layout.patch:
            raise InputError("`wrap` needs at least three patches round the planet. Reduce `patch`.")
        return eastward

    def _pool(self, field: Array) -> Array:
        """[..., lat, lon] → [..., nodes]"""
        bands = (self.down @ field).reshape(-1, field.shape[-1])
        pooled: Array = (bands @ self.across).reshape(*field.shape[:-2], self.nodes)
        return pooled

    def _load(self, data: xr.Dataset, name: str, steps: range) -> Array:
        """[steps, lat, lon] or [steps, levels, lat, lon], however the file orders its dimensions."""
        layout, variable = self.layout, data.variables[name]
        dims = [layout.time, *([layout.level] if name in self.layered else []), layout.lat, layout.lon]
        single = {dim: 0 for dim in variable.dims if dim not in dims}
        field = variable.isel({layout.time: slice(steps.start, steps.stop), **single}).load()
        return np.ascontiguousarray(field.transpose(*dims).values, np.float32)

    def _blocks(self, variable: xr.Variable, steps: range, values: int) -> Iterator[range]:
        """Cut `steps` into ranges of about `values` values.

        The cuts fall between the file's compressed chunks, so that none is decompressed twice.
        """
        chunk = variable.encoding.get("preferred_chunks", {}).get(self.layout.time, 1)
        size = chunk * max(1, values * variable.sizes[self.layout.time] // (variable.size * chunk))
        for start in range(steps.start - steps.start % size, steps.stop, size):
            yield range(max(start, steps.start), min(start + size, steps.stop))

    def _span(self, data: xr.Dataset, file: File, span: range, ends: Array) -> tuple[Array, Array]:
        """Node values [steps, variables, nodes], and profiles [slices, layered, levels, nodes] at `ends`."""
        names = self.layout.variables
        values = np.empty((len(span), len(names), self.nodes), np.float32)
        profiles = np.empty((len(ends), *self.record["profiles"].shape), np.float32)

        @np.errstate(invalid="ignore", over="ignore")
        def reduce(name: str, block: range, field: Array) -> None:
            if name in self.layered:
                low, high = np.searchsorted(ends, [block.start, block.stop])
                last = field[ends[low] - block.start :: self.layout.window] if low < high else field[:0]
                profiles[low:high, self.layered.index(name)] = found = self._pool(last)[:, self.upward]
                _require_complete(found, name, file, ends[low:high])
                field = field[:, self.chosen[name]] if name in self.chosen else _level_mean(field)
            found = self._pool(field)
            values[block.start - span.start : block.stop - span.start, names.index(name)] = found
            _require_complete(found, name, file, block)

        # One variable after another, which is how they lie on disk.
        overlap(
            partial(reduce, name, block, self._load(data, name, block))
            for name in names
            for block in self._blocks(data.variables[name], span, BLOCK_VALUES)
        )
        return values, profiles

    def _spans(self, first: int, stop: int) -> Iterator[tuple[Array, Array]]:
        window = self.layout.window
        for file, offset in zip(self.archive.files, self.archive.starts[:-1].tolist(), strict=True):
            if steps := range(max(first - offset, 0), min(stop - offset, len(file.time))):
                with opened(file.path) as data:
                    variables = [data.variables[name] for name in self.layout.variables]
                    largest = max(variables, key=lambda variable: variable.size)
                    budget = SPAN_VALUES if self.layered else BLOCK_VALUES  # a span keeps only means
                    for span in self._blocks(largest, steps, budget):
                        ends = np.array(span[(first - offset - span.start - 1) % window :: window], dtype=int)
                        yield self._span(data, file, span, ends)

    def read(self, first: int, slices: int) -> Iterator[Array]:
        """The slices that start at step `first`, as arrays of `record`. A slice may span files."""
        window = self.layout.window
        season = self.archive.series("season") if self.layout.season else np.zeros(len(self.archive.time))
        waiting = np.zeros((0, len(self.layout.variables), self.nodes), np.float32)
        for values, profiles in self._spans(first, first + slices * window):
            values = np.concatenate([waiting, values])
            count = len(values) // window
            whole, waiting = np.split(values, [count * window])
            records = np.empty(count, self.record)
            records["history"] = whole.reshape(count, window, *whole.shape[1:]).transpose(0, 3, 2, 1)
            records["profiles"] = profiles
            last = first + window * np.arange(1, count + 1) - 1
            records["time"], records["season"] = self.archive.time[last], season[last]
            first += count * window
            yield records

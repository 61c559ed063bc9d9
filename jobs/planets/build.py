"""Build a data set's graph once, in bounded memory, and find it again in the cache.

The files are read once. A period's patch means are spooled to disk, since nothing can be scaled before all
training slices have been seen.
"""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from threadpoolctl import threadpool_limits

from campaign import fingerprint, replacing
from campaign_jobs.cache import cached
from campaign_jobs.planets.archive import Array, scan
from campaign_jobs.planets.features import Climate, columns, features, flags, most_similar, targets
from campaign_jobs.planets.graph import Graph, Statistics
from campaign_jobs.planets.layout import Layout
from campaign_jobs.planets.patches import Patches, overlap
from campaign_jobs.planets.periods import Period, split
from campaign_jobs.planets.scaling import Moments

BLOCK_NODES = 5_000  # held in memory at once


class Stopped(Exception):
    """The run was asked to stop, and will be called again."""


class Spool:
    """One period's patch means, in a temporary file."""

    def __init__(self, file: IO[bytes], patches: Patches, period: Period, check: Callable[[], None]) -> None:
        self.file, self.patches, self.period, self.check = file, patches, period, check
        for start, length in zip(period.starts, period.lengths, strict=True):
            for records in patches.read(start, length):
                file.write(records.data)
                check()

    def _read(self, start: int, stop: int) -> Array:
        record = self.patches.record
        self.file.seek(start * record.itemsize)
        return np.frombuffer(self.file.read((stop - start) * record.itemsize), record)

    def _ranges(self, stop: int) -> Iterator[tuple[int, int]]:
        size = max(1, BLOCK_NODES // self.patches.nodes)
        for start in range(0, stop, size):
            self.check()
            yield start, min(start + size, stop)

    def records(self, stop: int) -> Iterator[Array]:
        """The slices before `stop`, a block at a time."""
        return (self._read(*ends) for ends in self._ranges(stop))

    def with_targets(self, stop: int) -> Iterator[tuple[Array, Array]]:
        """The same blocks, each with its targets."""
        layout = self.patches.layout
        room = self.period.reach() - np.arange(self.period.slices)
        for start, end in self._ranges(stop):
            records = self._read(start, end + layout.horizons[-1])
            yield records[: end - start], targets(records, room[start:end], layout)


def _climate(spool: Spool) -> Climate:
    layout = spool.patches.layout
    moments, regime = Moments(), []
    for records in spool.records(spool.period.train):
        last = records["history"][..., -1].reshape(-1, len(layout.variables))
        moments.add(last)
        if layout.regime and layout.regime_quantile:
            regime.append(last[:, layout.variables.index(layout.regime)].copy())
    threshold = layout.regime_threshold
    if layout.regime_quantile:
        threshold = float(np.quantile(np.concatenate(regime), layout.regime_quantile))
    return Climate(moments.scale().mean, threshold)


def _fit(spool: Spool) -> Statistics:
    climate = _climate(spool)
    of_features, of_column, of_targets = Moments(), Moments(), Moments()
    for records, future in spool.with_targets(spool.period.train):
        table = features(records, spool.patches, climate)
        of_features.add(table.reshape(-1, table.shape[-1]))
        for column in columns(records, spool.patches):
            of_column.add(column.reshape(len(column), -1).T if len(column) else np.zeros((1, 0)))
        rows = future.reshape(-1, future.shape[-1])
        of_targets.add(rows[~np.isnan(rows[:, 0])])
    return Statistics(climate, of_features.scale(), of_column.scale(), of_targets.scale())


def _scaled(records: Array, future: Array, patches: Patches, fitted: Statistics) -> Array:
    table = fitted.features.apply(features(records, patches, fitted.climate))
    fields = {
        "time": records["time"],
        "features": table,
        "column": fitted.column.apply(columns(records, patches), axis=1),
        "targets": fitted.targets.apply(future),
        "similar": np.stack([most_similar(one) for one in table]),
        "flag": flags(records, patches.layout, fitted.climate),
    }
    record = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in fields.items()], align=True)
    slices = np.zeros(len(records), record)
    for name, values in fields.items():
        slices[name] = values
    return slices


def _write(spool: Spool, graph: Graph) -> None:
    # Append to the file, since the pages of a memory map would count towards the job's memory limit.
    with spool.file, replacing(graph.path(spool.period)) as path, path.open("wb") as file:
        for records, future in spool.with_targets(spool.period.slices):
            slices = _scaled(records, future, spool.patches, graph.statistics)
            if not file.tell():
                header = np.lib.format.header_data_from_array_1_0(slices)
                np.lib.format.write_array_header_1_0(file, {**header, "shape": (spool.period.slices,)})
            file.write(slices.data)


def build(
    patches: Patches, periods: list[Period], folder: Path, check: Callable[[], None] = lambda: None
) -> Graph:
    """Write the graph into `folder`. `check` is called after each block of work."""
    folder.mkdir(parents=True, exist_ok=True)
    # The matrix products are small, and idle BLAS threads would take cores from reading and writing.
    with threadpool_limits(1, "blas"), contextlib.ExitStack() as files:

        def spooled(period: Period) -> Spool:
            return Spool(files.enter_context(tempfile.TemporaryFile(dir=folder)), patches, period, check)

        first = spooled(periods[0])
        graph = Graph(
            folder, patches.layout, patches.lat.tolist(), patches.lon.tolist(), periods, _fit(first)
        )
        # An interrupted build may have finished some periods.
        others = (spooled(period) for period in periods[1:] if not graph.path(period).exists())
        overlap(partial(_write, spool, graph) for spool in itertools.chain([first], others))
    graph.save()
    return graph


def prepare(data: Path, settings: Layout, cache: Path, check: Callable[[], None] = lambda: None) -> Graph:
    """The graph of `data`: from the cache, or checked, built and put there. `check` may raise Stopped."""
    layout = Layout(**settings.model_dump(include=set(Layout.model_fields)))

    def read_and_build(folder: Path) -> None:
        archive = scan(data, layout)
        build(Patches(archive, layout), split(archive, layout), folder, check)

    inputs = [fingerprint(data), layout.model_dump_json()]
    return cached(
        cache, "planets", inputs=inputs, code=__name__, build=read_and_build, load=Graph.load, check=check
    )

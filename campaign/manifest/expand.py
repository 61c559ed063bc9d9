"""A manifest's groups expanded into cells and runs, in the order in which they should execute."""

from __future__ import annotations

import functools
import hashlib
import json
import math
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from campaign.files import fingerprint
from campaign.manifest import checks
from campaign.manifest.document import Document, Key
from campaign.manifest.schema import MOST_RUNS, GroupSpec, Manifest, explain
from campaign.manifest.tasks import Found
from campaign.state.orders import Plan
from campaign.state.records import Group, RunRecord
from campaign.task import existing

MOST_PARAM_BYTES = 60_000  # a run's parameters travel as one argument, and Linux allows 128 kB
MOST_PLAN_BYTES = 200 << 20


@dataclass
class Expansion(Plan):
    """A manifest's plan, and what was learnt in making it."""

    inputs: dict[str, set[str]]  # by group, the parameters that name data
    notes: list[str]


def distinct(values: list[Any]) -> list[Any]:
    """Without repeats. 1 and true differ, though Python calls them equal."""
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())


def points(spec: GroupSpec) -> Iterator[dict[str, Any]]:
    """The grid's points with the last axis turning fastest, or a seeded sample of them."""
    size = math.prod(len(values) for values in spec.grid.values())
    numbers: range | set[int] = range(size)
    if spec.sample and spec.sample < size:
        # Drawing one by one makes a larger sample hold the smaller one, so finished runs still count.
        numbers, generator = set(), random.Random(spec.sample_seed)
        while len(numbers) < spec.sample:
            numbers.add(generator.randrange(size))
    for number in sorted(numbers):
        point = {}
        for axis, values in reversed(spec.grid.items()):
            number, position = divmod(number, len(values))
            point[axis] = values[position]
        yield dict(reversed(point.items()))


def _check_size(document: Document, manifest: Manifest) -> None:
    total = 0
    for name, spec in manifest.groups.items():
        spec.grid = {axis: distinct(values) for axis, values in spec.grid.items()}
        size = math.prod(len(values) for values in spec.grid.values())
        total += min(size, spec.sample or size) * len(spec.seeds)
        if total > MOST_RUNS:
            many = f"{total:,}" if total < 10**18 else "countless"
            message = f"{many} runs are over the limit of {MOST_RUNS:,}. Draw some with `sample: N`."
            raise document.error(("groups", name, "grid"), message)


class _Cells:
    """Resolves the points of one group into parameters."""

    def __init__(self, document: Document, manifest: Manifest, name: str, task: Found) -> None:
        self.document, self.name, self.task = document, name, task
        self.spec = manifest.groups[name]
        self.base = manifest.params | self.spec.params
        self.inputs: set[str] = set()
        self.fingerprint = functools.cache(fingerprint)

    def locate(self, given: dict[str, Any], path: Key) -> Key:
        """Where in the manifest a parameter's value came from."""
        group: Key = ("groups", self.name)
        if not path:
            return group
        name, rest = str(path[0]), path[1:]
        if name in self.spec.grid:
            return (*group, "grid", name, self.spec.grid[name].index(given[name]))
        for number, override in enumerate(self.spec.overrides):
            if name in override.set and override.set[name] is given.get(name, self):
                return (*group, "overrides", number, "set", name, *rest)
        return (
            ("params", *path)
            if name in self.base.keys() - self.spec.params.keys()
            else (*group, "params", *path)
        )

    def resolve(self, point: dict[str, Any]) -> tuple[dict[str, Any], str]:
        """A cell's parameters, and the text that identifies them."""
        given = start = self.base | point
        for override in self.spec.overrides:
            if all(
                checks.accepts(want, start[key], self.spec.grid.get(key, []))
                for key, want in override.when.items()
            ):
                given = given | override.set
        params = dict(given)
        if self.task.declared:
            model = self.task.declared.params
            try:
                params = model.model_validate(given).model_dump()
            except ValidationError as error:
                raise explain(error, model, self.document, functools.partial(self.locate, given)) from None
        for key in params.keys() & self.spec.inputs:
            try:
                params[key] = existing(Path(str(params[key])))
            except ValueError as error:
                raise self.document.error(self.locate(given, (key,)), str(error)) from None
        data = {key for key, value in params.items() if _names_data(value)}
        self.inputs |= data
        identity = json.dumps(params, sort_keys=True, default=lambda value: _plain(value, self.fingerprint))
        if len(identity) > MOST_PARAM_BYTES:
            raise self.document.error(
                ("groups", self.name), f"a run's parameters are over {MOST_PARAM_BYTES:,} bytes."
            )
        if self.task.declared or data:
            params = json.loads(json.dumps(params, default=lambda value: _plain(value, os.fspath)))
        if self.spec.command:
            checks.check_marks(self.document, self.name, self.spec.command, params)
        return params, identity


def _names_data(value: object) -> bool:
    return isinstance(value, Path) or (isinstance(value, list | tuple) and any(map(_names_data, value)))


def _plain(value: object, path: Any) -> object:
    if isinstance(value, Path):
        return path(value)
    return sorted(value) if isinstance(value, set | frozenset) else getattr(value, "value", str(value))


def expand(document: Document, manifest: Manifest, tasks: dict[str, Found]) -> Expansion:
    _check_size(document, manifest)
    plan = Expansion({}, [], {}, [])
    rounds: dict[int, list[RunRecord]] = {}
    size = 0
    for name, spec in manifest.groups.items():
        resolver = _Cells(document, manifest, name, tasks[name])
        cells: dict[str, dict[str, Any]] = {}
        resolved: dict[tuple[str, str], Any] = {}
        for point in points(spec):
            params, identity = resolver.resolve(point)
            if cells.setdefault(identity, params) is not params and len(plan.notes) < 5:
                plan.notes.append(
                    f"In {name}, {json.dumps(point)} is merged with a cell of the same values and data."
                )
            resolved |= {(axis, repr(value)): params.get(axis, value) for axis, value in point.items()}
            size += len(identity) * len(spec.seeds)
            if size > MOST_PLAN_BYTES:
                raise document.error(
                    ("groups", name), f"the runs' parameters are over {MOST_PLAN_BYTES >> 20} MB in all."
                )
        # Stored campaigns depend on this text: a change to it would make every finished run look new.
        prefix = json.dumps([name, spec.task or spec.command])
        for turn, seed in enumerate(spec.seeds):
            rounds.setdefault(turn, []).extend(
                RunRecord(
                    hashlib.sha256(f"{prefix}{seed}{identity}".encode()).hexdigest()[:12], name, seed, params
                )
                for identity, params in cells.items()
            )
        grid = {
            axis: distinct([resolved.get((axis, repr(value)), value) for value in values])
            for axis, values in spec.grid.items()
        }
        plan.groups[name] = _describe(name, spec, tasks[name], grid)
        plan.inputs[name] = resolver.inputs
    # Seed by seed, so that every cell has some seeds if the campaign stops early.
    plan.runs = [run for turn in sorted(rounds) for run in rounds[turn]]
    return plan


def _describe(name: str, spec: GroupSpec, task: Found, grid: dict[str, list[Any]]) -> Group:
    declared = task.declared
    metric = spec.metric or (declared.metric if declared else None)
    goal = spec.goal or (declared.goal if declared and metric == declared.metric else "min")
    shown = spec.model_dump(include={"compare", "factorial", "sample", "select", "select_goal", "note"})
    return Group(name, spec.task or "", grid, metric, goal, **shown)

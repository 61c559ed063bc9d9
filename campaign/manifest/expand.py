"""A manifest's groups expanded into cells and runs, in the order in which they should execute."""

from __future__ import annotations

import functools
import hashlib
import json
import math
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from campaign.files import fingerprint
from campaign.manifest import checks, marks
from campaign.manifest.document import Document, Key
from campaign.manifest.schema import MOST_RUNS, GroupSpec, Manifest, explain
from campaign.manifest.tasks import Found
from campaign.state.folder import Folder, home
from campaign.state.orders import Plan
from campaign.state.records import Group, RunRecord
from campaign.task import existing

MOST_PARAM_BYTES = 60_000  # a run's parameters travel as one argument, and Linux allows 128 kB
MOST_PLAN_BYTES = 200 << 20


@dataclass
class Cell:
    """One point of a group's grid."""

    given: dict[str, Any]  # as the manifest has them
    params: dict[str, Any]  # with the task's defaults, as JSON
    identity: dict[str, Any]  # those that tell it from other cells, with paths as Path
    text: str  # the same as text, with a fingerprint in place of each path
    runs: list[RunRecord] = field(default_factory=list)


@dataclass
class Expansion(Plan):
    """A manifest's plan, and what was learnt in making it."""

    cells: dict[str, Cells] = field(default_factory=dict)  # by group
    notes: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)  # see Facts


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


def run_id(prefix: str, seed: int, identity: str) -> str:
    # Stored campaigns depend on this text: a change to it would make every finished run look new.
    return hashlib.sha256(f"{prefix}{seed}{identity}".encode()).hexdigest()[:12]


class Cells:
    """The cells of one group, and how a point of its grid becomes one."""

    def __init__(self, document: Document, manifest: Manifest, name: str, task: Found) -> None:
        self.document, self.name, self.task = document, name, task
        self.spec = manifest.groups[name]
        self.program = self.spec.task or self.spec.command
        self.base = manifest.params | self.spec.params
        # What runs had in place of a parameter, before it existed.
        self.defaults = (task.declared.params.defaults_before if task.declared else {}) | self.spec.defaults
        self.cells: list[Cell] = []
        self.inputs: set[str] = set()  # the parameters that name data
        self.paths: set[Path] = set()  # that data
        self.imports: set[str] = set()  # the user's code that parameters name
        self._run_dir = Folder(home() / manifest.name).run_dir("0")
        self._fingerprint = functools.cache(fingerprint)

    @staticmethod
    def prefix(group: str, program: object) -> str:
        return json.dumps([group, program])

    def text(self, identity: dict[str, Any]) -> str:
        return json.dumps(identity, sort_keys=True, default=lambda value: _plain(value, self._fingerprint))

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

    def given(self, point: dict[str, Any]) -> dict[str, Any]:
        given = self.base | point
        for override in checks.matching(self.spec, given):
            given = given | override.set
        return given

    def resolve(self, given: dict[str, Any]) -> Cell:
        params = identity = dict(given)
        if self.task.declared:
            model = self.task.declared.params
            try:
                valid = model.model_validate(given)
            except ValidationError as error:
                raise explain(error, model, self.document, functools.partial(self.locate, given)) from None
            params, identity = valid.model_dump(), valid.identity()
            self.imports.update(valid.imports())
        for key in params.keys() & self.spec.inputs:
            try:
                params[key] = identity[key] = existing(Path(str(params[key])))
            except ValueError as error:
                raise self.document.error(self.locate(given, (key,)), str(error)) from None
        data = {key for key, value in params.items() if _names_data(value)}
        self.inputs |= data
        self.paths.update(params[key] for key in data if isinstance(params[key], Path))
        text = self.text(identity)
        if len(text) > MOST_PARAM_BYTES:
            raise self.document.error(
                ("groups", self.name), f"a run's parameters are over {MOST_PARAM_BYTES:,} bytes."
            )
        if self.task.declared or data:
            params = json.loads(json.dumps(params, default=lambda value: _plain(value, os.fspath)))
        return Cell(given, params, identity, text)

    def expand(self, notes: list[str], room: int) -> Group:
        """Find the cells. `room` is the most bytes that their runs' parameters may take."""
        found: dict[str, Cell] = {}
        resolved: dict[tuple[str, str], Any] = {}
        for point in points(self.spec):
            cell = self.resolve(self.given(point))
            if self.spec.command:
                values = marks.values(cell.params, 0, self._run_dir, 0)
                checks.check_marks(self.document, self.name, self.spec.command, values)
            if found.setdefault(cell.text, cell) is not cell and len(notes) < 5:
                notes.append(
                    f"In {self.name}, {json.dumps(point)} is merged with a cell of the same values and data."
                )
            resolved |= {(axis, repr(value)): cell.params.get(axis, value) for axis, value in point.items()}
            if (room := room - len(cell.text) * len(self.spec.seeds)) < 0:
                message = f"the runs' parameters are over {MOST_PLAN_BYTES >> 20} MB in all."
                raise self.document.error(("groups", self.name), message)
        self.cells, prefix = list(found.values()), self.prefix(self.name, self.program)
        for cell in self.cells:
            cell.runs = [
                RunRecord(run_id(prefix, seed, cell.text), self.name, seed, cell.params)
                for seed in self.spec.seeds
            ]
        return self._describe(
            {
                axis: distinct([resolved.get((axis, repr(value)), value) for value in values])
                for axis, values in self.spec.grid.items()
            }
        )

    def _describe(self, grid: dict[str, list[Any]]) -> Group:
        spec, declared = self.spec, self.task.declared
        metric = spec.metric or (declared.metric if declared else None)
        goal = spec.goal or (declared.goal if declared and metric == declared.metric else None)
        select_goal = spec.select_goal or (goal if spec.select == metric else None)
        for key, name, stated in (("metric", metric, goal), ("select", spec.select, select_goal)):
            if not stated:
                checks.require_goal(self.document, self.name, key, name)
        shown = spec.model_dump(include={"command", "compare", "factorial", "sample", "select", "note"})
        group = Group(self.name, spec.task or "", grid, metric, goal or "min", **shown)
        group.select_goal = select_goal or "min"
        if spec.command:
            # An axis may also act through the values that an override sets.
            used = {
                axis
                for override in spec.overrides
                if len(marks.unseen(spec.command, list(override.set))) < len(override.set)
                for axis in override.when
            }
            varied = [axis for axis, values in (grid | {"seed": spec.seeds}).items() if len(values) > 1]
            group.unseen = [axis for axis in marks.unseen(spec.command, varied) if axis not in used]
        return group


def _names_data(value: object) -> bool:
    return isinstance(value, Path) or (isinstance(value, list | tuple) and any(map(_names_data, value)))


def _plain(value: object, path: Any) -> object:
    if isinstance(value, Path):
        return path(value)
    return sorted(value) if isinstance(value, set | frozenset) else getattr(value, "value", str(value))


def expand(document: Document, manifest: Manifest, tasks: dict[str, Found]) -> Expansion:
    _check_size(document, manifest)
    plan, room = Expansion({}, []), MOST_PLAN_BYTES
    rounds: dict[int, list[RunRecord]] = {}
    for name in manifest.groups:
        cells = plan.cells[name] = Cells(document, manifest, name, tasks[name])
        plan.groups[name] = cells.expand(plan.notes, room)
        for cell in cells.cells:
            room -= len(cell.text) * len(cell.runs)
            for turn, run in enumerate(cell.runs):
                rounds.setdefault(turn, []).append(run)
    # Seed by seed, so that every cell has some seeds if the campaign stops early.
    plan.runs = [run for turn in sorted(rounds) for run in rounds[turn]]
    return plan

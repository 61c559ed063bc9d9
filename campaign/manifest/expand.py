"""A manifest's groups expanded into cells and runs, in the order in which they should execute."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import math
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from campaign.manifest import checks, marks, stages
from campaign.manifest.document import Document, Key
from campaign.manifest.schema import MOST_RUNS, GroupSpec, Manifest, explain
from campaign.manifest.tasks import Found
from campaign.state import ranking
from campaign.state.folder import Folder, home
from campaign.state.inputs import Survey
from campaign.state.orders import Plan
from campaign.state.records import Group, RunRecord
from campaign.task import existing

MOST_PARAM_BYTES = 60_000  # a run's parameters travel as one argument, and Linux allows 128 kB
MOST_PLAN_BYTES = 200 << 20
MOST_PROBES = 200
# The keys of a group that a report gets as they are.
SHOWN = {"average_over", "best_of", "command", "compare", "factorial", "metrics", "note", "sample", "search"}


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


def _size(spec: GroupSpec) -> int:
    return len(spec.cases) * math.prod(len(values) for values in spec.grid.values())


def points(spec: GroupSpec) -> Iterator[dict[str, Any]]:
    """Each case with each point of the grid, the last axis turning fastest; or a seeded sample of them."""

    def point(number: int) -> dict[str, Any]:
        found = {}
        for axis, values in reversed(spec.grid.items()):
            number, position = divmod(number, len(values))
            found[axis] = values[position]
        return spec.cases[number] | dict(reversed(found.items()))

    size = _size(spec)
    numbers: range | set[int] = range(size)
    if spec.sample and spec.sample < size:
        # Drawing one by one makes a larger sample hold the smaller one, so finished runs still count.
        excluded: set[int] = set()
        numbers, generator = set(), random.Random(spec.sample_seed)
        while len(numbers) < spec.sample and len(excluded) < min(size - len(numbers), MOST_RUNS):
            number = generator.randrange(size)
            (excluded if checks.is_excluded(spec, point(number)) else numbers).add(number)
    return (each for each in map(point, sorted(numbers)) if not checks.is_excluded(spec, each))


def _check_size(document: Document, manifest: Manifest) -> None:
    total = 0
    for name, spec in manifest.groups.items():
        spec.grid = {axis: distinct(values) for axis, values in spec.grid.items()}
        size = _size(spec)
        total += min(size, spec.sample or size) * len(spec.seeds) * (spec.search.trials if spec.search else 1)
        if total > MOST_RUNS:
            many = f"{total:,}" if total < 10**18 else "countless"
            message = f"{many} runs are over the limit of {MOST_RUNS:,}. Draw some with `sample: N`."
            raise document.error(("groups", name, "grid"), message)


def program(what: object, env: dict[str, str]) -> object:
    """What a group executes, as a run's id has it. Variables can change a result as much as words can."""
    return [what, dict(sorted(env.items()))] if env else what


def run_id(prefix: str, seed: int, identity: str) -> str:
    # Stored campaigns depend on this text: a change to it would make every finished run look new.
    return hashlib.sha256(f"{prefix}{seed}{identity}".encode()).hexdigest()[:12]


class Cells:
    """The cells of one group, and how a point of its grid becomes one."""

    def __init__(self, document: Document, manifest: Manifest, name: str, task: Found) -> None:
        self.document, self.name, self.task = document, name, task
        self.spec = manifest.groups[name]
        self.program = program(self.spec.task or self.spec.command, self.spec.env)
        self.base = manifest.params | self.spec.params
        # What runs had in place of a parameter, before it existed.
        self.defaults = (task.declared.params.defaults_before if task.declared else {}) | self.spec.defaults
        self.cells: list[Cell] = []
        self.inputs: set[str] = set()  # the parameters that name data
        self.paths: set[Path] = set()  # that data
        self.imports: set[str] = set()  # the user's code that parameters name
        # The parameters that a search or a winner will give, and examples of them to check the rest with.
        self.open: list[str] = []
        self._probes: list[dict[str, Any]] = [{}]
        self.needs: dict[str, list[list[RunRecord]]] = {}  # by group, for each of `runs`
        self._run_dir = Folder(home() / manifest.name).run_dir("0")
        self.surveys: dict[Path, Survey] = {}  # of that data

    def _fingerprint(self, path: Path) -> str:
        if path not in self.surveys:
            self.surveys[path] = Survey.of(path)
        return self.surveys[path].fingerprint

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
        if self.spec.search and name in self.open:
            return (*group, "search", "space", name)
        for number, case in enumerate(self.spec.cases):
            if name in case and case[name] is given.get(name, self):
                return (*group, "cases", number, name, *rest)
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

    @property
    def runs(self) -> list[RunRecord]:
        return [run for cell in self.cells for run in cell.runs]

    def leave_open(self, source: Cells | None) -> None:
        """Note what will be chosen later: by this group's search, or as the winner of `source`."""
        spec = self.spec
        if spec.search:
            ends = {
                name: values if isinstance(values, list) else next(iter(values.values()))
                for name, values in spec.search.space.items()
            }
            first = {name: values[0] for name, values in ends.items()}
            self.open = list(ends)
            self._probes = [first | {name: value} for name, values in ends.items() for value in values]
        elif source:
            own = {*spec.own_params, *source.spec.average_over}
            theirs = dict.fromkeys([*source.spec.own_params, *source.open])
            self.open = [key for key in theirs if key not in own]
            givens = (cell.given | probe for cell in source.cells for probe in source._probes)
            examples = ({key: given[key] for key in self.open if key in given} for given in givens)
            self._probes = list(itertools.islice(examples, MOST_PROBES))

    def resolve(self, given: dict[str, Any]) -> Cell:
        """A cell's parameters. Those that are open, and the defaults that depend on them, are left out."""
        if not self.open:
            return self._resolve(given)
        first, *others = [self._resolve(given | probe) for probe in self._probes]
        params = {
            key: value
            for key, value in first.params.items()
            if key not in self.open and all(other.params.get(key) == value for other in others)
        }
        identity = {key: value for key, value in first.identity.items() if key in params}
        return Cell(given, params, identity, self.text(identity))

    def run_id(self, prefix: str, run: RunRecord, text: str) -> str:
        if self.spec.search:
            text += json.dumps([self.spec.search.space, self.spec.sample_seed, run.trial], sort_keys=True)
        elif self.spec.best_of:
            text += "best_of"
        if run.needs:  # other inputs make another run
            text += json.dumps(sorted(map(sorted, run.needs.values())))
        return run_id(prefix, run.seed, text)

    def name_runs(self) -> None:
        """Give the runs their ids. Those of the runs that they need must be final."""
        for group, needed in self.needs.items():
            for run, others in zip(self.runs, needed, strict=True):
                run.needs[group] = [other.id for other in others]
        prefix = self.prefix(self.name, self.program)
        for turn in range(len(self.cells[0].runs)):
            for cell in self.cells:
                cell.runs[turn].id = self.run_id(prefix, cell.runs[turn], cell.text)

    def _resolve(self, given: dict[str, Any]) -> Cell:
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
            if self.spec.words:
                needs = {group: [str(self._run_dir)] for group in self.spec.needs}
                for probe in self._probes:
                    values = marks.values(cell.params | probe, 0, self._run_dir, 0, needs)
                    checks.check_marks(self.document, self.name, self.spec, values)
            if found.setdefault(cell.text, cell) is not cell and len(notes) < 5:
                notes.append(
                    f"In {self.name}, {json.dumps(point)} is merged with a cell of the same values and data."
                )
            resolved |= {(axis, repr(value)): cell.params.get(axis, value) for axis, value in point.items()}
            if (room := room - len(cell.text) * len(self.spec.seeds)) < 0:
                message = f"the runs' parameters are over {MOST_PLAN_BYTES >> 20} MB in all."
                raise self.document.error(("groups", self.name), message)
        if not found:
            raise self.document.error(("groups", self.name, "exclude"), "this leaves the group no cell.")
        self.cells = list(found.values())
        trials = range(self.spec.search.trials) if self.spec.search else [None]
        # Made in the order of the plan, in which later passes over 100,000 of them find memory close by.
        for trial, seed, cell in itertools.product(trials, self.spec.seeds, self.cells):
            cell.runs.append(RunRecord("", self.name, seed, cell.params, trial=trial))
        grid = {
            axis: distinct([resolved.get((axis, repr(value)), value) for value in values])
            for axis, values in self.spec.axes.items()
        }
        for axis in grid.keys() - self.spec.grid.keys():  # a case may leave it at the group's value
            grid[axis] = distinct([cell.params.get(axis) for cell in self.cells])
        return self._describe(grid)

    def _describe(self, grid: dict[str, list[Any]]) -> Group:
        spec, declared = self.spec, self.task.declared
        metric = spec.metric or (declared.metric if declared else spec.select if spec.search else None)
        select = spec.select or (metric if spec.search else None)
        goal = spec.goal or (declared.goal if declared and metric == declared.metric else None)
        if spec.search and not select:
            raise self.document.error(("groups", self.name, "search"), "say what to improve, with `select`.")
        select_goal = spec.select_goal or (goal if select == metric else None)
        goal = goal or (select_goal if select == metric else None)
        for key, name, stated in (("select", spec.select, select_goal), ("metric", metric, goal)):
            if not stated:
                checks.require_goal(self.document, self.name, key, name)
        shown = spec.model_dump(include=SHOWN)
        group = Group(self.name, spec.task or "", grid, metric, goal or "min", **shown)
        group.select, group.select_goal, group.env = select, select_goal or "min", spec.env
        group.conditions = [axis for axis in grid if declared and axis in declared.conditions]
        if group.search:
            group.search["seed"] = spec.sample_seed
        elif group.best_of:
            group.inherits = self.open
        if spec.command:
            known = self.cells[0].params
            # An axis may also act through the values that an override sets.
            used = {
                axis
                for override in spec.overrides
                if len(marks.unseen(spec.words, list(override.set), known)) < len(override.set)
                for axis in override.when
            }
            varied = [axis for axis, values in (grid | {"seed": spec.seeds}).items() if len(values) > 1]
            group.unseen = [
                axis
                for axis in marks.unseen(spec.words, [*varied, *(self.open if spec.search else [])], known)
                if axis not in used
            ]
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
    rounds: dict[tuple[int, int], list[RunRecord]] = {}
    depth: dict[str, int] = {}
    for name in stages.in_order(document, manifest):
        spec = manifest.groups[name]
        cells = plan.cells[name] = Cells(document, manifest, name, tasks[name])
        if spec.best_of and not ranking.criterion(plan.groups[spec.best_of])[0]:
            message = f"{spec.best_of} must say what makes a winner, with `select`."
            raise document.error(("groups", name, "best_of"), message)
        cells.leave_open(plan.cells.get(spec.best_of or ""))
        plan.groups[name] = cells.expand(plan.notes, room)
        for other in spec.needs:
            theirs = plan.cells[other]
            cells.needs[other] = stages.needed(
                document, name, spec, cells.runs, other, theirs.spec, theirs.runs
            )
        cells.name_runs()
        depth[name] = max((depth[other] + 1 for other in [*spec.needs, spec.best_of] if other), default=0)
        for cell in cells.cells:
            room -= len(cell.text) * len(cell.runs)
            for turn, run in enumerate(cell.runs):
                # A trial's seeds and folds go together, as the next is drawn in the light of their mean.
                rounds.setdefault((depth[name], turn if run.trial is None else run.trial), []).append(run)
    # Stage by stage, and in each seed by seed, so that every cell has some seeds if the campaign stops early.
    plan.runs = [run for turn in sorted(rounds) for run in rounds[turn]]
    return plan

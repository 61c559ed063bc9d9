"""What a user asks for, checked and frozen: a manifest, its site, and the code of its tasks."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from campaign import files, units
from campaign.errors import InputError, suggest
from campaign.manifest import cases, checks, expand, schema, tasks
from campaign.manifest.document import MOST_BYTES, Document, Key, dotted
from campaign.manifest.project import Project
from campaign.manifest.snapshot import Snapshot
from campaign.slurm import limits, resources, site
from campaign.state.campaign import Campaign
from campaign.state.folder import Folder, home
from campaign.state.orders import Order
from campaign.state.records import Pool, Recipe, Request, RunRecord, plain
from campaign.state.versions import Location

DOCUMENT = re.compile(r"\.(md|rst)$|(^|/)(README|LICENSE)[^/]*$")


def path_of(request: Request) -> Path:
    path = Path(request.cwd, request.manifest)
    return path if path.is_file() else site.shipped("campaign_manifests", ".yaml").get(request.manifest, path)


def _read(request: Request) -> Document:
    path, name = path_of(request), request.manifest
    if path.is_file():
        with path.open("rb") as file:
            request.source = file.read(MOST_BYTES + 1).decode("latin-1")
    elif not request.source:
        nearby = [str(Path(name).with_name(each.name)) for each in path.parent.glob("*.y*ml")]
        hint = suggest(name, [*nearby, *site.shipped("campaign_manifests", ".yaml")])
        raise InputError(f"{name} is neither a file nor a shipped manifest. {hint}")
    return Document(name, request.source.encode("latin-1"))


class Prepared:
    """A request with its manifest, site and tasks read and checked. Making one writes nothing."""

    def __init__(self, request: Request) -> None:
        self.request, self.cwd = request, Path(request.cwd).resolve()
        self.notes: list[str] = []
        self.document = _read(request)
        assigned = [self.document.set(assignment) for assignment in request.sets]
        self._read_cases()
        self.manifest = schema.validate(self.document)
        self.sites = {} if request.local else {name: self._site(name) for name in self.manifest.groups}
        for name in self.manifest.groups:
            checks.check_group(self.document, self.manifest, name)
        for key in assigned:
            self._check_effect(key)
        self.tasks = {name: self._task(name) for name in self.manifest.groups}
        self.folder = Folder(home() / self.manifest.name)
        self.tables: limits.Tables | None = None  # Slurm's limits, once they are known
        self.pools: dict[str, Pool] = {}
        self._recipes: dict[tuple[str, str], Recipe] = {}
        self._code: dict[str, Snapshot] = {}  # by group
        self._groups: dict[str, tuple[expand.Cells, str | None]] = {}

    def _read_cases(self) -> None:
        """Put the rows of a CSV file in the place of its name."""
        self._cases = []
        groups = self.document.data.get("groups")
        for name, group in groups.items() if isinstance(groups, dict) else []:
            if isinstance(group, dict) and isinstance(group.get("cases"), str):
                self._cases.append(self.cwd / os.path.expanduser(group["cases"]))
                try:
                    group["cases"] = cases.read(self._cases[-1])
                except InputError as error:
                    raise self.document.error(("groups", name, "cases"), str(error)) from None

    def _site(self, group: str) -> site.Site:
        """A group's own site comes before --site, and that before the manifest's."""
        own = self.manifest.groups[group].site
        if self.request.site and not own:
            return site.load(self.request.site, self.cwd)
        try:
            return site.load(own or self.manifest.site or "slurm", self.cwd, path_of(self.request).parent)
        except InputError as error:
            raise self.document.error(("groups", group, "site") if own else ("site",), str(error)) from None

    def _check_effect(self, key: Key) -> None:
        """A top-level `--set` that groups override would otherwise do nothing, in silence."""
        own = self.document.data["groups"]
        shadowing = [
            name
            for name, spec in self.manifest.groups.items()
            if (key in (("seeds",), ("retries",), ("timeout",)) and own[name].get(key[0]) is not None)
            or (key[0] in ("params", "resources") and key[1:] and key[1] in (own[name].get(key[0]) or {}))
            or (key[0] == "params" and key[1:] and key[1] in spec.grid)
        ]
        if len(shadowing) == len(self.manifest.groups):
            first = shadowing[0]
            on_grid = key[0] == "params" and key[1] in self.manifest.groups[first].grid
            remedy = f"--only {key[1]}=VALUE" if on_grid else f"--set groups.{first}.{dotted(key)}=VALUE"
            raise self.document.error(key, f"this has no effect, as every group sets its own. Use {remedy}.")
        if shadowing:
            self.notes.append(
                f"--set {dotted(key)} leaves out the groups that set their own: {', '.join(shadowing)}."
            )

    def _task(self, name: str) -> tasks.Found:
        spec = self.manifest.groups[name]
        if spec.command:
            checks.check_program(self.document, name, spec.command, self.cwd)
            return tasks.Found()
        return self._find(name, spec.task or "")

    def _find(self, group: str, name: str) -> tasks.Found:
        elsewhere = group in self.sites and bool(self.sites[group].settings.keys() & {"launcher", "python"})
        try:
            return tasks.find(name, self.cwd, elsewhere)
        except InputError as error:
            raise self.document.error(("groups", group, "task"), str(error)) from None

    @functools.cached_property
    def plan(self) -> expand.Expansion:
        plan = expand.expand(self.document, self.manifest, self.tasks)
        self.notes += plan.notes
        return plan

    def freeze(self, groups: Iterable[tuple[expand.Cells, str | None]]) -> None:
        """Read the code of some groups, each given with its headline metric, into memory."""
        self._groups = {cells.name: (cells, metric) for cells, metric in groups}
        self.runtime = Snapshot.of(None, ["campaign"])
        snapshots: dict[object, Snapshot] = {}
        for name, (cells, _) in self._groups.items():
            found = [cells.task, *(self._find(name, each) for each in sorted(cells.imports))]
            packages = sorted({package for each in found for package in each.packages})
            project = None if all(each.registered for each in found) else self.project
            key = project is None, *packages
            if key not in snapshots:
                snapshots[key] = Snapshot.of(project, packages)
            self._code[name] = snapshots[key]
        if self.uses_project and (names := self.project.unfrozen):
            self.notes.append(
                f"{units.some(names)} will be read live, not frozen, as its folder is data. "
                "To freeze code, keep it outside data folders."
            )

    @functools.cached_property
    def project(self) -> Project:
        inputs = [path for cells, _ in self._groups.values() for path in cells.paths]
        return Project(self.cwd, self.manifest.project, self.folder.path.parent, inputs)

    @property
    def uses_project(self) -> bool:
        return any(snapshot.of_project for snapshot in self._code.values())

    def save_code(self) -> None:
        for each in (self.runtime, *self._code.values()):
            each.save(self.folder)
        for survey in (each for cells, _ in self._groups.values() for each in cells.surveys.values()):
            survey.save(self.folder)
        if self.uses_project:
            self.project.layout.save(self.folder)

    def complete(self, order: Order, campaign: Campaign) -> Order:
        """Add the pools and versions of the code that an order refers to."""
        order.pools = [self.pools[key] for key in dict.fromkeys(recipe.pool for recipe in order.recipes)]
        new = {*(recipe.code for recipe in order.recipes), *order.keep.values()} - campaign.sources.keys()
        inert = []
        if self.uses_project:
            project = self.project
            own = [
                path_of(self.request),
                *self._cases,
                *(self.cwd / each.name for each in self.sites.values()),
            ]
            inert = [os.path.relpath(path.resolve(), project.root) for path in own]
            inert += filter(DOCUMENT.search, project.layout.code)
        snapshots = {each.version: each for each in self._code.values() if each.version in new}
        order.sources = [each.source(inert) for each in snapshots.values()]
        return order

    def location(self, run: RunRecord, old: Recipe) -> Location:
        """Where the files that an earlier recipe of a run froze are now."""
        root = self.cwd / os.path.relpath(old.root or old.cwd, old.cwd)
        return Location(root, self._code[run.group].packages)

    def pool(self, group: str, want: schema.Resources) -> Pool:
        forced = not want.model_fields_set.isdisjoint({"per_gpu", "per_process"})
        pool = Pool(
            "", None, {}, [], {}, want.per_gpu, want.per_process, sys.executable, self.runtime.version
        )
        pool.gpus, pool.forced = want.gpus, forced
        if chosen := self.sites.get(group):
            pool.site, pool.settings, pool.setup = chosen.name, chosen.settings, chosen.setup_in(self.cwd)
            asked = want.gpus, want.cpus, want.memory, want.time, want.nodes
            pool.options, note = resources.request(chosen.options, *asked), ""
            if self.tables:
                known = limits.of(pool, self.tables)
                pool.options, note = limits.fit_time(pool.options, known)
                pool.settings = pool.settings | ({"grace": str(known.grace)} if known.grace else {})
            self.notes += [each for each in (*chosen.notes, note) if each and each not in self.notes]
        elif want.nodes:
            pool.options = {"nodes": str(want.nodes)}
        if (want.nodes or 1) > 1 and want.per_process > 1:
            raise InputError(f"{group}: seeds cannot share a process on several nodes. Remove per_process.")
        pool.key = files.digest(plain(pool), 6)
        return self.pools.setdefault(pool.key, pool)

    def recipe(self, run: RunRecord) -> Recipe:
        """How a run would execute if it were started now."""
        spec = self.manifest.groups[run.group]
        matching = checks.matching(spec, run.params) if spec.overrides else []
        special = [each.resources for each in matching if each.resources.model_fields_set]
        key = run.group, repr(special)
        if key not in self._recipes:
            self._recipes[key] = self._recipe(
                run.group, self.pool(run.group, schema.layered(spec.resources, *special))
            )
        return self._recipes[key]

    def _recipe(self, group: str, pool: Pool) -> Recipe:
        (cells, metric), snapshot = self._groups[group], self._code[group]
        spec, task = cells.spec, cells.task
        recipe = Recipe(
            key=group,
            function=task.function,
            command=spec.command,
            cwd=str(self.cwd),
            code=snapshot.version,
            pool=pool.key,
            retries=spec.retries,
            interruptions=spec.interruptions,
            timeout=units.seconds(spec.timeout or ""),
            stop_signal=spec.stop_signal,
            inputs=sorted(cells.inputs),
            metric=metric,
            home=str(self.folder.path.resolve()),
            trial=task.declared.trial if task.declared and resources.node_count(pool.options) == 1 else None,
            resumes=spec.resumes,
            env=spec.env,
            declared=task.declaration if spec.search or spec.best_of else None,
            metrics=spec.metrics,
            pruned_by=(spec.select or spec.metric) if spec.search and spec.search.prune else None,
        )
        if snapshot.of_project:
            project = self.project
            recipe.root, recipe.place, recipe.commit = str(project.root), project.place, project.git.commit
            recipe.layout = project.layout.key
        return recipe

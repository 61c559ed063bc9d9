"""What a user asks for, checked and frozen: a manifest, its site, and the code of its tasks."""

from __future__ import annotations

import dataclasses
import functools
import shlex
import sys
from pathlib import Path

from campaign import files, units
from campaign.errors import InputError, suggest
from campaign.manifest import checks, expand, schema, snapshot, tasks
from campaign.manifest.document import MOST_BYTES, Document, Key, dotted
from campaign.slurm import limits, site
from campaign.state.folder import Folder, home
from campaign.state.records import Pool, Recipe, Request, plain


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
        self.request, self.cwd = request, Path(request.cwd)
        self.notes: list[str] = []
        self.document = _read(request)
        assigned = [self.document.set(assignment) for assignment in request.sets]
        self.manifest = schema.validate(self.document)
        self.site = None if request.local else self._site()
        for name in self.manifest.groups:
            checks.check_group(self.document, self.manifest, name)
        for key in assigned:
            self._check_effect(key)
        self.tasks = {name: self._task(name) for name in self.manifest.groups}
        self._snapshots: dict[tuple[str, ...], snapshot.Snapshot] = {}

    def _site(self) -> site.Site:
        if self.request.site:
            return site.load(self.request.site, self.cwd)
        try:
            return site.load(self.manifest.site or "slurm", self.cwd, path_of(self.request).parent)
        except InputError as error:
            raise self.document.error(("site",), str(error)) from None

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
        elsewhere = bool(self.site and self.site.settings.keys() & {"launcher", "python"})
        try:
            return tasks.find(spec.task or "", self.cwd, elsewhere)
        except InputError as error:
            raise self.document.error(("groups", name, "task"), str(error)) from None

    @functools.cached_property
    def plan(self) -> expand.Expansion:
        plan = expand.expand(self.document, self.manifest, self.tasks)
        self.notes += plan.notes
        return plan

    def _freeze(self, packages: list[str]) -> str:
        key = tuple(packages)
        if key not in self._snapshots:
            self._snapshots[key] = (
                snapshot.of_packages(packages) if packages else snapshot.of_folder(self.cwd, home())
            )
        return self._snapshots[key].version

    def freeze(self) -> None:
        """Read all source now, while there is nothing else to do."""
        for packages in (["campaign"], *(task.packages for task in self.tasks.values())):
            self._freeze(packages)

    def save_code(self, folder: Folder) -> None:
        for each in self._snapshots.values():
            each.save(folder)

    def pool(self, group: str, tables: limits.Tables | None) -> Pool:
        want = self.manifest.groups[group].resources
        pool = Pool(
            "",
            None,
            {},
            [],
            {},
            want.per_gpu,
            want.per_process,
            sys.executable,
            self._freeze(["campaign"]),
            want.gpus,
        )
        if self.site:
            pool.site, pool.settings = self.site.name, self.site.settings
            # Set-up lines may name files by relative paths, and jobs are sent from many places.
            pool.setup = self.site.setup and [f"cd {shlex.quote(str(self.cwd))}", *self.site.setup]
            pool.options = site.request(self.site.options, want.gpus, want.cpus, want.memory, want.time)
            if tables:
                pool.options, note = limits.fit_time(
                    pool.options, limits.derive(tables, pool.options, pool.settings)
                )
                self.notes += [note] if note and note not in self.notes else []
        return dataclasses.replace(pool, key=files.digest(plain(pool), 6))

    def recipe(self, group: str, pool: Pool, inputs: list[str], metric: str | None) -> Recipe:
        spec, task = self.manifest.groups[group], self.tasks[group]
        return Recipe(
            key=group,
            function=task.function,
            command=spec.command,
            cwd=str(self.cwd),
            code=self._freeze(task.packages),
            pool=pool.key,
            retries=spec.retries,
            interruptions=spec.interruptions,
            timeout=units.seconds(spec.timeout or ""),
            stop_signal=spec.stop_signal,
            inputs=inputs,
            metric=metric,
        )

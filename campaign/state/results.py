"""A campaign's results, for reports and notebooks."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass, field
from pathlib import Path

from campaign.files import tail
from campaign.state import rules, scores, versions
from campaign.state.campaign import Campaign
from campaign.state.folder import Folder
from campaign.state.grouping import by_group, place
from campaign.state.records import Attempt, Group, Recipe, RunRecord, Source, Worker


@dataclass
class Results:
    """The runs that the manifest names, in the order of the plan, whatever their state."""

    folder: Folder
    groups: dict[str, Group]
    runs: list[RunRecord]
    workers: list[Worker] = field(default_factory=list)
    note: str = ""  # the manifest's own words, to be shown first
    recipes: dict[str, Recipe] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: Folder, campaign: Campaign, runs: list[RunRecord]) -> Results:
        """This changes `runs`: they lose the attempts from before a redo, and versions of the code that
        differ in no file that a group read become one."""
        runs = [run for run in runs if run.trial is None or run.chosen is not None]
        for run in runs:
            run.attempts = rules.this_round(run)
            # A user may add to these, and that must not show in other runs.
            run.params = dict(run.params)
            if last := run.result:
                last.metrics, last.flags, last.texts = dict(last.metrics), dict(last.flags), dict(last.texts)
        members_of = by_group(runs)
        for members in members_of.values() if len(campaign.sources) > 1 else []:
            first = versions.merged(campaign.sources, members)
            for attempt in (attempt for run in members for attempt in run.attempts):
                attempt.code = first.get(attempt.code, attempt.code)
        workers, note = list(campaign.workers.values()), campaign.facts.note
        groups = {name: _as_grid(group, members_of[name]) for name, group in campaign.groups.items()}
        return cls(folder, groups, runs, workers, note, campaign.recipes, campaign.sources)

    def code(self, run: RunRecord) -> Path:
        """The frozen folder from which the run's last attempt imported the user's modules."""
        recipe = self.recipes[run.attempts[-1].recipe if run.attempts else run.recipe]
        return self.folder.code(recipe.code) / os.path.relpath(recipe.cwd, recipe.root or recipe.cwd)

    def changed_files(self, one: str, other: str) -> list[str]:
        """The files that differ between two versions of the code, documents aside."""
        first, second = (versions.source(self.folder, self.sources, each) for each in (one, other))
        return versions.differing(first, second, versions.unpack(first, None))

    @property
    def name(self) -> str:
        return self.folder.name

    def dir(self, run: RunRecord) -> Path:
        """The folder that the task knew as `run.dir`."""
        return self.folder.run_dir(run.id)

    def history(self, run: RunRecord) -> list[dict[str, float]]:
        """What the run gave to `run.log`, or the curves in the source that `metrics` names."""
        group = self.groups.get(run.group)
        try:
            return scores.history(self.folder, run.attempts, group.metrics if group else None)
        except ValueError:  # the run was killed while it wrote the file
            return []

    def log_tail(self, attempt: Attempt, lines: int = 12) -> str:
        return "\n".join(tail(self.folder.log(attempt.run, attempt.number)).splitlines()[-lines:])


def _as_grid(group: Group, runs: list[RunRecord]) -> Group:
    """A search, as the sample of a grid that its trials so far amount to."""
    if not group.search:
        return group
    tried = {
        name: {repr(run.params[name]): run.params[name] for run in runs} for name in group.search["space"]
    }
    grid = group.grid | {name: list(values.values()) for name, values in tried.items()}
    return dataclasses.replace(group, grid=grid, sample=len({place(run, grid) for run in runs}))

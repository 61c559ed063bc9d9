"""Starting stored runs again with today's code, for `retry` and `redo`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence

from campaign.errors import InputError
from campaign.manifest.expand import Cells
from campaign.manifest.request import Prepared
from campaign.scheduling import planning
from campaign.state.campaign import Campaign
from campaign.state.moving import Move
from campaign.state.orders import Order, Plan
from campaign.state.records import Request, RunRecord
from campaign.state.store import Reader

# The keys that change how a run executes and not which run it is.
HOW_NOT_WHAT = re.compile(
    r"(groups\.[^=]+\.)?(resources(\.\w+)?|project(\.\w+)?|retries|interruptions|resumes|timeout|stop_signal|site)="
)


class Restart:
    """The manifest of the last submit, read again as it is now."""

    def __init__(self, store: Reader, sets: Sequence[str], site: str | None, local: bool) -> None:
        self.campaign, self.folder = store.campaign, store.folder
        last = self.campaign.facts.request
        if not last:
            raise InputError(
                f"{self.folder.path} was not made from a manifest. Repeat the command that made it."
            )
        if changing := [each for each in sets if not HOW_NOT_WHAT.match(each)]:
            raise InputError(f"--set {changing[0]} would make other runs. Give it to `campaign submit`.")
        self.move = Move.of(self.folder, last.cwd, last.home)
        # Stored without --local, or a later retry would train on the login node.
        self.request = Request(
            self.move.apply(last.manifest),
            self.move.apply(last.cwd),
            [*last.sets, *sets],
            site or self.move.apply(last.site),
            last.local and not site,
            last.source,
            str(self.folder.path.resolve()),
        )
        self.local = local or self.request.local
        self._params: dict[str, RunRecord] = {}

    def prepare(self, runs: list[RunRecord]) -> Prepared:
        """Check and freeze what these runs need."""
        prepared = self.prepared = Prepared(dataclasses.replace(self.request, local=self.local))
        prepared.folder = self.folder
        groups = {run.group: self._cells(run) for run in {run.group: run for run in runs}.values()}
        for run in runs:
            cells = groups[run.group]
            moved = {key: self.move.apply(run.params[key]) for key in cells.inputs if key in run.params}
            # Today's code would give a newer parameter its default, which need not be what this run had.
            self._params[run.id] = dataclasses.replace(
                run, params=cells.defaults | run.params | moved, assumed=[]
            )
        for run in {repr((run.group, run.params)): run for run in self._params.values()}.values():
            cells = groups[run.group]
            undecided = (cells.spec.search or cells.spec.best_of) and run.chosen is None
            if (cells.task.declared or cells.spec.inputs) and not undecided:
                cells.resolve(run.params)
        prepared.freeze((cells, self.campaign.groups[name].metric) for name, cells in groups.items())
        return prepared

    def _cells(self, run: RunRecord) -> Cells:
        prepared, old = self.prepared, self.campaign.recipes[run.recipe]
        group, spec = self.campaign.groups[run.group], prepared.manifest.groups.get(run.group)
        if spec is None or (spec.task or spec.command) != (group.task or group.command or old.command):
            raise InputError(
                f"{self.request.manifest} has changed the task of '{run.group}', so it makes other runs. "
                "Submit it."
            )
        cells = Cells(prepared.document, prepared.manifest, run.group, prepared.tasks[run.group])
        cells.inputs.update(old.inputs)
        return cells

    def order(self, campaign: Campaign, runs: list[RunRecord]) -> Order:
        """Start some of the runs that were prepared."""
        order = planning.start(campaign, runs, self.prepared.recipe)
        order.facts["request"] = self.request
        new = {run.id: self._params[run.id] for run in runs}
        if any(run.assumed or new[run.id].params != run.params for run in runs):
            order.plan = Plan(campaign.groups, [new.get(run.id, run) for run in campaign.current()])
        return self.prepared.complete(order, campaign)

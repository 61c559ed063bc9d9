"""Submitting and reading campaigns, for Python and for the commands alike.

Libraries load inside the functions, so that each command pays only for what it uses.
"""

from __future__ import annotations

import json
import os
import shutil
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from campaign import units
from campaign.errors import InputError
from campaign.slurm import client
from campaign.state import folder as folders
from campaign.state import selection
from campaign.state.folder import Folder
from campaign.state.records import Request, RunRecord, State
from campaign.state.store import Reader, Writer

if TYPE_CHECKING:
    import pandas as pd

    from campaign.scheduling.reconcile import View
    from campaign.state.results import Results

Name = str | os.PathLike[str] | None  # a campaign's name or folder; None is the one submitted last


@dataclass
class Submitted:
    """What a submit has ordered. `campaign.load` takes it in place of a name."""

    path: Path  # of the campaign's folder
    runs: list[RunRecord]
    succeeded: bool | None = None  # whether all of them did; None if nobody waited

    def __fspath__(self) -> str:
        return str(self.path)


def submit(
    manifest: str | os.PathLike[str] | Mapping[str, Any],
    local: bool = False,
    wait: bool = False,
    *,
    site: str | None = None,
    sets: Sequence[str] = (),
    only: Sequence[str] = (),
    workers: int | None = None,
    keep: bool = False,
    redo: bool = False,
    replace: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
) -> Submitted:
    """Check a manifest, given as a path or a dict, and queue its runs. The rest are the command's options.

    With `quiet`, a dry run prints nothing and asks Slurm for no limits.
    """
    if keep and redo:
        raise InputError("Use --keep or --redo, not both.")
    request = Request("<dict>", os.getcwd(), list(sets), site, local)
    if isinstance(manifest, Mapping):
        request.source = json.dumps(manifest, indent=1, default=_plain)
    else:
        request.manifest = os.fspath(manifest)
    has_slurm = not local and not (dry_run and quiet) and bool(shutil.which("sbatch"))
    from campaign.slurm import limits

    limits.tables.cache_clear()
    asking = threading.Thread(target=limits.try_tables if has_slurm else None, daemon=True)
    asking.start()  # Slurm answers while we load the libraries and read the manifest

    from campaign.manifest import earlier
    from campaign.manifest.request import Prepared
    from campaign.scheduling import ordering
    from campaign.scheduling.submitting import Submission
    from campaign.slurm.script import check_folder
    from campaign.state.ledger import writing

    prepared = Prepared(request)
    plan, folder = prepared.plan, prepared.folder
    request.home = str(folder.path.resolve())
    if not local and not dry_run:
        client.require()
        check_folder(folders.home())
    prepared.freeze((plan.cells[name], group.metric) for name, group in plan.groups.items())
    asking.join()
    if has_slurm:
        prepared.tables = limits.try_tables() if dry_run else limits.tables()
    submission = Submission(prepared, only, workers, keep, redo, replace)
    if dry_run:
        from campaign.terminal.preview import preview

        reader, view = observe(folder, save=False)
        earlier.adopt(reader.campaign, plan)
        proposal = submission.propose(reader, view)
        reader.order(proposal.order)
        runs = submission.runs(reader.campaign)
        if not quiet:
            preview(reader, prepared, runs, proposal.notes)
        return Submitted(folder.path, runs)
    if not folder.order(1).exists():
        selection.select(plan.runs, only)  # a mistake in it should leave no folder behind
    folder.make()
    with writing(folder) as store:
        earlier.adopt(store.campaign, plan)
        try:
            ordering.start(store, lambda view: submission.propose(store, view), local)
        finally:
            if store.last_order:
                folders.note_as_last(folder)
        return finish(store, submission.runs(store.campaign), local, wait)


def restart(
    name: Name,
    *,
    redo: bool,
    only: Sequence[str] = (),
    sets: Sequence[str] = (),
    site: str | None = None,
    local: bool = False,
    wait: bool = False,
    assume_gone: bool = False,
) -> Submitted:
    """Start runs again with today's code: the failed and cancelled ones, or with `redo` all, from scratch."""
    from campaign.scheduling import decisions, ordering, planning
    from campaign.scheduling.restarting import Restart
    from campaign.slurm import limits
    from campaign.state.ledger import writing

    with writing(folders.find(name)) as store:
        campaign, again = store.campaign, Restart(store, sets, site, local)
        view = ordering.steady_view(store, assume_gone)
        chosen = selection.select(campaign.current(), only)
        ids = campaign.with_users(run.id for run in chosen)
        chosen = [run for run in campaign.current() if run.id in ids]

        def targets(view: View) -> list[RunRecord]:
            served = decisions.served(campaign, view)
            return [
                run for run in chosen if redo or planning.deserves_retry(campaign, run, served, bool(only))
            ]

        if not targets(view) and not campaign.tally(State.PENDING):
            diverged = sum(run.state is State.FAILED for run in chosen)
            hint = f" To repeat {units.count(diverged, 'diverged run')}, add --only state=failed."
            print(f"Nothing to retry.{hint if diverged else ''}")
            return finish(store, chosen, False, wait)
        prepared = again.prepare([run for run in chosen if redo or run.state is not State.SUCCEEDED])
        if not again.local:
            client.require()
            prepared.tables = limits.tables()
        prepared.save_code()

        def propose(view: View) -> planning.Proposal:
            runs = targets(view)
            order = again.order(campaign, runs)
            order.redo = [run.id for run in runs] if redo else []
            how = (
                "from scratch. What they have written is kept beside their folders"
                if redo
                else "from their checkpoints"
            )
            said = f"{campaign.name}: starting {units.count(len(runs), 'run')} again, {how}."
            return planning.Proposal(order, [said, *prepared.notes])

        ordering.start(store, propose, again.local)
        return finish(store, chosen, again.local, wait)


def _plain(value: Any) -> object:
    """The paths, ranges and NumPy values that a notebook puts into a manifest."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else list(value)


def finish(store: Writer, runs: list[RunRecord], local: bool, wait: bool) -> Submitted:
    """If asked, or if the runs are to execute here, wait for them and show how they ended."""
    if not (wait or local):
        return Submitted(store.folder.path, runs)
    from campaign.terminal import notices, polling, screen

    screen.show(store, polling.wait(store, runs, local))
    succeeded = all(run.state is State.SUCCEEDED for run in runs)
    return Submitted(store.folder.path, runs, succeeded and not notices.unreported(store.campaign, runs))


def observe(folder: Folder, save: bool = True) -> tuple[Reader, View]:
    """A campaign as its files have it, checked against Slurm unless all has ended."""
    from campaign.scheduling.reconcile import View, reconcile
    from campaign.state.ledger import replay

    store = replay(folder, save)
    going = store.campaign.has_work() or store.campaign.open_attempts()
    return store, reconcile(store) if going else View()


def read(name: Name = None, only: Sequence[str] = ()) -> Results:
    """A campaign's runs and attempts as records, up to date. `only` takes KEY=VALUE terms."""
    from campaign.state.results import Results

    store, _ = observe(folders.find(name))
    return Results.of(store.folder, store.campaign, selection.select(store.campaign.current(), only))


def load(name: Name = None) -> pd.DataFrame:
    """A row for each run, with its parameters and metrics: the table of `runs.csv`, up to date."""
    from campaign.report.tables import runs_table

    return runs_table(read(name))

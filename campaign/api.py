"""Submitting and reading campaigns, for Python and for the commands alike.

Libraries load inside the functions, so that each command pays only for what it uses.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from campaign import files
from campaign.slurm import client, limits
from campaign.state import folder as folders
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
    dry_run: bool = False,
    quiet: bool = False,
) -> Submitted:
    """Check a manifest, given as a path or a dict, and queue its runs. The rest are the command's options.

    With `quiet`, a dry run prints nothing and asks Slurm for no limits.
    """
    has_slurm = not local and not (dry_run and quiet) and bool(shutil.which("sbatch"))
    limits.tables.cache_clear()
    asking = threading.Thread(target=_ask_for_limits if has_slurm else None, daemon=True)
    asking.start()  # Slurm answers while we load the libraries and read the manifest

    from campaign.manifest.request import Prepared
    from campaign.scheduling import decisions, ordering, planning
    from campaign.slurm.script import check_folder
    from campaign.state import selection

    request = Request("manifest", os.getcwd(), list(sets), site, local)
    if isinstance(manifest, Mapping):
        request.manifest, request.source = "<dict>", json.dumps(manifest, indent=1, default=_plain)
    else:
        request.manifest = os.fspath(manifest)
    prepared = Prepared(request)
    plan = prepared.plan
    selected = {run.id for run in selection.select(plan.runs, only)}
    if not local and not dry_run:
        client.require()
        check_folder(folders.home())
    prepared.freeze()
    asking.join()
    tables = (_ask_for_limits() if dry_run else limits.tables()) if has_slurm else None
    pools = {name: prepared.pool(name, tables) for name in plan.groups}
    recipes = {
        name: prepared.recipe(name, pools[name], sorted(plan.inputs[name]), plan.groups[name].metric)
        for name in pools
    }
    folder = Folder(folders.home() / prepared.manifest.name)

    def propose(store: Reader, view: View) -> planning.Proposal:
        served = decisions.served(store.campaign, view)
        proposal = planning.submit(store.campaign, plan, selected, recipes, pools.values(), served)
        proposal.order.facts |= {"note": prepared.manifest.note, "request": request, "workers": workers}
        proposal.notes += prepared.notes
        return proposal

    if dry_run:
        from campaign.terminal.preview import preview

        reader, view = observe(folder, save=False)
        proposal = propose(reader, view)
        reader.order(proposal.order)
        runs = [run for run in reader.campaign.current() if run.id in selected]
        if not quiet:
            preview(reader, runs, proposal.notes, tables)
        return Submitted(folder.path, runs)
    folder.make()
    prepared.save_code(folder)
    with files.replacing(folders.home() / ".last") as last:
        last.write_text(folder.name, encoding="utf-8")
    with writing(folder) as store:
        ordering.start(store, lambda view: propose(store, view), local)
        return finish(store, [run for run in store.campaign.current() if run.id in selected], local, wait)


def _ask_for_limits() -> limits.Tables | None:
    with contextlib.suppress(client.SlurmError):  # it is asked again, where an error can be shown
        return limits.tables()
    return None


def _plain(value: Any) -> object:
    """The paths, ranges and NumPy values that a notebook puts into a manifest."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else list(value)


def finish(store: Writer, runs: list[RunRecord], local: bool, wait: bool) -> Submitted:
    """If asked, or if the runs are to execute here, wait for them and show how they ended."""
    if not (wait or local):
        return Submitted(store.folder.path, runs)
    from campaign.terminal import polling, screen

    screen.show(store, polling.wait(store, runs, local))
    return Submitted(store.folder.path, runs, all(run.state is State.SUCCEEDED for run in runs))


@contextlib.contextmanager
def writing(folder: Folder) -> Iterator[Writer]:
    """A campaign to change. Its ledger is brought up to date afterwards."""
    from campaign.state.ledger import Ledger

    store = Writer(folder)
    ledger = Ledger(store)
    try:
        yield store
    finally:
        store.refresh()
        ledger.save()


def replay(folder: Folder, save: bool = True) -> Reader:
    """A campaign as its files have it. Nothing is written but the ledger, and that only where we may."""
    from campaign.state.ledger import Ledger

    store = Reader(folder)
    ledger = Ledger(store)
    if save:
        ledger.save()
    return store


def observe(folder: Folder, save: bool = True) -> tuple[Reader, View]:
    """The same, checked against Slurm unless all has ended."""
    from campaign.scheduling.reconcile import View, reconcile

    store = replay(folder, save)
    going = store.campaign.has_work() or store.campaign.open_attempts()
    return store, reconcile(store) if going else View()


def read(name: Name = None) -> Results:
    """A campaign's runs and attempts as records, up to date."""
    from campaign.state.results import Results

    store, _ = observe(folders.find(name))
    return Results.of(store.folder, store.campaign)


def load(name: Name = None) -> pd.DataFrame:
    """A row for each run, with its parameters and metrics: the table of `runs.csv`, up to date."""
    from campaign.report.tables import runs_table

    return runs_table(read(name))

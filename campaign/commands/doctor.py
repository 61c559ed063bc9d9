from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path

import click

from campaign import files, units
from campaign.commands import options
from campaign.errors import CampaignError, InputError
from campaign.manifest import snapshot, tasks
from campaign.scheduling import ordering, planning, queue, sizing
from campaign.slurm import client, limits, resources, site
from campaign.slurm.client import SlurmError
from campaign.slurm.script import check_folder
from campaign.state.folder import Folder, campaigns, find, home
from campaign.state.records import Group, Pool, Recipe, RunRecord, State
from campaign.state.store import Reader, Writer
from campaign.terminal import polling

OK, NOTE, BAD = "ok", "note", "FAIL"
LITTLE_SPACE = 2 << 30
PROBE = "campaign.worker.probe:probe"
Findings = Iterator[tuple[str, str]]


def _state_folder() -> Findings:
    root = home()
    existing = next(path for path in (root, *root.parents) if path.exists())
    remedy = "Set CAMPAIGN_DIR to a folder that every node can write, such as your scratch space."
    try:
        check_folder(root)
        with tempfile.TemporaryDirectory(dir=existing, prefix=".") as trial:
            files.create(Path(trial, "claim"), "")
            Path(trial, "link").symlink_to("claim")
    except (OSError, CampaignError) as error:
        yield BAD, f"{root} cannot hold campaigns: {error}. {remedy}"
        return
    free = shutil.disk_usage(existing).free
    yield OK, f"{root} is writable, takes links, and its file system has {free / 2**30:.0f} GB free"
    if free < LITTLE_SPACE:
        yield NOTE, f"that is little room for checkpoints. {remedy}"
    if root.parts[1:2] == ("tmp",):
        yield NOTE, f"/tmp is usually each node's own. {remedy}"


def _cluster(pool: Pool) -> Findings:
    if missing := [name for name in ("sbatch", "squeue", "scancel", "scontrol") if not shutil.which(name)]:
        remedy = "Go to the cluster's login node, or submit with --local."
        yield BAD, f"{', '.join(missing)} not on the PATH.\n{remedy}"
        return
    try:
        tables, rows = limits.tables(), client.queue(client.me())
    except SlurmError as error:
        yield BAD, f"Slurm does not answer: {error}\nTry again later, or ask the administrators."
        return
    config = tables.config
    yield OK, f"Slurm {config.get('SLURM_VERSION')} answers, on cluster {config.get('ClusterName')}"
    try:
        client.history(["1"], "")
        yield OK, "accounting works"
    except SlurmError as error:
        remedy = "Campaigns still finish. State any cap with: #CAMPAIGN --max-jobs=N"
        yield NOTE, f"no accounting: {error}\n{remedy}"
    known = limits.of(pool)
    stated = {
        "queued job": min(known.submitted, key=lambda cap: cap.value, default=None),
        "running job": known.running,
        "GPU": known.gpus,
    }
    for noun, limit in stated.items():
        if limit:
            yield OK, f"{limit.source} allows {units.count(limit.value, noun)}"
    if known.never:
        yield BAD, f"the job would never start: {known.never}"
    if known.wall:
        yield OK, f"{known.wall.source} allows {units.clock(known.wall.value)} a job"
    if (room := sizing.room(known, rows.values(), set())) and room.free <= sizing.RESERVED:
        free = units.count(room.free, "queue slot")
        yield NOTE, f"{free} free: {room.why}.\nA campaign needs 3 to carry on."
    pool.options, cut = limits.fit_time(pool.options, known)
    if cut:
        yield NOTE, f"{cut} Lower --time in the site."
    try:
        client.test_only(queue.script(Reader(Folder(home() / "doctor")), pool, pool.options).text)
        yield OK, f"sbatch accepts the header of {pool.site}"
    except CampaignError as error:
        partitions = ", ".join(each["PartitionName"] for each in tables.partitions)
        accounts = ", ".join(sorted({each["Account"] for each in tables.associations})) or "unknown"
        remedy = f"Edit its #SBATCH lines. Partitions: {partitions}. Your accounts: {accounts}."
        yield BAD, f"sbatch refuses the header of {pool.site}: {error}\n{remedy}"


def _trials() -> Iterator[str]:
    """The trial that an installed trainer offers, as "module:function"."""
    for entry in entry_points(group="campaign.trials"):
        with contextlib.suppress(InputError):
            tasks.require_extras(entry)
            yield f"{entry.module}:{entry.attr}"


def _probe(pool: Pool) -> tuple[Folder, RunRecord]:
    """Run a campaign of one short run on the site."""
    folder = Folder(home() / ".doctor" / time.strftime("doctor-%Y%m%d-%H%M%S"))
    folder.make()
    code = snapshot.Snapshot.of(None, ["campaign"])
    code.save(folder)
    pool = dataclasses.replace(pool, runtime=code.version)
    pool.options = resources.request(pool.options, time="10", nodes=1)
    pool.options = limits.fit_time(pool.options, limits.of(pool))[0]
    recipe = Recipe("", PROBE, None, os.getcwd(), code.version, pool.key, retries=0, interruptions=2)
    store, run = Writer(folder), RunRecord("probe", "doctor", 0, {"trial": next(_trials(), None)})
    order = planning.alone(store.campaign, run, Group("doctor", "", {}), recipe, pool)
    ordering.start(store, lambda _: planning.Proposal(order, []), local=False)
    run = store.campaign.runs[run.id]
    polling.wait(store, [run], local=False)
    return folder, run


def _job(pool: Pool) -> Findings:
    folder, run = _probe(pool)
    logs = [folder.log(run.id, each.number) for each in run.attempts] or sorted(folder.slurm.glob("*.log"))
    if run.state is not State.SUCCEEDED:
        remedy = f"Check the set-up lines, and that the nodes see {sys.executable}."
        said = files.tail(logs[-1], 1000) if logs else "It left no log: can the nodes see this folder?"
        yield BAD, f"the job failed. {remedy}\n{said.strip()}"
        return
    log = files.tail(logs[-1])
    seen = "; ".join(log[log.rfind("Python ") :].strip().splitlines()[-3:])
    yield OK, f"a run finished on {run.attempts[-1].node}: {seen}"
    if run.metrics["cuda"]:
        yield OK, "CUDA multiplies matrices there"
    elif resources.gpu_count(pool.options):
        what = "a CUDA build of torch that suits the node's driver" if run.metrics["torch"] else "torch"
        remedy = f"Install {what}; a container needs --nv."
        yield BAD, f"the site asks for a GPU, but torch cannot use one there. {remedy}"
        return
    trial = "the trial of a small network"
    if way := run.texts.get("way"):
        yield OK, f"{trial} there, with a process for each way of training:\n{way}"
    elif failure := run.texts.get("failure"):
        yield NOTE, f"{trial} failed, so the shipped trainer may not work there: {failure}"


@click.command("doctor")
@options.site
@click.option("--job", is_flag=True, help="Also send a short job that tries Python, CUDA and training.")
def command(site: str | None, job: bool) -> None:
    """Check a site, and say how to fix each finding.

    Without --site, it checks the site of the last campaign, or else the plain one.

    \b
    Example:
      campaign doctor --site uct-l40s-student --job
    """
    pool = _pool(site)
    healthy = _show(_state_folder()) & _show(_cluster(pool))
    sys.exit(0 if healthy and (not job or _show(_job(pool))) else 1)


def _show(findings: Findings) -> bool:
    levels = []
    for level, text in findings:
        click.echo(f"{level:5} {text}".replace("\n", "\n      "))
        levels.append(level)
    return BAD not in levels


def _pool(name: str | None) -> Pool:
    if name is None and campaigns():
        store = Reader(find(None))
        store.read_orders()
        if used := [pool for pool in store.campaign.pools.values() if pool.site]:
            return used[-1]
    chosen = site.load(name or "slurm", Path.cwd())
    _show((NOTE, note) for note in chosen.notes)
    setup = chosen.setup_in(Path.cwd())
    return Pool("doctor", chosen.name, chosen.options, setup, chosen.settings, 1, 1, sys.executable, "")

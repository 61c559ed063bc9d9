"""Keeping the right jobs in the queue. Commands, workers and the follow-up job all do it the same way."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from campaign import files, site, sizing
from campaign.folder import Folder
from campaign.index import Index
from campaign.records import Job, Pool, State
from campaign.settle import View, cancelled_by_user, look
from campaign.slurm import client, limits
from campaign.slurm.client import Row, SlurmError

if TYPE_CHECKING:
    from campaign.slurm.send import Script

TURN_SECONDS = 30
BARREN_ROUNDS = 3  # workers are sent this often without one attempt coming of it
BARREN = "workers keep ending before they start a run"
OVER_A_CAP = re.compile(r"Submit\w*Limit|job submit limit|Invalid job array specification")
FOLLOW_UP_KEEPS = ("account", "partition", "qos", "reservation", "constraint", "exclude", "comment", "wckey")
FOLLOW_UP_TIME = "00:10:00"


@contextlib.contextmanager
def turn(folder: Folder) -> Iterator[None]:
    """Wait for others to finish changing the queue, but not for long.

    This only keeps two processes from both sending the same workers. Claims keep runs safe without it.
    """
    since, waited_for = time.monotonic(), -1
    while True:
        names = set(os.listdir(folder.turns))
        last = max((int(name) for name in names if name.isdigit()), default=0)
        if last != waited_for:
            since, waited_for = time.monotonic(), last
        free = (
            not last
            or f"{last}.done" in names
            or time.monotonic() - since > TURN_SECONDS
            or _abandoned(folder, last)
        )
        if free and files.create(
            folder.turns / str(last + 1), json.dumps([os.uname().nodename, os.getpid()])
        ):
            break
        time.sleep(0.02 if time.monotonic() - since < 2 else 0.5)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            (folder.turns / f"{last + 1}.done").write_bytes(b"")
            for name in names:  # older turns; the numbers only rise, so none is taken twice
                if name.partition(".")[0].isdigit() and int(name.partition(".")[0]) < last - 10:
                    (folder.turns / name).unlink(missing_ok=True)


def _abandoned(folder: Folder, number: int) -> bool:
    path = folder.turns / str(number)
    try:
        host, pid = json.loads(path.read_bytes())
        if host == os.uname().nodename:
            os.kill(pid, 0)
        return time.time() - path.stat().st_mtime > 10 * TURN_SECONDS
    except (OSError, ValueError):
        return True


def pool_limits(pool: Pool) -> limits.Limits:
    return limits.derive(limits.tables(), pool.options, pool.settings)


def worker_command(folder: Folder, pool: Pool, role: str) -> list[str]:
    return [
        pool.python,
        str(folder.code(pool.runtime) / "campaign/worker/start.py"),
        role,
        str(folder.path),
        pool.key,
    ]


def script(index: Index, pool: Pool, options: dict[str, str], role: str = "worker") -> Script:
    from campaign.slurm.send import Script

    header = options | {"job-name": index.job_name(pool.key if role == "worker" else "")}
    if nodes := excluded(index, pool):
        header["exclude"] = nodes
    command = worker_command(index.folder, pool, role)
    return Script(index.folder.slurm, header, pool.setup, command, pool.settings.get("shell", "/bin/bash"))


def excluded(index: Index, pool: Pool) -> str:
    return ",".join(filter(None, [pool.options.get("exclude"), *index.facts.excluded]))


@dataclass
class Array:
    pool: Pool
    workers: int
    why: str
    sent: list[str] = field(default_factory=list)

    @property
    def options(self) -> dict[str, str]:
        return self.pool.options | {"array": f"0-{self.workers - 1}"}


@dataclass
class Decision:
    arrays: list[Array] = field(default_factory=list)
    blocked: str = ""  # why some runs are left with no worker at all


def serving(index: Index, row: Row) -> bool:
    """Whether a live job will still take runs, now or when it starts."""
    lives = [each for each in index.workers.values() if each.job == row.id and each.restarts == row.restarts]
    if row.state == "COMPLETING":
        return row.restarts > 0 and not lives  # it is being requeued
    return row.state == "PENDING" or not any(worker.reason for worker in lives)


def decide(index: Index, view: View, known: dict[str, limits.Limits]) -> Decision:
    """The arrays that are missing."""
    pending, running = index.tally(State.PENDING), index.tally(State.RUNNING)
    have = {key: sum(serving(index, row) for row in view.own.get(key, [])) for key in index.pools}
    attempts = sum(len(run.attempts) for run in index.runs.values())
    decision, sizes, rooms = Decision(), {}, []
    for key in pending.keys() & known.keys():
        pool = index.pools[key]
        slots = pool.per_gpu * pool.per_process
        size = sizing.useful(
            pending[key] + running[key], slots, pool.options, known[key], index.facts.workers
        )
        sent = [job for job in index.jobs.values() if job.pool == key and job.order >= index.facts.asked]
        if len({job.sent for job in sent if job.seen == attempts}) >= BARREN_ROUNDS:
            decision.blocked = "" if have[key] else BARREN
            continue
        if cancelled := len(
            cancelled_by_user(index, key)
        ):  # a worker that the user cancelled is not replaced
            size = sizing.Size(1 if len(sent) > cancelled else 0, "the others were cancelled")
        sizes[key] = size
        if room := sizing.room(known[key], (view.rows or {}).values(), {row.id for row in view.own_rows()}):
            rooms.append(room)
    wanted = {key: sizes[key].workers for key in index.pools if key in sizes}
    free = sum(wanted.values())
    if room := min(rooms, key=lambda each: each.free, default=None):
        for_follow_up = room.free > 1 and not any(row.state == "PENDING" for row in view.own.get("", []))
        free = min(free, room.free - for_follow_up, room.workers - sum(have.values()))
    for key, number in sizing.share(wanted, have, free).items():
        why = room.why if room and have[key] + number < wanted[key] else sizes[key].why
        if number:
            decision.arrays.append(Array(index.pools[key], number, why))
        elif not any(have.values()) and not free and wanted[key]:
            decision.blocked = f"there is no room in the queue: {why}"
    return decision


def plan(index: Index, view: View) -> Decision:
    pools = [index.pools[key] for key in index.tally(State.PENDING)]
    return decide(index, view, {pool.key: pool_limits(pool) for pool in pools if pool.site})


def _send(index: Index, view: View, pool: str, job: Script, size: int | None) -> list[str]:
    """Queue a script, note its jobs and return their ids."""
    known = {row.id for row in view.own_rows()}
    try:
        id = job.send()
        ids = [id] if size is None else [f"{id}_{task}" for task in range(size)]
    except SlurmError as error:
        # sbatch can time out although the job was queued.
        ids = (
            []
            if OVER_A_CAP.search(str(error))
            else [row.id for row in look(index).own.get(pool, []) if row.id not in known]
        )
        if not ids:
            raise
    attempts, now = sum(len(run.attempts) for run in index.runs.values()), time.time()
    index.record(*(Job(id, pool, now, attempts, order=index.facts.orders) for id in ids))
    view.own.setdefault(pool, []).extend(Row(id, "PENDING") for id in ids)
    return ids


def send(index: Index, view: View, array: Array) -> list[str]:
    """Queue an array, in pieces if it is over MaxArraySize, and smaller if Slurm has a cap that it hides."""
    most = pool_limits(array.pool).array
    ids: list[str] = []
    piece = max(1, most)
    while len(ids) < array.workers:
        part = dataclasses.replace(array, workers=min(piece, array.workers - len(ids)))
        options = part.options if most else array.pool.options
        try:
            ids += _send(
                index,
                view,
                array.pool.key,
                script(index, array.pool, options),
                part.workers if most else None,
            )
        except SlurmError as error:
            if ids:
                break
            if part.workers == 1 or not OVER_A_CAP.search(str(error)):
                raise
            piece = part.workers // 2
            array = dataclasses.replace(array, workers=piece)
    return ids


def follow_up(index: Index, view: View) -> str:
    """See that one small job waits for all workers, in case the last of them dies. Returns its id if new."""
    workers = [(index.pools[pool], row) for pool, rows in view.own.items() if pool for row in rows]
    waiting = any(row.state == "PENDING" for row in view.own.get("", []))
    if (
        waiting
        or not workers
        or cancelled_by_user(index, "")
        or not (index.tally(State.PENDING) or index.tally(State.RUNNING))
    ):
        return ""
    pool = workers[-1][0]
    after = {"dependency": "afterany:" + ":".join(sorted({row.id.partition("_")[0] for _, row in workers}))}
    small = {key: value for key, value in pool.options.items() if key in FOLLOW_UP_KEEPS} | {
        "time": FOLLOW_UP_TIME
    }
    usual = site.request(pool.options, gpus=min(1, site.gpu_count(pool.options)), time=FOLLOW_UP_TIME)
    known = pool_limits(pool)
    requests = [*[small] * (not known.needs_gpu), usual, pool.options]
    for options in requests:
        try:
            return _send(
                index,
                view,
                "",
                script(index, pool, sizing.fit_time(options, known)[0] | after, "follow-up"),
                None,
            )[0]
        except SlurmError as error:
            if options is requests[-1] or OVER_A_CAP.search(str(error)):
                raise
    return ""


def dismiss(index: Index, rows: list[Row], pending_only: bool) -> None:
    """Cancel jobs of ours, saying so first, so that it is not taken for the user's scancel."""
    if rows:
        jobs = [index.jobs[row.id] for row in rows if row.id in index.jobs]
        index.record(*(dataclasses.replace(job, ended=time.time(), state="DISMISSED") for job in jobs))
        client.cancel([row.id for row in rows], pending_only)


def dismiss_idle(index: Index, view: View) -> None:
    """Cancel the waiting jobs that would find nothing to do."""
    pending = index.tally(State.PENDING)
    needed = {*pending, *[""] * bool(pending or index.tally(State.RUNNING))}
    idle = [
        row for pool, rows in view.own.items() if pool not in needed for row in rows if row.state == "PENDING"
    ]
    dismiss(index, idle, pending_only=True)
    view.own = {pool: [row for row in rows if row not in idle] for pool, rows in view.own.items()}


def tend(index: Index, view: View) -> Decision:
    """Send what is missing and withdraw what is not needed. Call it during a turn, with a fresh view."""
    if view.rows is None:
        if view.warning:
            raise SlurmError(view.warning)
        return Decision()
    dismiss_idle(index, view)
    decision = plan(index, view)
    try:
        for array in decision.arrays:
            array.sent = send(index, view, array)
    finally:
        with contextlib.suppress(SlurmError):  # the workers will try again
            follow_up(index, view)
    return decision

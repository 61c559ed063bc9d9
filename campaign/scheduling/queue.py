"""Keeping the right jobs in the queue. Commands, workers and the follow-up job all do it the same way."""

from __future__ import annotations

import dataclasses
import os
import re
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from campaign.scheduling import sizing
from campaign.scheduling.reconcile import View, cancelled_by_user, look
from campaign.slurm import client, limits, site
from campaign.slurm.client import Row, SlurmError
from campaign.state.folder import Folder
from campaign.state.index import Index
from campaign.state.records import Job, Pool, State

if TYPE_CHECKING:
    from campaign.slurm.script import Script

BARREN_ROUNDS = 3  # workers are sent this often without one attempt coming of it
BARREN = "workers keep ending before they start a run"
OVER_A_CAP = re.compile(r"Submit\w*Limit|job submit limit|Invalid job array specification")
NO_ANSWER = re.compile(r"timed out|Unable to contact|temporarily|Transport endpoint|Zero Bytes|no answer")
FOLLOW_UP_KEEPS = ("account", "partition", "qos", "reservation", "constraint", "exclude", "comment", "wckey")
FOLLOW_UP_TIME = "00:10:00"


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
    from campaign.slurm.script import Script

    header = options | {"job-name": index.job_name(pool.key if role == "worker" else "")}
    if nodes := excluded(index, pool):
        header["exclude"] = nodes
    command = worker_command(index.folder, pool, role)
    # The follow-up inherits a working environment, and set-up lines may fail in a job with no GPU.
    setup = pool.setup if role == "worker" else []
    return Script(index.folder.slurm, header, setup, command, pool.settings.get("shell", "/bin/bash"))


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
    refused: dict[str, str] = field(default_factory=dict)  # Slurm's words, by pool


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
    attempts = index.attempt_count()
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


def _note(index: Index, ids: list[str], pool: str, **end: Any) -> None:
    attempts, now = index.attempt_count(), time.time()
    index.record(*(Job(id, pool, now, attempts, order=index.facts.orders, **end) for id in ids))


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
    _note(index, ids, pool)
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


def follow_up(index: Index, view: View) -> None:
    """See that one small job waits for all workers, in case the last of them dies."""
    workers = [(index.pools[pool], row) for pool, rows in view.own.items() if pool for row in rows]
    waiting = any(row.state == "PENDING" for row in view.own.get("", []))
    if waiting or not workers or not index.has_work() or cancelled_by_user(index, ""):
        return
    pool = workers[-1][0]
    known = pool_limits(pool)
    after = "afterany:" + ":".join(sorted({row.id.partition("_")[0] for _, row in workers}))
    whole = {key: value for key, value in pool.options.items() if key != "export"}
    small = {key: value for key, value in whole.items() if key in FOLLOW_UP_KEEPS}
    requests = [] if known.needs_gpu else [site.request(small, time=FOLLOW_UP_TIME)]
    requests += [site.request(whole, gpus=min(1, site.gpu_count(whole)), time=FOLLOW_UP_TIME), whole]
    for options in requests:  # the smallest that the site accepts
        job = script(index, pool, sizing.fit_time(options, known)[0] | {"dependency": after}, "follow-up")
        try:
            _send(index, view, "", job, None)
            return
        except SlurmError as error:
            if is_passing(error):
                return  # the workers will try again


def is_passing(error: SlurmError) -> bool:
    """Whether Slurm might accept the same job later."""
    return bool(OVER_A_CAP.search(str(error)) or NO_ANSWER.search(str(error)))


def dismiss(index: Index, rows: list[Row], pending_only: bool) -> None:
    """Cancel jobs of ours, saying so first, so that it is not taken for the user's scancel."""
    if rows:
        jobs = [index.jobs[row.id] for row in rows if row.id in index.jobs]
        index.record(*(dataclasses.replace(job, ended=time.time(), state="DISMISSED") for job in jobs))
        client.cancel([row.id for row in rows], pending_only)


def dismiss_idle(index: Index, view: View) -> None:
    """Cancel the waiting jobs that would find nothing to do."""
    needed = set(index.tally(State.PENDING))
    if index.has_work():
        needed.add("")  # the follow-up
    idle = [
        row for pool, rows in view.own.items() if pool not in needed for row in rows if row.state == "PENDING"
    ]
    dismiss(index, idle, pending_only=True)
    view.own = {pool: [row for row in rows if row not in idle] for pool, rows in view.own.items()}


def tend(index: Index, view: View) -> Decision:
    """Send what is missing and withdraw what is not needed. Call it during a turn, with a fresh view."""
    if view.unanswered:
        raise SlurmError(view.warning)
    if view.rows is None:
        return Decision()
    dismiss_idle(index, view)
    pools = [index.pools[key] for key in index.tally(State.PENDING)]
    known = {pool.key: pool_limits(pool) for pool in pools if pool.site}
    done = Decision()
    try:
        while (decision := decide(index, view, known)).arrays:
            refusals = len(done.refused)
            for array in decision.arrays:
                del known[array.pool.key]
                _try_array(index, view, array, done)
            if len(done.refused) == refusals:  # else there are slots to give to other pools
                break
        done.blocked = decision.blocked
    finally:
        follow_up(index, view)
    return done


def _try_array(index: Index, view: View, array: Array, done: Decision) -> None:
    try:
        array.sent = send(index, view, array)
        done.arrays.append(array)
    except SlurmError as error:
        if is_passing(error):
            raise
        done.refused[array.pool.key] = str(error)
        id = f"refused-{os.urandom(4).hex()}"
        _note(index, [id], array.pool.key, ended=time.time(), state="REFUSED", detail=str(error))

"""Finding out which jobs and workers are gone, and closing what they left open.

A worker is dead only on evidence. Where Slurm does not answer, nothing changes.
"""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from campaign import files
from campaign.slurm import client
from campaign.slurm.client import Row, SlurmError
from campaign.state.index import Index
from campaign.state.records import Job, State, Worker

SCANCEL = "cancelled with scancel"
LOG_MARKS = {
    "Exceeded job memory limit": "OUT_OF_MEMORY",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO PREEMPTION": "PREEMPTED",
    "DUE TO JOB REQUEUE": "PREEMPTED",
}
BANNER = "campaign worker "


@dataclass
class View:
    """The queue at one moment."""

    rows: dict[str, Row] | None = None  # all of the user's jobs; None if Slurm was not asked, or failed
    own: dict[str, list[Row]] = field(default_factory=dict)  # our live jobs by pool; "" is the follow-up
    warning: str = ""

    @property
    def unanswered(self) -> bool:
        """Whether Slurm was asked, and failed."""
        return self.rows is None and bool(self.warning)

    def own_rows(self) -> list[Row]:
        return [row for rows in self.own.values() for row in rows]


def look(index: Index) -> View:
    rows = client.queue(index.facts.user or client.me())
    pools = {index.job_name(pool): pool for pool in (*index.pools, "")}
    view = View(rows)
    for row in rows.values():
        if row.live and row.name in pools:  # by name, since ids are reused
            view.own.setdefault(pools[row.name], []).append(row)
    return view


def process_mark(pid: int) -> str:
    """Tells a process on this machine from any later one with its id. Empty if it is gone."""
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return ""
        # Counted from the boot, so that it does not move when the clock is set.
        return f"{process.create_time() - psutil.boot_time():.1f}"
    except psutil.NoSuchProcess:
        return ""


def _same_process(pid: int, mark: str) -> bool:
    now = process_mark(pid)
    return bool(now) and abs(float(now) - float(mark)) < 2


def _can_tell(worker: Worker, rows: dict[str, Row] | None) -> bool:
    return rows is not None if worker.job else worker.node == os.uname().nodename


def is_gone(worker: Worker, rows: dict[str, Row] | None) -> bool:
    if not _can_tell(worker, rows):
        return False
    if not worker.job:
        return not _same_process(worker.pid, worker.born)
    row = (rows or {}).get(worker.job)
    if row is None or not row.live:
        return True
    if row.state == "COMPLETING":  # its processes may be writing their checkpoints
        return False
    return row.restarts > worker.restarts or bool(worker.born and row.submitted > float(worker.born))


def logged_end(index: Index, worker: Worker) -> str:
    """What Slurm wrote into a job's log when it ended this life of it."""
    log = files.tail(index.folder.job_log(worker.job), 1 << 16)
    life = log.partition(f"{BANNER}{worker.id}\n")[2].partition(BANNER)[0]
    return next((state for mark, state in LOG_MARKS.items() if mark in life), "")


def settle(index: Index, assume_gone: bool = False) -> View:
    """Bring the index up to date, with at most one squeue and one sacct call."""
    index.refresh()
    # Only what was known before the question is judged by the answer.
    workers = [worker for worker in index.workers.values() if worker.ended is None]
    jobs = [job for job in index.jobs.values() if job.ended is None]
    unfinished = index.tally(State.PENDING).keys() | index.tally(State.RUNNING).keys()
    view = View()
    if jobs or any(worker.job for worker in workers) or any(index.pools[pool].site for pool in unfinished):
        try:
            view = look(index)
            _check_cluster(
                index, view, [*(job.id for job in jobs), *(worker.job for worker in workers if worker.job)]
            )
        except SlurmError as error:
            view = View(warning=f"Slurm did not answer, so running and queued work may have ended: {error}")
    if view.rows is not None:
        _settle_jobs(index, view, jobs)
    elif assume_gone:
        index.record(*(dataclasses.replace(job, state="GONE", ended=time.time()) for job in jobs))
    for worker in workers:
        if is_gone(worker, view.rows) or (assume_gone and not _can_tell(worker, view.rows)):
            _bury(index, worker)
    _close_attempts(index)
    if view.rows is not None:
        _respect_scancel(index)
    return view


def _check_cluster(index: Index, view: View, ids: list[str]) -> None:
    """A job's absence means nothing on another cluster that shares the file system."""
    if ids and not view.own and not any(id in (view.rows or {}) for id in ids):
        here = os.environ.get("SLURM_CLUSTER_NAME") or client.config().get("ClusterName")
        if index.facts.cluster not in ("", here):
            raise SlurmError(f"this is cluster {here}, and the campaign is on {index.facts.cluster}")


def _settle_jobs(index: Index, view: View, jobs: list[Job]) -> None:
    rows = view.rows or {}
    for pool, own in view.own.items():  # sent by a command that died before it could say so
        index.record(
            *(
                Job(row.id, pool, row.submitted, order=index.facts.orders)
                for row in own
                if row.id not in index.jobs
            )
        )
    live = {row.id for row in view.own_rows()}
    ends = {
        job.id: (rows[job.id].state, rows[job.id].ended)
        for job in jobs
        if job.id in rows and not rows[job.id].live
    }
    forgotten = [job.id for job in jobs if job.id not in live and job.id not in ends]
    history = {}
    if forgotten:
        try:
            history = client.history(forgotten, index.job_name("").removesuffix("next"))
        except SlurmError as error:
            view.warning = f"Slurm keeps no record of how some jobs ended: {error}"
    for id in forgotten:
        ends[id] = history.get(id, ("", 0.0))
        if ends[id][0] not in client.ENDED:
            # A task that is cancelled while it waits leaves no record anywhere, and no log.
            siblings = any(other.partition("_")[0] == id.partition("_")[0] for other in (*rows, *history))
            ends[id] = ("CANCELLED" if siblings and not index.folder.job_log(id).exists() else "GONE", 0.0)
    index.refresh()  # whoever dismissed a job said so first
    for job in jobs:
        if job.id in ends and index.jobs[job.id].ended is None:
            state, ended = ends[job.id]
            index.record(
                dataclasses.replace(job, state=state, ended=ended or time.time(), order=index.facts.orders)
            )


def _bury(index: Index, worker: Worker) -> None:
    index.read_journal(f"{worker.id}.jsonl")  # opening it gets past a stale size
    worker = index.workers[worker.id]
    if worker.ended is None:
        job = index.jobs.get(worker.job)
        later = any(
            other.job == worker.job and other.restarts > worker.restarts for other in index.workers.values()
        )
        state = job.state if job and not later else ""
        reason = (worker.job and logged_end(index, worker)) or worker.reason or state or "GONE"
        index.record(dataclasses.replace(worker, ended=time.time(), reason=reason))


def _close_attempts(index: Index) -> None:
    for attempt in index.open_attempts():
        worker = index.workers.get(attempt.worker)
        if not worker or worker.ended is None:
            continue
        from campaign.state import verdict

        index.read_journal(f"{worker.id}.jsonl")
        run = index.runs[attempt.run]
        record = verdict.read_record(index.folder, attempt)
        here = record.get("host") == os.uname().nodename
        if run.attempts[-1] is not attempt or (here and _same_process(record["keeper"], record["born"])):
            continue
        traces = (index.folder.log(run.id, attempt.number), index.folder.record(run.id, attempt.number))
        ended = max([attempt.started, *(path.stat().st_mtime for path in traces if path.exists())])
        stop = verdict.STOPS.get(worker.reason, verdict.LOST)
        index.record(
            verdict.judge(
                index.folder, run, attempt, index.recipes[attempt.recipe], stop, ended, worker.memory
            )
        )


def cancelled_by_user(index: Index, pool: str) -> list[Job]:
    """The jobs of a pool that `scancel` has ended since the user last asked for work."""
    return [
        job
        for job in index.jobs.values()
        if job.pool == pool and job.state == "CANCELLED" and job.order >= index.facts.asked
    ]


def _ended_by_scancel(index: Index, pools: Collection[str]) -> bool:
    """Whether all workers of these pools have ended, the last of them at the user's hand."""
    cancelled = [job.ended or 0.0 for pool in pools for job in cancelled_by_user(index, pool)]
    jobs = [job for job in index.jobs.values() if job.pool in pools]
    if not cancelled or any(job.ended is None for job in jobs):
        return False
    started = {worker.job for worker in index.workers.values()}
    return max(cancelled) >= max([job.ended or 0.0 for job in jobs if job.id in started], default=0.0) - 1


def _respect_scancel(index: Index) -> None:
    """When the user has cancelled the last worker of a pool, or of all, what was left for it is cancelled."""
    pending = [pool for pool in index.tally(State.PENDING) if index.pools[pool].site]
    if not _ended_by_scancel(index, index.pools):
        pending = [pool for pool in pending if _ended_by_scancel(index, [pool])]
    if pending:
        waiting = [run for run in index.current() if run.state is State.PENDING]
        index.order(
            {"cancel": [run.id for run in waiting if index.pool_of(run).key in pending], "reason": SCANCEL}
        )

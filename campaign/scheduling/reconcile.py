"""Checking the replayed state against Slurm: which jobs and workers are gone, and what they left open.

A worker is dead only on evidence. Where Slurm does not answer, nothing changes. With a Reader, all
conclusions stay in memory.
"""

from __future__ import annotations

import dataclasses
import os
import shutil
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from campaign import files
from campaign.scheduling import winners
from campaign.scheduling.machine import is_alive
from campaign.slurm import client
from campaign.slurm.client import Row, SlurmError
from campaign.state.campaign import Campaign
from campaign.state.folder import Folder
from campaign.state.orders import Order
from campaign.state.records import FOLLOW_UP, UNFINISHED, Attempt, Job, JobState, State, Worker
from campaign.state.store import Reader, Writer

LOG_MARKS = {
    "Exceeded job memory limit": JobState.OUT_OF_MEMORY,
    "DUE TO NODE FAILURE": JobState.NODE_FAIL,
    "DUE TO TIME LIMIT": JobState.TIMEOUT,
    "DUE TO PREEMPTION": JobState.PREEMPTED,
    "DUE TO JOB REQUEUE": JobState.PREEMPTED,
}
BANNER = "campaign worker "  # begins each life of a job in its log
LATE_SECONDS = 120  # for which a host may not see what a job that ended well has written
# Only a node that still answers reports these, after it has ended the job's processes.
SEEN_BY_NODE = (JobState.COMPLETED, JobState.FAILED, JobState.OUT_OF_MEMORY)


@dataclass
class View:
    """The queue at one moment."""

    rows: dict[str, Row] | None = None  # all of the user's jobs; None if Slurm was not asked, or failed
    own: dict[str, list[Row]] = field(default_factory=dict)  # our live jobs, by pool or FOLLOW_UP
    warning: str = ""
    late: bool = False  # whether a job has ended well, but this host does not yet see its journal's end

    @property
    def unanswered(self) -> bool:
        """Whether Slurm was asked, and failed."""
        return self.rows is None and bool(self.warning)

    @property
    def has_follow_up(self) -> bool:
        return any(row.waiting for row in self.own.get(FOLLOW_UP, []))

    def own_rows(self) -> list[Row]:
        return [row for rows in self.own.values() for row in rows]

    def workers(self) -> list[tuple[str, Row]]:
        """Our live jobs but for the follow-up, each with its pool."""
        return [(pool, row) for pool, rows in self.own.items() if pool != FOLLOW_UP for row in rows]


def look(campaign: Campaign) -> View:
    rows = client.queue(campaign.facts.user or client.me())
    pools = {campaign.job_name(pool): pool for pool in (*campaign.pools, FOLLOW_UP)}
    view = View(rows)
    for row in rows.values():
        if row.live and row.name in pools:  # by name, since ids are reused
            view.own.setdefault(pools[row.name], []).append(row)
    return view


def _can_tell(worker: Worker, rows: dict[str, Row] | None) -> bool:
    return rows is not None if worker.job else worker.node == os.uname().nodename


def is_gone(worker: Worker, rows: dict[str, Row] | None) -> bool:
    if not _can_tell(worker, rows):
        return False
    if not worker.job:
        return not is_alive(worker.pid, worker.born)
    row = (rows or {}).get(worker.job)
    if row is None or not row.live:
        return True
    if row.state is JobState.COMPLETING:  # its processes may be writing their checkpoints
        return False
    return row.restarts > worker.restarts or bool(worker.born and row.submitted > float(worker.born))


def is_stalled(campaign: Campaign, view: View) -> bool:
    """Whether it is known that no job or worker of the campaign is left."""
    working = any(worker.ended is None for worker in campaign.workers.values())
    return not (view.unanswered or view.own_rows() or working)


def logged_end(folder: Folder, worker: Worker) -> JobState | None:
    """What Slurm wrote into a job's log when it ended this life of it."""
    files.renew(path := folder.job_log(worker.job))
    log = files.tail(path, 1 << 16)
    life = log.partition(f"{BANNER}{worker.id}\n")[2].partition(BANNER)[0]
    return next((state for mark, state in LOG_MARKS.items() if mark in life), None)


def reconcile(store: Reader, assume_gone: bool = False) -> View:
    """Replay the files, then check them against Slurm, with at most one squeue and one sacct call."""
    store.refresh()
    campaign = store.campaign
    # List jobs before calling squeue, so that a newer job is not taken for dead.
    workers = [worker for worker in campaign.workers.values() if worker.ended is None]
    jobs = [job for job in campaign.jobs.values() if job.ended is None]
    ids = [*(job.id for job in jobs), *(worker.job for worker in workers if worker.job)]
    unfinished = (pool for state in UNFINISHED for pool in campaign.tally(state))
    view = View()
    if ids or any(campaign.pools[pool].site for pool in unfinished):
        try:
            view = look(campaign)
            _check_cluster(campaign, view, ids)
        except SlurmError as error:
            view = View(warning=f"Slurm did not answer, so running and queued work may have ended: {error}")
            store.refresh()  # the timeout may have been long, and workers have gone on
    if view.rows is not None:
        _close_jobs(store, view, jobs)
    elif assume_gone:
        store.record(*(dataclasses.replace(job, state=JobState.GONE, ended=time.time()) for job in jobs))
    for worker in workers:
        if is_gone(worker, view.rows) or (assume_gone and not _can_tell(worker, view.rows)):
            _close_worker(store, view, worker)
    _close_attempts(store)
    if view.rows is not None and (runs := left_by_scancel(campaign)):
        store.order(Order(cancel=runs, reason="cancelled with scancel"))
    choose_winners(store)
    return view


def choose_winners(store: Reader) -> None:
    while order := winners.due(store.campaign):
        store.order(order)


def _check_cluster(campaign: Campaign, view: View, ids: list[str]) -> None:
    """A job's absence means nothing on another cluster that shares the file system."""
    if ids and not view.own and not any(id in (view.rows or {}) for id in ids):
        here = os.environ.get("SLURM_CLUSTER_NAME") or client.config().get("ClusterName")
        if campaign.facts.cluster not in ("", here):
            raise SlurmError(f"this is cluster {here}, and the campaign is on {campaign.facts.cluster}")


def _named_as_ours(campaign: Campaign, view: View) -> dict[str, Row]:
    """Ids are reused, so another job may have one that we have noted."""
    return {id: row for id, row in (view.rows or {}).items() if row.name.startswith(campaign.job_name(""))}


def _close_jobs(store: Reader, view: View, jobs: list[Job]) -> None:
    campaign, rows = store.campaign, _named_as_ours(store.campaign, view)
    for pool, own in view.own.items():
        unnoted = [row for row in own if row.id not in campaign.jobs]  # their sender died too soon
        store.record(*(Job(row.id, pool, row.submitted, order=campaign.facts.orders) for row in unnoted))
    live = {row.id for row in view.own_rows()}
    ends = {row.id: (row.state, row.ended) for job in jobs if (row := rows.get(job.id)) and not row.live}
    if forgotten := [job.id for job in jobs if job.id not in live and job.id not in ends]:
        ends |= _ends_in_accounting(store, view, forgotten)
    store.refresh()  # a job that we cancelled ourselves is noted as such before the scancel
    for job in jobs:
        if job.id in ends and campaign.jobs[job.id].ended is None:
            state, ended = ends[job.id]
            store.record(
                dataclasses.replace(job, state=state, ended=ended or time.time(), order=campaign.facts.orders)
            )


def _ends_in_accounting(store: Reader, view: View, ids: list[str]) -> dict[str, tuple[JobState, float]]:
    try:
        history = client.history(ids, store.campaign.job_name(""))
    except SlurmError as error:
        history, view.warning = {}, f"Slurm keeps no record of how some jobs ended: {error}"
    arrays = {id.partition("_")[0] for id in (*_named_as_ours(store.campaign, view), *history)}
    ends = {}
    for id in ids:
        if id in history and not history[id][0].live:
            ends[id] = history[id]
        # A task that is cancelled while it waits leaves no record anywhere, and no log.
        elif id.partition("_")[0] in arrays and not files.exists(store.folder.job_log(id)):
            ends[id] = JobState.CANCELLED, 0.0
        else:
            ends[id] = JobState.GONE, 0.0
    return ends


def _last_job(campaign: Campaign, worker: Worker) -> Job | None:
    """A worker's job, unless that has had another life since."""
    lives = [other.restarts for other in campaign.workers.values() if other.job == worker.job]
    return campaign.jobs.get(worker.job) if worker.restarts == max(lives) else None


def _may_live_on(campaign: Campaign, worker: Worker) -> bool:
    """Slurm gives up the jobs of a node that does not answer, whether or not they still compute."""
    job = _last_job(campaign, worker)
    return bool(worker.job) and not (job and job.state in SEEN_BY_NODE)


def _close_worker(store: Reader, view: View, worker: Worker) -> None:
    store.read_journal(f"{worker.id}.jsonl")
    campaign = store.campaign
    worker = campaign.workers[worker.id]
    if worker.ended is not None:
        return
    job = _last_job(campaign, worker)
    if job and job.state is JobState.COMPLETED and time.time() - (job.ended or 0.0) < LATE_SECONDS:
        view.late = True
        return
    while _may_live_on(campaign, worker) and not store.order(Order(gone=[worker.id])):
        continue
    logged = logged_end(store.folder, worker) if worker.job else None
    reason = logged or worker.reason or (job.state if job else None) or JobState.GONE
    store.record(dataclasses.replace(worker, ended=time.time(), reason=reason))
    if isinstance(store, Writer):
        shutil.rmtree(store.folder.spare(worker.id), ignore_errors=True)
        (store.folder.at_work / worker.id).unlink(missing_ok=True)


def _close_attempts(store: Reader) -> None:
    campaign = store.campaign
    for attempt in campaign.open_attempts():
        worker = campaign.workers.get(attempt.worker)
        if worker and worker.ended is not None:
            store.read_journal(f"{worker.id}.jsonl")
            if campaign.runs[attempt.run].attempts[-1] is attempt and (ended := judge_orphan(store, attempt)):
                store.record(ended)


def judge_orphan(store: Reader, attempt: Attempt) -> Attempt | None:
    """How the attempt of a dead worker ended, by its files. None while its supervisor is still at work."""
    from campaign.state import verdict

    campaign, folder = store.campaign, store.folder
    run, worker = campaign.runs[attempt.run], campaign.workers[attempt.worker]
    traces = [path(run.id, attempt.number) for path in (folder.log, folder.record)]
    ended = max([attempt.started, *(path.stat().st_mtime for path in traces if files.exists(path))])
    for path in (folder.run_dir(run.id), folder.work(run.id)):
        files.renew_folder(path)
    record = verdict.read_record(folder, attempt)
    if record.host == os.uname().nodename and is_alive(record.keeper, record.born):
        return None
    stop = verdict.STOPS.get(worker.reason, verdict.LOST)
    done = verdict.judge(folder, run, attempt, campaign.recipes[attempt.recipe], stop, ended, worker.memory)
    # After a request to stop, programs may outlast the exit of the script that started them.
    over = record.killed or (record.exit is not None and not record.asked)
    done.presumed = not over and _may_live_on(campaign, worker)
    return done


def _ended_by_scancel(campaign: Campaign, pools: Collection[str]) -> bool:
    """Whether all workers of these pools have ended, the last of them at the user's hand."""
    cancelled = [job.ended or 0.0 for pool in pools for job in campaign.sent(pool, JobState.CANCELLED)]
    jobs = [job for job in campaign.jobs.values() if job.pool in pools]
    if not cancelled or any(job.ended is None for job in jobs):
        return False
    started = {worker.job for worker in campaign.workers.values()}
    return max(cancelled) >= max([job.ended or 0.0 for job in jobs if job.id in started], default=0.0) - 1


def left_by_scancel(campaign: Campaign) -> list[str]:
    """The pending runs of each pool whose last worker the user has cancelled. They count as cancelled too."""
    if not any(campaign.sent(pool, JobState.CANCELLED) for pool in campaign.pools):
        return []
    pools = [pool for pool in campaign.tally(State.PENDING) if campaign.pools[pool].site]
    if not _ended_by_scancel(campaign, campaign.pools):
        pools = [pool for pool in pools if _ended_by_scancel(campaign, [pool])]
    runs = campaign.current() if pools else []
    return [run.id for run in runs if run.state is State.PENDING and campaign.pool_of(run).key in pools]

"""Sending and withdrawing jobs. Commands, workers and the follow-up job all do it the same way."""

from __future__ import annotations

import dataclasses
import os
import time
from typing import TYPE_CHECKING

from campaign.scheduling import decisions
from campaign.scheduling.decisions import Array, Decision
from campaign.scheduling.reconcile import View, look
from campaign.slurm import client, limits, resources
from campaign.slurm.client import Row, SlurmError
from campaign.state.campaign import Campaign
from campaign.state.folder import Folder
from campaign.state.records import FOLLOW_UP, Job, JobState, Pool, Role, State
from campaign.state.store import Reader, Writer

if TYPE_CHECKING:
    from campaign.slurm.script import Script

FOLLOW_UP_KEEPS = ("account", "partition", "qos", "reservation", "constraint", "exclude", "comment", "wckey")
FOLLOW_UP_TIME = "00:10:00"


def worker_command(folder: Folder, pool: Pool, role: Role) -> list[str]:
    return [pool.python, str(folder.start_script(pool.runtime)), role, str(folder.path), pool.key]


def excluded(campaign: Campaign, pool: Pool) -> str:
    return ",".join(filter(None, [pool.options.get("exclude"), *campaign.facts.excluded]))


def script(store: Reader, pool: Pool, options: dict[str, str], role: Role = Role.WORKER) -> Script:
    from campaign.slurm.script import Script

    header = options | {"job-name": store.campaign.job_name(pool.key if role is Role.WORKER else FOLLOW_UP)}
    if nodes := excluded(store.campaign, pool):
        header["exclude"] = nodes
    command = worker_command(store.folder, pool, role)
    # The follow-up inherits a working environment, and set-up lines may fail in a job with no GPU.
    setup = pool.setup if role is Role.WORKER else []
    return Script(store.folder.slurm, header, setup, command, pool.settings.get("shell", "/bin/bash"))


def _new_job(campaign: Campaign, pool: str) -> Job:
    return Job("", pool, time.time(), campaign.attempt_count(), order=campaign.facts.orders)


def _send_script(store: Writer, view: View, pool: str, job: Script, size: int | None) -> list[str]:
    """Queue a script, note its jobs and return their ids."""
    known = {row.id for row in view.own_rows()}
    try:
        id = job.send()
        ids = [id] if size is None else [f"{id}_{task}" for task in range(size)]
    except SlurmError as error:
        if error.over_a_cap:
            raise
        # sbatch can time out although the job was queued.
        ids = [row.id for row in look(store.campaign).own.get(pool, []) if row.id not in known]
        if not ids:
            raise
    sent = _new_job(store.campaign, pool)
    store.record(*(dataclasses.replace(sent, id=id) for id in ids))
    view.own.setdefault(pool, []).extend(Row(id, JobState.PENDING) for id in ids)
    return ids


def _send_array(store: Writer, view: View, array: Array) -> list[str]:
    """Queue an array, in pieces if it is over MaxArraySize, and smaller if Slurm has a cap that it hides."""
    pool, wanted = array.pool, array.workers
    most = limits.of(pool).array  # 0 where arrays are turned off
    ids: list[str] = []
    while len(ids) < wanted:
        size = min(max(1, most), wanted - len(ids))
        options = dataclasses.replace(array, workers=size).options if most else pool.options
        try:
            ids += _send_script(store, view, pool.key, script(store, pool, options), size if most else None)
        except SlurmError as error:
            if ids:
                break
            if size == 1 or not error.over_a_cap:
                raise
            wanted = size // 2
    return ids


def _send_follow_up(store: Writer, view: View) -> None:
    """See that one small job waits for all workers, in case the last of them dies."""
    campaign, workers = store.campaign, view.workers()
    cancelled = campaign.sent(FOLLOW_UP, JobState.CANCELLED)  # by the user
    if view.has_follow_up or not workers or not campaign.has_work() or cancelled:
        return
    pool = campaign.pools[workers[-1][0]]
    known = limits.of(pool)
    after = {"dependency": "afterany:" + ":".join(sorted({row.id.partition("_")[0] for _, row in workers}))}
    whole = {key: value for key, value in pool.options.items() if key not in ("export", "hold", "mail-type")}
    small = {key: value for key, value in whole.items() if key in FOLLOW_UP_KEEPS}
    one_gpu = min(1, resources.gpu_count(whole))
    requests = [] if known.needs_gpu else [resources.request(small, time=FOLLOW_UP_TIME)]
    requests += [resources.request(whole, gpus=one_gpu, time=FOLLOW_UP_TIME, nodes=1), whole]
    # The smallest that the site accepts, and will also start.
    for options in requests[len(decisions.refusals(campaign, FOLLOW_UP)) :]:
        job = script(store, pool, limits.fit_time(options, known)[0] | after, Role.FOLLOW_UP)
        try:
            _send_script(store, view, FOLLOW_UP, job, None)
            return
        except SlurmError as error:
            if error.passing:
                return  # the workers will try again


def dismiss(store: Writer, rows: list[Row], pending_only: bool) -> None:
    """Cancel jobs of ours, saying so first, so that it is not taken for the user's scancel."""
    if rows:
        for row in rows:
            if job := store.campaign.jobs.get(row.id):
                why = f"it would never start, for the reason {row.reason}" if row.hopeless else ""
                store.record(
                    dataclasses.replace(job, ended=time.time(), state=JobState.DISMISSED, detail=why)
                )
        client.cancel([row.id for row in rows], pending_only)


def dismiss_idle(store: Writer, view: View) -> None:
    idle = decisions.idle(store.campaign, view)
    dismiss(store, idle, pending_only=True)
    view.own = {pool: [row for row in rows if row not in idle] for pool, rows in view.own.items()}
    if view.rows:  # their slots are free again
        view.rows = {id: row for id, row in view.rows.items() if row not in idle}


def tend(store: Writer, view: View) -> Decision:
    """Send the jobs that are missing, and withdraw those that are not needed.

    Hold the lease, and take `view` after getting it, or another process may send the same workers.
    """
    if view.unanswered:
        raise SlurmError(view.warning)
    done = Decision()
    if view.rows is None:
        return done
    dismiss_idle(store, view)
    campaign = store.campaign
    pools = [campaign.pools[key] for key in campaign.tally(State.PENDING)]
    known = {pool.key: limits.of(pool) for pool in pools if pool.site}
    try:
        while (decision := decisions.decide(campaign, view, known)).arrays:
            refusals = len(done.refused)
            for array in decision.arrays:
                del known[array.pool.key]
                _try_array(store, view, array, done)
            if len(done.refused) == refusals:  # else there are slots to give to other pools
                break
        done.blocked, done.hopeless = decision.blocked, decision.hopeless
        done.refused |= decision.refused
        for pool, why in decision.refused.items():
            if all(job.detail != why for job in campaign.sent(pool)):
                _note_refusal(store, pool, why, done)
    finally:
        _send_follow_up(store, view)
    return done


def _try_array(store: Writer, view: View, array: Array, done: Decision) -> None:
    try:
        array.sent = _send_array(store, view, array)
        done.arrays.append(array)
    except SlurmError as error:
        if error.passing:
            raise
        _note_refusal(store, array.pool.key, str(error), done)


def _note_refusal(store: Writer, pool: str, why: str, done: Decision) -> None:
    done.refused[pool] = why
    job = _new_job(store.campaign, pool)
    job.id, job.ended = f"refused-{os.urandom(4).hex()}", job.sent
    job.state, job.detail = JobState.REFUSED, why
    store.record(job)

"""Following a campaign as it goes on, for `--wait`, `--watch` and `--follow`."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live

from campaign.scheduling import queue
from campaign.scheduling.lease import lease
from campaign.scheduling.local import LocalWorkers
from campaign.scheduling.reconcile import View, is_stalled, reconcile
from campaign.slurm.client import SlurmError
from campaign.state.records import UNFINISHED, RunRecord
from campaign.state.selection import counts
from campaign.state.store import Reader, Writer
from campaign.terminal import screen

ASK_SLURM = (5, 60)  # seconds between squeue calls, at first and at most
LAST_JOBS = 10  # seconds to wait for our jobs to leave the queue


def poll(store: Reader, runs: list[RunRecord], workers: LocalWorkers | None = None) -> Iterator[View]:
    """Yield after each look at the campaign, until the runs have ended or no worker is left for them."""
    began = asked = time.monotonic()
    view, stalls = reconcile(store), 0
    while True:
        now = time.monotonic()
        store.refresh(fresh=False)
        reading = time.monotonic() - now
        ended = bool(workers and workers.reap())
        if ended or now - asked > min(ASK_SLURM[1], ASK_SLURM[0] + (now - began) / 20):
            view, asked = reconcile(store), now
            if isinstance(store, Writer) and any(row.stuck for row in view.own_rows()):
                with contextlib.suppress(SlurmError), lease(store.folder):
                    queue.tend(store, view := reconcile(store))
            stalled = is_stalled(store.campaign, view) and not ended and not (workers and workers.children)
            stalls = stalls + 1 if stalled else 0
        if workers:
            workers.fill()
        yield view
        # One stall may be a worker between leaving and its successor.
        if stalls > 1 or not (any(run.state in UNFINISHED for run in runs) or (workers and workers.children)):
            return
        # Quick at first, for short campaigns; never so quick that reading the state is most of our time.
        time.sleep(max(min(2.0, 0.05 + (now - began) / 200), 10 * reading))


def watch(store: Reader, runs: list[RunRecord], workers: LocalWorkers | None = None) -> None:
    """Poll, and show the status screen or, with no terminal, a line now and then."""
    console = Console(stderr=True)
    said, said_at = "", 0.0
    with contextlib.ExitStack() as stack:
        live = Live(console=console, auto_refresh=False, transient=True)
        if console.is_terminal:
            stack.enter_context(live)
        for view in poll(store, runs, workers):
            now = time.monotonic()
            if console.is_terminal and now - said_at > 0.5:
                live.update(screen.overview(store, view, console.size), refresh=True)
                said_at = now
            elif now - said_at > 5 and (line := counts(runs)) != said:
                print(line, file=sys.stderr)
                said, said_at = line, now


def wait(store: Writer, runs: list[RunRecord], local: bool) -> View:
    """Watch runs that we have started. If `local`, execute them too."""
    workers = LocalWorkers(store) if local else None
    try:
        watch(store, runs, workers)
    except KeyboardInterrupt:
        if workers:
            print("Asking the runs to save and stop. Submit again to go on.", file=sys.stderr)
            workers.stop()
        else:
            print("No longer waiting. The campaign goes on: see `campaign status`.", file=sys.stderr)
        raise
    until = time.monotonic() + LAST_JOBS
    while (
        (view := reconcile(store)).own_rows() and not store.campaign.has_work() and time.monotonic() < until
    ):
        with contextlib.suppress(SlurmError), lease(store.folder):
            queue.dismiss_idle(store, reconcile(store))
        time.sleep(0.3)
    return view

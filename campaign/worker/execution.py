"""One process that a worker has started, with the runs that it holds."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
import os
import signal
import time
from collections.abc import Callable

from campaign import files, units
from campaign.state import verdict
from campaign.state.records import Attempt, Cause, Outcome, RunRecord
from campaign.state.store import Writer
from campaign.state.verdict import Stop
from campaign.worker import supervisor

Claim = tuple[RunRecord, Attempt]
Review = Callable[[Attempt], Attempt]  # may excuse a failure before it is recorded
LAST_MOMENTS = 3  # seconds for a command that has written its result to exit by itself
GRACE = 10  # seconds for a run to exit after its result, a cancel or its timeout
ENDINGS = {"result", "error", "stopped"}


class Execution:
    """A running process, and the attempts in it that are still open."""

    def __init__(
        self, store: Writer, claims: list[Claim], launch: supervisor.Launch, memory: int, review: Review
    ) -> None:
        self.store, self.campaign, self.memory, self.review = store, store.campaign, memory, review
        self.open = {run.id: attempt for run, attempt in claims}
        self.together = len(claims) > 1
        self.alone = not claims[0][1].shared
        self.recipe = store.campaign.recipes[claims[0][1].recipe]
        self.gpu_seconds = dict.fromkeys(self.open, 0.0)
        self.stops: dict[str, Stop] = {}
        self._offsets = dict.fromkeys(self.open, 0)
        self._records: dict[str, verdict.Trace] = {}
        self._finished: set[str] = set()
        self._kill_at = math.inf
        self._began = time.monotonic()
        self._watcher = launch.around.watcher
        self.pid, pipe = supervisor.start(launch)
        self._pipe: int | None = pipe

    def stop(self, why: Stop, grace: float, runs: list[str] | None = None) -> None:
        """Ask some or all of its runs to save and stop. Once all are asked, they have `grace` seconds."""
        deaf = bool(self.recipe.command) and self.recipe.stop_signal == "none"  # it goes on until killed
        for id in self.open if runs is None else runs:
            if id not in self.stops:
                self.stops[id] = why
                if deaf:
                    continue
                with contextlib.suppress(OSError):  # on a full disk the signal must do
                    self.store.folder.stop_file(id, self.open[id].number).write_bytes(b"")
        if self.stops.keys() >= self.open.keys():
            self._kill_at = min(self._kill_at, time.monotonic() + grace)
            if self._pipe is not None and not deaf:
                with contextlib.suppress(BrokenPipeError):
                    os.write(self._pipe, b"s")

    def let_finish(self, until: float) -> None:
        """Wait a moment for a command that has its result: once it is asked to stop, that does not count."""
        for id in self.open if self.recipe.command and not self.recipe.metrics and not self.stops else []:
            if os.path.exists(self.store.folder.run_dir(id) / "metrics.json"):
                exited = os.WEXITED | os.WNOHANG | os.WNOWAIT
                while time.monotonic() < until and not os.waitid(os.P_PID, self.pid, exited):
                    time.sleep(0.05)

    def kill(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None

    def watch(self) -> list[Attempt]:
        """Enforce cancels and limits. Returns the runs that have ended while the process goes on."""
        for id, attempt in self.open.items():
            run = self.campaign.runs[id]
            if id in self.stops:
                continue
            if run.attempts[-1].number > attempt.number or run.attempts[-1].outcome:
                self.stop(verdict.LOST, 0)  # we were given up for dead, so the run is another's now
            elif run.stopped or run.floor >= attempt.number or run.round != attempt.round:
                self.stop(verdict.CANCELLED, GRACE, [id])
        limit = (self.recipe.timeout or 0) * len(self.gpu_seconds)  # seeds in one process share its time
        if limit and time.monotonic() - self._began > limit and not self.stops.keys() >= self.open.keys():
            detail = f"still running after its timeout of {units.span(limit)}"
            # In a shared process, one hung run holds up the others.
            why = (
                Stop(Outcome.INTERRUPTED, Cause.ERROR, detail)
                if self.together
                else Stop(Outcome.FAILED, Cause.TIMEOUT, detail)
            )
            self.stop(why, min(GRACE, limit / 2))
        if time.monotonic() > self._kill_at:
            self.kill()
        ended = []
        for id in [] if self.recipe.command else list(self.open):
            self._read_record(id)
            if id in self._finished and len(self.open) > 1:
                ended.append(self._close(id, None))
        if self._finished >= self.open.keys():  # a thread or an exit hook may hang
            self._kill_at = min(self._kill_at, time.monotonic() + GRACE)
        return ended

    def _read_record(self, id: str) -> None:
        path = self.store.folder.record(id, self.open[id].number)
        if path.exists() and path.stat().st_size > self._offsets[id]:
            for line in files.lines(path, self._offsets[id]):
                self._offsets[id] += len(line) + 1
                if line and not line.startswith(verdict.PROGRESS) and files.parse(line).keys() & ENDINGS:
                    self._finished.add(id)

    def poll(self) -> int | None:
        """The supervisor's exit status, once it and with it the run's processes are gone."""
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        return status if pid else None

    def seems_signalled(self) -> bool:
        """Whether the run was told to stop, and not by us: then the worker's own SIGTERM is on its way."""
        if self.stops:
            return False
        record = self._record_at_exit(next(iter(self.open)))
        terminated = record.exit in (-signal.SIGTERM, 128 + signal.SIGTERM)
        return record.result is None and bool(terminated or record.asked or record.stopped)

    def _record_at_exit(self, id: str) -> verdict.Trace:
        if id not in self._records:
            self._records[id] = files.patiently(lambda: verdict.read_record(self.store.folder, self.open[id]))
        return self._records[id]

    def finish(self, why: Stop | None) -> list[Attempt]:
        self.kill()
        self._watcher.release()
        return [self._close(id, why) for id in list(self.open)]

    def _close(self, id: str, why: Stop | None) -> Attempt:
        record = self._record_at_exit(id)
        attempt, now = self.open.pop(id), time.time()
        if self.gpu_seconds[id] and not self.alone:
            attempt = dataclasses.replace(
                attempt, gpus=min(attempt.gpus, self.gpu_seconds[id] / (now - attempt.started))
            )
        folder, run, stop = self.store.folder, self.campaign.runs[id], self.stops.get(id, why)
        ended = files.patiently(
            lambda: self.review(
                verdict.judge(folder, run, attempt, self.recipe, stop, now, self.memory, copy.copy(record))
            )
        )
        self.store.record(ended)
        return ended

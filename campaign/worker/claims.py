"""Choosing the next runs, and claiming them."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import heapq
import itertools
import json
import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from campaign import files
from campaign.scheduling.reconcile import judge_orphan
from campaign.state import rules, verdict
from campaign.state.inputs import Inputs
from campaign.state.records import Attempt, Cause, Outcome, Pool, RunRecord, State, Worker
from campaign.state.store import Writer, decode, encode
from campaign.worker.allocation import Allocation
from campaign.worker.execution import Claim
from campaign.worker.launch import command_packages
from campaign.worker.search import Searches
from campaign.worker.trials import Trials
from campaign.worker.workspace import set_aside

HEED_SECONDS = 20  # within which a worker that can reach the files sees an order
PRESUMED_SECONDS = HEED_SECONDS + 15  # after which one that was given up for dead has killed its runs
MISSES = 3  # claims that are lost in a row before we read which ones are taken
MOST_SPREAD = 63


def _next_number(run: RunRecord) -> int:
    return run.attempts[-1].number + 1 if run.attempts else 1


class Claims:
    """One worker's queue of the pending runs of its pool.

    A claim is a hard link to a file that describes its worker, which takes the server one request.
    """

    def __init__(self, store: Writer, pool: Pool, allocation: Allocation) -> None:
        self.store, self.pool, self.allocation = store, pool, allocation
        self.campaign, self.folder, self.worker = store.campaign, store.folder, allocation.worker
        self._changed = self.campaign.subscribe()
        self._changed.update(self.campaign.runs)
        self.searches = Searches(store)
        self.urgent = ""  # a run whose retry should not wait for its turn
        self._heap: list[tuple[int, int, str]] = []
        self._inputs = Inputs(self.folder)
        self._signature: Path | None = None  # the file that our claims are links to
        self._taken: dict[str, int] = {}  # by run, the last attempt that others are known to have claimed
        self._crowded = False  # whether others have lately been quicker
        self._spread = 0  # how many runs beyond the first it picks among
        self._given_up: dict[str, float] = {}  # by worker, when we first saw that
        self._awaited_until = 0.0
        self._renewed: set[tuple[str, int]] = set()  # the needed runs and attempts whose files we see

    def _rank(self, run: RunRecord) -> tuple[int, int, str] | None:
        """Interrupted runs go first and retries last, so that a bad node or a bug costs each run one try."""
        if (
            run.state is not State.PENDING
            or run.held
            or run.position is None
            or self.campaign.pool_of(run).key != self.pool.key
            or self._taken.get(run.id, 0) >= _next_number(run)
        ):
            return None
        if not (recent := rules.recent(run)):
            return 1, run.position, run.id
        last = recent[-1]
        failed_here = last.cause is Cause.NODE_FAILURE and last.worker == self.worker.id
        return 0 if last.outcome is Outcome.INTERRUPTED and not failed_here else 2, run.position, run.id

    def waiting(self) -> Iterator[RunRecord]:
        """The pending runs, best first."""
        for id in self._changed:
            if rank := self._rank(self.campaign.runs[id]):
                heapq.heappush(self._heap, rank)
        self._changed.clear()
        seen: dict[str, tuple[int, int, str]] = {}
        try:
            while self._heap:
                entry = heapq.heappop(self._heap)
                if entry[2] not in seen and self._rank(run := self.campaign.runs[entry[2]]) == entry:
                    seen[run.id] = entry
                    yield run
        finally:
            for entry in seen.values():
                heapq.heappush(self._heap, entry)

    def any_waiting(self) -> bool:
        return next(self.waiting(), None) is not None

    @property
    def awaited(self) -> bool:
        """Whether a run has been passed over only because its last attempt may still be live."""
        return time.monotonic() < self._awaited_until

    def take(self, whole: bool, idle: bool, trials: Trials, heed: Callable[[], bool]) -> list[Claim]:
        """Claim the runs of one process. `whole`: the allocation has just begun. `idle`: the card is free.

        `heed` reads the latest orders, and says whether to go on.
        """
        heed = functools.cache(heed)
        urgent = [run for run in [self.campaign.runs.get(self.urgent)] if run and self._rank(run)]
        self.urgent, self._awaited_until = "", 0.0
        for run in itertools.chain(urgent, self._candidates()):
            if not self._is_ready(run, whole):
                continue
            alone = rules.must_run_alone(run)
            if alone and not idle:
                return []  # let the card empty
            if not heed():
                return []
            self.searches.draw(run)
            if trials.weighs(run):
                self.store.refresh()
            if not self._rank(run) or self.worker.id in self.campaign.gone:  # another worker was quicker
                continue
            if not trials.is_settled(run, self._data):
                return []
            way, seeds = trials.way(run), 1 if alone else trials.seeds(run)
            company = self._company(run, whole) if seeds > 1 else []
            shared = not alone and (self.pool.per_gpu > 1 or bool(company))
            if first := self._claim(run, whole, shared, way):
                others = (self._claim(each, whole, shared, way) for each in company)
                claims = [first]
                with contextlib.suppress(OSError):  # what we hold must be started
                    claims += itertools.islice(filter(None, others), seeds - 1)
                return claims
        return []

    def _candidates(self) -> Iterator[RunRecord]:
        """The waiting runs, for a caller that goes on only when it did not get the last.

        Among many workers, it first reads which are taken. Where they still race for the same run, each picks
        at random among the next few.
        """
        waiting, listed, misses = self.waiting(), set[Path](), 0
        self._spread //= 2
        few: list[RunRecord] = []
        while few := few + list(itertools.islice(waiting, max(0, self._spread + 1 - len(few)))):
            near = self.folder.taken(few[-1].position or 0)
            if misses >= MISSES or (self._crowded and near not in listed):
                self._list_taken(near)
                free = [run for run in few if self._rank(run)]
                self._crowded = bool(misses or listed) or len(free) < len(few)
                few, misses = free, 0
                listed.add(near)
            elif few := [run for run in few if self._rank(run)]:
                yield (run := few.pop(random.randrange(len(few))))
                if run.id in self._taken:
                    misses += 1
                    self._spread = min(MOST_SPREAD, 4 * self._spread + 3) if listed else self._spread

    def _is_ready(self, run: RunRecord, whole: bool) -> bool:
        if not self._rank(run) or (rules.needs_whole_allocation(run) and not whole):
            return False
        if not run.attempts or not (last := run.attempts[-1]).presumed:
            return True
        now = time.monotonic()
        if now < self._given_up.setdefault(last.worker, now) + PRESUMED_SECONDS:
            self._awaited_until = now + HEED_SECONDS
            return False
        # It may have finished meanwhile.
        self.store.read_journal(f"{last.worker}.jsonl")
        ended = judge_orphan(self.store, dataclasses.replace(last, cause=None, detail=""))
        if ended and ended.outcome is Outcome.SUCCEEDED:
            self.store.record(ended)
        return bool(self._rank(run))

    def _list_taken(self, near: Path) -> None:
        try:
            names = os.listdir(near)
        except FileNotFoundError:
            names = os.listdir(near) if files.exists(near) else []
        for id, _, number in (name.partition(".") for name in names):
            self._taken[id] = max(int(number), self._taken.get(id, 0))

    def inspect(self) -> None:
        """Read the claims that no journal has accounted for. Their owners may have died just then."""
        for id, taken in list(self._taken.items()):
            if run := self.campaign.runs.get(id):
                for number in range(_next_number(run), taken + 1):
                    self._read_claim(run, number)
            del self._taken[id]

    def _read_claim(self, run: RunRecord, number: int) -> None:
        files.renew(path := self.folder.claim(run.id, number))
        owner, *known = decode(json.loads(path.read_bytes()))  # the first release adds the attempt
        assert isinstance(owner, Worker)
        guess = dataclasses.replace(self._attempt(run, number, owner), presumed=True)
        for event in (owner, *(known or [guess])):
            self.campaign.apply_event(event)

    def _company(self, run: RunRecord, whole: bool) -> list[RunRecord]:
        """The other seeds of its cell that could share its process."""
        return [
            other
            for other in self.campaign.current()
            if other is not run
            and other.recipe == run.recipe
            and other.is_seed_of(run)
            and not rules.must_run_alone(other)
            and self._is_ready(other, whole)
        ]

    def _data(self, run: RunRecord) -> dict[str, str]:
        keys = self.campaign.recipes[run.recipe].inputs
        return {key: self._inputs.fingerprint(run.params.get(key)) for key in keys}

    def _attempt(self, run: RunRecord, number: int, worker: Worker) -> Attempt:
        recipe, data = self.campaign.recipes[run.recipe], self._data(run)
        attempt = Attempt(run.id, number, worker.id, recipe.key, time.time(), recipe.code, data, worker.node)
        attempt.job, attempt.round, attempt.commit = worker.job, run.round, recipe.commit
        return attempt

    def _claim(self, run: RunRecord, whole: bool, shared: bool, way: dict[str, Any] | None) -> Claim | None:
        recipe = self.campaign.recipes[run.recipe]
        attempt = self._attempt(run, _next_number(run), self.worker)
        if not self._link(run, attempt.number):
            self._taken[run.id] = attempt.number
            return None
        attempt.whole, attempt.shared, attempt.way = whole, shared, way
        attempt.gpu, attempt.gpus = self.allocation.gpu, self.allocation.gpus
        if recipe.command and "launcher" not in self.pool.settings:
            attempt.packages = command_packages(recipe.command[0])
        attempt.checkpoint = files.patiently(lambda: self._prepare(run, attempt))
        self.store.record(attempt)
        return run, attempt

    def _link(self, run: RunRecord, number: int) -> bool:
        """Create a claim. Of many workers, one gets True."""
        if not self._signature:
            path = self.folder.attempts / f"{os.urandom(6).hex()}.worker"
            files.create(path, json.dumps(encode(self.worker)))
            self._signature = path
        claim = self.folder.claim(run.id, number)
        try:
            os.link(self._signature, claim)
        except FileExistsError:
            if not claim.samefile(self._signature):  # NFS can report a repeated request as a clash
                return False
        except OSError as error:
            if error.errno != errno.EMLINK:
                raise
            self._signature = None
            return self._link(run, number)
        with contextlib.suppress(OSError):  # it only saves the others a try
            mark = self.folder.taken(run.position or 0) / f"{run.id}.{number}"
            try:
                os.link(self._signature, mark)
            except FileNotFoundError:
                mark.parent.mkdir(parents=True, exist_ok=True)
                os.link(self._signature, mark)
        return True

    def _prepare(self, run: RunRecord, attempt: Attempt) -> str:
        """Get the run's folder ready, and return its fingerprint."""
        folder, path = self.folder, self.folder.run_dir(run.id)
        needed = {(id, _next_number(self.campaign.runs[id])) for ids in run.needs.values() for id in ids}
        # Other nodes have written there, perhaps since this one last looked.
        for id in [*(id for id, _ in needed - self._renewed), *([run.id] if run.attempts else [])]:
            files.renew_folder(folder.run_dir(id))
            files.renew_folder(folder.work(id))
        self._renewed |= needed
        # What was saved before a redo, or from other data, is kept beside the folder and never resumed.
        foreign = [
            each.number for each in run.attempts if (each.round, each.data) != (attempt.round, attempt.data)
        ]
        if foreign:
            files.renew(folder.run_dir(aside := f"{run.id}.{foreign[-1]}"))
            set_aside(folder, run.id, aside)
        path.mkdir(parents=True, exist_ok=True)
        if not run.attempts:
            return files.NOTHING
        # Earlier numbers must not pass for this attempt's, unless the command finished as it was stopped.
        last = run.attempts[-1]
        if last.exit_code != 0 or last.cause in (Cause.ERROR, Cause.OUT_OF_MEMORY):
            (path / "metrics.json").unlink(missing_ok=True)
        return verdict.checkpoint_of(folder, run.id)

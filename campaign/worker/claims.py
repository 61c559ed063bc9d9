"""Choosing the next runs, and claiming them."""

from __future__ import annotations

import dataclasses
import heapq
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from campaign import files
from campaign.state import rules, verdict
from campaign.state.records import Attempt, Outcome, Pool, RunRecord, State
from campaign.state.store import Writer, decode, encode
from campaign.worker.allocation import Allocation
from campaign.worker.execution import Claim
from campaign.worker.launch import command_packages
from campaign.worker.search import Searches
from campaign.worker.trials import Trials
from campaign.worker.workspace import set_aside

FINGERPRINT_SECONDS = 60


class Claims:
    """One worker's queue of the pending runs of its pool."""

    def __init__(self, store: Writer, pool: Pool, allocation: Allocation) -> None:
        self.store, self.pool, self.allocation = store, pool, allocation
        self.campaign = store.campaign
        self._changed = self.campaign.subscribe()
        self._changed.update(self.campaign.runs)
        self.searches = Searches(store)
        self.urgent = ""  # a run whose retry should not wait for its turn
        self._heap: list[tuple[int, int, str]] = []
        self._fingerprints: dict[str, tuple[float, str]] = {}

    def _rank(self, run: RunRecord) -> tuple[int, int, str] | None:
        """Interrupted runs go first and retries last, so that a bad node or a bug costs each run one try."""
        if (
            run.state is not State.PENDING
            or run.held
            or run.position is None
            or self.campaign.pool_of(run).key != self.pool.key
        ):
            return None
        recent = rules.recent(run)
        return (
            1 if not recent else 0 if recent[-1].outcome is Outcome.INTERRUPTED else 2,
            run.position,
            run.id,
        )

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

    def take(self, whole: bool, idle: bool, trials: Trials) -> list[Claim]:
        """Claim the runs of one process. `whole`: the allocation has just begun. `idle`: the card is free."""
        urgent = [run for run in [self.campaign.runs.get(self.urgent)] if run and self._rank(run)]
        self.urgent = ""
        for run in itertools.chain(urgent, self.waiting()):
            if rules.needs_whole_allocation(run) and not whole:
                continue
            alone = rules.needs_solitude(run)
            if alone and not idle:
                return []  # let the card empty
            self.searches.draw(run)
            if not self._rank(run):  # another worker was quicker
                continue
            if not trials.is_settled(run, self._data):
                return []
            way, seeds = trials.way(run), 1 if alone else trials.seeds(run)
            company = self._company(run, whole) if seeds > 1 else []
            shared = not alone and (self.pool.per_gpu > 1 or bool(company))
            claims: list[Claim] = []
            for each in (run, *company):
                if (
                    len(claims) < seeds
                    and (claims or each is run)
                    and (claim := self._claim(each, whole, shared, way))
                ):
                    claims.append(claim)
            if claims:
                return claims
        return []

    def _company(self, run: RunRecord, whole: bool) -> list[RunRecord]:
        """The other seeds of its cell that could share its process."""
        return [
            other
            for other in self.campaign.current()
            if other is not run
            and not other.held
            and (other.state, other.recipe, other.params) == (State.PENDING, run.recipe, run.params)
            and json.dumps(other.params) == json.dumps(run.params)  # to Python, 1 equals true
            and not rules.needs_solitude(other)
            and (whole or not rules.needs_whole_allocation(other))
        ]

    def _data(self, run: RunRecord) -> dict[str, str]:
        return {
            key: self._fingerprint(run.params.get(key)) for key in self.campaign.recipes[run.recipe].inputs
        }

    def _fingerprint(self, value: str | list[str] | None) -> str:
        if not isinstance(value, str):
            return files.digest([self._fingerprint(each) for each in value or []], 16)
        taken, mark = self._fingerprints.get(value, (-FINGERPRINT_SECONDS, ""))
        if time.monotonic() - taken >= FINGERPRINT_SECONDS or not mark:
            mark = files.fingerprint(Path(value)) if Path(value).exists() else "missing"
            self._fingerprints[value] = (time.monotonic(), mark)
        return mark

    def _claim(self, run: RunRecord, whole: bool, shared: bool, way: dict[str, Any] | None) -> Claim | None:
        folder, worker, recipe = (
            self.store.folder,
            self.allocation.worker,
            self.campaign.recipes[run.recipe],
        )
        number = run.attempts[-1].number + 1 if run.attempts else 1
        path = folder.claim(run.id, number)
        attempt = Attempt(run.id, number, worker.id, recipe.key, code=recipe.code, whole=whole, shared=shared)
        if not path.exists():
            attempt.data, attempt.way = self._data(run), way
            attempt.round, attempt.commit = run.round, recipe.commit
            attempt.node, attempt.job, attempt.gpu, attempt.gpus = (
                worker.node,
                worker.job,
                self.allocation.gpu,
                self.allocation.gpus,
            )
            if recipe.command and "launcher" not in self.pool.settings:
                attempt.packages = command_packages(recipe.command[0])
            attempt.started = time.time()
            if files.create(path, json.dumps(encode(worker) | encode(attempt))):
                self._prepare(run, attempt)
                attempt = dataclasses.replace(attempt, checkpoint=verdict.checkpoint_of(folder, run.id))
                self.store.record(attempt)
                return run, attempt
        # The owner's journal may lag, or it may have died before writing there.
        for event in decode(json.loads(path.read_bytes())):
            self.campaign.apply_event(event)
        return None

    def _prepare(self, run: RunRecord, attempt: Attempt) -> None:
        path = self.store.folder.run_dir(run.id)
        # What was saved before a redo, or from other data, is kept beside the folder and never resumed.
        foreign = [
            each.number for each in run.attempts if (each.round, each.data) != (attempt.round, attempt.data)
        ]
        if foreign:
            set_aside(self.store.folder, run.id, f"{run.id}.{foreign[-1]}")
        path.mkdir(parents=True, exist_ok=True)
        # Earlier numbers must not pass for this attempt's, unless the command finished as it was stopped.
        if run.attempts and (run.attempts[-1].exit_code != 0 or run.attempts[-1].outcome is Outcome.FINAL):
            (path / "metrics.json").unlink(missing_ok=True)

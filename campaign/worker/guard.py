"""Acting on faults across runs: stop a group that cannot start, avoid a node that fails runs, and wait
for a passing fault to pass.
"""

from __future__ import annotations

import dataclasses
import time

from campaign import files
from campaign.scheduling import queue
from campaign.slurm import client, limits
from campaign.slurm.client import SlurmError
from campaign.state import rules, verdict
from campaign.state.orders import Order
from campaign.state.records import UNFINISHED, Attempt, Cause, Outcome, Pool, State
from campaign.state.store import Writer
from campaign.worker import faults
from campaign.worker.claims import Claims
from campaign.worker.faults import Blame

SHARE_OF_TIME = 0.05  # each check reads every run, so in a huge campaign they are spaced out
PAUSES = (0, 5, 10, 20, 40, 80, 160)  # seconds after each failure in a row that may not be the run's
DISK_PAUSE = 10


def _excused(attempt: Attempt) -> Attempt:
    return dataclasses.replace(attempt, outcome=Outcome.INTERRUPTED, cause=Cause.NODE_FAILURE)


class Guard:
    """Looks into one worker's failures, in the light of all others."""

    def __init__(self, store: Writer, pool: Pool, claims: Claims) -> None:
        self.store, self.pool, self.claims = store, pool, claims
        self.campaign = store.campaign
        self._suspects: set[str] = set()  # recipes with failures that have not been looked into
        self._next = 0.0
        self._streak: list[Attempt] = []  # this worker's suspect failures in a row
        self._pauses = 0  # that it has made in this streak
        self._lasting: set[str] = set()  # errors that waiting did not cure
        self._paused_until = 0.0
        self._disk_was_full = False
        self.working = False  # whether its last run got past its start
        self.unusable = False  # whether its card is at fault, and another worker should take its place

    @property
    def paused(self) -> bool:
        """Whether to start no run now."""
        if self._disk_was_full and time.monotonic() >= self._paused_until:
            self._disk_was_full = files.is_full(self.store.folder.attempts)
            self._paused_until = time.monotonic() + DISK_PAUSE * self._disk_was_full
        return time.monotonic() < self._paused_until

    def review(self, attempt: Attempt) -> Attempt:
        """An attempt of ours that has just ended, excused if its failure is not shown to be the run's."""
        if verdict.DISK_FULL.search(attempt.detail):
            self._disk_was_full, self._paused_until = True, time.monotonic() + DISK_PAUSE
            return attempt
        if not attempt.job or not faults.is_suspect(attempt):
            self._streak, self._pauses = [], 0
            self.working = not faults.at_start(attempt)
            return attempt
        streak, blame = [*self._streak, attempt], Blame.RUN
        waited = self._pauses >= len(PAUSES)
        if faults.is_worth_a_look(streak) and faults.signature(attempt) not in self._lasting:
            self.store.refresh()
            blame = faults.blame(self.campaign, streak, waited, time.time())
        self._streak, self.working = streak, False
        if blame is Blame.RUN:
            if waited:
                self._lasting.add(faults.signature(attempt))
            return attempt
        self._paused_until = time.monotonic() + PAUSES[min(self._pauses, len(PAUSES) - 1)]
        self._pauses += 1
        self._streak = [_excused(each) for each in streak]
        alike = [each for each in streak[:-1] if faults.signature(each) == faults.signature(attempt)]
        self.store.record(*(_excused(each) for each in alike if each.outcome is Outcome.FAILED))
        # Where the node cannot be spared, holding the card keeps it from the workers that come after us.
        if blame is Blame.PLACE and not self._exclude(attempt.node, []):
            workers = self.campaign.workers.values()
            self.unusable = all(each.reason or each.id == attempt.worker for each in workers)
        return self._streak[-1]

    def check(self, failed: list[Attempt], thorough: bool = False) -> None:
        self._suspects |= {attempt.recipe for attempt in failed if attempt.cause is Cause.ERROR}
        began = time.monotonic()
        if not thorough and (not self._suspects or began < self._next):
            return
        self.store.refresh()
        for node, attempts in faults.faulty_nodes(self.campaign).items():
            self._exclude(node, attempts)
        for recipe in self._suspects:
            if failures := faults.common_error(self.campaign, recipe, time.time()):
                self._respond(recipe, failures)
        self._suspects.clear()
        spent = time.monotonic() - began
        self._next = began + spent / SHARE_OF_TIME if len(self.campaign.runs) > 2_000 else 0.0

    def _respond(self, recipe: str, failures: list[Attempt]) -> None:
        """Before stopping a group, see whether a second try, its last cell or another node fares better."""
        runs = [self.campaign.runs[id] for id in dict.fromkeys(attempt.run for attempt in failures)]
        again = [run for run in runs if len(runs) == len(failures)]
        first_seed = [
            run for run in self.campaign.current() if (run.recipe, run.seed) == (recipe, runs[0].seed)
        ]
        far = [run for run in first_seed[-1:] if not rules.recent(run) or run.state is State.RUNNING]
        if trials := [run for run in (*again, *far) if run.state in UNFINISHED]:
            self.claims.urgent = trials[0].id
        elif not (faults.could_be_the_node(failures) and self._exclude(failures[0].node, failures)):
            self._halt(recipe, failures)

    def _exclude(self, node: str, failures: list[Attempt]) -> bool:
        """Blame a node for some failures, unless there is no other node to go to."""
        store = self.store
        while node not in store.campaign.facts.excluded:
            if not self._can_do_without(node):
                return False
            store.order(Order({"excluded": [*store.campaign.facts.excluded, node]}))
        store.record(*map(_excused, failures))
        return True

    def _can_do_without(self, node: str) -> bool:
        """Ask Slurm, since a node list, a card's type or a constraint may leave no other node."""
        avoided = self.campaign.facts.excluded
        try:
            for key in {self.pool.key, *self.campaign.tally(State.PENDING)}:
                pool = self.campaign.pools[key]
                if not pool.site or limits.of(pool).nodes < len(avoided) + 2:
                    return False
                nodes = ",".join(filter(None, [pool.options.get("exclude"), node]))
                without = dataclasses.replace(pool, options=pool.options | {"exclude": nodes})
                client.test_only(queue.script(self.store, without, without.options).text)
        except SlurmError as error:
            return error.over_a_cap
        return True

    def _halt(self, recipe: str, failures: list[Attempt]) -> None:
        waiting = [
            run.id
            for run in self.campaign.runs.values()
            if run.recipe == recipe and run.state is State.PENDING
        ]
        count = len({attempt.run for attempt in failures})
        if waiting:
            reason = f"{count} runs failed at their start with {failures[-1].detail}"
            self.store.order(Order(cancel=waiting, reason=reason, halt=True))

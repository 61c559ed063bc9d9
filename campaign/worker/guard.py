"""Acting on faults across runs: stop a group that cannot start, and avoid a node that fails runs."""

from __future__ import annotations

import contextlib
import dataclasses
import time

from campaign.scheduling import queue
from campaign.scheduling.reconcile import View
from campaign.slurm import client, limits
from campaign.slurm.client import SlurmError
from campaign.state import rules
from campaign.state.orders import Order
from campaign.state.records import UNFINISHED, Attempt, Cause, Outcome, Pool, State
from campaign.state.store import Writer
from campaign.worker import faults
from campaign.worker.claims import Claims

SHARE_OF_TIME = 0.05  # each check reads every run, so in a huge campaign they are spaced out


class Guard:
    """Looks into one worker's failures, in the light of all others."""

    def __init__(self, store: Writer, pool: Pool, claims: Claims) -> None:
        self.store, self.pool, self.claims = store, pool, claims
        self.campaign = store.campaign
        self._suspects: set[str] = set()  # recipes with failures that have not been looked into
        self._next = 0.0
        self._steered: set[tuple[str, str]] = set()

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
        store.record(
            *(
                dataclasses.replace(each, outcome=Outcome.INTERRUPTED, cause=Cause.NODE_FAILURE)
                for each in failures
            )
        )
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

    def steer(self, view: View) -> None:
        """Keep the jobs that are already queued off the excluded nodes."""
        for key, rows in view.own.items() if self.campaign.facts.excluded else []:
            nodes = queue.excluded(self.campaign, self.campaign.pools.get(key, self.pool))
            for row in rows:
                if row.waiting and (row.id, nodes) not in self._steered:
                    self._steered.add((row.id, nodes))
                    with contextlib.suppress(SlurmError):  # it may just have started; then it will leave
                        client.exclude(row.id, nodes)

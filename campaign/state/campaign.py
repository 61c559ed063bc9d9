"""A campaign's state in memory, and how orders and events change it. Nothing here touches a file."""

from __future__ import annotations

import bisect
from collections import Counter
from dataclasses import dataclass, field

from campaign.state import rules
from campaign.state.orders import Order, Plan
from campaign.state.records import (
    UNFINISHED,
    Attempt,
    Event,
    Facts,
    Group,
    Job,
    JobState,
    Pool,
    Recipe,
    RunRecord,
    Source,
    State,
    Worker,
)


@dataclass
class Campaign:
    """All that is known of a campaign: what should run, and what has happened so far."""

    name: str
    facts: Facts = field(default_factory=Facts)
    groups: dict[str, Group] = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    pools: dict[str, Pool] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    runs: dict[str, RunRecord] = field(default_factory=dict)  # also those that the manifest no longer names
    workers: dict[str, Worker] = field(default_factory=dict)
    jobs: dict[str, Job] = field(default_factory=dict)
    _subscribers: list[set[str]] = field(default_factory=list, compare=False)

    def subscribe(self) -> set[str]:
        """A set of the caller's own, which gets the id of each run that changes from now on."""
        self._subscribers.append(set())
        return self._subscribers[-1]

    def current(self) -> list[RunRecord]:
        """The runs that the manifest names, in the order of the plan."""
        named = (run for run in self.runs.values() if run.position is not None)
        return sorted(named, key=lambda run: run.position or 0)

    def open_attempts(self) -> list[Attempt]:
        return [
            run.attempts[-1] for run in self.runs.values() if run.attempts and not run.attempts[-1].outcome
        ]

    def pool_of(self, run: RunRecord) -> Pool:
        return self.pools[self.recipes[run.recipe].pool]

    def tally(self, state: State) -> Counter[str]:
        """How many of the current runs are in a state, by pool."""
        runs = (run for run in self.runs.values() if run.state is state and run.position is not None)
        return Counter(self.recipes[run.recipe].pool for run in runs)

    def has_work(self) -> bool:
        """Whether any of the current runs is unfinished."""
        return any(run.state in UNFINISHED and run.position is not None for run in self.runs.values())

    def attempt_count(self) -> int:
        return sum(len(run.attempts) for run in self.runs.values())

    def job_name(self, pool: str) -> str:
        return f"{self.name}.{self.facts.token}.{pool}"

    def apply_order(self, order: Order, number: int) -> None:
        for name in order.facts.keys() & set(Facts.__slots__):
            setattr(self.facts, name, order.facts[name])
        self.facts.orders = number
        self.pools |= {pool.key: pool for pool in order.pools}
        self.recipes |= {recipe.key: recipe for recipe in order.recipes}
        self.sources |= {source.version: source for source in order.sources}
        if order.plan:
            self._apply_plan(order.plan)
        for id in order.redo:  # each is among those that start
            self.runs[id].round += 1
        if order.start is not None:
            self.facts.asked = number
            for id, start in order.start.items():
                run = self.runs[id]
                run.recipe, run.floor = start
                run.stopped, run.halted, run.kept = "", False, ""
                self._update(run)
        for id, version in order.keep.items():
            self.runs[id].kept = version
            self._update(self.runs[id])
        for id in order.cancel:
            run = self.runs[id]
            run.stopped, run.halted = order.reason, order.halt
            self._update(run)

    def _apply_plan(self, plan: Plan) -> None:
        self.groups = plan.groups
        for run in self.runs.values():
            run.position = None
        for position, planned in enumerate(plan.runs):
            if planned.id not in self.runs:
                self.runs[planned.id] = RunRecord(planned.id, planned.group, planned.seed, {})
            run = self.runs[planned.id]
            run.group, run.params, run.assumed = planned.group, planned.params, planned.assumed
            run.position = position
        for changed in self._subscribers:
            changed.update(self.runs)

    def apply_event(self, event: Event) -> bool:
        """Take in an account of an attempt, worker or job. False if its run is not known yet.

        Events give the same state in any sequence, however often they are applied.
        """
        if isinstance(event, Worker):
            old = self.workers.get(event.id)
            if not old or (bool(event.ended), bool(event.reason)) > (bool(old.ended), bool(old.reason)):
                self.workers[event.id] = event
        elif isinstance(event, Job):
            self.jobs[event.id] = _later(self.jobs.get(event.id, event), event)
        elif run := self.runs.get(event.run):
            at = bisect.bisect_left(run.attempts, event.number, key=lambda attempt: attempt.number)
            if at == len(run.attempts) or run.attempts[at].number != event.number:
                run.attempts.insert(at, event)
            elif rules.authority(event) > rules.authority(run.attempts[at]):
                run.attempts[at] = event
            self._update(run)
        else:
            return False
        return True

    def _update(self, run: RunRecord) -> None:
        run.state = rules.state(run, self.recipes[run.recipe])
        for changed in self._subscribers:
            changed.add(run.id)


def _later(one: Job, other: Job) -> Job:
    """The account that counts, of two with the same id."""
    first, second = sorted((one, other), key=lambda job: job.sent)
    if first.ended and second.sent > max(first.sent, first.ended):
        return second  # Slurm has given the id out again

    def certainty(job: Job) -> tuple[bool, bool, bool, int]:
        return bool(job.ended), job.state is JobState.DISMISSED, job.state is not JobState.GONE, -job.order

    return max(one, other, key=certainty)

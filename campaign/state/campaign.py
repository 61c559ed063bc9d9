"""A campaign's state in memory, and how orders and events change it. Nothing here touches a file."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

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
    gone: set[str] = field(default_factory=set, compare=False)  # workers; only they need to know
    _users: dict[str, list[str]] | None = field(default=None, compare=False)
    _subscribers: list[set[str]] = field(default_factory=list, compare=False)

    def subscribe(self) -> set[str]:
        """A set of the caller's own, which gets the id of each run that changes from now on."""
        self._subscribers.append(set())
        return self._subscribers[-1]

    def current(self) -> list[RunRecord]:
        """The runs that the manifest names, in the order of the plan."""
        named = [run for run in self.runs.values() if run.position is not None]
        return sorted(named, key=operator.attrgetter("position"))

    def open_attempts(self) -> list[Attempt]:
        return [
            run.attempts[-1] for run in self.runs.values() if run.attempts and not run.attempts[-1].outcome
        ]

    def pool_of(self, run: RunRecord) -> Pool:
        return self.pools[self.recipes[run.recipe].pool]

    def tally(self, state: State) -> Counter[str]:
        """How many of the current runs are in a state, by pool. Those that wait for others need no worker."""
        runs = [run for run in self.runs.values() if run.state is state and run.position is not None]
        pools = Counter[str]()
        for recipe, number in Counter([run.recipe for run in runs if not run.held]).items():
            pools[self.recipes[recipe].pool] += number
        return pools

    def users_of(self, id: str) -> list[str]:
        """The runs that need a run."""
        if self._users is None:
            self._users = {}
            for run in self.runs.values():
                for needed in itertools.chain.from_iterable(run.needs.values()):
                    self._users.setdefault(needed, []).append(run.id)
        return self._users.get(id, [])

    def with_users(self, ids: Iterable[str]) -> set[str]:
        """Some runs, and all that need them, however indirectly."""
        found, waiting = set(), list(ids)
        while waiting:
            if (id := waiting.pop()) not in found:
                found.add(id)
                waiting += self.users_of(id)
        return found

    def has_work(self) -> bool:
        """Whether any of the current runs is unfinished."""
        return any(run.state in UNFINISHED and run.position is not None for run in self.runs.values())

    def is_staged(self) -> bool:
        """Whether some runs depend on how others end."""
        searching = any(group.search for group in self.groups.values())
        return searching or any(run.held and run.position is not None for run in self.runs.values())

    def attempt_count(self) -> int:
        return sum(len(run.attempts) for run in self.runs.values())

    def sent(self, pool: str, state: JobState | None = None) -> list[Job]:
        """A pool's jobs since the user last asked for work, or those of them that ended in some state."""
        recent = (job for job in self.jobs.values() if job.pool == pool and job.order >= self.facts.asked)
        return [job for job in recent if state in (None, job.state)]

    def job_name(self, pool: str) -> str:
        return f"{self.name}.{self.facts.token}.{pool}"

    def apply_order(self, order: Order, number: int) -> None:
        for name in order.facts.keys() & set(Facts.__slots__):
            setattr(self.facts, name, order.facts[name])
        self.facts.orders = number
        self.pools |= {pool.key: pool for pool in order.pools}
        self.recipes |= {recipe.key: recipe for recipe in order.recipes}
        self.sources |= {source.version: source for source in order.sources}
        self.gone.update(order.gone)
        touched = self._apply_plan(order.plan) if order.plan else []
        if order.start is not None:
            self.facts.asked = number
            for id, start in order.start.items():
                touched.append(run := self.runs[id])
                run.recipe, run.floor = start
                run.stopped, run.halted, run.kept = "", False, ""
        if order.plan or order.start:
            touched += self._reopen(self.groups if order.plan else {run.group for run in touched})
        superseded = [*order.redo, *(id for id, chosen in order.assign.items() if self._assign(id, chosen))]
        for id in self.with_users(superseded):
            self.runs[id].round += 1
            touched.append(self.runs[id])
        for id, version in order.keep.items():
            self.runs[id].kept = version
        for id in order.cancel:
            self.runs[id].stopped, self.runs[id].halted = order.reason, order.halt
        for run in [*touched, *(self.runs[id] for id in (*order.assign, *order.keep, *order.cancel))]:
            self._update(run)

    def _apply_plan(self, plan: Plan) -> list[RunRecord]:
        """Returns the runs whose state may have changed."""
        self.groups, self._users = plan.groups, None
        for run in self.runs.values():
            run.position = None
        recipes = {}
        for position, planned in enumerate(plan.runs):
            run = self.runs.setdefault(planned.id, planned)  # a new run's record becomes ours
            run.position = position
            if run is not planned:
                run.group, run.assumed = planned.group, planned.assumed
                run.params = planned.params | run.chosen if run.chosen else planned.params
                run.needs, run.trial = planned.needs, planned.trial
            recipes[run.recipe] = run.group
        for key in recipes.keys() & self.recipes.keys():
            if group := self.groups.get(recipes[key]):
                self.recipes[key].metrics, self.recipes[key].pruned_by = group.metrics, group.pruned_by
        for changed in self._subscribers:
            changed.update(self.runs)
        return [self.runs[run.id] for run in plan.runs if run.needs]

    def _reopen(self, groups: Collection[str]) -> list[RunRecord]:
        """These groups may get another winner, so the runs that follow them must wait to see."""
        followers = {name for name, group in self.groups.items() if group.best_of in groups}
        runs = [run for run in self.runs.values() if run.group in followers] if followers else []
        for run in runs:
            run.settled = False
        return runs

    def _assign(self, id: str, chosen: dict[str, Any]) -> bool:
        """Returns whether the run had other parameters before."""
        run = self.runs[id]
        before = run.chosen
        run.params = {key: value for key, value in run.params.items() if key not in (before or {})} | chosen
        run.chosen, run.settled = chosen, True
        return before not in (None, chosen)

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
        before, run.state = run.state, rules.state(run, self.recipes[run.recipe])
        if run.needs or not run.settled or run.held or run.blocked:
            rules.hold(run, [self.runs[id] for ids in run.needs.values() for id in ids])
        if run.state is not before:
            for id in self.users_of(run.id):
                self._update(self.runs[id])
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

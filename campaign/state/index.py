"""The state of a campaign, folded from its files.

Two kinds of file hold the truth. *Orders* say what should run; they are numbered, and a number is taken by
creating its file, so all readers agree on their sequence. *Journals* say what happened; each has one writer,
and folding them gives the same state in any sequence and however often.
"""

from __future__ import annotations

import bisect
import json
import os
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from campaign import files
from campaign.errors import CampaignError
from campaign.run import append
from campaign.state import rules
from campaign.state.folder import Folder
from campaign.state.records import (
    UNFINISHED,
    Attempt,
    Cause,
    Group,
    Job,
    Outcome,
    Pool,
    Recipe,
    RunRecord,
    State,
    Worker,
    build,
    plain,
)

FORMAT = 1
CHUNK = 1 << 20  # bytes of a journal held at once
KINDS = {Attempt: "attempt", Worker: "worker", Job: "job"}

Event = Attempt | Worker | Job
Order = dict[str, Any]


@dataclass(slots=True)
class Facts:
    """What the orders say of the campaign as a whole."""

    token: str = ""  # in the name of each of its Slurm jobs
    user: str = ""
    cluster: str = ""
    note: str = ""
    request: dict[str, Any] = field(default_factory=dict)  # what `submit` was given, for `retry`
    workers: int | None = None  # the most that the user wants
    orders: int = 0
    asked: int = 0  # the last order by which the user asked for work
    excluded: list[str] = field(default_factory=list)  # nodes


def encode(event: Event) -> dict[str, Any]:
    return {KINDS[type(event)]: plain(event)}


def attempt_from(values: dict[str, Any]) -> Attempt:
    attempt = build(Attempt, values)
    attempt.outcome = attempt.outcome and Outcome(attempt.outcome)
    attempt.cause = attempt.cause and Cause(attempt.cause)
    return attempt


def decode(line: dict[str, Any]) -> list[Event]:
    makers: dict[str, Any] = {
        "worker": lambda v: build(Worker, v),
        "job": lambda v: build(Job, v),
        "attempt": attempt_from,
    }
    return [make(line[kind]) for kind, make in makers.items() if kind in line]


class Index:
    def __init__(self, folder: Folder, read_only: bool = False) -> None:
        self.folder = folder
        self.writer = ""  # a job's name for its journal; a command, which must not wait for a disk, has none
        self._command = f"command-{os.urandom(6).hex()}"
        self.read_only = read_only  # then orders and events apply to this object alone
        self.facts = Facts()
        self.groups: dict[str, Group] = {}
        self.recipes: dict[str, Recipe] = {}
        self.pools: dict[str, Pool] = {}
        self.runs: dict[str, RunRecord] = {}
        self.workers: dict[str, Worker] = {}
        self.jobs: dict[str, Job] = {}
        self.offsets: dict[str, int] = {}
        self.changed: set[str] = set()  # runs, until a consumer empties it

    @property
    def journal(self) -> Path:
        return self.folder.journals / f"{self.writer or self._command}.jsonl"

    def current(self) -> list[RunRecord]:
        """The runs that the manifest names, in the order of the plan."""
        return sorted(
            (run for run in self.runs.values() if run.position is not None), key=lambda run: run.position or 0
        )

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
        return f"{self.folder.name}.{self.facts.token}.{pool or 'next'}"

    def refresh(self) -> None:
        """Fold in what is new. Only files that have grown are opened."""
        self.read_orders()
        if self.folder.journals.is_dir():
            with os.scandir(self.folder.journals) as entries:
                grown = [
                    each.name for each in entries if each.stat().st_size > self.offsets.get(each.name, 0)
                ]
            for name in grown:
                self.read_journal(name)

    def read_orders(self) -> None:
        while (path := self.folder.order(self.facts.orders + 1)).exists():
            try:
                order = json.loads(path.read_bytes())
            except ValueError as error:
                raise CampaignError(f"{path} is damaged ({error}). Restore it from a backup.") from None
            if order["format"] > FORMAT:
                raise CampaignError(f"{self.folder.path} was written by a newer release. Upgrade campaign.")
            self._obey(order)

    def read_journal(self, name: str) -> None:
        while True:
            start = self.offsets.get(name, 0)
            lines, offset = files.read_lines(self.folder.journals / name, start, CHUNK)
            folded = [self.fold(event) for line in lines for event in decode(line)]
            if not all(folded):  # a lagging file system can show an attempt before its order
                return
            self.offsets[name] = offset
            if offset - start < CHUNK:
                return

    def fold(self, event: Event) -> bool:
        """Take in an account of an attempt, worker or job. False if its run is not known yet."""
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

    def record(self, *events: Event, sync: bool = False) -> None:
        """Add events to this process's journal."""
        for event in events:
            if not self.read_only:
                append(self.journal, encode(event), sync, patient=bool(self.writer))
            self.fold(event)

    def order(self, order: Order) -> bool:
        """Give the next order. False if another came first: then decide again, on the refreshed state."""
        order = {"format": FORMAT, "time": time.time(), **order}
        if self.read_only or files.create(self.folder.order(self.facts.orders + 1), json.dumps(order)):
            self._obey(order)
            return True
        self.refresh()
        return False

    def _obey(self, order: Order) -> None:
        facts = self.facts = build(Facts, plain(self.facts) | order.get("facts", {}))
        facts.orders += 1
        self.pools |= {pool["key"]: build(Pool, pool) for pool in order.get("pools", [])}
        self.recipes |= {recipe["key"]: build(Recipe, recipe) for recipe in order.get("recipes", [])}
        touched = set()
        if "plan" in order:
            self.groups = {group["name"]: build(Group, group) for group in order["plan"]["groups"]}
            for run in self.runs.values():
                run.position = None
            for position, (id, cell, seed) in enumerate(order["plan"]["runs"]):
                group, params = order["plan"]["cells"][cell]
                run = self.runs.get(id) or self.runs.setdefault(id, RunRecord(id, group, seed, params))
                run.params, run.position = params, position
            self.changed.update(self.runs)
        if "start" in order:
            facts.asked = facts.orders
            for id, (recipe, floor) in order["start"].items():
                run = self.runs[id]
                run.recipe, run.floor, run.stopped = recipe, floor, ""
                touched.add(id)
        for id in order.get("cancel", []):
            self.runs[id].stopped = order["reason"]
            touched.add(id)
        for id in touched:
            self._update(self.runs[id])

    def _update(self, run: RunRecord) -> None:
        run.state = rules.state(run, self.recipes[run.recipe])
        self.changed.add(run.id)


def _later(one: Job, other: Job) -> Job:
    """The account that counts, of two with the same id."""
    first, second = sorted((one, other), key=lambda job: job.sent)
    if first.ended and second.sent > max(first.sent, first.ended):
        return second  # Slurm has given the id out again
    return max(
        one,
        other,
        key=lambda job: (bool(job.ended), job.state == "DISMISSED", job.state != "GONE", -job.order),
    )

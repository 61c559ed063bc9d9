"""What `submit` and `retry` should order, given the state of the campaign. Pure functions."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from campaign.state.index import Index, Order
from campaign.state.records import Cause, Group, Outcome, Pool, Recipe, RunRecord, State, plain
from campaign.units import count

# The keys that change how a run executes and not which run it is.
HOW_NOT_WHAT = re.compile(
    r"(groups\.[^=]+\.)?(resources(\.\w+)?|retries|interruptions|timeout|stop_signal|site)="
)


@dataclass
class Proposal:
    order: Order
    notes: list[str]


def start(
    index: Index, runs: Iterable[RunRecord], recipes: dict[str, Recipe], pools: Iterable[Pool]
) -> Proposal:
    """An order to execute runs by their group's recipe. Failed and cancelled ones get their retries back."""
    used: dict[str, Recipe] = {}
    started, abandoned = {}, 0
    for run in runs:
        recipe, last = recipes[run.group], run.attempts[-1] if run.attempts else None
        if last and run.state is State.PENDING and last.outcome is Outcome.INTERRUPTED:
            # Nobody asked for other code, and its checkpoint is good only with the code that wrote it.
            old = index.recipes[run.recipe]
            recipe = dataclasses.replace(recipe, code=old.code, function=old.function)
        abandoned += bool(last and last.advanced and last.code != recipe.code)
        key = f"{index.facts.orders + 1}.{run.group}.{recipe.code}"
        used.setdefault(key, recipe)
        started[run.id] = [key, run.floor if run.state is State.PENDING or not last else last.number]
    order = {
        "pools": [plain(pool) for pool in pools],
        "recipes": [plain(recipe) | {"key": key} for key, recipe in used.items()],
        "start": started,
    }
    note = (
        f"The code has changed, so {count(abandoned, 'run')} will start afresh. Their old folders are kept."
    )
    return Proposal(order, [note] * bool(abandoned))


def submit(
    index: Index,
    groups: dict[str, Group],
    planned: list[RunRecord],
    selected: set[str],
    recipes: dict[str, Recipe],
    pools: Iterable[Pool],
    served: set[str],
) -> Proposal:
    """Make the plan current and start what needs it. `served` are the pools that have live workers."""
    # Runs that an earlier manifest dropped while they waited come back only when they are asked for.
    kept = {
        id for id, run in index.runs.items() if run.position is not None or run.state is not State.PENDING
    }
    named = [run for run in planned if run.id in selected or run.id in kept]
    starting, left = [], Counter[State]()
    keep_earlier = 0
    for run in named:
        old = index.runs.get(run.id)
        if old is None or (run.id in selected and _is_idle(index, old, served)):
            starting.append(old or run)
        elif run.id in selected:
            left[old.state] += 1
            earlier, now = index.recipes[old.recipe], recipes[run.group]
            keep_earlier += old.state is State.PENDING and dataclasses.replace(earlier, key=now.key) != now
    proposal = start(index, starting, recipes, pools)
    if [(run.id, run.params) for run in named] != [
        (run.id, run.params) for run in index.current()
    ] or groups != index.groups:
        proposal.order["plan"] = _encode(groups, named)

    new = sum(run.id not in index.runs for run in starting)
    words = {
        State.PENDING: "queued",
        State.RUNNING: "running",
        State.SUCCEEDED: "succeeded",
        State.FAILED: "failed",
    }
    parts = [
        (new, "new"),
        (len(starting) - new, "started again"),
        *((left[state], f"already {words[state]}") for state in words),
    ]
    split = ", ".join(f"{number:,} {what}" for number, what in parts if number)
    notes = [f"{index.folder.name}: {count(len(selected), 'run')} ({split})."]
    if left[State.FAILED]:
        notes.append("Failed runs stay failed until you ask: campaign retry")
    if keep_earlier:
        notes.append(
            f"{count(keep_earlier, 'queued run')} will keep their earlier code, site and resources. "
            "To change those, use `campaign cancel` and submit again."
        )
    ids = {run.id for run in named}
    if dropped := [run for run in index.current() if run.id not in ids]:
        done = sum(run.state is State.SUCCEEDED for run in dropped)
        unstarted = sum(run.state is State.PENDING for run in dropped)
        notes.append(
            f"The manifest no longer names {count(len(dropped), 'earlier run')}. "
            f"Their results ({done:,}) are kept, and stay out of the report"
            + (f"; {unstarted:,} that were waiting will not start." if unstarted else ".")
        )
    return Proposal(proposal.order, notes + proposal.notes)


def deserves_retry(index: Index, run: RunRecord, served: set[str], picked: bool) -> bool:
    if run.state is State.FAILED:
        return picked or run.attempts[-1].cause is not Cause.DIVERGED
    # A run that has failed and is waiting for another try should have the fix too.
    failing = run.state is State.PENDING and bool(run.attempts) and run.attempts[-1].outcome is Outcome.FAILED
    return failing or _is_idle(index, run, served)


def _is_idle(index: Index, run: RunRecord, served: set[str]) -> bool:
    """Whether a run is unfinished with nobody about to execute it."""
    if run.state is State.PENDING:
        return run.position is None or index.pool_of(run).key not in served
    return run.state is State.CANCELLED


def _encode(groups: dict[str, Group], runs: list[RunRecord]) -> dict[str, Any]:
    """A cell's parameters are written once for all of its seeds."""
    numbers: dict[int, int] = {}
    cells: list[object] = []
    for run in runs:
        if id(run.params) not in numbers:
            numbers[id(run.params)] = len(cells)
            cells.append([run.group, run.params])
    rows = [[run.id, numbers[id(run.params)], run.seed] for run in runs]
    return {"groups": [plain(group) for group in groups.values()], "cells": cells, "runs": rows}


def alone(index: Index, run: RunRecord, group: Group, recipe: Recipe, pool: Pool) -> Order:
    """The order for a campaign of one run."""
    fresh = RunRecord(run.id, run.group, run.seed, run.params)
    return start(index, [index.runs.get(run.id, fresh)], {run.group: recipe}, [pool]).order | {
        "plan": _encode({group.name: group}, [fresh])
    }

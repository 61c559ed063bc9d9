"""What `submit` and `retry` should order, given the state of the campaign. Pure functions."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from campaign.state.campaign import Campaign
from campaign.state.orders import Order, Plan, Start
from campaign.state.records import Cause, Group, Outcome, Pool, Recipe, RunRecord, State
from campaign.units import count

# The keys that change how a run executes and not which run it is.
HOW_NOT_WHAT = re.compile(
    r"(groups\.[^=]+\.)?(resources(\.\w+)?|retries|interruptions|timeout|stop_signal|site)="
)


@dataclass
class Proposal:
    """An order, and what to tell the user of it."""

    order: Order
    notes: list[str]


def start(
    campaign: Campaign, runs: Iterable[RunRecord], recipes: dict[str, Recipe], pools: Iterable[Pool]
) -> Proposal:
    """An order to execute runs by their group's recipe. Failed and cancelled ones get their retries back."""
    used: dict[str, Recipe] = {}
    started, abandoned = {}, 0
    for run in runs:
        recipe, last = recipes[run.group], run.attempts[-1] if run.attempts else None
        if last and run.state is State.PENDING and last.outcome is Outcome.INTERRUPTED:
            # Nobody asked for other code, and its checkpoint is good only with the code that wrote it.
            old = campaign.recipes[run.recipe]
            recipe = dataclasses.replace(recipe, code=old.code, function=old.function)
        abandoned += bool(last and last.advanced and last.code != recipe.code)
        key = f"{campaign.facts.orders + 1}.{run.group}.{recipe.code}"
        used.setdefault(key, recipe)
        started[run.id] = Start(key, run.floor if run.state is State.PENDING or not last else last.number)
    keyed = [dataclasses.replace(recipe, key=key) for key, recipe in used.items()]
    order = Order(pools=list(pools), recipes=keyed, start=started)
    note = (
        f"The code has changed, so {count(abandoned, 'run')} will start afresh. Their old folders are kept."
    )
    return Proposal(order, [note] * bool(abandoned))


def submit(
    campaign: Campaign,
    plan: Plan,
    selected: set[str],
    recipes: dict[str, Recipe],
    pools: Iterable[Pool],
    served: set[str],
) -> Proposal:
    """Make the plan current and start what needs it. `served` are the pools that have live workers."""
    # Runs that an earlier manifest dropped while they waited come back only when they are asked for.
    kept = {
        id for id, run in campaign.runs.items() if run.position is not None or run.state is not State.PENDING
    }
    named = [run for run in plan.runs if run.id in selected or run.id in kept]
    starting, left = [], Counter[State]()
    keep_earlier = 0
    for run in named:
        old = campaign.runs.get(run.id)
        if old is None or (run.id in selected and _is_idle(campaign, old, served)):
            starting.append(old or run)
        elif run.id in selected:
            left[old.state] += 1
            earlier, now = campaign.recipes[old.recipe], recipes[run.group]
            keep_earlier += old.state is State.PENDING and dataclasses.replace(earlier, key=now.key) != now
    proposal = start(campaign, starting, recipes, pools)
    if [(run.id, run.params) for run in named] != [
        (run.id, run.params) for run in campaign.current()
    ] or plan.groups != campaign.groups:
        proposal.order.plan = Plan(plan.groups, named)

    new = sum(run.id not in campaign.runs for run in starting)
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
    notes = [f"{campaign.name}: {count(len(selected), 'run')} ({split})."]
    if left[State.FAILED]:
        notes.append("Failed runs stay failed until you ask: campaign retry")
    if keep_earlier:
        notes.append(
            f"{count(keep_earlier, 'queued run')} will keep their earlier code, site and resources. "
            "To change those, use `campaign cancel` and submit again."
        )
    ids = {run.id for run in named}
    if dropped := [run for run in campaign.current() if run.id not in ids]:
        done = sum(run.state is State.SUCCEEDED for run in dropped)
        unstarted = sum(run.state is State.PENDING for run in dropped)
        notes.append(
            f"The manifest no longer names {count(len(dropped), 'earlier run')}. "
            f"Their results ({done:,}) are kept, and stay out of the report"
            + (f"; {unstarted:,} that were waiting will not start." if unstarted else ".")
        )
    return Proposal(proposal.order, notes + proposal.notes)


def deserves_retry(campaign: Campaign, run: RunRecord, served: set[str], picked: bool) -> bool:
    if run.state is State.FAILED:
        return picked or run.attempts[-1].cause is not Cause.DIVERGED
    # A run that has failed and is waiting for another try should have the fix too.
    failing = run.state is State.PENDING and bool(run.attempts) and run.attempts[-1].outcome is Outcome.FAILED
    return failing or _is_idle(campaign, run, served)


def _is_idle(campaign: Campaign, run: RunRecord, served: set[str]) -> bool:
    """Whether a run is unfinished with nobody about to execute it."""
    if run.state is State.PENDING:
        return run.position is None or campaign.pool_of(run).key not in served
    return run.state is State.CANCELLED


def alone(campaign: Campaign, run: RunRecord, group: Group, recipe: Recipe, pool: Pool) -> Order:
    """The order for a campaign of one run."""
    fresh = RunRecord(run.id, run.group, run.seed, run.params)
    order = start(campaign, [campaign.runs.get(run.id, fresh)], {run.group: recipe}, [pool]).order
    order.plan = Plan({group.name: group}, [fresh])
    return order

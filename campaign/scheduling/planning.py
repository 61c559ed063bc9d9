"""What `submit`, `retry` and `redo` should order, given the state of the campaign. Pure functions."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from campaign.errors import InputError
from campaign.state import rules, selection
from campaign.state.campaign import Campaign
from campaign.state.orders import Order, Plan, Start
from campaign.state.records import Cause, Group, Outcome, Pool, Recipe, RunRecord, State
from campaign.state.versions import Outdated
from campaign.units import count, some

RecipeOf = Callable[[RunRecord], Recipe]
# The parts of a recipe that are its code, as against its resources and limits.
CODE = ("function", "command", "code", "layout", "place", "commit", "trial", "declared")
ALREADY = {
    State.PENDING: "queued",
    State.RUNNING: "running",
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
}


@dataclass
class Proposal:
    """An order, and what to tell the user of it."""

    order: Order
    notes: list[str]


@dataclass
class Wish:
    """What a user asks of one submit."""

    plan: Plan
    selected: set[str]  # the runs that --only leaves
    recipe_of: RecipeOf
    outdated: Callable[[list[RunRecord]], Outdated] = field(default=lambda runs: Outdated())
    keep: bool = False
    redo: bool = False
    replace: bool = False


def start(campaign: Campaign, runs: Iterable[RunRecord], recipe_of: RecipeOf) -> Order:
    """An order to execute runs. Failed and cancelled ones get their retries back."""
    used: dict[str, Recipe] = {}
    started, prefix, shared_start = {}, str(campaign.facts.orders + 1), functools.cache(Start)
    for run in runs:
        recipe = recipe_of(run)
        used.setdefault(key := f"{prefix}.{run.group}.{recipe.code}{recipe.layout}.{recipe.pool}", recipe)
        fresh_budget = run.attempts and run.state is not State.PENDING
        started[run.id] = shared_start(key, run.attempts[-1].number if fresh_budget else run.floor)
    recipes = [dataclasses.replace(recipe, key=key) for key, recipe in used.items()]
    return Order(recipes=recipes, start=started)


def submit(campaign: Campaign, wish: Wish, served: set[str]) -> Proposal:
    """Make the plan current and start what needs it. `served` are the pools that have live workers."""
    known = campaign.runs
    # Runs that an earlier manifest dropped while they waited come back only when they are asked for.
    kept = {id for id, run in known.items() if run.position is not None or run.state is not State.PENDING}
    named = {run.id: run for run in wish.plan.runs if run.id in wish.selected or run.id in kept}
    dropped = [run for run in campaign.current() if run.id not in named]
    if not wish.replace:
        _protect_queue(campaign, dropped, served)
    starting = {id for id in wish.selected if id not in known or is_idle(campaign, known[id], served)}
    # Nobody asked for other code, so a run that was interrupted goes on with its own.
    resuming = {
        id for id in starting if id in known and _can_resume(campaign, known[id], wish.recipe_of(named[id]))
    }
    outdated = Outdated()
    if starting - resuming or wish.keep or wish.redo:
        stored = [dataclasses.replace(known[id], group=run.group) for id, run in named.items() if id in known]
        outdated = wish.outdated([run for run in stored if _is_bound_to_its_code(run, run.id in starting)])
    again = campaign.with_users(run.id for run in outdated.runs) & named.keys() if wish.redo else set()
    if outdated.runs and not (wish.keep or wish.redo):
        raise _would_mix(campaign, outdated, len(starting - resuming))
    starting, resuming = starting | again, resuming - again

    def recipe_of(run: RunRecord) -> Recipe:
        today = wish.recipe_of(named[run.id])
        if run.id not in resuming:
            return today
        return dataclasses.replace(
            today, **{name: getattr(campaign.recipes[run.recipe], name) for name in CODE}
        )

    order = start(campaign, [known.get(id, run) for id, run in named.items() if id in starting], recipe_of)
    order.redo = sorted(again)
    if wish.keep:
        order.keep = {run.id: wish.recipe_of(run).code for run in outdated.runs}
    with_today = starting - resuming
    runs = [run if id in with_today else _as_stored(known[id], run, wish) for id, run in named.items()]
    if wish.plan.groups != campaign.groups or not _is_same_plan(runs, campaign.current()):
        order.plan = Plan(wish.plan.groups, runs)
    return Proposal(order, [*_summary(campaign, wish, named, starting), *_dropped_note(dropped)])


def selected(campaign: Campaign, plan: Plan, only: Sequence[str]) -> set[str]:
    """The runs of a plan that `--only` picks, and those that they cannot do without."""
    if not only:
        return {run.id for run in plan.runs}
    for run in plan.runs:  # for a term such as state=failed
        run.state = campaign.runs.get(run.id, run).state
    ids, searches = {run.id for run in selection.select(plan.runs, only)}, set()
    for run in reversed(plan.runs):  # a run comes after those that it waits for
        if run.id in ids or run.group in searches:
            ids.update([run.id], *run.needs.values())
            searches.add(plan.groups[run.group].best_of)
    return ids


def _is_same_plan(new: list[RunRecord], old: list[RunRecord]) -> bool:
    listed = operator.attrgetter("id", "group", "params", "assumed", "needs")
    return len(new) == len(old) and all(map(operator.eq, map(listed, new), map(listed, old)))


def _as_stored(stored: RunRecord, planned: RunRecord, wish: Wish) -> RunRecord:
    """A run that keeps its code keeps its parameters too, which is all that this code may understand."""
    if stored.params == planned.params and not stored.assumed:
        return planned
    known = stored.known_params
    renewed = {*wish.plan.groups[planned.group].grid, *wish.recipe_of(planned).inputs}  # data may have moved
    params = planned.params | {key: value for key, value in known.items() if key not in renewed}
    return dataclasses.replace(planned, params=params, assumed=[key for key in params if key not in known])


def _can_resume(campaign: Campaign, run: RunRecord, today: Recipe) -> bool:
    recent = rules.recent(run)
    interrupted = run.state is State.PENDING and bool(recent) and recent[-1].outcome is Outcome.INTERRUPTED
    return interrupted and bool(campaign.recipes[run.recipe].layout) == bool(today.layout)


def _is_bound_to_its_code(run: RunRecord, starting: bool) -> bool:
    """Whether its result comes, or will come, at least in part from the code that it has now."""
    if not starting:
        return run.state in (State.SUCCEEDED, State.RUNNING, State.PENDING)
    return any(each.outcome is not Outcome.FAILED for each in rules.recent(run)[-1:])


def _would_mix(campaign: Campaign, outdated: Outdated, joining: int) -> InputError:
    done = sum(run.state is State.SUCCEEDED for run in outdated.runs)
    kinds = {"finished run": done, "unfinished run": len(outdated.runs) - done}
    earlier = " and ".join(count(number, noun) for noun, number in kinds.items() if number)
    return InputError(
        f"Nothing was submitted: {count(joining, 'run')} would get other code than {earlier} had.\n"
        f"Changed since: {some(sorted(outdated.files), 10)}\n"
        "If that changes the results, add --redo to run the earlier ones again from scratch "
        f"(or: campaign redo {campaign.name}).\n"
        "If it does not, add --keep."
    )


def _protect_queue(campaign: Campaign, dropped: list[RunRecord], served: set[str]) -> None:
    queued = [
        run
        for run in dropped
        if run.state is State.RUNNING or (run.state is State.PENDING and not is_idle(campaign, run, served))
    ]
    if queued:
        raise InputError(
            f"Nothing was submitted: {campaign.name} has {count(len(queued), 'run')} queued or running that "
            "this manifest does not name.\n"
            f"To try something beside them, add --set name={campaign.name}-trial\n"
            "To withdraw those that wait, add --replace."
        )


def _summary(campaign: Campaign, wish: Wish, named: dict[str, RunRecord], starting: set[str]) -> list[str]:
    left = [campaign.runs[id] for id in wish.selected - starting]
    states, new = Counter(run.state for run in left), len(starting - campaign.runs.keys())
    parts = {"new": new, "started again": len(starting) - new}
    parts |= {f"already {word}": states[state] for state, word in ALREADY.items()}
    split = ", ".join(f"{number:,} {what}" for what, number in parts.items() if number)
    notes = [f"{campaign.name}: {count(len(left) + len(starting), 'run')} ({split})."]
    if states[State.FAILED]:
        notes.append("Failed runs stay failed until you ask: campaign retry")

    def settings(recipe: Recipe) -> object:
        return recipe.code, recipe.pool, recipe.retries, recipe.timeout

    waiting = [run for run in left if run.state is State.PENDING]
    if differ := sum(
        settings(campaign.recipes[run.recipe]) != settings(wish.recipe_of(named[run.id])) for run in waiting
    ):
        notes.append(
            f"{count(differ, 'queued run')} will keep their earlier code, site and resources. "
            "To change those, use `campaign cancel` and submit again."
        )
    return notes


def _dropped_note(dropped: list[RunRecord]) -> list[str]:
    if not dropped:
        return []
    states = Counter(run.state for run in dropped)
    waiting = f"; {states[State.PENDING]:,} that were waiting will not start" if states[State.PENDING] else ""
    return [
        f"The manifest no longer names {count(len(dropped), 'earlier run')}. "
        f"Their results ({states[State.SUCCEEDED]:,}) are kept, and stay out of the report{waiting}.",
        *(
            ["If they should still count, see `was` and `defaults` in the manual."]
            if states[State.SUCCEEDED]
            else []
        ),
    ]


def deserves_retry(campaign: Campaign, run: RunRecord, served: Collection[str], picked: bool) -> bool:
    if run.state is State.FAILED:
        return picked or run.attempts[-1].cause is not Cause.DIVERGED
    # A run that has failed and is waiting for another try should have the fix too.
    failing = run.state is State.PENDING and any(
        each.outcome is Outcome.FAILED for each in rules.recent(run)[-1:]
    )
    return failing or is_idle(campaign, run, served)


def is_idle(campaign: Campaign, run: RunRecord, served: Collection[str]) -> bool:
    """Whether a run is unfinished with nobody about to execute it."""
    if run.state is State.PENDING:
        # One that waits for others gets its workers from theirs.
        return run.position is None or not (served if run.held else campaign.pool_of(run).key in served)
    return run.state is State.CANCELLED


def alone(campaign: Campaign, run: RunRecord, group: Group, recipe: Recipe, pool: Pool) -> Order:
    """The order for a campaign of one run."""
    fresh = RunRecord(run.id, run.group, run.seed, run.params, assumed=run.assumed)
    order = start(campaign, [campaign.runs.get(run.id, fresh)], lambda _: recipe)
    group = dataclasses.replace(group, search=None, best_of=None)
    order.plan, order.pools = Plan({group.name: group}, [fresh]), [pool]
    return order

"""Reading finished runs' scores again, after the manifest has corrected where they are."""

from __future__ import annotations

import dataclasses

from campaign import units
from campaign.state import verdict
from campaign.state.orders import Plan
from campaign.state.records import Outcome, State
from campaign.state.store import Reader


def rescore(store: Reader, plan: Plan) -> list[str]:
    """Record the scores that the plan's `metrics` finds, for runs that were read otherwise. Returns notes."""
    campaign, found, problems = store.campaign, 0, []
    for planned in plan.runs if campaign.runs else []:
        run, group = campaign.runs.get(planned.id), plan.groups[planned.group]
        if not group.command or not run or run.state not in (State.SUCCEEDED, State.FAILED):
            continue
        last = run.attempts[-1]
        if last.exit_code != 0 or last.pruned or last.source == verdict.source_name(group.metrics):
            continue
        recipe = dataclasses.replace(
            campaign.recipes[last.recipe], metrics=group.metrics, metric=group.metric
        )
        blank = dataclasses.replace(last, cause=None, detail="", revision=last.revision + 1)
        again = verdict.judge(store.folder, run, blank, recipe, None, last.ended or 0.0, 0)
        if again.outcome is Outcome.SUCCEEDED:
            store.record(again)
            found += 1
        elif again.outcome is Outcome.FINAL:
            problems.append(again.detail)
    notes = [f"Read the scores of {units.count(found, 'finished run')} again."] if found else []
    if problems:
        runs = units.count(len(problems), "finished run")
        notes.append(f"The scores of {runs} stay as they were: {problems[0]}")
    return notes

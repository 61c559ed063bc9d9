"""Picking runs by `key=value` terms, and naming them for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from campaign import units
from campaign.errors import InputError, suggest
from campaign.state.campaign import Campaign
from campaign.state.records import Group, RunRecord, State
from campaign.units import label


def _value(run: RunRecord, key: str) -> Any:
    if key in run.params:
        return run.params[key]
    return getattr(run, key) if key in ("id", "group", "seed", "state", "trial") else None


def _matches(value: Any, text: str) -> bool:
    if isinstance(value, int | float) and not isinstance(value, bool):
        first, dots, last = text.partition("..")
        try:
            return float(first) <= value <= float(last if dots else first)
        except ValueError:
            return False
    return label(value) == text


def select(runs: list[RunRecord], terms: Sequence[str]) -> list[RunRecord]:
    """The runs that match every term. A term may list values, `model=a,b`, or give a range, `seed=42..44`."""
    for term in terms:
        key, equals, text = term.partition("=")
        if not equals:
            raise InputError(f"'{term}' is not KEY=VALUE, as in model=agcrn, seed=42 or group=detection.")
        having = [run for run in runs if key in run.params or _value(run, key) is not None]
        if not having:
            keys = {"group", "seed", "id", "state", *(name for run in runs for name in run.params)}
            raise InputError(f"{term}: no run has '{key}'. {suggest(key, sorted(keys))}")
        wanted = {text, *text.split(",")}
        runs = [run for run in having if any(_matches(_value(run, key), each) for each in wanted)]
        if not runs:
            values = dict.fromkeys(label(_value(run, key)) for run in having)
            raise InputError(f"No run matches {' '.join(terms)}. {suggest(text, list(values)[:1000])}")
    return runs


def one(campaign: Campaign, terms: Sequence[str]) -> RunRecord:
    """The one run that an id prefix, or some terms, name."""
    if len(terms) == 1 and "=" not in terms[0]:
        found = [run for run in campaign.runs.values() if run.id.startswith(terms[0])]
        if not found:
            raise InputError(f"No run of {campaign.name} has an id that starts with '{terms[0]}'.")
    else:
        found = select(campaign.current(), terms)
    if len(found) > 1:
        listed = "".join(
            f"\n  {run.id}  {describe(run, campaign.groups.get(run.group))}" for run in found[:10]
        )
        raise InputError(f"{len(found):,} runs match; name one:{listed}")
    return found[0]


def printable(text: str) -> str:
    """Users' text on one line, with no control characters for a terminal to obey."""
    return (
        text
        if text.isprintable()
        else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
    )


def cell_name(run: RunRecord, group: Group | None) -> str:
    return printable(
        units.cell_name({axis: run.params.get(axis) for axis in group.grid} if group else {}, " ")
    )


def describe(run: RunRecord, group: Group | None) -> str:
    trial = "" if run.trial is None else f"trial={run.trial}"
    return " ".join(filter(None, [run.group, cell_name(run, group), trial, f"seed={run.seed}"]))


def counts(runs: list[RunRecord]) -> str:
    tally = Counter(run.state for run in runs)
    others = [
        f"{tally[state]:,} {state}"
        for state in (State.RUNNING, State.PENDING, State.FAILED, State.CANCELLED)
        if tally[state]
    ]
    pruned = sum(run.pruned for run in runs if run.trial is not None)
    early = f" ({pruned:,} pruned)" if pruned else ""
    return ", ".join([f"{tally[State.SUCCEEDED]:,} of {len(runs):,} succeeded{early}", *others])

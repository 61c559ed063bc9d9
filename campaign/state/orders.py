"""An order: one change to what should run. Orders are numbered, so all readers agree on their sequence."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from campaign.state.records import Group, Pool, Recipe, Request, RunRecord, Source, build, plain

# A worker may be older than the command that writes an order. It skips keys that it does not know, so keys
# may be added without a new format.
FORMAT = 1
HALTED = "stopped early: "  # in a stored reason, this marks a group that cannot start
# The fields that are stored as they are, and those that are lists of records.
PLAIN = ("facts", "redo", "keep", "assign", "gone")
RECORDS: dict[str, type] = {"pools": Pool, "recipes": Recipe, "sources": Source}


@dataclass
class Plan:
    """The runs that the manifest names, in the order in which they should execute."""

    groups: dict[str, Group]
    runs: list[RunRecord]


class Start(NamedTuple):
    """How one run is to execute from now on."""

    recipe: str
    floor: int  # attempts up to this number no longer count against its retries


@dataclass
class Order:
    """Whatever is left at its default stays as it was."""

    facts: dict[str, Any] = field(default_factory=dict)  # new values for fields of Facts
    pools: list[Pool] = field(default_factory=list)
    recipes: list[Recipe] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    plan: Plan | None = None
    redo: list[str] = field(default_factory=list)  # runs whose attempts so far no longer count
    start: dict[str, Start] | None = None  # by run; even an empty one says that the user wants workers
    keep: dict[str, str] = field(default_factory=dict)  # by run, the code under which its result stands
    assign: dict[str, dict[str, Any]] = field(default_factory=dict)  # by run, the parameters chosen for it
    cancel: list[str] = field(default_factory=list)  # runs
    reason: str = ""  # for the cancel
    halt: bool = False  # whether the cancel is ours, because the runs' group cannot start
    gone: list[str] = field(default_factory=list)  # workers given up for dead; one that lives must stop


def encode(order: Order) -> str:
    stored: dict[str, Any] = {"format": FORMAT, "time": time.time()}
    stored |= {name: getattr(order, name) for name in (*PLAIN, *RECORDS)}
    if order.plan:
        stored["plan"] = _encode_plan(order.plan)
    if order.start is not None:
        stored["start"] = order.start
    if order.cancel:
        stored |= {"cancel": order.cancel, "reason": HALTED + order.reason if order.halt else order.reason}
    return json.dumps(stored, default=plain)


def decode(stored: dict[str, Any]) -> Order:
    order = Order(**{name: stored[name] for name in (*PLAIN, "cancel") if name in stored})
    for name, kind in RECORDS.items():
        setattr(order, name, [build(kind, each) for each in stored.get(name, [])])
    reason = stored.get("reason", "")
    order.reason, order.halt = reason.removeprefix(HALTED), reason.startswith(HALTED)
    if order.facts.get("request"):
        order.facts["request"] = build(Request, order.facts["request"])
    if "plan" in stored:
        order.plan = _decode_plan(stored["plan"])
    if "start" in stored:
        order.start = {run: Start(*start) for run, start in stored["start"].items()}
    return order


def _encode_plan(plan: Plan) -> dict[str, Any]:
    """A cell's parameters are written once for all of its seeds.

    Those that are only assumed stand apart, or an older worker would hand them to code that refuses them.
    """
    numbers: dict[str, int] = {}
    cells: list[object] = []
    rows, assumed = [], {}
    for run in plan.runs:
        number = numbers.setdefault(repr((run.group, run.params, run.assumed)), len(numbers))
        if number == len(cells):
            cells.append([run.group, run.known_params])
            if run.assumed:
                assumed[number] = {key: run.params[key] for key in run.assumed}
        rows.append([run.id, number, run.seed])
    stored = {"groups": list(plan.groups.values()), "cells": cells, "runs": rows, "assumed": assumed}
    stored["needs"] = {run.id: run.needs for run in plan.runs if run.needs}
    stored["trials"] = {run.id: run.trial for run in plan.runs if run.trial is not None}
    return stored


def _decode_plan(stored: dict[str, Any]) -> Plan:
    cells = []
    for number, (group, known) in enumerate(stored["cells"]):
        assumed = stored.get("assumed", {}).get(str(number), {})
        cells.append((group, known | assumed, list(assumed)))
    runs = [
        RunRecord(id, cells[cell][0], seed, cells[cell][1], assumed=cells[cell][2])
        for id, cell, seed in stored["runs"]
    ]
    needs, trials = stored.get("needs", {}), stored.get("trials", {})
    for run in runs if needs or trials else []:
        run.needs, run.trial = needs.get(run.id, {}), trials.get(run.id)
    return Plan({group["name"]: build(Group, group) for group in stored["groups"]}, runs)

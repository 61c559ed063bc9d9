"""Finding the stored run that a planned one stands for, although their ids differ.

That is so after a new parameter (declared by the task, or under `defaults`), and after a change that `was`
calls harmless. The planned run then takes the stored run's id.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from campaign.errors import InputError
from campaign.manifest.expand import Cell, Cells, Expansion, program
from campaign.state.campaign import Campaign
from campaign.state.records import RunRecord, State

Shape = tuple[tuple[str, "Shape | None"], ...]  # the keys of a mapping, and of the mappings in it


def _shape(params: dict[str, Any]) -> Shape:
    return tuple((key, _shape(value) if isinstance(value, dict) else None) for key, value in params.items())


def _prune(values: dict[str, Any], shape: Shape) -> dict[str, Any]:
    return {
        key: _prune(values[key], inner)
        if inner is not None and isinstance(values[key], dict)
        else values[key]
        for key, inner in shape
        if key in values
    }


def _same(one: Any, other: Any) -> bool:
    """0 is 0.0 here, but true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _identity_then(cells: Cells, cell: Cell, shape: Shape) -> str | None:
    """A cell's identity in the days when runs had only these parameters, if it existed then."""
    pruned = _prune(cell.identity, shape)
    if pruned == cell.identity:
        return cell.text
    given = _prune(cell.given, shape)
    lacking = {key: value for key, value in cells.defaults.items() if key not in dict(shape)}
    try:
        then = cells.resolve(given | lacking)
    except InputError:
        return None
    return cells.text(pruned) if _same(then.identity, cell.identity) else None


def _candidates(campaign: Campaign, cells: Cells) -> Iterator[tuple[RunRecord, list[str]]]:
    """Each of a group's planned runs, with the ids that it may have had."""
    name, spec = cells.name, cells.spec
    stored = [run for run in campaign.runs.values() if run.group in (name, spec.was)]
    shapes = {_shape(run.params) for run in stored}
    shapes |= {_shape(run.known_params) for run in stored if run.assumed}
    programs = {(run.group, run.recipe) for run in stored}
    recipes = [(group, campaign.recipes[key]) for group, key in programs]
    earlier = [(group, program(each.command or spec.task, each.env)) for group, each in recipes]
    earlier += [
        (each.name, program(each.task or each.command, each.env)) for each in campaign.groups.values()
    ]
    earlier += [(spec.was or name, cells.program)]
    earlier = [each for each in earlier if each[0] in (name, spec.was) and each[1]]
    for cell in cells.cells:
        forms: dict[tuple[str, str], None] = {}
        for shape in shapes:
            if text := _identity_then(cells, cell, shape):
                # A new parameter comes with a new word in the command.
                gained = not spec.defaults.keys() <= dict(shape).keys()
                for group, what in [(name, cells.program), *earlier]:
                    if group == spec.was or (group == name and (gained or what == cells.program)):
                        forms[cells.prefix(group, what), text] = None
        forms.pop((cells.prefix(name, cells.program), cell.text), None)
        ordered = sorted(forms)
        for run in cell.runs:
            yield run, [cells.run_id(prefix, run, text) for prefix, text in ordered]


def adopt(campaign: Campaign, plan: Expansion) -> None:
    """Give planned runs the ids of the stored runs that they stand for, and note that in the plan."""
    if not campaign.runs:
        return
    plan.aliases = dict(campaign.facts.aliases)
    used: set[str] = set()
    for cells in plan.cells.values():  # those that others need come first
        if cells.needs:
            cells.name_runs()
        _adopt_group(campaign, cells, plan.aliases, used)


def _adopt_group(campaign: Campaign, cells: Cells, aliases: dict[str, str], used: set[str]) -> None:
    claims = []
    for run, ids in _candidates(campaign, cells):
        if not ids and run.id not in aliases:  # as for nearly all runs
            used.add(run.id)
            continue
        # What the manifest says today comes before what an earlier one said.
        found = [(1, id) for each in ids for id in (each, aliases.get(each, ""))]
        for rank, id in [(0, run.id), *found, (2, aliases.get(run.id, ""))]:
            if stored := campaign.runs.get(id):
                claims.append(((stored.state is not State.SUCCEEDED, rank, not stored.attempts), run.id, id))
    own = {run.id for run in cells.runs}
    taken: dict[str, str] = {}  # stored ids, by planned
    for _, planned, id in sorted(claims, key=lambda claim: claim[0]):
        if planned not in taken and id not in used and (id == planned or id not in own):
            taken[planned] = id
            used.add(id)
    for run in cells.runs:
        aliases.pop(run.id, None)
        if taken.get(run.id, run.id) != run.id:
            aliases[run.id] = taken[run.id]
            run.id = taken[run.id]

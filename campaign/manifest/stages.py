"""How groups depend on each other: the order that this gives them, and which runs each run needs."""

from __future__ import annotations

import graphlib

from campaign.errors import suggest
from campaign.manifest import marks
from campaign.manifest.document import Document
from campaign.manifest.schema import GroupSpec, Manifest
from campaign.state.grouping import grouped, place
from campaign.state.records import RunRecord

MOST_NEEDS = 2_000_000  # pairs of runs, in one group


def in_order(document: Document, manifest: Manifest) -> list[str]:
    """The groups, each after those that it depends on, and otherwise as they are written."""
    earlier = {}
    for name, spec in manifest.groups.items():
        earlier[name] = [*spec.needs, *filter(None, [spec.best_of])]
        for other in earlier[name]:
            if other not in manifest.groups:
                key = ("groups", name, "needs" if other in spec.needs else "best_of")
                raise document.error(key, f"{other!r} is not a group. {suggest(other, manifest.groups)}")
    try:
        graphlib.TopologicalSorter(earlier).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        raise document.error(
            ("groups", circle[0]), f"groups wait in a circle: {' needs '.join(circle)}."
        ) from None
    ordered: dict[str, None] = {}
    while len(ordered) < len(earlier):
        ordered[
            next(name for name in earlier if name not in ordered and set(earlier[name]) <= set(ordered))
        ] = None
    return list(ordered)


def needed(
    document: Document,
    name: str,
    spec: GroupSpec,
    runs: list[RunRecord],
    other: str,
    its: GroupSpec,
    theirs: list[RunRecord],
) -> list[list[RunRecord]]:
    """For each run, those of another group that agree with it on the axes that both have, and on the seed."""
    axes = [axis for axis in spec.axes if axis in its.axes]
    used = {mark for word in spec.words for mark in marks.names(word)}
    by_place = grouped(theirs, lambda run: place(run, axes))
    by_seed = grouped(theirs, lambda run: (place(run, axes), run.seed))
    found, key = [], ("groups", name, "needs")
    for run in runs:
        every = by_place[place(run, axes)]
        same_seed = [] if f"{other}.dirs" in used else by_seed[place(run, axes), run.seed]
        found.append(same_seed or every)
        which = ", ".join(
            [*(f"{axis}={marks.text(run.params.get(axis))}" for axis in axes), f"seed={run.seed}"]
        )
        lacks_seed = (
            not same_seed and len(spec.seeds) > 1 and len(its.seeds) > 1 and f"{other}.dirs" not in used
        )
        if not every or lacks_seed:
            raise document.error(key, f"{other} has no run with {which}.")
        if f"{other}.dir" in used and len(found[-1]) > 1:
            raise document.error(
                key,
                f"{{{other}.dir}} could be any of {len(found[-1]):,} runs for {which}. "
                f"Give this group the axes and seeds of {other}, or take them all with {{{other}.dirs}}.",
            )
    if sum(map(len, found)) > MOST_NEEDS:
        raise document.error(key, f"the runs would need over {MOST_NEEDS:,} others in all.")
    return found

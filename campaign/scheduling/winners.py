"""Giving the runs of a `best_of` group their parameters, once the group that they follow has ended."""

from __future__ import annotations

import functools

from campaign.state import ranking
from campaign.state.campaign import Campaign
from campaign.state.grouping import by_group, grouped, place
from campaign.state.orders import Order
from campaign.state.records import UNFINISHED, Group, RunRecord, State


def due(campaign: Campaign) -> Order | None:
    """The order that is called for now, if any. Every reader of the same files comes to the same one."""
    followers = [group for group in campaign.groups.values() if group.best_of]
    runs, order = by_group(campaign.current() if followers else []), Order()
    for group in followers:
        source = campaign.groups[group.best_of or ""]
        key = functools.partial(place, axes=ranking.shared_axes(group, source))
        waiting = grouped((run for run in runs[group.name] if not run.settled and not run.stopped), key)
        rivals = grouped(runs[source.name] if waiting else [], key)
        for where, members in waiting.items():
            _decide(order, group, source, rivals[where], [run.id for run in members])
    return order if order.assign or order.cancel else None


def _decide(order: Order, group: Group, source: Group, rivals: list[RunRecord], ids: list[str]) -> None:
    if any(run.state in UNFINISHED for run in rivals):
        return
    # A search that was cut short has no winner: nobody would know that it is only the best so far.
    complete = all(run.state is not State.CANCELLED for run in rivals)
    if complete and (best := ranking.ranked(source, rivals)):
        params = best[0].runs[0].params
        chosen = {key: params[key] for key in group.inherits if key in params}
        order.assign |= dict.fromkeys(ids, chosen)
    else:
        why = (
            f"none of its settings gave a {ranking.criterion(source)[0]}" if complete else "it was cut short"
        )
        order.cancel += ids
        order.reason = f"{source.name} has no winner: {why}"

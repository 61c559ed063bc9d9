from __future__ import annotations

import copy

import click

from campaign import api, units
from campaign.commands import options
from campaign.errors import InputError
from campaign.manifest.request import Prepared
from campaign.scheduling import decisions, ordering, planning
from campaign.scheduling.reconcile import View
from campaign.slurm import client, limits
from campaign.state import selection
from campaign.state.folder import find
from campaign.state.records import RunRecord, State
from campaign.state.store import Writer


@click.command("retry")
@options.name
@options.only
@options.sets
@options.site
@options.local
@options.wait
@click.option(
    "--assume-gone", is_flag=True, help="Vouch that workers on a machine that cannot be asked have ended."
)
def command(
    name: str | None,
    only: tuple[str, ...],
    sets: tuple[str, ...],
    site: str | None,
    local: bool,
    wait: bool,
    assume_gone: bool,
) -> None:
    """Start failed and cancelled runs again.

    They get the code, site and resources as these are now, and all of their retries. A diverged run is a
    result, and is started again only when --only picks it.

    \b
    Examples:
      campaign retry
      campaign retry full --only model=stgode --set resources.memory=64G
    """
    with api.writing(find(name)) as store:
        options.leave(_retry(store, only, sets, site, local, wait, assume_gone))


def _retry(
    store: Writer,
    only: tuple[str, ...],
    sets: tuple[str, ...],
    site: str | None,
    local: bool,
    wait: bool,
    assume_gone: bool,
) -> api.Submitted:
    if not store.campaign.facts.request:
        raise InputError(
            f"{store.folder.path} was not made from a manifest. Repeat the command that made it."
        )
    request = copy.deepcopy(store.campaign.facts.request)
    if changing := [each for each in sets if not planning.HOW_NOT_WHAT.match(each)]:
        raise InputError(f"--set {changing[0]} would make other runs. Give it to `campaign submit`.")
    request.sets += sets
    request.site, request.local = site or request.site, request.local and not site
    remembered = copy.copy(request)  # without --local, or a later retry would train on the login node
    request.local |= local
    view = ordering.steady_view(store, assume_gone)
    chosen = selection.select(store.campaign.current(), only)

    def targets(view: View) -> list[RunRecord]:
        served = decisions.served(store.campaign, view)
        return [
            run for run in chosen if planning.deserves_retry(store.campaign, run, served, picked=bool(only))
        ]

    if not targets(view) and not store.campaign.tally(State.PENDING):
        diverged = sum(run.state is State.FAILED for run in chosen)
        click.echo(
            "Nothing to retry."
            + (
                f" To repeat {units.count(diverged, 'diverged run')}, add --only state=failed."
                if diverged
                else ""
            )
        )
        return api.finish(store, chosen, request.local and wait, wait)

    prepared = Prepared(request)
    if not request.local:
        client.require()
    pools, recipes = {}, {}
    for group, run in {run.group: run for run in chosen}.items():
        old, spec = store.campaign.recipes[run.recipe], prepared.manifest.groups.get(group)
        if spec is None or (spec.command, spec.task or "") != (
            old.command,
            store.campaign.groups[group].task,
        ):
            raise InputError(
                f"{request.manifest} has changed the task of '{group}', so it makes other runs. Submit it."
            )
        pools[group] = prepared.pool(group, None if request.local else limits.tables())
        recipes[group] = prepared.recipe(group, pools[group], old.inputs, old.metric)
    prepared.save_code(store.folder)

    def propose(view: View) -> planning.Proposal:
        again = targets(view)
        proposal = planning.start(store.campaign, again, recipes, pools.values())
        proposal.order.facts["request"] = remembered
        said = f"{store.folder.name}: starting {units.count(len(again), 'run')} again."
        return planning.Proposal(proposal.order, [said, *proposal.notes, *prepared.notes])

    ordering.start(store, propose, request.local)
    return api.finish(store, chosen, request.local, wait)

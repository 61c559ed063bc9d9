"""From a checked manifest to the order that `submit` gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from campaign.manifest.request import Prepared
from campaign.scheduling import decisions, planning
from campaign.scheduling.reconcile import View
from campaign.scheduling.rescoring import rescore
from campaign.state import versions
from campaign.state.campaign import Campaign
from campaign.state.records import RunRecord
from campaign.state.store import Reader, Writer


@dataclass
class Submission:
    """One submit: its manifest, and the command's options."""

    prepared: Prepared
    only: Sequence[str]
    workers: int | None
    keep: bool
    redo: bool
    replace: bool
    _asked_for: set[str] = field(default_factory=set)  # runs

    def propose(self, store: Reader, view: View) -> planning.Proposal:
        """The order for the campaign as it is now. With a Writer, the code that it needs is saved too."""
        prepared, campaign, plan = self.prepared, store.campaign, self.prepared.plan
        rescored, selected = rescore(store, plan), planning.selected(campaign, plan, self.only)

        def outdated(runs: list[RunRecord]) -> versions.Outdated:
            return versions.outdated(store.folder, campaign, runs, prepared.location)

        wish = planning.Wish(plan, selected, prepared.recipe, outdated, self.keep, self.redo, self.replace)
        proposal = planning.submit(campaign, wish, decisions.served(campaign, view))
        order = prepared.complete(proposal.order, campaign)
        order.facts.update(request=prepared.request, workers=self.workers, aliases=plan.aliases)
        order.facts.update(note=prepared.manifest.note, notify=prepared.manifest.notify or [])
        if isinstance(store, Writer) and (order.recipes or order.keep):
            prepared.save_code()
        selected.update(order.redo)
        self._asked_for = selected
        proposal.notes += [*rescored, *prepared.notes]
        return proposal

    def runs(self, campaign: Campaign) -> list[RunRecord]:
        """The runs that were asked for, once the order is given."""
        return [run for run in campaign.current() if run.id in self._asked_for]

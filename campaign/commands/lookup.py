"""Finding the run that a command's words name."""

from __future__ import annotations

from collections.abc import Sequence

from campaign.errors import InputError
from campaign.state import selection
from campaign.state.folder import campaigns, find
from campaign.state.ledger import replay
from campaign.state.records import RunRecord
from campaign.state.store import Reader


def find_run(name: str | None, terms: Sequence[str]) -> tuple[Reader, RunRecord]:
    """An id is looked for in every campaign, starting with the last."""
    first = find(name)
    store = replay(first, save=False)
    try:
        return store, selection.one(store.campaign, terms)
    except InputError:
        if (
            name is None
            and "=" not in terms[0]
            and not any(id.startswith(terms[0]) for id in store.campaign.runs)
        ):
            for folder in campaigns():
                other = replay(folder, save=False)
                if any(id.startswith(terms[0]) for id in other.campaign.runs):
                    return other, selection.one(other.campaign, terms)
        raise

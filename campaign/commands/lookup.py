"""Finding the run that a command's words name."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from campaign.state import selection
from campaign.state.folder import campaigns, find
from campaign.state.ledger import replay
from campaign.state.records import RunRecord
from campaign.state.store import Reader


def find_run(name: str | None, terms: Sequence[str]) -> tuple[Reader, RunRecord]:
    """An id is looked for in every campaign, starting with the last."""
    store = replay(find(name), save=False)
    if name is None and "=" not in terms[0]:
        everywhere = itertools.chain([store], (replay(folder, save=False) for folder in campaigns()))
        having = (each for each in everywhere if any(id.startswith(terms[0]) for id in each.campaign.runs))
        store = next(having, store)
    return store, selection.one(store.campaign, terms)

"""Finding the run that a command's words name."""

from __future__ import annotations

from collections.abc import Sequence

from campaign.errors import InputError
from campaign.state import selection
from campaign.state.folder import campaigns, find
from campaign.state.index import Index
from campaign.state.ledger import Ledger
from campaign.state.records import RunRecord


def find_run(name: str | None, terms: Sequence[str]) -> tuple[Index, RunRecord]:
    """An id is looked for in every campaign, starting with the last."""
    first = find(name)
    index = Ledger(first, read_only=True).index
    try:
        return index, selection.one(index, terms)
    except InputError:
        if name is None and "=" not in terms[0] and not any(id.startswith(terms[0]) for id in index.runs):
            for folder in campaigns():
                other = Ledger(folder, read_only=True).index
                if any(id.startswith(terms[0]) for id in other.runs):
                    return other, selection.one(other, terms)
        raise

"""The errors that a command shows as one message, with no traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class CampaignError(Exception):
    """Something outside the user's input stopped the command."""

    exit_code = 1


class InputError(CampaignError, ValueError):
    """The user's input is wrong. The message names the culprit and the remedy."""

    exit_code = 2


def suggest(word: object, choices: Iterable[object]) -> str:
    """A sentence that names the nearest choice, and the others if they are few."""
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0.5)
    parts = [f"Did you mean '{nearest[0]}'?"] if nearest else []
    if names and (not nearest or 1 < len(names) <= 12):
        parts.append(f"Choices: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}.")
    return " ".join(parts)

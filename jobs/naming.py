"""Telling which of the shipped tasks a group runs."""

from __future__ import annotations

import re

from campaign import Group


def task_of(group: Group) -> str:
    """The task's registered name, also where the manifest gives its path."""
    return re.sub(r"^campaign_jobs\.(\w+)\.task:", r"\1.", group.task)

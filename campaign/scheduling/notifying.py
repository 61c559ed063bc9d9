"""Running the manifest's `notify` command, once, when a campaign has ended or stalled."""

from __future__ import annotations

import subprocess
from collections import Counter

from campaign import files
from campaign.state.moving import Move
from campaign.state.records import State
from campaign.state.selection import counts, describe, printable
from campaign.state.store import Reader

PATIENCE = 60  # seconds


def notify(store: Reader, stalled: str = "") -> None:
    """Call this when leaving a campaign. `stalled` is why its remaining runs will get no worker."""
    campaign, request = store.campaign, store.campaign.facts.request
    if not campaign.facts.notify or not request or (campaign.has_work() and not stalled):
        return
    # Several workers may see the end together. One of them creates this file.
    marker = (
        store.folder.slurm / f"notified-{campaign.facts.asked if stalled else 0}-{campaign.attempt_count()}"
    )
    try:
        if files.create(marker, ""):
            cwd = Move.of(store.folder, request.cwd, request.home).apply(request.cwd)
            text = summary(store, stalled)
            subprocess.run(
                campaign.facts.notify, cwd=cwd, input=text, text=True, timeout=PATIENCE, check=True
            )
    except (OSError, subprocess.SubprocessError) as error:
        print(f"notify failed: {error}", flush=True)


def summary(store: Reader, stalled: str) -> str:
    campaign, runs = store.campaign, store.campaign.current()
    lines = [
        f"{campaign.name} has {'stalled' if stalled else 'ended'}: {counts(runs)}.",
        *filter(None, [stalled]),
    ]
    failed = [run for run in runs if run.state is State.FAILED]
    examples = {run.attempts[-1].detail: run for run in reversed(failed)}
    for detail, number in Counter(run.attempts[-1].detail for run in failed).most_common(5):
        run = examples[detail]
        lines.append(
            f"{number} failed, such as {describe(run, campaign.groups[run.group])}: {printable(detail)}"
        )
    return "\n".join([*lines, f"Its folder: {store.folder.path}", ""])

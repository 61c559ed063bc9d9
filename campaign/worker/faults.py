"""Faults that show only across runs: a bug that stops every run, and a node that does. Pure functions."""

from __future__ import annotations

import re
from collections import defaultdict

from campaign.state.campaign import Campaign
from campaign.state.records import Attempt, Cause, Outcome, RunRecord, State

QUICK = 120  # seconds within which a failure counts as one at the start
MANY = 10  # runs
STREAK = 3  # runs that a node must fail, where they are known to work elsewhere
HARDWARE = re.compile(
    r"\bECC\b|GPU is lost|fallen off the bus|CUDA unknown error|[Nn]o CUDA GPUs are available|"
    r"CUDA-capable devices? (is/)?are busy or unavailable|NVML.*(mismatch|Unknown Error)"
)
BUG = re.compile(
    r"\b(Assertion|Attribute|FileNotFound|Import|Index|Input|Key|ModuleNotFound|Name|Syntax|Type|UnboundLocal|"
    r"Value|ZeroDivision)Error\b|^cannot start|error: (unrecognized|the following) arguments"
)


def at_start(attempt: Attempt) -> bool:
    return (
        attempt.cause in (Cause.ERROR, Cause.NODE_FAILURE)
        and bool(attempt.exit_code)
        and not attempt.advanced
        and attempt.seconds < QUICK
    )


def _blames_hardware(attempt: Attempt) -> bool:
    return attempt.blames_node or (attempt.gpus > 0 and bool(HARDWARE.search(attempt.detail)))


def signature(attempt: Attempt) -> str:
    """An error's text without what differs from run to run."""
    return re.sub(r"\b[0-9a-f]{12}\b|[0-9]+", "#", attempt.detail)


def common_error(campaign: Campaign, recipe: str, now: float) -> list[Attempt]:
    """The failures that show that no run of a group can start; none if that is not shown."""
    runs = [run for run in campaign.runs.values() if run.recipe == recipe and run.position is not None]
    attempts = [attempt for run in runs for attempt in run.attempts if attempt.recipe == recipe]
    failures = [attempt for attempt in attempts if at_start(attempt)]
    slowest = max((attempt.seconds for attempt in failures), default=0.0)
    for attempt in attempts:
        lasted = attempt.seconds if attempt.ended else now - attempt.started
        if attempt.outcome is Outcome.SUCCEEDED or attempt.advanced or lasted > 2 * slowest + 10:
            return []
    by_error = defaultdict(list)
    for attempt in failures:
        by_error[signature(attempt)].append(attempt)
    alike = max(by_error.values(), key=len, default=[])
    failed = [campaign.runs[id] for id in {attempt.run for attempt in alike}]
    return alike if len(failed) >= MANY and _spans(campaign, failed, runs) else []


def _spans(campaign: Campaign, failed: list[RunRecord], runs: list[RunRecord]) -> bool:
    """Whether the failures cover every axis, so that they are not just one model's."""

    def values(some: list[RunRecord], axis: str) -> int:
        return len({repr(run.params.get(axis)) for run in some})

    axes = campaign.groups[runs[0].group].grid
    return all(values(failed, axis) >= min(MANY, values(runs, axis)) for axis in axes)


def could_be_the_node(failures: list[Attempt]) -> bool:
    """Whether a common error deserves a try on another node before the group is stopped."""
    return len({attempt.node for attempt in failures}) == 1 and not BUG.search(failures[0].detail)


def _trial(run: RunRecord, attempt: Attempt) -> tuple[str, str, str]:
    return run.group, repr(run.params), attempt.code


def faulty_nodes(campaign: Campaign) -> dict[str, list[Attempt]]:
    """Nodes with broken hardware, or that fail at once the runs that work elsewhere, with those failures."""
    worked: dict[str, float] = defaultdict(float)  # by node, when its last good run began
    streaks = defaultdict(list)
    for run in campaign.runs.values():
        for attempt in run.attempts:
            if attempt.outcome is Outcome.SUCCEEDED:
                worked[attempt.node] = max(worked[attempt.node], attempt.started)
            elif (
                attempt.job
                and attempt.outcome is Outcome.FAILED
                and (at_start(attempt) or _blames_hardware(attempt))
            ):
                streaks[attempt.node].append(attempt)
    good = defaultdict(set)
    if streaks:
        for run in campaign.runs.values():
            if run.state is State.SUCCEEDED:
                good[_trial(run, run.attempts[-1])].add(run.attempts[-1].node)
    faulty = {}
    for node, attempts in streaks.items():
        streak = [attempt for attempt in attempts if attempt.started > worked[node]]
        proven = {
            attempt.run
            for attempt in streak
            if good.get(_trial(campaign.runs[attempt.run], attempt), set()) - {node}
        }
        # Where nothing works anywhere, it is the software that cannot use the cards.
        plausible = good or len(campaign.facts.excluded) < 2
        if len(proven) >= STREAK or (plausible and any(map(_blames_hardware, streak))):
            faulty[node] = streak
    return faulty

"""Faults that show only across runs: a bug that stops every run, and a node that does. Pure functions."""

from __future__ import annotations

import re
from collections import defaultdict
from enum import Enum, auto

from campaign.state import rules
from campaign.state.campaign import Campaign
from campaign.state.grouping import grouped, place
from campaign.state.records import Attempt, Cause, Outcome, RunRecord, State
from campaign.state.verdict import CARD_FULL

QUICK = 120  # seconds within which a failure counts as one at the start
MANY = 10  # runs
STREAK = 3  # runs that a node must fail, where they are known to work elsewhere
HARDWARE = re.compile(
    r"\bECC\b|GPU is lost|fallen off the bus|CUDA unknown error|[Nn]o CUDA GPUs are available|"
    r"CUDA-capable devices? (is/)?are busy or unavailable|NVML.*(mismatch|Unknown Error)"
)
FILE_SERVER = re.compile(
    r"Stale (NFS )?file handle|Input/output error|[Tt]ransport endpoint (shutdown|is not connected)"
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
    return rules.signature(attempt.detail)


def _got_further(attempt: Attempt, slowest: float, now: float) -> bool:
    """Whether it passed the point at which others failed, the slowest of them after so many seconds."""
    lasted = attempt.seconds if attempt.outcome else now - attempt.started
    return attempt.outcome is Outcome.SUCCEEDED or attempt.advanced or lasted > 2 * slowest + 10


def common_error(campaign: Campaign, recipe: str, now: float) -> list[Attempt]:
    """The failures that show that no run of a group can start; none if that is not shown."""
    runs = [run for run in campaign.runs.values() if run.recipe == recipe and run.position is not None]
    attempts = [attempt for run in runs for attempt in run.attempts if attempt.recipe == recipe]
    failures = [attempt for attempt in attempts if at_start(attempt)]
    slowest = max((attempt.seconds for attempt in failures), default=0.0)
    if any(_got_further(attempt, slowest, now) for attempt in attempts):
        return []
    alike = max(grouped(failures, signature).values(), key=len, default=[])
    failed = [campaign.runs[id] for id in {attempt.run for attempt in alike}]
    return alike if len(failed) >= MANY and _spans(campaign, failed, runs) else []


def _spans(campaign: Campaign, failed: list[RunRecord], runs: list[RunRecord]) -> bool:
    """Whether the failures cover every axis, so that they are not just one model's."""

    def values(some: list[RunRecord], axis: str) -> int:
        return len({place(run, [axis]) for run in some})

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


class Blame(Enum):
    """What a failure is laid on."""

    RUN = auto()
    UNKNOWN = auto()  # perhaps a passing fault: wait, and try again
    PLACE = auto()  # this worker's card or node


def is_suspect(attempt: Attempt) -> bool:
    """Whether a failure came so early, or in such words, that the run may not be the cause."""
    early = not attempt.advanced and attempt.seconds < QUICK and not _blames_hardware(attempt)
    return attempt.outcome is Outcome.FAILED and bool(
        FILE_SERVER.search(attempt.detail)
        or (early and (attempt.cause is Cause.ERROR or CARD_FULL.search(attempt.detail)))
    )


def is_worth_a_look(streak: list[Attempt]) -> bool:
    detail = streak[-1].detail
    return bool(CARD_FULL.search(detail) or FILE_SERVER.search(detail)) or _is_long(streak)


def _is_long(streak: list[Attempt]) -> bool:
    return len({attempt.run for attempt in streak}) >= STREAK


def blame(campaign: Campaign, streak: list[Attempt], waited: bool, now: float) -> Blame:
    """What to lay the last of one worker's suspect failures in a row on. `waited`: as long as we will."""
    last, slowest = streak[-1], max(attempt.seconds for attempt in streak)
    card, server = CARD_FULL.search(last.detail), FILE_SERVER.search(last.detail)
    failed = campaign.runs[last.run]
    runs = [run for run in campaign.runs.values() if run.group == failed.group]
    cell = {run.id for run in runs if run.is_seed_of(failed)}
    attempts = [each for run in runs for each in run.attempts if each.code == last.code]
    alike = [each for each in attempts if each.cause and signature(each) == signature(last)]
    good = [
        each
        for each in attempts
        if (each.run, each.number) != (last.run, last.number)
        and signature(each) != signature(last)
        and _got_further(each, slowest, now)
    ]
    here = [each for each in good if each.worker == last.worker]
    elsewhere = [each for each in good if each.worker != last.worker]
    cell_works = any(each.run in cell for each in good)

    # It has failed so before, and other runs have worked in between.
    before = [each.started for each in alike if each.run == last.run or (each.run in cell and not cell_works)]
    if before and any(each.started > min(before) for each in (here if card else good)):
        return Blame.RUN
    if card:
        others = any(each.id != last.worker and each.pool == campaign.pool_of(failed).key
                     for each in campaign.workers.values())  # fmt: skip
        if not (others or _is_long(streak)):
            return Blame.RUN
    elif not server and (not good or (BUG.search(last.detail) and not cell_works)):
        return Blame.RUN
    # A fault of the whole cluster spares the runs that had begun before it.
    proof = [each for each in elsewhere if card or each.started > streak[0].started]
    if len(streak) >= STREAK and any(each.run in cell for each in proof):
        return Blame.PLACE
    if not waited:
        return Blame.UNKNOWN
    only_here = all(each.worker == last.worker for each in alike if each.run in cell)
    return Blame.PLACE if proof and only_here and not here else Blame.RUN

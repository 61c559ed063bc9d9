"""The life of a run, as pure functions of its attempts."""

from __future__ import annotations

import re

from campaign.state.records import Attempt, Cause, Outcome, Recipe, RunRecord, State


def this_round(run: RunRecord) -> list[Attempt]:
    """The attempts since `redo` last started the run from scratch."""
    return [attempt for attempt in run.attempts if attempt.round == run.round] if run.round else run.attempts


def recent(run: RunRecord) -> list[Attempt]:
    """The attempts since the run was last retried."""
    return [attempt for attempt in this_round(run) if attempt.number > run.floor]


def state(run: RunRecord, recipe: Recipe) -> State:
    if not run.attempts:
        return State.CANCELLED if run.stopped else State.PENDING
    last = run.attempts[-1]
    if last.outcome is Outcome.SUCCEEDED and last.round == run.round:
        return State.SUCCEEDED
    if last.outcome is None:
        return State.CANCELLED if run.stopped else State.RUNNING
    attempts = recent(run)
    outcomes = [attempt.outcome for attempt in attempts]
    if outcomes and outcomes[-1] is Outcome.CANCELLED:
        return State.CANCELLED
    if (
        Outcome.FINAL in outcomes[-1:]
        or outcomes.count(Outcome.FAILED) > recipe.retries
        or outcomes.count(Outcome.INTERRUPTED) > recipe.interruptions
        or sum(each.cause is Cause.OUT_OF_MEMORY and not each.shared for each in attempts) > 1
        or (run.halted and Outcome.FAILED in outcomes)
    ):
        return State.FAILED
    return State.CANCELLED if run.stopped else State.PENDING


def hold(run: RunRecord, needs: list[RunRecord]) -> None:
    """Correct a run's state for what it waits on: the runs that it needs, and the winner that it follows."""
    run.held, run.blocked = False, ""
    if not run.settled and run.state is State.SUCCEEDED:  # its result stands only if the winner does
        run.state = State.CANCELLED if run.stopped else State.PENDING
    if run.state is State.PENDING:
        broken = [each for each in needs if each.state in (State.FAILED, State.CANCELLED)]
        if broken:
            run.state, run.blocked = State.CANCELLED, broken[0].blocked or broken[0].id
        else:
            run.held = not run.settled or any(each.state is not State.SUCCEEDED for each in needs)


def must_run_alone(run: RunRecord) -> bool:
    """True if sharing a GPU or a process may have caused a failure. It then gets both to itself."""
    return any(
        attempt.cause is Cause.OUT_OF_MEMORY
        or (
            attempt.shared
            and attempt.outcome is Outcome.INTERRUPTED
            and (
                attempt.cause is Cause.ERROR
                or (attempt.cause is Cause.TIMEOUT and attempt.whole and not attempt.advanced)
            )
        )
        for attempt in recent(run)
    )


def needs_whole_allocation(run: RunRecord) -> bool:
    """Whether it met a time limit with nothing to show, so that another late start would be wasted too."""
    return any(
        attempt.cause is Cause.TIMEOUT and attempt.outcome is Outcome.INTERRUPTED and not attempt.advanced
        for attempt in recent(run)[-1:]
    )


def authority(attempt: Attempt) -> tuple[bool, int, bool, bool, bool, bool, float]:
    """Of two accounts of one attempt the higher counts, whichever is read first."""
    return (
        attempt.outcome is not None,
        attempt.revision,
        attempt.outcome is Outcome.SUCCEEDED,
        attempt.cause is Cause.NODE_FAILURE,
        attempt.cause is not Cause.LOST,
        not attempt.presumed,
        -(attempt.ended or 0.0),
    )


def signature(error: str) -> str:
    """An error's text without what differs between two sightings of it: numbers, addresses and run ids."""
    return re.sub(r"0x[0-9a-f]+|\b[0-9a-f]{8,}\b|\d+(\.\d+)?", "#", error)

"""The queue's decisions and the classification of failures, as tables. They need no Slurm."""

import dataclasses

import pytest

from campaign.scheduling import decisions, reconcile
from campaign.scheduling.reconcile import View
from campaign.slurm.client import Row
from campaign.slurm.limits import Limit, Limits
from campaign.state import verdict
from campaign.state.campaign import Campaign
from campaign.state.orders import Order, Plan, Start
from campaign.state.records import FOLLOW_UP, Cause, Job, JobState, Outcome, Pool, Recipe, RunRecord, Worker
from campaign.state.verdict import Raised, Trace

WAITING, RUNNING = JobState.PENDING, JobState.RUNNING
CAP = Limits(submitted=[Limit(5, "QOS")])


def campaign_of(runs, **pool):
    """`runs` gives the number of pending runs in each pool."""
    plain = Pool("", "site", {"gres": "gpu:1"}, [], {}, 1, 1, "python", "runtime")
    pools = [dataclasses.replace(plain, key=key, **pool) for key in runs]
    recipes = [Recipe(key, "m:f", None, "/", "code", key, 2, 20, None, "TERM", [], None) for key in runs]
    planned = [RunRecord(f"{key}{n}", key, n, {}) for key in runs for n in range(runs[key])]
    start = {run.id: Start(run.group, 0) for run in planned}
    campaign = Campaign("study")
    campaign.apply_order(Order(pools=pools, recipes=recipes, plan=Plan({}, planned), start=start), 1)
    return campaign


def view_of(others=0, **own):
    rows = {
        pool: [Row(f"{pool}_{n}", state) for n, state in enumerate(states)] for pool, states in own.items()
    }
    every = [*(row for each in rows.values() for row in each), *(Row(str(n), RUNNING) for n in range(others))]
    return View({row.id: row for row in every}, rows)


def sent(campaign, view, limits):
    decision = decisions.decide(campaign, view, dict.fromkeys(campaign.pools, limits))
    return {array.pool.key: array.workers for array in decision.arrays}


@pytest.mark.parametrize(
    ("runs", "view", "limits", "expected"),
    [
        ({"a": 7}, view_of(), Limits(), {"a": 7}),
        ({"a": 500}, view_of(), Limits(), {"a": 100}),
        ({"a": 190}, view_of(), CAP, {"a": 3}),
        ({"a": 190}, view_of(others=2), CAP, {"a": 1}),
        ({"a": 190}, view_of(others=4), CAP, {"a": 1}),
        ({"a": 190}, view_of(others=5), CAP, {}),
        ({"a": 190}, view_of(a=[RUNNING], next=[WAITING]), CAP, {"a": 2}),
        ({"a": 190}, view_of(a=[RUNNING, RUNNING, WAITING], next=[WAITING]), CAP, {}),
        ({"a": 190}, view_of(a=[JobState.COMPLETING]), Limits(gpus=Limit(1, "QOS")), {"a": 2}),
        ({"a": 190}, view_of(), Limits(gpus=Limit(2, "QOS")), {"a": 4}),
        ({"a": 9, "b": 9}, view_of(), CAP, {"a": 2, "b": 1}),
        ({"a": 9, "b": 9}, view_of(a=[RUNNING] * 2), CAP, {"b": 1}),
        ({"a": 0, "b": 1}, view_of(), CAP, {"b": 1}),
    ],
)
def test_how_many_workers_are_sent(runs, view, limits, expected):
    assert sent(campaign_of(runs), view, limits) == expected


@pytest.mark.parametrize(
    ("view", "expected"),
    [(view_of(), {"a": 2, "b": 2}), (view_of(a=[RUNNING] * 3), {"b": 1}), (view_of(b=[WAITING] * 4), {})],
)
def test_a_headers_throttle_holds_across_its_arrays(view, expected):
    assert sent(campaign_of({"a": 9, "b": 9}, settings={"at-once": "4"}), view, Limits()) == expected


def test_a_job_on_two_nodes_counts_twice_against_a_limit_on_cards():
    campaign = campaign_of({"a": 99}, options={"nodes": "2", "gres": "gpu:2"})
    assert sent(campaign, view_of(), Limits(gpus=Limit(8, "QOS"))) == {"a": 4}


def test_runs_that_share_a_card_need_fewer_workers():
    assert sent(campaign_of({"a": 13}, per_gpu=2, per_process=3), view_of(), Limits()) == {"a": 3}


@pytest.mark.parametrize(("rounds", "hopeless"), [(2, False), (3, True)])
def test_workers_that_start_no_run_are_sent_three_times(rounds, hopeless):
    campaign = campaign_of({"a": 1})
    for number in range(rounds):
        campaign.apply_event(Job(str(number), "a", number, ended=9.0, state=JobState.FAILED, order=1))
    decision = decisions.decide(campaign, view_of(), {"a": Limits()})
    assert (decision.hopeless, bool(decision.arrays)) == (hopeless, not hopeless)


@pytest.mark.parametrize(
    ("ends", "left"),
    [
        ([JobState.CANCELLED], 2),
        ([JobState.FAILED, JobState.CANCELLED], 2),
        ([JobState.CANCELLED, JobState.FAILED], 0),
        ([JobState.CANCELLED, None], 0),
        ([JobState.DISMISSED], 0),
        ([JobState.GONE], 0),
    ],
)
def test_waiting_runs_are_cancelled_with_the_last_worker(ends, left):
    campaign = campaign_of({"a": 2})
    for number, state in enumerate(ends, 1):
        campaign.apply_event(Job(str(number), "a", ended=state and 10.0 * number, state=state, order=1))
        campaign.apply_event(Worker(f"w{number}", "a", job=str(number)))
    assert len(reconcile.left_by_scancel(campaign)) == left


def test_only_waiting_jobs_with_nothing_to_do_are_withdrawn():
    view = view_of(a=[WAITING, RUNNING], b=[WAITING], **{FOLLOW_UP: [WAITING]})
    assert [row.id for row in decisions.idle(campaign_of({"a": 0, "b": 1}), view)] == ["a_0"]
    assert [row.id for row in decisions.idle(campaign_of({"a": 0, "b": 0}), view)] == ["a_0", "b_0", "next_0"]


CRASH = {"exit": 1, "error": "KeyError: 'x'", "kind": Raised.CRASH}


@pytest.mark.parametrize(
    ("trace", "stop", "log", "outcome", "cause"),
    [
        (CRASH, None, "", Outcome.FAILED, Cause.ERROR),
        (CRASH, verdict.LOST, "", Outcome.FAILED, Cause.ERROR),
        (CRASH, verdict.TIME_LIMIT, "", Outcome.INTERRUPTED, Cause.TIMEOUT),
        (CRASH | {"together": True}, None, "", Outcome.INTERRUPTED, Cause.ERROR),
        (CRASH | {"together": True, "kind": Raised.INPUT}, None, "", Outcome.FINAL, Cause.ERROR),
        (CRASH | {"kind": Raised.DIVERGED}, verdict.PREEMPTED, "", Outcome.FINAL, Cause.DIVERGED),
        (CRASH | {"error": "CUDA out of memory"}, None, "", Outcome.FAILED, Cause.OUT_OF_MEMORY),
        ({"exit": 1}, None, "OSError: No space left on device", Outcome.INTERRUPTED, Cause.ERROR),
        ({"exit": 1}, None, "MemoryError\nwhile closing", Outcome.FAILED, Cause.OUT_OF_MEMORY),
        ({"exit": -9, "oom": True}, None, "", Outcome.FAILED, Cause.OUT_OF_MEMORY),
        ({"exit": -9}, None, "", Outcome.FAILED, Cause.ERROR),
        ({"exit": -11, "oom": True}, None, "", Outcome.FAILED, Cause.ERROR),
        ({"exit": 0, "asked": True}, None, "", Outcome.INTERRUPTED, Cause.PREEMPTED),
        ({"exit": -15, "asked": True}, verdict.CANCELLED, "", Outcome.CANCELLED, None),
        ({}, None, "", Outcome.INTERRUPTED, Cause.LOST),
        ({}, verdict.NODE_FAILED, "", Outcome.INTERRUPTED, Cause.NODE_FAILURE),
    ],
)
def test_how_a_failure_is_classified(trace, stop, log, outcome, cause):
    end = verdict.classify(Trace(**trace), stop, log)
    assert (end.outcome, end.cause) == (outcome, cause)

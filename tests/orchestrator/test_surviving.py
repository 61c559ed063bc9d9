"""Time limits, preemption, cancels and dead workers, on a real Slurm."""

import os
import signal

import pytest
from driving import SITE, alive, until

from campaign.state.records import FOLLOW_UP

# The least that Slurm allows is a minute. A long warning leaves a worker about ten seconds of it.
SHORT = SITE.replace("01:00:00", "1") + "#CAMPAIGN --warning=50\n"
STEPS = """
    import json, os, signal, sys, time
    from pathlib import Path
    folder = Path(os.environ["CAMPAIGN_RUN_DIR"])
    def save(*_):
        time.sleep(0.5)
        with open(folder / "checkpoint", "a") as file:
            file.write(os.environ["CAMPAIGN_SEED"])
        (folder / "metrics.json").write_text('{"loss": -1}')
        sys.exit(0)
    signal.signal(signal.SIGTERM, save)
    if sys.argv[1] == "endless" or not (folder / "checkpoint").exists():
        time.sleep(600)
    (folder / "metrics.json").write_text(json.dumps({"loss": int((folder / "checkpoint").read_text())}))
"""


def running_worker(user):
    return next(worker for worker in user.results().workers.values() if not worker.reason)


@pytest.mark.parametrize("requeue", ["", "#SBATCH --no-requeue\n"], ids=["requeued", "successor"])
def test_a_function_carries_on_past_the_time_limit_with_no_signal(user, requeue):
    user.cluster.cap(3)
    user.write("site.sbatch", SHORT + requeue + '#CAMPAIGN --launcher="env --block-signal=TERM"\n')
    user.tasks(
        "def long(run):\n    return gated(run) if attempt() == 1 else {'loss': (run.dir / 'checkpoint').exists()}"
    )
    user.manifest("long", "1", retries=0)
    user.submit()
    user.cluster.drain()
    assert user.outcomes() == [("succeeded", 2, "timeout")]
    [run] = user.results().current()
    assert run.metrics == {"loss": 1}
    assert (run.attempts[0].job == run.attempts[1].job) == (not requeue)


def test_a_command_is_warned_resumed_and_stopped_at_a_limit(user):
    user.write("site.sbatch", SHORT)
    user.write("steps.py", STEPS)
    user.write("wrapper.sh", 'python steps.py "$1"\necho the wrapper does not pass signals on\n')
    user.manifest(
        ["bash", "wrapper.sh", "{kind}"],
        "7",
        {"grid": {"kind": ["ends", "endless"]}},
        retries=0,
        interruptions=1,
    )
    user.submit("--wait", code=1)
    assert user.outcomes() == [("succeeded", 2, "timeout"), ("failed", 2, "timeout")]
    assert user.results().current()[0].metrics == {"loss": 7}


def test_only_a_run_that_starts_at_the_same_place_has_not_advanced(user):
    user.write("site.sbatch", SHORT)
    user.tasks("""
        def counts(run):
            first = 10 * attempt() * run.params["resumes"]
            for step in range(3):
                run.log(epoch=first, step=step)
            (run.dir / "checkpoint").write_text(str(attempt()))
            while attempt() < 3 and not run.stopping:
                time.sleep(0.1)
            return {"loss": 1}
    """)
    user.manifest("counts", "1", {"grid": {"resumes": [1, 0]}})
    user.submit("--wait", code=1)
    assert user.outcomes() == [("succeeded", 3, "timeout"), ("failed", 2, "timeout")]


def test_a_command_that_wants_no_warning_may_finish_after_it(user):
    user.write("site.sbatch", SHORT)
    user.manifest(["sleep", "12"], "1", {"stop_signal": "none", "metric": None})
    user.submit("--wait")
    assert user.outcomes() == [("succeeded", 1, None)]


def test_a_run_that_cannot_advance_ends_as_timeout_and_a_late_start_is_forgiven(user):
    user.write("site.sbatch", SHORT)
    user.tasks("""
        def stuck(run):
            if run.seed == 1:
                time.sleep(3.5)
            while run.seed == 2 and not run.stopping:
                (run.dir / "train.log").write_text(str(time.time()))
                time.sleep(0.1)
            return {"loss": 1}
    """)
    user.manifest("stuck")
    user.submit("--wait", "--workers", 1, code=1)
    assert user.outcomes() == [("succeeded", 1, None), ("failed", 2, "timeout")]
    assert "ask for more time" in user.runs()[1]["detail"]


@pytest.mark.parametrize("how", ["preempt", "requeue", "SIGTERM", "SIGUSR1"])
def test_an_interrupted_run_saves_and_resumes_with_no_second_live_attempt(user, how):
    user.manifest("gated", "1", retries=0)
    user.submit()
    [(_, pid, _)] = user.started(1)
    worker = running_worker(user)
    if how == "preempt":
        user.cluster.preempt()
    elif how == "requeue":
        user.cluster("scontrol", "requeue", worker.job)
    else:
        os.kill(worker.pid, signal.Signals[how])
    until(lambda: not alive(pid))
    user.submit()
    user.started(2)
    user.write("go", "")
    user.cluster.drain()
    assert user.outcomes() == [("succeeded", 2, "preempted")]
    assert user.results().current()[0].metrics == {"loss": 1, "resumed": 1}
    assert {each.job for each in user.results().workers.values()} == {worker.job}


def test_the_follow_up_covers_the_death_of_the_last_worker(without_accounting):
    user = without_accounting
    user.write("site.sbatch", SITE + "set -eu\necho $CUDA_VISIBLE_DEVICES\n")
    user.manifest("gated", "1", retries=0)
    user.submit()
    [(_, pid, _)] = user.started(1)
    assert "gpu" not in user.cluster("squeue", "-h", "-t", "PD", "-o", "%b")
    os.kill(running_worker(user).pid, signal.SIGKILL)
    until(lambda: not alive(pid))
    user.write("go", "")
    user.cluster.drain()
    assert user.outcomes() == [("succeeded", 2, "lost")]


def test_workers_that_cannot_start_are_not_sent_for_ever(user):
    user.write("site.sbatch", SITE + '[ -z "$SLURM_ARRAY_JOB_ID" ] || { echo a typo; exit 1; }\n')
    user.manifest(seeds="1")
    user.submit()
    user.cluster.drain()
    assert len([job for job in user.results().jobs.values() if job.pool != FOLLOW_UP]) == 3
    assert user.outcomes() == [("pending", 0, None)]
    assert "No worker is left, so submit again. See runs/study/slurm/" in user("status")


@pytest.mark.parametrize("how", ["campaign", "scancel array", "scancel all, no accounting"])
def test_cancelled_stays_cancelled(request, how):
    user = request.getfixturevalue("without_accounting" if "no accounting" in how else "user")
    user.manifest("gated", "1..5")
    user.submit()
    started = user.started(2)
    if how == "campaign":
        user("cancel")
    else:
        user.cluster("scancel", "--me" if "all" in how else running_worker(user).job.partition("_")[0])
    user.cluster.drain()
    assert user.states() == {"cancelled": 5}
    assert user.executions() == started and not any(alive(pid) for _, pid, _ in started)
    user.write("go", "")
    user("retry", "--wait")
    assert sum(run.metrics["resumed"] for run in user.results().current()) == 2


def test_cancelling_every_worker_cancels_the_groups_that_wait_for_a_slot(user):
    user.cluster.cap(3)
    user.manifest(
        seeds="1",
        groups={name: {"task": "tasks:gated", "resources": {"memory": name}} for name in ("1G", "2G")},
    )
    user.submit()
    user.started(1)
    user.cluster("scancel", running_worker(user).job)
    user.cluster.drain()
    assert user.states() == {"cancelled": 2}


def test_waiting_workers_that_are_cancelled_one_by_one_are_not_replaced(user):
    user.cluster.pause()
    user.manifest()
    user.submit()
    for task in user.cluster.jobs():
        if "_" in task:
            user.cluster("scancel", task)
    user.cluster.pause(False)
    user.cluster.drain()
    assert user.states() == {"cancelled": 2} and not user.executions()


def test_a_job_killed_for_memory_is_reported_with_what_to_ask_for(user):
    user.tasks(
        "def greedy(run):\n    block = b'x' * (400 << 20)\n    time.sleep(8)\n    return {'loss': len(block)}"
    )
    user.manifest("greedy", "1", resources={"memory": "200M"})
    user.submit()
    user.cluster.drain()
    assert user.outcomes() == [("failed", 2, "out_of_memory")]
    assert "ask for `memory: 1G`" in user.runs()[0]["detail"]
    user("retry", "--set", "resources.memory=1G", "--wait")


@pytest.mark.parametrize("error", ["uncorrectable ECC error encountered", "the scratch disk is gone"])
def test_a_bad_node_is_left_and_uses_up_no_retry(on, error):
    user = on(GPUS=1, NODES=2, ACCOUNTING=0)
    user.tasks(f"""
        def picky(run):
            if os.environ["SLURMD_NODENAME"] == "node1":
                raise RuntimeError({error!r})
            time.sleep(0.2)
            return {{"loss": 1}}
    """)
    user.manifest("picky", "1..14", retries=0)
    user.submit("--workers", 1)
    user.cluster.drain()
    assert user.states() == {"succeeded": 14}
    assert {run["cause"] for run in user.runs()} == {"node_failure", None}
    assert user.results().facts.excluded == ["node1"]


def test_the_only_node_that_fits_is_not_excluded(on):
    user = on(GPUS=1, NODES=2, ACCOUNTING=0)
    user.write("site.sbatch", SITE + "#SBATCH --nodelist=node1\n")
    user.tasks("def broken(run):\n    raise RuntimeError('No CUDA GPUs are available')")
    user.manifest("broken", "1", retries=0)
    user.submit("--wait", code=1)
    assert user.outcomes() == [("failed", 1, "error")] and not user.results().facts.excluded


def test_a_run_survives_the_failure_of_its_node(on):
    user = on(GPUS=1, NODES=2, ACCOUNTING=0)
    user.manifest("gated", "1", retries=0)
    user.submit()
    [(_, pid, _)] = user.started(1)
    node = running_worker(user).node
    user.cluster("scontrol", "update", f"node={node}", "state=down", "reason=test")
    try:
        until(lambda: not alive(pid))
    finally:
        user.cluster(
            "scontrol", "update", f"node={node}", "state=resume", check=False
        )  # it may be back already
    user.write("go", "")
    user.cluster.drain()
    assert user.outcomes() == [("succeeded", 2, "node_failure")]


@pytest.mark.long
def test_a_preempted_model_ends_with_the_same_bits(user):
    params = {
        "data": "builtin:synthetic",
        "model": "mtgode",
        "target": "temperature",
        "stride": 41,
        "max_epochs": 8,
        "width": 16,
        "device": "cpu",  # the test cluster's cards are only names
    }
    user.manifest(
        seeds="42", group={"task": "stations.regression", "metric": "test_mae"}, params=params, retries=0
    )
    user.submit()
    until(lambda: any('"progress"' in path.read_text() for path in user.state.glob("attempts/*.jsonl")))
    user.cluster.preempt()
    user.cluster.drain()
    assert user.outcomes() == [("succeeded", 2, "preempted")]
    assert user.results().current()[0].attempts[0].advanced
    assert "Identical" in user("rerun", "seed=42")

    import torch

    first, second = (torch.load(path)["weights"] for path in user.state.rglob("best.pt"))
    assert first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)

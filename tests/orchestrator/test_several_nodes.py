"""Runs on two nodes, and steps that a run starts with srun."""

import json
import os
import re
import signal
from datetime import datetime

import pytest
from driving import SITE, alive, until

# Each rank notes its start, and saves when it is warned. The second attempt finds what all have saved.
SAVES = """
    import json, os, signal, sys, time
    from pathlib import Path
    folder, rank = Path(os.environ["CAMPAIGN_RUN_DIR"]), os.environ.get("RANK") or os.environ["SLURM_PROCID"]
    def save(*_):
        time.sleep(0.5 + int(rank))
        with open(folder / f"checkpoint{rank}", "a") as file:
            file.write("x")
        (folder / "metrics.json").write_text('{"loss": -1}')
        sys.exit(0)
    signal.signal(signal.SIGTERM, save)
    with open(os.environ["EXECUTIONS"], "a") as log:
        log.write(json.dumps(["start", rank, os.getpid(), 0]) + "\\n")
    if os.environ["CAMPAIGN_ATTEMPT"] == "1":
        time.sleep(600)
    if rank == "0":
        saved = sum(len(path.read_text()) for path in folder.glob("checkpoint*"))
        (folder / "metrics.json").write_text(json.dumps({"loss": saved}))
"""
ALL_REDUCE = """
    import os, socket, torch, torch.distributed as dist
    def total(run=None):
        dist.init_process_group("gloo")
        value, hosts = torch.tensor([dist.get_rank() + 1.0]), [None] * dist.get_world_size()
        dist.all_reduce(value)
        dist.all_gather_object(hosts, socket.gethostname())
        first = dist.get_rank() == 0
        dist.destroy_process_group()
        return {"loss": value.item(), "hosts": len(set(hosts))} if first else None
    if __name__ == "__main__" and (found := total()):
        print("loss={loss} hosts={hosts}".format(**found))
"""
COMMANDS = {
    "ours": ["python", "saves.py"],
    "srun": ["srun", "python", "saves.py"],
    "script": ["bash", "job.sh"],
}


@pytest.fixture
def user(on):
    user = on(GPUS=2, NODES=2)
    user.write("saves.py", SAVES)
    user.write("job.sh", "srun python saves.py\necho done\n")
    return user


def worker_of(user):
    return next(worker for worker in user.results().workers.values() if not worker.reason)


def test_a_function_starts_once_on_each_node_and_the_first_gives_the_result(user):
    user.tasks("""
        def ranks(run):
            names = "RANK WORLD_SIZE MASTER_ADDR MASTER_PORT CUDA_VISIBLE_DEVICES SLURM_JOB_ID".split()
            (run.dir / os.uname().nodename).write_text(json.dumps([os.environ.get(name) for name in names]))
            run.log(epoch=int(os.environ["RANK"]))
            return {"loss": run.gpus} if os.environ["RANK"] == "0" else None
    """)
    user.manifest("ranks", "1", resources={"nodes": 2, "gpus": 2, "cpus": 2})
    user.submit("--wait")
    [run] = user.results().current()
    first, second = (json.loads(path.read_text()) for path in sorted(user.state.rglob("node[12]")))
    assert first == ["0", "2", "node1", first[3], "0,1", None] and second == ["1", *first[1:]]
    assert (run.metrics, run.attempts[0].gpus) == ({"loss": 2}, 4)


def test_with_no_slurm_all_ranks_start_on_this_machine(project):
    project.tasks(
        "def ranks(run):\n    note(run)\n    return {'loss': os.environ['WORLD_SIZE'] + os.environ['RANK']}"
    )
    project.manifest("ranks", "1", resources={"nodes": 2})
    project.local()
    assert len(project.executions()) == 2 and project.results().current()[0].metrics == {"loss": 20}


def test_a_crash_on_the_second_node_ends_the_first_and_costs_one_retry(user):
    user.tasks("""
        def crashes(run):
            note(run)
            while os.environ["RANK"] == "0" or len(open(os.environ["EXECUTIONS"]).readlines()) % 2:
                time.sleep(0.1)
            raise KeyError("the second")
    """)
    user.manifest("crashes", "1", resources={"nodes": 2}, retries=1)
    user.submit("--wait", code=1)
    assert user.outcomes() == [("failed", 2, "error")]
    assert user.runs()[0]["detail"] == "KeyError: 'the second'"
    assert "Rank 1 failed on node2" in user("logs", user.runs()[0]["id"])
    assert [alive(pid) for _, pid, _ in user.executions()] == [False] * 4


@pytest.mark.parametrize(
    ("command", "how"),
    [
        ("ours", "warning"),
        pytest.param("srun", "warning", marks=pytest.mark.long),
        pytest.param("ours", "requeue", marks=pytest.mark.long),
        pytest.param("script", "warning", marks=pytest.mark.long),
    ],
)
def test_every_task_is_warned_once_and_has_time_to_save(user, command, how):
    ranks = 1 if command == "script" else 2
    user.manifest(COMMANDS[command], "1", resources={"nodes": ranks}, retries=0)
    user.submit()
    user.started(ranks)
    if how == "warning":
        os.kill(worker_of(user).pid, signal.SIGUSR1)
    else:
        user.cluster("scontrol", "requeue", worker_of(user).job)
    user.cluster.drain()
    assert user.outcomes() == [("succeeded", 2, "preempted")]
    assert user.results().current()[0].metrics == {"loss": ranks}


@pytest.mark.long
@pytest.mark.parametrize("command", ["ours", "srun"])
def test_no_task_outlives_its_attempt(user, command):
    group = {"stop_signal": "none", "timeout": "0:06"}
    user.manifest(COMMANDS[command], "1..2", group, resources={"nodes": 2}, retries=0)
    user.submit("--workers", 1)
    first = user.started(3)[:2]
    assert [alive(pid) for _, pid, _ in first] == [False, False]


@pytest.mark.long
@pytest.mark.parametrize("command", ["python", "srun"])
def test_a_grace_time_is_used_to_save_and_then_waited_out(user, command):
    nodes = 1 if command == "python" else 2
    user.cluster("scontrol", "update", "partition=l40s", "GraceTime=12")
    try:
        user.write("site.sbatch", SITE + "export RANK=0\n" * (nodes == 1))
        user.manifest(COMMANDS["ours" if nodes == 1 else "srun"], "1", resources={"nodes": nodes}, retries=0)
        user.submit()
        user.started(nodes)
        worker = worker_of(user)
        until(lambda: "sentry" in user.cluster("squeue", "--steps", "-o", "%j"))
        user.cluster("sbatch", "-p", "urgent", "-N2", "--exclusive", "-o", "/dev/null", "--wrap", "true")
        until(lambda: not alive(worker.pid))
        log = user.reader().folder.job_log(worker.job).read_text()
        assert "DUE TO PREEMPTION" in log, "it was Slurm that ended the job"
        user.cluster.drain()
    finally:
        user.cluster("scontrol", "update", "partition=l40s", "GraceTime=0")
    [run] = user.results().current()
    assert user.outcomes() == [("succeeded", 2, "preempted")] and run.metrics == {"loss": nodes}
    ended = datetime.fromisoformat(re.search(r"JOB .* CANCELLED AT (\S+)", log)[1])
    assert run.attempts[0].ended < ended.timestamp()


@pytest.mark.long
def test_each_node_hears_the_warning_and_finds_the_checkpoint_on_lagging_storage(lagging):
    lagging.tasks("""
        def resumes(run):
            found = (run.dir / "saved-by-0").exists() + (run.dir / "saved-by-1").exists()
            (run.dir / f"found-{attempt()}-{os.environ['RANK']}").write_text(str(found))
            if attempt() == 1:
                note(run)
                while not run.stopping:
                    time.sleep(0.1)
                (run.dir / f"saved-by-{os.environ['RANK']}").write_text("")
            return {"loss": found}
    """)
    lagging.write("site.sbatch", SITE + '#CAMPAIGN --launcher="env --block-signal=TERM"\n')
    lagging.manifest("resumes", "1", resources={"nodes": 2}, retries=0)
    lagging.submit()
    lagging.started(2)
    os.kill(worker_of(lagging).pid, signal.SIGUSR1)
    lagging.cluster.drain()
    assert lagging.outcomes() == [("succeeded", 2, "preempted")]
    assert {path.read_text() for path in lagging.state.rglob("found-2-[01]")} == {"2"}


@pytest.mark.long
def test_the_failure_of_the_second_node_costs_no_retry(user):
    user.manifest(COMMANDS["ours"], "1", resources={"nodes": 2}, retries=0)
    user.submit()
    pids = [pid for _, pid, _ in user.started(2)]
    user.cluster.crash("node2")
    try:
        until(lambda: not any(map(alive, pids)))
    finally:
        user.cluster.reboot("node2")
    user.cluster.drain()
    assert user.outcomes() == [("succeeded", 2, "node_failure")]


@pytest.mark.long
def test_torch_distributed_and_torchrun_find_each_other(user):
    user.write("total.py", ALL_REDUCE)
    scores = {"metrics": {"pattern": r"loss=(?P<loss>\S+) hosts=(?P<hosts>\S+)"}}
    groups = {
        "function": {"task": "total:total"},
        "torchrun": {"command": ["torchrun", "--nproc-per-node=2", "total.py"], **scores},
    }
    user.manifest(seeds="1", groups=groups, resources={"nodes": 2, "gpus": 0})
    user.submit("--wait", "--workers", 1)
    found = [run.metrics for run in user.results().current()]
    assert found == [{"loss": 1 + 2, "hosts": 2}, {"loss": 1 + 2 + 3 + 4, "hosts": 2}]

"""The orchestrator beside its peers on a private Slurm, and alone on large campaigns: `make bench`."""

from __future__ import annotations

import argparse
import dataclasses
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from driving import BIN, Cluster, Project

from campaign.state.folder import Folder
from campaign.state.records import Attempt, JobState, Outcome, Worker
from campaign.state.store import Writer

RUNS = 190
PEERS = {
    "raw.py": """
        import sys, submitit
        def work(number): return {"loss": number}
        executor = submitit.AutoExecutor("raw", cluster="slurm")
        executor.update_parameters(slurm_partition="l40s", slurm_gres="gpu:l40s:1", timeout_min=60)
        jobs = executor.map_array(work, range(190))
        if sys.argv[1:]:
            assert len([job.result() for job in jobs]) == 190
    """,
    "app.py": """
        import hydra
        @hydra.main(version_base=None)
        def main(config): return config.number
        if __name__ == "__main__": main()
    """,
    "flow/project.py": """
        import flow, signac
        class Project(flow.FlowProject): pass
        @Project.post.true("done")
        @Project.operation
        def work(job): job.doc.done = True
        if __name__ == "__main__": Project().main()
    """,
}
HYDRA = "app.py -m hydra/launcher=submitit_slurm hydra.launcher.partition=l40s hydra.launcher.gres=gpu:l40s:1"


def timed(project: Project, *command: object, cwd: str = ".") -> tuple[float, float]:
    """Seconds and peak megabytes of a command that must succeed."""
    began = time.perf_counter()
    with tempfile.TemporaryFile() as said:
        child = subprocess.Popen(
            list(map(str, command)), cwd=project.path / cwd, env=project.env, stdout=said, stderr=said
        )
        _, status, usage = os.wait4(child.pid, 0)
        said.seek(0)
        assert status == 0, said.read().decode()
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def until_seen(project: Project, command: list[str], seen: Callable[[], bool]) -> float:
    """Seconds from starting a command until something holds, whether or not the command has ended."""
    began = time.perf_counter()
    child = subprocess.Popen(command, cwd=project.path, env=project.env, stdout=subprocess.DEVNULL)
    while not seen():
        assert not child.poll(), command
        time.sleep(0.05)
    elapsed = time.perf_counter() - began
    child.kill()
    child.wait()
    return elapsed


def clean(project: Project) -> None:
    project.cluster.reset()
    for name in ("runs", "raw", "multirun", "executions"):
        shutil.rmtree(project.path / name, ignore_errors=True)


def peers(project: Project) -> None:
    cluster, python = project.cluster, sys.executable
    for name, source in PEERS.items():
        project.write(name, source)
    project.write("trivial.py", "def work(run): return {'loss': run.seed}")
    project.manifest(seeds=f"1..{RUNS}", group={"task": "trivial:work"})
    setup = f"import signac; p = signac.init_project(); [p.open_job(dict(n=n)).init() for n in range({RUNS})]"
    timed(project, python, "-c", setup, cwd="flow")
    ours, hydra = (
        [str(BIN / "campaign"), "submit", "study.yaml"],
        [python, *HYDRA.split(), f"+number=range({RUNS})"],
    )

    queueing = {
        "campaign": lambda: timed(project, *ours)[0],
        "submitit": lambda: timed(project, python, "raw.py")[0],
        "Hydra": lambda: until_seen(project, hydra, lambda: len(cluster.jobs()) == RUNS),
        "signac-flow": lambda: timed(project, python, "project.py", "submit", cwd="flow")[0],
    }
    queued: dict[str, list[float]] = {name: [] for name in queueing}
    for _ in range(3):
        for name, measure in queueing.items():
            clean(project)
            cluster.pause()
            queued[name].append(measure())
    report(
        "until all is queued",
        {name: statistics.median(each) for name, each in queued.items()},
        "signac-flow",
        0.5,
    )

    def results(pattern: str) -> Callable[[], bool]:
        return lambda: sum(1 for _ in project.path.glob(pattern)) >= RUNS

    # Each is timed until its last result is on disk, so that nobody pays for how often it polls.
    finished = {}
    for name, command, seen in (
        ("submitit", [python, "raw.py"], results("raw/*_result.pkl")),
        ("Hydra", hydra, results("multirun/*/*/.submitit/*/*_result.pkl")),
        (
            "campaign",
            ours,
            lambda: (
                sum(path.read_bytes().count(b'"succeeded"') for path in project.state.glob("journals/*"))
                >= RUNS
            ),
        ),
    ):
        clean(project)
        finished[name] = until_seen(project, command, seen)
    report("submit to last result", finished, "submitit", 0.2)

    cluster.drain()
    starts = {
        "campaign": [BIN / "campaign", "status"],
        "import sqlalchemy, rich": [python, "-c", "import sqlalchemy, rich"],
    }
    rounds = [{name: timed(project, *command)[0] for name, command in starts.items()} for _ in range(21)]
    report(
        "status from a new shell",
        {name: statistics.median(each[name] for each in rounds) for name in starts},
        "import sqlalchemy, rich",
        1.5,
    )


def report(what: str, seconds: dict[str, float], peer: str, goal: float) -> None:
    ratio = seconds["campaign"] / seconds[peer]
    print(f"{what}: {', '.join(f'{name} {value:.2f} s' for name, value in seconds.items())}")
    print(
        f"    {ratio:.2f} of {peer}; the goal of {goal} {'holds' if ratio <= goal else 'is MISSED'}",
        flush=True,
    )


def pretend_to_finish(project: Project) -> str:
    """Write made-up records for all runs but the last seed's, since only the reading is timed here."""
    store = Writer(Folder(project.state))
    store.refresh()
    runs = store.campaign.current()
    store.record(Worker("made-up", started=1.0, ended=2.0, reason=JobState.COMPLETED))
    for run in runs[: len(runs) * 9 // 10]:
        attempt = Attempt(
            run.id, 1, "made-up", run.recipe, 1.0, "code", node="node1", packages={"python": "3"}
        )
        metrics = {"loss": run.seed * 0.1 + run.params["x"]}
        store.record(
            attempt, dataclasses.replace(attempt, ended=2.0, outcome=Outcome.SUCCEEDED, metrics=metrics)
        )
    return runs[0].id


def large(project: Project, runs: int) -> None:
    clean(project)
    project.cluster.pause()
    project.manifest(
        seeds="1..10",
        group={"grid": {"x": list(range(max(1, runs // 1000))), "y": list(range(min(100, runs // 10)))}},
    )

    def show(label: str, *arguments: str) -> None:
        seconds, megabytes = timed(project, BIN / "campaign", *arguments)
        print(f"{runs:>8,} runs  {label:28} {seconds:6.2f} s {megabytes:5.0f} MB", flush=True)

    show("submit --dry-run", "submit", "study.yaml", "--dry-run")
    show("submit", "submit", "study.yaml")
    # In another process, or our own size would count in the peaks of the commands that we start.
    id = subprocess.check_output([sys.executable, __file__, "--finish", project.path], text=True).strip()
    show("status, folding in 90%", "status")
    show("status, repeated", "status")
    show("status --json", "status", "--json")
    show("submit, repeated", "submit", "study.yaml")
    show("logs", "logs", id)
    for name in ("list", "collect", "cancel", "retry"):
        show(name, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[190, 10_000, 100_000])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--finish", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.finish:
        print(pretend_to_finish(Project(arguments.finish)))
        return
    cluster = Cluster(GPUS=4)
    try:
        if problem := cluster.up():
            sys.exit(problem)
        with tempfile.TemporaryDirectory() as folder:
            project = Project(folder, cluster)
            if not arguments.no_peers:
                peers(project)
            for runs in arguments.sizes:
                large(project, runs)
            cluster.reset()
    finally:
        cluster.down()


if __name__ == "__main__":
    main()

"""What a campaign costs the file server, the cards and a node's memory: the second half of `make bench`."""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import itertools
import os
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from driving import Cluster, Project, SharedProject, until

SITE = "#!/bin/bash\n#SBATCH --time=60:00\n"
# Waits, with no file operation, for as long as the benchmark holds the lock of its gate.
SCRIPT = """\
outside=${EXECUTIONS%/*}
echo "[\\"start\\", \\"$CAMPAIGN_RUN_ID\\", $EPOCHREALTIME]" >> $EXECUTIONS
[ $CAMPAIGN_SEED -gt $1 ] && gate=last || gate=first
flock -s $outside/$gate sleep $2
echo "{\\"loss\\": 1}" > $CAMPAIGN_RUN_DIR/metrics.json
echo "[\\"done\\", \\"$CAMPAIGN_RUN_ID\\", $EPOCHREALTIME]" >> $EXECUTIONS
"""
MANY_LINES = """
    import os, psutil
    def work(run):
        for step in range(run.params["lines"]):
            run.log(step=step, loss=1 / (step + 1), lr=0.001)
        return {"loss": 1}
    def peak(run):
        worker = psutil.Process().parent().parent().pid
        return {"loss": int(open(f"/proc/{worker}/status").read().split("VmHWM:")[1].split()[0]) / 1024}
"""


def show(what: str, value: str, goal: str = "") -> None:
    print(f"{what:68} {value:>16}   {goal and 'goal: ' + goal}", flush=True)


def scripted(
    cluster: Cluster, runs: int, first: int = 0, seconds: float = 0, **group: object
) -> SharedProject:
    """A project of one script, its manifest and its site. Seeds above `first` wait at the last gate."""
    project = SharedProject(cluster)
    (project.path / "tasks.py").unlink()
    project.write("site.sbatch", SITE)
    project.write("train.sh", SCRIPT)
    project.manifest(["bash", "train.sh", str(first), str(seconds)], f"1..{runs}", group)
    return project


@contextlib.contextmanager
def closed(gate: Path) -> Iterator[None]:
    with gate.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def counting(cluster: Cluster) -> Iterator[Counter[str]]:
    """Counts the requests that the nodes send to the file server. What a node forgets is no request."""
    logs, requests = sorted(cluster.dir.glob("log/node*.fs")), Counter[str]()
    starts = [log.stat().st_size for log in logs]
    yield requests
    for log, start in zip(logs, starts, strict=True):
        with log.open(errors="replace") as file:
            file.seek(start)
            requests.update(
                name for name in re.findall(r"opcode: (\w+)", file.read()) if "FORGET" not in name
            )
    if os.environ.get("VERBOSE"):
        print(dict(requests.most_common()))


def census(cluster: Cluster, workers: int, idle: int) -> None:
    project = scripted(cluster, 4 * workers, 3 * workers)
    with closed(project.outside / "last"):
        with closed(project.outside / "first"):
            project.submit("--workers", workers)
            until(lambda: len(project.executions()) == workers, 900)
            time.sleep(10)
            with counting(cluster) as waiting:
                time.sleep(idle)
            running = contextlib.ExitStack()
            cycles = running.enter_context(counting(cluster))
        until(lambda: len(project.executions()) == 4 * workers, 900)
        running.close()
        leaving = contextlib.ExitStack()
        ends = leaving.enter_context(counting(cluster))
    until(lambda: not cluster.jobs() or time.sleep(2), 900)
    leaving.close()
    assert project.states() == {"succeeded": 4 * workers}
    among = f"one of {workers}"
    show(
        f"File operations a minute of a worker whose run computes, {among}",
        f"{waiting.total() / workers / idle * 60:.0f}",
        "30",
    )
    show(f"For a run of a one-script project, {among}", f"{cycles.total() / 3 / workers:.0f}", "60")
    show(f"For ending its last run and leaving, {among}", f"{ends.total() / workers:.0f}", "100")


def further_files(cluster: Cluster) -> None:
    """What 100 more files of code add to each further run, if it writes among them and if it does not."""

    def cost(files: int, writes: bool) -> float:
        project = scripted(cluster, 11, 1)
        project.write("train.sh", SCRIPT + "echo > out.txt\n" * writes)
        for number in range(files):
            project.write(f"module{number}.py", "pass\n")
        with closed(project.outside / "last"):
            project.submit("--workers", 1)
            project.started(2)
            counted = contextlib.ExitStack()
            requests = counted.enter_context(counting(cluster))
        until(lambda: len(project.executions()) == 11)
        counted.close()
        cluster.drain()
        return requests.total() / 9

    for writes, where in ((False, "only in its own folder"), (True, "in its working folder")):
        few, many = cost(0, writes), cost(100, writes)
        show(f"For a run that writes {where}; for each further file", f"{few:.0f}; {(many - few) / 100:.1f}")


def waits(project: Project) -> list[float]:
    """The seconds from the end of each run to the start of its worker's next, by the script's own log."""
    starts, ends = dict(project.executions()), dict(project.executions("done"))
    attempts = sorted(
        (run.attempts[-1] for run in project.results().current()), key=lambda each: each.started
    )
    by_worker = itertools.groupby(sorted(attempts, key=lambda each: each.worker), lambda each: each.worker)
    pairs = (pair for _, some in by_worker for pair in itertools.pairwise(some))
    return [starts[later.run] - ends[earlier.run] for earlier, later in pairs]


def slow_squeue(cluster: Cluster, workers: int) -> None:
    project = scripted(cluster, 3 * workers, seconds=35)
    project.shim("squeue", 'sleep 3; exec $REAL "$@"')
    # Runs end one after another, as real ones do, or the figure is that of 100 processes on a few cores.
    project.write(
        "train.sh",
        SCRIPT.replace("sleep $2", f"sleep $(($2 + (CAMPAIGN_SEED <= {workers}) * CAMPAIGN_SEED % 35))"),
    )
    with closed(project.outside / "last"):
        project.submit("--workers", workers)
        until(lambda: len(project.executions()) == workers, 900)
    until(lambda: not cluster.jobs() or time.sleep(2), 900)
    gaps = waits(project)
    figures = f"{statistics.mean(gaps):.2f} s; {max(gaps):.2f} s"
    show("A card's wait between runs with squeue taking 3 s: mean; longest", figures, "under 1 s")


def many_inputs(cluster: Cluster) -> None:
    # The first run outlasts the minute for which a worker trusts a fingerprint.
    project = scripted(cluster, 2, 1, params={"data": "data"}, inputs=["data"])
    project.write("data/prepare.py", "pass\n")
    for number in range(50_000):
        (project.path / f"data/{number}.npy").write_bytes(b"")
    with closed(project.outside / "first"):
        project.submit("--workers", 1)
        project.started(1)
        time.sleep(61)
    cluster.drain()
    [worker], (_, first) = project.results().workers.values(), project.executions()[0]
    figures = f"{first - worker.started:.2f} s; {waits(project)[0]:.2f} s"
    show("The wait with 50,000 input files: for a worker's first run; its next", figures, "under 1 s")
    ours = sum(
        len(files)
        for top, _, files in os.walk(project.state)
        if "/campaign" not in top.removeprefix(str(project.state))
    )
    show("Files that this campaign has made, beside its copy of the package", str(ours))


def many_lines() -> None:
    found = []
    for lines in (1_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            project = Project(folder)
            project.tasks(MANY_LINES)
            groups = {
                "main": {"task": "tasks:work", "params": {"lines": lines}, "metric": "loss", "seeds": "1..2"},
                "peak": {"task": "tasks:peak", "needs": "main", "seeds": 0},
            }
            project.manifest(groups=groups)
            project.local("--workers", 1)
            _, status, usage = os.wait4(project.spawn("collect").pid, 0)
            assert status == 0
            found.append((project.results().current()[-1].metrics["loss"], usage.ru_maxrss / 1024))
    for name, (few, many) in zip(("a worker", "collect"), zip(*found, strict=True), strict=True):
        figures = f"{few:.0f} MB; {many:.0f} MB"
        show(f"Peak memory of {name} after 1,000 progress lines; a million", figures, "within 50 MB")


def main() -> None:
    rows = ["census", "files", "squeue", "inputs", "lines"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=rows, default=rows)
    parser.add_argument("--workers", type=int, nargs="+", default=[100, 1])
    parser.add_argument("--idle", type=int, default=60, help="seconds over which idle workers are counted")
    arguments = parser.parse_args()
    if "lines" in arguments.only:
        many_lines()
    # Each request that misses a node's cache takes 1.5 ms.
    cluster = Cluster(NODES=3, LAG=30, TRACE=1, LATENCY=1500, ACCOUNTING=0)
    try:
        if problem := cluster.up():
            sys.exit(problem)
        for workers in arguments.workers if "census" in arguments.only else []:
            census(cluster, workers, arguments.idle)
        if "files" in arguments.only:
            further_files(cluster)
        if "squeue" in arguments.only:
            slow_squeue(cluster, arguments.workers[0])
        if "inputs" in arguments.only:
            many_inputs(cluster)
    finally:
        cluster.down()


if __name__ == "__main__":
    main()

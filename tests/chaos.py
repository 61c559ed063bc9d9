"""Run a campaign on a real Slurm while breaking things at random, and count what went wrong.

    python tests/chaos.py [--runs 1000] [--seed 0]

The verdict comes from a log that the tasks keep themselves. The seed fixes the sequence of faults, though not
what each one happens to hit. Only processes of this campaign, on a private cluster, are ever signalled.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from driving import Cluster, Project

import campaign

TASK = """
    import fcntl
    def work(run):
        # The kernel drops the lock when its holder dies, so a failure to get it means two live attempts.
        lock = os.open(Path(os.environ["EXECUTIONS"]).parent / f"locks/{run.seed}", os.O_CREAT | os.O_WRONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note(run, "overlap")
        log = os.open(os.environ["EXECUTIONS"], os.O_APPEND | os.O_CREAT | os.O_WRONLY)
        done = (json.dumps(["done", run.dir.name, os.getpid(), run.seed]) + "\\n").encode()
        note(run)
        time.sleep(run.params["seconds"])
        if not run.stopping:
            os.write(log, done)
        return {"loss": run.seed}
"""


class Faults:
    def __init__(self, project, generator):
        self.project, self.cluster, self.random = project, project.cluster, generator

    def _kill_one(self, pids):
        """Kill one of some recorded processes, if it still is one of this campaign's."""
        ours = []
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                if str(self.project.state) in " ".join(psutil.Process(pid).cmdline()):
                    ours.append(pid)
        if ours:
            with contextlib.suppress(ProcessLookupError):
                os.kill(ours[int(self.random.random() * len(ours))], signal.SIGKILL)
        return bool(ours)

    def kill_run(self):
        return self._kill_one(pid for _, pid, _ in self.project.executions()[-8:])

    def kill_worker(self):
        return self._kill_one(each.pid for each in self.project.results().workers.values() if not each.ended)

    def kill_submit(self):
        submit = self.project.spawn("submit", "study.yaml")
        time.sleep(self.random.uniform(0.2, 1.2))
        submit.kill()
        return submit.wait() < 0

    def two_submits(self):
        return [each.wait() for each in [self.project.spawn("submit", "study.yaml") for _ in range(2)]] == [
            0,
            0,
        ]

    def delete_ledger(self):
        status = self.project.spawn("status")
        (self.project.state / "ledger.sqlite").unlink(missing_ok=True)
        return status.wait() == 0

    def preempt(self):
        self.cluster.preempt()
        return True

    def requeue(self):
        running = [id for id in self.cluster.jobs("-t", "R") if "_" in id]
        if running:
            self.cluster(
                "scontrol", "requeue", running[int(self.random.random() * len(running))], check=False
            )
        return bool(running)

    def restart_controller(self):
        self.cluster.restart_controller()
        return True


# A round holds every fault. Those that stall the cluster for ten seconds come once.
ROUND = ["kill_run"] * 5 + ["kill_worker"] * 3 + ["kill_submit", "two_submits", "delete_ledger"] * 2
ROUND += ["preempt", "requeue", "restart_controller"]


def break_claims(project):
    """Use a copy of the package in which a worker believes that every run is its own."""
    copy = project.path / ".broken" / "campaign"
    shutil.copytree(Path(campaign.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    source = (copy / "worker/claims.py").read_text()
    broken = source.replace("if not path.exists():", "if True:").replace(
        "if files.create(", "if True or files.create("
    )
    assert broken != source
    (copy / "worker/claims.py").write_text(broken)
    project.env["PYTHONPATH"] = str(copy.parent)


def storm(project, runs, seed, seconds=0.3, rounds=None):
    """Returns the harm done, and the faults that were applied."""
    project.tasks(TASK)
    (project.path / "locks").mkdir()
    project.manifest("work", f"1..{runs}", params={"seconds": seconds}, retries=10, interruptions=50)
    order, faults, applied = random.Random(seed), Faults(project, random.Random(seed)), Counter()
    project.submit()
    project.started(1)

    def finished():
        return len({id for id, *_ in project.executions("done")})

    # The last tenth is left alone, so that the campaign has to finish with no command from us.
    while finished() < 0.9 * runs and rounds != 0 and project.cluster.jobs():
        rounds = rounds and rounds - 1
        for name in order.sample(ROUND, len(ROUND)):
            time.sleep(order.uniform(0.1, 1.0))
            if finished() < 0.9 * runs:
                applied[name] += getattr(faults, name)()
    while project.cluster.jobs():
        time.sleep(1)

    done, repeated = set(), set()
    for what, id, *_ in map(json.loads, (project.path / "executions").read_text().splitlines()):
        if id in done:
            repeated.add(id)
        if what == "done":
            done.add(id)
    reported = {run.id for run in project.results().current() if run.metrics == {"loss": run.seed}}
    harm = {
        "lost": runs - len(done & reported),
        "with two live attempts": len({id for id, *_ in project.executions("overlap")}),
        "finished and repeated": len(repeated),
    }
    return harm, applied


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--break-claims", action="store_true", help="show that the harness can fail")
    arguments = parser.parse_args()
    cluster, folder = Cluster(GPUS=4, MAX_SUBMIT=8), tempfile.mkdtemp(prefix="chaos-")
    try:
        if problem := cluster.up():
            sys.exit(problem)
        project = Project(folder, cluster)
        if arguments.break_claims:
            break_claims(project)
        harm, applied = storm(project, arguments.runs, arguments.seed)
        print("Faults:", ", ".join(f"{name} {count}" for name, count in sorted(applied.items())))
        print(f"Executions: {len(project.executions())}; ledger: {dict(project.states())}")
        print(f"Of {arguments.runs} runs:", ", ".join(f"{count} {what}" for what, count in harm.items()))
    finally:
        cluster.down()
    if any(harm.values()):
        sys.exit(f"The campaign is kept in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

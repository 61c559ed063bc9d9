"""Run campaigns on a real Slurm while breaking things at random, and count what went wrong.

    python tests/chaos.py [--slurm 22 24] [--only flat|staged] [--runs 400] [--seed 0]

The cluster has three nodes that cache files for 30 s, and the user is an ordinary one. The verdict comes
from a log that the tasks keep themselves. The seed fixes the sequence of faults, though not what each one
happens to hit. Only processes of these campaigns and of their private cluster are ever signalled.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter, namedtuple
from pathlib import Path

import psutil
from driving import Cluster, SharedProject, until

import campaign
from campaign.state.records import Outcome, State

SETTINGS = {"NODES": 3, "GPUS": 3, "LAG": 30, "MIN_JOB_AGE": 20}
CLAIM_TO_START = 10  # seconds that a run which was claimed before a redo may take to show itself
Line = namedtuple("Line", "what id pid seed attempt stage version time")

TASKS = """
    import fcntl
    from version import SUBMITTED, VERSIONS
    OUTSIDE = Path(os.environ["EXECUTIONS"]).parent

    def work(run, **result):
        version = VERSIONS.get(run.seed, 0) if SUBMITTED else -1
        log = os.open(os.environ["EXECUTIONS"], os.O_APPEND | os.O_CREAT | os.O_WRONLY)
        def say(what):
            line = [what, run.dir.name, os.getpid(), run.seed, attempt(), run.params.get("stage"), version]
            os.write(log, (json.dumps([*line, time.time()]) + "\\n").encode())
        # The kernel drops the lock when its holder dies, so a failure to get it means two live attempts.
        lock = os.open(OUTSIDE / f"lock.{run.dir.name}", os.O_CREAT | os.O_WRONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("overlap")
        say("start")
        if (OUTSIDE / f"full.{os.uname().nodename}.{os.environ.get('CUDA_VISIBLE_DEVICES')}").exists():
            say("refused")
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 MiB")
        # Some runs outlast a fault of their node. They go on from what they have saved.
        seconds = run.params["long"] if run.seed % 20 == 5 and "long" in run.params else run.params["seconds"]
        saved = run.dir / "saved"
        while (saved.stat().st_size if saved.exists() else 0) < 2 * seconds and not run.stopping:
            time.sleep(0.5)
            with saved.open("a") as file:
                file.write(".")
        if not run.stopping:
            say("done")
        return {"loss": run.seed, "version": version, **result}

    def prepare(run):
        (run.dir / "data").write_text("0.3")
        return work(run)

    def train(run):
        (run.dir / "model").write_text(str(run.params["x"]))
        return work(run, val_loss=abs(run.params["x"] - float((run.needs["prepare"] / "data").read_text())))

    def evaluate(run):
        return work(run, x=float((run.needs["final"] / "model").read_text()))
"""

# A round holds every fault. Those that stall the cluster come once.
ROUND = (
    ["kill_run"] * 3 + ["kill_worker", "edit"] * 2 + ["kill_submit", "two_submits", "delete_ledger", "redo"]
)
ROUND += ["preempt", "requeue", "restart_controller", "silence_node", "crash_node", "fill_card"]


def log_of(project):
    path = project.outside / "executions"
    return [Line(*json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []


class Faults:
    """Each method named in ROUND is a fault, and returns whether it found something to hit."""

    def __init__(self, project, generator):
        self.project, self.cluster, self.random = project, project.cluster, generator
        self.killed = set()  # the attempts that we have crashed, which rightly cost a retry
        self.versions, self.redone = {}, {}  # by seed: its code now, and when that was ordered
        self.down = set()
        self._repairs = []
        self._write_version()

    def _write_version(self, submitted=True):
        """An edit on the login node."""
        text = f"SUBMITTED, VERSIONS = {submitted}, {self.versions}"
        command = [*self.project.program[:-1], "sh", "-c", 'echo "$0" > version.py', text]
        subprocess.run(command, cwd=self.project.path, check=True)

    def _later(self, seconds, repair):
        self._repairs.append((time.monotonic() + seconds, repair))

    def repair(self):
        """Undo the faults whose time is up. Returns whether any is left."""
        for entry in [entry for entry in self._repairs if entry[0] < time.monotonic()]:
            self._repairs.remove(entry)
            entry[1]()
        return bool(self._repairs)

    def _is_ours(self, pid):
        with contextlib.suppress(psutil.Error):
            return psutil.Process(pid).environ().get("EXECUTIONS") == self.project.env["EXECUTIONS"]
        return False

    def _kill_one(self, records):
        """Kill the process of one of some records, if it still is one of this campaign's."""
        if ours := [each for each in records if self._is_ours(each.pid)]:
            chosen = self.random.choice(ours)
            with contextlib.suppress(ProcessLookupError):
                os.kill(chosen.pid, signal.SIGKILL)
                return chosen
        return None

    def _workers(self):
        workers = self.project.results().workers.values()
        return [each for each in workers if not each.ended and self._is_ours(each.pid)]

    def _submit(self):
        return self.project.spawn("submit", "study.yaml", "--keep")

    def kill_run(self):
        line = self._kill_one([line for line in log_of(self.project) if line.what == "start"][-30:])
        self.killed |= {(line.id, line.attempt)} if line else set()
        return bool(line)

    def kill_worker(self):
        return bool(self._kill_one(self._workers()))

    def kill_submit(self):
        submit = self._submit()
        time.sleep(self.random.uniform(0.3, 2))
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in psutil.Process(submit.pid).children(recursive=True):
                process.kill()
        return submit.wait() != 0

    def two_submits(self):
        return [each.wait() for each in [self._submit(), self._submit()]] == [0, 0]

    def delete_ledger(self):
        status = self.project.spawn("status")
        (self.project.state / "ledger.sqlite").unlink(missing_ok=True)
        return status.wait() == 0

    def edit(self):
        """An edit that is never submitted must reach no run."""
        self._write_version(submitted=False)
        time.sleep(3)
        self._write_version()
        return True

    def redo(self):
        """An edit for the latest runs and the next ones. No worker may go on with their old code."""
        last = max(line.seed for line in log_of(self.project))
        seeds = [run.seed for run in self.project.results().current() if -6 < run.seed - last < 40]
        self.versions |= dict.fromkeys(seeds, max(self.versions.values(), default=0) + 1)
        self._write_version()
        self.project("redo", "--only", f"seed={','.join(map(str, seeds))}", code=None)
        assert "from scratch" in self.project.last.stdout, self.project.last.stderr
        self.redone |= dict.fromkeys(seeds, time.time())
        return True

    def preempt(self):
        nodes = [each.node for each in self._workers() if each.node not in self.down]
        if nodes:
            self.cluster.preempt(f"--nodelist={self.random.choice(nodes)}")
        return bool(nodes)

    def requeue(self):
        running = [id for id in self.cluster.jobs("-t", "R") if "_" in id]
        if running:
            self.cluster("scontrol", "requeue", self.random.choice(running), check=False)
        return bool(running)

    def restart_controller(self):
        self.cluster.restart_controller()
        return True

    def _take_down(self, how, seconds):
        if not (nodes := [each.node for each in self._workers() if each.node not in self.down]):
            return False
        how(node := self.random.choice(nodes))
        self.down.add(node)
        self._later(seconds, lambda: (self.cluster.reboot(node), self.down.remove(node)))
        return True

    def silence_node(self):
        return self._take_down(self.cluster.silence, 75)

    def crash_node(self):
        return self._take_down(self.cluster.crash, 5)

    def fill_card(self):
        for worker in self._workers():
            with contextlib.suppress(psutil.Error, KeyError):
                card = psutil.Process(worker.pid).environ()["CUDA_VISIBLE_DEVICES"]
                (mark := self.project.outside / f"full.{worker.node}.{card}").write_text("")
                self._later(45, lambda mark=mark: mark.unlink(missing_ok=True))
                return True
        return False


def flat(project, runs, seconds=1, long=40):
    """Independent runs, on eight workers."""
    project.cluster.cap(10)
    project.manifest("work", f"1..{runs}", params={"seconds": seconds, "long": long}, retries=10)
    return runs


def staged(project, trials=60, seeds=10, seconds=3):
    """Prepare, search, train the winner's seeds and evaluate those, under a cap of five jobs."""
    project.cluster.cap(5)
    search = {"trials": trials, "space": {"x": {"uniform": [0, 1]}}}
    train = {"task": "tasks:train", "needs": "prepare"}
    groups = {
        "prepare": {"task": "tasks:prepare", "seeds": 0, "resources": {"gpus": 0}},
        "tune": {**train, "seeds": 0, "search": search, "select": "val_loss"},
        "final": {**train, "best_of": "tune", "metric": "val_loss"},
        "evaluate": {"task": "tasks:evaluate", "needs": "final", "metric": "x"},
    }
    for name, group in groups.items():
        group["params"] = {"stage": name}
    project.manifest(seeds=f"1..{seeds}", groups=groups, params={"seconds": seconds}, retries=10)
    return 1 + trials + 2 * seeds


def break_claims(project):
    """Use a copy of the package in which a worker believes that every run is its own."""
    copy = project.outside / ".broken" / "campaign"
    shutil.copytree(Path(campaign.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    source = (copy / "worker/claims.py").read_text()
    broken = source.replace("if not claim.samefile(self._signature):", "if False:")
    assert broken != source
    (copy / "worker/claims.py").write_text(broken)
    project.env["PYTHONPATH"] = str(copy.parent)


def storm(project, runs, seed, kinds=ROUND, rounds=None, pause=6):
    """Submit the manifest of so many runs. Returns the harm done, and the faults that were applied."""
    project.tasks(TASKS)
    order, faults, applied = random.Random(seed), Faults(project, random.Random(seed)), Counter()
    project.submit()
    project.started(1)

    def is_early():
        # The last tenth is left alone, so that the campaign has to finish with no command from us.
        finished = {line.id for line in log_of(project) if line.what == "done"}
        return len(finished) < 0.9 * runs and project.cluster.jobs()

    while rounds != 0 and is_early():
        rounds = rounds and rounds - 1
        waiting = order.sample(kinds, len(kinds))
        while waiting and is_early():
            time.sleep(order.uniform(0.1, pause))
            faults.repair()
            if getattr(faults, name := waiting.pop(0))():
                applied[name] += 1
            elif not applied[name]:
                waiting.append(name)
    until(lambda: not (faults.repair() | bool(project.cluster.jobs())), 1800)
    return harm_done(project, runs, faults), applied


def harm_done(project, total, faults):
    log, runs = log_of(project), project.results().current()
    done, repeated = {}, set()
    for line in log:
        if line.what == "start" and (line.id, line.version) in done:
            repeated.add(line.id)
        if line.what == "done":
            done[line.id, line.version] = line.time
    kept = [run for run in runs if (run.id, run.metrics.get("version")) in done]
    charged = {
        run.id
        for run in runs
        for attempt in run.attempts
        if attempt.outcome in (Outcome.FAILED, Outcome.FINAL)
        and (run.id, attempt.number) not in faults.killed
    }
    stale = {run.id for run in kept if run.metrics["version"] != faults.versions.get(run.seed, 0)} | {
        line.id
        for line in log
        if line.what == "start"
        and line.version != faults.versions.get(line.seed, 0)
        and (line.version < 0 or line.time > faults.redone.get(line.seed, 0) + CLAIM_TO_START)
    }
    return {
        "lost": total - sum(run.metrics["loss"] == run.seed for run in kept),
        "live twice": len({line.id for line in log if line.what == "overlap"}),
        "repeated": len(repeated),
        "false failures": len(charged | {run.id for run in runs if run.state is State.FAILED}),
        "stale code": len(stale),
        "started early": _started_early(log),
        "not from the winner": _not_from_the_winner(runs),
    }


def _started_early(log):
    before = {"tune": "prepare", "final": "tune", "evaluate": "final"}
    ends = [line for line in log if line.what == "done"]

    def is_early(start):
        needed = [line for line in ends if line.stage == before[start.stage]]
        needed = [line for line in needed if line.seed == start.seed or start.stage != "evaluate"]
        return not needed or max(line.time for line in needed) > start.time

    return len({line.id for line in log if line.what == "start" and line.stage in before and is_early(line)})


def _not_from_the_winner(runs):
    trials = [run for run in runs if run.group == "tune" and run.metrics]
    best = min(trials, key=lambda run: run.metrics["val_loss"]).params["x"] if trials else None
    return sum(run.metrics["x"] != best for run in runs if run.group == "evaluate" and run.metrics)


def weather(cluster, kind, arguments):
    """Put one campaign through the storm, and print what came of it. Returns whether it is unharmed."""
    project, began = SharedProject(cluster), time.monotonic()
    if arguments.break_claims:
        break_claims(project)
    if kind == "flat":
        runs, kinds, rounds = flat(project, arguments.runs), ROUND, None
    else:  # three workers get little done in a storm that never lets up
        runs, kinds, rounds = staged(project), [name for name in ROUND if name != "redo"], 2
    harm, applied = storm(project, runs, arguments.seed, kinds, rounds)
    counts = Counter(line.what for line in log_of(project))
    print(f"{cluster('sinfo', '-V')}, {kind}: {runs} runs in {time.monotonic() - began:.0f} s")
    print("  Faults:", ", ".join(f"{name} {count}" for name, count in sorted(applied.items())))
    print(f"  Executions: {counts['start']}, of which {counts['refused']} met a full card")
    print("  Harm:", ", ".join(f"{count} {what}" for what, count in harm.items()), flush=True)
    if any(harm.values()):
        kept = f"{cluster.dir}-{kind}"
        shutil.copytree(project.path, kept, symlinks=True)
        shutil.copy(project.outside / "executions", kept)
        print(f"  The campaign is kept in {kept}")
    return not any(harm.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slurm", nargs="+", choices=["22", "24"], default=["22", "24"])
    parser.add_argument("--only", nargs=1, choices=["flat", "staged"], default=["flat", "staged"])
    parser.add_argument("--runs", type=int, default=400, help="in the flat campaign")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--break-claims", action="store_true", help="show that the harness can fail")
    arguments, unharmed = parser.parse_args(), []
    for version in arguments.slurm:
        cluster = Cluster(**SETTINGS, SLURM="24" if version == "24" else "")
        try:
            if problem := cluster.up():
                sys.exit(problem)
            unharmed += [weather(cluster, kind, arguments) for kind in arguments.only]
        finally:
            cluster.down()
    sys.exit(not all(unharmed))


if __name__ == "__main__":
    main()

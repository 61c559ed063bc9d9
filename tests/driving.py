"""Driving the real `campaign` command, in a project folder and on a private Slurm cluster."""

import contextlib
import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import Counter
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
SANDBOX = Path(__file__).with_name("sandbox")
BIN = Path(sys.executable).parent
SITE = "#!/bin/bash\n#SBATCH --partition=l40s\n#SBATCH --gres=gpu:l40s:1\n#SBATCH --time=01:00:00\n"

# Tasks keep their own log of executions, so that no test has to take the ledger's word.
PRELUDE = """\
import json, os, signal, subprocess, sys, time
from pathlib import Path
from campaign import Diverged

def note(run, what="start"):
    with open(os.environ["EXECUTIONS"], "a") as log:
        log.write(json.dumps([what, run.dir.name, os.getpid(), run.seed]) + "\\n")

def attempt():
    return int(os.environ["CAMPAIGN_ATTEMPT"])

def quick(run):
    note(run)
    return {"loss": run.seed + run.params.get("x", 0)}

def gated(run):
    "Runs until the test makes the file `go`, and stops when asked."
    note(run)
    run.log(epoch=3, val_loss=0.25)
    while not Path(os.environ["EXECUTIONS"]).with_name("go").exists():
        if run.stopping:
            (run.dir / "checkpoint").write_text(str(time.time()))
            return {"loss": -1}
        time.sleep(0.05)
    return {"loss": 1, "resumed": (run.dir / "checkpoint").exists()}
"""


def until(condition, seconds=90):
    """Poll for a true value. The limit is far beyond any honest wait: it is no measure of speed."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "gave up waiting"
        time.sleep(0.2)
    return value


def alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Cluster:
    """Real slurmctld, slurmd and slurmdbd. Settings are those of tests/sandbox."""

    def __init__(self, **settings):
        self.dir = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        self.dir.chmod(0o755)
        self.env = {"SLURM_CONF": str(self.dir / "slurm.conf")}
        self.settings = {"SHOWN": f"{sys.base_prefix}:{ROOT}"} | {key: str(settings[key]) for key in settings}

    def up(self):
        """Returns why it could not start, or nothing."""
        # One at a time, since the first may have to install Slurm.
        with open(SANDBOX) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            done = subprocess.run(
                [SANDBOX, "up", self.dir], env=os.environ | self.settings, capture_output=True, text=True
            )
        return done.stderr[-500:] or "it failed" if done.returncode else ""

    def down(self):
        subprocess.run([SANDBOX, "down", self.dir], capture_output=True)
        shutil.rmtree(self.dir, ignore_errors=True)

    def __call__(self, *command, check=True):
        env = os.environ | self.env | {"PATH": f"{self.dir}/bin:{os.environ['PATH']}:/usr/sbin"}
        done = subprocess.run(command, env=env, cwd=self.dir, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def jobs(self, *filters):
        return self("squeue", "-h", "-r", "-o", "%i", *filters).split()

    def drain(self):
        until(lambda: not self.jobs())

    def pause(self, paused=True):
        self("scontrol", "update", "partition=l40s", f"state={'down' if paused else 'up'}")

    def cap(self, jobs):
        self("sacctmgr", "-i", "modify", "qos", "normal", "set", f"MaxSubmitJobsPerUser={jobs}", check=False)

    def preempt(self, *options):
        self(
            "sbatch",
            "-p",
            "urgent",
            "--exclusive",
            *options,
            "-o",
            "/dev/null",
            "--wrap",
            "true",
            check=False,
        )

    def restart_controller(self):
        pid = int((self.dir / "slurmctld.pid").read_text())
        os.kill(pid, 15)
        until(lambda: not alive(pid))
        time.sleep(1)
        self("env", "AS=root", "ON=controller", SANDBOX, "shell", self.dir, "--", "slurmctld")
        until(lambda: "UP" in self("scontrol", "ping", check=False))

    def silence(self, node):
        """Have Slurm give a node up, while its jobs compute on and still see the files."""
        os.kill(int((self.dir / f"slurmd.{node}.pid").read_text()), 9)
        self("scontrol", "update", f"node={node}", "state=down", "reason=silent")

    def crash(self, node):
        self(SANDBOX, "crash", self.dir, node)
        self("scontrol", "update", f"node={node}", "state=down", "reason=crash")

    def reboot(self, node):
        self(SANDBOX, "crash", self.dir, node)
        self(SANDBOX, "boot", self.dir, node)
        self("scontrol", "update", f"node={node}", "state=resume", check=False)  # it may be back already

    def reset(self):
        self("scancel", "--partition=l40s")
        self.pause(False)
        until(
            lambda: (
                not self("scancel", "--me") and not self("scancel", "--partition=l40s") and not self.jobs()
            )
        )


class Project:
    """A user's folder."""

    program = (BIN / "campaign",)

    def __init__(self, path, cluster=None, outside=None):
        self.path, self.cluster = Path(path), cluster
        self.outside = outside or self.path  # for the tasks' own log, and the files that tests steer them by
        self.path.mkdir(parents=True, exist_ok=True)
        self.state = self.path / "runs" / "study"
        self.env = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(("CAMPAIGN_", "SLURM_", "PYTHONDONT"))
        }
        self.env |= {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "EXECUTIONS": str(self.outside / "executions"),
            "COLUMNS": "80",
            "LINES": "24",
        }
        self.env |= cluster.env if cluster else {"SLURM_CONF": os.devnull}
        self.tasks("")
        self.write("site.sbatch", SITE)

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def tasks(self, source):
        self.write("tasks.py", PRELUDE + textwrap.dedent(source))

    def manifest(self, task="quick", seeds="1..2", group=None, **top):
        """Write study.yaml, with one group. `task` is a function of tasks.py, or a command."""
        how = {"command": task} if isinstance(task, list) else {"task": f"tasks:{task}"}
        groups = {"main": {**how, "metric": "loss", **(group or {})}}
        self.write(
            "study.yaml",
            json.dumps(
                {"name": "study", "site": "site.sbatch", "seeds": seeds, "groups": groups, **top}, indent=1
            ),
        )

    def spawn(self, *arguments, **options):
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
        return subprocess.Popen([*self.program, *arguments], cwd=self.path, env=self.env, **options)

    def __call__(self, *arguments, code=0, env=None):
        """Run the command, check its exit code, and return all that it printed."""
        self.last = subprocess.run(
            [*self.program, *map(str, arguments)],
            cwd=self.path,
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            timeout=400,
        )
        said = self.last.stdout + self.last.stderr
        assert "Traceback" not in self.last.stderr, said
        assert code is None or self.last.returncode == code, said + self.worker_logs()
        return said

    def worker_logs(self):
        return "".join(path.read_text()[-1500:] for path in sorted(self.state.glob("slurm/*.log"))[:6])

    def submit(self, *arguments, **options):
        return self("submit", "study.yaml", *arguments, **options)

    def local(self, *arguments, **options):
        return self.submit("--local", *arguments, **options)

    def runs(self):
        self("status", "--json")
        return json.loads(self.last.stdout)["runs"]

    def outcomes(self):
        return [(run["state"], run["attempts"], run["cause"]) for run in self.runs()]

    def states(self):
        return Counter(run["state"] for run in self.runs())

    def results(self):
        """The records, straight from the files."""
        return self.reader().campaign

    def reader(self):
        from campaign.state.folder import Folder
        from campaign.state.store import Reader

        reader = Reader(Folder(self.state))
        reader.refresh()
        return reader

    def executions(self, what="start"):
        path = self.outside / "executions"
        lines = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
        return [line[1:] for line in lines if line[0] == what]

    def started(self, count):
        until(lambda: len(self.executions()) >= count)
        return self.executions()

    def each_ran_once(self, count):
        assert sorted(Counter(id for id, *_ in self.executions()).values()) == [1] * count
        assert self.states() == {"succeeded": count}

    def shim(self, name, script):
        """Put a script before a real program on the PATH. It reaches that program as $REAL."""
        self.write(
            self.outside / "shims" / name,
            f"#!/bin/bash\nREAL={shutil.which(name)}\n{textwrap.dedent(script)}\n",
        ).chmod(0o755)
        self.env["PATH"] = f"{self.outside / 'shims'}:{self.env['PATH']}"


class SharedProject(Project):
    """An ordinary user's folder on a cluster's shared storage, which each host sees through its own cache.

    Commands run on the login node. The test itself reads and writes the server's copy, which never lags.
    """

    def __init__(self, cluster):
        name = os.urandom(3).hex()
        path, outside = cluster.dir / "server" / name / "project", cluster.dir / "local" / name
        for folder in (path, outside):
            folder.mkdir(parents=True)
            folder.chmod(0o777)
        super().__init__(path, cluster, outside)
        self.program = (SANDBOX, "shell", cluster.dir, "--", BIN / "campaign")
        self.env["MPLCONFIGDIR"] = str(outside / "matplotlib")

    def signal(self, name="go"):
        (self.outside / name).write_text("")

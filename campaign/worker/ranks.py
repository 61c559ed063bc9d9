"""A run on several nodes. To its worker it is one process, the head, claimed and judged as any other.

The head starts one step with a supervisor on each node. srun's standard input is their pipe: a byte asks the
ranks to stop, and its end kills them. Each rank has a record of its own, which the head sums up at the end.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from campaign import files
from campaign.run import append
from campaign.state import verdict
from campaign.state.records import Cause
from campaign.state.verdict import Raised, Trace
from campaign.worker import environment, supervisor
from campaign.worker.surroundings import Member, Surroundings

ENDED = "campaign: rank {} has ended"
# A failed rank is the head's business, and it must not be ended for finishing after the others.
SRUN = "--ntasks-per-node=1", "--input=all", "--unbuffered", "--mpi=none", "--wait=0", "--kill-on-bad-exit=1"


@dataclass
class Plan:
    """What the head and each node are told."""

    nodes: int
    gpus: int  # on each node
    cpus: int  # on each node; 0 outside Slurm, where all ranks start on this machine
    command: bool  # or else a function
    signal: int | None  # asks a rank to stop
    cwd: str
    log: str
    record: str
    stop: str

    def log_of(self, rank: int) -> Path:
        return Path(self.log).with_suffix(f".rank{rank}.log") if rank else Path(self.log)

    def record_of(self, rank: int) -> Path:
        return Path(self.record).with_suffix(f".rank{rank}.jsonl")

    def trace(self, rank: int) -> Trace:
        return verdict.read_trace(self.record_of(rank))

    def words(self, role: str, start: str) -> list[str]:
        return [sys.executable, start, role, json.dumps(dataclasses.asdict(self))]


def head(text: str, *argv: str) -> None:
    plan, wakeup = Plan(**json.loads(text)), supervisor.Wakeup([signal.SIGTERM])
    for rank in range(plan.nodes):  # made here, so that this host never remembers them as missing
        for path in (plan.record_of(rank), plan.log_of(rank)):
            path.open("ab").close()
    reader, writer = os.pipe()
    starters = [
        subprocess.Popen(words, env=env, stdin=subprocess.PIPE, stderr=writer, bufsize=0)
        for words, env in _starts(plan, argv)
    ]
    os.close(writer)
    ended: list[int] = []  # ranks, in the order of their ends
    asked, unread = False, b""
    while True:
        ready = wakeup.wait(None, reader)
        if ready and not (more := os.read(reader, 1 << 16)):
            break
        *lines, unread = (unread + (more if ready else b"")).split(b"\n")
        for line in (each.decode(errors="replace") for each in lines):
            if not (match := re.search(ENDED.format("([0-9]+)"), line)):
                print(line, flush=True)
                continue
            ended.append(int(match[1]))
            trace = plan.trace(ended[-1])
            if trace.asked and not asked:  # Slurm has signalled the step alone
                os.kill(os.getppid(), signal.SIGTERM)
                wakeup.received.add(signal.SIGTERM)
            elif not wakeup.received and _has_failed(plan, trace):  # the others would wait for it for ever
                _tell(starters, b"")
        if wakeup.received and not asked:
            asked = True
            _tell(starters, b"s")
    code = max(abs(each.wait()) for each in starters)
    sys.exit(_sum_up(plan, ended, asked) or code or int(len(ended) < plan.nodes))


def _starts(plan: Plan, argv: tuple[str, ...]) -> list[tuple[list[str], dict[str, str]]]:
    words = [*plan.words("rank", sys.argv[0]), *argv]
    if not plan.cpus:
        return [(words, os.environ | {"RANK": str(rank)}) for rank in range(plan.nodes)]
    size = f"--nodes={plan.nodes}", f"--ntasks={plan.nodes}", f"--cpus-per-task={plan.cpus}"
    return [(["srun", *size, *SRUN, *words], dict(os.environ))]


def _tell(starters: list[subprocess.Popen[bytes]], word: bytes) -> None:
    """Write to the ranks' supervisors or, with no word, close their pipe."""
    for pipe in (each.stdin for each in starters if each.stdin and each.poll() is None):
        if not word:
            pipe.close()
        elif not pipe.closed:
            with contextlib.suppress(BrokenPipeError):
                pipe.write(word)


def _has_failed(plan: Plan, trace: Trace) -> bool:
    return trace.exit != 0 or not (plan.command or trace.result is not None or trace.stopped)


def _sum_up(plan: Plan, ended: list[int], asked: bool) -> int:
    """Write the first failure, or else the result of rank 0, into the record. Returns the exit code."""
    traces, record = {rank: plan.trace(rank) for rank in ended}, Path(plan.record)
    for rank, trace in traces.items():
        if _has_failed(plan, trace):
            if not asked or trace.kind is Raised.DIVERGED:
                log = files.tail(plan.log_of(rank))
                print(f"Rank {rank} failed on {trace.host}.", log if rank else "", sep="\n", flush=True)
                why = verdict.classify(trace, None, log)
                detail = (
                    f"MemoryError: {why.detail}"
                    if trace.oom and why.cause is Cause.OUT_OF_MEMORY
                    else why.detail
                )
                # An attempt names only its first node, which is not to blame for another.
                kind = Raised.CRASH if rank and trace.kind is Raised.NODE else trace.kind
                append(record, {"error": detail, "kind": kind})
            code = trace.exit or 1
            return code if code > 0 else 128 - code  # as a shell reports a signal
    if not plan.command and len(ended) == plan.nodes:
        first = traces[0]
        flags = {name: detail for trace in traces.values() for name, detail in trace.flags.items()}
        result = {"result": first.result, "texts": first.texts, "flags": flags, "packages": first.packages}
        stopped = any(trace.stopped for trace in traces.values())
        append(record, {"stopped": True} if stopped else result, sync=True)
    return 0


def rank(text: str, *words: str) -> None:
    """Supervise the run's process on one node."""
    plan, argv = Plan(**json.loads(text)), list(words)
    number = int(os.environ["SLURM_PROCID" if plan.cpus else "RANK"])
    env = environment.without_job() | dict.fromkeys(("RANK", "NODE_RANK", "PET_NODE_RANK"), str(number))
    env |= dict.fromkeys(("WORLD_SIZE", "PET_NNODES"), str(plan.nodes))
    if plan.gpus <= 1:  # with more, a launcher such as torchrun starts a process for each, and sets these
        env |= {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    own, folder = plan.record_of(number), Path(env["CAMPAIGN_RUN_DIR"])
    if plan.cpus and number:  # this host may remember these as an earlier attempt knew them
        for parent in reversed(Path(plan.cwd).parents):
            if parent.is_relative_to(own.parents[1]):
                files.renew(parent)
        files.renew_folder(Path(plan.cwd))
        files.renew_folder(folder)
    if not plan.command:
        spec = json.loads(argv[-1])
        spec["runs"][0] |= {
            "rank": number,
            "record": str(own),
            "progress": str(own) if number else plan.record,
        }
        argv[-1] = json.dumps(spec)
    member = Member(0, folder, plan.log_of(number), own, Path(plan.stop))
    launch = supervisor.Launch(
        argv, env, plan.cwd, Surroundings([member], None, None), plan.signal, plan.command
    )
    Rank(launch, sys.stdin.fileno()).run()
    print(ENDED.format(number), file=sys.stderr, flush=True)


class Rank(supervisor.Supervisor):
    """The supervisor on one node."""

    def ask(self, pid: int | None) -> None:
        self.make_stop_files()  # this host may remember that there was none
        super().ask(pid)

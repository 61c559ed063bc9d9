"""The small process between a worker and a run, which sees that none of the run's processes outlive it.

It adopts the run's orphans, passes on a request to stop, records the exit, and kills what is left: also
when the worker itself has been killed, which it notices by the end of their pipe.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import re
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from campaign import files
from campaign.run import Lines
from campaign.scheduling.machine import process_mark
from campaign.worker import steps
from campaign.worker.surroundings import Surroundings

SET_PARENT_DEATH_SIGNAL, SET_CHILD_SUBREAPER = 1, 36
WATCH_SECONDS = 0.25  # between looks at what the run has read
LOG_END = 1 << 20  # bytes
STEP_KILLED = re.compile(
    rb"slurmstepd\S*: error: .*(oom.kill event|[Ee]xceeded (\w+ )?memory limit)|srun: error: .*Out Of Memory"
)
_LIBC = ctypes.CDLL(None)


@dataclass
class Launch:
    """A process to start and watch."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    around: Surroundings
    signal: int | None  # asks it to stop
    to_all: bool  # whether that goes to the programs that it starts too
    through: list[str] = field(default_factory=list)  # a program of ours that starts it on several nodes


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _LIBC.prctl(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    _prctl(SET_CHILD_SUBREAPER, 1)


def _children(recursive: bool = False) -> list[psutil.Process]:
    """psutil reads every process of the machine to find ours, so first ask the kernel if there are any."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    return psutil.Process().children(recursive)


def kill_descendants(spared: Iterable[int] = ()) -> None:
    """Kill and reap all of this process's descendants, but for some children and theirs."""
    keep = set(spared)
    while children := [child for child in _children() if child.pid not in keep]:
        for child in children:  # their own children become ours, and go in the next round
            with contextlib.suppress(psutil.NoSuchProcess, ChildProcessError):
                family = (*child.children(recursive=True), child)
                steps.end(family)
                for each in family:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()
                os.waitpid(child.pid, 0)


class Wakeup:
    """A wait that a signal ends."""

    def __init__(self, noted: Iterable[int]) -> None:
        self.received: set[int] = set()
        self._reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in noted:
            signal.signal(number, lambda number, _: self.received.add(number))

    def wait(self, seconds: float | None, *others: int) -> list[int]:
        ready = select.select([self._reader, *others], [], [], seconds)[0]
        if self._reader in ready:
            os.read(self._reader, 4096)
        return [each for each in ready if each != self._reader]


def close_all_but(*descriptors: int) -> None:
    """For a forked child of a worker. The pipes to the supervisors must end with the worker."""
    signal.set_wakeup_fd(-1)
    for low, high in itertools.pairwise(sorted({2, 4096, *(max(2, each) for each in descriptors)})):
        os.closerange(low + 1, high)


def die_with_parent(number: int = signal.SIGKILL) -> None:
    _prctl(SET_PARENT_DEATH_SIGNAL, number)


def start(launch: Launch) -> tuple[int, int]:
    """Fork a supervisor. Returns its id and a pipe: write to ask the run to stop, close to kill the run."""
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(reader)
        return pid, writer
    status = 1
    try:
        close_all_but(reader, launch.around.watcher.descriptor)
        Supervisor(launch, reader).run()
        status = 0
    finally:
        os._exit(status)


def _kills_for_memory() -> int:
    """How often the kernel has killed for memory in our control group."""
    total = 0
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if group != "/" and controllers in ("", "memory"):
                name = "memory.oom_control" if controllers else "memory.events"
                with contextlib.suppress(OSError):
                    text = Path("/sys/fs/cgroup", controllers, group.lstrip("/"), name).read_text()
                    total += sum(map(int, re.findall(r"^oom_kill ([0-9]+)", text, re.MULTILINE)))
    return total


@functools.cache
def _shells() -> set[str]:
    listed = Path("/etc/shells")
    lines = listed.read_text().splitlines() if listed.exists() else []
    return {os.path.realpath(line) for line in ("/bin/sh", "/bin/bash", *lines) if line.startswith("/")}


def _handles(process: psutil.Process, number: int) -> bool:
    """Whether a program has its own handler for a signal. A shell's would wait for its child to end."""
    with contextlib.suppress(OSError):
        caught = re.search(r"^SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text(), re.MULTILINE)
        return bool(caught and int(caught[1], 16) >> (number - 1) & 1) and process.exe() not in _shells()
    return False


def signal_programs(processes: list[psutil.Process], number: int) -> None:
    """Signal some processes and those under them, but none under a program that handles the signal.

    That one knows what its children are. A data loader's workers must live on while it saves.
    """
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if steps.is_srun(process):
                steps.warn(process.pid, number)
                continue
            # A script must hear of it before its child dies, or it would go on to its next line.
            under = [] if _handles(process, number) else process.children()
            process.send_signal(number)
            signal_programs(under, number)


class Supervisor:
    """The forked process that watches one Launch."""

    def __init__(self, launch: Launch, pipe: int) -> None:
        self.launch, self.pipe, self.members = launch, pipe, launch.around.members
        self.records = [Lines(member.record) for member in self.members]
        self.asked = False  # whether the run was told to stop
        os.setpgid(0, 0)  # Ctrl-C is for the worker alone
        adopt_orphans()
        self.wakeup = Wakeup([signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2])
        self.kills = _kills_for_memory()
        self.began, self.measured, self.memory, self.steps = time.monotonic(), 0.0, 0, False

    def _note(self, **line: object) -> bool:
        """Returns whether it had to wait for the disk."""
        waits = [record.add(line) for record in self.records]
        return any(waits)

    def _note_findings(self) -> None:
        for number, record in enumerate(self.records):
            if found := self.launch.around.findings(number):
                record.add(found)

    def run(self) -> None:
        me, launch = os.getpid(), self.launch
        shown = {"argv": launch.argv} if launch.to_all else {}
        together = len(self.members) > 1
        self._note(keeper=me, born=process_mark(me), host=os.uname().nodename, together=together, **shown)
        try:
            if child := self._spawn():
                try:
                    self._wait(child)
                finally:
                    steps.end(_children(recursive=True))
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)
                    kill_descendants()
                if child.returncode is None or self.asked:
                    self._note(killed=True)
                    launch.around.watcher.unchanged = False  # its next attempt may be there already
                launch.around.watcher.stop()
                self._note_findings()
        finally:
            launch.around.leave()

    def _spawn(self) -> subprocess.Popen[bytes] | None:
        launch = self.launch
        try:
            launch.around.enter()
            self.log = os.open(self.members[0].log, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
            return subprocess.Popen(
                [*launch.through, *launch.argv],
                env=launch.env,
                cwd=launch.cwd,
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                process_group=0,
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            self._note(exit=127, error=f"cannot start {launch.argv[0]}: {error}")
            return None

    def _wait(self, child: subprocess.Popen[bytes]) -> None:
        """Return when the run has ended, or must be killed."""
        exited = False
        while True:
            if signal.SIGTERM in self.wakeup.received and not self.asked:  # Slurm has signalled the run too
                self.asked = True
                self.make_stop_files()
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if pid == child.pid:
                exited = True
                child.returncode = os.waitstatus_to_exitcode(status)
                self._note_exit(child.returncode, usage)
            if pid:
                continue
            # After a request to stop, a wrapper may die at once while the program under it is still saving.
            if exited and not self.asked:
                return
            self._measure()
            # A seed that shares the process may be judged before the process ends.
            if self.launch.around.watcher.drain() and len(self.members) > 1:
                self._note_findings()
            if self.wakeup.wait(WATCH_SECONDS, self.pipe):
                if not os.read(self.pipe, 64):
                    return
                self.ask(None if exited else child.pid)

    def make_stop_files(self) -> None:
        for member in self.members:
            with contextlib.suppress(OSError):
                member.stop.write_bytes(b"")

    def ask(self, pid: int | None) -> None:
        if pid and os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return  # it has just ended by itself
        if not self.asked and self.launch.signal:
            if self.launch.to_all:
                signal_programs(_children(), self.launch.signal)
            elif pid:
                os.kill(pid, self.launch.signal)
        self.asked = True

    def _note_exit(self, code: int, usage: resource.struct_rusage) -> None:
        self.asked |= signal.SIGTERM in self.wakeup.received
        self.asked = self.asked or (self.steps and steps.were_preempted())
        if code in (-signal.SIGKILL, 128 + signal.SIGKILL) and not self.asked:
            time.sleep(0.1)  # when a whole job is killed we are next, and it was no crash
        oom = _kills_for_memory() > self.kills or self._step_was_killed()
        full = code != 0 and files.is_full(self.members[0].record.parent)
        peak = usage.ru_maxrss * (1024 if sys.platform == "linux" else 1)
        used = {"cpu": usage.ru_utime + usage.ru_stime, "total_memory": max(peak, self.memory)}
        # The tasks of a step are Slurm's children, so what they use is not known.
        used = {} if self.steps else used
        if self._note(exit=code, peak=peak, asked=self.asked, oom=oom, full=full, **used):
            self._note(full=True)

    def _step_was_killed(self) -> bool:
        """A step has a control group of its own, so only Slurm's words in the run's output tell."""
        with contextlib.suppress(OSError):
            if "SLURM_JOB_ID" in os.environ and (size := os.fstat(self.log).st_size):
                return bool(STEP_KILLED.search(os.pread(self.log, LOG_END, max(0, size - LOG_END))))
        return False

    def _measure(self) -> None:
        """Add up the memory of the run's processes, ever less often."""
        age = time.monotonic() - self.began
        if age > 1.1 * self.measured + 1:
            self.measured, total = age, 0
            for process in _children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    total += process.memory_info().rss
                    self.steps |= steps.is_srun(process)
            self.memory = max(self.memory, total)

"""The small process between a worker and a run, which sees that none of the run's processes outlive it.

It adopts the run's orphans, passes on a request to stop, records the exit, and kills what is left: also
when the worker itself has been killed, which it notices by the end of their pipe.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from campaign.run import append
from campaign.scheduling.machine import process_mark

SET_PARENT_DEATH_SIGNAL, SET_CHILD_SUBREAPER = 1, 36
_LIBC = ctypes.CDLL(None)


@dataclass
class Launch:
    """A process to start and watch."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    log: Path
    records: list[Path]  # one for each run in the process
    stop_files: list[Path]
    signal: int | None  # asks it to stop
    to_all: bool  # whether that goes to the programs that it starts too


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _LIBC.prctl(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    _prctl(SET_CHILD_SUBREAPER, 1)


def kill_descendants(spared: Iterable[int] = ()) -> None:
    """Kill and reap all of this process's descendants, but for some children and theirs."""
    keep = set(spared)
    while children := [child for child in psutil.Process().children() if child.pid not in keep]:
        for child in children:  # their own children become ours, and go in the next round
            with contextlib.suppress(psutil.NoSuchProcess, ChildProcessError):
                for each in (*child.children(recursive=True), child):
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


def start(launch: Launch) -> tuple[int, int]:
    """Fork a supervisor. Returns its id and a pipe: write to ask the run to stop, close to kill the run."""
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(reader)
        return pid, writer
    status = 1
    try:
        signal.set_wakeup_fd(-1)
        os.closerange(3, reader)  # the other supervisors' pipes must end with the worker
        os.closerange(reader + 1, 4096)
        _supervise(launch, reader)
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


def _signal_programs(number: int) -> None:
    """Signal each program once. A forked copy, such as a data loader's worker, is left to its parent."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            parent = process.parent()
            if parent is None or parent.cmdline() != process.cmdline():
                process.send_signal(number)


def _supervise(launch: Launch, pipe: int) -> None:
    def note(**line: object) -> None:
        for record in launch.records:
            append(record, line)

    os.setpgid(0, 0)  # Ctrl-C is for the worker alone
    adopt_orphans()
    wakeup = Wakeup([signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2])
    me, kills = os.getpid(), _kills_for_memory()
    note(keeper=me, born=process_mark(me), host=os.uname().nodename, together=len(launch.records) > 1)
    with launch.log.open("ab") as log:
        try:
            child = subprocess.Popen(
                launch.argv,
                env=launch.env,
                cwd=launch.cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
                preexec_fn=lambda: _prctl(SET_PARENT_DEATH_SIGNAL, signal.SIGKILL),
            )
        except OSError as error:
            log.write(f"{error}\n".encode())
            note(exit=127, error=f"cannot start {launch.argv[0]}: {error}")
            return
    asked = exited = False
    while True:
        if signal.SIGTERM in wakeup.received and not asked:  # Slurm has signalled the run too
            asked = True
            for path in launch.stop_files:
                with contextlib.suppress(OSError):
                    path.write_bytes(b"")
        try:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if pid == child.pid:
            exited, code = True, os.waitstatus_to_exitcode(status)
            asked |= signal.SIGTERM in wakeup.received
            peak = usage.ru_maxrss * (1024 if sys.platform == "linux" else 1)
            if code in (-signal.SIGKILL, 128 + signal.SIGKILL) and not asked:
                time.sleep(0.1)  # when a whole job is killed we are next, and it was no crash
            note(exit=code, peak=peak, asked=asked, oom=code != 0 and _kills_for_memory() > kills)
        if pid:
            continue
        # After a request to stop, a wrapper may die at once while the program under it is still saving.
        if exited and not asked:
            break
        if wakeup.wait(None, pipe):
            if not os.read(pipe, 64):
                break
            if not asked and launch.signal:
                if launch.to_all:
                    _signal_programs(launch.signal)
                elif not exited:
                    os.kill(child.pid, launch.signal)
            asked = True
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    kill_descendants()

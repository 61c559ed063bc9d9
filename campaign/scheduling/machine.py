"""This machine's cores, cards and processes."""

from __future__ import annotations

import os
import subprocess


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cards() -> dict[str, str]:
    """The GPUs that this process may use: the model of each, by its number."""
    try:
        command = ["nvidia-smi", "--query-gpu=index,name", "--format=csv,noheader"]
        lines = subprocess.run(
            command, capture_output=True, text=True, timeout=30, check=True
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return {}
    found = {number.strip(): name.strip() for number, _, name in (line.rpartition(",") for line in lines)}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not found:
        return found
    return {
        each: found.get(each, next(iter(found.values())))
        for each in visible.split(",")
        if each not in ("", "-1")
    }


def process_mark(pid: int) -> str:
    """Tells a process on this machine from any later one with its id. Empty if it is gone."""
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return ""
        # Counted from the boot, so that it does not move when the clock is set.
        return f"{process.create_time() - psutil.boot_time():.1f}"
    except psutil.NoSuchProcess:
        return ""


def is_alive(pid: int, mark: str) -> bool:
    now = process_mark(pid)
    return bool(now) and abs(float(now) - float(mark)) < 2

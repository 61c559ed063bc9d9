"""How an attempt ended, from what its processes left behind.

Its own worker and whoever finds that worker dead read the same files, and so agree.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from campaign import files, units
from campaign.run import PASSING, flat, numbers, texts
from campaign.state import rules, scores
from campaign.state.folder import PLACED, Folder
from campaign.state.records import Attempt, Cause, JobState, Metrics, Outcome, Recipe, RunRecord, build

MOST_METRICS_BYTES = 1 << 20
PROGRESS = b'{"progress"'  # begins what `run.log` writes
FRESH_STARTS = 2  # attempts in a row that may ignore a checkpoint and then meet the time limit again
CARD_FULL = re.compile(
    r"(CUDA|HIP)\b.{0,20}out of memory|OutOfMemoryError|CUBLAS_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED"
)
MEMORY_FULL = re.compile(r"MemoryError|can't allocate memory|Cannot allocate memory|std::bad_alloc")
DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
KILLED = re.compile(r"Killed|SIGKILL|exit code 137")
ERROR_LINE = re.compile(r"^[\w.]*(Error|Exception|Exit|Interrupt)\b.*", re.MULTILINE)
NOT_CHECKPOINTS = re.compile(r".*\.(log|out|err)|.*tfevents.*")


class Raised(StrEnum):
    """The kind of exception that ended a task function."""

    DIVERGED = "diverged"
    INPUT = "input"
    NODE = "node"
    CRASH = "crash"


@dataclass(slots=True)
class Trace:
    """What the run's process and its supervisor wrote into an attempt's record. Later lines win."""

    keeper: int = 0  # the supervisor's process id
    born: str = ""  # tells that process from a later one with its id
    host: str = ""
    together: bool = False  # whether other seeds shared the process
    progress: dict[str, float] | None = None  # the last that was logged
    packages: dict[str, str] | None = None
    result: dict[str, float] | None = None
    texts: dict[str, str] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    kind: Raised | None = None
    stopped: bool = False  # whether the task saw a request to stop
    asked: bool = False  # whether the process was sent one
    exit: int | None = None
    peak: int | None = None  # bytes of memory
    cpu: float | None = None  # seconds
    total_memory: int | None = None
    oom: bool = False  # whether a process of its job or control group was killed for memory meanwhile
    full: bool = False  # whether the disk was full when it ended
    killed: bool = False  # whether its supervisor has killed all of its processes
    argv: list[str] = field(default_factory=list)  # a command as it was started
    read: str | None = None
    reloaded: bool | None = None
    shared_files: list[str] = field(default_factory=list)  # linked files that changed while it ran


@dataclass(frozen=True)
class Stop:
    """Why an attempt was ended from outside."""

    outcome: Outcome
    cause: Cause | None
    detail: str


TIME_LIMIT = Stop(Outcome.INTERRUPTED, Cause.TIMEOUT, "the job reached its time limit")
PREEMPTED = Stop(Outcome.INTERRUPTED, Cause.PREEMPTED, "the job was preempted, requeued or told to stop")
NODE_FAILED = Stop(Outcome.INTERRUPTED, Cause.NODE_FAILURE, "the node failed")
LOST = Stop(Outcome.INTERRUPTED, Cause.LOST, "its worker died")
OUT_OF_MEMORY = Stop(Outcome.FAILED, Cause.OUT_OF_MEMORY, "killed for using too much memory")
CHILD_KILLED = Stop(Outcome.FAILED, Cause.OUT_OF_MEMORY, "one of its processes was killed for memory")
NO_ROOM = Stop(Outcome.INTERRUPTED, Cause.ERROR, "No space left on device")
CANCELLED = Stop(Outcome.CANCELLED, None, "cancelled")
PRUNED = Stop(Outcome.SUCCEEDED, None, "stopped by the search, as its progress was hopeless")
# By the way that its job ended, or its worker left.
STOPS: dict[JobState | None, Stop] = {
    JobState.TIMEOUT: TIME_LIMIT,
    JobState.DEADLINE: TIME_LIMIT,
    JobState.PREEMPTED: PREEMPTED,
    JobState.NODE_FAIL: NODE_FAILED,
    JobState.BOOT_FAIL: NODE_FAILED,
    JobState.OUT_OF_MEMORY: OUT_OF_MEMORY,
    JobState.CANCELLED: CANCELLED,
}


def checkpoint_of(folder: Folder, run: str) -> str:
    """A fingerprint that changes when a run has saved something new."""
    try:
        return files.fingerprint(folder.run_dir(run), lambda name: bool(NOT_CHECKPOINTS.fullmatch(name)))
    except (OSError, ValueError):
        return ""


def read_record(folder: Folder, attempt: Attempt) -> Trace:
    return read_trace(folder.record(attempt.run, attempt.number))


def read_trace(path: Path) -> Trace:
    values, progress = {}, b""
    for line in files.lines(path):
        if line.startswith(PROGRESS) and line.endswith(b"}}"):  # of millions, perhaps, the last is enough
            progress = line
        elif line:
            values.update(files.parse(line))
    return build(Trace, values | files.parse(progress))


def _counters(folder: Folder, attempt: Attempt) -> list[str]:
    """The first three places that it reported: the whole numbers, such as its epoch, step and fold."""
    places: dict[str, None] = {}
    for row in scores.steps(folder, [attempt], None):
        if "epoch" in row or "step" in row:
            places[repr({name: value for name, value in row.items() if value.is_integer()})] = None
            if len(places) == 3:
                break
    return list(places)


def _advanced(folder: Folder, run: RunRecord, attempt: Attempt) -> bool:
    """Whether the next attempt will start further on."""
    # A working folder that is still in use was left by a killed supervisor, and may hold a checkpoint.
    in_use = any(folder.work(run.id).glob(f"{PLACED}.*"))
    if not in_use and checkpoint_of(folder, run.id) == attempt.checkpoint:
        return False
    # A task can write files without ever resuming from them: then it starts at the same place each time.
    earlier = [each for each in rules.recent(run) if each.number == attempt.number - 1]
    if not earlier or earlier[0].cause is not Cause.TIMEOUT:
        return True
    before = _counters(folder, earlier[0])
    return len(before) < 3 or _counters(folder, attempt)[:1] != before[:1]


def _never_reloads(folder: Folder, run: RunRecord, done: Attempt) -> bool:
    """Whether it keeps saving, and then starting over without reading any of that."""
    earlier = [
        each for each in rules.recent(run) if each.number < done.number and each.cause is Cause.TIMEOUT
    ]
    last = [*earlier, done][-FRESH_STARTS:]
    if len(last) < FRESH_STARTS or any(each.reloaded is not False for each in last):
        return False
    # A run that reports a later epoch each time has its own means of going on.
    return len({repr(_counters(folder, each)[:1]) for each in last}) == 1


def source_name(source: Metrics) -> str:
    return json.dumps(source) if source else ""


def compared_places() -> Iterator[int]:
    """Which of a trial's logged values it is pruned by: the first twenty, then each a tenth further on."""
    place = 0
    while True:
        yield place
        place += max(1, place // 10)


def curve(folder: Folder, attempts: list[Attempt], recipe: Recipe) -> list[float]:
    if not recipe.pruned_by:
        return []
    name, kept, places = recipe.pruned_by, [], compared_places()
    due = next(places)
    values = (row[name] for row in scores.steps(folder, attempts, recipe.metrics) if name in row)
    for place, value in enumerate(values):
        if place == due:
            kept.append(value)
            due = next(places)
    return kept


def _scores(folder: Folder, attempts: list[Attempt], recipe: Recipe) -> scores.Row:
    """What a command that has exited with 0 has left. Raises ValueError if that cannot be read."""
    run = attempts[-1].run
    if recipe.metrics:
        values = scores.last(scores.parts(folder, attempts, recipe.metrics))
        if numbers(values):
            return values
        names = sorted({path.name for path in scores.written(folder, run)})
        wrote = f"It wrote {units.some(names)}. " if names and isinstance(recipe.metrics, str) else ""
        raise ValueError(
            f"`metrics: {source_name(recipe.metrics)}` finds no numbers. {wrote}"
            "Correct it and submit again: no run is repeated"
        )
    try:
        return flat(json.loads(files.read(folder.run_dir(run) / "metrics.json", MOST_METRICS_BYTES)))
    except FileNotFoundError:
        if recipe.metric:
            raise ValueError(
                "it left no metrics.json in $CAMPAIGN_RUN_DIR. Say where its numbers are with `metrics`"
            ) from None
        return {}
    except (OSError, ValueError, TypeError, RecursionError) as error:
        if getattr(error, "errno", None) in PASSING:
            raise
        raise ValueError(f"metrics.json cannot be read: {error}") from None


def _crash(record: Trace, log: str) -> str:
    """One line that says what went wrong."""
    if record.error is not None:
        return record.error
    code = record.exit or 0
    if code < 0:
        return f"killed by signal {-code} ({signal.strsignal(-code)})"
    if code == 0:
        return "the process exited with 0 before the task returned"
    lines = [match[0] for match in ERROR_LINE.finditer(log)] or log.strip().splitlines()
    return f"exit code {code}: {lines[-1].strip()}" if lines else f"exit code {code}"


def _memory_advice(detail: str, peak: int | None, allocated: int) -> str:
    if CARD_FULL.search(detail):
        return f"ask for a larger card, or lower the batch size: {detail}"
    known = max((peak or 0) / 2**30, allocated / 1024)
    had = f"; it had {allocated:,}M" if allocated else ""
    return f"ask for `memory: {max(1, math.ceil(2 * known))}G` under resources{had}: {detail}"


def classify(record: Trace, stop: Stop | None, log: str) -> Stop:
    """Why an attempt gave no result, and what that should cost its run."""
    if record.kind is Raised.DIVERGED:
        return Stop(Outcome.FINAL, Cause.DIVERGED, record.error or "")
    crashed = record.error is not None or (record.exit is not None and not record.asked)
    if stop and not (stop is LOST and crashed):
        return stop
    if record.asked or record.stopped:
        return PREEMPTED  # a signal reached the run and not its worker
    if not crashed:
        return Stop(Outcome.INTERRUPTED, Cause.LOST, "the process that watched it was killed")
    detail = _crash(record, log)
    if record.full:  # its own error message could not be written to the full disk
        return NO_ROOM
    if CARD_FULL.search(detail) or MEMORY_FULL.search(detail) or (record.oom and KILLED.search(detail)):
        return Stop(Outcome.FAILED, Cause.OUT_OF_MEMORY, detail)
    # A crash of a shared process cannot be laid on any one of its runs.
    if DISK_FULL.search(detail) or (record.together and record.kind not in (Raised.INPUT, Raised.NODE)):
        return Stop(Outcome.INTERRUPTED, Cause.ERROR, detail)
    return Stop(Outcome.FINAL if record.kind is Raised.INPUT else Outcome.FAILED, Cause.ERROR, detail)


def judge(
    folder: Folder,
    run: RunRecord,
    attempt: Attempt,
    recipe: Recipe,
    stop: Stop | None,
    ended: float,
    memory: int,
    record: Trace | None = None,
) -> Attempt:
    """The ended attempt. `stop` is the reason, if there was one, to end it from outside."""
    record = record or read_record(folder, attempt)
    done = dataclasses.replace(
        attempt,
        ended=ended,
        exit_code=record.exit,
        peak_memory=record.peak,
        packages=record.packages or attempt.packages,
        advanced=record.progress is not None,
        read=record.read,
        cpu_seconds=record.cpu,
        total_memory=record.total_memory,
        source=source_name(recipe.metrics),
        reloaded=record.reloaded,
        blames_node=record.kind is Raised.NODE,
    )
    attempts = [
        each for each in run.attempts if each.round == attempt.round and each.number <= attempt.number
    ]
    with contextlib.suppress(OSError, ValueError):  # a file that was cut off in the middle
        done.curve = curve(folder, attempts, recipe)
        if stop is PRUNED and record.result is None:
            done.metrics = numbers(scores.last(scores.parts(folder, attempts, recipe.metrics)))
    if stop is PRUNED and record.result is None:
        return dataclasses.replace(done, outcome=stop.outcome, pruned=True, flags={"pruned": stop.detail})
    try:
        # A command that was asked to stop may exit with 0 and half-trained numbers, so it is run again.
        if recipe.command and record.exit == 0 and not record.asked:
            values = _scores(folder, attempts, recipe)
            record.result, record.texts = numbers(values), texts(values)
        if record.result == {} and recipe.metric:
            raise ValueError(f"the run gave no numbers; the manifest expects '{recipe.metric}'")
    except ValueError as error:
        if record.full or files.is_full(folder.attempts):
            stop = NO_ROOM
        elif record.oom:
            stop = CHILD_KILLED
        else:
            return dataclasses.replace(done, outcome=Outcome.FINAL, cause=Cause.ERROR, detail=str(error))
        record.result = None
    # Outside a job, the control group may hold anything else that the user runs.
    if record.result is not None and record.oom and attempt.job:
        record.result, stop = None, CHILD_KILLED
    if record.result is None:
        end = classify(record, stop, files.tail(folder.log(attempt.run, attempt.number)))
        return _failed(folder, run, done, recipe, end, memory)
    done.outcome, done.exit_code = Outcome.SUCCEEDED, 0
    done.metrics, done.texts, done.flags = record.result, record.texts, record.flags | _doubts(record)
    return done


def _doubts(record: Trace) -> dict[str, str]:
    """Our own flags on a result."""
    flags = {}
    if record.oom:
        flags["memory_kill"] = "a process was killed for memory while it ran, perhaps one of its own"
    if record.shared_files:
        flags["shared_file"] = (
            f"{', '.join(record.shared_files[:5])} changed while it ran, and all runs shared that file. "
            "If they write it, list it under project.outputs, and redo them"
        )
    return flags


def _failed(folder: Folder, run: RunRecord, done: Attempt, recipe: Recipe, end: Stop, memory: int) -> Attempt:
    """Fill in why an attempt gave no result, and whether another try could help."""
    done.outcome, done.cause = end.outcome, end.cause
    done.detail = end.detail.strip()[:500].encode(errors="replace").decode()
    if end.cause is Cause.OUT_OF_MEMORY:
        done.outcome = Outcome.INTERRUPTED if done.shared else Outcome.FAILED
        done.detail = _memory_advice(done.detail, done.peak_memory, memory)
    elif end is TIME_LIMIT:
        done.advanced = _advanced(folder, run, done)
        if done.whole and not done.shared and not done.advanced:
            done.outcome = Outcome.FINAL
            done.detail = (
                f"no result or new checkpoint in a whole allocation ({units.span(done.seconds)}): "
                "ask for more time, or save a checkpoint in the run's folder"
            )
            if recipe.command and done.exit_code == 0:
                done.detail += ". Its exit after the warning counts as a result only with `stop_signal: none`"
        elif not recipe.resumes and _never_reloads(folder, run, done):
            done.outcome = Outcome.FINAL
            done.detail = (
                "it never loads its checkpoint, so it starts over after each time limit. Load it at the "
                "start, or ask for more time. If it goes on by other means, set `resumes: true`"
            )
    return done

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
from dataclasses import dataclass, field
from enum import StrEnum

from campaign import files, units
from campaign.run import flat, numbers, texts
from campaign.state import rules, scores
from campaign.state.folder import PLACED, Folder
from campaign.state.records import Attempt, Cause, JobState, Metrics, Outcome, Recipe, RunRecord, build

MOST_METRICS_BYTES = 1 << 20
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
    oom: bool = False  # whether the kernel killed for memory in our control group meanwhile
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
    lines, _ = files.read_lines(folder.record(attempt.run, attempt.number))
    return build(Trace, {key: value for line in lines for key, value in line.items()})


def _counters(folder: Folder, attempt: Attempt) -> list[dict[str, float]]:
    """The whole numbers in each report of progress, such as its epoch, step and fold."""
    lines, _ = files.read_lines(folder.record(attempt.run, attempt.number))
    rows = [line["progress"] for line in lines if "progress" in line]
    counted = [row for row in rows if "epoch" in row or "step" in row]
    return [{name: value for name, value in row.items() if value.is_integer()} for row in counted]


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
    return len(set(map(repr, before))) < 3 or _counters(folder, attempt)[:1] != before[:1]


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


def curve(folder: Folder, attempts: list[Attempt], recipe: Recipe) -> list[float]:
    """The values by which a trial is pruned: the first twenty, and then each that comes a tenth later."""
    if not recipe.pruned_by:
        return []
    values = [
        row[recipe.pruned_by]
        for row in scores.history(folder, attempts, recipe.metrics)
        if recipe.pruned_by in row
    ]
    kept, place = [], 0
    while place < len(values):
        kept.append(values[place])
        place += max(1, place // 10)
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
    path = folder.run_dir(run) / "metrics.json"
    if not path.exists():
        if recipe.metric:
            raise ValueError(
                "it left no metrics.json in $CAMPAIGN_RUN_DIR. Say where its numbers are with `metrics`"
            )
        return {}
    try:
        if path.stat().st_size > MOST_METRICS_BYTES:
            raise ValueError("it is over 1 MB")
        return flat(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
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
) -> Attempt:
    """The ended attempt. `stop` is the reason, if there was one, to end it from outside."""
    record = read_record(folder, attempt)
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
        return dataclasses.replace(done, outcome=Outcome.FINAL, cause=Cause.ERROR, detail=str(error))
    if record.result is not None:
        metrics, flags = record.result, record.flags
        if record.shared_files:
            flags["shared_file"] = (
                f"{', '.join(record.shared_files[:5])} changed while it ran, and all runs shared that file. "
                "If they write it, list it under project.outputs, and redo them"
            )
        return dataclasses.replace(
            done, outcome=Outcome.SUCCEEDED, exit_code=0, metrics=metrics, texts=record.texts, flags=flags
        )

    log = files.tail(folder.log(attempt.run, attempt.number))
    end = classify(record, stop, log)
    done.outcome, done.cause, done.detail = (
        end.outcome,
        end.cause,
        end.detail.strip()[:500].encode(errors="replace").decode(),
    )
    if end.cause is Cause.OUT_OF_MEMORY:
        done.outcome = Outcome.INTERRUPTED if attempt.shared else Outcome.FAILED
        done.detail = _memory_advice(done.detail, done.peak_memory, memory)
    elif end is TIME_LIMIT:
        done.advanced = _advanced(folder, run, attempt)
        if attempt.whole and not attempt.shared and not done.advanced:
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

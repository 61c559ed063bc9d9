"""The nouns of a campaign, as plain data. docs/architecture.md says how they are stored.

Records share their equal dicts and lists, so replace such a field rather than change it in place.
"""

from __future__ import annotations

import functools
import operator
import typing
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from enum import EnumType, StrEnum
from types import UnionType
from typing import Any, TypeVar

Record = TypeVar("Record")
Metrics = str | dict[str, str] | None  # where a command leaves its numbers, as the manifest says it
FOLLOW_UP = "next"  # in place of a pool's key, for the job that waits until all workers have ended


class State(StrEnum):
    """Where a run stands."""

    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (State.PENDING, State.RUNNING)


class Cause(StrEnum):
    """Why an attempt gave no result."""

    ERROR = "error"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    NODE_FAILURE = "node_failure"
    PREEMPTED = "preempted"
    LOST = "lost"
    DIVERGED = "diverged"


class Outcome(StrEnum):
    """How an attempt ended, in terms of what happens to its run next."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"  # costs a retry
    INTERRUPTED = "interrupted"  # not the run's fault: costs no retry
    FINAL = "final"  # a failure that another attempt would only repeat
    CANCELLED = "cancelled"


class JobState(StrEnum):
    """Slurm's word for the state of a job, or one of ours. It also says why a worker left."""

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    COMPLETING = "COMPLETING"
    OTHER = "OTHER"  # any word of Slurm's that is not listed; it counts as alive
    BOOT_FAIL = "BOOT_FAIL"
    CANCELLED = "CANCELLED"
    COMPLETED = "COMPLETED"
    DEADLINE = "DEADLINE"
    FAILED = "FAILED"
    NODE_FAIL = "NODE_FAIL"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    PREEMPTED = "PREEMPTED"
    TIMEOUT = "TIMEOUT"
    DISMISSED = "DISMISSED"  # cancelled by us, as it was not needed
    REFUSED = "REFUSED"  # by sbatch
    GONE = "GONE"  # nobody knows how it ended

    @classmethod
    def _missing_(cls, value: object) -> JobState:
        return cls.OTHER

    @property
    def live(self) -> bool:
        return self in (JobState.PENDING, JobState.RUNNING, JobState.COMPLETING, JobState.OTHER)


class Role(StrEnum):
    """What a job or child process of ours is started to do."""

    WORKER = "worker"
    LOCAL = "local"  # a worker on this machine
    FOLLOW_UP = "follow-up"


@dataclass(slots=True)
class Request:
    """The arguments of `submit`. They are stored, so that `retry` can read the same manifest again."""

    manifest: str
    cwd: str
    sets: list[str] = field(default_factory=list)
    site: str | None = None
    local: bool = False
    source: str = ""  # the manifest's bytes as Latin-1, in case the file goes
    home: str = ""  # where the campaign's folder was, to tell whether it has moved


@dataclass(slots=True)
class Facts:
    """What the orders say of the campaign as a whole."""

    token: str = ""  # in the name of each of its Slurm jobs
    user: str = ""
    cluster: str = ""
    note: str = ""
    request: Request | None = None
    workers: int | None = None  # the most that the user wants
    orders: int = 0  # the number of the last order
    asked: int = 0  # the last order by which the user asked for work
    excluded: list[str] = field(default_factory=list)  # nodes
    notify: list[str] = field(default_factory=list)  # a command
    # Stored runs that stand for others after a harmless change: their ids, by the ids that those would have.
    aliases: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Group:
    """What a report needs to know of a group."""

    name: str
    task: str  # as the manifest names it; empty for a command
    grid: dict[str, list[Any]]
    metric: str | None = None
    goal: str = "min"
    compare: str | None = None
    # Two factors, each with the two values of the `compare` axis that have it.
    factorial: dict[str, list[Any]] = field(default_factory=dict)
    sample: int | None = None  # how many of the grid's cells were drawn
    select: str | None = None  # in a search, the validation metric that picks the winner
    select_goal: str = "min"
    note: str = ""  # shown with the group's results
    command: list[str] | None = None
    unseen: list[str] = field(default_factory=list)  # the axes, and "seed", that its command has no mark for
    env: dict[str, str] = field(default_factory=dict)
    metrics: Metrics = None
    average_over: list[str] = field(default_factory=list)  # axes, such as folds, that count like seeds
    search: dict[str, Any] | None = None  # trials, sampler, prune, space and seed
    best_of: str | None = None  # the group whose winner gives its runs their parameters
    inherits: list[str] = field(default_factory=list)  # those parameters
    conditions: list[str] = field(default_factory=list)  # axes that its task's scores are not ranked across

    @property
    def pruned_by(self) -> str | None:
        return self.select if self.search and self.search["prune"] else None


@dataclass(slots=True)
class Source:
    """The files in one frozen version of the code."""

    version: str
    files: dict[str, str]  # a hash of each, by name
    packages: list[str] = field(default_factory=list)  # the installed packages among them
    inert: list[str] = field(default_factory=list)  # documents, the manifest and the site


@dataclass(slots=True)
class Recipe:
    """How to execute a group's runs, as frozen by one `submit` or `retry`."""

    key: str
    function: str | None
    command: list[str] | None
    cwd: str
    code: str  # the snapshot of the task's source, and so its version
    pool: str
    retries: int
    interruptions: int
    timeout: float | None = None  # seconds for one attempt
    stop_signal: str = "TERM"
    inputs: list[str] = field(default_factory=list)  # the parameters that name data
    metric: str | None = None  # where there is a headline, a run that gives no numbers has failed
    # Where runs get a copy of the project:
    root: str = ""
    layout: str = ""  # the key of what goes into that copy
    place: str = ""  # the root's path inside a run's working folder
    home: str = ""  # where the campaign's folder was, to tell whether it has moved
    commit: str = ""
    trial: str | None = None  # the function that finds the fastest way to train on a card
    resumes: bool = False  # whether the manifest says that its runs go on from their checkpoints
    env: dict[str, str] = field(default_factory=dict)
    declared: str | None = None  # the Task that fills in defaults once parameters are chosen
    needs: dict[str, list[str]] = field(default_factory=dict)  # for a rerun: folders in another campaign
    # These follow the manifest, also for runs that are queued:
    metrics: Metrics = None
    pruned_by: str | None = None  # the metric whose curve can end a trial early


@dataclass(slots=True)
class Pool:
    """One distinct resource request. Its workers are interchangeable."""

    key: str
    site: str | None  # the site's name; None for workers on this machine
    options: dict[str, str]  # for sbatch
    setup: list[str]
    settings: dict[str, str]  # the site's #CAMPAIGN lines
    per_gpu: int
    per_process: int
    python: str  # the interpreter that submitted
    runtime: str  # the snapshot of this package that its workers run
    gpus: int | None = None  # as the manifest asks; with 0, the machine's cards are hidden
    forced: bool = False  # whether the manifest, and not a trial, says how many runs share a card


@dataclass(slots=True)
class Attempt:
    """One execution of a run."""

    run: str
    number: int  # from 1
    worker: str
    recipe: str = ""
    started: float = 0.0  # Unix time
    code: str = ""
    data: dict[str, str] = field(default_factory=dict)  # fingerprints by parameter
    node: str = ""
    gpu: str = ""  # the model's name
    gpus: float = 0.0  # its share of the cards, so that gpus × seconds is its cost
    job: str = ""
    shared: bool = False  # whether other runs could use its card or process
    whole: bool = False  # whether it started with its allocation, and so had all the time there is
    checkpoint: str = ""  # the fingerprint of its folder at the start
    ended: float | None = None
    outcome: Outcome | None = None  # None while it runs
    cause: Cause | None = None
    detail: str = ""  # one line for people
    exit_code: int | None = None
    advanced: bool = False  # whether it reported progress or left a new checkpoint
    peak_memory: int | None = None  # bytes
    packages: dict[str, str] = field(default_factory=dict)  # versions
    metrics: dict[str, float] = field(default_factory=dict)  # may hold NaN
    flags: dict[str, str] = field(default_factory=dict)  # name: detail
    round: int = 0  # its run's, when it began
    commit: str = ""  # in git; the files may have had further edits
    read: str | None = None  # which of the frozen files it read, as `versions.pack` gives them
    reloaded: bool | None = None  # whether it read what earlier attempts had saved, where that can be told
    blames_node: bool = False  # whether the task said that the node or card is at fault
    way: dict[str, Any] | None = None  # what the trial on its card chose
    texts: dict[str, str] = field(default_factory=dict)  # results that are no numbers
    source: str = ""  # where its scores were read from, if not from the usual place
    revision: int = 0  # how often they were read again
    pruned: bool = False  # whether a search stopped it; its metrics are then the last that it logged
    curve: list[float] = field(default_factory=list)  # what later trials are pruned against
    cpu_seconds: float | None = None
    total_memory: int | None = None  # bytes; the most that its processes were seen to hold together
    presumed: bool = False  # whether this is a guess: from a claim alone, or that its processes have ended

    @property
    def seconds(self) -> float:
        return max(0.0, self.ended - self.started) if self.ended else 0.0


@dataclass(slots=True)
class RunRecord:
    """A cell and a seed, with all that has happened to it."""

    id: str
    group: str
    seed: int
    params: dict[str, Any]  # resolved: defaults and grid values included
    recipe: str = ""
    position: int | None = None  # its place in the plan; None once the manifest no longer names it
    floor: int = 0  # attempts up to this number came before the last `retry`, and are forgiven
    stopped: str = ""  # why it was cancelled, or its group stopped early
    halted: bool = False  # whether its group stopped early, because no run of it could start
    round: int = 0  # how often `redo` has started it from scratch
    kept: str = ""  # a later version of the code, under which the user has let its result stand
    assumed: list[str] = field(default_factory=list)  # parameters that are newer than its code
    needs: dict[str, list[str]] = field(default_factory=dict)  # the runs that must succeed first, by group
    trial: int | None = None  # its number in a search
    chosen: dict[str, Any] | None = None  # the parameters that a search or a winner gave it
    settled: bool = True  # False while the winner that it follows is still to be found
    held: bool = False  # whether it is pending, but must wait for other runs
    blocked: str = ""  # a run that it needs, and that has failed or was cancelled
    state: State = State.PENDING
    attempts: list[Attempt] = field(default_factory=list)

    def is_seed_of(self, other: RunRecord) -> bool:
        """Whether both are in one cell. The texts are compared too, since to Python 1 equals True."""
        alike = self.group == other.group and self.params == other.params
        return alike and repr(self.params) == repr(other.params)

    @property
    def known_params(self) -> dict[str, Any]:
        """The parameters that its code knows of."""
        return {key: value for key, value in self.params.items() if key not in self.assumed}

    @property
    def failure(self) -> Attempt | None:
        """The last attempt that failed, also where a later one succeeded."""
        return next(
            (each for each in reversed(self.attempts) if each.cause and each.round == self.round), None
        )

    @property
    def result(self) -> Attempt | None:
        """The attempt that succeeded, if that still stands."""
        return self.attempts[-1] if self.state is State.SUCCEEDED else None

    @property
    def metrics(self) -> dict[str, float]:
        return self.attempts[-1].metrics if self.state is State.SUCCEEDED else {}

    @property
    def texts(self) -> dict[str, str]:
        return self.attempts[-1].texts if self.state is State.SUCCEEDED else {}

    @property
    def pruned(self) -> bool:
        return self.state is State.SUCCEEDED and self.attempts[-1].pruned

    @property
    def flags(self) -> dict[str, str]:
        return self.attempts[-1].flags if self.state is State.SUCCEEDED else {}


@dataclass(slots=True)
class Worker:
    """One life of a worker. A requeued array task is a new worker with the same job."""

    id: str
    pool: str = ""
    node: str = ""
    job: str = ""  # empty on this machine
    restarts: int = 0
    pid: int = 0
    born: str = ""  # tells the process from a later one with the same id
    memory: int = 0  # megabytes allocated
    queued: float = 0.0  # seconds that it waited for its allocation
    started: float = 0.0
    ended: float | None = None
    reason: JobState | None = None  # why it ended, or is about to


@dataclass(slots=True)
class Job:
    """One array task or plain job that was sent to Slurm."""

    id: str
    pool: str  # a key, or FOLLOW_UP
    sent: float = 0.0
    seen: int = 0  # how many attempts had been made by then
    ended: float | None = None
    state: JobState | None = None  # how it ended
    detail: str = ""  # why it was refused
    order: int = 0  # the last order when it was sent or, once ended, when that was noticed


Event = Attempt | Worker | Job


def plain(record: Any) -> dict[str, Any]:
    """A record's fields. Unlike `asdict` it copies nothing, which matters for 100,000 of them."""
    return {name: getattr(record, name) for name in record.__slots__}


def field_types(kind: type) -> dict[str, type]:
    """The class of each field of a record, as in `dict` for `dict[str, float] | None`."""
    hints = typing.get_type_hints(kind).items()
    first = {name: typing.get_args(hint)[0] if isinstance(hint, UnionType) else hint for name, hint in hints}
    return {name: typing.get_origin(hint) or hint for name, hint in first.items()}


@functools.cache
def _converters(kind: type) -> list[tuple[str, Callable[[Any], Any]]]:
    """The fields that JSON holds as text or a mapping, each with what gives it its type back."""
    return [
        (name, functools.partial(build, inner) if is_dataclass(inner) else functools.cache(inner))
        for name, inner in field_types(kind).items()
        if is_dataclass(inner) or isinstance(inner, EnumType)
    ]


@functools.cache
def _fields(kind: type) -> tuple[int, Callable[[dict[str, Any]], Any]]:
    names = [each.name for each in fields(kind)]
    return len(names), operator.itemgetter(*names)


def build(kind: type[Record], values: dict[str, Any]) -> Record:
    """A record from stored fields. A later release may add some, while a worker of this one still runs."""
    count, in_order = _fields(kind)  # type: ignore[arg-type]
    try:  # by position where all are given, since matching keywords takes time by the square of their number
        record = kind(*in_order(values)) if len(values) == count > 1 else kind(**values)
    except (TypeError, KeyError):
        record = kind(**{name: value for name, value in values.items() if hasattr(kind, name)})
    for name, convert in _converters(kind):  # type: ignore[arg-type]
        if name in values:
            setattr(record, name, convert(values[name]) if values[name] else None)
    return record

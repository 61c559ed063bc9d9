"""What the association, the QOS and the partition allow."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from campaign import units
from campaign.slurm import client, resources
from campaign.slurm.client import Row, SlurmError
from campaign.state.records import Pool

Record = dict[str, str]
ASSOCIATION = (
    "Cluster,Account,User,Partition,QOS,DefaultQOS,MaxSubmit,GrpSubmit,MaxJobs,GrpJobs,MaxWall,GrpTRES,"
    "MaxTRES"
)
QOS = (
    "Name,MaxSubmitPU,MaxSubmitPA,GrpSubmit,MaxJobsPU,MaxWall,MaxTRESPU,GrpTRES,MinTRES,Flags,GraceTime,"
    "MaxTRES"
)


@dataclass(frozen=True)
class Limit:
    """One limit, and the QOS, account or partition that sets it."""

    value: int
    source: str
    qos: str = ""  # where set, only the jobs of this QOS, account or partition count against it
    account: str = ""
    partition: str = ""

    def counts(self, row: Row) -> bool:
        return (
            self.qos in ("", row.qos)
            and self.account in ("", row.account)
            and self.partition in ("", *row.partition.split(","))
        )


@dataclass
class Limits:
    """All that limits the jobs with one header."""

    submitted: list[Limit] = field(default_factory=list)
    running: Limit | None = None
    gpus: Limit | None = None
    cpus: Limit | None = None
    wall: Limit | None = None  # seconds
    array: int = 1001
    nodes: int = 0  # in the partition; 0 if unknown
    needs_gpu: bool = False  # whether a job without one would wait for ever
    grace: int = 0  # seconds that a preempted job is given
    never: str = ""  # why the job would wait for ever, even if it were the user's only one


@dataclass(frozen=True)
class Tables:
    """Slurm's settings as it prints them. What could not be read is empty."""

    config: Record
    partitions: list[Record]
    associations: list[Record]
    qos: list[Record]
    default_account: str = ""
    nodes: list[Record] = field(default_factory=list)  # a row for each kind of node in a partition


def parse_partitions(text: str) -> list[Record]:
    return [dict(re.findall(r"(\w+)=(\S*)", line)) for line in text.splitlines() if line.strip()]


def parse_table(text: str, columns: str) -> list[Record]:
    return [dict(zip(columns.split(","), line.split("|"), strict=False)) for line in text.splitlines()]


@functools.cache
def tables() -> Tables:
    def ask(*command: str) -> str:
        try:
            return client.call(*command)
        except SlurmError:
            return ""

    user = client.me()
    with ThreadPoolExecutor(6) as pool:  # each can take a second on a busy cluster
        config = pool.submit(client.config)
        show = ("sacctmgr", "-n", "-P", "show")
        partitions = pool.submit(ask, "scontrol", "--all", "--oneliner", "show", "partition")
        associations = pool.submit(ask, *show, "assoc", f"user={user}", f"format={ASSOCIATION}")
        qos = pool.submit(ask, *show, "qos", f"format={QOS}")
        account = pool.submit(ask, *show, "user", user, "format=DefaultAccount")
        nodes = pool.submit(ask, "sinfo", "--all", "--noheader", "--format=%R|%D|%G")
        return Tables(
            config.result(),
            parse_partitions(partitions.result()),
            parse_table(associations.result(), ASSOCIATION),
            parse_table(qos.result(), QOS),
            account.result().strip(),
            parse_table(nodes.result(), "Partition,Nodes,Gres"),
        )


def try_tables() -> Tables | None:
    """None if Slurm does not answer. A failure is not remembered, so the next call asks again."""
    with contextlib.suppress(SlurmError):
        return tables()
    return None


def _whole(text: str) -> int | None:
    return int(text) if text.isdigit() else None


def _resource(name: str, typed: bool = True) -> Callable[[str], int | None]:
    """Reads one count from a list. If `typed`, that of a single type will do for want of one for all."""

    def read(text: str) -> int | None:
        found = dict(re.findall(rf"(?:^|,){name}(:[^=]+)?=([0-9]+)", text))
        if not typed:
            return _whole(found.get("", ""))
        return int(found.get("", max(found.values(), key=int))) if found else None

    return read


def _lowest(limits: Iterable[Limit]) -> Limit | None:
    return min(limits, key=lambda limit: limit.value, default=None)


def of(pool: Pool, known: Tables | None = None) -> Limits:
    return derive(known or tables(), pool.options, pool.settings)


def derive(known: Tables, options: dict[str, str], settings: dict[str, str]) -> Limits:
    """The limits on a job with this header."""

    def chosen(key: str) -> str:
        return options.get(key) or os.environ.get(f"SBATCH_{key.upper()}", "")

    wanted = chosen("partition").split(",")
    partitions = [
        each
        for each in known.partitions
        if each["PartitionName"] in wanted or (wanted == [""] and each["Default"] == "YES")
    ]
    partition = partitions[0] if partitions else {}
    name, account = partition.get("PartitionName", ""), chosen("account").lower() or known.default_account
    matching = [
        each
        for each in known.associations
        if each["Cluster"] == known.config.get("ClusterName")
        and each["Account"] == account
        and each["Partition"] in ("", name)
    ]
    association = max(matching, key=lambda each: each["Partition"], default={})
    allowed = association.get("QOS", "").split(",")
    qos = (
        chosen("qos")
        or association.get("DefaultQOS")
        or (allowed[0] if len(allowed) == 1 else "")
        or "normal"
    )
    by_name = {each["Name"]: each for each in known.qos}
    own, flags = by_name.get(qos, {}), by_name.get(qos, {}).get("Flags", "").split(",")
    of_partition = by_name.get(partition.get("QoS", ""), {})
    # In Slurm's order of precedence: the first level that sets a limit decides it.
    levels: list[tuple[Record, str, Record]] = [
        (of_partition, f"QOS {partition.get('QoS')}", {"partition": name}),
        (own, f"QOS {qos}", {"qos": qos}),
        (
            association,
            f"account {account}",
            {"account": account, "partition": association.get("Partition", "")},
        ),
    ]

    if "OverPartQOS" in flags:
        levels[0], levels[1] = levels[1], levels[0]

    def find(read: Callable[[str], int | None], *kinds: str) -> list[Limit]:
        found = []
        for columns in kinds:
            values = [
                Limit(value, source, **scope)
                for record, source, scope in levels
                for column in columns.split()
                if (value := read(record.get(column, ""))) is not None
            ]
            found += values[:1]
        return found

    def physical(
        read: Callable[[str], int | None], column: str, join: Callable[[list[int]], int]
    ) -> list[Limit]:
        values = [value for each in partitions if (value := read(each.get(column, "")))]
        return [Limit(join(values), f"partition {name}")] if values and len(values) == len(partitions) else []

    gpus, cpus = _resource("gres/gpu"), _resource("cpu")
    cards = sum(
        int(kind["Nodes"]) * int(count)
        for kind in known.nodes
        if kind["Partition"] in (each["PartitionName"] for each in partitions)
        for count in re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)?([0-9]+)", kind["Gres"])
    )
    installed = [Limit(cards, f"partition {name}")] if cards else []
    stated = [Limit(int(settings["max-jobs"]), "the site's --max-jobs")] if "max-jobs" in settings else []
    longest = [] if "PartitionTimeLimit" in flags else physical(units.seconds, "MaxTime", max)
    graces = [_whole(each.get("GraceTime", "")) for each in partitions]
    graces += [units.seconds(each.get("GraceTime", "")) for each in (own, of_partition)]
    judged = len(partitions) == 1 and "limits" in known.config.get("AccountingStorageEnforce", "")
    return Limits(
        submitted=find(_whole, "MaxSubmitPU MaxSubmit", "MaxSubmitPA", "GrpSubmit") + stated,
        running=_lowest(find(_whole, "MaxJobsPU MaxJobs", "GrpJobs")),
        gpus=_lowest(find(gpus, "MaxTRESPU", "GrpTRES") + installed),
        cpus=_lowest(find(cpus, "MaxTRESPU", "GrpTRES") + physical(_whole, "TotalCPUs", sum)),
        wall=_lowest(find(units.seconds, "MaxWall") + longest),
        array=int(known.config.get("MaxArraySize", 1001)),
        nodes=sum(int(each.get("TotalNodes", 0)) for each in partitions),
        needs_gpu=bool(find(gpus, "MinTRES")),
        grace=max(each or 0 for each in graces),
        never=next(_beyond_limits(options, find), "") if judged else "",
    )


def _beyond_limits(options: dict[str, str], find: Callable[..., list[Limit]]) -> Iterator[str]:
    """Without DenyOnLimit, Slurm accepts a job that breaks a limit all by itself, and never starts it."""
    nodes = resources.node_count(options)
    for tres, noun, asked in (
        ("gres/gpu", "GPU", nodes * resources.whole_gpus(options)),
        ("cpu", "core", nodes * resources.cpu_count(options)),
        ("node", "node", nodes),
    ):
        for limit in find(_resource(tres, typed=False), "MaxTRES", "MaxTRESPU", "GrpTRES"):
            if asked > limit.value:
                yield f"it asks for {units.count(asked, noun)}, and {limit.source} allows {limit.value}"
    cards = nodes * resources.gpu_count(options)
    unstated = "exclusive" in options or any(
        name.startswith(("SBATCH_GRES", "SBATCH_GPUS")) for name in os.environ
    )
    for limit in [] if unstated else find(_resource("gres/gpu", typed=False), "MinTRES"):
        if cards < limit.value:
            needed = f"{limit.source} requires {limit.value} (QOSMinGRES)"
            yield f"it asks for {units.count(cards, 'GPU')}, and {needed}"


def fit_time(options: dict[str, str], limits: Limits) -> tuple[dict[str, str], str]:
    """Cut the time to what is allowed, and say so. Slurm would refuse more, or keep it waiting for ever."""
    asked = units.seconds(options.get("time", ""))
    if asked is None or not limits.wall or 0 < asked <= limits.wall.value:
        return options, ""
    allowed = units.clock(limits.wall.value)
    note = f"Asking for {allowed}, not {options['time']}: {limits.wall.source} allows no more."
    return options | {"time": allowed}, note

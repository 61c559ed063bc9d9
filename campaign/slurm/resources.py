"""What a header asks for, and how a manifest's `resources` change it. Counts are for each node."""

from __future__ import annotations

import math
import re

from campaign.errors import InputError

GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
WITH_GPUS = (
    "cpus-per-gpu",
    "mem-per-gpu",
    "ntasks-per-gpu",
    "gres-flags",
    "gpu-bind",
    "gpu-freq",
    "tres-bind",
)
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
TASK_OPTIONS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu")
# Items of --gres and --tres-per-task. A shard, or a share under MPS, is a part of one card.
GPU_ITEM = re.compile(r"(?:gres[/:])?gpu(:(?![0-9]+$)[^:=]+)?(?:[:=]([0-9]+))?")
SHARE_ITEM = re.compile(r"(?:gres[/:])?(shard|mps)\b.*")
CPU_ITEM = re.compile(r"cpu[:=]([0-9]+)")
LISTS = ("gres", "tres-per-task")

Options = dict[str, str]


def _number(options: Options, key: str) -> int:
    match = re.match(r"[0-9]+", options.get(key, ""))
    return max(1, int(match[0])) if match else 1


def _matches(options: Options, key: str, item: re.Pattern[str]) -> list[re.Match[str]]:
    return [match for each in options.get(key, "").split(",") if (match := item.fullmatch(each))]


def node_count(options: Options) -> int:
    return _number(options, "nodes")


def _tasks(options: Options) -> int:
    return max(
        math.ceil(_number(options, "ntasks") / node_count(options)), _number(options, "ntasks-per-node")
    )


def whole_gpus(options: Options) -> int:
    """The cards that count against a limit on GPUs."""

    def listed(key: str) -> int:
        return sum(int(match[2] or 1) for match in _matches(options, key, GPU_ITEM))

    def stated(key: str) -> int:
        return sum(map(int, re.findall(r"(?:^|[:,])([0-9]+)(?=,|$)", options.get(key, ""))))

    return (
        listed("gres")
        or stated("gpus-per-node")
        or math.ceil(stated("gpus") / node_count(options))
        or (stated("gpus-per-task") or listed("tres-per-task")) * _tasks(options)
        or stated("gpus-per-socket") * _number(options, "sockets-per-node")
    )


def gpu_count(options: Options) -> int:
    """The cards that a job sees."""
    return whole_gpus(options) or int(any(_matches(options, key, SHARE_ITEM) for key in LISTS))


def cpu_count(options: Options) -> int:
    if "cpus-per-gpu" in options:
        return _number(options, "cpus-per-gpu") * max(1, whole_gpus(options))
    listed = [int(match[1]) for match in _matches(options, "tres-per-task", CPU_ITEM)]
    return max([_number(options, "cpus-per-task"), *listed]) * _tasks(options)


def _without(options: Options, *keys: str) -> Options:
    return {key: value for key, value in options.items() if key not in keys}


def _without_items(options: Options, *items: re.Pattern[str]) -> Options:
    result = _without(options, *LISTS)
    for key in options.keys() & LISTS:
        if kept := [each for each in options[key].split(",") if not any(i.fullmatch(each) for i in items)]:
            result[key] = ",".join(kept)
    return result


def _per_task(options: Options) -> bool:
    return "gpus-per-task" in options or bool(_matches(options, "tres-per-task", GPU_ITEM))


def _with_gpus(options: Options, gpus: int) -> Options:
    """Only the count changes: the card's type stays, and so does the option that the site prefers."""
    if gpus == gpu_count(options) > 0:
        return options
    bare = _without_items(_without(options, *GPU_OPTIONS), GPU_ITEM, SHARE_ITEM)
    if not gpus:
        return _without(bare, *WITH_GPUS)
    kinds = [match[1] or "" for key in LISTS for match in _matches(options, key, GPU_ITEM)]
    key = next((key for key in GPU_OPTIONS if key in options), None)
    if key is None:
        return bare | {"gres": ",".join(filter(None, [bare.get("gres"), f"gpu{''.join(kinds[:1])}:{gpus}"]))}
    kind = re.sub(r"[0-9]+$", "", options[key].partition(",")[0])
    means_the_same = key == "gpus" and node_count(options) == 1
    means_the_same |= key == "gpus-per-task" and _tasks(options) == 1
    return bare | {key if means_the_same else "gpus-per-node": f"{kind}{gpus}"}


def _with_cpus(options: Options, cpus: int) -> Options:
    clashing = TASK_OPTIONS if node_count(options) == 1 else ()
    result = _without_items(_without(options, *clashing, "cpus-per-gpu"), CPU_ITEM)
    if _per_task(result):  # sbatch insists on a task count beside it
        result = _with_gpus(result | {"ntasks": str(node_count(options))}, whole_gpus(options))
    return result | {"cpus-per-task": str(cpus)}


def _with_nodes(options: Options, nodes: int) -> Options:
    """Each node gets what the header gave to each of its own."""
    if nodes == node_count(options) == 1:
        return options | {"nodes": "1"} if "nodes" in options else options
    # A run has one task on each node, which must see all of that node's cores and cards.
    result = _without_items(_without(options, *TASK_OPTIONS, *GPU_OPTIONS, "batch"), CPU_ITEM)
    result |= {"nodes": str(nodes), "ntasks-per-node": "1"}
    if "cpus-per-gpu" not in result:
        result["cpus-per-task"] = str(cpu_count(options))
    if key := next((key for key in GPU_OPTIONS if key in options), None):
        kind = re.sub(r"[0-9]+$", "", options[key].partition(",")[0])
        result["gpus-per-node"] = f"{kind}{whole_gpus(options)}"
    elif _per_task(options):
        result = _with_gpus(result, _tasks(options) * whole_gpus(result))
    return result


def request(
    options: Options,
    gpus: int | None = None,
    cpus: int | None = None,
    memory: str | None = None,
    time: str | None = None,
    nodes: int | None = None,
) -> Options:
    """A site's header with a manifest's resources in place of the options that would clash with them."""
    if nodes is None and (asked := node_count(options)) > 1:
        raise InputError(
            f"The site asks for {asked} nodes, and a run would use only the first. Set resources.nodes in "
            f"the manifest: {asked} starts the command on each, and 1 asks for one node."
        )
    result = _with_nodes(options, nodes or 1)
    if cpus:
        result = _with_cpus(result, cpus)
    if gpus is not None:
        result = _with_gpus(result, gpus)
    if memory:
        result = _without(result, *MEMORY_OPTIONS) | {"mem": memory}
    return result | {"time": time} if time else dict(result)

"""A site file: the sbatch header and set-up lines that a cluster's documentation shows."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from campaign import units
from campaign.errors import InputError, suggest

SHORT = {
    "A": "account", "a": "array", "C": "constraint", "c": "cpus-per-task", "D": "chdir", "d": "dependency",
    "e": "error", "G": "gpus", "H": "hold", "J": "job-name", "L": "licenses", "M": "clusters", "N": "nodes",
    "n": "ntasks", "o": "output", "p": "partition", "q": "qos", "t": "time", "w": "nodelist", "x": "exclude",
}  # fmt: skip
OURS = {"array", "chdir", "error", "job-name", "open-mode", "output", "signal", "wait", "parsable", "quiet"}
SETTINGS = ("launcher", "max-jobs", "python", "warning")
GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task")
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
JOB_LINE = re.compile(r"\s*(srun|mpirun|torchrun|python[0-9.]*( -u)? \S+\.py)\b")
LOGIN_SHELL = re.compile(r"#!.*sh +(-l|--login)\b")
GPU_GRES = re.compile(r"gpu(:(?![0-9]+$)[^:]+)?(?::([0-9]+))?")


@dataclass
class Site:
    """A site file, taken apart."""

    name: str
    options: dict[str, str] = field(default_factory=dict)  # long names; a bare flag has ""
    settings: dict[str, str] = field(default_factory=dict)
    setup: list[str] = field(default_factory=list)


def shipped(package: str, suffix: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(resources.files(package))).glob(f"*{suffix}"))}


def locate(name: str, *folders: Path) -> Path:
    """A site's file by shipped name, or by a path from one of `folders`."""
    known = shipped("campaign_sites", ".sbatch")
    paths = [folder / os.path.expanduser(name) for folder in folders]
    path = known.get(name) or next((path for path in paths if path.is_file()), None)
    if path is None:
        raise InputError(f"'{name}' is neither a file nor a shipped site. {suggest(name, known)}")
    return path


def load(name: str, *folders: Path) -> Site:
    try:
        return parse(name, locate(name, *folders).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text: {error}") from None


def parse(name: str, text: str) -> Site:
    site = Site(name)
    # Headers are pasted from web pages, whose spaces are often no-break ones.
    for number, line in enumerate(text.replace("\xa0", " ").splitlines(), 1):
        directive = re.match(r"\s*#(SBATCH|CAMPAIGN)\s(.*)", line)
        try:
            if "\0" in line:
                raise ValueError("a script cannot hold a NUL character.")
            if directive and directive[1] == "SBATCH":
                site.options |= _header(_options(directive[2]))
            elif directive:
                site.settings |= _settings(_options(directive[2]))
            elif not (number == 1 and line.startswith("#!")):
                site.setup.append(line)
        except ValueError as error:
            raise InputError(f"{name}, line {number}: {error}") from None
    commands = [line for line in site.setup if not re.fullmatch(r"\s*(#.*)?", line)]
    if commands and JOB_LINE.match(commands[-1]):
        raise InputError(
            f"{name}: the last line, '{commands[-1].strip()}', would run in every worker before any run. "
            "Remove it: the manifest says what to run. If it is set-up, put a line with `true` after it."
        )
    site.setup = site.setup[site.setup.index(commands[0]) :] if commands else []
    if LOGIN_SHELL.match(text):  # on some clusters, only a login shell knows `module`
        site.settings["shell"] = "/bin/bash -l"
    return site


def _options(text: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for word in shlex.split(text, comments=True):
        if match := re.fullmatch(r"--([a-z][a-z0-9-]*)(?:=(.*))?", word):
            options[match[1]] = match[2] or ""
        elif word[:1] == "-" and word[1:2] in SHORT:
            options[SHORT[word[1]]] = word[2:].removeprefix("=")
        elif options and not word.startswith("-") and not options[last := list(options)[-1]]:
            options[last] = word
        else:
            raise ValueError(f"cannot read {word!r}. Write options as --name=value.")
    return options


def _header(options: dict[str, str]) -> dict[str, str]:
    if "time" in options and units.seconds(options["time"]) is None:
        raise ValueError(f"{options['time']!r} is not a time. Write minutes, HH:MM:SS or D-HH:MM:SS.")
    if "clusters" in options:
        raise ValueError("--clusters is not supported: submit from that cluster's own login node.")
    return {key: value for key, value in options.items() if key not in OURS}


def _settings(settings: dict[str, str]) -> dict[str, str]:
    for key, value in settings.items():
        if key not in SETTINGS:
            raise ValueError(f"unknown setting --{key}. {suggest(key, SETTINGS)}")
        if key in ("max-jobs", "warning") and not re.fullmatch(r"[1-9][0-9]{0,6}", value):
            raise ValueError(f"--{key} takes a whole number above 0, not {value!r}.")
        if not shlex.split(value):
            raise ValueError(f"--{key} needs a value.")
    return settings


def gpu_count(options: dict[str, str]) -> int:
    for item in options.get("gres", "").split(","):
        if match := GPU_GRES.fullmatch(item):
            return int(match[2] or 1)
    counts = [options[key].rpartition(":")[2] for key in GPU_OPTIONS if key in options]
    return int(counts[0]) if counts and counts[0].isdigit() else 0


def cpu_count(options: dict[str, str]) -> int:
    def number(key: str) -> int:
        return int(options[key]) if options.get(key, "").isdigit() else 1

    return number("cpus-per-task") * max(number("ntasks"), number("ntasks-per-node"))


def request(
    options: dict[str, str],
    gpus: int | None = None,
    cpus: int | None = None,
    memory: str | None = None,
    time: str | None = None,
) -> dict[str, str]:
    """A site's header with a manifest's resources in place of the options that would clash with them."""
    dropped = [
        *(("ntasks", "ntasks-per-node", "cpus-per-gpu") if cpus else ()),
        *(MEMORY_OPTIONS if memory else ()),
        *((*GPU_OPTIONS, "cpus-per-gpu", "mem-per-gpu", "gres-flags") if gpus == 0 else ()),
    ]
    result = {key: value for key, value in options.items() if key not in dropped}
    if cpus and "gpus-per-task" in result:
        result["ntasks"] = "1"  # sbatch insists on a task count beside it
    if key := next((key for key in GPU_OPTIONS if key in result and gpus), None):
        result[key] = re.sub(r"[0-9]+$", str(gpus), result[key])
    elif gpus is not None:
        gres = [item for item in result.pop("gres", "").split(",") if item]
        kind = next((match[1] or "" for item in gres if (match := GPU_GRES.fullmatch(item))), "")
        gres = [item for item in gres if not GPU_GRES.fullmatch(item)] + [f"gpu{kind}:{gpus}"] * (gpus > 0)
        result |= {"gres": ",".join(gres)} if gres else {}
    given = {"cpus-per-task": cpus, "mem": memory, "time": time}
    return result | {key: str(value) for key, value in given.items() if value}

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
from campaign.slurm import options as sbatch
from campaign.slurm import setup

OURS = {"array", "chdir", "error", "job-name", "open-mode", "output", "signal", "wait", "parsable", "quiet"}
REFUSED = {
    "clusters": "--clusters is not supported: submit from that cluster's own login node.",
    "wrap": "--wrap gives a job its work. Remove it: the manifest says what to run.",
    **{name: f"with --{name}, sbatch sends no job." for name in ("help", "test-only", "usage", "version")},
}
SETTINGS = ("launcher", "max-jobs", "python", "warning")
NO_LIMIT = ("-1", "infinite", "unlimited")
SHELLS = ("bash", "dash", "ksh", "sh", "zsh")
DIRECTIVE = re.compile(r"(\s*)#(SBATCH(?=[\s-])|CAMPAIGN(?=\s)|(?:SLURM|PBS|BSUB)(?=\s+-))(.*)")
NO_COMMAND = re.compile(r"\s*(#.*)?")


@dataclass
class Site:
    """A site file, taken apart."""

    name: str
    options: dict[str, str] = field(default_factory=dict)  # long names; a bare flag has ""
    settings: dict[str, str] = field(default_factory=dict)
    setup: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def setup_in(self, folder: Path) -> list[str]:
        """Set-up lines may name files by relative paths, and workers send jobs from other places."""
        first = f"cd {shlex.quote(str(folder))}", 'export SLURM_SUBMIT_DIR="$PWD"'
        return self.setup and [*first, *self.setup]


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
    lines = text.replace("\xa0", " ").splitlines()
    commands = [number for number, line in enumerate(lines, 1) if not NO_COMMAND.fullmatch(line)]
    directives = {number: match for number, line in enumerate(lines, 1) if (match := DIRECTIVE.match(line))}
    all_indented = all(match[1] for match in directives.values() if match[2] == "SBATCH")
    number = 0
    try:
        for number, line in enumerate(lines, 1):
            if "\0" in line:
                raise ValueError("a script cannot hold a NUL character.")
            if number not in directives:
                continue
            indent, kind, rest = directives[number].groups()
            if kind == "CAMPAIGN":
                site.settings |= _settings(dict(sbatch.read(rest, of_sbatch=False)))
            elif commands and number > commands[0]:
                site.notes.append(
                    f"{name}, line {number}: as in sbatch, a directive after a command is ignored."
                )
            elif kind in ("PBS", "BSUB"):
                if "--ignore-pbs" not in text:
                    raise ValueError(f"sbatch would translate this #{kind} line. Write it as #SBATCH.")
            elif indent and not all_indented:
                raise ValueError("sbatch ignores an indented directive. Remove the spaces, or the line.")
            else:
                for option, value in sbatch.read(rest):
                    _take(site, option, value)
        number = 1
        if (shell := _shell(text.lstrip().partition("\n")[0], bool(commands))) != "/bin/bash":
            site.settings["shell"] = shell
        site.setup = setup.checked(lines) if commands else []
    except ValueError as error:
        raise InputError(f"{name}, line {getattr(error, 'line', number)}: {error}") from None
    return site


def _shell(first: str, has_setup: bool) -> str:
    """What the first line names. On some clusters only a login shell knows `module`."""
    words = first[2:].split() if first.startswith("#!") else []
    if words[2:] and Path(words[0]).name == "env" and words[1] != "-S":  # the kernel passes one word only
        words = [f"/bin/{words[1]}", *words[2:]]
    if not words or not any(Path(word).name in SHELLS for word in words):
        if words and has_setup:
            raise ValueError(f"set-up lines must be for one of {', '.join(SHELLS)}, not {' '.join(words)}.")
        return "/bin/bash"
    return " ".join("-l" if word == "--login" else word for word in words)


def _take(site: Site, option: str, value: str) -> None:
    if option in REFUSED:
        raise ValueError(REFUSED[option])
    if option == "time" and value.lower() in NO_LIMIT:
        value = "0"
    if option == "time" and units.seconds(value) is None:
        raise ValueError(f"{value!r} is not a time. Write minutes, HH:MM:SS or D-HH:MM:SS.")
    if option == "array":
        site.settings.pop("at-once", None)
        if throttle := re.search(r"%0*([1-9][0-9]*)$", value):
            site.settings["at-once"] = throttle[1]
    if option not in OURS:
        sbatch.add(site.options, option, value)


def _settings(settings: dict[str, str]) -> dict[str, str]:
    for key, value in settings.items():
        if key not in SETTINGS:
            raise ValueError(f"unknown setting --{key}. {suggest(key, SETTINGS)}")
        if key in ("max-jobs", "warning") and not re.fullmatch(r"[1-9][0-9]{0,6}", value):
            raise ValueError(f"--{key} takes a whole number above 0, not {value!r}.")
        if not shlex.split(value):
            raise ValueError(f"--{key} needs a value.")
    return settings

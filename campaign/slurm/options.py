"""Reading sbatch's options in every spelling that it takes."""

from __future__ import annotations

import re
import shlex

# As of Slurm 24.11. A name that is not here may belong to a plug-in of the site, and is passed on.
WITH_VALUE = """
    account acctg-freq array batch bb bbf begin chdir cluster cluster-constraint clusters comment constraint
    container container-id context core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline
    delay-boot dependency distribution error exclude export export-file extra extra-node-info gid gpu-bind
    gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name
    kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus
    network nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket
    ntasks-per-tres open-mode output partition power prefer priority profile qos reservation segment signal
    sockets-per-node switches tasks-per-node thread-spec threads-per-core time time-min tmp tres-bind
    tres-per-task uid wait-all-nodes wckey wrap
""".split()  # noqa: SIM905
FLAGS = """
    contiguous exclusive get-user-env help hold ignore-pbs nice no-kill no-requeue oom-kill-step overcommit
    oversubscribe parsable propagate quiet reboot requeue resv-ports spread-job stepmgr test-only usage
    use-min-nodes verbose version wait
""".split()  # noqa: SIM905
SHORT = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile", "G": "gpus",
    "H": "hold", "h": "help", "i": "input", "J": "job-name", "k": "no-kill", "L": "licenses",
    "M": "clusters", "m": "distribution", "N": "nodes", "n": "ntasks", "O": "overcommit", "o": "output",
    "p": "partition", "Q": "quiet", "q": "qos", "S": "core-spec", "s": "oversubscribe", "t": "time",
    "V": "version", "v": "verbose", "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
SYNONYMS = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node", "ntasks-per-tres": "ntasks-per-gpu"}
OPPOSITES = {"requeue": "no-requeue", "no-requeue": "requeue"}


def full_name(name: str) -> str:
    """sbatch takes any beginning of a name that no other name shares."""
    known = [*WITH_VALUE, *FLAGS]
    matches = [name] if name in known else [each for each in known if each.startswith(name)]
    if len(matches) > 1:
        raise ValueError(f"--{name} could be {' or '.join(f'--{each}' for each in matches)}.")
    return SYNONYMS.get(matches[0], matches[0]) if matches else name


def read(text: str, of_sbatch: bool = True) -> list[tuple[str, str]]:
    """The options on one line, by their long names. A bare flag has the value ""."""
    words, found = shlex.split(text, comments=True), []
    while words:
        word = words.pop(0)
        if match := re.fullmatch(r"--([a-z][a-z0-9_-]*)(?:=(.*))?", word):
            name, value = full_name(match[1]) if of_sbatch else match[1], match[2]
        elif of_sbatch and word[:1] == "-" and word[1:2] in SHORT:
            name, value = SHORT[word[1]], word[2:].removeprefix("=") or None
            if value and name in FLAGS and name != "no-kill":  # several flags in one word
                words.insert(0, f"-{value}")
                value = None
        elif word in ("hetjob", "packjob", ":"):
            raise ValueError("a heterogeneous job is not supported. Give each group its own `resources`.")
        else:
            raise ValueError(f"cannot read {word!r}. Write options as --name=value.")
        if value is None and name in WITH_VALUE and not words:
            raise ValueError(f"--{name} needs a value.")
        if value is None and words and (name in WITH_VALUE or (name not in FLAGS and words[0][:1] != "-")):
            value = words.pop(0)
        found.append((name, value or ""))
    return found


def add(options: dict[str, str], name: str, value: str) -> None:
    """Of a repeated option the last counts, except that the kinds of mail add up."""
    options.pop(OPPOSITES.get(name, ""), None)
    if name == "mail-type" and name in options:
        value = f"{options[name]},{value}"
    if value or name not in WITH_VALUE:
        options[name] = value
    else:  # such as `--constraint=`, which asks for nothing
        options.pop(name, None)

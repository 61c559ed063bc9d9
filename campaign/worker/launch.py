"""The command line and environment of a run's process."""

from __future__ import annotations

import functools
import itertools
import json
import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

from campaign.manifest import marks
from campaign.state.folder import Folder
from campaign.state.records import Attempt, Pool, Recipe, RunRecord
from campaign.worker.supervisor import Launch

NOTED_PACKAGES = re.compile(
    r"(campaign|jax|lightning|numpy|pandas|scikit_learn|scipy|tensorflow|torch\w*|transformers)-(.+)\.dist-info"
)


def launch(
    folder: Folder, pool: Pool, recipe: Recipe, claims: list[tuple[RunRecord, Attempt]], threads: int
) -> Launch:
    """How to execute one run, or several seeds of a cell in one process."""
    code = folder.code(recipe.code)
    path = [str(each) for each in (code, code / "src") if each.is_dir()]
    members = [
        {
            "seed": run.seed,
            "dir": str(folder.run_dir(run.id)),
            "log": str(folder.log(run.id, attempt.number)),
            "record": str(folder.record(run.id, attempt.number)),
            "stop": str(folder.stop_file(run.id, attempt.number)),
        }
        for run, attempt in claims
    ]
    run, attempt = claims[0]
    env = {"OMP_NUM_THREADS": str(threads), "PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", **os.environ}
    env |= {
        "CAMPAIGN_SEED": str(run.seed),
        "CAMPAIGN_RUN_ID": run.id,
        "CAMPAIGN_RUN_DIR": str(folder.run_dir(run.id)),
        "CAMPAIGN_ATTEMPT": str(attempt.number),
        "CAMPAIGN_PARAMS": json.dumps(run.params),
        "CAMPAIGN_STOP_FILE": str(folder.stop_file(run.id, attempt.number)),
    }
    launcher = [
        os.path.expandvars(os.path.expanduser(word))
        for word in shlex.split(pool.settings.get("launcher", ""))
    ]
    ours = os.path.dirname(pool.python)
    # `python` should be found even where no environment was activated. A container sets its own PATH.
    first = launcher and not recipe.command and env.keys().isdisjoint({"VIRTUAL_ENV", "CONDA_PREFIX"})
    paths = [env.get("PATH", os.defpath), ours]
    env["PATH"] = os.pathsep.join(reversed(paths) if first else paths)
    cwd, stop = recipe.cwd, signal.Signals.__members__.get(f"SIG{recipe.stop_signal}")
    if recipe.command:
        frozen = [_frozen(word, recipe.cwd, code) for word in recipe.command]
        values = run.params | {"seed": run.seed, "run_dir": str(folder.run_dir(run.id))}
        argv = [marks.fill(word, values) for word in recipe.command]
        argv = [_frozen(word, recipe.cwd, code) for word in argv]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [*path, env.get("PYTHONPATH")]))
        if "-m" in itertools.takewhile(lambda word: not word.endswith(".py"), argv):
            env["PYTHONSAFEPATH"] = "1"  # or the live working directory would come before the frozen one
        if _names_frozen_files(frozen, code):
            cwd = str(code)
    else:
        spec = {
            "function": recipe.function,
            "params": run.params,
            "path": path,
            "cache": str(folder.cache),
            "runs": members,
        }
        python = pool.settings.get("python") or ("python3" if launcher else pool.python)
        argv = [python, str(folder.code(pool.runtime) / "campaign/worker/start.py"), "run", json.dumps(spec)]
    return Launch(
        [*launcher, *argv],
        env,
        cwd,
        folder.log(run.id, attempt.number),
        [Path(str(member["record"])) for member in members],
        [Path(str(member["stop"])) for member in members],
        # A function behind a launcher watches its stop file, since a signal might kill the launcher.
        signal=stop if recipe.command else None if launcher else signal.SIGTERM,
        to_all=bool(recipe.command),
    )


def _frozen(word: str, cwd: str, code: Path) -> str:
    """The frozen copy of the source file that a word names, also after `--option=`; else the word."""
    option = match[0] if (match := re.match(r"--[\w-]+=", word)) else ""
    name = word.removeprefix(option)
    if "." not in name or len(name) > 1000:
        return word
    relative = os.path.relpath(os.path.join(cwd, name), cwd)
    copy = os.path.join(code, relative)
    is_copy = (
        not relative.startswith("..")
        and os.path.isfile(copy)
        and os.path.realpath(copy).startswith(f"{code.resolve()}/")
    )
    return option + copy if is_copy else word


def _names_frozen_files(argv: list[str], code: Path) -> bool:
    """Whether a shell script names further source files. It must then start among the frozen ones."""
    scripts = [
        Path(word).read_text(errors="replace")
        for word in argv
        if word.startswith(f"{code}/") and word.endswith("sh")
    ]
    if Path(argv[0]).name.endswith("sh") and argv[1:2] and argv[1].startswith("-"):
        scripts += argv[2:3]
    words = {word for script in scripts for word in re.findall(r"[\w./-]+\.\w+", script)}
    return any(_frozen(word, str(code), code) != word for word in words) or any(
        " -m " in script for script in scripts
    )


@functools.cache
def command_packages(program: str) -> dict[str, str]:
    """Versions for a command, which we know only if its program is in our own environment."""
    found = shutil.which(program)
    if not found or Path(found).parent != Path(sys.executable).parent:
        return {}
    names = [name for folder in sys.path if os.path.isdir(folder) for name in os.listdir(folder)]
    versions = {match[1]: match[2] for name in names if (match := NOTED_PACKAGES.fullmatch(name))}
    return {"python": sys.version.split()[0], **versions}

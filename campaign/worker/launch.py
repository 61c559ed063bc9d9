"""The command line and environment of a run's process."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

from campaign.manifest import marks
from campaign.slurm import resources
from campaign.state.records import Attempt, Pool, Recipe, RunRecord
from campaign.state.store import Reader
from campaign.worker import environment, ranks
from campaign.worker.allocation import Allocation
from campaign.worker.supervisor import Launch
from campaign.worker.surroundings import Member, Surroundings
from campaign.worker.workspace import Workspace

NOTED_PACKAGES = re.compile(
    r"(campaign|jax|lightning|numpy|pandas|scikit_learn|scipy|tensorflow|torch\w*|transformers)-(.+)\.dist-info"
)


class Launcher:
    """Works out how to start the processes of one worker."""

    def __init__(self, store: Reader, pool: Pool, allocation: Allocation) -> None:
        self.folder, self.campaign = store.folder, store.campaign
        self.pool, self.allocation = pool, allocation
        self.gpus = allocation.gpus // allocation.nodes  # that each process sees
        words = shlex.split(pool.settings.get("launcher", ""))
        self.prefix = [os.path.expandvars(os.path.expanduser(word)) for word in words]

    def runs(self, claims: list[tuple[RunRecord, Attempt]]) -> Launch:
        """One run, or several seeds of a cell in one process."""
        folder, (run, attempt) = self.folder, claims[0]
        recipe = self.campaign.recipes[attempt.recipe]
        members = []
        for each, its in claims:
            log, record, stop = (
                path(each.id, its.number) for path in (folder.log, folder.record, folder.stop_file)
            )
            member = Member(each.seed, folder.run_dir(each.id), log, record, stop)
            member.workspace = self._workspace(each.id, its.number, recipe, member.dir)
            member.first, member.needs = its.number == 1, recipe.needs or folder.needed(each)
            members.append(member)
        imports = members[0].workspace
        if len(members) > 1:  # a seed's own folder is cleared when it is retried, while the others go on
            imports = self._workspace(f"{run.id}-imports-{attempt.number}", 1, recipe)
        return self._launch(run, attempt.number, recipe, members, imports, {"way": attempt.way})

    def trial(self, run: RunRecord, facts: dict[str, Any]) -> Launch:
        """A task's trial for the cell of a run, in a scratch folder."""
        recipe = self.campaign.recipes[run.recipe]
        name = f"trial-{self.allocation.worker.id}-{run.id}"
        scratch = self.folder.work(name)
        scratch.mkdir(parents=True, exist_ok=True)
        member = Member(run.seed, scratch / "run", scratch / "log", scratch / "record", scratch / "stop")
        member.workspace = self._workspace(f"{name}/project", 1, recipe)
        member.needs = recipe.needs or self.folder.needed(run)
        spec = {"function": recipe.trial, "trial": facts | {"function": recipe.function}}
        return self._launch(run, 0, recipe, [member], member.workspace, spec)

    def _workspace(
        self, name: str, attempt: int, recipe: Recipe, run_dir: Path | None = None
    ) -> Workspace | None:
        # What other nodes write in a copy cannot be watched, so such a copy is not passed on.
        alone = os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1"
        spare = self.folder.spare(self.allocation.worker.id) if alone and attempt == 1 else None
        return Workspace(self.folder, name, attempt, recipe, run_dir, spare) if recipe.layout else None

    def _launch(
        self,
        run: RunRecord,
        attempt: int,
        recipe: Recipe,
        members: list[Member],
        imports: Workspace | None,
        spec: dict[str, Any],
    ) -> Launch:
        first, port = members[0], environment.free_port()
        params = run.known_params
        if imports:  # an input that is a frozen file, such as a configuration, is read from the copy too
            paths = (key for key in recipe.inputs if isinstance(params.get(key), str))
            params |= {key: imports.translate(params[key]) for key in paths}
        cwd = str(first.workspace.cwd) if first.workspace else recipe.cwd
        env = self._environment(recipe, imports) | {
            "CAMPAIGN_SEED": str(run.seed),
            "CAMPAIGN_RUN_ID": run.id,
            "CAMPAIGN_RUN_DIR": str(first.dir),
            "CAMPAIGN_ATTEMPT": str(attempt),
            "CAMPAIGN_PARAMS": json.dumps(params),
            "CAMPAIGN_STOP_FILE": str(first.stop),
            "MASTER_PORT": str(port),
            "PET_MASTER_PORT": str(port),  # torchrun's default for --master-port
            "PWD": cwd,
        }
        path = self._import_path(recipe, imports)
        values = marks.values(params, run.seed, first.dir, port, first.needs)
        env |= {name: marks.fill(text, values) for name, text in recipe.env.items()}
        if recipe.command:
            argv = marks.command_line(recipe.command, values)
            if imports:  # by an absolute path, the live file would be run
                argv = [_frozen(word, imports) for word in argv]
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [*path, env.get("PYTHONPATH")]))
            stop = signal.Signals.__members__.get(f"SIG{recipe.stop_signal}")
        else:
            spec["declared"] = recipe.declared
            argv = self._function(recipe, params, path, members, spec)
            # Behind a launcher a function watches its stop file, since a signal might kill the launcher.
            stop = None if self.prefix else signal.SIGTERM
        argv = [*self.prefix, *argv]
        if Path(argv[0]).name == "srun":
            argv[0] = "srun"  # the one on the PATH, which knows the job
        around = Surroundings(members, imports, self.campaign.sources.get(recipe.code))
        launch = Launch(argv, env, cwd, around, stop, to_all=bool(recipe.command))
        return self._spread(launch) if resources.node_count(self.pool.options) > 1 else launch

    def _spread(self, launch: Launch) -> Launch:
        """Start it once on each node. A command that begins with srun does that by itself."""
        on_slurm, [member] = bool(self.allocation.worker.job), launch.around.members
        address = os.uname().nodename if on_slurm else "127.0.0.1"
        launch.env |= {"MASTER_ADDR": address, "PET_MASTER_ADDR": address}
        if on_slurm:
            launch.around.watcher.complete = False  # what the other nodes read cannot be seen from here
        if launch.argv[0] == "srun":
            return launch
        plan = ranks.Plan(
            nodes=resources.node_count(self.pool.options),
            gpus=self.gpus,
            cpus=resources.cpu_count(self.pool.options) if on_slurm else 0,
            command=launch.to_all,
            signal=launch.signal,
            cwd=launch.cwd,
            log=str(member.log),
            record=str(member.record),
            stop=str(member.stop),
        )
        head = plan.words("head", str(self.folder.start_script(self.pool.runtime)))
        return dataclasses.replace(launch, through=head, signal=signal.SIGTERM)

    def _function(
        self,
        recipe: Recipe,
        params: dict[str, Any],
        path: list[str],
        members: list[Member],
        spec: dict[str, Any],
    ) -> list[str]:
        runs = [
            {name: getattr(each, name) for name in ("seed", "dir", "log", "record", "stop", "needs")}
            | {"cwd": each.workspace.cwd if each.workspace else recipe.cwd}
            for each in members
        ]
        spec = {"function": recipe.function, "params": params, "path": path, "runs": runs, **spec}
        spec |= {"cache": self.folder.cache, "gpus": self.gpus}
        python = self.pool.settings.get("python") or ("python3" if self.prefix else self.pool.python)
        return [
            python,
            str(self.folder.start_script(self.pool.runtime)),
            "run",
            json.dumps(spec, default=str),
        ]

    def _import_path(self, recipe: Recipe, space: Workspace | None) -> list[str]:
        """Folders to import from before the environment's, where an editable install would be live."""
        code, source = self.folder.code(recipe.code), self.campaign.sources.get(recipe.code)
        if not space:
            return [str(code)]
        installable = not space.template.code.keys().isdisjoint({"pyproject.toml", "setup.py"})
        tops = dict.fromkeys([space.cwd, space.root] if installable else [space.cwd])
        path = [str(each) for top in tops for each in (top, top / "src")]
        return [*path, str(code)] if source and source.packages else path

    def _environment(self, recipe: Recipe, space: Workspace | None) -> dict[str, str]:
        env = {
            "OMP_NUM_THREADS": str(max(1, self.allocation.threads // self.pool.per_gpu)),
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            "UV_NO_SYNC": "1",  # or `uv run` would point the project's environment at this run's copy
            **environment.outside_the_job(self.folder, self.pool.per_gpu > 1),
            "CAMPAIGN_PROJECT_DIR": recipe.cwd,
        }
        if self.pool.gpus == 0:
            env["CUDA_VISIBLE_DEVICES"] = ""
        if space and "PYTHONPATH" in env:
            env["PYTHONPATH"] = os.pathsep.join(map(space.translate, env["PYTHONPATH"].split(os.pathsep)))
        # `python` should be found even where no environment was activated. A container sets its own PATH.
        first = self.prefix and not recipe.command and env.keys().isdisjoint({"VIRTUAL_ENV", "CONDA_PREFIX"})
        paths = [env.get("PATH", os.defpath), os.path.dirname(self.pool.python)]
        return env | {"PATH": os.pathsep.join(reversed(paths) if first else paths)}


def _frozen(word: str, space: Workspace) -> str:
    """A word that names a frozen file by its absolute path, also after `key=`, with the copy in its place."""
    key, equals, path = ("", "", word) if word.startswith("/") else word.partition("=")
    is_code = path.startswith("/") and os.path.relpath(path, space.project) in space.template.code
    return key + equals + space.translate(path) if is_code else word


@functools.cache
def command_packages(program: str) -> dict[str, str]:
    """Versions for a command, which we know only if its program is in our own environment."""
    found = shutil.which(program)
    if not found or Path(found).parent != Path(sys.executable).parent:
        return {}
    names = [name for folder in sys.path if os.path.isdir(folder) for name in os.listdir(folder)]
    versions = {match[1]: match[2] for name in names if (match := NOTED_PACKAGES.fullmatch(name))}
    return {"python": sys.version.split()[0], **versions}

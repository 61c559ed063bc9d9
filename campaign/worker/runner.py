"""A run's own process: seed, call the task function, and record what came of it.

Standard library only, and Python 3.8 or later: this may be inside the user's container.
"""

from __future__ import annotations

import importlib
import json
import os
import random
import signal
import sys
import time
from pathlib import Path
from types import GeneratorType

from campaign.run import Diverged, NodeFault, Run, Trial, append, numbers, texts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

SEEDERS = {"numpy.random": "seed", "torch": "manual_seed"}


class Seeder:
    """Seeds NumPy and PyTorch as they are imported, so that a task that uses neither pays for neither."""

    value = 0

    def seed(self, value: int) -> None:
        self.value = value
        random.seed(value)
        for name, function in SEEDERS.items():
            if name in sys.modules:
                getattr(sys.modules[name], function)(value)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in SEEDERS:
            return None
        specs = (
            finder.find_spec(name, path, target) for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]
        )
        spec: Any = next(filter(None, specs), None)
        if spec and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_seed(module: Any) -> None:
                execute(module)
                getattr(module, SEEDERS[name])(self.value)

            spec.loader.exec_module = execute_and_seed
        return spec


class Signal:
    """Notes a request to stop. Slurm sends SIGTERM to every process of a job."""

    def __init__(self) -> None:
        self.received = False
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, self)
        # The task's own children must still die when it terminates them.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))

    def __call__(self, number: int, frame: object) -> None:
        self.received = True

    @property
    def taken_over(self) -> bool:
        return signal.getsignal(signal.SIGTERM) is not self


class Member:
    """One of the runs in this process."""

    def __init__(self, spec: dict[str, Any], files: dict[str, Any], stop: Signal) -> None:
        self.files, self.signal, self.record = files, stop, Path(files["record"])
        self.looked = 0.0
        self.log = os.open(files["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self.declared = spec["declared"]
        params = json.loads(json.dumps(spec["params"]))  # each run's own copy
        self.run = (Trial if "trial" in spec else Run)(
            params,
            files["seed"],
            files["dir"],
            cache=spec["cache"],
            record=Path(files.get("progress", self.record)),
            should_stop=self.asked,
            gpus=spec["gpus"],
            way=spec.get("way"),
            needs={
                group: [Path(each) for each in paths] if paths[1:] else Path(paths[0])
                for group, paths in files["needs"].items()
            },
        )
        vars(self.run).update(spec.get("trial", {}))

    def asked(self) -> bool:
        if self.signal.received:
            return True
        if time.monotonic() - self.looked < 0.2:  # tasks ask at every step
            return False
        self.looked = time.monotonic()
        return os.path.exists(self.files["stop"])

    def take_turn(self) -> None:
        """Make the process's output and working folder this run's."""
        os.chdir(self.files["cwd"])
        sys.stdout.flush()
        sys.stderr.flush()
        os.dup2(self.log, 1)
        os.dup2(self.log, 2)

    def life(self, name: str, seeder: Seeder) -> Generator[None, None, bool]:
        """Execute the task, pausing where it does. Returns whether all went well."""
        if self.run.stopping:  # it has waited for the seeds before it
            append(self.record, {"stopped": True})
            return True
        try:
            seeder.seed(self.run.seed)
            if self.declared:  # its parameters were chosen after the submit, and lack their defaults
                model = _import(self.declared).params
                self.run.params = model.model_validate(self.run.params).model_dump(mode="json")
            function = _import(name)
            append(self.record, {"packages": _versions()})
            seeder.seed(self.run.seed)
            result = function(self.run)
            if isinstance(result, GeneratorType):
                result = yield from result
            # A task with its own handler has seen the signal, even if it never asked us.
            if self.run.stopped or (self.signal.taken_over and os.path.exists(self.files["stop"])):
                append(self.record, {"stopped": True})
            else:
                self.succeed(result)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            self.fail(error)
            return False
        return True

    def succeed(self, result: object) -> None:
        if isinstance(self.run, Trial):
            append(self.record, {"way": result})
            return
        if result is None and self.files.get("rank"):  # on several nodes, only the first gives the result
            result = {}
        try:
            line = {"result": numbers(result), "texts": texts(result), "flags": self.run.flags}
        except TypeError as error:
            from campaign.errors import InputError

            raise InputError(str(error)) from None
        append(self.record, line, sync=True)  # first: until it is written, a kill would repeat the run
        append(self.record, {"packages": _versions()})

    def fail(self, error: BaseException) -> None:
        import traceback

        from campaign.errors import InputError

        kinds = {Diverged: "diverged", InputError: "input", NodeFault: "node"}
        kind = next((name for each, name in kinds.items() if isinstance(error, each)), "crash")
        text = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        if isinstance(error, SystemExit):
            text = f"the task called sys.exit({error.code!r}) instead of returning its metrics"
        line = {"error": text[:500], "kind": kind, "stopped": self.run.stopped or self.signal.received}
        append(self.record, line, sync=True)
        traceback.print_exc()


def _import(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)


def _versions() -> dict[str, str]:
    found = {"python": sys.version.split()[0]}
    standard = getattr(sys, "stdlib_module_names", ())
    for name, module in list(sys.modules.items()):
        if "." not in name and name not in standard and not name.startswith("_"):
            version = getattr(module, "__dict__", {}).get("__version__")
            if isinstance(version, str):
                found[name] = str(version)
    return found


def main(text: str) -> None:
    spec = json.loads(text)
    sys.path[1:1] = spec["path"]
    del sys.argv[1:]  # for a task that parses its arguments
    stop, seeder = Signal(), Seeder()
    sys.meta_path.insert(0, seeder)
    members = [Member(spec, files, stop) for files in spec["runs"]]
    lives = {member: member.life(spec["function"], seeder) for member in members}
    failed = False
    while lives:
        for member in list(lives):
            if len(members) > 1:
                member.take_turn()
            try:
                next(lives[member])
            except StopIteration as end:
                failed |= not end.value
                del lives[member]
    sys.exit(int(failed))

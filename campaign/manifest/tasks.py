"""Finding a group's task without running the user's code, which would load torch on the login node."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.util
import json
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import EntryPoint, distributions, entry_points
from pathlib import Path

from campaign.errors import InputError, suggest
from campaign.task import Task

NOT_TASK_CODE = {"campaign", "campaign_manifests", "campaign_sites"}


@dataclass
class Found:
    """What a group's `task` turned out to be."""

    function: str | None = None  # None for a command
    declared: Task | None = None
    packages: list[str] = field(default_factory=list)  # the installed ones that hold its code
    declaration: str | None = None  # where the Task is, as "module:name"
    registered: bool = False  # then it needs nothing of the user's project


def find(name: str, cwd: Path, elsewhere: bool) -> Found:
    """Resolve a task's name. With `elsewhere`, runs use another Python, which may have other modules."""
    if ":" not in name:
        return _registered(name, elsewhere)
    module, _, attribute = name.partition(":")
    if module.endswith(".py") or not all(part.isidentifier() for part in [*module.split("."), attribute]):
        fixed = module.removesuffix(".py").replace("/", ".").lstrip(".")
        raise InputError(
            f"write a function as package.module:function, such as {fixed}:{attribute or 'train'}"
        )
    spec = _locate(module, cwd)
    if spec is None:
        if elsewhere:
            return Found(name)
        nearby = [path.stem for path in cwd.glob("*.py")]
        raise InputError(f"no module '{module}' in {cwd} or the environment. {suggest(module, nearby)}")
    top = module.partition(".")[0]
    found = Found(name, packages=[] if PathFinder.find_spec(top, _path(cwd)) else [top])
    if (
        spec.origin
        and spec.origin.endswith(".py")
        and _is_declaration(Path(spec.origin), attribute, elsewhere)
    ):
        with _light_imports(name, cwd):
            found.declared = getattr(importlib.import_module(module), attribute)
        assert found.declared
        found.function, found.declaration = found.declared.function, name
    return found


def require_extras(entry: EntryPoint) -> None:
    """Refuse an entry point whose extras, as in `module:name [studies]`, are not installed."""
    for extra in entry.extras:
        listed = (entry.dist.requires if entry.dist else None) or []
        needs = [re.split(r"[^\w.-]", line)[0] for line in listed if re.search(rf"extra == .{extra}.$", line)]
        if missing := [name for name in needs if not any(distributions(name=name))]:
            remedy = f"pip install {shlex.quote(_source(entry, extra))}"
            raise InputError(f"'{entry.name}' needs {', '.join(missing)}. Install them with: {remedy}")


def _source(entry: EntryPoint, extra: str) -> str:
    """What to give pip for an extra of a package. It may have come from a folder or from git."""
    assert entry.dist
    origin = json.loads(entry.dist.read_text("direct_url.json") or "{}")
    wanted, vcs = f"{entry.dist.name}[{extra}]", origin.get("vcs_info")
    if vcs:
        return f"{wanted} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"{wanted} @ {origin['url']}" if origin else wanted


def _registered(name: str, elsewhere: bool) -> Found:
    entries = entry_points(group="campaign.tasks")
    if name not in entries.names:
        hint = suggest(name, sorted(entries.names))
        raise InputError(f"no task is registered as '{name}'. {hint} Write your own as module:function.")
    entry = entries[name]
    if not elsewhere:
        require_extras(entry)
    listed = (entry.dist.read_text("top_level.txt") if entry.dist else None) or entry.module.partition(".")[0]
    packages = sorted(set(listed.split()) - NOT_TASK_CODE)
    with _light_imports(name, None):
        task = entry.load()
    if isinstance(task, Task):
        return Found(task.function, task, packages, f"{entry.module}:{entry.attr}", registered=True)
    return Found(f"{entry.module}:{entry.attr}", None, packages, registered=True)


def _path(cwd: Path) -> list[str]:
    return [str(cwd), str(cwd / "src")]


def _locate(module: str, cwd: Path) -> ModuleSpec | None:
    top, *rest = module.split(".")
    spec = PathFinder.find_spec(top, _path(cwd)) or importlib.util.find_spec(top)
    for part in rest:
        folders = spec and spec.submodule_search_locations
        if not folders:
            return None
        # A namespace package looks its folders up again in sys.path, which lacks cwd.
        spec = PathFinder.find_spec(part, getattr(folders, "_path", folders))
    return spec


def _is_declaration(path: Path, name: str, elsewhere: bool) -> bool:
    """Whether `name = Task(...)` stands in a file. Raises if nothing there has that name."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError as error:
        if elsewhere:
            return False
        raise InputError(f"{path}, line {error.lineno}: {error.msg}") from None
    functions, others = [], set()
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef() | ast.ClassDef():
                functions.append(node.name)
            case ast.Assign([ast.Name(target)], ast.Call(call)) | ast.AnnAssign(
                ast.Name(target), _, ast.Call(call)
            ):
                if target == name and ast.unparse(call) in ("Task", "campaign.Task"):
                    return True
            case ast.Name(ctx=ast.Store()):
                others.add(node.id)
            case ast.alias():
                others.add(node.asname or node.name)
    if name not in functions and others.isdisjoint({name, "*"}) and "__getattr__" not in functions:
        raise InputError(f"{path} has no function or class '{name}'. {suggest(name, functions)}")
    return False


@contextlib.contextmanager
def _light_imports(name: str, cwd: Path | None) -> Iterator[None]:
    """Import from `cwd` too, refusing torch and leaving no files there."""
    path, bytecode, blocked = list(sys.path), sys.dont_write_bytecode, "torch" not in sys.modules
    if cwd:
        sys.path[:0] = _path(cwd)
        sys.dont_write_bytecode = True
    before = set(sys.modules)
    if blocked:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    except Exception as error:
        if isinstance(error, ImportError) and (error.name or "").partition(".")[0] == "torch":
            raise InputError(f"declare '{name}' in a module that does not import torch.") from None
        raise InputError(f"'{name}' could not be loaded: {type(error).__name__}: {error}") from None
    finally:
        sys.path[:], sys.dont_write_bytecode = path, bytecode
        # A notebook may submit again after an edit, and must then get the file as it is.
        for each in sys.modules.keys() - before - {"torch"}:
            if cwd and PathFinder.find_spec(each.partition(".")[0], _path(cwd)):
                del sys.modules[each]
        if blocked:
            del sys.modules["torch"]

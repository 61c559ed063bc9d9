import ast
import re
import subprocess
import sys
import zipfile
from importlib.metadata import entry_points
from pathlib import Path

import click
import pytest

import campaign
from campaign.cli import cli
from campaign.manifest import tasks
from campaign_jobs.naming import task_of

ROOT = Path(__file__).parents[2]


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, node.module or "", alias.name) for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "barred"),
    [("campaign", {"campaign_jobs", "campaign_models", "torch"}), ("models", {"campaign", "campaign_jobs"})],
)
def test_imports_run_one_way(folder, barred):
    # The probe is the one task in campaign/, and executes on a worker.
    wrong = [(path, module) for path, module, _ in imports(folder) if module.partition(".")[0] in barred]
    assert [each for each in wrong if each[0].name != "probe.py"] == []


LAYERS = [
    "state",
    "slurm",
    "manifest",
    "scheduling",
    "worker",
    "report",
    "terminal",
    "api",
    "commands",
    "cli",
]
BASE = {"errors", "files", "units", "task", "run"}


def test_each_package_imports_only_from_those_before_it():
    loose = {path.stem for path in (ROOT / "campaign").glob("*.py")}
    assert loose == {*BASE, "api", "cli", "__init__", "__main__"}
    level = dict.fromkeys(BASE, -1) | {name: number for number, name in enumerate(LAYERS)}
    wrong = []
    for path, module, name in imports("campaign"):
        own = path.relative_to(ROOT / "campaign").parts[0].removesuffix(".py")
        parts = f"{module}.{name}".split(".")
        if parts[0] == "campaign" and not own.startswith("__") and level.get(parts[1], 99) > level[own]:
            wrong.append((path, module, name))
    assert wrong == []


def test_every_class_says_what_it_is():
    trees = {path: ast.parse(path.read_bytes()) for path in (ROOT / "campaign").rglob("*.py")}
    classes = [
        (path, node) for path in trees for node in ast.walk(trees[path]) if isinstance(node, ast.ClassDef)
    ]
    assert [(path.name, node.name) for path, node in classes if not ast.get_docstring(node)] == []


def test_studies_use_only_public_names():
    import campaign.report as report

    public = {"campaign": campaign.__all__, "campaign.report": report.__all__}
    used = [each for each in imports("jobs") if each[1].partition(".")[0] == "campaign"]
    assert used and [each for each in used if each[2] not in public.get(each[1], ())] == []


@pytest.mark.parametrize("entry", entry_points(group="campaign.tasks"), ids=lambda entry: entry.name)
def test_a_shipped_task_is_the_same_by_its_name_and_by_its_path(entry, tmp_path):
    path = f"{entry.module}:{entry.attr}"
    assert tasks.find(path, tmp_path, False).declared is tasks.find(entry.name, tmp_path, False).declared
    assert task_of(campaign.Group("g", path, {})) == entry.name


def test_no_timestamp_is_ever_refreshed():
    # At UCT it costs the account.
    sources = [path for folder in ("campaign", "jobs") for path in (ROOT / folder).rglob("*.py")]
    setting = re.compile(r"\b(touch|utime|copy2|copystat|copytree)\(")
    assert [path for path in sources if setting.search(path.read_text(encoding="utf-8"))] == []


def commands(command):
    yield command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name))


def test_every_help_has_an_example():
    helps = {command.name: command.help for command in commands(cli)}
    assert {"submit", "audit", "import"} < helps.keys()
    assert [name for name, text in helps.items() if "Example" not in text or " campaign " not in text] == []


def test_the_wheel_holds_every_source_file_under_our_own_names(tmp_path):
    names = {"campaign": "campaign", "models": "campaign_models", "jobs": "campaign_jobs"}
    names |= {"manifests": "campaign_manifests", "sbatch_templates": "campaign_sites"}
    source = tmp_path / "source"
    source.mkdir()
    subprocess.run(
        ["cp", "-r", *names, "setup.cfg", "pyproject.toml", "README.md", source], cwd=ROOT, check=True
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source], check=True
    )
    packed = {
        name for name in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist() if ".dist-info/" not in name
    }
    assert packed == {
        f"{installed}/{path.relative_to(ROOT / folder)}"
        for folder, installed in names.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }

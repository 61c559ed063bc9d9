"""The manual's commands, manifests and code are executed, so that they stay true."""

import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from driving import Project

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def type_in(project, block):
    for line in re.findall(r"^\$ campaign (.*)", block, re.MULTILINE):
        project(*shlex.split(line, comments=True))


def test_the_tutorial_works_as_written(user):
    trial, check, real = blocks("docs/tutorial.md", "console")
    type_in(user, trial)
    user.write("sweep.yaml", *blocks("docs/tutorial.md", "yaml"))
    user.write("train.py", "import sys; print('loss', 1000 + int(sys.argv[-1]))")
    assert "Changed since: train.py" in user("submit", "sweep.yaml", code=2)
    type_in(user, check + real)
    assert user.states() == {"succeeded": 15}
    shown = subprocess.check_output(
        [sys.executable, "-c", blocks("docs/tutorial.md", "python")[-1]],
        cwd=user.path,
        env=user.env,
        text=True,
    )
    assert [line.split()[1] for line in shown.splitlines()[2:]] == ["1003.0"] * 3  # none is the example's


def test_the_readmes_sweep_works_as_written(user):
    user.write("sweep.yaml", *blocks("README.md", "yaml"))
    type_in(user, *blocks("README.md", "console"))
    assert user.states() == {"succeeded": 30} and (user.path / "runs/sweep/report/report.html").exists()


def test_the_example_tasks_run(project):
    function, declaration = blocks("docs/tasks.md", "python")
    project.write("train.py", function)
    project.write("declared.py", declaration)
    project.manifest(group={"task": "declared:task", "params": {"data": "site.sbatch"}})
    project.local()
    assert [run.metrics for run in project.results().current()] == [{"loss": 0.0001}] * 2


MANIFESTS = [
    (page, text) for page in PAGES for text in blocks(page, "yaml") if re.match(r"(#.*\n)*name: ", text)
]


@pytest.mark.parametrize(("page", "text"), MANIFESTS, ids=[page.stem for page, _ in MANIFESTS])
def test_each_manifest_in_the_manual_is_valid(project, page, text):
    for script in ("train.py", "prepare.py", "evaluate.py"):
        project.write(script, "def train(run): ...")
    project.write("cluster.sbatch", "")
    project.write("study.yaml", text)
    data = re.search(r"\bdata: ([^\s,}]+)", text)
    if data and data[1] == "data/stations":
        project.write("my_model.py", "class Net: ...")
        project.write("study.yaml", text.replace(data[1], "builtin:synthetic"))
    elif data:
        project.write(data[1] if "." in Path(data[1]).name else f"{data[1]}/part.nc", "")
    project.submit("--dry-run", "--json")
    assert json.loads(project.last.stdout)["runs"]


@pytest.mark.long
def test_the_demo_trains_every_model_and_says_that_it_is_synthetic(tmp_path):
    project = Project(tmp_path)
    recipe = subprocess.check_output(
        ["make", "--dry-run", "--old-file=.venv/installed", "demo"], cwd=ROOT, text=True
    )
    submit, collect = (line.split()[1:] for line in recipe.splitlines() if "bin/campaign" in line)
    assert "make demo" in blocks("README.md", "sh")[0]
    project(*submit, "--set", "seeds=42..43", "--set", "params.max_epochs=1")
    project(*collect)
    runs = project.runs()
    assert {run["state"] for run in runs} == {"succeeded"}
    assert Counter(group for group, _ in {(run["group"], run["params"]["model"]) for run in runs}) == {
        "regression": 4,
        "detection": 3,
    }
    assert "Synthetic data" in (tmp_path / "runs/demo/report/report.html").read_text(encoding="utf-8")


def test_full_is_160_and_30_runs_with_every_cells_first_seed_first(project, shared):
    project(
        "submit",
        ROOT / "manifests/full.yaml",
        "--dry-run",
        "--json",
        "--set",
        f"params.data={shared}/data/stations/knmi-32",
    )
    runs = json.loads(project.last.stdout)["runs"]
    assert Counter(run["group"] for run in runs) == {"regression": 160, "detection": 30}
    assert [run["seed"] for run in runs] == [seed for seed in range(42, 52) for _ in range(19)]
    assert "campaign data fetch knmi" in project("submit", "full", code=2)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]

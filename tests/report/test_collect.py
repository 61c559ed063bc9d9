"""The real command, on a campaign that really ran, with a report hook from a user's package."""

import csv
import os
import subprocess
import sys

import pytest
from made_up_results import add, empty

import campaign
from campaign.report.hooks import installed
from campaign.state.records import Group

MANIFEST = """
name: trial
seeds: 1..3
retries: 0
resources: {gpus: 0}
groups:
  mine:
    task: lab:train
    grid: {width: [32, 64]}
    metric: loss
    compare: width
"""
TASK = """
def train(run):
    if (run.seed, run.params["width"]) == (3, 64):
        raise RuntimeError("out of luck")
    run.log(epoch=1, val_loss=1)
    return {"loss": run.seed - run.params["width"]}
"""
HOOK = """
import sys
from campaign.report import Finding, Section

def sections(results):
    yield Section("Lab", [Finding(f"{len(results.runs)} runs, torch loaded: {'torch' in sys.modules}.")])
"""


@pytest.fixture
def package(tmp_path):
    """An installed package, as far as entry points can tell."""
    info = tmp_path / "site" / "lab-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[campaign.reports]\nlab = lab_report:sections\nold = gone:sections\n"
    )
    (info.parent / "lab_report.py").write_text(HOOK)
    return info.parent


def test_collect_reports_what_there_is_and_says_when_a_hook_fails(tmp_path, package):
    def run(*arguments):
        environment = {**os.environ, "CAMPAIGN_DIR": str(tmp_path / "runs"), "PYTHONPATH": str(package)}
        command = [sys.executable, "-m", "campaign", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    (tmp_path / "trial.yaml").write_text(MANIFEST)
    (tmp_path / "lab.py").write_text(TASK)
    run("submit", "trial.yaml", "--local")
    done = run("collect")
    assert done.returncode == 1 and "hook 'old' could not be made: ModuleNotFoundError" in done.stderr
    said = " ".join(done.stdout.split())
    for sentence in (
        "5 of 6 runs have a result",
        "seed 3 failed (error)",
        "out of luck",
        "width=64 scored better but cannot win",
    ):
        assert sentence in said
    markdown = (tmp_path / "runs/trial/report/report.md").read_text(encoding="utf-8")
    assert "torch loaded: False" in markdown
    top = [line for line in markdown.split("![")[0].splitlines() if line.startswith("- ")]
    assert " ".join(top) in said and len(top) == done.stdout.count("\n- ")
    with (tmp_path / "runs/trial/report/cells.csv").open() as file:
        cells = [[row[name] for name in ("width", "n", "expected", "mean")] for row in csv.DictReader(file)]
    assert cells == [["32", "3", "3", "-30.0"], ["64", "2", "3", "-62.5"]]
    assert campaign.load(tmp_path / "runs/trial").groupby("width")["loss"].mean().tolist() == [-30, -62.5]

    (tmp_path / "simple.py").write_text("def train(run): return {'loss': -20 - run.seed / 10}")
    other = (
        "{name: simple, seeds: 1..3, resources: {gpus: 0}, groups: {s: {task: 'simple:train', metric: loss}}}"
    )
    (tmp_path / "simple.yaml").write_text(other)
    run("submit", "simple.yaml", "--local")
    said = " ".join(run("collect", "trial", "simple").stdout.split())
    assert "trial: width=32 has the lowest loss, -30.0, against -20.20 for simple; the lead holds" in said
    assert not (tmp_path / "runs/simple/report").exists()


@pytest.mark.parametrize(
    "task, hooks",
    [
        ("lab:train", set()),
        ("stations.regression", {"stations"}),
        ("campaign_jobs.stations.task:detection", {"stations"}),
    ],
)
def test_a_studys_hook_is_loaded_only_for_its_own_tasks(tmp_path, task, hooks):
    results = add(empty(tmp_path), Group("g", task, {}, "loss"), [1], lambda seed: 1)
    assert set(installed(results)) & {"stations", "cities", "planets"} == hooks

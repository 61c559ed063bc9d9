"""What earlier releases stored must open. Never regenerate a folder here; add one for each new format."""

import shutil
from pathlib import Path

import pytest

import campaign


@pytest.mark.parametrize("with_ledger", [True, False])
def test_a_campaign_of_format_1_opens_and_goes_on(project, with_ledger):
    stored = Path(__file__).with_name("format-1")
    shutil.copytree(stored / "study", project.state)
    for name in ("train.py", "study.yaml"):
        shutil.copy(stored / name, project.path)
    if not with_ledger:
        (project.state / "ledger.sqlite").unlink()
    assert project.outcomes() == [("failed", 1, "error"), ("succeeded", 1, None)] * 2
    assert "ZeroDivisionError" in project("logs", "x=0", "seed=1")
    assert "2 new, 2 already succeeded, 2 already failed" in project.local("--set", "seeds=1..3", code=1)
    assert list(campaign.load(project.state)["loss"].dropna()) == [0.5, 1.0, 1.5]


def test_a_newer_format_is_refused(project):
    project.write("runs/study/orders/000001.json", '{"format": 2}')
    assert "newer release" in project("status", code=1)

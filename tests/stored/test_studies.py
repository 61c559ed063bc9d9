"""The studies' campaigns as earlier releases stored them must open, count and resume.

write.py says what an archive holds. It is unpacked in another folder than the one that it was written in.
"""

import json
import math
import tarfile
from pathlib import Path

import pytest

import campaign
from campaign_jobs.stations.task import StationParams

STUDIES = {"stations": "test_mae", "cities": "test_r2", "planets": "primary_r2"}
# STGODE's and CLCRN's runs of format 1 are the published variant.
AS_STORED = {"stations": ["--set", "params.variant=published"] * ("variant" in StationParams.model_fields)}


@pytest.fixture
def expected(project):
    """By study and run, the rows of `campaign.load` once the old release had finished every run."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(project.path, filter="data")
    return json.loads((project.path / "expected.json").read_text())


def table(project, study):
    return campaign.load(project.path / "runs" / study).set_index("id")


def finished_files(project, study, rows):
    folders = [project.path / "runs" / study / "runs" / id for id, row in rows.items() if row["seed"] == 1]
    return {path: path.read_bytes() for folder in folders for path in folder.iterdir()}


def epochs_logged(project, study, id, attempt):
    lines = (project.path / "runs" / study / "attempts" / f"{id}.{attempt}.jsonl").read_text().split("\n")
    return [
        record["progress"]["epoch"] for record in map(json.loads, filter(None, lines)) if "progress" in record
    ]


@pytest.mark.parametrize("study", STUDIES)
def test_a_stored_campaign_opens_whole_and_is_reported(project, expected, study):
    found = table(project, study)
    assert set(found.index) == set(expected[study])
    for id, row in expected[study].items():
        assert found["state"][id] == ("succeeded" if row["seed"] == 1 else "pending")
        if row["seed"] == 1:
            numbers = {name: value for name, value in row.items() if isinstance(value, float)}
            assert dict(found.loc[id, list(numbers)]) == pytest.approx(numbers)

    said = project("collect", study)
    assert "cannot be read" not in said and "Traceback" not in said
    report = (project.path / "runs" / study / "report" / "report.md").read_text(encoding="utf-8")
    from_the_runs_files = {"stations": "Synthetic 1", "cities": "persistence", "planets": "Skill by patch"}
    assert from_the_runs_files[study] in report


@pytest.mark.parametrize("study", STUDIES)
def test_the_same_manifest_adds_no_run_and_resumes_each_checkpoint(project, expected, study):
    rows = expected[study]
    before = finished_files(project, study, rows)
    project("submit", f"{study}.yaml", "--local", "--workers", "1", *AS_STORED.get(study, []))
    found = table(project, study)
    assert set(found.index) == set(rows) and set(found["state"]) == {"succeeded"}
    assert finished_files(project, study, rows) == before
    for id, row in rows.items():
        assert found["attempts"][id] == row["attempts"] == row["seed"]
        if row["seed"] == 2:
            assert epochs_logged(project, study, id, attempt=2) == [2, 3]
            # Another processor or torch rounds differently.
            for metric in ("val_loss", STUDIES[study]):
                assert math.isclose(found[metric][id], row[metric], rel_tol=1e-3), (row["model"], metric)

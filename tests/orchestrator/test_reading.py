"""Commands that read change nothing, and work wherever a campaign is."""

import json
import shutil
import subprocess
import sys

import pytest
from driving import ROOT, until

import campaign


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "ledger.sqlite")
    return {path: path.read_bytes() for path in files}


def test_reading_shows_an_scancel_and_writes_nothing_but_the_ledger(user, monkeypatch):
    user.cluster.pause()
    user.manifest()
    user.submit()
    user.cluster("scancel", "--me")
    before = contents(user.state)
    assert user.states() == {"cancelled": 2} and "2 cancelled" in user("list")
    monkeypatch.setenv("SLURM_CONF", user.cluster.env["SLURM_CONF"])
    assert set(campaign.load(user.state)["state"]) == {"cancelled"}
    user("logs", "seed=1", "--follow")
    assert contents(user.state) == before


def test_a_read_only_copy_opens_without_a_warning(project, unavailable):
    project.manifest()
    project.local()
    (project.state / "ledger.sqlite").unlink()
    copy = project.path / "copy"
    copy.mkdir()
    if subprocess.run(["mount", "--bind", "-o", "ro", project.state, copy], capture_output=True).returncode:
        unavailable("mounting a folder read-only needs root")
    try:
        assert "2 of 2 succeeded" in project("status", copy) and not project.last.stderr
        assert list(campaign.load(copy)["loss"]) == [1, 2]
    finally:
        subprocess.run(["umount", "--lazy", copy])


def test_adding_to_one_record_leaves_the_others_alone(project):
    project.tasks("def same(run): return {'loss': 1, 'note': 'equal'}")
    project.manifest("same")
    project.local()
    first, second = campaign.read(project.state).runs
    for name in ("params", "metrics", "flags", "texts"):
        getattr(first, name)["mine"] = 1
        assert "mine" not in getattr(second, name)


def test_top_ranks_conditions_apart_whose_long_names_look_alike(project):
    paths = [f"/{'x' * 40}/{name}/{'y' * 40}" for name in "ab"]
    project.manifest(seeds=1, group={"grid": {"data": paths, "lr": [1, 2]}, "compare": "lr"})
    project.local()
    project("top", "--json")
    cells = json.loads(project.last.stdout)["cells"]
    assert [(cell["params"]["data"], cell["rank"]) for cell in cells] == [
        (path, rank) for path in paths for rank in (1, 2)
    ]


def test_the_ledger_needs_no_recent_sqlite(project):
    old_sqlite = """if True:
        import functools, sqlite3
        class Old(sqlite3.Connection):
            serialize = deserialize = None
        sqlite3.connect = functools.partial(sqlite3.connect, factory=Old)
        from campaign.cli import main
        main()
    """
    project.manifest()
    for arguments in (["submit", "study.yaml", "--local"], ["status"]):
        command = [sys.executable, "-c", old_sqlite, *arguments]
        done = subprocess.run(command, cwd=project.path, env=project.env, capture_output=True, text=True)
        assert "2 of 2 succeeded" in done.stdout and "ledger" not in done.stderr, done.stderr
    assert (project.state / "ledger.sqlite").exists()


def test_follow_prints_a_running_run_as_it_goes_and_ends_with_it(project):
    project.tasks(
        "def talks(run):\n    print('first')\n    gated(run)\n    print('last')\n    return {'loss': 1}"
    )
    project.manifest("talks", "1")
    submit = project.spawn("submit", "study.yaml", "--local")
    project.started(1)
    follow = project.spawn("logs", "seed=1", "--follow", stdout=subprocess.PIPE, text=True)
    assert follow.stdout.readline() == "first\n" and follow.poll() is None
    project.write("go", "")
    assert follow.stdout.read() == "last\n"
    assert (follow.wait(), submit.wait()) == (0, 0)


@pytest.fixture
def first_release(project, unavailable):
    """Runs the `campaign` command of the first release."""
    old = project.path.with_name(f"{project.path.name}-old")
    old.mkdir()
    archive = subprocess.run(["git", "archive", "9c1c43d", "campaign"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        unavailable("the project's history is not here")
    subprocess.run(["tar", "x"], cwd=old, input=archive.stdout, check=True)
    yield lambda user, *arguments: subprocess.run(
        [sys.executable, "-m", "campaign", *arguments],
        cwd=user.path,
        env=user.env | {"PYTHONPATH": str(old)},
        check=True,
        capture_output=True,
    )
    shutil.rmtree(old)


def test_workers_of_the_first_release_finish_beside_todays_commands(user, first_release):
    user.manifest("gated", "1..3")
    first_release(user, "submit", "study.yaml", "--workers", "1")
    assert list(user.state.glob("code/*/campaign/index.py"))
    user.started(1)
    assert user.states() == {"running": 1, "pending": 2}
    assert "2 new, 2 already queued, 1 already running" in user.submit("--set", "seeds=1..5")
    user("cancel", "--only", "seed=3")
    until(lambda: len(user.executions()) > 1)
    user.write("go", "")
    user.cluster.drain()
    assert [state for state, *_ in user.outcomes()] == [*["succeeded"] * 2, "cancelled", *["succeeded"] * 2]
    assert len(user.executions()) == 4 and "Traceback" not in user.worker_logs()

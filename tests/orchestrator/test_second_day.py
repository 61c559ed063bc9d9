"""What happens to results after an edit, a rename, a move or an upgrade."""

import re
import shutil

import pytest
from driving import alive, until

import campaign

SCRIPT = """
    import json, os, sys
    from helper import SCALE
    folder = os.environ["CAMPAIGN_RUN_DIR"]
    resumed = os.path.exists("checkpoint") + os.path.exists(folder + "/checkpoint")
    for name in ("checkpoint", folder + "/checkpoint"):
        open(name, "w").write(str(SCALE))
    json.dump({"loss": 1 / (1 / SCALE), "resumed": resumed}, open(folder + "/metrics.json", "w"))
"""
COMMAND = ["python", "train.py", "{seed}"]


@pytest.fixture
def day(project):
    project.write("train.py", SCRIPT)
    project.write("helper.py", "SCALE = 1")
    project.write("README.md", "Notes")
    project.write("plot.py", "# never imported")
    project.manifest(COMMAND, retries=0)
    return project


def column(project, name="loss"):
    return list(campaign.load(project.state)[name])


def test_new_runs_do_not_join_results_of_other_code_unasked(day):
    day.local()
    day.write("helper.py", "SCALE = 2")
    assert "Older than the code: 2 results (helper.py changed)" in day("status")
    assert "2 already succeeded" in day.local()
    for options in ([], ["--dry-run"]):
        said = day.local("--set", "seeds=1..3", *options, code=2)
        assert "Changed since: helper.py\n" in said and "--keep" in said and "campaign redo study" in said
    assert column(day) == [1, 1]
    day.local("--set", "seeds=1..3", "--redo")
    assert column(day) == [2, 2, 2] and column(day, "resumed") == [0, 0, 0]
    assert "Older" not in day("status")


def test_keep_lets_results_stand_until_the_next_change(day):
    day.local()
    day.write("helper.py", "SCALE = 2")
    day.local("--keep")
    assert "Older" not in day("status")
    day.local("--set", "seeds=1..3")
    assert column(day) == [1, 1, 2]
    assert re.search(r"2 results.*\n.* 1 result.*\n  changed: helper.py\n", day("diff"))
    day.write("helper.py", "SCALE = 3")
    assert "than 3 finished runs had" in day.local("--set", "seeds=1..4", code=2)


def test_a_file_that_no_run_read_is_no_change_of_code(day):
    day.local()
    for name in ("README.md", "plot.py", "new.py"):
        day.write(name, "# edited")
    day.manifest(COMMAND, "1..3")
    assert "Older" not in day.local()
    assert len({run.attempts[0].code for run in campaign.read(day.state).runs}) == 1


def test_queued_runs_are_not_joined_by_other_code_either(user):
    user.cluster.pause()
    user.write("README.md", "Notes")
    user.manifest()
    user.submit()
    user.write("README.md", "More notes")
    user.manifest(seeds="1..3")
    user.submit()
    user.tasks("# edited")
    assert "than 3 unfinished runs had.\nChanged since: tasks.py" in user.submit(
        "--set", "seeds=1..4", code=2
    )


def test_retry_goes_on_from_the_checkpoint_with_the_fix(day):
    day.write("helper.py", "SCALE = 0")
    day.local(code=1)
    day.write("helper.py", "SCALE = 4")
    day("retry")
    assert column(day) == [4, 4] and column(day, "resumed") == [2, 2]
    results = campaign.read(day.state)
    assert results.changed_files(*(each.code for each in results.runs[0].attempts)) == ["helper.py"]


def test_redo_starts_from_scratch_and_keeps_the_old_results_aside(day):
    day.local()
    day.write("helper.py", "SCALE = 2")
    day("redo", "--only", "seed=2", "--local")
    assert column(day) == [1, 2] and column(day, "resumed") == [0, 0] and column(day, "attempts") == [1, 1]
    old = day.state / "runs" / f"{day.runs()[1]['id']}.1"
    assert [(old / name).read_text() for name in ("checkpoint", "work/checkpoint")] == ["1", "1"]
    assert '"loss": 1.0' in (old / "metrics.json").read_text()


def test_redo_stops_a_running_run_and_does_not_resume_it(user):
    user.manifest("gated", "1")
    user.submit()
    [(_, pid, _)] = user.started(1)
    user.tasks("def gated(run):\n    return {'loss': 5, 'resumed': (run.dir / 'checkpoint').exists()}")
    user("redo", "--wait")
    assert not alive(pid) and user.results().current()[0].metrics == {"loss": 5, "resumed": 0}


def test_a_trial_withdraws_no_queued_sweep(user):
    user.cluster.pause()
    user.manifest(seeds="1..4", params={"x": 0})
    user.submit()
    queued = user.cluster.jobs()
    assert "--set name=study-trial" in user.local("--set", "params.x=1", code=2)
    assert user.cluster.jobs() == queued and user.states() == {"pending": 4}
    assert "4 that were waiting will not start" in user.local("--set", "params.x=1", "--replace")
    until(lambda: not user.cluster.jobs())


def test_was_keeps_results_across_renames_and_edits_of_the_command(day):
    day.local()
    ids = column(day, "id")
    steps = [
        ("b", COMMAND, "main"),
        ("b", COMMAND, None),
        ("b", ["python", "-u", *COMMAND[1:]], "b"),
        ("c", ["python", "-B", *COMMAND[1:]], "b"),
        ("main", COMMAND, None),
    ]
    for name, command, was in steps:
        day.manifest(groups={name: {"command": command, "was": was}})
        assert "(2 already succeeded)" in day.local()
        assert (column(day, "id"), column(day, "group")) == (ids, [name] * 2)
    day.manifest(groups={"main": {"command": [*COMMAND, "other"]}})
    assert "(2 new)" in day.local()


def test_defaults_keeps_results_from_before_a_parameter(day):
    day.local()
    ids = column(day, "id")
    group = {"grid": {"wd": [0.0, 0.1]}, "defaults": {"wd": 0}}
    day.manifest([*COMMAND, "{wd}"], group=group)
    assert "2 new, 2 already succeeded" in day.local()
    assert column(day, "id")[::2] == ids and column(day, "wd") == [0, 0.1] * 2
    day.manifest([*COMMAND, "{wd}"], group={"grid": {"wd": [0.0, 0.1]}})
    assert "(4 already succeeded)" in day.local()
    assert "Identical" in day("rerun", ids[0])


DECLARED = """
    from typing import ClassVar
    from pydantic import BaseModel
    from campaign import Params, Task

    class Inner(BaseModel):
        a: int = 1
        {inner}

    class Mine(Params):
        x: int = 0
        inner: Inner = Inner()
        {more}

    def work(run):
        return {{"loss": len(Mine(**run.params).model_dump()), "mode": run.params.get("mode") == "new"}}

    task = Task("declared:work", Mine)
"""


def test_a_declared_task_may_gain_parameters(project):
    project.write("declared.py", DECLARED.format(inner="", more=""))
    project.manifest(group={"task": "declared:task"}, params={"x": 3})
    project.local()
    ids = column(project, "id")
    project.write("declared.py", DECLARED.format(inner="b: int = 2", more="wd: float = 0"))
    assert "(2 already succeeded)" in project.local()
    assert column(project, "wd") == [0, 0] and "Identical" in project("rerun", "seed=1")
    for change in ("params.wd=0.1", "params.inner.b=3"):
        assert "(2 new)" in project.local("--set", change, "--dry-run")

    more = "wd: float = 0; mode: str = 'new'; defaults_before: ClassVar = {'mode': 'old'}"
    project.write("declared.py", DECLARED.format(inner="b: int = 2", more=more))
    assert "(2 new)" in project.local("--dry-run")
    project("redo", "--only", "seed=1")
    assert "(2 already succeeded)" in project.local("--set", "params.mode=old")
    assert column(project, "id") == ids and not project.results().current()[0].metrics["mode"]


@pytest.mark.parametrize("how", [shutil.move, lambda old, new: shutil.copytree(old, new, symlinks=True)])
def test_a_moved_project_can_rerun_and_retry(project, how):
    top = project.path
    project.path, project.state = top / "old", top / "old/runs/study"
    project.write("data/n", "5")
    source = """
        from pathlib import Path
        def train(run):
            resumed = Path("checkpoint").exists()
            Path("checkpoint").write_text("")
            return {"loss": int(Path(run.params["data"], "n").read_text()) / (run.seed - %d), "resumed": resumed}
    """
    project.write("mine.py", source % 2)
    project.manifest(group={"task": "mine:train", "inputs": ["data"]}, params={"data": "data"}, retries=0)
    project.local(code=1)
    (top / "deeper").mkdir()
    how(top / "old", top / "deeper/new")
    project.path, project.state = top / "deeper/new", top / "deeper/new/runs/study"
    assert "Older" not in project("status") and "Identical" in project("rerun", "seed=1")
    project.write("mine.py", source % 0)
    project("retry")
    assert column(project) == [-5, 2.5] and column(project, "resumed") == [0, 1]


def test_a_metric_that_no_run_reports_is_no_success(day):
    day.manifest(COMMAND, group={"metric": "los"})
    assert "No run of main reports 'los'. Did you mean 'loss'?" in day.local(code=1)
    day.manifest(COMMAND)
    assert "(2 already succeeded)" in day.local()


def test_only_state_means_the_stored_state(day):
    day.local()
    assert "1 run (1 new)" in day.local("--set", "seeds=1..3", "--only", "state=pending")
    assert "3 runs (3 already succeeded)" in day.local("--set", "seeds=1..4", "--only", "state=succeeded")


TRIAL = """
    from campaign import NodeFault, Params, Task
    class Mine(Params):
        how: str
    def trial(run):
        note(run, "trial")
        if run.params["how"] == "crashes":
            os.kill(os.getpid(), signal.SIGSEGV)
        return {"seeds": run.most_seeds, "summary": f"{run.function} together"}
    def work(run):
        note(run)
        return {"loss": run.way["seeds"] if run.way else 0}
    task = Task("tasks:work", Mine, trial="tasks:trial")
"""


def test_a_trial_chooses_how_many_seeds_share_a_process_and_costs_no_attempt(project):
    project.tasks(TRIAL)
    project.manifest("task", "1..6", {"grid": {"how": ["works", "too", "crashes"]}})
    assert "Training: tasks:work together" in project.local("--workers", 1)
    assert project.outcomes() == [("succeeded", 1, None)] * 18 and column(project) == [6, 6, 0] * 6
    assert len(project.executions("trial")) == 3
    # Every cell has some seeds before any has all.
    assert [seed for *_, seed in project.executions()[:5]] == [1, 2, 1, 2, 1]
    assert len({pid for _, pid, _ in project.executions()}) == 2 + 2 + 6

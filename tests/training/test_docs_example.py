import re
from pathlib import Path

from campaign import Run
from campaign_jobs.training.trainer import finish

PAGE = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
EXAMPLE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[-1]
DECLARED = """
from campaign import Task
from campaign_jobs.training.params import TRIAL, TrainingParams

task = {}
""".format(re.search(r"`(Task\(.*?\))`", PAGE)[1])


def trained(params, seed, folder):
    names = {}
    exec(EXAMPLE, names)
    return finish(names["train"](Run(params, seed, folder)))


def test_the_task_in_the_manual_learns(tmp_path):
    assert trained({"lr": 0.03, "max_epochs": 20, "device": "cpu"}, 1, tmp_path)["test_mae"] < 0.1


def test_a_worker_takes_it_through_the_trial_to_the_eager_results(project, tmp_path):
    params = {"max_epochs": 2, "device": "cpu"}
    project.write("train.py", EXAMPLE)
    project.write("tasks.py", DECLARED)
    project.manifest("task", seeds="1..3", group={"metric": "test_mae"}, params=params)
    project.local("--workers", "1")
    runs = project.results().current()
    assert len(runs) == 3
    for run in runs:
        [attempt] = run.attempts
        assert attempt.way["seeds"] == 3
        assert attempt.metrics == trained(params, run.seed, tmp_path / f"alone-{run.seed}")
    assert "3 seeds a process" in project("status")

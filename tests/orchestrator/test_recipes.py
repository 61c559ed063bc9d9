"""The recipes in the manual, with the real libraries. Their scripts know nothing of campaign."""

import shutil

import pytest
from driving import ROOT

import campaign

RECIPES = sorted(path.name for path in (ROOT / "docs/recipes").iterdir())
# Python loads this into each process of a run. It counts the optimiser's steps, and kills the first attempt
# of the second run in the third of its four epochs.
SABOTEUR = """
    import os, signal, sys
    if "CAMPAIGN_PARAMS" in os.environ and os.environ.get("LOCAL_RANK", "0") == "0" and "train.py" in sys.orig_argv:
        from torch.optim.optimizer import register_optimizer_step_pre_hook
        steps = []
        def count(*_):
            steps.append(1)
            if os.environ["KILLED"] == os.environ["CAMPAIGN_ATTEMPT"] and len(steps) == 10:
                os.kill(os.getpid(), signal.SIGKILL)
            with open(os.environ["EXECUTIONS"], "a") as log:
                log.write(os.environ["KILLED"])
        register_optimizer_step_pre_hook(count)
"""


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_manual_shows_each_manifest_as_it_is(recipe):
    assert (ROOT / "docs/recipes" / recipe / "sweep.yaml").read_text() in (
        ROOT / "docs/recipes.md"
    ).read_text()
    assert "campaign" not in (ROOT / "docs/recipes" / recipe / "train.py").read_text().lower()


@pytest.mark.long
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_killed_run_resumes_and_ends_like_one_that_was_left_alone(project, recipe):
    shutil.copytree(ROOT / "docs/recipes" / recipe, project.path, dirs_exist_ok=True)
    project.env |= {
        "PYTHONPATH": str(project.write("hook/sitecustomize.py", SABOTEUR).parent),
        "HF_HUB_OFFLINE": "1",
    }
    curves = []
    for name, killed in [("whole", 0), ("killed", 1)]:
        axis = {"hydra": "optimiser.lr", "trainer": "learning_rate"}.get(recipe, "lr")
        options = ["--set", f"name={name}", "--only", "seed=1", "--only", f"{axis}=0.1"]
        project("submit", "sweep.yaml", "--local", *options, env={"KILLED": str(killed)})
        results = campaign.read(project.path / "runs" / name)
        [run], metric = results.runs, results.groups["main"].metric
        curves.append([row[metric] for row in results.history(run) if metric in row])
        assert len(run.attempts) == 1 + killed and run.metrics[metric] == curves[-1][-1]
    assert len(curves[0]) == 4 and curves[1] == pytest.approx(curves[0], rel=1e-6)
    # Only the one step since the last checkpoint is taken twice.
    assert (project.path / "executions").read_text() == "0" * 16 + "1" * 17

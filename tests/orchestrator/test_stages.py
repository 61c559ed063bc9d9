"""Stages, searches and winners, from one manifest."""

import json
import math
import os

import pytest
from driving import SITE, until
from hypothesis import given
from hypothesis import strategies as st

import campaign
from campaign import InputError
from campaign.manifest.request import Prepared
from campaign.state.records import Request, State

TASKS = """
    def prepare(run):
        note(run)
        if os.path.exists(os.environ["EXECUTIONS"] + "-broken"):
            raise RuntimeError("no network")
        (run.dir / "data").write_text(os.environ.get("OFFSET", "0"))
        return {"rows": 1}

    def train(run):
        note(run)
        x = run.params["x"]
        loss = (x - 0.3) ** 2 + float((run.needs["prepare"] / "data").read_text())
        for epoch in range(run.params.get("epochs", 0)):
            run.log(epoch=epoch, val_loss=loss + 1 / (epoch + 1))
            time.sleep(0.03)
            if run.stopping:
                return {}
        (run.dir / "model").write_text(str(x))
        return {"val_loss": loss, "checkpoint": run.dir / "model"}

    def evaluate(run):
        note(run)
        return {"loss": float((run.needs["final"] / "model").read_text()), "of": run.needs["final"].name + "!"}
"""


def paper(project, trials=12, seeds="1..3", tune=None, **top):
    project.tasks(TASKS)
    search = {"trials": trials, "space": {"x": {"uniform": [0, 1]}, "shape": [[1, 2], "wide"]}}
    groups = {
        "evaluate": {"needs": "final", "task": "tasks:evaluate", "metric": "loss"},
        "prepare": {"task": "tasks:prepare", "seeds": 0, "resources": {"gpus": 0}},
        "tune": {
            "needs": "prepare",
            "task": "tasks:train",
            "seeds": 0,
            "search": search,
            "select": "val_loss",
        },
        "final": {"needs": "prepare", "best_of": "tune", "task": "tasks:train", "metric": "val_loss"},
    }
    groups["tune"] |= tune or {}
    project.manifest(seeds=seeds, groups=groups, retries=0, **top)


def runs_of(project, group):
    return [run for run in project.results().current() if run.group == group]


def check_paper(project, trials, seeds):
    prepare, tune, final, evaluate = (
        runs_of(project, each) for each in ("prepare", "tune", "final", "evaluate")
    )
    assert (len(tune), len(final)) == (trials, seeds) and len({run.params["x"] for run in tune}) == trials
    best = min((run for run in tune if not run.pruned), key=lambda run: run.metrics["val_loss"])
    assert [run.params for run in final] == [best.params] * seeds
    assert [run.metrics["loss"] for run in evaluate] == [best.params["x"]] * seeds
    assert [run.texts["of"] for run in evaluate] == [f"{run.id}!" for run in final]
    assert min(run.attempts[-1].started for run in tune) >= prepare[0].attempts[-1].ended
    return best


def test_one_submit_runs_a_whole_paper_under_a_cap_of_five(user):
    user.cluster.cap(5)
    user.write("tell.sh", '#!/bin/sh\ncat >> "$1"\n').chmod(0o755)
    paper(user, trials=60, seeds="1..10", notify=["./tell.sh", "told"])
    assert user.submit().count("Sent 1 worker") == 1  # no card waits for the data
    user.cluster.drain()
    user.each_ran_once(1 + 60 + 10 + 10)
    best = check_paper(user, 60, 10)
    assert abs(best.params["x"] - 0.3) < 0.02
    ends = [run.attempts[0].ended for run in runs_of(user, "tune")]
    assert min(run.attempts[0].started for run in runs_of(user, "final")) >= max(ends)
    assert (user.path / "told").read_text().count("study has ended: 81 of 81 succeeded") == 1
    user("top", "--json")
    first = next(cell for cell in json.loads(user.last.stdout)["cells"] if cell["group"] == "tune")
    assert (first["params"], first["dirs"]) == (best.chosen, [str(user.state / "runs" / best.id)])
    assert f"Best in final: val_loss {best.metrics['val_loss']:.4g}" in user("status")


def test_more_trials_extend_a_search_and_the_final_runs_follow_the_winner(project):
    paper(project, trials=2)
    project.local("--workers", 1)
    first, drawn = check_paper(project, 2, 3), [run.params for run in runs_of(project, "tune")]
    assert "(9 already succeeded)" in project.local() and len(project.executions()) == 9
    paper(project, trials=14)
    project.local("--workers", 1)
    assert check_paper(project, 14, 3).id != first.id
    assert [run.params for run in runs_of(project, "tune")][:2] == drawn
    before = len(project.executions())
    project("redo", "--only", "trial=0")
    assert len(project.executions()) == before + 1  # the winner stands, and so do its runs
    assert project.states() == {"succeeded": 21}


def test_hopeless_trials_are_pruned_and_are_no_failure(project):
    paper(project, seeds="1")
    sets = [
        "groups.tune.search.prune=true",
        "groups.tune.search.warmup=24",
        "groups.tune.params.epochs=45",
        "groups.tune.search.sampler=random",
    ]
    assert "pruned)" in project.local(*(word for each in sets for word in ("--set", each)))
    check_paper(project, 12, 1)
    results = campaign.read(project.state)
    pruned = [run for run in results.runs if run.pruned]
    assert pruned and all(24 < len(results.history(run)) < 45 and run.trial >= 5 for run in pruned)
    assert project.states() == {"succeeded": 15}
    project("collect")


def test_a_failed_need_is_named_and_retry_and_redo_carry_on(project):
    paper(project, trials=2, seeds="1")
    broken = project.write("executions-broken", "")
    said = project.local(code=1)
    [prepare] = runs_of(project, "prepare")
    assert f"cannot start without {prepare.id[:6]} (prepare seed=0): failed" in said
    assert project.states() == {"failed": 1, "cancelled": 4} and prepare.id in project.runs()[1]["detail"]
    broken.unlink()
    project("retry")
    check_paper(project, 2, 1)
    project("redo", "--only", "group=prepare", env={"OFFSET": "10"})
    assert min(run.metrics["val_loss"] for run in runs_of(project, "final")) >= 10
    assert len(project.executions()) == 1 + 5 + 5


def test_a_group_has_its_own_site_and_environment_and_a_stall_is_told(user):
    user.write("cpu.sbatch", "#SBATCH -p l40s\nexport FROM_SITE=1\n")
    user.write("broken.sbatch", SITE + '[ -z "$SLURM_ARRAY_JOB_ID" ] || exit 1\n')
    first = ["sh", "-c", 'echo "$FROM_SITE $A $B" > $CAMPAIGN_RUN_DIR/out']
    groups = {
        "a": {"command": first, "site": "cpu.sbatch", "env": {"B": "{seed} x"}},
        "b": {"command": ["cp", "{a.dir}/out", "{run_dir}"], "needs": "a"},
        "c": {"command": ["true"], "needs": "b", "site": "broken.sbatch"},
    }
    user.manifest(seeds="7", groups=groups, env={"A": "0.10"}, notify=["tee", "-a", "told"])
    user.submit()
    user.cluster.drain()
    assert [path.read_text() for path in user.state.glob("runs/*/out")] == ["1 0.10 7 x\n"] * 2
    assert [run.attempts[0].gpus for run in user.results().current()[:2]] == [0, 1]
    assert until(lambda: (user.path / "told").read_text()).count("study has stalled: 2 of 3") == 1


def test_the_winner_is_the_best_mean_over_folds_with_no_failed_run(project):
    project.tasks("""
        SCORES = {"lucky": [0, 9], "steady": [2, 2], "dies": [1, None], "nan": [1, float("nan")]}
        def fit(run):
            return {"loss": 1.0 * SCORES[run.params["model"]][run.params.get("fold", 1)] * run.params["city"]}
    """)
    grid = {"city": [1, -1], "model": ["lucky", "steady", "dies", "nan"], "fold": "0..1"}
    groups = {
        "tune": {
            "task": "tasks:fit",
            "grid": grid,
            "average_over": "fold",
            "select": "loss",
            "params": {"epochs": 1},
        },
        "final": {"task": "tasks:fit", "best_of": "tune", "grid": {"city": [1, -1]}, "params": {"epochs": 9}},
    }
    project.manifest(seeds="1", groups=groups, retries=0)
    project.local(code=1)
    assert [run.params for run in runs_of(project, "final")] == [
        {"city": 1, "model": "steady", "epochs": 9},
        {"city": -1, "model": "lucky", "epochs": 9},
    ]


def test_top_ranks_each_condition_apart(project):
    project.tasks("def fit(run):\n    return {'loss': run.params['unit'] * run.params['x']}")
    project.manifest("fit", "1", {"grid": {"x": [2, 1], "unit": [1, 10]}, "compare": "x"})
    assert "for each of 2 conditions" in project.local()
    project("top", "--json")
    cells = json.loads(project.last.stdout)["cells"]
    assert [(cell["rank"], cell["score"]) for cell in cells] == [(1, 1), (2, 2), (1, 10), (2, 20)]
    assert "main, unit=10, by loss (lower is better)" in project("top")
    project.write("declared.py", """
        from campaign import Params, Task
        class Settings(Params):
            x: int
            unit: int
        task = Task("tasks:fit", Settings, conditions=("unit",))
    """)  # fmt: skip
    project.manifest(seeds="1", group={"task": "declared:task", "grid": {"x": [2], "unit": [1, 10]}})
    assert "for each of 2 conditions" in project.local()


def test_a_declared_task_gets_the_defaults_that_suit_what_was_drawn(project):
    project.tasks("""
        from typing import Literal
        from pydantic import model_validator
        from campaign import Params, Task
        class Mine(Params):
            model: Literal["a", "bb"]
            width: int | None = None
            @model_validator(mode="after")
            def fill(self):
                self.width = self.width or len(self.model)
                return self
        def work(run):
            return {"loss": -run.params["width"]}
        task = Task("tasks:work", Mine, "loss")
    """)
    search = {"trials": 6, "sampler": "random", "space": {"model": ["a", "bb"]}}
    groups = {
        "tune": {"task": "tasks:task", "search": search},
        "final": {"task": "tasks:task", "best_of": "tune"},
    }
    project.manifest(seeds="1", groups=groups)
    assert "'c' is not a choice" in project.local("--set", "groups.tune.search.space.model=[a,c]", code=2)
    project.local()
    assert [(run.params, run.metrics) for run in runs_of(project, "final")] == [
        ({"model": "bb"}, {"loss": -2})
    ]


def plan(folder, groups, seeds="0"):
    source = json.dumps({"name": "a", "seeds": seeds, "groups": groups})
    return Prepared(Request("absent.yaml", str(folder), source=source)).plan


TRUE = {"command": ["true"]}
SEARCH = {**TRUE, "select": "loss"}


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        (
            {"a": {**TRUE, "needs": "b"}, "b": {**SEARCH, "best_of": "c"}, "c": {**SEARCH, "needs": "a"}},
            "circle",
        ),
        ({"a": {**TRUE, "needs": "a"}}, "circle: a needs a"),
        ({"a": {**TRUE, "needs": "prepair"}, "prepare": TRUE}, "Did you mean 'prepare'"),
        ({"a": TRUE, "b": {**TRUE, "best_of": "a"}}, "what makes a winner"),
        (
            {"a": {**TRUE, "grid": {"x": [1, 2]}}, "b": {"command": ["ls", "{a.dir}"], "needs": "a"}},
            "any of 2 runs",
        ),
        (
            {"a": {**TRUE, "grid": {"x": [1]}}, "b": {**TRUE, "grid": {"x": [2]}, "needs": "a"}},
            "no run with x=2",
        ),
        (
            {"a": {**TRUE, "seeds": "1..2"}, "b": {**TRUE, "seeds": "1..3", "needs": "a"}},
            "no run with seed=3",
        ),
        ({"a": TRUE, "b": {"command": ["ls", "{a.dir}"]}}, "not a parameter"),
        ({"a": {"command": ["ls", "--{args}"]}}, "must stand alone"),
        ({"a": {"command": ["sh", "-c", "{args}"]}}, "as code"),
        ({"a": {**TRUE, "search": {"trials": 1, "space": {"x": [1]}}}}, "with `select`"),
        ({"a": {**SEARCH, "search": {"trials": 1, "space": {"x": {"log": [0, 1]}}}}}, "above 0"),
        ({"a": {**SEARCH, "search": {"trials": 1, "space": {"x": {"uniform": [1]}}}}}, "two numbers"),
        ({"a": {**SEARCH, "params": {"x": 1}, "search": {"trials": 1, "space": {"x": [1]}}}}, "also sets"),
        ({"a": {**TRUE, "grid": {"x": [1]}, "exclude": [{"x": 2}]}}, "not a value of x"),
        ({"a": {**TRUE, "grid": {"x": [1]}, "exclude": [{"x": 1}]}}, "no cell"),
        ({"a": {**TRUE, "grid": {"x": "0..999999999"}}}, "limit"),
        ({"a": {**TRUE, "grid": {"x": [1]}, "cases": [{"x": 2}]}}, "also a grid axis"),
        ({"a": {**TRUE, "average_over": "fold"}}, "not an axis"),
        ({"a": {**TRUE, "metrics": {"pattern": "loss=(.*)"}}}, "must name"),
        ({"a": {**TRUE, "metrics": "/shared/results.json"}}, "own folders"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_queued(tmp_path, groups, words):
    with pytest.raises(InputError, match=words):
        plan(tmp_path, groups)


def test_cases_are_crossed_with_the_grid_less_what_is_excluded(project):
    project.write("study.yaml", """
        name: study
        groups:
          main:
            command: [echo]
            cases: [{model: small, lr: 0.1}, {model: large, lr: 0.01}]
            grid: {fold: 0..1, wd: [0, 5..6]}
            exclude: [{model: large, wd: [0, 6]}, {fold: 1}]
    """)  # fmt: skip
    project.submit("--dry-run", "--json")
    assert [tuple(run["params"].values()) for run in json.loads(project.last.stdout)["runs"]] == [
        *(("small", 0.1, 0, wd) for wd in (0, 5, 6)),
        ("large", 0.01, 0, 5),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "model,lr,big\nsmall,0.001,false\nlarge,,true\n",
        "\ufeffmodel;lr;big;\r\nsmall;0,001;FALSE;\r\n;;;\r\nlarge;;TRUE;\r\n",
        'sep=,\n"model", lr ,big\n\n"small",1.00E-03,False\nlarge , ,True',
        "model\tlr\tbig\nsmall\t1e-3\tfalse\nlarge\t\ttrue\n",
    ],
)
def test_cases_come_from_a_csv_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    assert [run.params for run in plan(tmp_path, {"a": {**TRUE, "cases": "cases.csv"}}).runs] == [
        {"model": "small", "lr": 0.001, "big": False},
        {"model": "large", "big": True},
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b'a,b\n1,"1,000"', "line 2: 1,000 is ambiguous"),
        (b"a;b\n1;1.000", "line 2: 1.000 is ambiguous"),
        (b"My runs\na,b\n1,2", "line 1: 'My runs' cannot be a parameter"),
        (b"a,b\n1,0,5", "line 2: '5' stands in a column with no heading"),
        (b"a,b\nx,#DIV/0!\ny,1", "line 2: b is a number in other rows"),
        (b"a\ncaf\xe9", "not UTF-8"),
    ],
)
def test_an_ambiguous_csv_is_refused(tmp_path, text, words):
    (tmp_path / "cases.csv").write_bytes(text)
    with pytest.raises(InputError, match=words):
        plan(tmp_path, {"a": {**TRUE, "cases": "cases.csv"}})


@given(st.data())
def test_no_run_is_ready_before_all_that_it_needs_has_succeeded(tmp_path_factory, data):
    from campaign.scheduling import planning
    from campaign.state.campaign import Campaign
    from campaign.state.orders import Order
    from campaign.state.records import Attempt, Outcome, Recipe

    groups = {}
    for name in "abcd":
        needs = data.draw(st.lists(st.sampled_from(list(groups)), unique=True)) if groups else []
        groups[name] = {**TRUE, "needs": needs}
    planned = plan(tmp_path_factory.getbasetemp(), groups, "1..2")
    recipe = Recipe("", None, ["true"], "/", "code", "p", 0, 0, None, "TERM", [], None)
    state = Campaign("a")
    wish = planning.Wish(planned, {run.id for run in planned.runs}, lambda run: recipe)
    state.apply_order(planning.submit(state, wish, set()).order, 1)
    redos = 2
    while ready := [run for run in state.current() if run.state is State.PENDING and not run.held]:
        run = data.draw(st.sampled_from(ready))
        outcome = data.draw(st.sampled_from([Outcome.SUCCEEDED, Outcome.SUCCEEDED, Outcome.FAILED]))
        state.apply_event(Attempt(run.id, len(run.attempts) + 1, "w", outcome=outcome, round=run.round))
        if redos and data.draw(st.booleans()):
            redos -= 1
            state.apply_order(Order(redo=[data.draw(st.sampled_from(list(state.runs)))]), 2)
        for each in state.current():
            needs = [state.runs[id] for ids in each.needs.values() for id in ids]
            assert all(need.seed == each.seed for need in needs)
            if each.state in (State.SUCCEEDED, State.FAILED) or (
                each.state is State.PENDING and not each.held
            ):
                assert all(need.state is State.SUCCEEDED for need in needs)
    assert not state.has_work()


def test_python_submits_a_dict_and_loads_the_results(project, monkeypatch):
    monkeypatch.chdir(project.path)
    monkeypatch.setattr(os, "environ", project.env)
    project.tasks("def fit(run):\n    return {'loss': run.params['x'], 'saved': run.dir / 'model.pt'}")
    manifest = {"name": "study", "groups": {"main": {"task": "tasks:fit", "grid": {"x": range(2)}}}}
    submitted = campaign.submit(manifest, local=True)
    table = campaign.load(submitted)
    assert submitted.succeeded and list(table["loss"]) == [0, 1]
    assert list(table["saved"]) == [f"{folder}/model.pt" for folder in table["dir"]]
    assert all(0 < seconds < math.inf for seconds in table["seconds"]) and table["code"].nunique() == 1
    project("redo")
    with pytest.raises(InputError, match="gird"):
        campaign.submit({"name": "study", "groups": {"main": {"task": "tasks:fit", "gird": {}}}}, local=True)

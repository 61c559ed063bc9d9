import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from campaign import InputError, fingerprint
from campaign.manifest import marks
from campaign.manifest.request import Prepared
from campaign.state import selection
from campaign.state.records import Request

HEAD = "name: study\nseeds: 1..2\ngroups:\n  main:\n"
TASK = HEAD + "    task: tasks:quick\n"
DECLARED = """
    from typing import Literal
    from campaign import DataPath, Params, Task

    class Mine(Params):
        lr: float = 0.1
        model: Literal["small", "large"] = "small"
        data: DataPath | None = None

    train = Task("tasks:quick", Mine, metric="loss")
"""


@pytest.fixture
def prepare(project):
    project.write("declared.py", DECLARED)

    def read(text, *sets):
        (project.path / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Prepared(Request("study.yaml", str(project.path), list(sets)))

    yield read
    sys.modules.pop("declared", None)


def ids(prepared):
    return [run.id for run in prepared.plan.runs]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TASK + "    gird: {x: [1]}\n", ["line 6", "groups.main.gird", "Did you mean 'grid'"]),
        (TASK + "    resources: {gpu: 1}\n", ["line 6", "resources.gpu", "'gpus'"]),
        (TASK + "    params:\n      x: 1\n      x: 2\n", ["line 8", "repeated", "line 7"]),
        (TASK + "    params: {station: 010}\n", ["line 6", '10 or "010"']),
        (TASK + "    grid: {python: [3.9, 3.10]}\n", ["line 6", '3.1 or "3.10"']),
        (TASK + "    params:\n      lr: 0,001\n", ["line 7", "decimal point"]),
        (TASK + "    params: {lr:0.1}\n", ["line 6", "space after"]),
        (TASK + "    params: {lr: 0.1\xa0}\n", ["line 6", "no-break space"]),
        (TASK.replace("name: ", "name:\xa0"), ["Line 1 holds a no-break space"]),
        (TASK + "    grid: {x: []}\n", ["line 6", "grid.x"]),
        (TASK + "    grid: {x: 3}\n", ["line 6", "grid.x", "list"]),
        (TASK + "    grid: {seed: [1]}\n", ["line 6", "under `seeds`"]),
        (TASK + "    grid: {x: [1]}\n    params: {x: 2}\n", ["line 7", "also a grid axis"]),
        (TASK + "    grid: {model: [a]}\n    compare: modle\n", ["line 7", "'model'"]),
        (
            TASK + "    grid: {m: [agcrn]}\n    overrides:\n    - {when: {m: agrcn}, set: {x: 1}}\n",
            ["line 8", "'agcrn'"],
        ),
        (TASK + "    goal: maximum\n", ["line 6", "'max'"]),
        (TASK + "    seeds: 5..1\n", ["line 6", "rising range"]),
        (TASK + "    resources: {time: 2 hours}\n", ["line 6", "HH:MM:SS"]),
        (TASK + "    resources: {memory: lots}\n", ["line 6", "16G"]),
        (TASK + "    retries: yes\n", ["line 6", "integer"]),
        (TASK + "    params: {x: !!python/object/apply:os.system [ls]}\n", ["line 6", "not supported"]),
        (TASK + "\tmetric: loss\n", ["line 6", "tabs"]),
        (TASK + "    command: [ls]\n", ["line 4", "either `task` or `command`"]),
        (TASK + "    params: {data: nowhere}\n    inputs: [data]\n", ["line 6", "nowhere does not exist"]),
        (TASK + "site: ~nobody-here/x\n", ["line 6", "neither a file"]),
        (TASK + "site: uct-l40\n", ["line 6", "'uct-l40s'"]),
        (TASK.replace("study", "../up"), ["line 1", "cannot be a name"]),
        (HEAD + "    task: tasks:quik\n", ["line 5", "'quick'"]),
        (HEAD + "    task: taks:quick\n", ["line 5", "'tasks'"]),
        (HEAD + "    task: tasks.py:quick\n", ["line 5", "tasks:quick"]),
        (HEAD + "    task: stations.regresion\n", ["line 5", "'stations.regression'"]),
        (HEAD + "    task: declared:train\n    params: {rl: 1, lrr: 1}\n", ["line 6", "unknown key"]),
        (HEAD + "    task: declared:train\nparams:\n  modle: small\n", ["line 7", "params.modle", "'model'"]),
        (
            HEAD + "    task: declared:train\n    grid:\n      model:\n      - small\n      - lrage\n",
            ["line 9", "'large'"],
        ),
        (HEAD + "    task: declared:train\n    params: {data: nowhere}\n", ["line 6", "does not exist"]),
        (HEAD + "    command: python tasks.py\n", ["line 5", "list of words"]),
        (HEAD + "    command: [python, task.py]\n", ["line 5", "'tasks.py'"]),
        (HEAD + "    command: [echo, {seed}]\n", ["line 5", "put quotes"]),
        (HEAD + "    command: [echo, '{widht}']\n    grid: {width: [1]}\n", ["line 5", "'width'"]),
        (HEAD + "    command: [sh, -c, 'echo {x}']\n    grid: {x: ['a; b']}\n", ["line 5", "as code"]),
        (HEAD + "    command: [env, A=1, sh, -c, 'echo {x}']\n    grid: {x: ['a; b']}\n", ["as code"]),
        (
            HEAD + "    command: [srun, bash, -eo, pipefail, -c, --, '{x}']\n    grid: {x: ['$(a)']}\n",
            ["as code"],
        ),
        (HEAD + "    command: [python3, -uc, 'print({x})']\n    grid: {x: ['1); exit(']}\n", ["as code"]),
        (TASK + "    metric: val_accuracy\n", ["line 6", "`goal: max`"]),
        (TASK + "    metric: loss\n    select: val/f1\n", ["line 7", "`select_goal: max`"]),
        (TASK + "    was: b\n  b: {task: 'tasks:quick'}\n", ["line 6", "still a group"]),
        (TASK + "    overrides: [{when: {}, set: {resources: {gpu: 1}}}]\n", ["line 6", "'gpus'"]),
        ("", ["a manifest is a mapping"]),
        ("name: caf\xe9".encode("latin-1"), ["not UTF-8"]),
    ],
)
def test_a_bad_manifest_gets_one_message_with_its_place(prepare, text, words):
    with pytest.raises(InputError) as error:
        ids(prepare(text))
    assert all(word in str(error.value) for word in ["study.yaml", *words]), error.value
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        TASK + "    seeds: 0..1000000000\n",
        TASK + "    grid:\n" + "".join(f"      x{n}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n" for n in range(9)),
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)) + TASK,
        "a0: &a0 {x: 1}\n"
        + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12))
        + TASK,
        TASK + "    params: &loop {again: *loop}\n",
        TASK + "    params: {x: " + "[" * 5000 + "]" * 5000 + "}\n",
        TASK + "#" * 2_000_000,
    ],
    ids=["seeds", "grid", "aliases", "merges", "cycle", "depth", "bytes"],
)
def test_an_absurd_manifest_is_refused(prepare, text):
    with pytest.raises(InputError, match=r"limit|nested over"):
        ids(prepare(text))


def test_values_mean_what_they_look_like(prepare):
    text = (
        TASK
        + "    params: {a: 1e-3, b: no, c: 12:00:00, d: true, e: '010', f: 0.10, g: 2027-01-02, h: 10_000}\n"
    )
    expected = {
        "a": 0.001,
        "b": "no",
        "c": "12:00:00",
        "d": True,
        "e": "010",
        "f": 0.1,
        "g": "2027-01-02",
        "h": 10_000,
    }
    assert prepare(text).plan.runs[0].params == expected


@pytest.mark.parametrize(
    ("written", "asked"),
    [("12:00:00", "12:00:00"), ("'12:00:00'", "12:00:00"), ("90", "90"), ("1-00:00:00", "1-00:00:00")],
)
def test_a_time_reaches_slurm_as_written(prepare, written, asked):
    prepared = prepare(TASK + f"resources:\n  time: {written}\n")
    prepared.freeze([])
    assert prepared.pool("main", prepared.manifest.resources).options["time"] == asked


@pytest.mark.parametrize(
    "command",
    ["[sh, -c, 'echo \"$1\"', sh, '{x}']", "[python, tasks.py, -c, '{x}']", "[python, -m, tasks, -c, '{x}']"],
)
def test_a_value_that_no_interpreter_reads_may_hold_anything(prepare, command):
    assert ids(prepare(HEAD + f"    command: {command}\n    grid: {{x: ['a; b']}}\n"))


def test_a_run_folder_with_a_space_is_kept_from_a_shell(prepare, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_DIR", "my runs")
    with pytest.raises(InputError, match=r"my runs.*as code"):
        ids(prepare(HEAD + "    command: [sh, -c, 'cd {run_dir}']\n"))


def test_axes_and_seeds_that_a_command_has_no_mark_for_are_noted(prepare):
    text = (
        HEAD
        + """    command: [echo, "{a}", "{d}"]
    grid: {a: [1, 2], b: [1, 2], c: [1, 2], e: [1]}
    params: {d: 0}
    overrides: [{when: {c: 1}, set: {d: 5}}]
"""
    )
    assert prepare(text).plan.groups["main"].unseen == ["b", "seed"]


def test_merges_work_and_own_keys_win(prepare):
    text = "shared: &shared {a: 1, b: 2}\n" + TASK + "    params: {b: 3, <<: *shared}\n"
    assert prepare(text).plan.runs[0].params == {"a": 1, "b": 3}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows_is_the_same(prepare, encoding):
    text = TASK + "    params: {city: Gqeberhá}\n"
    assert ids(prepare(text.replace("\n", "\r\n").encode(encoding))) == ids(prepare(text))


def test_an_id_depends_on_what_is_computed_and_on_nothing_else(prepare):
    def of(lines, *sets):
        return ids(prepare(HEAD + "    task: declared:train\n" + lines, *sets))

    plain = of("")
    assert (
        plain
        == of("    params: {lr: 1e-1}\n")
        == of("    grid: {lr: [0.1, 1e-1]}\n")
        == of("    resources: {gpus: 2}\n")
    )
    assert of("", "params.lr=0.2") == of("    params: {lr: 0.2}\n") != plain


def test_ids_never_change_between_releases(prepare):
    assert ids(prepare(TASK + "    params: {x: 0.5, name: a}\n")) == ["780396fc8bf0", "cacb952bb40b"]


def test_data_counts_by_content_not_by_name(prepare, project):
    def of(name, content):
        return ids(
            prepare(
                HEAD + "    task: declared:train\n",
                f"params.data={project.write(f'{name}/a.csv', content).parent}",
            )
        )

    assert of("here", "1,2") == of("there", "1,2") != of("here", "1,3")


def test_data_behind_a_link_counts_and_a_loop_of_links_ends(project):
    (project.path / "data").mkdir()
    (project.path / "data/train").symlink_to(project.write("real/a.csv", "1").parent)
    (project.path / "real/back").symlink_to(project.path / "data")
    before = fingerprint(project.path / "data")
    project.write("real/a.csv", "2")
    assert fingerprint(project.path / "data") != before


def test_true_is_not_1_to_an_override(prepare):
    text = TASK + "    grid: {x: [1, true]}\n    overrides: [{when: {x: true}, set: {y: 2}}]\n"
    assert ["y" in run.params for run in prepare(text, "seeds=1").plan.runs] == [False, True]


def test_overrides_beat_group_params_which_beat_the_top(prepare):
    text = (
        "params: {a: 1, b: 1, c: 1}\n"
        + TASK
        + "    params: {b: 2, c: 2}\n    grid: {m: [x, y]}\n    overrides: [{when: {m: y}, set: {c: 3}}]\n"
    )
    assert [run.params for run in prepare(text, "seeds=7").plan.runs] == [
        {"a": 1, "b": 2, "c": 2, "m": "x"},
        {"a": 1, "b": 2, "c": 3, "m": "y"},
    ]


def test_a_set_with_no_effect_is_an_error(prepare):
    with pytest.raises(InputError, match=r"--set groups.main.params.x=VALUE"):
        prepare(TASK + "    params: {x: 1}\n", "params.x=2")
    with pytest.raises(InputError, match=r"--set sedes=1.*Did you mean 'seeds'"):
        prepare(TASK, "sedes=1")


def test_a_declaration_may_not_load_torch(project):
    project.write(
        "heavy.py", "import torch\nfrom campaign import Params, Task\ntrain = Task('tasks:quick', Params)\n"
    )
    project.write("study.yaml", HEAD + "    task: heavy:train\n")
    assert "does not import torch" in project.submit("--dry-run", code=2)


def test_a_plain_function_is_checked_without_running_its_module(project):
    project.write("package/heavy.py", "raise SystemExit('imported on the login node')\ndef train(run): ...\n")
    project.write("study.yaml", HEAD + "    task: package.heavy:train\n")
    before = sorted(project.path.rglob("*"))
    assert "#SBATCH --array=0-1" in project.submit("--dry-run")
    assert sorted(project.path.rglob("*")) == before


def test_a_larger_sample_holds_the_smaller(prepare):
    grid = TASK + "    grid:\n" + "".join(f"      x{n}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n" for n in range(30))
    few, more = (set(ids(prepare(grid + f"    sample: {size}\n"))) for size in (5, 9))
    assert (len(few), len(more)) == (10, 18) and few < more
    assert few != set(ids(prepare(grid + "    sample: 5\n    sample_seed: 1\n")))


VALUES = st.lists(
    st.integers(-9, 9) | st.booleans() | st.text("ab {}$'", max_size=3),
    min_size=1,
    max_size=3,
    unique_by=repr,
)


@given(
    st.dictionaries(st.sampled_from("abc"), VALUES),
    st.lists(st.integers(0, 99), min_size=1, max_size=4, unique=True),
)
def test_expansion_gives_each_point_each_seed_once_and_seed_by_seed(tmp_path_factory, grid, seeds):
    def expand(grid, seeds):
        manifest = {"name": "a", "seeds": seeds, "groups": {"g": {"command": ["true"], "grid": grid}}}
        return Prepared(
            Request("absent.yaml", str(tmp_path_factory.getbasetemp()), source=json.dumps(manifest))
        ).plan.runs

    runs, cells = expand(grid, seeds), 1
    for values in grid.values():
        cells *= len(values)
    assert (
        len({run.id for run in runs})
        == len({(repr(run.params), run.seed) for run in runs})
        == cells * len(seeds)
    )
    assert [run.seed for run in runs] == [seed for seed in seeds for _ in range(cells)]
    grown = expand({axis: [*values[::-1], "new"] for axis, values in reversed(grid.items())}, [100, *seeds])
    assert {run.id for run in runs} < {run.id for run in grown}


def test_only_keeps_what_matches_every_term(prepare):
    runs = prepare(TASK + "    grid: {lr: [0.001, 0.1], m: [a, b, c]}\n", "seeds=1..4").plan.runs
    picked = selection.select(runs, ["lr=1e-3", "m=a,c", "seed=2..3", "group=main"])
    assert [(run.params["m"], run.seed) for run in picked] == [("a", 2), ("c", 2), ("a", 3), ("c", 3)]
    with pytest.raises(InputError, match="Did you mean 'seed'"):
        selection.select(runs, ["sed=1"])
    with pytest.raises(InputError, match="No run matches m=z"):
        selection.select(runs, ["m=z"])


@pytest.mark.parametrize(
    ("word", "filled"),
    [
        ("--x={x}", "--x={seed}"),
        ('{"a": {"b": {seed}}}', '{"a": {"b": 7}}'),
        ("{{x}} ${x}", "{x} ${x}"),
        ("{on}", "true"),
    ],
)
def test_a_value_is_never_read_for_marks(word, filled):
    assert marks.fill(word, {"x": "{seed}", "seed": 7, "on": True}) == filled

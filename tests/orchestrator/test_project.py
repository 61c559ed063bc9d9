"""Each run works in its own copy of the project: what is frozen, what is linked, and where output goes."""

import json
import os
import subprocess

import pytest

from campaign import InputError
from campaign.manifest.project import Project
from campaign.manifest.schema import ProjectSpec

REPORT = "import json, os\ndef report(**numbers): json.dump(numbers, open(os.environ['CAMPAIGN_RUN_DIR'] + '/metrics.json', 'w'))\n"


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def commit(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Start")
    return git(folder, "rev-parse", "HEAD")


def fill(folder, names, size=1):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x" * size)


def scan(folder, **spec):
    return Project(folder, ProjectSpec(**spec), folder / "runs")


def script(project, body, seeds="1..2", **group):
    project.write("train.py", REPORT + body)
    project.manifest(["python", "train.py", "{seed}"], seeds, group, retries=0)


def losses(project):
    return [run.metrics["loss"] for run in project.results().current()]


def written(project, name):
    return [(project.state / "runs" / run["id"] / "work" / name).read_text() for run in project.runs()]


def test_without_git_every_small_file_is_code(tmp_path):
    fill(
        tmp_path,
        ["a.py", "conf/b.txt", ".env", ".cache/x", "env/pyvenv.cfg", "raw/.campaignignore", "runs/x"],
    )
    fill(tmp_path, ["model.pt"], 2 << 20)
    layout = scan(tmp_path).layout
    assert layout.code == [".env", "a.py", "conf/b.txt"] and list(layout.large) == ["model.pt"]
    assert [name for name in layout.links if ".." not in name] == [".cache", "env", "raw"]


def test_git_gives_the_root_and_says_what_is_not_code(tmp_path):
    fill(tmp_path, ["sub/a.py", "common/b.cfg", "out/result.json", "out/copy.py", "local.yaml"])
    (tmp_path / ".gitignore").write_text("out/\nlocal.yaml\n")
    head = commit(tmp_path)
    fill(tmp_path, ["sub/untracked.txt"])
    found = scan(tmp_path / "sub")
    assert (found.root, found.git.commit) == (tmp_path, head)
    assert found.layout.code == [".gitignore", "common/b.cfg", "sub/a.py", "sub/untracked.txt"]
    assert sorted(found.layout.copies) == ["local.yaml", "out/copy.py", "out/result.json"]
    assert scan(tmp_path / "out").root == tmp_path / "out"


def test_the_manifest_overrides_the_rule(tmp_path):
    fill(tmp_path, ["sub/a.py", "cache/x", "ckpt/last.pt", "slurm-1.out"])
    fill(tmp_path, ["vocab.json"], 2 << 20)
    spec = {"code": ["../*.json"], "data": ["../cache"], "outputs": ["../ckpt", "../*.out"]}
    layout = scan(tmp_path / "sub", root="..", **spec).layout
    assert layout.code == ["sub/a.py", "vocab.json"] and layout.folders == [".", "ckpt", "sub"]
    assert [name for name in layout.links if ".." not in name] == ["cache"] and not layout.large
    with pytest.raises(InputError, match=r"project\.root must be"):
        scan(tmp_path, root="sub")


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize(
    "name", ["data/{0}.npy", "data/train/{1}/{0}.jpg", "data/{1}/{2}/{0}.jpg", "src/data/{0}.npy"]
)
def test_data_is_neither_copied_nor_linked_file_by_file(tmp_path, name, in_git):
    fill(tmp_path, ["train.py", "data/prepare.py", "src/model.py", "src/config.txt"])
    if in_git:
        commit(tmp_path)
    fill(tmp_path, [name.format(n, n % 30, n % 7) for n in range(3000)])
    layout = scan(tmp_path).layout
    assert {"train.py", "src/model.py", "src/config.txt"} <= set(layout.code)
    inside = [
        *layout.code,
        *layout.copies,
        *layout.large,
        *(each for each in layout.links if ".." not in each),
    ]
    assert not [each for each in inside if each.endswith((".npy", ".jpg"))] and len(inside) < 250


def test_tracked_code_among_data_is_named_as_live(tmp_path):
    fill(tmp_path, ["data/prepare.py"])
    commit(tmp_path)
    fill(tmp_path, [f"data/{n}.npy" for n in range(1100)])
    assert scan(tmp_path).unfrozen == ["data/prepare.py"]


def test_a_large_package_is_code_without_git_too(tmp_path):
    fill(tmp_path, [f"package/part{n % 9}/module{n}.py" for n in range(1200)])
    assert len(scan(tmp_path).layout.code) == 1200


def test_the_output_of_many_earlier_runs_leaves_room_for_a_runs_own(tmp_path):
    days = [f"outputs/2027-01-{n % 20:02}/{n}" for n in range(300)]
    fill(tmp_path, [f"{day}/{name}" for day in days for name in ("train.log", "model.pt")])
    layout = scan(tmp_path).layout
    assert "outputs/2027-01-19" in layout.folders and set(days) <= set(layout.links) and not layout.code


def test_a_folder_that_is_too_full_is_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr("campaign.manifest.project.MOST_ENTRIES", 50)
    fill(tmp_path, ["a.py", *(f"slurm-{n}.out" for n in range(60))])
    with pytest.raises(InputError, match="outputs: "):
        scan(tmp_path)
    assert scan(tmp_path, outputs=["*.out"]).layout.code == ["a.py"]


def test_a_configuration_is_frozen_however_it_is_reached(user):
    user.cluster.pause()
    files = ["configs/c.yaml", "plain.txt", "../common/base.conf", "absolute.json"]
    top, user.path = user.path, user.path / "experiments"
    user.state = user.path / "runs/study"
    for name in files:
        user.write(name, "1  # groups: task")
    user.write("site.sbatch", (top / "site.sbatch").read_text())
    user.write("train.py", REPORT + """
import sys
names = [word.partition("=")[2] for word in sys.argv[1:]] + ["plain.txt", "../common/base.conf"]
report(loss=sum(int(open(name).read().split()[0]) for name in names))
""")  # fmt: skip
    user.manifest(["python", "train.py", "cfg=configs/c.yaml", f"--more={user.path}/absolute.json"])
    head = commit(top)
    assert f"own copy of {top} (git, at commit {head[:10]})" in user.submit("--dry-run")
    user.submit()
    for name in files:
        user.write(name, "100")
    user.cluster.pause(False)
    user.cluster.drain()
    assert losses(user) == [4, 4]
    assert user.results().current()[0].attempts[0].commit == head


def test_what_lies_around_the_project_is_in_view(project):
    top, project.path = project.path, project.path / "a/b"
    project.state = project.path / "runs/study"
    fill(top, ["a/near", "far"], 3)
    script(
        project,
        "report(loss=len(open('../near').read() + open('../../far').read() + open('../b/train.py').read(1)))",
    )
    project.local()
    assert losses(project) == [7, 7]
    assert not [path for path in project.state.rglob("*") if path.is_symlink()]


@pytest.mark.parametrize("in_git", [False, True])
def test_runs_write_apart_and_change_neither_the_project_nor_the_frozen_code(project, in_git):
    project.write("best.yaml", "mine")
    project.write("results/out.txt", "mine")
    project.write(".gitignore", "results\nruns\n")
    (project.path / "latest").symlink_to(project.path / "results")
    script(project, """
import sys, time
names = ["best.yaml", "results/out.txt", "latest/new.txt", os.path.dirname(os.path.realpath(__file__)) + "/beside.txt"]
for name in names:
    open(name, "w").write(sys.argv[1])
time.sleep(0.3)
report(loss=sum(int(open(name).read()) for name in names))
""")  # fmt: skip
    if in_git:
        commit(project.path)
    project.local("--workers", 2)
    assert losses(project) == [4, 8]
    assert written(project, "best.yaml") == written(project, "results/new.txt") == ["1", "2"]
    originals = [
        project.path / "best.yaml",
        project.path / "results/out.txt",
        *project.state.glob("code/*/best.yaml"),
    ]
    assert [path.read_text() for path in originals] == ["mine"] * 3
    assert not list(project.state.glob("work/**/*.py")) and "1 new" in project.local("--set", "seeds=1..3")


def test_a_large_file_that_runs_overwrite_is_flagged_and_then_copied(project):
    fill(project.path, ["model.pt"], 2 << 20)
    script(
        project, "import sys\nopen('model.pt', 'w').write(sys.argv[1] * (2 << 20))\nreport(loss=1)", "1..3"
    )
    project.local("--workers", 1)
    assert [list(run.flags) for run in project.results().current()] == [["shared_file"], [], []]
    assert (project.path / "model.pt").read_text()[0] == "1"


def test_seeds_in_one_process_have_a_folder_each(project):
    project.tasks("""
        def turns(run):
            Path("own").write_text(str(run.seed))
            yield
            return {"loss": int(Path("own").read_text())}
    """)
    project.manifest("turns", "1..3", resources={"per_process": 3})
    project.local("--workers", 1)
    assert losses(project) == [1, 2, 3] and written(project, "own") == ["1", "2", "3"]


def test_a_checkpoint_in_the_working_folder_outlives_a_killed_supervisor(project):
    script(project, """
import signal, time
if not os.path.exists("checkpoint"):
    open("checkpoint", "w").write("7")
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(60)
report(loss=int(open("checkpoint").read()))
""", "1")  # fmt: skip
    project.local()
    assert losses(project) == [7]
    assert os.listdir(project.state / "runs" / project.runs()[0]["id"] / "work") == ["checkpoint"]


def test_a_run_does_not_see_its_workers_job_and_srun_still_does(user):
    site = "#SBATCH -p l40s -n 2\n#SBATCH --export=NONE\n"
    user.write("site.sbatch", site)
    user.write("go.sh", """
        cd $CAMPAIGN_RUN_DIR
        env > outside
        srun sh -c 'echo $SLURM_PROCID "$1" >> $CAMPAIGN_RUN_DIR/steps' sh 'a  $b'
    """)  # fmt: skip
    user.manifest(["bash", "go.sh"], "1", {"metric": None})
    user.submit("--wait")
    [folder] = user.state.glob("runs/*")
    seen = {line.partition("=")[0] for line in (folder / "outside").read_text().splitlines()}
    assert not seen & {"SLURM_JOB_ID", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_ARRAY_JOB_ID"}
    assert sorted((folder / "steps").read_text().splitlines()) == ["0 a  $b", "1 a  $b"]


def test_resources_under_overrides_reach_slurm_and_are_no_parameter(user):
    overrides = [
        {"when": {"x": 2}, "set": {"resources": {"gpus": 2}}},
        {"when": {"x": 0}, "resources": {"gpus": 0, "time": "5"}},
    ]
    user.manifest(seeds="1", group={"grid": {"x": [0, 1, 2]}, "overrides": overrides})
    user.submit("--wait")
    assert [(run.params, run.attempts[0].gpus) for run in user.results().current()] == [
        ({"x": gpus}, gpus) for gpus in (0, 1, 2)
    ]


def test_gpus_0_hides_the_cards_and_uses_every_core(project):
    project.shim("nvidia-smi", "echo '0, Pretend'")
    project.tasks("""
        def sees(run):
            time.sleep(1)
            return {"loss": run.gpus, "cards": len(os.environ["CUDA_VISIBLE_DEVICES"])}
    """)
    project.manifest("sees", "1..2", resources={"gpus": 0})
    project.local()
    assert [run.metrics for run in project.results().current()] == [{"loss": 0, "cards": 0}] * 2
    assert len(project.results().workers) == min(2, len(os.sched_getaffinity(0)))
    project.local("--set", "resources.gpus=1", "--set", "name=other")
    project("status", "other", "--json")
    assert len(json.loads(project.last.stdout)["runs"]) == 2
    assert len(list(project.path.glob("runs/other/journals/local-*"))) == 1

"""Nodes that cache, fall silent or have a bad card, file servers that fail, and controllers that hang."""

import contextlib
import os
import subprocess
import tracemalloc

import pytest
from driving import SITE, SharedProject, alive, until

import campaign
from campaign import files
from campaign.run import Run
from campaign.state import scores, verdict
from campaign.state.folder import Folder
from campaign.state.inputs import Inputs, Survey
from campaign.state.records import Attempt

ON_NODE1 = SITE + "#SBATCH --nodelist=node1\n"
CARD_FULL = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 MiB"


def test_runs_are_found_though_their_node_remembers_that_there_was_no_such_order(lagging):
    lagging.write("site.sbatch", ON_NODE1)
    lagging.manifest("gated", "1")
    lagging.submit()
    lagging.started(1)
    lagging.submit("--workers", 1, "--set", "seeds=1..3")  # as its last run is finishing
    lagging.signal()
    lagging.cluster.drain()
    lagging.each_ran_once(3)
    lagging.submit("--set", "seeds=1..5")  # and just after its end
    lagging.cluster.drain()
    lagging.each_ran_once(5)


def test_a_run_sees_what_another_node_has_just_written_for_it(lagging):
    lagging.tasks("""
        def prepare(run):
            gated(run)
            (run.dir / "data").write_text("7")
            return {}
        def train(run):
            return {"loss": int((run.needs["prepare"] / "data").read_text())}
    """)
    lagging.write("node1.sbatch", ON_NODE1)
    lagging.write("site.sbatch", ON_NODE1.replace("node1", "node2"))
    prepare = {"task": "tasks:prepare", "site": "node1.sbatch"}
    groups = {"prepare": prepare, "train": {"task": "tasks:train", "needs": "prepare"}}
    lagging.manifest(seeds="1", groups=groups, retries=0)
    lagging.submit()
    [(id, *_)] = lagging.started(1)
    look = ["env", "ON=node2", *lagging.program[:-1], "test", "-e", f"runs/study/runs/{id}/data"]
    assert subprocess.run(look, cwd=lagging.path).returncode == 1
    lagging.signal()
    lagging.cluster.drain()
    assert lagging.results().current()[1].metrics == {"loss": 7}


def test_a_result_that_is_late_is_not_lost(user):
    user.manifest(seeds="1")
    user.submit()
    user.cluster.drain()
    hidden = [*user.state.glob("journals/[0-9]*"), *user.state.glob("attempts/*.jsonl")]
    whole = {path: path.read_text() for path in hidden}
    for path, text in whole.items():  # as they were while the run executed
        lines = text.strip().split("\n\n")
        path.write_text("\n" + "\n\n".join(lines[: 2 if path.parent.name == "journals" else 1]) + "\n")
    assert user.outcomes() == [("running", 1, None)]
    assert "Nothing to retry" in user("retry")
    for path, text in whole.items():
        path.write_text(text)
    user.each_ran_once(1)


@pytest.mark.long
def test_a_worker_on_a_silent_node_stops_before_its_runs_start_elsewhere(clusters):
    user = SharedProject(cluster := clusters(NODES=2, GPUS=1, LAG=30, ACCOUNTING=0))
    user.tasks("""
        import fcntl
        def locked(run):
            lock = open(f"{os.environ['EXECUTIONS']}.{run.seed}", "w")
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return gated(run) if run.seed == attempt() == 1 else quick(run)
    """)
    user.manifest("locked", "1..3", retries=0)
    user.submit("--workers", 1)
    [(_, pid, _)] = user.started(1)
    [worker] = user.results().workers.values()
    cluster.silence(worker.node)
    until(lambda: not cluster.jobs(), 300)
    assert not alive(pid) and not alive(worker.pid)
    assert user.outcomes() == [("succeeded", 2, "node_failure"), *[("succeeded", 1, None)] * 2]
    assert worker.node not in {run.attempts[-1].node for run in user.results().current()}


def test_a_claim_whose_owner_died_at_once_is_taken_over(project):
    project.manifest(seeds="1")
    project.local()
    project.manifest(seeds="1..2")
    with contextlib.chdir(project.path):
        [_, run] = campaign.submit("study.yaml", local=True, dry_run=True, quiet=True).runs
    owner = next(project.state.glob("attempts/*.worker"))
    os.link(owner, project.state / f"attempts/{run.id}.1.claim")
    project.local()
    assert project.outcomes() == [("succeeded", 1, None), ("succeeded", 2, "lost")]


@pytest.mark.long
def test_a_full_card_costs_no_run_a_retry(on):
    user = on(GPUS=1, NODES=2, ACCOUNTING=0)
    user.tasks(f"""
        def picky(run):
            if os.environ["SLURMD_NODENAME"] == "node1":
                raise RuntimeError({CARD_FULL!r})
            time.sleep(2)
            return {{"loss": 1}}
    """)
    user.manifest("picky", "1..12", retries=0)
    user.submit("--workers", 2)
    until(lambda: not user.cluster.jobs(), 300)
    assert user.states() == {"succeeded": 12}
    assert user.results().facts.excluded == ["node1"]


def test_a_passing_fault_of_the_whole_cluster_is_waited_out(user):
    user.tasks("""
        def licensed(run):
            note(run)
            if 3 <= len(open(os.environ["EXECUTIONS"]).readlines()) <= 6:
                raise RuntimeError("the licence server does not answer")
            return {"loss": 1}
    """)
    user.manifest("licensed", "1..8", retries=0)
    user.submit("--workers", 1)
    user.cluster.drain()
    assert user.states() == {"succeeded": 8} and not user.results().facts.excluded


def test_a_child_killed_for_memory_is_no_success(user):
    hog = "import time; x = b'x' * (150 << 20); time.sleep(60)"
    script = (
        f"""srun --mem=50M python -c "{hog}"; echo '{{{{"loss": 1}}}}' > $CAMPAIGN_RUN_DIR/metrics.json"""
    )
    user.write("run.sh", script.replace("{{", "{").replace("}}", "}"))
    user.manifest(["sh", "run.sh"], "1", retries=0)
    user.submit("--wait", code=1)
    assert user.outcomes() == [("failed", 1, "out_of_memory")]


@pytest.mark.parametrize("call", ["stat", "open", "link", "listdir", "pread", "write", "mkdir"])
def test_a_stale_file_handle_harms_neither_worker_nor_run(project, call):
    # In a worker, the first call of this kind on each sort of file in the campaign's folder fails.
    project.write(".hooks/sitecustomize.py", f"""
        import errno, os, re, sys
        real, worker, seen = os.{call}, os.getpid(), set()
        def flaky(first, *others, **options):
            name = os.readlink(f"/proc/self/fd/{{first}}") if isinstance(first, int) else str(first)
            kind = re.sub("[0-9a-f]{{6,}}", "", name)
            if os.getpid() == worker and "/runs/study/" in name and "/code/" not in name and kind not in seen:
                seen.add(kind)
                print("injected", name, flush=True)
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), name)
            return real(first, *others, **options)
        if sys.orig_argv[2:3] == ["local"]:
            os.{call} = flaky
    """)  # fmt: skip
    project.write("train.sh", """echo '{"loss": 1}' > $CAMPAIGN_RUN_DIR/metrics.json\n""")
    project.manifest(["sh", "train.sh"], retries=0)
    project.local("--workers", 1, env={"PYTHONPATH": str(project.path / ".hooks")})
    assert project.outcomes() == [("succeeded", 1, None)] * 2
    assert len(project.results().workers) == 1
    assert "injected" in project.worker_logs() and "Traceback" not in project.worker_logs()


@pytest.mark.parametrize("ending", ["|| exit 1", "; exit 0"])
def test_a_full_disk_costs_a_command_no_retry(project, disk, ending):
    project.write("train.sh", f"""
        [ $CAMPAIGN_ATTEMPT = 2 ] || cat /dev/zero > $CAMPAIGN_PROJECT_DIR/runs/filler
        echo '{{"loss": 1}}' > $CAMPAIGN_RUN_DIR/metrics.json {ending}
    """)  # fmt: skip
    project.manifest(["sh", "train.sh"], "1", retries=0)
    submit = project.spawn("submit", "study.yaml", "--local")
    until(lambda: any('"outcome": "' in each.read_text() for each in project.state.glob("journals/*")))
    (disk / "filler").unlink()
    assert submit.wait() == 0
    assert project.outcomes() == [("succeeded", 2, "error")]


@pytest.mark.long
def test_a_command_that_has_its_result_as_the_warning_comes_is_not_repeated(user):
    user.write("site.sbatch", SITE.replace("01:00:00", "1") + "#CAMPAIGN --warning=45\n")
    # It lingers until its worker has said that it is leaving.
    user.write("train.sh", """
        echo '{"loss": 1}' > $CAMPAIGN_RUN_DIR/metrics.json
        until grep -qs TIMEOUT $CAMPAIGN_RUN_DIR/../../slurm/*.log; do sleep 0.1; done
    """)  # fmt: skip
    user.manifest(["sh", "train.sh"], "1")
    user.submit("--wait")
    assert user.outcomes() == [("succeeded", 1, None)]


@pytest.mark.long
def test_neither_a_hung_squeue_nor_a_dead_workers_lease_holds_up_runs(user):
    user.shim(
        "squeue", '[ ! -e "$EXECUTIONS.hang" ] || { echo >> "$EXECUTIONS.hang"; exec sleep 600; }; $REAL "$@"'
    )
    user.tasks("""
        def waits(run):
            hang = Path(os.environ["EXECUTIONS"] + ".hang")
            hang.open("a").close()
            time.sleep(0 if hang.read_text() else 1)
            note(run)
            return {"loss": 1}
    """)
    user.manifest("waits", "1..70")
    user.submit("--workers", 1)
    (user.state / "turns/99").write_text('["node9", 1]')
    until(lambda: len(user.executions()) == 70, 300)
    hang = user.path / "executions.hang"
    assert 1 <= len(hang.read_text()) <= 2  # the first call had not yet been given up
    hang.unlink()


def test_many_workers_share_the_runs_and_most_leave_without_reading_all(on):
    user = on(GPUS=8, ACCOUNTING=0)
    user.write("tell.sh", '#!/bin/sh\ncat >> "$1"\n').chmod(0o755)
    user.manifest("gated", "1..40", notify=["./tell.sh", "told"])
    user.submit("--workers", 8)
    user.started(8)
    user.write("go", "")
    user.cluster.drain()
    user.each_ran_once(40)
    assert (user.path / "told").read_text().count("40 of 40 succeeded") == 1


def test_a_copy_of_the_project_is_passed_on_only_as_it_was(project):
    project.write("helper.py", "VALUE = 1\n")
    project.write("train.py", """
        import json, os, helper
        seed = int(os.environ["CAMPAIGN_SEED"])
        found = {"loss": helper.VALUE, "files": len(set(os.listdir()) - {"__pycache__"}), "copy": str(os.stat("helper.py").st_ctime_ns) + "!"}
        json.dump(found, open(os.environ["CAMPAIGN_RUN_DIR"] + "/metrics.json", "w"))
        if seed == 2: open("helper.py", "r+").write("VALUE = 2")
        if seed == 3: os.mkdir("outputs")
        if seed == 4: os.truncate("helper.py", 0)
    """)  # fmt: skip
    project.manifest(["python", "train.py"], "1..6")
    project.local("--workers", 1)
    runs = project.results().current()
    assert [run.metrics for run in runs] == [runs[0].metrics] * 6
    copies = [run.texts["copy"] for run in runs]
    assert [copies.index(each) for each in copies] == [0, 0, 2, 3, 4, 4]
    assert len({run.attempts[0].read for run in runs}) == 1  # also where Python read its compiled copy
    assert sorted(each.name for each in (project.state / "work").iterdir()) == sorted(
        run.id for run in runs[1:4]
    )


def test_large_data_is_not_gone_through_again_until_it_changes(tmp_path, monkeypatch):
    folder, data = Folder(tmp_path / "study"), tmp_path / "data"
    data.mkdir()
    for number in range(1_000):
        (data / f"{number}.npy").write_text("1")
    Survey.of(data).save(folder)
    before = files.fingerprint(data)
    with monkeypatch.context() as patched:
        patched.delattr(files, "listing")
        assert Inputs(folder).fingerprint(str(data)) == before
    (data / "501.npy").unlink()
    assert Inputs(folder).fingerprint(str(data)) == files.fingerprint(data) != before


def test_a_long_history_is_read_in_little_memory_and_keeps_its_rare_rows(tmp_path):
    folder, attempt = Folder(tmp_path), Attempt("r", 1, "w")
    folder.make()
    run = Run({}, 0, tmp_path / "dir", record=folder.record("r", 1))
    for step in range(30_001):
        run.log(step=step, loss=1)
        if step % 10_000 == 1:
            run.log(step=step, val_loss=step)
    tracemalloc.start()
    rows, record = scores.history(folder, [attempt], None), verdict.read_record(folder, attempt)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    steps = [row["step"] for row in rows if "loss" in row]
    assert peak < 3 << 20 and steps == list(range(0, 30_001, 16))
    assert [row["val_loss"] for row in rows if "val_loss" in row] == [1, 10_001, 20_001]
    assert record.progress == {"step": 30_000, "loss": 1}

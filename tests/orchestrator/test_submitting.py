"""Submitting and watching, on a real Slurm."""

import csv
import os
import re
import shutil
import subprocess
import sys

import psutil
import pytest
from driving import SITE, alive, until


def finish(user):
    """Let the queue empty, with no command of ours to help it."""
    user.cluster.pause(False)
    user.cluster.drain()


@pytest.mark.parametrize("accounting", [True, False], ids=["cap of 5", "no accounting, arrays of 3"])
def test_one_submit_finishes_190_runs(request, accounting):
    user = request.getfixturevalue("user" if accounting else "without_accounting")
    user.cluster.cap(5)
    user.manifest(seeds="42..51", group={"grid": {"x": list(range(19))}})
    said = user.submit()
    assert re.search(
        "Sent 3 workers.*allows 5 queued jobs" if accounting else r"Sent 4 workers as job \d+, \d+", said
    )
    finish(user)
    user.each_ran_once(190)
    assert "190 of 190 succeeded" in user("status")
    user("collect")
    assert len((user.state / "report/runs.csv").read_text().splitlines()) == 191


def test_one_timeout_hides_no_other_result(user):
    user.tasks("""
        def hangs(run):
            if (run.seed, run.params["x"]) == (7, 0):
                note(run)
                time.sleep(600)
            return {"loss": run.seed}
    """)
    user.manifest("hangs", "1..10", {"grid": {"x": list(range(19))}}, timeout="0:08", retries=0)
    user.submit("--wait", code=1)
    assert user.states() == {"succeeded": 189, "failed": 1} and not alive(user.executions()[0][1])
    assert "seed 7" in user("collect")
    cells = csv.DictReader((user.state / "report/cells.csv").open())
    assert [(cell["n"], cell["expected"]) for cell in cells] == [("9", "10")] + [("10", "10")] * 18
    [failure] = csv.DictReader((user.state / "report/failures.csv").open())
    assert (failure["seed"], failure["cause"]) == ("7", "timeout")


def test_submit_leaves_no_process_and_a_second_queues_nothing(user):
    user.cluster.pause()
    user.manifest(seeds="1..9")
    first = user.spawn("submit", "study.yaml", start_new_session=True)
    assert first.wait() == 0
    assert not [pid for pid in psutil.pids() if _session(pid) == first.pid]
    queued = user.cluster.jobs()
    assert "9 already queued" in user.submit()
    assert user.cluster.jobs() == queued
    assert "4 waiting (the nodes are down or reserved)" in until(
        lambda: "down" in (screen := user("status")) and screen
    )
    (user.state / "ledger.sqlite").unlink()
    finish(user)
    assert not (user.state / "ledger.sqlite").exists()  # no job opens it
    user.each_ran_once(9)


def _session(pid):
    try:
        return os.getsid(pid)
    except OSError:
        return None


def test_other_jobs_count_against_the_cap_and_are_never_cancelled(user):
    user.cluster.cap(6)
    theirs = [user.cluster("sbatch", "--parsable", "--hold", "--wrap", "true") for _ in range(2)]
    user.cluster.pause()
    user.manifest(seeds="1..9")
    assert re.search("Sent 2 workers.*your other jobs hold 2", user.submit())
    user("cancel")
    assert sorted(user.cluster.jobs()) == sorted(theirs)
    assert user.states() == {"cancelled": 9}
    user.cluster.cap(2)
    assert "no room in the queue" in user("retry", code=1)
    assert user.outcomes() == [("pending", 0, None)] * 9


def test_a_hidden_cap_is_found_by_asking_for_less(user):
    user.cluster.cap(3)
    user.shim("sacctmgr", "exit 1")
    user.manifest(seeds="1..9")
    assert "Slurm refused more" in user.submit("--wait")
    user.each_ran_once(9)


def test_groups_with_different_requests_share_one_queue_slot(user):
    user.cluster.cap(3)
    user.write("study.yaml", """
        name: study
        site: site.sbatch
        groups:
          a: {task: "tasks:quick", resources: {gpus: 0}}
          b: {task: "tasks:quick", resources: {gpus: 2, memory: 1G}}
    """)  # fmt: skip
    assert user.submit().count("Sent 1 worker") == 1
    finish(user)
    user.each_ran_once(2)
    assert [run.attempts[0].gpus for run in user.results().current()] == [0, 2]


def test_a_refusal_shows_slurms_words_and_costs_no_retry(user):
    user.write("site.sbatch", SITE.replace("partition=l40s", "partition=nowhere"))
    user.manifest(retries=0)
    assert "invalid partition specified: nowhere" in user.submit(code=1)
    user.write("site.sbatch", SITE)
    user.submit("--wait")
    assert user.outcomes() == [("succeeded", 1, None)] * 2


def test_a_controller_that_misses_one_question_is_asked_again(user):
    script = f"""#!/bin/sh
        if [ "$*" = "show config" ] && mkdir {user.path}/asked; then echo Socket timed out >&2; exit 1; fi
        exec {shutil.which("scontrol", path=user.env["PATH"])} "$@"
    """
    user.write("bin/scontrol", script).chmod(0o755)
    user.cluster.pause()
    user.manifest()
    said = user.submit(env={"PATH": f"{user.path}/bin:{user.env['PATH']}"})
    assert "Sent 2 workers" in said and (user.path / "asked").exists()


def test_a_refused_group_holds_up_no_other(user):
    user.cluster.cap(3)
    groups = {
        name: {"task": "tasks:quick", "resources": {"memory": size}}
        for name, size in {"a": "1G", "b": "900G", "c": "2G"}.items()
    }
    user.manifest(seeds="1", groups=groups)
    user.submit()
    finish(user)
    assert [state for state, *_ in user.outcomes()] == ["succeeded", "pending", "succeeded"]
    assert "Slurm refused a job" in user("status")
    user("retry", "--set", "groups.b.resources.memory=3G", "--wait")


def test_a_local_retry_is_not_remembered_and_set_up_starts_where_the_user_submitted(user):
    user.write("env.sh", "export FROM_SETUP=5")
    user.write("site.sbatch", SITE + "source ./env.sh\n")
    user.tasks("def train(run):\n    return {'loss': int(os.environ.get('FROM_SETUP', 0))}")
    user.manifest("train")
    user.cluster.pause()
    user.submit()
    user("cancel")
    user("retry", "--local", "--only", "seed=1")
    user.cluster.pause(False)
    (user.path / "elsewhere").mkdir()
    user.path /= "elsewhere"
    user("retry", user.state, "--wait")
    assert [run.metrics["loss"] for run in user.results().current()] == [0, 5]


def test_a_time_over_the_limit_is_cut_instead_of_waiting_for_ever(user):
    user.manifest(resources={"time": "9-00:00:00"})
    assert "Asking for 48:00:00, not 9-00:00:00: partition l40s allows no more" in user.submit("--wait")
    user.cluster("sacctmgr", "-i", "modify", "user", "root", "set", "MaxWall=12:00:00")
    try:
        assert "--time=12:00:00" in user.submit("--dry-run", "--set", "seeds=3")
    finally:
        user.cluster("sacctmgr", "-i", "modify", "user", "root", "set", "MaxWall=-1")


@pytest.mark.parametrize(
    ("after", "code"),
    [("echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1", 0), ("kill -9 $PPID", -9)],
    ids=["reply lost", "submit killed"],
)
def test_a_job_that_was_queued_unbeknown_is_found(user, after, code):
    user.cluster.pause()
    user.shim("sbatch", f'[ -e sent ] && exec $REAL "$@"; : > sent; $REAL "$@" > /dev/null; {after}')
    user.manifest(seeds="1..9")
    user.submit(code=code)
    user.submit()
    assert len(user.cluster.jobs()) == 4 + 1
    finish(user)
    user.each_ran_once(9)


def test_two_submits_at_once_queue_the_work_once(user):
    user.cluster.pause()
    user.manifest(seeds="1..9")
    assert [each.wait() for each in [user.spawn("submit", "study.yaml") for _ in range(2)]] == [0, 0]
    assert len(user.cluster.jobs()) == 4 + 1


def test_another_jobs_variables_never_reach_ours(user):
    user.tasks("def sees(run):\n    return {'loss': sum('77777' in value for value in os.environ.values())}")
    user.write("site.sbatch", SITE + "#SBATCH --mem-per-cpu=500M\n")
    user.manifest("sees", "1")
    names = "SLURM_JOB_ID SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID SLURM_MEM_PER_NODE SLURM_RESTART_COUNT SBATCH_PARTITION"
    user.submit("--wait", env=dict.fromkeys(names.split(), "77777"))
    assert user.results().current()[0].metrics == {"loss": 0}


def test_a_run_works_after_set_up_lines_in_a_container_without_us_or_slurm(user):
    bare = user.path / "bare"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bare], check=True)
    user.tasks("""
        import importlib.util, shutil
        def inside(run):
            return {"loss": int(os.environ["FROM_SETUP"]), "found": bool(shutil.which("squeue") or importlib.util.find_spec("pydantic"))}
    """)
    user.write("site.sbatch", SITE + f'#CAMPAIGN --launcher="env PATH={bare}/bin"\nexport FROM_SETUP=7\n')
    user.manifest("inside", "1")
    user.submit("--wait")
    assert user.results().current()[0].metrics == {"loss": 7, "found": 0}


def test_queued_runs_use_the_code_and_manifest_as_submitted(user):
    user.cluster.pause()
    user.write("helper.py", "VALUE = 1")
    user.write("train.py", """
        import helper, os
        def train(run): return {"loss": helper.VALUE * run.params["x"]}
        if __name__ == "__main__":
            open(os.environ["CAMPAIGN_RUN_DIR"] + "/metrics.json", "w").write('{"loss": %d}' % helper.VALUE)
    """)  # fmt: skip
    user.write("sub/own.py", "import sibling")
    user.write("sub/sibling.py", "import runpy; runpy.run_module('train', run_name='__main__')")
    user.write("go.sh", "python train.py\n")
    manifest = """
        name: study
        site: site.sbatch
        params: {x: 1}
        groups:
          function: {task: "train:train", metric: loss}
          script: {command: [python, train.py]}
          module: {command: [python, -m, train]}
          wrapped: {command: [env, A=1, python, -m, train]}
          flag: {command: [python, sub/own.py, -m, resnet]}
          shell: {command: [bash, go.sh]}
    """
    user.write("study.yaml", manifest)
    user.submit()
    user.write("helper.py", "VALUE = 2")
    user.write("study.yaml", manifest.replace("x: 1", "x: 5"))
    finish(user)
    assert [run.metrics["loss"] for run in user.results().current()] == [1] * 6
    user.submit("--wait", "--keep", "--set", "params.x=1", "--set", "seeds=0..1")
    assert [run.metrics["loss"] for run in user.results().current()] == [1] * 6 + [2] * 6
    user("collect")
    assert re.search(r"mix.*code", (user.state / "report/report.md").read_text())


def test_status_makes_the_same_few_calls_for_10_runs_as_for_10000(user):
    user.cluster.pause()
    for name in ("squeue", "sacct", "scontrol", "sacctmgr"):
        user.shim(name, f'echo {name} >> {user.path}/calls; exec $REAL "$@"')
    for seeds in ("1..10", "1..10000"):
        user.manifest(seeds=seeds)
        user.submit()
        (user.path / "calls").unlink()
        user("status")
        assert (user.path / "calls").read_text() == "squeue\n"


def test_not_knowing_starts_no_second_attempt(without_accounting):
    user = without_accounting
    user.manifest("gated", "1..3")
    user.submit()
    user.started(2)
    user.shim("squeue", "echo 'squeue: error: Socket timed out' >&2; exit 1")
    assert user.states() == {"running": 2, "pending": 1}
    assert user.last.stderr.count("Warning") == 1
    assert "Nothing was submitted" in user.submit(code=1)
    user.write("go", "")
    finish(user)
    user.each_ran_once(3)


def test_without_evidence_status_says_to_submit_again(without_accounting):
    user = without_accounting
    user.cluster.pause()
    user.manifest()
    user.submit()
    user.cluster("scancel", "--me")
    until(lambda: not user.cluster.jobs("-t", "all"))
    screen = user("status")
    assert "submit again" in screen and screen.count("Warning") == 1
    user.cluster.pause(False)
    user.submit("--wait")


@pytest.mark.long
def test_doctor_passes_a_good_site_and_explains_a_bad_one(user):
    user.write("cpu.sbatch", "#SBATCH -p l40s\n")
    said = user("doctor", "--site", "cpu.sbatch", "--job")
    assert re.search(r"ok +a run finished on node1: Python", said)
    assert re.search(r"ok +the trial of a small network.*\n.*seed", said)
    user.write("bad.sbatch", "#SBATCH -p gpu\n")
    assert re.search(
        r"FAIL.*invalid partition.*Partitions: l40s, urgent",
        user("doctor", "--site", "bad.sbatch", code=1),
        re.DOTALL,
    )
    assert "No campaigns" in user("list")

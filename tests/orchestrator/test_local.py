"""The worker's guarantees, through `submit --local`."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest
from driving import BIN, alive, until

import campaign
from campaign.state.ledger import SCHEMA_VERSION


def metrics(project):
    return [run.metrics for run in project.results().current()]


def test_runs_execute_once_and_more_seeds_add_only_the_new(project):
    project.manifest(group={"grid": {"x": [10, 20]}})
    project.local()
    assert "(4 already succeeded)" in project.local()
    assert "2 new, 4 already succeeded" in project.local("--set", "seeds=1..3")
    project.each_ran_once(6)
    assert sorted(campaign.load(project.state)["loss"]) == [11, 12, 13, 21, 22, 23]


def test_results_that_are_no_longer_named_are_kept_out_of_the_report(project):
    project.manifest(params={"x": 1})
    project.local()
    assert "no longer names 2 earlier runs. Their results (2) are kept" in project.local(
        "--set", "params.x=5"
    )
    assert list(campaign.load(project.state)["loss"]) == [6, 7]
    assert "2 already succeeded" in project.local()
    assert len(project.executions()) == 4


def test_only_adds_to_what_was_submitted_before(project):
    project.manifest(seeds="1..5")
    project.local("--only", "seed=2")
    project.local("--only", "seed=4")
    assert [run["seed"] for run in project.runs()] == [2, 4]


def test_without_sbatch_nothing_runs_or_is_written(project):
    project.manifest()
    assert "sbatch is not on the PATH" in project.submit(code=1, env={"PATH": str(BIN)})
    assert not (project.path / "runs").exists() and not project.executions()


def test_each_failure_has_its_cause_and_its_number_of_attempts(project):
    project.tasks("""
        def fails(run):
            match run.params["how"]:
                case "once" if attempt() == 1: raise RuntimeError("flaky")
                case "always": raise KeyError("[bold]broken")
                case "bytes": raise OSError(os.fsdecode(b"caf\\xe9"))
                case "diverges": raise Diverged("NaN at epoch 3")
                case "memory": raise MemoryError
                case "card": raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
                case "exits": sys.exit(0)
                case "segfault": os.kill(os.getpid(), signal.SIGSEGV)
                case "forgets": return None
                case "flags": run.flag("collapsed", "learned nothing")
            return {"loss": 1, "label": "text", "test": {"mae": 2}}
    """)
    expected = {
        "once": ("succeeded", 2, "error"),
        "always": ("failed", 3, "error"),
        "diverges": ("failed", 1, "diverged"),
        "bytes": ("failed", 3, "error"),
        "memory": ("failed", 2, "out_of_memory"),
        "card": ("failed", 2, "out_of_memory"),
        "exits": ("failed", 3, "error"),
        "segfault": ("failed", 3, "error"),
        "forgets": ("failed", 1, "error"),
        "flags": ("succeeded", 1, None),
    }
    project.manifest("fails", "1", {"grid": {"how": list(expected)}})
    screen = project.local(code=1)
    assert dict(zip(expected, project.outcomes(), strict=True)) == expected
    assert (
        "KeyError: '[bold]broken'" in screen and "ask for `memory: 1G`" in screen and "larger card" in screen
    )
    assert metrics(project)[0] == {"loss": 1, "test.mae": 2}
    project("retry", code=1)
    assert [attempts for _, attempts, _ in project.outcomes()][:3] == [2, 6, 1]


def test_logs_show_every_attempt(project):
    project.tasks("def talks(run):\n    print('said', attempt())\n    return {'loss': 1 / (attempt() - 1)}")
    project.manifest("talks", "1")
    project.local()
    id = project.runs()[0]["id"]
    for terms in ([id[:4]], ["seed=1", "--follow"]):
        assert re.search(r"said 1\n.*ZeroDivisionError.*said 2\n", project("logs", *terms), re.DOTALL)
    assert "No run of study has an id" in project("logs", "zzz", code=2)


def test_a_bug_at_the_start_stops_the_group_and_retry_uses_the_fix(project):
    project.tasks("def train(run):\n    note(run)\n    return {'loss': undefined}")
    project.manifest("train", "1..40")
    assert "stopped early: 10 runs failed at their start with NameError" in project.local(
        "--workers", 1, code=1
    )
    assert len(project.executions()) == 10 + 1
    project.tasks("def train(run):\n    return {'loss': 1}")
    project("retry")
    assert project.states() == {"succeeded": 40}


def test_an_error_that_a_second_try_cures_stops_no_group(project):
    project.tasks("def train(run):\n    return {'loss': 1 / (attempt() - 1)}")
    project.manifest("train", "1..12")
    project.local("--workers", 1)
    assert project.outcomes() == [("succeeded", 2, "error")] * 12


def test_a_worker_on_a_lost_machine_is_given_up_only_on_the_users_word(project):
    project.manifest("gated", "1")
    submit = project.spawn("submit", "study.yaml", "--local")
    [(_, pid, _)] = project.started(1)
    [worker] = project.results().workers.values()
    os.kill(submit.pid, signal.SIGSTOP)
    os.kill(worker.pid, signal.SIGKILL)
    submit.kill()
    until(lambda: not alive(pid))
    journal = project.state / f"journals/{worker.id}.jsonl"
    journal.write_text(journal.read_text().replace(f'"node": "{worker.node}"', '"node": "login2"'))
    assert "Only login2 can tell" in project("status") and project.states() == {"running": 1}
    project.write("go", "")
    project("retry", "--assume-gone")
    assert project.outcomes() == [("succeeded", 2, "lost")]


def test_a_bug_in_one_model_stops_no_other(project):
    project.tasks("def train(run):\n    return {'loss': 1 / (run.params['model'] == 'good')}")
    project.manifest("train", "1", {"grid": {"model": ["bad", "good"], "x": list(range(12))}}, retries=0)
    project.local("--workers", 1, code=1)
    assert project.states() == {"failed": 12, "succeeded": 12}


def test_a_bug_in_the_first_values_of_an_axis_stops_no_others(project):
    project.tasks("def train(run):\n    return {'loss': 1 / (run.params['x'] >= 10)}")
    project.manifest("train", "1", {"grid": {"x": list(range(13))}}, retries=0)
    project.local("--workers", 1, code=1)
    assert project.states() == {"failed": 10, "succeeded": 3}


def test_deleting_the_campaign_ends_its_runs(project):
    project.manifest("gated", "1")
    submit = project.spawn("submit", "study.yaml", "--local")
    [(_, pid, _)] = project.started(1)
    submit.send_signal(signal.SIGSTOP)
    shutil.rmtree(project.path / "runs")
    until(lambda: not alive(pid))
    submit.kill()
    assert not (project.path / "runs").exists()


def test_an_interrupted_attempts_numbers_are_not_taken_for_a_result(project):
    interim = """[ $CAMPAIGN_ATTEMPT = 2 ] || { echo '{"loss": 9}' > $CAMPAIGN_RUN_DIR/metrics.json; kill -9 $PPID; sleep 9; }"""
    project.manifest(["sh", "-c", interim], "1")
    project.local(code=1)
    assert project.outcomes() == [("failed", 2, "error")] and "no metrics.json" in project.runs()[0]["detail"]


def test_a_command_gets_its_values_as_text(project):
    project.write("train.py", """
        import json, os, sys
        folder = os.environ["CAMPAIGN_RUN_DIR"]
        json.dump(sys.argv[1:], open(f"{folder}/argv", "w"))
        json.dump({"loss": int(os.environ["CAMPAIGN_SEED"]) + len(open("beside.txt").read())}, open(f"{folder}/metrics.json", "w"))
    """)  # fmt: skip
    project.write("beside.txt", "abc")
    odd = "$(touch hacked); `x` '{seed}' [red]\x1b[2J\n../.."
    project.manifest(["python", "train.py", "{odd}", "--seed={seed}"], "5", {"grid": {"odd": [odd]}})
    assert "\x1b" not in project.local()
    assert json.loads(next(project.state.glob("runs/*/argv")).read_text()) == [odd, "--seed=5"]
    assert metrics(project) == [{"loss": 8}] and not list(project.path.rglob("hacked"))
    assert project.results().current()[0].attempts[0].packages["numpy"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("exit 0", "left no metrics.json"),
        ("echo '[1' > $CAMPAIGN_RUN_DIR/metrics.json", "cannot be read"),
        ("echo oops; exit 3", "exit code 3: oops"),
    ],
)
def test_a_command_without_numbers_has_failed(project, script, words):
    project.manifest(["sh", "-c", script], "1")
    project.local(code=1)
    assert words in project.runs()[0]["detail"]


def test_python_numpy_and_torch_are_seeded(project):
    project.tasks("""
        import random, numpy
        def draws(run):
            import torch
            return {"loss": random.random(), "numpy": numpy.random.rand(), "torch": torch.rand(1)}
    """)
    project.manifest("draws", "7")
    project.local()
    import random

    import numpy
    import torch

    expected = {
        "loss": random.Random(7).random(),
        "numpy": numpy.random.RandomState(7).rand(),
        "torch": torch.rand(1, generator=torch.Generator().manual_seed(7)).item(),
    }
    assert metrics(project) == [expected]
    assert project.results().current()[0].attempts[0].packages["torch"] == torch.__version__


def test_the_users_modules_shadow_none_of_ours(project):
    for name in ("random", "json", "select", "psutil"):
        project.write(f"{name}.py", "raise SystemExit('shadowed')")
    project.write("models/__init__.py", "SIZE = 3")
    project.write("mine.py", "import models\ndef train(run): return {'loss': models.SIZE}")
    project.manifest(group={"task": "mine:train"})
    project.local()
    assert metrics(project) == [{"loss": 3}] * 2


def test_a_run_can_end_its_children_and_none_outlives_it(project):
    project.tasks("""
        import multiprocessing
        def spawns(run):
            child = multiprocessing.Process(target=time.sleep, args=[600])
            child.start(); time.sleep(0.5); child.terminate(); child.join()
            script = "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(600)"
            stray = subprocess.Popen([sys.executable, "-c", script], start_new_session=True)
            return {"loss": child.exitcode, "stray": stray.pid}
    """)
    project.manifest("spawns", "1")
    project.local()
    [found] = metrics(project)
    assert found["loss"] == -signal.SIGTERM and not alive(int(found["stray"]))


def test_a_result_counts_though_its_process_never_exits(project):
    project.tasks(
        "import threading\ndef lingers(run):\n    threading.Thread(target=time.sleep, args=[600]).start()\n    return quick(run)"
    )
    project.manifest("lingers", "1")
    project.local()
    project.each_ran_once(1)
    assert not alive(project.executions()[0][1])


def test_a_killed_worker_takes_its_run_along_and_costs_no_retry(project):
    project.manifest("gated", "1", retries=0)
    submit = project.spawn("submit", "study.yaml", "--local")
    [(_, pid, _)] = project.started(1)
    until(lambda: "epoch 3 val_loss 0.25" in project("status"))
    os.kill(next(iter(project.results().workers.values())).pid, signal.SIGKILL)
    project.started(2)
    assert not alive(pid)
    project.write("go", "")
    assert submit.wait() == 0
    assert project.outcomes() == [("succeeded", 2, "lost")]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ending_a_local_submit_saves_the_runs_for_the_next(project, how):
    project.manifest("gated", "1", retries=0)
    submit = project.spawn(
        "submit", "study.yaml", "--local", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    project.started(1)
    submit.send_signal(how)
    submit.wait()
    until(lambda: "No worker is left" in project("status"))
    project.write("go", "")
    project.tasks("# edited, which must not cost the checkpoint")
    project.local()
    assert metrics(project) == [{"loss": 1, "resumed": 1}]


def test_cancel_only_stops_the_matching_runs(project):
    project.manifest("gated", "1..3")
    submit = project.spawn("submit", "study.yaml", "--local", "--workers", "2")
    pids = {seed: pid for _, pid, seed in project.started(2)}
    project("cancel", "--only", "seed=1,3")
    until(lambda: not alive(pids[1]))
    project.write("go", "")
    assert submit.wait() == 1
    assert project.outcomes() == [("cancelled", 1, None), ("succeeded", 1, None), ("cancelled", 0, None)]
    project("retry", "--only", "seed=1", "--local")
    assert [state for state, *_ in project.outcomes()] == ["succeeded", "succeeded", "cancelled"]


def test_runs_share_a_card_and_one_out_of_memory_gets_it_alone(project):
    project.tasks("""
        def crowded(run):
            note(run)
            while len(open(os.environ["EXECUTIONS"]).readlines()) < 3:
                time.sleep(0.05)
            if run.seed == 1 and attempt() == 1:
                raise RuntimeError("CUDA out of memory")
            time.sleep(0.3)
            return {"loss": 1}
    """)
    project.manifest("crowded", "1..5", resources={"per_gpu": 3}, retries=0)
    project.local("--workers", 1)
    first, *others = project.results().current()
    alone = first.attempts[1]
    assert all(
        each.ended <= alone.started or each.started >= alone.ended for run in others for each in run.attempts
    )


def test_seeds_share_a_process_but_not_their_faults(project):
    project.tasks("""
        def turns(run):
            note(run)
            for step in range(3):
                print("seed", run.seed)
                yield
                if run.seed == 2:
                    raise Diverged("NaN")
                if run.seed == 4 and step == 2:
                    os.kill(os.getpid(), signal.SIGSEGV)
            return {"loss": run.seed}
    """)
    project.manifest("turns", "1..5", resources={"per_process": 5}, retries=0)
    project.local("--workers", 1, code=1)
    assert len({pid for _, pid, _ in project.executions()[:5]}) == 1
    done = ("succeeded", 1, None)
    assert project.outcomes() == [
        done,
        ("failed", 1, "diverged"),
        done,
        ("failed", 2, "error"),
        ("succeeded", 2, "error"),
    ]
    assert set(re.findall(r"^seed .", project("logs", "seed=3"), re.MULTILINE)) == {"seed 3"}


@pytest.mark.parametrize("damage", [None, b"", b"not a database" * 99, "half"])
def test_a_lost_ledger_is_rebuilt(project, damage):
    project.manifest()
    project.local()
    before, ledger = project.runs(), project.state / "ledger.sqlite"
    whole = ledger.read_bytes()
    ledger.unlink() if damage is None else ledger.write_bytes(
        whole[: len(whole) // 2] if damage == "half" else damage
    )
    assert project.runs() == before
    assert project.last.stderr.count(str(ledger)) == (damage is not None)
    assert project.runs() == before and not project.last.stderr


def test_the_ledger_is_plain_sqlite_and_survives_commands_at_once(project):
    project.manifest(seeds="1..30")
    submit = project.spawn("submit", "study.yaml", "--local")
    project.started(1)
    assert [each.wait() for each in [*(project.spawn("status") for _ in range(4)), submit]] == [0] * 5
    project("status")
    database = sqlite3.connect(project.state / "ledger.sqlite")
    for pragma, value in {
        "journal_mode": "delete",
        "user_version": SCHEMA_VERSION,
        "integrity_check": "ok",
    }.items():
        assert database.execute(f"pragma {pragma}").fetchone() == (value,)
    assert database.execute(
        "select state, count(*), sum(seed) from runs join attempts on run = id"
    ).fetchall() == [("succeeded", 30, 465)]


def test_a_result_is_recovered_when_its_journal_was_torn(project):
    project.manifest(seeds="1")
    project.local()
    [journal] = project.state.glob("journals/local-*")
    text = journal.read_text()
    journal.write_text(text[: text.index('"outcome": "succeeded"')])
    (project.state / "ledger.sqlite").unlink()
    project.local()
    project.each_ran_once(1)


def test_a_full_disk_loses_no_result(project, disk):
    project.tasks(
        "def large(run):\n    gated(run)\n    note(run, 'done')\n    return {f'm{n}': n for n in range(999)} | {'loss': 1}"
    )
    project.manifest("large", "1..3", retries=0)
    submit = project.spawn("submit", "study.yaml", "--local", "--workers", "1")
    project.started(1)
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(b"x" * 5_000_000)
    project.write("go", "")
    until(lambda: project.executions("done"))
    assert "running" in project("status")
    (disk / "filler").unlink()
    assert submit.wait() == 0
    project.each_ran_once(3)


def test_rerun_says_whether_the_result_is_identical(project):
    project.tasks(
        "def noisy(run):\n    return {'loss': time.time() * (run.seed == 2), 'train_seconds': time.time()}"
    )
    project.manifest("noisy")
    project.local()
    before = metrics(project)
    project.tasks("# the rerun uses the frozen code")
    assert "Identical" in project("rerun", "seed=1")
    project("rerun", "seed=2", code=1)
    assert re.search(r"Different:\n  loss: .* then, .* now\n$", project.last.stdout)
    assert metrics(project) == before


def test_login_commands_load_nothing_heavy_and_status_opens_no_run_file(project):
    project.manifest(seeds="1..20")
    project.local()
    spy = """if True:
        import atexit, sys
        opened = []
        sys.addaudithook(lambda event, args: event == "open" and "/runs/study/" in str(args[0]) and opened.append(args[0]))
        atexit.register(lambda: print(len(opened), sorted({"torch", "numpy", "pandas"} & set(sys.modules))))
        from campaign.cli import main
        main()
    """
    for arguments in (["status"], ["submit", "demo", "--dry-run"]):
        done = subprocess.run(
            [sys.executable, "-c", spy, *arguments],
            cwd=project.path,
            env=project.env,
            capture_output=True,
            text=True,
        )
        assert done.stdout.splitlines()[-1] in ("1 []", "0 []"), done.stderr

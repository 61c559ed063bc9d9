"""Scripts as they are: how parameters reach them, and how their scores are read."""

import argparse
import dataclasses
import math
import struct

import pytest
from driving import until
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary

import campaign
from campaign.manifest import marks
from campaign.state import scores
from campaign.state.campaign import Campaign
from campaign.state.folder import Folder
from campaign.state.records import Attempt, Outcome, Pool, Recipe, RunRecord, State, Worker
from campaign.terminal import waste

PARAMS = {"lr": 0.1, "augment": True, "debug": False, "cap": None, "hidden": [64, 64], "steps": 1e4}


def line(command, params):
    return marks.command_line(command, marks.values(params, 1, "dir", 9, {}))


def test_args_and_overrides_spell_values_as_argparse_and_hydra_do():
    assert " ".join(line(["{args}"], PARAMS)) == "--lr 0.1 --augment --hidden 64 64 --steps 10000 --seed 1"
    assert line(["{overrides}"], PARAMS | {"model": {"depth": 2}}) == [
        "lr=0.1", "augment=true", "debug=false", "cap=null", "hidden=[64,64]", "steps=10000", "model.depth=2", "seed=1",
    ]  # fmt: skip
    assert line(["{args}", "{port}"], {"args": "mine", "port": 5}) == ["mine", "5"]


FLOATS = st.floats(-1e12, 1e12)


@given(st.text("a-= $'", max_size=4).filter(lambda text: text != "--"), FLOATS, st.lists(FLOATS, max_size=3))
def test_argparse_gets_back_what_was_given(word, number, numbers):
    parser = argparse.ArgumentParser()
    for name, how in {
        "word": {},
        "number": {"type": float},
        "numbers": {"type": float, "nargs": "*"},
        "seed": {"type": int},
    }.items():
        parser.add_argument(f"--{name}", **how)
    params = {"word": word, "number": number, "numbers": numbers}
    assert vars(parser.parse_args(line(["{args}"], params))) == params | {"seed": 1}


WORDS = st.text("a1.,= $'\"\\{}[]é", max_size=6) | st.sampled_from(
    ["${lr}", "\\${x}", "null", "True", "1e3", "inf"]
)


@given(st.recursive(WORDS | FLOATS | st.booleans() | st.none(), lambda inner: st.lists(inner, max_size=3)))
def test_hydra_gets_back_what_was_given(value):
    [override, _] = OverridesParser.create().parse_overrides(line(["{overrides}"], {"x": value}))
    assert OmegaConf.to_container(OmegaConf.create({"x": override.value()}), resolve=True) == {"x": value}


def read(tmp_path, source, files=(), log=""):
    folder = Folder(tmp_path)
    folder.make()
    folder.log("r", 1).write_text(log)
    for name, text in dict(files).items():
        (folder.run_dir("r") / name).parent.mkdir(parents=True, exist_ok=True)
        (folder.run_dir("r") / name).write_text(text)
    curve = [row["loss"] for row in scores.history(folder, [Attempt("r", 1, "w")], source) if "loss" in row]
    assert float(scores.last(scores.parts(folder, [Attempt("r", 1, "w")], source))["loss"]) == curve[-1]
    return curve


@pytest.mark.parametrize(
    ("source", "files"),
    [
        ("a.json", {"a.json": '[{"loss": 3}, {"loss": 2}]', "data.json": '{"loss": 9}'}),
        ("a.json", {"out/a.json": '{"log_history": [{"loss": 3}, {"loss": 2}], "best": "x"}'}),
        ("a.json", {"a.json": '{"loss": [3, 2], "names": ["a"]}'}),
        ("*.jsonl", {"log.jsonl": '{"loss": 3}\n\n{"loss": 2}\n'}),
        ("logs/**/m.csv", {"logs/a/b/m.csv": "epoch,loss,lr\r\n0,3,\r\n0,,1\r\n1,2,\r\n1,,1\r\n"}),
        ("v*/m.csv", {"v0/m.csv": "epoch,loss\n0,3\n1,7\n", "v1/m.csv": "epoch,loss\n1,2\n"}),
    ],
)
def test_a_file_gives_the_result_and_its_curve(tmp_path, source, files):
    assert read(tmp_path, source, files) == [3, 2]


def test_printed_lines_give_them_too(tmp_path):
    log = "starting\r 10%|# [loss=3, lr=1]\r\x1b[32mloss=\x1b[0m2e0]\nend\n"
    assert read(tmp_path, {"pattern": r"loss=(?P<loss>\S+)"}, log=log) == [3, 2]


def test_tensorboard_events_give_them_too_also_when_cut_off(tmp_path):
    with SummaryWriter(str(tmp_path / "runs/r/tb")) as writer:
        for step, loss in enumerate([3, 2, 1]):
            writer.add_text("note", "x", step)
            writer.add_scalar("loss", loss, step)
    [path] = (tmp_path / "runs/r/tb").iterdir()
    path.write_bytes(path.read_bytes()[:-6])
    assert read(tmp_path, "tensorboard") == [3, 2]


def test_tensorflow_writes_its_scalars_as_tensors(tmp_path):
    tensors = [
        {"dtype": "DT_FLOAT", "tensor_content": struct.pack("<f", 3), "tensor_shape": {}},
        {"dtype": "DT_DOUBLE", "double_val": [0.1]},
        {"dtype": "DT_FLOAT", "float_val": [7, 7], "tensor_shape": {"dim": [{"size": 2}]}},
        {"dtype": "DT_FLOAT", "float_val": [0]},
    ]
    with SummaryWriter(str(tmp_path / "runs/r/tb")) as writer:
        for step, tensor in enumerate(tensors):
            writer.file_writer.add_summary(Summary(value=[{"tag": "loss", "tensor": tensor}]), step)
    assert read(tmp_path, "tensorboard") == [3, 0.1, 0]


def test_correcting_the_source_rescues_the_finished_runs(project):
    project.write("results/scores.json", '{"loss": 1}')  # as a run by hand has left it
    script = """echo ran >> $EXECUTIONS; printf '{"loss": 1}' > results/scores.json; echo "loss: $0" """
    command = ["sh", "-c", "sleep 0.1; " + script, "{seed}"]
    project.manifest(command, group={"metrics": "score.json"})
    project.local(code=1)
    assert "It wrote scores.json" in project.runs()[0]["detail"]
    for source, losses in [
        ("scores.json", [1, 1]),
        ({"pattern": r"loss: (?P<loss>\d)"}, [1, 2]),
        ("x", [1, 2]),
    ]:
        project.manifest(command, group={"metrics": source})
        assert "2 already succeeded" in project.local()
        assert list(campaign.load(project.state)["loss"]) == losses
    assert (project.path / "executions").read_text() == "ran\n" * 2


def test_status_shows_a_scripts_own_progress_and_logs_its_command_line(project):
    project.write("m.csv", "epoch,loss\n99,9\n")
    project.write("train.sh", """
        mkdir new; printf 'epoch,loss\\n4,0.5\\n' > new/m.csv
        until [ -e "$CAMPAIGN_PROJECT_DIR/go" ]; do sleep 0.1; done
    """)  # fmt: skip
    project.manifest(["sh", "train.sh", "{args}"], "1", {"metrics": "m.csv"}, params={"name": "a b"})
    shown = "$ sh train.sh --name 'a b' --seed 1\n"
    assert shown in project.local("--dry-run")
    submit = project.spawn("submit", "study.yaml", "--local")
    until(lambda: "epoch 4 loss 0.5" in project("status", code=None))
    project.write("go", "")
    assert submit.wait() == 0
    assert shown in project("logs", "seed=1") and str(project.state / "runs") in project.last.stderr


def test_clean_deletes_only_what_is_asked_for_and_never_a_score(project):
    project.write("data/big.pt", "mine")
    script = """echo '{"loss": 1}' > s.json; head -c 5000 /dev/zero | tee epoch$0.pt > $CAMPAIGN_RUN_DIR/last.pt; [ $0 != 3 ]"""
    project.manifest(["sh", "-c", script, "{seed}"], "1..3", {"metrics": "s.json"}, retries=0)
    project.local(code=1)
    project("redo", "--only", "seed=1")

    def names():
        return sorted(
            path.name
            for top in ("runs", "work")
            for path in (project.state / top).rglob("*.*")
            if path.is_file()
        )

    before = names()
    assert (
        "10 kB  2 files of finished runs" in project("clean") and "--files 'epoch*.pt'" in project.last.stdout
    )
    assert names() == before
    assert "Freed 10 kB in 3 files" in project("clean", "--aside")
    assert "Freed 5.0 kB in 1 file" in project("clean", "--files", "last.pt", "--only", "seed=2")
    project("clean", "--files", "*")
    assert names() == ["epoch3.pt", "last.pt", "s.json", "s.json", "s.json"]
    assert (
        list(campaign.load(project.state)["loss"])[:2] == [1, 1] and (project.path / "data/big.pt").exists()
    )


@pytest.mark.parametrize(
    ("gigabytes", "cores", "hours", "expected"),
    [
        (3, 1.1, 0.6, "  resources: {memory: 6G, cpus: 3, time: 01:30:00}"),
        (30, 1.1, 20, "  resources: {cpus: 3}"),
        (30, 9, 20, None),
    ],
)
def test_waste_is_named_with_the_line_to_change(gigabytes, cores, hours, expected):
    pool = Pool("p", "site", {"cpus-per-task": "12", "time": "24:00:00"}, [], {}, 1, 1, "python", "runtime")
    recipe = Recipe("r", "m:f", None, "/", "code", "p", 2, 20, None, "TERM", [], None)
    worker = Worker("w", "p", memory=64 * 1024, ended=hours * 3600)
    state = Campaign("a", recipes={"r": recipe}, pools={"p": pool}, workers={"w": worker})
    attempt = Attempt("x", 1, "w", ended=100, outcome=Outcome.SUCCEEDED, cpu_seconds=100 * cores)
    attempt = dataclasses.replace(attempt, total_memory=math.ceil(gigabytes * 2**30))
    run = RunRecord("x", "main", 0, {}, "r", state=State.SUCCEEDED, attempts=[attempt])
    assert next(iter(waste.advice(state, [run])[1:]), None) == expected

"""Write an archive of small campaigns, one for each study, with the release whose Python runs this file.

    RELEASE/.venv/bin/python tests/stored/write.py tests/stored/format-N.tar.xz

Never write an archive again: add one when a format changes. All its data is synthetic, and is kept as files,
because a run's id holds a hash of their bytes. In each campaign the runs of seed 1 have finished, and those
of seed 2 were interrupted inside their second epoch. `expected.json` holds the table of `campaign.load` after
the same release went on to finish them.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import campaign
from campaign_jobs.cities.task import COLUMNS

sys.path.append(str(Path(campaign.__file__).parents[1] / "tests"))
import station_networks
import synthetic_planet

NETWORKS = {
    "stations": {
        "task": "stations.regression",
        "grid": {"model": ["agcrn", "clcrn", "mtgode", "stgode"]},
        "overrides": [
            {"when": {"model": "agcrn"}, "set": {"width": 2, "embedding": 2}},
            {"when": {"model": "clcrn"}, "set": {"width": 2, "embedding": 6}},
            {"when": {"model": "mtgode"}, "set": {"width": 4, "head_width": 4, "embedding": 2}},
            {"when": {"model": "stgode"}, "set": {"width": 4, "middle": 2, "head_width": 4}},
        ],
    },
    "cities": {"task": "cities.forecast", "grid": {"model": ["lstm", "kan-lag1", "tkan"]}},
    "planets": {"task": "planets.forecast", "grid": {"model": ["magma"]}},
}
FINISHED = {
    "stations": {"task": "stations.detection", "params": {"model": "agcrn", "width": 2, "embedding": 2}},
    "cities": {"task": "cities.forecast", "grid": {"model": ["persistence", "ridge"]}},
    "planets": {"task": "planets.forecast", "grid": {"model": ["linear", "last_value", "window_mean"]}},
}
PARAMS = {
    "stations": {"stride": 12, "batch_size": 8},
    "cities": {"city": "town", "hidden": 2, "inputs": ["T2M", "PS"], "batch_size": 32},
    "planets": synthetic_planet.SMALL | {"width": 8},
}

# Loaded by every Python process: a run waits after the first step of its second epoch, until it is stopped.
PAUSE = """
import pathlib, time
from campaign.run import Run
log, stopping = Run.log, Run.stopping.fget
def logging(run, *values, **named):
    log(run, *values, **named)
    run.steps = 0
def asking(run):
    if hasattr(run, "steps"):
        run.steps += 1
        if run.steps == 2:
            pathlib.Path(__file__).with_name(f"{run.dir.name}.waiting").write_text("")
            while not stopping(run):
                time.sleep(0.05)
    return stopping(run)
Run.log, Run.stopping = logging, property(asking)
"""


def write_data(data):
    station_networks.write(data / "stations", station_networks.network(hours=600))
    synthetic_planet.saved(synthetic_planet.atmosphere(120, lat=2, lon=6, levels=2), data / "planets")
    days = pd.date_range("2020-01-01", periods=200)
    noise = np.random.default_rng(0).normal(0, 0.2, (200, 10))
    values = 20 + np.sin(np.arange(200)[:, None] / np.arange(3, 13)) + noise
    city = pd.DataFrame(values.round(1), columns=COLUMNS).assign(YEAR=days.year, MO=days.month, DY=days.day)
    (data / "cities").mkdir()
    city[["YEAR", "MO", "DY", "T2M", "PS"]].to_csv(data / "cities/town.csv", index=False)


def submit(project, study, *options, **env):
    command = [Path(sys.executable).with_name("campaign"), "submit", f"{study}.yaml", "--local", *options]
    return subprocess.Popen(command, cwd=project, env=os.environ | env)


def interrupt(project, study, runs, hooks):
    hooks.mkdir()
    (hooks / "sitecustomize.py").write_text(PAUSE)
    process = submit(project, study, "--workers", str(runs), PYTHONPATH=str(hooks))
    while len(list(hooks.glob("*.waiting"))) < runs:
        assert process.poll() is None
        time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    process.wait()


def anonymous(content, project):
    """Without this machine's paths. Lengths are kept, since the ledger holds offsets into the logs."""
    names = {str(project): "/home/user/project", str(Path(campaign.__file__).parents[1]): "/opt/tools"}
    for name, other in names.items():
        content = content.replace(name.encode(), other.ljust(len(name), "_")[: len(name)].encode())
    return content


def without_owner(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main(archive, scratch):
    project, kept = scratch / "p", scratch / "kept"
    write_data(project / "data")
    for study, networks in NETWORKS.items():
        manifest = {
            "name": study,
            "seeds": [1, 2],
            "resources": {"gpus": 0, "cpus": 1},
            "params": {"data": f"data/{study}", "max_epochs": 3} | PARAMS[study],
            "groups": {"networks": networks | {"compare": "model"}, "others": FINISHED[study] | {"seeds": 1}},
        }
        (project / f"{study}.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
        assert submit(project, study, "--workers", "1", "--only", "seed=1").wait() == 0
        interrupt(project, study, len(networks["grid"]["model"]), scratch / study)
    # The frozen source would be most of the archive, and the cache may be deleted at any time.
    shutil.copytree(project, kept, ignore=shutil.ignore_patterns("code", ".cache"))

    expected = {}
    for study in NETWORKS:
        assert submit(project, study, "--workers", "1").wait() == 0
        table = campaign.load(project / "runs" / study).set_index("id")
        expected[study] = json.loads(table.to_json(orient="index", double_precision=15))
    (kept / "expected.json").write_text(json.dumps(expected))

    for path in kept.rglob("*"):
        if path.is_file():
            path.write_bytes(anonymous(path.read_bytes(), project))
    with tarfile.open(archive, "x:xz") as packed:
        packed.add(kept, ".", filter=without_owner)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))

"""Limits, held jobs, wrong clocks and reused ids, on a real Slurm."""

import contextlib
import os
import re
import time

import pytest
from driving import SITE, until

from campaign.slurm import client
from campaign.slurm.client import Row
from campaign.state.folder import Folder
from campaign.state.records import JobState, Pool
from campaign.worker import allocation


@contextlib.contextmanager
def qos(user, *settings):
    """A QOS of the test's own, which the site asks for."""
    change, name = ("sacctmgr", "-i"), f"q{os.urandom(3).hex()}"
    user.cluster(*change, "add", "qos", name, *settings)
    user.cluster(*change, "modify", "user", "root", "set", f"QOS+={name}")
    until(lambda: name in user.cluster("scontrol", "show", "assoc_mgr", "flags=qos"))
    user.write("site.sbatch", f"{SITE}#SBATCH --qos={name}\n")
    try:
        yield
    finally:
        user.cluster(*change, "modify", "user", "root", "set", f"QOS-={name}")


@pytest.mark.parametrize(
    ("settings", "gpus", "said"),
    [
        ("MaxTRESPerJob=gres/gpu=1", 2, "never start: it asks for 2 GPUs, and QOS q.* allows 1"),
        ("MaxTRESPerUser=gres/gpu=1", 2, "never start: it asks for 2 GPUs, and QOS q.* allows 1"),
        ("MinTRESPerJob=gres/gpu=1", 0, "never start: it asks for 0 GPUs, and QOS q.* requires 1"),
        ("MaxTRESPerJob=mem=1G Flags=DenyOnLimit", 1, "QOSMaxMemoryPerJob"),
    ],
)
def test_a_job_that_would_never_start_is_refused_at_once(user, settings, gpus, said):
    user.manifest(seeds="1..9", resources={"gpus": gpus, "memory": "2G"})
    with qos(user, *settings.split()):
        assert re.search(said, user.submit(code=1))
        assert not user.cluster.jobs()
        assert re.search(said, " ".join(user("status").split()))


@pytest.mark.long
def test_a_job_that_waits_in_vain_under_a_hidden_limit_is_withdrawn(user):
    user.shim("sacctmgr", "exit 1")
    user.manifest(seeds="1..9", resources={"gpus": 2})
    with qos(user, "MaxTRESPerJob=gres/gpu=1"):
        assert re.search(r"never start.* QOSMaxGRESPerJob", " ".join(user.submit("--wait", code=1).split()))
        assert user.outcomes() == [("pending", 0, None)] * 9


def test_a_qos_may_allow_more_time_than_the_partition(user):
    user.manifest(seeds="1", resources={"time": "5-00:00:00"})
    with qos(user, "Flags=PartitionTimeLimit", "MaxWall=7-00:00:00"):
        assert "Asking for" not in user.submit("--wait")


def test_a_drained_partition_is_waited_for(user):
    user.cluster("scontrol", "update", "partition=l40s", "state=drain")
    user.manifest()
    assert "inactive or drain" in user.submit(code=1)
    assert not user.results().jobs, "it is not noted as refused"


@pytest.mark.long
def test_a_job_that_is_held_after_a_failed_prolog_is_replaced(user):
    conf = user.cluster.dir / "slurm.conf"
    before = conf.read_text()
    prolog = user.write("prolog", f"#!/bin/sh\n! mkdir {user.path}/failed-once\n")
    prolog.chmod(0o755)
    conf.write_text(f"{before}\nProlog={prolog}\n")
    user.cluster("scontrol", "reconfigure")
    try:
        user.manifest(seeds="1")
        user.submit()
        until(lambda: "held" in user.cluster("squeue", "-h", "-t", "PD", "-o", "%r"))
        said = user("status")
        assert "could not launch" in said and "Next: campaign retry" in said
        user.cluster("scontrol", "update", "nodename=node1", "state=resume")
        user("retry", "--wait")
        user.each_ran_once(1)
    finally:
        conf.write_text(before)
        user.cluster("scontrol", "reconfigure")
        user.cluster("scontrol", "update", "nodename=node1", "state=resume", check=False)


@pytest.fixture
def allocated(tmp_path, monkeypatch):
    """The allocation of an hour's job, whose script began a minute ago."""

    def get(skew, prolog=0, length=3600):
        started = time.time() - 60 - prolog
        row = Row("1", JobState.RUNNING, started=started, ended=started + length)
        folder, now = Folder(tmp_path), time.time()
        folder.slurm.mkdir(exist_ok=True)
        monkeypatch.setenv("SLURM_JOB_ID", "1")
        monkeypatch.setattr(client, "job", lambda *_: row)
        script = time.clock_gettime(time.CLOCK_BOOTTIME) - 60
        monkeypatch.setattr(allocation, "process_mark", lambda _: str(script))
        monkeypatch.setattr(time, "time", lambda: now + skew)
        return allocation.SlurmAllocation(Pool("", "", {"time": "60"}, [], {}, 1, 1, "", "", 0), folder)

    return get


@pytest.mark.parametrize("skew", [-240, 0, 240])
@pytest.mark.parametrize("prolog", [0, 100])
def test_the_time_left_does_not_depend_on_the_nodes_clock(allocated, skew, prolog):
    assert allocated(skew, prolog).left(confirm=False) == pytest.approx(3540 - prolog, abs=30)


def test_a_job_past_its_limit_has_no_time_left(allocated):
    late = allocated(0, length=50)
    assert late.left(confirm=True) < late.warning < 0


def test_a_cancelled_stranger_with_our_id_cancels_nothing(user):
    user.cluster.pause()
    user.manifest()
    user.submit()
    ours = user.cluster.jobs()
    rows = "".join(f"{id}|CANCELLED|0|1|1|2|N/A|root|normal|l40s|None|another|\\n" for id in ours)
    user.shim("squeue", f"printf '{rows}'")
    user.shim("sacct", "true")
    assert user.states() == {"pending": 2}


@pytest.mark.long
def test_another_user_is_told_whose_the_folder_and_the_jobs_are(lagging):
    bob = {"AS": "bob"}
    lagging.cluster.pause()
    lagging.manifest()
    lagging.submit()
    assert "belongs to alice" in lagging("cancel", env=bob, code=1)
    lagging.cluster("chmod", "-R", "g+w", lagging.state.parent)
    assert "alice has jobs queued" in lagging.submit(env=bob, code=1)
    assert "Its jobs are alice's" in lagging("cancel", env=bob)
    lagging.cluster.pause(False)
    lagging.cluster.drain()
    assert lagging.outcomes() == [("cancelled", 0, None)] * 2

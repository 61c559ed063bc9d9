"""Reading what Slurm prints, and site headers. The samples were recorded from Slurm 22.05."""

import dataclasses

import pytest
from driving import until

from campaign import InputError, units
from campaign.scheduling import sizing
from campaign.scheduling.reconcile import is_gone
from campaign.slurm import client, limits, site
from campaign.state.records import JobState, Worker


def test_a_tasks_own_row_beats_a_stale_range_and_ranges_are_expanded():
    found = client.parse_history(
        "587_0|CANCELLED by 0|1798893741|ours.a\n587_2|RUNNING|Unknown|ours.a\n"
        "587_[2-4,6-9%2]|PENDING|Unknown|ours.a\n588|COMPLETED|1798893746|an older holder of the id\n",
        "ours.",
    )
    assert found["587_0"] == ("CANCELLED", 1798893741) and found["587_2"] == ("RUNNING", 0)
    assert {id for id, (state, _) in found.items() if state == "PENDING"} == {
        f"587_{n}" for n in (3, 4, 6, 7, 8, 9)
    }
    assert "588" not in found and "587_5" not in found


def test_long_ranges_and_forgotten_ids_on_the_real_thing(user, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", user.cluster.env["SLURM_CONF"])
    tasks = range(0, 400, 7)
    array = user.cluster(
        "sbatch",
        "--parsable",
        "--hold",
        f"--array={','.join(map(str, [*tasks, 401]))}",
        "-J",
        "a|b",
        "--wrap",
        "true",
    )
    expected = {f"{array}_{task}" for task in [*tasks, 401]}
    assert {row.id for row in client.queue("root").values() if row.live and row.name == "a|b"} == expected
    assert until(lambda: client.history([f"{array}_14", "999999"], "a|")).keys() == expected
    assert client.history(["999999"], "") == {}


ROW = client.parse_queue(
    "1_2|RUNNING|0|1798893738|1798893739|1798893799|0:58|N/A|root|normal|l40s|None|t.sh|\n"
)["1_2"]


@pytest.mark.parametrize(
    ("change", "gone"),
    [
        ({}, False),
        ({"state": JobState("SUSPENDED")}, False),
        ({"state": JobState("A_STATE_OF_THE_FUTURE")}, False),
        ({"state": JobState("COMPLETING"), "restarts": 1}, False),
        ({"state": JobState("PENDING"), "restarts": 1}, True),
        ({"state": JobState("REQUEUE_HOLD"), "restarts": 1}, True),
        ({"state": JobState("NODE_FAIL")}, True),
        ({"submitted": 1898893738.0}, True),
    ],
)
def test_a_worker_is_dead_only_on_evidence(change, gone):
    worker = Worker("w", job="1_2", born="1798893738.0")
    assert is_gone(worker, {"1_2": dataclasses.replace(ROW, **change)}) is gone
    assert not is_gone(worker, None) and is_gone(worker, {})
    assert not is_gone(Worker("w", node="another-login-node", pid=1, born="1"), {})


def test_limits_come_from_the_right_level():
    tables = limits.Tables(
        {"ClusterName": "sandbox", "MaxArraySize": "1001"},
        limits.parse_partitions(
            "PartitionName=l40s Default=YES QoS=N/A MaxTime=2-00:00:00 TotalCPUs=48 TotalNodes=1 TRES=cpu=48,mem=384G,node=1,billing=48,gres/gpu=4\n"
        ),
        limits.parse_table(
            "sandbox|root|root||normal||||||||\nsandbox|student|root||ugrd||9||||1-00:00:00|\n",
            limits.ASSOCIATION,
        ),
        limits.parse_table("normal||||||||\nugrd|5|||||cpu=32,gres/gpu=2||\n", limits.QOS),
        "root",
        limits.parse_table("l40s|1|gpu:l40s:4\nurgent|1|gpu:l40s:4\n", "Partition,Nodes,Gres"),
    )
    free, student = limits.derive(tables, {}, {}), limits.derive(tables, {"account": "student"}, {})
    assert (free.submitted, free.gpus.value, free.wall.value) == ([], 4, 48 * 3600)
    assert ([cap.value for cap in student.submitted], student.gpus.value, student.cpus.value) == ([5], 2, 32)
    assert (student.wall.value, student.wall.source) == (24 * 3600, "account student")
    others = [dataclasses.replace(ROW, id="7", qos="ugrd"), dataclasses.replace(ROW, id="8", qos="normal")]
    room = sizing.room(student, others, set())
    assert (room.free, room.workers) == (4, 2)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 5400),
        ("50:00", 3000),
        ("2-2", 180_000),
        ("1-0:30", 88_200),
        ("12:00:00", 43_200),
        ("UNLIMITED", None),
    ],
)
def test_times_are_read_as_slurm_reads_them(text, seconds):
    assert units.seconds(text) == seconds


def test_a_pasted_header_is_understood():
    found = site.parse(
        "mine",
        '#!/bin/sh\r\n#SBATCH -p gpu -c4  # cores\r\n#SBATCH --time 1:00:00 --exclusive\r\n#SBATCH -J "my job"\r\n##SBATCH --mem=1\r\nmodule\xa0load cuda\r\n',
    )
    assert found.options == {"partition": "gpu", "cpus-per-task": "4", "time": "1:00:00", "exclusive": ""}
    assert found.setup == ["module load cuda"]
    with pytest.raises(InputError, match=r"mine, line 2: unknown setting --max-job.*'max-jobs'"):
        site.parse("mine", "#!/bin/bash\n#CAMPAIGN --max-job=5")
    with pytest.raises(InputError, match="would run in every worker"):
        site.parse("mine", "module load cuda\nsrun python train.py\n")


def test_a_login_shell_stays_one(project):
    project.write("site.sbatch", "#!/usr/bin/env bash --login\nmodule load cuda\n")
    project.manifest()
    assert "\n#!/bin/bash -l\n" in project.submit("--dry-run")


@pytest.mark.parametrize(
    ("header", "resources", "asked"),
    [
        ({"gres": "gpu:l40s:1"}, {"gpus": 2}, {"gres": "gpu:l40s:2"}),
        ({"gres": "tmp:9,gpu:a100"}, {"gpus": 2}, {"gres": "tmp:9,gpu:a100:2"}),
        ({"gres": "gpu:4"}, {"gpus": 1}, {"gres": "gpu:1"}),
        ({"gres": "gpu:l40s:1", "mem-per-gpu": "9G"}, {"gpus": 0}, {}),
        ({"gpus-per-task": "l40s:1"}, {"gpus": 2}, {"gpus-per-task": "l40s:2"}),
        ({}, {"gpus": 1}, {"gres": "gpu:1"}),
        (
            {"mem-per-cpu": "1G", "ntasks": "8"},
            {"memory": "4G", "cpus": 2},
            {"mem": "4G", "cpus-per-task": "2"},
        ),
    ],
)
def test_resources_replace_the_options_that_they_would_clash_with(header, resources, asked):
    assert site.request(header, **resources) == asked


@pytest.mark.parametrize("name", ["slurm", "uct-l40s", "uct-l40s-student", "uct-a100"])
def test_each_shipped_site_gives_a_script(project, name):
    project.manifest(seeds="1..190")
    said = project.submit("--dry-run", "--site", name)
    assert f"#SBATCH --array=0-{2 if 'student' in name else 99}\n" in said
    assert said.count("--job-name") == 1 and "srun" not in said

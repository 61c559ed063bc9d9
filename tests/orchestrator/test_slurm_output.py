"""Reading what Slurm prints. The samples were recorded from Slurm 22.05."""

import dataclasses

import pytest
from driving import until

from campaign import units
from campaign.scheduling import sizing
from campaign.scheduling.reconcile import is_gone
from campaign.slurm import client, limits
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


ROW = client.parse_queue("1_2|RUNNING|0|1798893738|1798893739|1798893799|N/A|root|normal|l40s|None|t.sh|\n")[
    "1_2"
]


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


POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


@pytest.mark.parametrize(
    ("said", "over_a_cap", "passing"),
    [
        (f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}", True, True),
        (f"sbatch: error: AssocGrpSubmitJobsLimit\n{POLICY}", True, True),
        (f"sbatch: error: MaxSubmitJobsPerAccount\n{POLICY}", True, True),
        (POLICY, True, True),
        (f"sbatch: error: QOSMaxGRESPerJob\n{POLICY}", False, False),
        (f"sbatch: error: QOSMinGRES\n{POLICY}", False, False),
        (f"sbatch: error: AssocMaxWallDurationPerJobLimit\n{POLICY}", False, False),
        ("Required partition not available (inactive or drain)", False, True),
        ("System submissions disabled", False, True),
        ("Slurm backup controller in standby mode", False, True),
        ("Invalid account or account/partition combination specified", False, False),
    ],
)
def test_a_refusal_is_judged_by_its_reason(said, over_a_cap, passing):
    error = client.SlurmError(said)
    assert (error.over_a_cap, error.passing) == (over_a_cap, passing)


@pytest.mark.parametrize(
    ("reason", "partition", "hopeless", "stuck"),
    [
        ("launch failed requeued held", "a", False, True),
        ("user_env_retrieval_failed_requeued_held", "a", False, True),
        ("JobHoldMaxRequeue", "a", False, True),
        ("QOSMinGRES", "a", True, True),
        ("QOSMaxWallDurationPerJobLimit", "a", True, True),
        ("AssocMaxGRESPerJob", "a", True, True),
        ("PartitionTimeLimit", "a,b", False, False),
        ("QOSMaxGRESPerUser", "a", False, False),
        ("QOSMaxJobsPerUserLimit", "a", False, False),
        ("JobHeldUser", "a", False, False),
    ],
)
def test_which_waits_are_in_vain(reason, partition, hopeless, stuck):
    row = client.Row("1", JobState.PENDING, reason=reason, partition=partition)
    assert (row.hopeless, row.stuck) == (hopeless, stuck)


@pytest.mark.parametrize(
    ("flags", "of_partition", "hours"),
    [
        ("", "", 48),
        ("PartitionTimeLimit", "", 120),
        ("PartitionTimeLimit", "1-00:00:00", 24),
        ("OverPartQOS", "1-00:00:00", 48),
        ("DenyOnLimit,OverPartQOS,PartitionTimeLimit", "1-00:00:00", 120),
    ],
)
def test_the_flags_of_a_qos_decide_whose_time_limit_holds(flags, of_partition, hours):
    tables = limits.Tables(
        {},
        limits.parse_partitions("PartitionName=p Default=YES QoS=part MaxTime=2-00:00:00"),
        [],
        limits.parse_table(f"long|||||5-00:00:00||||{flags}|\npart|||||{of_partition}|||||", limits.QOS),
    )
    assert limits.derive(tables, {"qos": "long"}, {}).wall.value == hours * 3600


def test_a_hung_command_is_given_up(tmp_path, monkeypatch):
    (tmp_path / "squeue").write_text("#!/bin/sh\nexec sleep 1000\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    assert client.job("1", patience=0.2) is None
    with pytest.raises(client.SlurmError, match="squeue: no answer") as caught:
        client.queue("me", patience=0.2)
    assert caught.value.passing

"""Slurm's commands, and what they print."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from campaign.errors import CampaignError
from campaign.state.records import JobState

PATIENCE = 90  # seconds; Slurm's own clients give up sooner
QUEUE_PATIENCE = 30  # squeue changes nothing, so it is safe to give up on
HURRY = 5  # for a question that a run is waiting on
KEPT = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"}  # these say where the cluster is
# Not TimeLeft: squeue works that out from the clock of the node that asks, and prints INVALID past the limit.
QUEUE_FIELDS = (
    "JobArrayID State RestartCnt SubmitTime StartTime EndTime PreemptTime Account QOS Partition Reason Name"
)
# Every refusal by a QOS or an association ends with POLICY. Its reason is on the line before.
POLICY = "job submit limit"
REASON = re.compile(r"\b(QOS|Assoc|Max)[A-Z]\w+")
OVER_A_CAP = re.compile(r"SubmitJob|Invalid job array specification")
PASSING = re.compile(
    r"timed out|Unable to contact|temporarily|Transport endpoint|Zero Bytes|no answer|Connection refused|"
    r"inactive or drain|submissions disabled|standby mode|[Rr]ate limit"
)
# Reasons for which a job waits in vain: it could not be launched, or asks for what no job may have.
HELD_BY_SLURM = re.compile(r".*(failed|exceeded).requeued.held|JobHoldMaxRequeue")
NEVER = re.compile(
    r"QOSMin\w+|\w+Per(Job|Node)(Limit)?|MaxMemPerLimit|PartitionTimeLimit|DependencyNeverSatisfied|"
    r"(Account|QOS)NotAllowed|BadConstraints"
)


class SlurmError(CampaignError):
    """A Slurm command failed. The message holds its own words."""

    @property
    def over_a_cap(self) -> bool:
        """Whether the queue, or an array, may not hold so many of the user's jobs."""
        said = str(self)
        return bool(OVER_A_CAP.search(said)) or (POLICY in said and not REASON.search(said))

    @property
    def passing(self) -> bool:
        """Whether Slurm might accept the same job later."""
        return self.over_a_cap or bool(PASSING.search(str(self)))


@dataclass(frozen=True)
class Row:
    """A job, or one task of an array, as the controller sees it."""

    id: str
    state: JobState
    restarts: int = 0
    submitted: float = 0.0  # Unix time; 0 if unknown
    started: float = 0.0
    ended: float = 0.0  # or when it must end. All these are by the controller's clock
    preempted: bool = False
    account: str = ""
    qos: str = ""
    partition: str = ""
    reason: str = ""
    name: str = ""

    @property
    def live(self) -> bool:
        return self.state.live

    @property
    def waiting(self) -> bool:
        return self.state is JobState.PENDING

    @property
    def hopeless(self) -> bool:
        """Whether neither this job nor another like it will ever start."""
        # With several partitions, the reason may hold for only one of them.
        return self.waiting and "," not in self.partition and bool(NEVER.fullmatch(self.reason))

    @property
    def stuck(self) -> bool:
        """Whether it waits in vain. Slurm holds a job that it failed to launch, as after a failed prolog."""
        return self.hopeless or (self.live and bool(HELD_BY_SLURM.fullmatch(self.reason)))


def environment() -> dict[str, str]:
    """Our environment without the job that we may be inside, which would leak into a new one."""
    dropped = ["SLURM_", "SLURMD_", "SUBMITIT_", "SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "CAMPAIGN_RUN_"]
    if "SLURM_JOB_ID" in os.environ:
        dropped += ["SRUN_", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES"]
        if os.environ["SLURM_JOB_ID"] in re.findall(r"[0-9]+", os.environ.get("TMPDIR", "")):
            dropped.append("TMPDIR")  # it goes when that job ends
    return {
        key: value for key, value in os.environ.items() if key in KEPT or not key.startswith(tuple(dropped))
    }


def require() -> None:
    if not shutil.which("sbatch"):
        raise SlurmError(
            "sbatch is not on the PATH, so nothing was submitted. Go to the cluster's login node, "
            "or add --local to run on this machine."
        )


def call(*command: str, stdin: str = "", patience: float = PATIENCE) -> str:
    # Without these, times follow the user's format and long ranges of tasks are cut.
    env = environment() | {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
    try:
        done = subprocess.run(
            command, input=stdin, env=env, capture_output=True, text=True, errors="replace", timeout=patience
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"{command[0]}: {getattr(error, 'strerror', None) or 'no answer'}") from None
    if done.returncode:
        raise SlurmError(
            (done.stderr or done.stdout).strip() or f"{command[0]} exited with {done.returncode}"
        )
    return done.stdout


def me() -> str:
    """Not from $USER, which `su` can leave wrong: another user's queue would make our jobs look dead."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a compute node need not know its users' names
        return str(os.getuid())


def _moment(text: str) -> float:
    return float(text) if text.isdigit() else 0.0


def parse_queue(text: str) -> dict[str, Row]:
    rows = {}
    for line in text.splitlines():
        # The name comes last, as it may hold anything.
        parts = [part.strip() for part in line.strip().removesuffix("|").split("|", 11)]
        if len(parts) == 12 and parts[2].isdigit():
            id, state, restarts, submitted, started, ended, preempted, *words = parts
            moments = _moment(submitted), _moment(started), _moment(ended)
            rows[id] = Row(id, JobState(state), int(restarts), *moments, preempted.isdigit(), *words)
    if "|" in text and not rows:  # to take this for an empty queue would declare every worker dead
        raise SlurmError(f"squeue printed something unexpected: {text[:200]}")
    return rows


def _ask_queue(which: str, patience: float) -> dict[str, Row]:
    layout = ",".join(f"{name}:|" for name in QUEUE_FIELDS.split())
    options = "--noheader", "--array", "--all", "--states=all", which
    return parse_queue(call("squeue", *options, "-O", layout, patience=patience))


def queue(user: str, patience: float = QUEUE_PATIENCE) -> dict[str, Row]:
    """All of a user's jobs that the controller remembers, with a row for each array task."""
    return _ask_queue(f"--user={user}", patience)  # not by id: squeue fails on one that it has forgotten


def job(id: str, patience: float = HURRY) -> Row | None:
    """One job or array task, if the controller answers and knows it."""
    try:
        return _ask_queue(f"--jobs={id}", patience).get(id)
    except SlurmError:
        return None


def _tasks(id: str) -> list[str]:
    """`5_[2-4,7%2]` as 5_2, 5_3, 5_4, 5_7."""
    match = re.fullmatch(r"([0-9]+)_\[([0-9,-]+)(%[0-9]+)?\]", id)
    if not match:
        return [id]
    spans = [part.split("-") for part in match[2].split(",")]
    return [f"{match[1]}_{task}" for span in spans for task in range(int(span[0]), int(span[-1]) + 1)]


def parse_history(text: str, prefix: str = "") -> dict[str, tuple[JobState, float]]:
    """State and end time by task, for jobs whose name has the prefix (ids are reused)."""
    lines = [line.split("|", 3) for line in text.splitlines() if line.count("|") >= 3]
    found: dict[str, tuple[JobState, float]] = {}
    # A range can be stale, so a task's own row goes last and wins.
    for id, state, ended, name in sorted(lines, key=lambda line: "[" not in line[0]):
        if name.startswith(prefix):
            found |= dict.fromkeys(_tasks(id), (JobState(state.partition(" ")[0]), _moment(ended)))
    return found


def history(ids: Iterable[str], prefix: str) -> dict[str, tuple[JobState, float]]:
    # sacct prints nothing for a task inside a range, so ask for whole arrays.
    arrays = ",".join(sorted({id.partition("_")[0] for id in ids}))
    return parse_history(
        call("sacct", "-X", "-n", "-P", "-j", arrays, "-o", "JobID,State,End,JobName"), prefix
    )


def config() -> dict[str, str]:
    return dict(re.findall(r"^(\w+) *= (.*)$", call("scontrol", "show", "config"), re.MULTILINE))


def cancel(ids: Iterable[str], pending_only: bool = False) -> None:
    call("scancel", "--quiet", *(["--state=PENDING"] if pending_only else []), *ids)


def signal_steps(job: str, srun: int, number: int) -> None:
    """Signal the tasks of the steps that a process of this host has started."""
    host = os.uname().nodename.partition(".")[0]
    listed = call("scontrol", "--oneliner", "show", "step", job, patience=HURRY)
    steps = re.findall(r"^StepId=(\S+) .* SrunHost:Pid=([^.:\s]+)\S*:([0-9]+)", listed, re.MULTILINE)
    if ids := [id for id, *starter in steps if starter == [host, str(srun)]]:
        call("scancel", f"--signal={number}", *ids, patience=HURRY)


def requeue(task: str) -> None:
    """Queue a job again. Name an array's task as 5_2: the bare id can stand for the whole array."""
    call("scontrol", "requeue", task)


def exclude(task: str, nodes: str) -> None:
    call("scontrol", "update", f"JobId={task}", f"ExcNodeList={nodes}")


def test_only(script: str) -> None:
    call("sbatch", "--test-only", stdin=script)

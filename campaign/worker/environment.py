"""A run's environment. It looks like a terminal's, not like that of the job which its worker holds.

Many runs share one job. Libraries that find Slurm's variables take the job's id for the run's own, and the
header's task count for the number of their processes.
"""

from __future__ import annotations

import functools
import os
import shlex
import shutil
import socket

from campaign import files
from campaign.state.folder import Folder

# These say where the cluster is and what the node offers, and nothing of who the run is.
KEPT = {
    "SLURM_CLUSTER_NAME", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK",
    "SLURM_GPUS_ON_NODE", "SLURM_JWT", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_NODE", "SLURM_TMPDIR",
}  # fmt: skip
SRUN = """\
#!/bin/sh
# A run does not see its job's variables. This gives them back to srun, which starts a step with them.
eval "exec env $CAMPAIGN_SRUN" '"$@"'
"""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def without_job() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key in KEPT or not key.startswith("SLURM_")}


@functools.cache
def outside_the_job(folder: Folder, sharing: bool) -> dict[str, str]:
    """Our environment without the job's identity. `sharing`: whether other runs execute at the same time."""
    env = without_job()
    job = {key: value for key, value in os.environ.items() if key not in env}
    if "SLURM_JOB_ID" not in job:
        return env
    env["CAMPAIGN_JOB_ID"] = job["SLURM_JOB_ID"]
    if real := shutil.which("srun"):
        job["SLURM_EXPORT_ENV"] = "ALL"  # or --export=NONE would keep the run's own variables from the step
        job |= {"SLURM_OVERLAP": "1"} if sharing else {}
        env["CAMPAIGN_SRUN"] = shlex.join([*(f"{key}={value}" for key, value in job.items()), real])
        wrapper = folder.slurm / "bin" / "srun"
        wrapper.parent.mkdir(parents=True, exist_ok=True)
        files.create(wrapper, SRUN, executable=True)
        env["PATH"] = os.pathsep.join([str(wrapper.parent), env.get("PATH", os.defpath)])
    return env

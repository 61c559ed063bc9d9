"""Sending a batch script through submitit."""

from __future__ import annotations

import contextlib
import io
import os
import re
import shlex
from pathlib import Path

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError, FailedSubmissionError

from campaign.errors import InputError
from campaign.slurm import client

# An SBATCH_* variable beats the header, so it goes where the header has a say.
VARIABLES = {"array": "ARRAY_INX", "time": "TIMELIMIT", "mem": "MEM_PER_NODE"}
ALWAYS_DROPPED = ("ARRAY_INX", "ERROR", "EXPORT", "OUTPUT", "SIGNAL", "WAIT", "CLUSTERS")


def check_folder(logs: Path) -> None:
    if re.search(r"[%\\'\"\n]", str(logs)):
        raise InputError(f"Slurm cannot write to {logs}. Set CAMPAIGN_DIR to a path with no quote or %.")


class Script(SlurmExecutor):
    """A job that needs nothing but its script.

    submitit's own jobs load a pickle that is named only after sbatch returns, so a submitter that dies
    at that moment leaves jobs that cannot find their work. Ours find theirs in the campaign's folder.
    """

    def __init__(
        self, logs: Path, options: dict[str, str], setup: list[str], command: list[str], shell: str
    ) -> None:
        check_folder(logs)
        super().__init__(logs)
        self._options, self._shell = options, shell
        # After set-up the shell stays, since it may have traps to run. It must outlive a request to stop,
        # or Slurm would end the job while the runs are saving.
        self._command = shlex.join(command) if setup else f"exec {shlex.join(command)}"
        setup = ["trap : HUP INT TERM USR1 USR2", *setup] if setup else []
        header = {key.replace("-", "_"): value or True for key, value in options.items()}
        header["output"] = str(logs / ("%A_%a.log" if "array" in options else "%j.log"))
        self.update_parameters(
            time=None,
            wckey=None,
            use_srun=False,
            stderr_to_stdout=True,
            setup=[f"export CAMPAIGN_PYTHON={shlex.quote(command[0])}", *setup],
            additional_parameters=header,
        )

    @classmethod
    def affinity(cls) -> int:
        return 2  # so that a dry run can show its script on a machine with no Slurm

    def _make_submission_file_text(self, command: str, uid: str) -> str:
        # Workers watch the clock. submitit's warning would only kill steps that a run starts with srun.
        text = re.sub(r"#SBATCH --signal=.*\n", "", super()._make_submission_file_text(command, uid), count=1)
        for key in self._options:  # submitit takes the underscore in a plug-in's option for a hyphen
            text = text.replace(f"#SBATCH --{key.replace('_', '-')}", f"#SBATCH --{key}", 1)
        return text.replace("/bin/bash", self._shell, 1)

    @property
    def text(self) -> str:
        return self._make_submission_file_text(self._command, "")

    def send(self) -> str:
        """Queue the job and return its id."""
        self.folder.mkdir(parents=True, exist_ok=True)
        names = [VARIABLES.get(key, key.upper().replace("-", "_")) for key in self._options]
        dropped = {f"SBATCH_{name}" for name in (*names, *ALWAYS_DROPPED)}
        clean = {key: value for key, value in client.environment().items() if key not in dropped}
        # submitit gives sbatch our own environment, so the rest is taken out for the call.
        removed = {key: os.environ.pop(key) for key in list(os.environ) if key not in clean}
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # the error holds sbatch's words too
                return str(self._submit_command(self._command).job_id)
        except (FailedJobError, FailedSubmissionError) as error:
            raise client.SlurmError(str(error).strip()) from None
        finally:
            os.environ.update(removed)

"""Multi-seed machine-learning studies on Slurm.

Names load on first use: a run's process imports this package, and may have only the standard library.
"""

from __future__ import annotations

import importlib

TYPE_CHECKING = False  # importing typing would slow the start of every run
if TYPE_CHECKING:
    from campaign.api import load as load
    from campaign.api import read as read
    from campaign.api import submit as submit
    from campaign.errors import InputError as InputError
    from campaign.files import fingerprint as fingerprint
    from campaign.files import renew as renew
    from campaign.files import replacing as replacing
    from campaign.run import Diverged as Diverged
    from campaign.run import NodeFault as NodeFault
    from campaign.run import Run as Run
    from campaign.run import Trial as Trial
    from campaign.state.records import Group as Group
    from campaign.state.records import RunRecord as RunRecord
    from campaign.state.results import Results as Results
    from campaign.task import DataPath as DataPath
    from campaign.task import Params as Params
    from campaign.task import Task as Task

_HOMES = {
    "DataPath": "task",
    "Diverged": "run",
    "Group": "state.records",
    "InputError": "errors",
    "NodeFault": "run",
    "Params": "task",
    "Results": "state.results",
    "Run": "run",
    "RunRecord": "state.records",
    "Task": "task",
    "Trial": "run",
    "fingerprint": "files",
    "load": "api",
    "read": "api",
    "renew": "files",
    "replacing": "files",
    "submit": "api",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'campaign' has no attribute {name!r}")
        return getattr(importlib.import_module(f"campaign.{_HOMES[name]}"), name)

"""How a task declares its parameters, so that a manifest can be checked without loading torch."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict


class Params(BaseModel):
    """Base class of a task's parameters: a pydantic model that rejects unknown keys.

    A validator that raises ValueError has its message shown with the manifest's file and line.
    """

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, validate_default=True, protected_namespaces=()
    )
    # For a new parameter whose default is not what runs did before it existed: the value that they had.
    defaults_before: ClassVar[dict[str, Any]] = {}

    def identity(self) -> dict[str, Any]:
        """What tells one run from another. Override it to fix a value that has no bearing on the result."""
        return self.model_dump()

    def imports(self) -> list[str]:
        """The user's own code that these parameters name, as "module:name". It is checked and frozen too."""
        return []


def existing(path: Path) -> Path:
    """The absolute form of a path that must exist."""
    path = Path(os.path.expanduser(path)).absolute()
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    return path


# A file or folder that the task reads. Its content, not its name, is part of a run's identity.
DataPath = Annotated[Path, AfterValidator(existing)]


@dataclass(frozen=True)
class Task:
    """A function with declared parameters. Define it in a module that does not import torch."""

    function: str  # "package.module:function", imported only where the run executes
    params: type[Params]
    metric: str | None = None  # the headline, where the manifest names none
    goal: Literal["min", "max"] = "min"
    trial: str | None = None  # a function that finds the fastest way to train on a card; see docs/tasks.md
    conditions: tuple[str, ...] = ()  # parameters across which scores cannot be ranked, such as the target

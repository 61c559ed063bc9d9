"""Integration of a vector field. Gradients pass straight through the steps: there is no adjoint."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

Solver = Literal["euler", "rk4", "dopri5"]


def integrate(
    field: Callable[[Tensor], Tensor], start: Tensor, step: float, steps: int, solver: Solver
) -> list[Tensor]:
    """The solution of dz/dt = field(z) at the times step, 2·step, ..., steps·step."""
    if solver == "euler":
        states = [start]
        for _ in range(steps):
            states.append(torch.add(states[-1], field(states[-1]), alpha=step))
        return states[1:]

    from torchdiffeq import odeint  # slow to import, and no default needs it

    times = step * torch.arange(steps + 1, dtype=torch.float64, device=start.device)
    # torchdiffeq's default tolerances are finer than float32 can meet.
    return list(odeint(lambda _, z: field(z), start, times, method=solver, rtol=1e-5, atol=1e-6)[1:])

"""STGODE (Fang et al., KDD 2021): convolutions in time, then a linear ODE on two fixed graphs.

Shapes: B samples, T hours in, H hours out, N stations, F features, Q outputs, C width.
The six branches run as one: every weight has a leading branch axis, and the state is [6, N, T, B, C].
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from campaign_models.dropout import Dropout
from campaign_models.graphs import normalised
from campaign_models.ode import Solver, integrate

BRANCHES = ("geo0", "geo1", "geo2", "sem0", "sem1", "sem2")
RK4_STEP = 0.75  # the field's eigenvalues reach -3, and RK4 is stable while |step · eigenvalue| < 2.78
CPU_SAMPLES = 16  # at a time in evaluation, where samples are independent, to stay in a CPU's cache


class Causal(nn.Module):
    """A map of each hour and, if there is a dilation, of the hour that much earlier."""

    def __init__(self, inputs: int, outputs: int, dilation: int = 0) -> None:
        super().__init__()
        self.dilation = dilation
        taps = 2 if dilation else 1
        bound = (taps * inputs) ** -0.5
        self.weight = nn.Parameter(0.01 * torch.randn(len(BRANCHES), outputs, inputs, taps))
        self.bias = nn.Parameter(torch.empty(len(BRANCHES), outputs).uniform_(-bound, bound))

    def forward(self, z: Tensor) -> Tensor:
        if shift := min(self.dilation, z.shape[2]):
            z = torch.cat([functional.pad(z, (0, 0, 0, 0, shift, -shift)), z], dim=-1)
        weight = self.weight.permute(0, 3, 2, 1).flatten(1, 2)
        rows = z.flatten(1, 3).expand(len(BRANCHES), -1, -1)
        return torch.baddbmm(self.bias[:, None], rows, weight).view(len(BRANCHES), *z.shape[1:4], -1)


class Stage(nn.Module):
    """One ODE layer, a relu, and batch normalisation for each station."""

    def __init__(
        self, stations: int, history: int, width: int, tau: float, true_gradient: bool, solver: Solver
    ) -> None:
        super().__init__()
        self.tau, self.true_gradient, self.solver = tau, true_gradient, solver
        self.a = nn.Parameter(torch.full((len(BRANCHES), stations), 0.8))
        self.V = nn.Parameter(torch.eye(width).repeat(len(BRANCHES), 1, 1))
        self.d = nn.Parameter(torch.ones(len(BRANCHES), width))
        self.U = nn.Parameter(torch.eye(history).repeat(len(BRANCHES), 1, 1))
        self.e = nn.Parameter(torch.ones(len(BRANCHES), history))
        self.norm = nn.BatchNorm1d(len(BRANCHES) * stations)

    def field(self, graphs: Tensor, start: Tensor) -> Callable[[Tensor], Tensor]:
        """f(Z) = ½ σ(a) Â Z + Z W + Ω Z - 3 Z + Z₀: products along stations, channels and hours."""
        branches, stations, history, _, width = start.shape
        # The authors' program does not differentiate Z₀, so it does not follow the gradient of its loss.
        source = start if self.true_gradient else start.detach()
        on_stations = self.a.sigmoid()[..., None] / 2 * graphs
        on_channels = self.V * self.d.clamp(0, 1)[:, None] @ self.V.mT
        on_channels = on_channels - 3 * torch.eye(width, dtype=graphs.dtype, device=graphs.device)
        on_hours = self.U * self.e.clamp(0, 1)[:, None] @ self.U.mT
        on_hours = on_hours[:, None].expand(-1, stations, -1, -1).flatten(0, 1)
        by_channel, by_station, by_hour = (
            (branches, -1, width),
            (branches, stations, -1),
            (branches * stations, history, -1),
        )

        def field(z: Tensor) -> Tensor:
            f = torch.baddbmm(source.view(by_channel), z.view(by_channel), on_channels)
            f = torch.baddbmm(f.view(by_station), on_stations, z.view(by_station))
            return torch.baddbmm(f.view(by_hour), on_hours, z.view(by_hour)).view_as(z)

        return field

    def forward(self, graphs: Tensor, z: Tensor) -> Tensor:
        steps = math.ceil(self.tau / RK4_STEP) if self.solver == "rk4" else 1
        z = integrate(self.field(graphs, z), z, self.tau / steps, steps, self.solver)[-1]
        normal: Tensor = self.norm(z.relu().view(1, self.norm.num_features, -1))
        return normal.view_as(z)


class STGODE(nn.Module):
    """Maps x [B, T, N, F] to y [B, H, N, Q]. The graphs are those of `graphs.geographic` and `.semantic`.

    `true_gradient` differentiates the ODE's source term too. It changes training, but not the function.
    """

    graphs: Tensor

    def __init__(
        self,
        geographic: ArrayLike,
        semantic: ArrayLike,
        features: int,
        history: int = 12,
        horizon: int = 48,
        outputs: int = 1,
        *,
        width: int = 64,
        middle: int = 32,
        head_width: int | None = None,
        tau: float = 12.0,
        dropout: float = 0.2,
        true_gradient: bool = False,
        solver: Solver = "euler",
    ) -> None:
        super().__init__()
        self.horizon = horizon
        graphs = np.stack([normalised(geographic), normalised(semantic)]).repeat(len(BRANCHES) // 2, axis=0)
        self.register_buffer("graphs", torch.tensor(graphs, dtype=torch.get_default_dtype()))
        self.conv1 = Causal(features, width, dilation=1)
        self.conv2 = Causal(width, middle, dilation=2)
        self.conv3 = Causal(middle, width, dilation=4)
        self.skip = Causal(features, width)
        self.dropout = Dropout(dropout)
        self.stage1 = Stage(graphs.shape[1], history, width, tau, true_gradient, solver)
        self.stage2 = Stage(graphs.shape[1], history, width, tau, true_gradient, solver)
        self.head1 = nn.Linear(history * width, head_width or 32 * horizon)
        self.head2 = nn.Linear(self.head1.out_features, horizon * outputs)

    def convolve(self, x: Tensor) -> Tensor:
        """x [B, T, N, F] to the first state."""
        z = x = x.permute(2, 1, 0, 3).contiguous()[None]
        for conv in (self.conv1, self.conv2, self.conv3):
            z = self.dropout(conv(z).relu())
        skipped: Tensor = self.skip(x)
        return (z + skipped).relu()

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and not self.training and len(x) > CPU_SAMPLES:
            return torch.cat([self.forward(part) for part in torch.split(x, CPU_SAMPLES)])
        z = self.stage2(self.graphs, self.stage1(self.graphs, self.convolve(x)).relu())
        y: Tensor = self.head2(self.head1(z.amax(0).permute(2, 0, 1, 3).flatten(2)).relu())
        return y.view(*y.shape[:2], self.horizon, -1).transpose(1, 2)

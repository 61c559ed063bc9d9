"""STGODE (Fang et al., KDD 2021): convolutions in time, then a linear ODE on two fixed graphs.

Shapes: B samples, T hours in, H hours out, N stations, F features, Q outputs, C width.
The six branches run as one: every weight has a leading branch axis, and the state is [6, N, T, B, C].
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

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

    def forward(self, z: Tensor, dropout: Dropout | None = None) -> Tensor:
        """The map of z or, with `dropout`, dropout(relu(that))."""
        if shift := min(self.dilation, z.shape[2]):
            z = torch.cat([functional.pad(z, (0, 0, 0, 0, shift, -shift)), z], dim=-1)
        rows = z.flatten(1, 3).expand(len(BRANCHES), -1, -1)
        weight, bias = self.weight.permute(0, 3, 2, 1).flatten(1, 2), self.bias[:, None]
        y = torch.baddbmm(bias, rows, weight) if dropout is None else dropout.of_relu(rows, weight, bias)
        return y.view(len(BRANCHES), *z.shape[1:4], -1)


def _axes(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Views of a state as matrices: with channels for columns, stations for rows, and hours for rows."""
    return z.flatten(1, 3), z.flatten(2), z.flatten(0, 1).flatten(2)


def _products(z: Tensor, on_channels: Tensor, on_stations: Tensor, on_hours: Tensor) -> Tensor:
    by_channel, by_station, by_hour = _axes(z)
    total = torch.bmm(by_channel, on_channels)
    total.view_as(by_station).baddbmm_(on_stations, by_station)
    total.view_as(by_hour).baddbmm_(on_hours, by_hour)
    return total


class _Products(torch.autograd.Function):
    """Z W + A Z + Ω Z + s Z₀, for a Z₀ that equals Z and is not differentiated.

    The gradient by Z is the same sum with the matrices transposed. Autograd would write each term out.
    """

    @staticmethod
    def forward(
        ctx: Any, z: Tensor, on_channels: Tensor, on_stations: Tensor, on_hours: Tensor, s: float
    ) -> Tensor:
        ctx.save_for_backward(z, on_channels, on_stations, on_hours)
        return _products(z, torch.add(on_channels, _eye(on_channels), alpha=s), on_stations, on_hours)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        z, *matrices = ctx.saved_tensors
        gradient = gradient.reshape(z.shape).contiguous()
        (by_channel, by_station, by_hour), (d_channel, d_station, d_hour) = _axes(z), _axes(gradient)
        d_z = _products(gradient, *(matrix.mT for matrix in matrices)).view_as(z)
        return d_z, by_channel.mT @ d_channel, d_station @ by_station.mT, d_hour @ by_hour.mT, None


def _applied(z: Tensor, matrices: Sequence[Tensor], s: float = 0.0) -> Tensor:
    result: Tensor = _Products.apply(z, *(m.to(z.dtype) for m in matrices), s)  # type: ignore[no-untyped-call]
    return result


def _eye(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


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

    def matrices(self, graphs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """W - 3 I, ½ σ(a) Â and Ω: what the field does along channels, stations and hours."""
        on_channels = self.V * self.d.clamp(0, 1)[:, None] @ self.V.mT
        on_hours = self.U * self.e.clamp(0, 1)[:, None] @ self.U.mT
        return (
            torch.sub(on_channels, _eye(on_channels), alpha=3),
            self.a.sigmoid()[..., None] / 2 * graphs,
            on_hours[:, None].expand(-1, graphs.shape[1], -1, -1).flatten(0, 1),
        )

    def field(self, graphs: Tensor, start: Tensor) -> Callable[[Tensor], Tensor]:
        """f(Z) = ½ σ(a) Â Z + Z W + Ω Z - 3 Z + Z₀"""
        # The authors' program does not differentiate Z₀, so it does not follow the gradient of its loss.
        source, matrices = start if self.true_gradient else start.detach(), self.matrices(graphs)
        return lambda z: _applied(z, matrices).view_as(z) + source

    def euler(self, graphs: Tensor, z: Tensor) -> Tensor:
        """Z + τ f(Z) for Z₀ = Z. All of it is linear in Z, so the sums move into the small matrices."""
        on_channels, *others = (self.tau * matrix for matrix in self.matrices(graphs))
        differentiated, constant = (self.tau, 0.0) if self.true_gradient else (0.0, self.tau)
        on_channels = torch.add(on_channels, _eye(on_channels), alpha=1 + differentiated)
        return _applied(z, (on_channels, *others), constant)

    def forward(self, graphs: Tensor, z: Tensor) -> Tensor:
        if self.solver == "euler":
            end = self.euler(graphs, z).relu_()
        else:
            steps = math.ceil(self.tau / RK4_STEP) if self.solver == "rk4" else 1
            end = integrate(self.field(graphs, z), z, self.tau / steps, steps, self.solver)[-1].relu()
        normal: Tensor = self.norm(end.view(1, self.norm.num_features, -1))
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
            z = conv(z, self.dropout)
        skipped: Tensor = self.skip(x)
        return (z + skipped).relu_()

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and not self.training and len(x) > CPU_SAMPLES:
            return torch.cat([self.forward(part) for part in torch.split(x, CPU_SAMPLES)])
        z = self.stage2(self.graphs, self.stage1(self.graphs, self.convolve(x)).relu())
        y: Tensor = self.head2(self.head1(z.amax(0).permute(2, 0, 1, 3).flatten(2)).relu())
        return y.view(*y.shape[:2], self.horizon, -1).transpose(1, 2)

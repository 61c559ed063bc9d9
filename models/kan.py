"""Kolmogorov-Arnold networks, after Liu et al. (2024), *KAN: Kolmogorov-Arnold Networks*.

A layer is y_j = Σ_i W_ji act(x_i) + S_ji Σ_c C_jic B_c(x_i), with B-splines B_c on fixed, uniform knots.
Between two such knots only k + 1 bases are not zero, and they are the same k + 1 polynomials everywhere. So
they are evaluated directly, in place of the Cox-de Boor recursion over all bases.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

Activation = Literal["silu", "gelu", "mish"]
# Each with the operator that multiplies a gradient by its derivative.
ACTIVATIONS: dict[str, tuple[Any, Any]] = {
    "silu": (functional.silu, torch.ops.aten.silu_backward.default),
    "gelu": (functional.gelu, torch.ops.aten.gelu_backward.default),
    "mish": (functional.mish, torch.ops.aten.mish_backward.default),
}
LOW, HIGH = -1.0, 1.0  # the range that the grid divides


def _coefficient(degree: int, basis: int, power: int) -> float:
    """The coefficient of f^power in the basis-th spline that is not zero at the fraction f of an interval."""
    if power > degree:
        return 0.0
    terms = (
        (-1) ** knot * math.comb(degree + 1, knot) * (degree - basis - knot) ** (degree - power)
        for knot in range(degree - basis + 1)
    )
    return math.comb(degree, power) * sum(terms) / math.factorial(degree)


class Features(nn.Module):
    """[act(x), B_0(x), B_1(x), …] for several layers that share a grid and may differ in degree.

    x is (..., layers, 1, inputs, batch), and the features take the place of the 1. The batch is last so that
    every step vectorises. A layer of lower degree has spare features at the end, which are zero or unused.
    """

    values: Tensor  # polynomial coefficients, highest power first: (power, layers, k + 1, 1, 1)
    slopes: Tensor  # the same for the derivative in x
    offsets: Tensor  # from an interval to the slots of its k + 1 splines
    numbers: Tensor  # of all slots
    origin: Tensor

    def __init__(self, grid: int, degrees: Sequence[int], activation: Activation) -> None:
        super().__init__()
        if grid < 1 or min(degrees) < 1:
            raise ValueError(f"grid and degree must be at least 1, not {grid} and {min(degrees)}")
        self.activation = activation
        self.density = grid / (HIGH - LOW)
        self.count = 1 + grid + max(degrees)
        order = range(max(degrees) + 1)
        table = [[[_coefficient(k, basis, power) for basis in order] for k in degrees] for power in order]
        values = torch.tensor(table)[..., None, None]
        slopes = values[1:] * self.density * torch.tensor(order[1:]).view(-1, 1, 1, 1, 1)
        self.register_buffer("values", values.flip(0), persistent=False)
        self.register_buffer("slopes", slopes.flip(0), persistent=False)
        self.register_buffer("offsets", torch.tensor(order).view(-1, 1, 1) + 1, persistent=False)
        self.register_buffer("numbers", torch.arange(self.count).view(-1, 1, 1), persistent=False)
        self.register_buffer("origin", torch.tensor(-LOW * self.density), persistent=False)

    def _assemble(self, x: Tensor, first: Tensor, polynomials: Tensor) -> Tensor:
        position = torch.add(self.origin, x, alpha=self.density)
        interval = position.floor()
        fraction = position.sub_(interval)
        active, *lower = polynomials.unbind()
        for coefficient in lower:
            active = torch.addcmul(coefficient, active, fraction)
        if not lower:
            active = active.expand(*x.shape[:-3], -1, *x.shape[-2:])
        if x.is_cpu:
            # Splines off the ends of the knots land in the first slot or one past the last, and are dropped.
            slot = (interval.long() + self.offsets).clamp_(0, self.count)
            slots = x.new_zeros(*x.shape[:-3], self.count + 1, *x.shape[-2:]).scatter_(-3, slot, active)
        else:
            # On a GPU a repeatable scatter is a sort. So each slot fetches its spline, or a zero beside them.
            spline = (self.numbers - interval.long()).clamp_(0, len(self.offsets) + 1)
            slots = functional.pad(active, (0, 0, 0, 0, 1, 1)).gather(-3, spline)
        slots.narrow(-3, 0, 1).copy_(first)
        return slots.narrow(-3, 0, self.count)

    def at(self, x: Tensor) -> Tensor:
        return self._assemble(x, ACTIVATIONS[self.activation][0](x), self.values)

    def derivatives_at(self, x: Tensor) -> Tensor:
        return self._assemble(x, ACTIVATIONS[self.activation][1](torch.ones_like(x), x), self.slopes)


class _Layer(torch.autograd.Function):
    """One node with the exact derivative: recording each small step would cost more than its arithmetic."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, base: Tensor, scale: Tensor, spline: Tensor, features: Features
    ) -> Tensor:
        x = x.T.contiguous()[None, None]
        expanded = features.at(x).view(-1, x.shape[-1])
        weights = torch.cat([base, scale * spline], dim=1).flatten(1)
        ctx.save_for_backward(x, scale, spline, expanded, weights)
        ctx.features = features
        return (weights @ expanded).T

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, spline, expanded, weights = ctx.saved_tensors
        dy, dx = dy.T, None
        if ctx.needs_input_grad[0]:
            slopes = ctx.features.derivatives_at(x)[0]
            dx = slopes.mul_((weights.T @ dy).view_as(slopes)).sum(0).T
        dweights = (dy @ expanded.T).view(len(dy), -1, x.shape[2])
        dspline = dweights[:, 1:]
        return dx, dweights[:, :1], (dspline * spline).sum(1, keepdim=True), dspline * scale, None


class KANLayer(nn.Module):
    """(batch, inputs) to (batch, outputs), with inputs × outputs × (G + k + 2) parameters."""

    def __init__(
        self, inputs: int, outputs: int, grid: int = 5, degree: int = 3, activation: Activation = "silu"
    ) -> None:
        super().__init__()
        self.grid, self.degree = grid, degree
        self.features = Features(grid, [degree], activation)
        bound = inputs**-0.5
        self.W = nn.Parameter(torch.empty(outputs, 1, inputs).uniform_(-bound, bound))
        self.S = nn.Parameter(torch.empty(outputs, 1, inputs).uniform_(-bound, bound))
        noise = torch.empty(outputs, grid + 1, inputs).uniform_(-0.05 / grid, 0.05 / grid)
        fit = torch.linalg.pinv(self.bases(torch.linspace(LOW, HIGH, grid + 1))) @ noise
        self.C = nn.Parameter(fit.contiguous())  # (outputs, G + k, inputs)

    def bases(self, x: Tensor) -> Tensor:
        """B_c(x): (points,) to (points, G + k)."""
        return self.features.at(x.view(1, 1, 1, -1))[0, 1:, 0].T

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = _Layer.apply(x, self.W, self.S, self.C, self.features)  # type: ignore[no-untyped-call]
        return y


class KAN(nn.Module):
    """Two layers over the last `steps` of a window: (batch, steps or more, inputs) to (batch, 1)."""

    def __init__(self, inputs: int, steps: int) -> None:
        super().__init__()
        self.steps = steps
        hidden = 2 * inputs + 1
        self.layers = nn.Sequential(KANLayer(steps * inputs, hidden), KANLayer(hidden, 1))

    def forward(self, window: Tensor) -> Tensor:
        forecast: Tensor = self.layers(window[:, -self.steps :].flatten(1))
        return forecast

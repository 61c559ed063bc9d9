"""TKAN, after Genet and Inzirillo (2024), *TKAN: Temporal Kolmogorov-Arnold Networks*.

For the input x of one step, with a memory s_l for each KAN sub-layer:

    r_l = KAN_l(A_l x + D_l s_l)        s_l ← p_l r_l + q_l s_l
    i, f, g = σ(Wx x + Wh h + b)        o = σ(Wo [r_1 … r_L] + bo)
    c ← f c + i g                       h = o tanh(c)

The sub-layers never read h or c. So they run first, all at once, and whatever needs no earlier step is
computed for the whole window in one product.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from campaign_models.kan import Activation, Features, KANLayer


def _glorot(*shape: int, fans: int) -> nn.Parameter:
    bound = (6 / fans) ** 0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def _orthogonal(rows: int, columns: int) -> Tensor:
    return nn.init.orthogonal_(torch.empty(rows, columns)).contiguous()


class _SubLayers(torch.autograd.Function):
    """The recurrence of r and s. Going back, only the gradient of s must wait for the later steps.

    `driven` is A x: (steps, layers, inputs, batch). The result is r: (steps, layers, width, batch).
    """

    @staticmethod
    def forward(
        ctx: Any, driven: Tensor, weights: Tensor, D: Tensor, p: Tensor, q: Tensor, features: Features
    ) -> Tensor:
        s = driven.new_zeros(*weights.shape[:2], driven.shape[-1])
        steps = []
        for ax in driven:
            z = torch.baddbmm(ax, D, s).unsqueeze(1)
            expanded = features.at(z).flatten(1, 2)
            r = torch.bmm(weights, expanded)
            steps.append((s, z, expanded, r))
            s = torch.addcmul(p * r, q, s)
        memories, inputs, ctx.expanded, responses = zip(*steps, strict=True)
        r = torch.stack(responses)
        ctx.save_for_backward(weights, D, p, q, torch.stack(memories), torch.stack(inputs), r)
        ctx.features = features
        return r

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weights, D, p, q, s, z, r = ctx.saved_tensors
        dweights, ds = torch.zeros_like(weights), torch.zeros_like(s[0])
        weights, D = weights.mT, D.mT
        steps = []
        for dr, slopes, expanded in reversed(
            list(zip(gradient, ctx.features.derivatives_at(z), ctx.expanded, strict=True))
        ):
            dr = torch.addcmul(dr, p, ds)
            dweights.baddbmm_(dr, expanded.mT)
            dz = torch.bmm(weights, dr).view_as(slopes).mul_(slopes).sum(1)
            steps.append((dz, ds))
            ds = torch.baddbmm(q * ds, D, dz)
        dz, ds = (torch.stack(values[::-1]) for values in zip(*steps, strict=True))
        dp, dq = ((ds * factor).sum(0).sum(-1, keepdim=True) for factor in (r, s))
        return dz, dweights, (dz @ s.mT).sum(0), dp, dq, None


class TKAN(nn.Module):
    """(batch, steps, inputs) to (batch, 1), with a sub-layer for each of `degrees`.

    With one unit the forecast is the last h, which lies in (0, 1). More units get a linear read-out.
    """

    def __init__(
        self,
        inputs: int,
        degrees: Sequence[int] = (1, 2, 3, 4, 5),
        grid: int = 5,
        activation: Activation = "silu",
        units: int = 1,
    ) -> None:
        super().__init__()
        layers, width = len(degrees), 2 * inputs + 1
        self.units = units
        self.features = Features(grid, degrees, activation)
        self.kans = nn.ModuleList(KANLayer(inputs, width, grid, degree, activation) for degree in degrees)
        self.A = nn.Parameter(torch.stack([_orthogonal(inputs, inputs) for _ in degrees]))
        self.D = _glorot(layers, inputs, width, fans=inputs + width)
        self.p = _glorot(layers, width, 1, fans=2 * width)
        self.q = _glorot(layers, width, 1, fans=2 * width)
        self.Wx = _glorot(3 * units, inputs, fans=3 * units + inputs)
        self.Wh = nn.Parameter(_orthogonal(3 * units, units))
        self.b = nn.Parameter(torch.zeros(3 * units, 1))
        self.Wo = _glorot(units, layers * width, fans=units + layers * width)
        self.bo = nn.Parameter(torch.zeros(units, 1))
        self.readout = nn.Linear(units, 1) if units > 1 else nn.Identity()

    def responses(self, x: Tensor) -> Tensor:
        """[r_1 … r_L] of every step: (steps, inputs, batch) to (steps, layers × width, batch)."""
        own = [torch.cat([kan.W, kan.S * kan.C], dim=1) for kan in self.kans if isinstance(kan, KANLayer)]
        weights = torch.stack([functional.pad(w, (0, 0, 0, self.features.count - w.shape[1])) for w in own])
        r: Tensor = _SubLayers.apply(  # type: ignore[no-untyped-call]
            self.A @ x.unsqueeze(1), weights.flatten(2), self.D, self.p, self.q, self.features
        )
        return r.flatten(1, 2)

    def forward(self, window: Tensor) -> Tensor:
        x = window.permute(1, 2, 0).contiguous()
        output_gates = torch.sigmoid(self.Wo @ self.responses(x) + self.bo)
        h = c = x.new_zeros(self.units, x.shape[2])
        for driven, o in zip(self.Wx @ x + self.b, output_gates, strict=True):
            i, f, g = torch.addmm(driven, self.Wh, h).sigmoid().chunk(3)
            c = torch.addcmul(f * c, i, g)
            h = o * c.tanh()
        forecast: Tensor = self.readout(h.T)
        return forecast

"""MTGODE (Jin et al., IEEE TKDE 35(9)): a temporal ODE around a spatial ODE on a learned graph.

Shapes: B samples, T hours in, H hours out, N stations, F features, Q outputs, C width, S spatial steps.
The state is [N, C, time, B], so that propagation and read-out are two products with no copy between them.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from campaign_models.dropout import Dropout
from campaign_models.ode import Solver, integrate

TAPS = (2, 3, 6, 7)
REACH = max(TAPS) - 1  # positions that each temporal step uses up
CPU_SAMPLES = 16  # at a time: a whole batch's 180 MB of propagated signals would overflow a CPU's cache


class MTGODE(nn.Module):
    """Maps x [B, T, N, F] to y [B, H, N, Q].

    `solver` integrates the spatial ODE. The temporal field shortens its window at each call, so only Euler
    steps are defined for it.
    """

    def __init__(
        self,
        stations: int,
        features: int,
        horizon: int = 48,
        outputs: int = 1,
        *,
        width: int = 64,
        head_width: int = 128,
        embedding: int = 40,
        neighbours: int = 20,
        dropout: float = 0.1,
        saturation: float = 3.0,
        gain: float = 2.0,
        time_steps: int = 4,
        time_step: float = 0.25,
        space_steps: int = 4,
        space_step: float = 0.25,
        solver: Solver = "euler",
    ) -> None:
        super().__init__()
        if width % len(TAPS):
            raise ValueError(f"MTGODE's width must be a multiple of {len(TAPS)}, not {width}.")
        self.horizon, self.neighbours, self.saturation, self.gain = horizon, neighbours, saturation, gain
        self.time_steps, self.time_step = time_steps, time_step
        self.space_steps, self.space_step, self.solver = space_steps, space_step, solver
        self.emb1 = nn.Parameter(torch.randn(stations, embedding))
        self.emb2 = nn.Parameter(torch.randn(stations, embedding))
        self.lin1 = nn.Linear(embedding, embedding)
        self.lin2 = nn.Linear(embedding, embedding)
        self.lift = nn.Linear(features, width)
        self.filters = nn.ModuleDict({str(n): nn.Conv1d(width, width // len(TAPS), n) for n in TAPS})
        self.gates = nn.ModuleDict({str(n): nn.Conv1d(width, width // len(TAPS), n) for n in TAPS})
        self.dropout = Dropout(dropout)
        self.fwd = nn.Linear((space_steps + 1) * width, width)
        self.rev = nn.Linear((space_steps + 1) * width, width)
        self.norm = nn.LayerNorm([width, stations])
        self.head1 = nn.Linear(width, head_width // 2)
        self.head2 = nn.Linear(head_width // 2, head_width)
        self.head3 = nn.Linear(head_width, horizon * outputs)

    def dense_graph(self) -> Tensor:
        """All learned edges, [N, N]."""
        first = torch.tanh(self.saturation * self.lin1(self.emb1))
        second = torch.tanh(self.saturation * self.lin2(self.emb2))
        product = first @ second.T
        return torch.tanh(self.saturation * (product - product.T)).relu()

    def graph(self) -> Tensor:
        """Each station's strongest edges. Noise breaks near ties in training; evaluation has none."""
        dense = self.dense_graph()
        score = dense.detach() + 0.01 * torch.rand_like(dense) if self.training else dense.detach()
        kept = score.argsort(dim=1, descending=True, stable=True)[:, : self.neighbours]
        return dense * torch.zeros_like(score).scatter_(1, kept, 1.0)

    def propagators(self, graph: Tensor) -> Tensor:
        """The matrices that carry a signal to each step of the spatial ODE, [2, S, N, N]: forward, reverse.

        The field is linear, so integrating it once from the identity serves every signal.
        """
        eye = torch.eye(len(graph), dtype=graph.dtype, device=graph.device).expand(2, -1, -1)
        looped = torch.stack([graph, graph.T]) + eye
        scale = looped.sum(-1, keepdim=True).rsqrt()
        operator = self.gain / 2 * (scale * looped * scale.mT - eye)
        return torch.stack(
            integrate(operator.bmm, eye, self.space_step, self.space_steps, self.solver), dim=1
        )

    def convolution(self) -> tuple[Tensor, Tensor]:
        """The eight temporal branches as one kernel [2C, C, 7] and its bias. The added taps never train."""
        branches = [dict(conv.named_parameters()) for conv in (*self.filters.values(), *self.gates.values())]
        kernels = [functional.pad(b["weight"], (REACH + 1 - b["weight"].shape[-1], 0)) for b in branches]
        return torch.cat(kernels), torch.cat([branch["bias"] for branch in branches])

    def read_out(self, scale: float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
        """Propagators [N·(2S+1), N], the weights on their results [C, (2S+1)·C], and the bias [C, 1].

        `scale` multiplies the field, which is cheaper here than on the signal.
        """
        # The graph learner saturates, so reduced precision would tie most of its edges.
        with torch.autocast(self.emb1.device.type, enabled=False):
            steps = self.propagators(self.graph()).flatten(0, 1)
        stations, width = len(self.emb1), self.fwd.out_features
        steps = torch.cat([torch.eye(stations, dtype=steps.dtype, device=steps.device)[None], steps])
        fwd, rev = self.fwd.weight, self.rev.weight
        # Both directions start from the same signal, so their first blocks add.
        weight = torch.cat([fwd[:, :width] + rev[:, :width], fwd[:, width:], rev[:, width:]], dim=1)
        bias = self.fwd.bias + self.rev.bias
        return steps.transpose(0, 1).flatten(0, 1), scale * self.dropout.gain * weight, scale * bias[:, None]

    def field(self, z: Tensor, convolution: tuple[Tensor, Tensor], read_out: tuple[Tensor, ...]) -> Tensor:
        """The temporal field, at all but the first REACH positions of z."""
        (kernel, kernel_bias), (steps, weight, bias) = convolution, read_out
        signal, gate = functional.conv2d(z, kernel[..., None], kernel_bias).chunk(2, dim=1)
        v = self.dropout.thinned(signal.tanh() * gate.sigmoid())
        visited = (steps @ v.flatten(1)).view(len(v), weight.shape[1], -1)
        return torch.baddbmm(bias, weight.expand(len(v), -1, -1), visited).view_as(v)

    def encode(self, x: Tensor) -> Tensor:
        """The state at the last position after all temporal steps, [B, C, N]."""
        reach = REACH * self.time_steps + 1
        if x.shape[1] > reach:
            raise ValueError(
                f"MTGODE with {self.time_steps} time steps sees {reach} hours, not {x.shape[1]}. "
                f"Each further time step adds {REACH}."
            )
        (kernel, bias), read_out = self.convolution(), self.read_out(self.time_step)
        # The first state is affine in x, so the first step convolves F channels instead of C.
        on_x = torch.einsum("ocj,cf->ofj", kernel, self.lift.weight), bias + kernel.sum(-1) @ self.lift.bias
        ends = []
        for part in torch.split(x, CPU_SAMPLES if x.is_cpu else len(x)):
            padded = functional.pad(part.permute(2, 3, 1, 0), (0, 0, reach - x.shape[1], 0)).contiguous()
            z = functional.conv2d(padded[:, :, REACH:], self.lift.weight[..., None, None], self.lift.bias)
            z = z + self.field(padded, on_x, read_out)
            for _ in range(self.time_steps - 1):
                z = z[:, :, REACH:] + self.field(z, (kernel, bias), read_out)
            ends.append(z.squeeze(2).permute(2, 1, 0))
        return torch.cat(ends)

    def forward(self, x: Tensor) -> Tensor:
        z = self.norm(self.encode(x)).mT
        y: Tensor = self.head3(self.head2(self.head1(z).relu()).relu())
        return y.view(*y.shape[:2], self.horizon, -1).transpose(1, 2)

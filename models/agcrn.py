"""AGCRN (Bai et al., NeurIPS 2020): a recurrent network on a learned graph, with weights for each station.

Shapes: B samples, T hours in, H hours out, N stations, F features, Q outputs, U width, K supports.
Signals are [N, channels, B], so that a graph filter is two products with no copy between them.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn


def spread(supports: Tensor, signal: Tensor) -> Tensor:
    """[S_0 v ; ... ; S_(K-1) v]: [N, I, B] to [N, K·I, B], with supports as [N·K, N]."""
    return (supports @ signal.flatten(1)).view(len(signal), -1, signal.shape[-1])


class Filter(nn.Module):
    """A pool of weights, from which each station mixes its own by its embedding."""

    def __init__(self, embedding: int, supports: int, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.parts = [inputs, width]
        self.weight = nn.Parameter(torch.empty(embedding, supports, inputs + width, outputs))
        self.bias = nn.Parameter(torch.empty(embedding, outputs))

    def forward(self, node: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The part due to the spread inputs [N, outputs, T·B], and the state's weights [N, outputs, K·U]."""
        on_input, on_state = (
            torch.tensordot(node, pool.flatten(1, 2), dims=1).mT
            for pool in torch.split(self.weight, self.parts, 2)
        )
        return torch.baddbmm((node @ self.bias)[..., None], on_input, inputs), on_state


class Cell(nn.Module):
    """One step of a gated recurrent unit, given the part of each filter that is due to the input."""

    repeated = True  # compile this, not the unrolled loop

    def forward(
        self, state: Tensor, supports: Tensor, gate: Tensor, gate_w: Tensor, cand: Tensor, cand_w: Tensor
    ) -> Tensor:
        reset, update = torch.baddbmm(gate, gate_w, spread(supports, state)).sigmoid().chunk(2, dim=1)
        candidate = torch.baddbmm(cand, cand_w, spread(supports, reset * state)).tanh()
        return torch.lerp(candidate, state, update)


class Layer(nn.Module):
    def __init__(self, embedding: int, supports: int, inputs: int, width: int) -> None:
        super().__init__()
        self.gate = Filter(embedding, supports, inputs, width, 2 * width)
        self.cand = Filter(embedding, supports, inputs, width, width)
        self.cell = Cell()

    def forward(self, node: Tensor, supports: Tensor, sequence: Tensor) -> list[Tensor]:
        """[N, I, T, B] to the T states, each [N, U, B]."""
        inputs = spread(supports, sequence.flatten(2))
        (gate, gate_w), (cand, cand_w) = self.gate(node, inputs), self.cand(node, inputs)
        gates, cands = (part.unflatten(2, sequence.shape[2:]).unbind(2) for part in (gate, cand))
        # The state starts at zero, so the first step needs no product.
        states = [(1 - gates[0].chunk(2, dim=1)[1].sigmoid()) * cands[0].tanh()]
        for gate, cand in zip(gates[1:], cands[1:], strict=True):
            states.append(self.cell(states[-1], supports, gate, gate_w, cand, cand_w))
        return states


class AGCRN(nn.Module):
    """Maps x [B, T, N, F] to y [B, H, N, Q]."""

    def __init__(
        self,
        stations: int,
        features: int,
        horizon: int = 48,
        outputs: int = 1,
        *,
        width: int = 64,
        layers: int = 2,
        embedding: int = 10,
        supports: int = 2,
    ) -> None:
        super().__init__()
        if supports < 2:
            raise ValueError(f"AGCRN needs at least 2 supports, not {supports}.")
        self.horizon, self.support_count = horizon, supports
        self.node = nn.Parameter(torch.empty(stations, embedding))
        self.layers = nn.ModuleList(
            Layer(embedding, supports, width if number else features, width) for number in range(layers)
        )
        self.head = nn.Linear(width, horizon * outputs)

        for name, weight in self.named_parameters():
            if not name.startswith("head."):
                nn.init.xavier_uniform_(weight)
        # The authors' head is a convolution with a kernel of U taps, which gives this bound.
        nn.init.xavier_uniform_(self.head.weight[:, None])
        nn.init.uniform_(self.head.bias)

    def supports(self) -> Tensor:
        """Chebyshev polynomials of the learned graph, [K, N, N]."""
        with torch.autocast(self.node.device.type, enabled=False):
            graph = (self.node @ self.node.T).relu().softmax(1)
            terms = [torch.eye(len(graph), dtype=graph.dtype, device=graph.device), graph]
            while len(terms) < self.support_count:
                terms.append(2 * graph @ terms[-1] - terms[-2])
        return torch.stack(terms)

    def forward(self, x: Tensor) -> Tensor:
        supports = self.supports().transpose(0, 1).flatten(0, 1)
        first, *others = self.layers
        states = first(self.node, supports, x.permute(2, 3, 1, 0))
        for layer in others:
            states = layer(self.node, supports, torch.stack(states, dim=2))
        y: Tensor = self.head(states[-1].permute(2, 0, 1))
        return y.view(*y.shape[:2], self.horizon, -1).transpose(1, 2)

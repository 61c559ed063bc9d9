"""MaGMA's four edge types over consecutive slices of a grid of patches.

Node states are [T, N, D]: slices, nodes in row-major order, channels. Spatial and temporal edges are regular,
so their means are a box filter and two shifts. Only the similarity edges need an index.
"""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


class Edge(enum.IntEnum):
    """The edge types, numbered as they lie along an axis of weights or means."""

    SPATIAL = 0
    TEMPORAL = 1
    MULTI_STEP = 2
    SIMILARITY = 3


LAGS = {Edge.TEMPORAL: (1,), Edge.MULTI_STEP: (1, 2)}  # in slices, from source to receiver
REACH = max(LAGS[Edge.MULTI_STEP])  # how far back one block sees


def require_causal(edges: Tensor, nodes: int) -> None:
    """Refuse edges [2, E] that run back in time: the next slice's history is this slice's target."""
    source, receiver = edges // nodes
    if (source > receiver).any():
        at = int((source > receiver).int().argmax())
        raise ValueError(f"an edge from slice {source[at]} to slice {receiver[at]} would leak the future")


class Lattice:
    """The subgraph that T consecutive slices induce."""

    def __init__(self, rows: int, wrap: bool, similar: Tensor, without: Collection[Edge] = ()) -> None:
        """similar: [T, N, K], each node's nearest nodes in its own slice. It sends to them."""
        self.slices, self.nodes, _ = similar.shape
        self.rows, self.wrap = rows, wrap
        self.kinds = [kind for kind in Edge if kind not in without]
        first = torch.arange(self.slices, device=similar.device) * self.nodes
        self.receivers = (similar + first[:, None, None]).flatten(0, 1)  # [T·N, K]
        # The same edges by receiver. Sorted once here, since a repeatable scatter would sort at every call.
        receivers, order = self.receivers.flatten().sort(stable=True)
        self.senders = order // max(1, similar.shape[-1])
        self.offsets = torch.searchsorted(receivers, torch.arange(len(self.receivers), device=similar.device))
        ones = torch.ones(self.slices, self.nodes, 1, device=similar.device)
        self.degrees = torch.cat([self._sum(kind, ones) * (kind in self.kinds) for kind in Edge], dim=-1)

    def _sum(self, kind: Edge, h: Tensor) -> Tensor:
        """[T, N, D]: the sum of the sources' states at each receiver."""
        if kind is Edge.SPATIAL:
            return _Symmetric.apply(h, self)  # type: ignore[no-untyped-call,no-any-return]
        if kind is Edge.SIMILARITY:
            return _Similar.apply(h, self)  # type: ignore[no-untyped-call,no-any-return]
        first, *others = (F.pad(h, (0, 0, 0, 0, lag, 0))[: self.slices] for lag in LAGS[kind])
        return sum(others, first)

    def neighbours(self, h: Tensor) -> Tensor:
        """The sum over the eight neighbours, as a sum along rows and then along columns."""
        grid = torch.unflatten(h, 1, (self.rows, -1))
        line = grid.clone()
        line[:, :, 1:] += grid[:, :, :-1]
        line[:, :, :-1] += grid[:, :, 1:]
        if self.wrap:
            line[:, :, 0] += grid[:, :, -1]
            line[:, :, -1] += grid[:, :, 0]
        box = line - grid
        box[:, 1:] += line[:, :-1]
        box[:, :-1] += line[:, 1:]
        return box.flatten(1, 2)

    def means(self, h: Tensor) -> Tensor:
        """[T, N, D] → [4, T, N, D]: the mean of the sources' states for each edge type; 0 with no source."""
        sums = [self._sum(kind, h) if kind in self.kinds else torch.zeros_like(h) for kind in Edge]
        return torch.stack(sums) / self.degrees.clamp(min=1).movedim(-1, 0)[..., None]

    def shares(self) -> Tensor:
        """[T, N, 4]: each type's share of the edges into a node."""
        return self.degrees / self.degrees.sum(dim=-1, keepdim=True).clamp(min=1)

    def edges(self) -> dict[Edge, Tensor]:
        """The same graph as lists [2, E] of sources and receivers, checked for causality."""
        node = torch.arange(self.slices * self.nodes, device=self.receivers.device)
        columns = self.nodes // self.rows
        row, column = node[: self.nodes] // columns, node[: self.nodes] % columns
        apart = (column[:, None] - column).abs()
        if self.wrap:
            apart = torch.minimum(apart, columns - apart)
        adjacent = (torch.maximum((row[:, None] - row).abs(), apart) == 1).nonzero().T
        lists = {
            Edge.SPATIAL: (adjacent[:, None] + node[:: self.nodes, None]).flatten(1),
            Edge.SIMILARITY: torch.stack([node.repeat(self.receivers.shape[1]), self.receivers.T.flatten()]),
        }
        for kind, lags in LAGS.items():
            pairs = torch.cat([torch.stack([node, node + lag * self.nodes]) for lag in lags], dim=1)
            lists[kind] = pairs[:, (pairs[1] >= 0) & (pairs[1] < len(node))]
        for pairs in lists.values():
            require_causal(pairs, self.nodes)
        return {kind: lists[kind] for kind in self.kinds}


class _Symmetric(torch.autograd.Function):
    """The spatial sum is its own transpose, which spares autograd a copy for every slice assignment."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, lattice: Lattice) -> Tensor:
        ctx.lattice = lattice
        return lattice.neighbours(h)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.lattice.neighbours(gradient), None


def _bags(h: Tensor, members: Tensor, offsets: Tensor) -> Tensor:
    """For each node, the sum of h over its stretch of `members`, which begins at its offset."""
    return F.embedding_bag(members, h.detach().flatten(0, 1), offsets, mode="sum").view_as(h)


class _Similar(torch.autograd.Function):
    """The sum along the similarity edges. A node gathers from its senders, or going back, its receivers."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, lattice: Lattice) -> Tensor:
        ctx.receivers = lattice.receivers
        return _bags(h, lattice.senders, lattice.offsets)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        nodes, count = ctx.receivers.shape
        offsets = count * torch.arange(nodes, device=gradient.device)
        return _bags(gradient, ctx.receivers.flatten(), offsets), None

"""MaGMA as its equations are written, with a message for every edge: the reference for the fast form."""

import torch
from torch.nn import functional as F

from campaign_models.magma import LIMIT, Magma
from campaign_models.magma_graph import Edge


def scatter_mean(messages, receivers, count):
    total = messages.new_zeros(count, messages.shape[1]).index_add(0, receivers, messages)
    return total / torch.bincount(receivers, minlength=count).clamp(min=1)[:, None]


class PlainMagma(Magma):
    """Takes `Lattice.edges()` in place of the lattice."""

    per_edge = True  # False: average the gathered states first, and multiply once for each type

    def encode_column(self, column):
        if self.column is None:
            return super().encode_column(column)
        part = self.column
        states, _ = part.gru(part.embed(column.permute(2, 0, 3, 1).flatten(1, 2)))
        states = part.mlp_norm(states + part.mlp(states))
        states = part.attention_norm(states + part.attention(states, states, states, need_weights=False)[0])
        encoded = part.out(states.mean(dim=0))
        return ((0.5 + 1.5 * self.gamma(encoded).sigmoid()) * encoded).unflatten(0, (len(column), -1))

    def _experts(self, start, edges):
        count = start.shape[0] * start.shape[1]
        embedded = 0
        if edges:
            kinds = torch.cat([torch.full((pairs.shape[1],), kind) for kind, pairs in edges.items()])
            embedded = scatter_mean(self.edge_types[kinds], torch.cat(list(edges.values()), dim=1)[1], count)
        states = []
        for expert in self.experts:
            h = start.flatten(0, 1)
            for block in expert:
                message = block.own(h) + embedded
                for kind, (sources, receivers) in edges.items():
                    weight = torch.einsum("k,kio->io", block.mix[:, Edge(kind)], block.bases)
                    gathered = h.index_select(0, sources)
                    if self.per_edge:
                        message = message + scatter_mean(gathered @ weight, receivers, count)
                    else:
                        message = message + scatter_mean(gathered, receivers, count) @ weight
                _, norm, dropout = block.update
                h = (h + dropout(norm(F.gelu(message)))).clamp(-LIMIT, LIMIT)
            states.append(h.view_as(start))
        return states

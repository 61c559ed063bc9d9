"""Train MaGMA or a sequence baseline on a graph's slices, and forecast with it."""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np
import torch
from torch import Tensor, nn

from campaign_jobs.planets.archive import Array
from campaign_jobs.planets.build import Stopped
from campaign_jobs.planets.graph import Graph
from campaign_jobs.planets.loss import total_loss
from campaign_jobs.planets.periods import Period
from campaign_jobs.planets.scores import Forecasts
from campaign_jobs.planets.task import ForecastParams, Part
from campaign_jobs.training.device import sent
from campaign_jobs.training.trainer import Fit, Trainer
from campaign_models.magma import CONTEXT, Magma, Output, Persistence, Sizes, split_features
from campaign_models.magma_graph import Edge, Lattice
from campaign_models.recurrent import Recurrent
from campaign_models.tcn import TCN

NOISE = 0.002  # the SD of what training adds to the scaled last values
EDGES = {
    "edges": list(Edge),
    "temporal edges": [Edge.TEMPORAL, Edge.MULTI_STEP],
    "spatial edges": [Edge.SPATIAL],
    "similarity edges": [Edge.SIMILARITY],
}


@dataclass
class Batch:
    """Consecutive slices with no gap between them. The first `context` are there only to be seen."""

    features: Tensor
    column: Tensor
    similar: Tensor
    targets: Tensor
    flag: Tensor  # on the host, which draws the loss's rows by it
    context: int


class Sequential(nn.Module):
    """A network that sees one node's history and nothing else."""

    def __init__(self, network: nn.Module, persistence: Persistence) -> None:
        super().__init__()
        self.network, self.persistence = network, persistence

    def forward(self, features: Tensor) -> Output:
        history, _ = split_features(features, self.persistence.sizes)
        change = self.network(history.flatten(0, 1).transpose(1, 2)).unflatten(0, history.shape[:2])
        return Output(self.persistence(history, change))


def make_network(graph: Graph, params: ForecastParams) -> Magma | Sequential:
    layout = graph.layout
    sizes = Sizes(
        variables=len(layout.variables),
        window=layout.window,
        features=len(graph.statistics.features.mean),
        channels=len(layout.column),
        horizons=len(layout.horizons),
        outputs=len(layout.outputs),
        regime=bool(layout.regime),
    )
    persistence = Persistence(sizes, *(torch.from_numpy(part).float() for part in graph.last_value()))
    outputs = sizes.horizons * sizes.outputs
    if params.model == "lstm" or params.model == "gru":
        network = Recurrent(params.model, sizes.variables, outputs, hidden=128, layers=2, dropout=0.0)
        return Sequential(network, persistence)
    if params.model == "tcn":
        return Sequential(TCN(sizes.variables, outputs), persistence)
    return Magma(sizes, persistence, params.width, params.dropout)


def _join(outputs: list[Output]) -> Output:
    forecast, *others = (None if part[0] is None else torch.cat(part) for part in zip(*outputs, strict=True))
    assert forecast is not None
    return Output(forecast, *others)


class Network:
    """A network, with the graph that it is trained and tested on. The trainer's samples are slices."""

    def __init__(self, graph: Graph, params: ForecastParams, trainer: Trainer) -> None:
        self.graph, self.params, self.trainer = graph, params, trainer
        self.model = trainer.build(lambda: make_network(graph, params))
        self.weights = torch.tensor(list(params.weights.values()), device=trainer.device)
        self.context = CONTEXT if isinstance(self.model, Magma) else 0
        self.without = params.without
        # The parts that the sensitivity analysis takes out of the whole, trained MaGMA, one at a time.
        self.parts: list[Part] = []
        if isinstance(self.model, Magma) and self.without == "nothing":
            self.parts = [part for part in get_args(Part)[1:] if part != "column" or graph.layout.column]

    def batches(self, period: Period, samples: Tensor, context: int) -> Iterator[Batch]:
        """The consecutive slices `samples`, cut at gaps, each piece with up to `context` slices before it."""
        slices = self.graph.slices(period)
        for stretch in period.stretches():
            start, stop = max(int(samples[0]), stretch.start), min(int(samples[-1]) + 1, stretch.stop)
            if start < stop:
                first = max(start - context, stretch.start)
                seen, scored = slices[first:stop], slices[start:stop]
                features, column, similar, targets = (
                    sent(torch.from_numpy(np.array(field)), self.trainer.device)
                    for field in (seen["features"], seen["column"], seen["similar"], scored["targets"])
                )
                flag = torch.from_numpy(np.array(scored["flag"]))
                yield Batch(features, column, similar.long(), targets, flag, start - first)

    def lattice(self, similar: Tensor, without: Part = "nothing") -> Lattice:
        return Lattice(len(self.graph.lat), self.graph.layout.wrap, similar, EDGES.get(without, ()))

    def _outputs(self, batch: Batch, removed: list[Part]) -> Iterator[Output]:
        """The output for the slices after the context, with each of the parts `removed` in turn."""
        model = self.model
        if isinstance(model, Sequential):
            yield model(batch.features)
            return

        # Encoding the columns is most of the work, so it is done once. Blank ones are all alike.
        @functools.cache
        def column(blank: bool) -> Tensor:
            return model.encode_column(
                torch.zeros_like(batch.column[:1, :, :, :1]) if blank else batch.column
            )

        for part in removed:
            features = batch.features.clone()
            history, static = split_features(features, model.sizes)
            if model.training:
                history[..., -1] += NOISE * torch.randn_like(history[..., -1])
            if part == "history":
                history.zero_()
            if part == "static":
                static.zero_()
            output = model.relate(features, column(part == "column"), self.lattice(batch.similar, part))
            yield Output._make(None if field is None else field[batch.context :] for field in output)

    def loss(self, samples: Tensor) -> Tensor:
        """In training, the loss of the subgraph of the slices `samples`.

        In validation, that of all validation slices at once, since the correlation and smoothness terms
        would otherwise depend on where batches end.
        """
        period = self.graph.periods[0]
        if self.model.training:
            groups, context, share = [samples], 0, self.params.storm_share
        else:
            validation = torch.arange(period.train, period.slices)
            groups = list(torch.split(validation, self.trainer.eval_batch_size))
            context, share = self.context, None
        outputs: list[Output] = []
        targets, flags = [], []
        for batch in (batch for group in groups for batch in self.batches(period, group, context)):
            outputs += self._outputs(batch, [self.without])
            targets.append(batch.targets)
            flags.append(batch.flag)
        return total_loss(_join(outputs), torch.cat(targets), torch.cat(flags), self.weights, share)

    def _before_epoch(self, epoch: int) -> None:
        if isinstance(self.model, Magma):
            self.model.temperature.fill_(max(0.7, 1.5 - 0.01 * epoch))

    def fit(self) -> Generator[None, None, Fit]:
        period = self.graph.periods[0]
        train = torch.arange(period.train)
        val = torch.tensor([period.train])  # one sample, since `loss` takes all validation slices at once
        for batch in self.batches(period, train[: self.params.batch_size], 0):
            self.lattice(batch.similar).edges()  # refuses a graph that is not causal
        fit = yield from self.trainer.fit(
            self.model, self.loss, train, val, shuffle=False, from_disk=True, before_epoch=self._before_epoch
        )
        if fit is None:
            raise Stopped
        return fit

    def _rows(self, batch: Batch) -> Tensor:
        """[T, N, ...]: the forecasts, then those without each of `parts`, then the regime's logit if any."""
        outputs = list(self._outputs(batch, [self.without, *self.parts]))
        logit = [] if outputs[0].logit is None else [outputs[0].logit[..., None]]
        return torch.cat([*(output.forecast.flatten(2) for output in outputs), *logit], dim=2)

    def forecast(self, period: Period) -> Generator[None, None, Forecasts]:
        def forward(samples: Tensor) -> Tensor:
            return torch.cat([self._rows(batch) for batch in self.batches(period, samples, self.context)])

        found: list[Array] = []
        for samples in torch.split(torch.arange(period.slices), self.trainer.eval_batch_size):
            if self.trainer.run.stopping:
                raise Stopped
            found.append(self.trainer.predict(self.model, forward, samples, from_disk=True).cpu().numpy())
            yield
        rows, shape = np.concatenate(found), self.graph.slices(period)["targets"].shape
        size = shape[2] * shape[3]
        whole, *without = (
            rows[..., k * size : (k + 1) * size].reshape(shape) for k in range(len(self.parts) + 1)
        )
        logit = rows[..., -1] if isinstance(self.model, Magma) and self.graph.layout.regime else None
        return Forecasts(whole, logit, dict(zip(self.parts, without, strict=True)))

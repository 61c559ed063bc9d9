"""A run's model, joined to a prepared data set and the trainer."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from campaign import Diverged
from campaign_jobs.stations import architectures
from campaign_jobs.stations.events import event_starts
from campaign_jobs.stations.prepare import Prepared
from campaign_jobs.stations.protocol import Protocol
from campaign_jobs.stations.regression import daily_profiles, possible
from campaign_jobs.stations.task import StationParams
from campaign_jobs.training.trainer import Fit, Trainer
from campaign_models.clcrn import CLCRN


def build_model(params: StationParams, data: Prepared, variables: Sequence[str]) -> nn.Module:
    """A model for this data set, with a channel for each of `variables`."""
    return architectures.build(
        params,
        data.dataset.stations,
        data.with_features(params.features, slice(1)).shape[-1],
        len(variables),
        profiles=lambda: np.stack([daily_profiles(data, variable) for variable in variables], axis=-1),
    )


@lru_cache(maxsize=1)  # the seeds in one process share it
def _resident(
    folder: Path,
    protocol: Protocol,
    features: tuple[str, ...],
    variables: tuple[str, ...],
    labels: bool,
    device: torch.device,
) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs, targets with 0 in their gaps, and the targets' mask: each [hours, stations, channels]."""
    data = Prepared(folder, protocol)
    if labels:
        targets = np.stack([data.labels(variable) for variable in variables], axis=-1)
        seen = targets >= 0
    else:
        targets = np.stack([data.z_scores(variable) for variable in variables], axis=-1)
        seen = ~np.isnan(targets)
    targets[~seen] = 0
    x, y, mask = map(torch.from_numpy, (data.with_features(features), targets, seen))
    return x.to(device), y.to(device), mask.to(device)


@lru_cache(maxsize=1)
def _offsets(
    folder: Path, protocol: Protocol, variables: tuple[str, ...], labels: bool, device: torch.device
) -> Tensor:
    """[hours, stations, channels]: what is added to the model's output."""
    data = Prepared(folder, protocol)
    offsets = data.calendar.along(data.scalers.offsets(variables, labels))
    return torch.from_numpy(offsets).to(device, torch.float32)


class Forecaster:
    """Forecasts the z-scores of `variables`, or with `labels` the logits of their labels."""

    def __init__(
        self, trainer: Trainer, params: StationParams, data: Prepared, variables: Sequence[str], labels: bool
    ) -> None:
        self.trainer, self.params, self.data, self.variables = trainer, params, data, tuple(variables)
        self.labels = labels
        self.inputs, self.targets, self.seen = _resident(
            data.folder, data.protocol, tuple(params.features), self.variables, labels, trainer.device
        )
        self.offsets = None
        if params.predict == "anomaly":
            self.offsets = _offsets(data.folder, data.protocol, self.variables, labels, trainer.device)
        hours = torch.arange(data.protocol.window, device=trainer.device)
        self.past, self.future = hours[: params.history], hours[params.history :]
        self.model = trainer.build(lambda: build_model(params, data, variables))
        self.milliseconds = np.nan  # for each window, in the last call of `predict`

    @property
    def cost(self) -> dict[str, Any]:
        """The model's size, its graphs' edges, and the speed of its last prediction."""
        device = self.trainer.device
        return {
            "parameters": sum(weight.numel() for weight in self.model.parameters() if weight.requires_grad),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
            "edges": architectures.edges(self.model),
            "inference_ms": self.milliseconds,
        }

    def forward(self, starts: Tensor) -> Tensor:
        output: Tensor = self.model(self.inputs[starts[:, None] + self.past])[..., : len(self.variables)]
        return output if self.offsets is None else output + self.offsets[starts[:, None] + self.future]

    def fit(self, terms: Callable[[Tensor, Tensor], Tensor]) -> Generator[None, None, Fit | None]:
        """Train on the mean, over the observed targets, of `terms(output, target)`."""

        def loss(starts: Tensor) -> tuple[Tensor, Tensor]:
            hours = starts[:, None] + self.future
            seen = self.seen[hours]
            return (terms(self.forward(starts).float(), self.targets[hours].float()) * seen).sum(), seen.sum()

        train, val = (
            torch.from_numpy(self.data.split.starts(p, self.params.stride)) for p in ("train", "val")
        )
        for graph, count in architectures.edges(self.model).items():
            print(f"The {graph} graph has {count} edges.", flush=True)
        if kernel := self._kernel():
            print(f"The kernel starts with {kernel['live_kernel']} positive entries.", flush=True)
        return self.trainer.fit(self.model, loss, train, val, extras=self._kernel)

    def _kernel(self) -> dict[str, int]:
        """CLCRN's kernel can die, and the model then ignores its inputs."""
        return {"live_kernel": self.model.live_entries()} if isinstance(self.model, CLCRN) else {}

    def predict(self, starts: NDArray[np.int64], sigmoid: bool = False) -> NDArray[np.float32]:
        """[variables, windows, leads, stations]: z-scores or logits, or with `sigmoid` scores from 0 to 1."""

        def forward(batch: Tensor) -> Tensor:
            output = self.forward(batch).float()
            return output.sigmoid() if sigmoid else output

        began = time.perf_counter()
        output = self.trainer.predict(self.model, forward, torch.from_numpy(starts))
        if output.is_cuda:
            torch.cuda.synchronize()
        self.milliseconds = 1000 * (time.perf_counter() - began) / len(starts)
        if not output.isfinite().all():
            raise Diverged("The best weights give forecasts that are not finite.")
        return output.movedim(-1, 0).contiguous().cpu().numpy()

    def events(self) -> dict[str, list[float]]:
        """Over each variable's event, at its station and lead: scores from 0 to 1, or values in its unit."""
        found = {}
        for channel, variable in enumerate(self.variables):
            if event := self.data.dataset.events.get(variable):
                output = self.predict(event_starts(event, self.params.history), sigmoid=self.labels)
                series = output[channel, :, event.lead - 1, event.station]
                mean, sd = self.data.scaler(variable)[:, event.station]
                found[variable] = (series if self.labels else possible(variable, series * sd + mean)).tolist()
        return found

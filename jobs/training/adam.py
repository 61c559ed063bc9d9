"""Clipping and Adam, with no step that makes the host wait for the device."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from campaign_jobs.training.params import TrainingParams


class Adam:
    """Gives the same steps as torch.optim.AdamW after clip_grad_norm_.

    That class creates its state on first use, which a CUDA graph cannot replay, and spends a second or more
    of each run on importing the compiler. So this one holds the state and calls torch's function.
    """

    def __init__(self, model: nn.Module, params: TrainingParams, device: torch.device) -> None:
        self.params = params
        self.weights: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
        self.fused = params.fused_adam or device.type == "cpu"
        # On a card, eager steps too use the arithmetic that a graph needs, so that both give the same bits.
        self.captured = device.type == "cuda"
        self.rate: Tensor | float = params.lr
        if self.captured or device.type == "cpu":  # a replay sees only changes to tensors
            dtype = torch.float32 if self.captured else torch.float64
            self.rate = torch.tensor(params.lr, dtype=dtype, device=device)

        sizes = [weight.numel() for weight in self.weights]
        self.gradient = self.weights[0].new_zeros(sum(sizes))
        self.moments = self.weights[0].new_zeros(2, sum(sizes))
        self.counts = torch.zeros(len(sizes), device=device if self.fused or self.captured else "cpu")
        self._gradients, self._means, self._squares = (
            [
                part.view_as(weight)
                for part, weight in zip(torch.split(flat, sizes), self.weights, strict=True)
            ]
            for flat in (self.gradient, self.moments[0], self.moments[1])
        )
        self._counts = list(self.counts.unbind())

    def schedule(self, epoch: int) -> float:
        """Set and return the rate of an epoch."""
        passed = sum(milestone < epoch for milestone in self.params.lr_milestones)
        rate = self.params.lr * self.params.lr_factor**passed
        self.rate = self.rate.fill_(rate) if isinstance(self.rate, Tensor) else rate
        return rate

    def backward(self, loss: Tensor, add: bool) -> None:
        """Make the gradient that of `loss`, or add that to it."""
        parts: Sequence[Tensor] = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        parts = [part.reshape(-1) for part in parts]
        if add:
            self.gradient += torch.cat(parts)
        else:
            torch.cat(parts, out=self.gradient)

    @torch.no_grad()
    def step(self, loss: Tensor) -> Tensor:
        """Update the weights, and return whether loss and gradient were finite. If not, the gradient is 0."""
        norm = torch.linalg.vector_norm(self.gradient)
        finite: Tensor = (norm + loss).isfinite()
        scale = (self.params.clip / (norm + 1e-6)).clamp(max=1) if self.params.clip else 1.0
        self.gradient.nan_to_num_().mul_(torch.where(finite, scale, 0.0))
        adam(
            self.weights,
            self._gradients,
            self._means,
            self._squares,
            [],
            self._counts,
            foreach=not self.fused,
            fused=self.fused,
            capturable=self.captured,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.rate,
            weight_decay=self.params.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        return finite

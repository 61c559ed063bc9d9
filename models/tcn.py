"""A temporal convolutional network, after Bai, Kolter and Koltun (2018), arXiv:1803.01271."""

from __future__ import annotations

from torch import Tensor, nn


class CausalBlock(nn.Module):
    """Two dilated convolutions that see no later step, and a residual connection."""

    def __init__(self, inputs: int, channels: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for size in (inputs, channels):
            self.layers.append(nn.ZeroPad1d(((kernel - 1) * dilation, 0)))
            self.layers.append(nn.Conv1d(size, channels, kernel, dilation=dilation))
            self.layers.append(nn.ReLU())
        self.skip = nn.Identity() if inputs == channels else nn.Conv1d(inputs, channels, 1)

    def forward(self, series: Tensor) -> Tensor:
        """(batch, inputs, steps) → (batch, channels, steps)"""
        result: Tensor = (self.layers(series) + self.skip(series)).relu()
        return result


class TCN(nn.Module):
    """(batch, steps, inputs) → (batch, outputs), read out at the last step. Dilations double from 1."""

    def __init__(
        self, inputs: int, outputs: int, channels: int = 64, kernel: int = 3, blocks: int = 3
    ) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            *(CausalBlock(channels if k else inputs, channels, kernel, 2**k) for k in range(blocks))
        )
        self.readout = nn.Linear(channels, outputs)

    def forward(self, window: Tensor) -> Tensor:
        forecast: Tensor = self.readout(self.blocks(window.transpose(1, 2))[..., -1])
        return forecast

"""The trainer's options. Each study's parameters inherit them, and may give them other defaults."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from campaign import Params

TRIAL = "campaign_jobs.training.trial:trial"  # for `Task(trial=...)`


class TrainingParams(Params):
    """Adam with a step schedule and early stopping. Epochs count from 1."""

    lr: PositiveFloat = 0.001
    lr_milestones: list[PositiveInt] = []  # noqa: RUF012  (pydantic copies defaults)
    lr_factor: PositiveFloat = 0.1  # multiplies the rate after each milestone epoch
    weight_decay: NonNegativeFloat = 0.0  # decoupled, as in AdamW
    clip: PositiveFloat | None = None  # limit of the gradient's norm
    batch_size: PositiveInt = 64
    eval_batch_size: PositiveInt | None = None  # batch_size unless given
    accumulate: PositiveInt = 1  # batches an optimiser step
    max_epochs: PositiveInt = 100
    patience: PositiveInt = 15
    min_gain: NonNegativeFloat = 0.0  # a smaller fall in validation loss is no improvement
    diverge_after: PositiveInt = 3  # consecutive epochs with a non-finite loss or gradient

    device: Literal["auto", "cpu", "cuda"] = "auto"
    # Sums are split by thread, so the count is part of the experiment and not taken from the machine.
    threads: PositiveInt = 1

    cuda_graphs: bool | None = None  # None leaves it to the trial

    # These change the bits, so no trial chooses them. A CPU ignores all but `compile`.
    compile: bool = False
    fused_adam: bool = False
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"

    def identity(self) -> dict[str, Any]:
        """`cuda_graphs: null` has the id of `false`, since every way of a trial gives the same bits."""
        return super().identity() | {"cuda_graphs": bool(self.cuda_graphs)}

"""The ways to train that a trial tries, and what can come of a try."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Way:
    """How a process trains. Of two ways, the greater should be the faster."""

    graphs: bool
    seeds: int

    def __str__(self) -> str:
        seeds = f"{self.seeds} seeds a process" if self.seeds > 1 else "one seed"
        return f"{'CUDA graphs' if self.graphs else 'eager steps'} for {seeds}"


@dataclass(frozen=True)
class Measured:
    """What a few steps of training showed."""

    digests: list[str]  # of each seed's weights, moments and losses
    on_card: bool
    steps: int  # the fewest that a whole run takes
    start_seconds: float  # for all seeds together: loading, building, warming up and capturing
    step_seconds: float  # for one step of one seed
    wall_seconds: float = 0.0  # of the whole try


class Refused(Exception):
    """A way cannot be taken. The message says why, as in "it gave other bits"."""


class TooLittleMemory(Refused):
    """Fewer seeds might fit."""


class NothingToTrain(Exception):
    """The task ended without calling `Trainer.fit`, as a baseline does."""

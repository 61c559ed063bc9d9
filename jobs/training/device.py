"""Where a run computes, and how it keeps its random numbers apart from those of other runs."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from campaign import InputError
from campaign_jobs.training.params import TrainingParams

Batched = Callable[[Tensor], Tensor]  # takes the sample numbers of one batch

log = logging.getLogger(__name__)


def choose(params: TrainingParams) -> torch.device:
    """The run's device, with torch set to give repeatable results on it."""
    torch.set_num_threads(params.threads)
    if params.device == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        reason = f"torch {torch.__version__} finds no CUDA device"
        if params.device == "cuda":
            raise InputError(f"device is 'cuda', but {reason}. Request a GPU, or set device to 'auto'.")
        if os.environ.get("CUDA_VISIBLE_DEVICES"):
            log.warning("This run was given a GPU, but %s. Training on the CPU.", reason)
        return torch.device("cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = params.precision != "fp32"
    torch.set_float32_matmul_precision("highest" if params.precision == "fp32" else "high")
    return torch.device("cuda", torch.cuda.current_device())


class Lane:
    """One run's use of a device that other runs in the process use too. This one runs eagerly."""

    def __init__(self, device: torch.device, seed: int) -> None:
        self.seed = seed
        self.generators = [torch.default_generator]
        if device.type == "cuda":
            self.generators.append(torch.cuda.default_generators[device.index])

    @contextlib.contextmanager
    def turn(self, *position: int | str) -> Iterator[None]:
        """Inside, torch's random numbers depend only on the seed and `position`. Never yield inside.

        Seeding every turn afresh serves any nn.Module, and leaves no random state to checkpoint.
        """
        digest = hashlib.blake2b(repr((self.seed, *position)).encode(), digest_size=7).digest()
        outside = [generator.get_state() for generator in self.generators]
        for generator in self.generators:
            generator.manual_seed(int.from_bytes(digest))
        try:
            yield
        finally:
            for generator, state in zip(self.generators, outside, strict=True):
                generator.set_state(state)

    def prepare(self, function: Batched, changes: Sequence[Tensor] = ()) -> Batched:
        """The fastest form of a function that is called once a turn, and writes only to `changes`."""
        return function

    def busy(self) -> bool:
        """Whether reading a result now would make the other runs wait."""
        return False

    def join(self) -> None:
        """Put in order the work done inside turns and outside them."""

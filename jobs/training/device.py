"""Where a run computes, and how it keeps its random numbers apart from those of other runs."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from campaign import InputError, NodeFault
from campaign_jobs.training.params import TrainingParams

Batched = Callable[[Tensor], Tensor]  # takes the sample numbers of one batch


def _driver() -> str:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        said = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
        return f"Driver {said.split()[0]}"
    except (OSError, subprocess.SubprocessError, IndexError):
        return "A driver that does not answer nvidia-smi"


@functools.cache  # later seeds in the process must not blame the node for what earlier ones did
def _card_fault() -> str:
    """Why the card cannot compute, or nothing if it can. A card that is too old fails only at a kernel."""
    try:
        square = torch.ones(2, 2, device="cuda")
        (square @ square).sum().item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises the second
        return str(error).strip().splitlines()[0].split(". ")[0].removesuffix(".")
    return ""


def choose(params: TrainingParams, gpus: int) -> torch.device:
    """The device of a run that was given so many `gpus`, with torch set to give repeatable results on it."""
    torch.set_num_threads(params.threads)
    if params.device == "cpu":
        return torch.device("cpu")
    # CUDA reads these as it starts. Streams beyond the default 8 connections would wait for each other.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    if params.device == "auto" and not gpus and not torch.cuda.is_available():
        return torch.device("cpu")
    if fault := _card_fault():
        # Driver and build come first, since `status` shows only the start of the line.
        build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
        facts = f"{_driver()} and torch {torch.__version__} {build} give no working GPU ({fault})"
        if gpus:
            raise NodeFault(f"{facts}. Install a torch that suits the driver, or set params.device=cpu.")
        raise InputError(f"{facts}. Request a GPU, or set params.device=cpu.")
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # Under `warn_only`, the fused attention kernels keep a backward pass that does not repeat.
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = params.precision != "fp32"
    torch.set_float32_matmul_precision("highest" if params.precision == "fp32" else "high")
    return torch.device("cuda", torch.cuda.current_device())


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """A host tensor on `device`. A plain `to` would make the host wait until the card has caught up."""
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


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

"""CUDA graphs, which a trial chooses, and torch.compile and mixed precision, which a manifest does."""

from __future__ import annotations

import contextlib
import functools
import gc
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from campaign_jobs.training.device import Batched, Lane

WARM_UP_CALLS = 2  # before a capture, so that compilation and lazy set-up happen outside it

# Records a function's kernels. Gives a call that replays them, and the tensor that each replay fills.
Capture = Callable[[Callable[[], Tensor]], tuple[Callable[[], object], Tensor]]

log = logging.getLogger(__name__)
_owners: WeakValueDictionary[torch.cuda.Stream, Lane] = WeakValueDictionary()


def can_replay(device: torch.device) -> bool:
    return device.type == "cuda"


def lane(device: torch.device, seed: int, graphs: bool) -> Lane:
    """Graphs need a stream to themselves: when one is freed, torch frees its stream's cuBLAS workspace.

    Torch hands out 32 streams in a circle. A run whose stream is taken trains eagerly, to the same bits.
    """
    if not (graphs and can_replay(device)):
        return Lane(device, seed)
    own = GraphLane(device, seed)
    if own.stream in _owners:
        gc.collect()  # its owner may have ended
    return own if _owners.setdefault(own.stream, own) is own else Lane(device, seed)


def replayed(
    function: Batched, changes: Sequence[Tensor], generators: Sequence[torch.Generator], capture: Capture
) -> Batched:
    """`function`, captured once for each batch size. Capturing changes no weight or random number."""
    graphs: dict[int, tuple[Tensor, Callable[[], object], Tensor]] = {}

    def call(batch: Tensor) -> Tensor:
        if len(batch) not in graphs:
            fixed = batch.clone()
            values = [tensor.detach().clone() for tensor in changes]
            states = [generator.get_state() for generator in generators]
            for _ in range(WARM_UP_CALLS):
                function(fixed)
            graphs[len(batch)] = (fixed, *capture(lambda: function(fixed)))
            for tensor, value in zip(changes, values, strict=True):
                tensor.detach().copy_(value)
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
        fixed, replay, output = graphs[len(batch)]
        fixed.copy_(batch)
        replay()
        return output.clone()

    return call


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing the graphs of a run that has ended would abort a capture, and torch does not collect first."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class GraphLane(Lane):
    """Replays CUDA graphs on the run's own stream, so that the seeds in a process overlap on the card."""

    def __init__(self, device: torch.device, seed: int) -> None:
        super().__init__(device, seed)
        self.stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self.shared = torch.cuda.default_generators[device.index]
        # A replay reads its seed from tensors of the generator's state. Streams that shared one would race.
        self.own = self.shared.clone_state()

    @contextlib.contextmanager
    def turn(self, *position: int | str) -> Iterator[None]:
        outside = self.shared.graphsafe_get_state()
        self.shared.graphsafe_set_state(self.own)
        try:
            with torch.cuda.stream(self.stream), super().turn(*position):
                yield
        finally:
            self.shared.graphsafe_set_state(outside)

    def prepare(self, function: Batched, changes: Sequence[Tensor] = ()) -> Batched:
        pool = torch.cuda.graph_pool_handle()  # one for all batch sizes, which never run at once

        def capture(work: Callable[[], Tensor]) -> tuple[Callable[[], object], Tensor]:
            graph = torch.cuda.CUDAGraph()
            with _no_collection(), torch.cuda.graph(graph, pool=pool, stream=self.stream):
                output = work()
            return graph.replay, output

        return replayed(function, changes, self.generators, capture)

    def busy(self) -> bool:
        return not self.stream.query()

    def join(self) -> None:
        torch.cuda.synchronize(self.stream.device)


def keep_rnns_in_float32(model: nn.Module, device: torch.device) -> None:
    """Autocast runs cuDNN's RNNs in float16 even when asked for bf16, and small gradients would vanish."""
    outside: list[bool] = []

    def enter(rnn: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        outside.append(torch.is_autocast_enabled(device.type))
        torch.set_autocast_enabled(device.type, False)
        return (inputs[0].float(), *inputs[1:])

    for module in model.modules():
        if isinstance(module, nn.RNNBase):
            module.register_forward_pre_hook(enter)
            module.register_forward_hook(
                lambda *_: torch.set_autocast_enabled(device.type, outside.pop()), always_call=True
            )


@functools.cache
def _compiler_fault(device: torch.device) -> str:
    """Why this node cannot compile, or nothing if it can."""
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.zeros(2, device=device))
    except Exception as error:  # a missing compiler, Triton, header or file lock each raise their own
        return " ".join(str(error).split("\n\n")[0].split())[:300] or type(error).__name__
    return ""


def compile_model(model: nn.Module, device: torch.device, cache: Path) -> None:
    """Compile, in place, the submodules marked `repeated`, or the whole model if it marks none."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache / "compiled" / torch.__version__)
    if fault := _compiler_fault(device):
        log.warning("torch.compile does not work on this node, so the model runs eagerly. %s", fault)
        return
    # Which kernel runs must not depend on the shapes seen so far, which differ after a resume.
    torch._dynamo.config.recompile_limit = 256
    for module in [part for part in model.modules() if getattr(part, "repeated", False)] or [model]:
        module.compile(dynamic=False)

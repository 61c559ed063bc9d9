"""Kernels, bytes and CPU time of one training step of each station model, and of an epoch of all 190 runs.

The first two are the same on any machine. Bytes are what each operation reads and writes, with no credit for
caches.
"""

import statistics
import time

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from campaign_models.agcrn import AGCRN
from campaign_models.clcrn import CLCRN
from campaign_models.mtgode import MTGODE
from campaign_models.stgode import STGODE

STATIONS, FEATURES = 32, 7
LONLAT = np.random.default_rng(0).uniform([3.5, 51], [7, 53.5], (STATIONS, 2))
GRAPH = np.random.default_rng(1).uniform(size=(STATIONS, STATIONS))
# The model, its batch, its steps an epoch, and its runs in the study.
MODELS = {
    "AGCRN": (lambda: AGCRN(STATIONS, FEATURES), 64, 821, 50),
    "CLCRN": (lambda: CLCRN(LONLAT, FEATURES), 32, 1642, 50),
    "MTGODE": (lambda: MTGODE(STATIONS, FEATURES), 128, 411, 50),
    "STGODE": (lambda: STGODE(GRAPH, GRAPH, FEATURES, true_gradient=False), 8, 6568, 40),
}
NO_KERNEL = ("empty", "_unsafe_view", "detach", "profiler", "scalar")


class Count(TorchDispatchMode):
    """Counts the operations that are not views, and the bytes of their tensors."""

    kernels = traffic = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        if not func.is_view and not any(word in str(func) for word in NO_KERNEL):
            tensors = [t for t in tree_leaves((args, out)) if isinstance(t, torch.Tensor)]
            self.kernels += 1
            self.traffic += sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors)
        return out


def measure(model, batch):
    """Kernels, bytes and CPU seconds."""
    adam = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    x, y = torch.randn(batch, 12, STATIONS, FEATURES), torch.randn(batch, 48, STATIONS, 1)

    def step():
        began = time.process_time()
        adam.zero_grad()
        (model(x) - y).abs().mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5, foreach=True)
        adam.step()
        return time.process_time() - began

    step()
    with Count() as count:
        step()
    return np.array([count.kernels, count.traffic, statistics.median(step() for _ in range(5))])


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(1)
    epoch = np.zeros(3)
    for name, (make, batch, steps, runs) in MODELS.items():
        kernels, traffic, seconds = figures = measure(make(), batch)
        print(f"{name:8}{kernels:7,.0f} kernels{traffic / 1e9:6.2f} GB{seconds:6.2f} s")
        epoch += steps * runs * figures
    kernels, traffic, hours = epoch / [1e6, 1e12, 3600]
    print(f"An epoch of 190 runs: {kernels:.0f} M kernels, {traffic:.0f} TB, {hours:.1f} CPU-hours")

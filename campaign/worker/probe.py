"""The task of `campaign doctor --job`: what does a run see on a worker?"""

from __future__ import annotations

import importlib.util
import sys

from campaign.run import Run


def probe(run: Run) -> dict[str, float]:
    print(f"Python {sys.version.split()[0]} at {sys.executable}")
    (run.dir / "probe").write_bytes(b"written on a worker")
    if importlib.util.find_spec("torch") is None:
        return {"torch": 0, "cuda": 0}
    import torch

    print(f"torch {torch.__version__}, built for CUDA {torch.version.cuda}")
    if not torch.cuda.is_available():
        return {"torch": 1, "cuda": 0}
    ones = torch.ones(64, 64, device="cuda")
    print(torch.cuda.get_device_name())
    return {"torch": 1, "cuda": float((ones @ ones).sum().item() == 64**3)}

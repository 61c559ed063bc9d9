"""Runs each station model on a file of reference vectors. The files name weights as the papers do."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from campaign import InputError
from campaign_models import graphs
from campaign_models.agcrn import AGCRN
from campaign_models.clcrn import CLCRN
from campaign_models.mtgode import MTGODE
from campaign_models.stgode import BRANCHES, STGODE

Named = dict[str, Tensor]


class Case:
    """One set of vectors, and the largest absolute error in each array compared so far."""

    def __init__(self, arrays: dict[str, NDArray[Any]], prefix: str) -> None:
        self.arrays, self.prefix = arrays, prefix
        self.outputs: dict[str, float] = {}
        self.gradients: dict[str, float] = {}

    def __getitem__(self, key: str) -> Tensor:
        if self.prefix + key not in self.arrays:
            raise ValueError(f"it has no array '{self.prefix + key}'")
        return torch.from_numpy(self.arrays[self.prefix + key].astype(np.float64))

    def sizes(self, start: str, **symbols: str) -> dict[str, Any]:
        return {name: int(self[start + symbol]) for name, symbol in symbols.items()}

    def numbers(self, start: str, **symbols: str) -> dict[str, Any]:
        return {name: float(self[start + symbol]) for name, symbol in symbols.items()}

    def fitted(self, key: str, like: Tensor) -> Tensor:
        """An array in the shape of our tensor. Only axes of length 1 may differ."""
        if self[key].squeeze().shape != like.squeeze().shape:
            raise ValueError(
                f"'{self.prefix + key}' has shape {list(self[key].shape)}, not {list(like.shape)}"
            )
        return self[key].reshape(like.shape)

    def error(self, key: str, ours: Tensor) -> float:
        return float((ours.detach() - self.fitted(key, ours)).abs().max())

    def load(self, start: str, tensors: Named) -> None:
        known = {self.prefix + start + name for name in tensors}
        if unknown := [
            key for key in self.arrays if key.startswith(self.prefix + start) and key not in known
        ]:
            raise ValueError(f"the model has no place for '{unknown[0]}'")
        for name, tensor in tensors.items():
            tensor.detach().copy_(self.fitted(start + name, tensor))

    def expect(self, values: Named, start: str = "") -> None:
        self.outputs |= {start + key: self.error(start + key, ours) for key, ours in values.items()}

    def train(self, model: nn.Module, start: str, named: Callable[[Named], Named]) -> None:
        """Compare one training pass: output, loss and the gradient of every weight."""
        y = model.train()(self["x"])
        loss = (y - self.fitted("target", y)).abs().mean()
        self.expect({"y": y, "loss": loss})
        weights = dict(model.named_parameters())
        gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        for name, ours in named(dict(zip(weights, gradients, strict=True))).items():
            self.gradients[start + name] = self.error(start + name, ours)


def _renamer(*rules: tuple[str, str]) -> Callable[[Named], Named]:
    """A function from our names for tensors to those in a file."""

    def rename(tensors: Named) -> Named:
        for pattern, replacement in rules:
            tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
        return tensors

    return rename


DOTTED = (r"\.(\d)", r"\1"), (r"\.weight", ".W"), (r"\.bias", ".b")
UNDERSCORED = (r"\.weight", "_w"), (r"\.bias", "_b")


def _agcrn(case: Case) -> None:
    sizes = case.sizes("cfg/", stations="N", features="F", horizon="H", outputs="C", width="U", layers="L")
    model = AGCRN(**sizes, **case.sizes("cfg/", embedding="D", supports="K"))
    named = _renamer(("layers", "layer"), *DOTTED)
    case.load("w/", named(dict(model.named_parameters())))
    case.expect({"supports": model.supports()})
    case.train(model, "grad/", named)


def _clcrn(case: Case) -> None:
    lonlat = case["lonlat"].numpy()
    local_map: graphs.LocalMap = "horizon" if case["cfg/horizon_map"] else "plain"
    geometry = graphs.local_geometry(lonlat, int(case["cfg/k"]), local_map)
    case.expect({name: torch.from_numpy(array) for name, array in vars(geometry).items()}, "geo/")
    model = CLCRN(
        lonlat,
        **case.sizes("cfg/", features="F", horizon="H", outputs="C", width="U", layers="L"),
        **case.sizes("cfg/", embedding="D", powers="V", neighbours="k"),
        mlp=case["cfg/mlp"].long().tolist(),
        kernel="intended" if case["cfg/intended"] else "published",
        local_map=local_map,
    )
    named = _renamer((r"^kernel\.", ""), ("(enc|dec)oder", r"\1"), ("norms", "norm"), *DOTTED)
    stored = named({name: value for name, value in model.named_buffers() if "norms" in name})
    case.load("w/", named(dict(model.named_parameters())))
    case.load("const/", {"node": model.node, **stored})
    case.expect({"kernel": model.kernel(stored=False), "kernel_eval": model.kernel(stored=True)})
    case.expect({"y_eval": model.eval()(case["x"])})
    case.train(model, "grad/", named)
    case.expect(stored, "after/")


def _mtgode(case: Case) -> None:
    model = MTGODE(
        **case.sizes("cfg.", stations="N", features="F", horizon="H", width="C", head_width="D"),
        **case.sizes("cfg.", embedding="E", neighbours="k", time_steps="K", space_steps="S"),
        **case.numbers("cfg.", saturation="beta", gain="alpha", time_step="h", space_step="eta"),
        dropout=0,
    )
    named = _renamer(("^lift", "in"), (r"(filter|gate)s\.", r"\1"), *UNDERSCORED)
    case.load("w.", named(dict(model.named_parameters())))
    model.eval()
    case.expect({"adj_dense": model.dense_graph(), "adj": model.graph(), "z_last": model.encode(case["x"])})
    case.train(model, "g.", named)


def _stgode(case: Case) -> None:
    lonlat = case["latlon"].flip(-1).numpy()
    geographic = graphs.geographic(lonlat, **case.numbers("cfg.", sigma_km="sigma_km", cutoff_km="cutoff_km"))
    # The files' DTW distances are approximate, so the semantic graph is taken from them as it is.
    model = STGODE(
        geographic,
        case["adj_sem_raw"].numpy(),
        **case.sizes("cfg.", features="F", history="T", horizon="H", width="C", middle="M", head_width="D"),
        tau=float(case["cfg.tau"]),
        dropout=0,
    )
    for kind, ours in zip(("adj_geo", "adj_sem"), model.graphs.chunk(2), strict=True):
        case.expect({kind: ours[0]})
        ours.copy_(case[kind])  # the authors round them to float32
    rename = _renamer(
        (r"stage(.)\.norm", r"bn\1"), (r"stage(.)\.", r"ode\1_"), (".running", ""), *UNDERSCORED
    )

    def named(tensors: Named) -> Named:
        result = {}
        for name, tensor in rename(tensors).items():
            if name.startswith("head"):
                result[name] = tensor
            else:
                parts = tensor.detach().chunk(len(BRANCHES))
                result |= {f"{branch}.{name}": part for branch, part in zip(BRANCHES, parts, strict=True)}
        return result

    stored = named({name: value for name, value in model.named_buffers() if "running" in name})
    case.load("w.", named(dict(model.named_parameters())))
    case.load("s.", stored)
    case.expect({"y_eval": model.eval()(case["x"])})
    case.train(model, "g.", named)
    case.expect(stored, "s_after.")
    first = model.convolve(case["x"])
    inner = {"geo0_tcn": first, "geo0_stage1": model.stage1(model.graphs, first)}
    case.expect({name: z[0].permute(2, 0, 1, 3) for name, z in inner.items()})


CHECKS = {"agcrn": _agcrn, "clcrn": _clcrn, "mtgode": _mtgode, "stgode": _stgode}


def compare(path: Path) -> dict[str, Case]:
    """The errors of the model that `path` is named after, for each case in that file."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a NumPy archive of numbers: {error}") from error
    prefixes = dict.fromkeys(key[: key.find("/") + 1] for key in arrays) or {"": None}
    cases = {f"{path.stem} {prefix[:-1]}".strip(): Case(arrays, prefix) for prefix in prefixes}
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        for case in cases.values():
            CHECKS[path.stem](case)
    except (ValueError, RuntimeError, IndexError, ArithmeticError) as error:
        raise InputError(f"{path} does not fit {path.stem.upper()}: {error}") from error
    finally:
        torch.set_default_dtype(dtype)
    return cases
